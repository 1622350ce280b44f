"""Makes the calls that a model cannot, and gives it their results as part of the question."""

from collections.abc import Container, Sequence
from dataclasses import replace

from ferrule.messages import Message, Reply, ToolCall
from ferrule.models.backend import Replying, Request, Wrapper
from ferrule.models.modes.turns import ends_with_question
from ferrule.runtime import Runtime
from ferrule.tools.preloaded import Preloaded


class Preloading(Wrapper):
    def respond(self, request: Request, runtime: Runtime) -> Replying:
        preloaded = {tool.name: tool for tool in request.tools if type(tool) is Preloaded}
        if not preloaded:
            return self.inner.respond(request, runtime)
        if ends_with_question(request.messages) and request.tool_choice != "none":
            return _calling([ToolCall("", name, dict(tool.arguments)) for name, tool in preloaded.items()])
        tools = tuple(tool for tool in request.tools if tool.name not in preloaded)
        choice = "auto" if request.tool_choice in preloaded else request.tool_choice
        messages = _as_context(request.messages, preloaded)
        return self.inner.respond(replace(request, tools=tools, tool_choice=choice, messages=messages), runtime)


async def _calling(calls: list[ToolCall]) -> Replying:
    """The loop runs, checks and records these as it does a model's calls."""
    yield Reply(tool_calls=tuple(calls), finish_reason="tool_calls")


def _as_context(messages: Sequence[Message], preloaded: Container[str]) -> list[Message]:
    shown: list[Message] = []
    folded: set[str] = set()
    for message in messages:
        calls = message.tool_calls
        if calls and shown and shown[-1].role == "user" and all(call.name in preloaded for call in calls):
            folded.update(call.id for call in calls)
        elif message.tool_call_id in folded:
            label = f"{message.tool_name} failed" if message.is_error else f"The result of {message.tool_name}"
            content = f"{shown[-1].content}\n\n{label}:\n{message.content}"
            shown[-1] = replace(shown[-1], content=content, images=shown[-1].images + message.images)
        else:
            shown.append(message)
    return shown
