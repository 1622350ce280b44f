"""Gets an answer that fits a schema from a model that cannot be held to one while it has tools."""

from contextlib import aclosing
from dataclasses import replace
from typing import Any

from ferrule import exact_json
from ferrule.events import ArgumentDelta, TextDelta
from ferrule.messages import Reply
from ferrule.models.backend import Replying, Request, Wrapper
from ferrule.models.wire.schemas import can_be_enforced
from ferrule.runtime import Runtime
from ferrule.tools.arguments.backslashes import misread_backslash
from ferrule.tools.names import folded
from ferrule.tools.tool import Tool

_DESCRIPTION = "Give your final answer by calling this, alone, once you have all that you need. Do not answer in words."


class Structured(Wrapper):
    """Offers the schema as one more tool, and hands that call on as the reply's text: the loop sees no difference."""

    def respond(self, request: Request, runtime: Runtime) -> Replying:
        if request.output_schema is None:
            return self.inner.respond(request, runtime)
        return self._answer(request, request.output_schema, runtime)

    async def _answer(self, request: Request, schema: dict[str, Any], runtime: Runtime) -> Replying:
        able = await self.capabilities(runtime)
        native = (able.output_with_tools if request.tools else able.output_alone) and can_be_enforced(schema)
        name = ""
        if not native:
            answer = request.prefix_cache.resume(
                Structured, (schema, request.tools), (), lambda: _tool(request, schema)
            )[0]
            choice = answer.name if request.tool_choice == "none" or not request.tools else request.tool_choice
            request = replace(request, tools=(*request.tools, answer), tool_choice=choice, output_schema=None)
            name = answer.name
        async with aclosing(self.inner.respond(request, runtime)) as events:
            async for event in events:
                if isinstance(event, Reply) and name:
                    reply = _as_text(event, name)
                    if request.stream and reply.text != event.text:
                        yield TextDelta(reply.text)
                    yield reply
                elif not (name and isinstance(event, ArgumentDelta) and event.name == name):
                    yield event


def _tool(request: Request, schema: dict[str, Any]) -> Tool[..., Any]:
    name = "final_answer"
    while any(folded(tool.name) == folded(name) for tool in request.tools):
        name += "2"
    return Tool.from_schema(name, _DESCRIPTION, schema)


def _as_text(reply: Reply, name: str) -> Reply:
    answers = [call for call in reply.tool_calls if folded(call.name.removeprefix("functions.")) == folded(name)]
    if not answers:
        return reply
    # An answer written beside other calls did not wait for their results, so the model will be asked again.
    if others := tuple(call for call in reply.tool_calls if call not in answers):
        return replace(reply, tool_calls=others, native=None)
    # A doubtful backslash is for the answer's own check to explain.
    is_broken = answers[-1].problem not in (None, misread_backslash(answers[-1].arguments))
    text = "" if is_broken else exact_json.dumps(answers[-1].arguments, ensure_ascii=False)
    finish = "stop" if reply.finish_reason == "tool_calls" else reply.finish_reason
    return replace(reply, text=text, tool_calls=(), finish_reason=finish, native=None)
