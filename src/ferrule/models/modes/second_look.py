"""Helps a model decide whether to call at all, which is where small models go wrong most.

Such a model can hardly keep from calling, but it chooses well between tools. So when it calls a tool that nobody named,
with an argument that nobody gave, it is asked to choose again between that tool and one called `no_tool`.
"""

from contextlib import aclosing
from dataclasses import replace
from typing import Any

from ferrule.events import ArgumentDelta
from ferrule.messages import Reply
from ferrule.models.backend import Memo, Replying, Request
from ferrule.models.dialects.rules import Ask, Rules
from ferrule.models.dialects.table import HERMES, as_json
from ferrule.models.modes.choice import Choice
from ferrule.models.modes.evidence import Evidence, ends_with_question
from ferrule.models.modes.lesson import NO_TOOL
from ferrule.models.modes.more_calls import with_more_calls
from ferrule.runtime import last

# In nats. Each is small beside a capable model's confidence.
_TOWARD_A_NAMED_TOOL = 3.0
_TOWARD_NO_TOOL = 6.5
_TOWARD_NO_TOOL_IF_UNTRAINED = 9.0
# The second look has another prompt, so its cost grows with the conversation.
_LONGEST_CONVERSATION = 8000
_OUR_TOOLS = {"final_answer", "search_tools", NO_TOOL.name}
_NO_ARGUMENTS: dict[str, Any] = {"type": "object", "properties": {}, "additionalProperties": False}
_NONE_FITS = "None of the tools fits this request. Answer it in words, or say that you cannot."


def with_second_look(ask: Ask, request: Request, choice: Choice) -> Replying:
    rules = Rules.of(request, choice.dialect)
    is_open = ends_with_question(request.messages) and request.tool_choice == "auto"
    if not is_open or (latest := request.messages[-1]).images or any(tool.name in _OUR_TOOLS for tool in request.tools):
        return ask(request, rules)
    if choice.own_template and choice.dialect is HERMES and any(map(Evidence(latest.content).names, request.tools)):
        rules = replace(rules, bias={HERMES.opener: _TOWARD_A_NAMED_TOOL})
    if sum(len(message.content) for message in request.messages) > _LONGEST_CONVERSATION:
        return ask(request, rules)
    return _look_twice(ask, request, rules, choice)


async def _look_twice(ask: Ask, request: Request, rules: Rules, choice: Choice) -> Replying:
    held: list[ArgumentDelta] = []
    async with aclosing(ask(request, rules)) as events:
        async for event in events:
            if isinstance(event, ArgumentDelta):
                held.append(event)
            elif isinstance(event, Reply):
                reply = event
            else:
                yield event
    only_calls = _is_only_calls(reply, request)
    if only_calls and _is_doubtful(reply, request):
        doubt = _TOWARD_NO_TOOL_IF_UNTRAINED if choice.untrained else _TOWARD_NO_TOOL
        names = dict.fromkeys([*(call.name for call in reply.tool_calls), NO_TOOL.name], _NO_ARGUMENTS)
        again = replace(request, tools=(*request.tools, NO_TOOL), stream=False, memo=Memo())
        one_name = Rules(rules.dialect, names, must_call=True, most_calls=1, bias={"no": doubt})
        picked: Reply = await last(ask(again, one_name))
        reply = replace(reply, usage=reply.usage + picked.usage)
        if [call.name for call in picked.tool_calls] == [NO_TOOL.name]:
            async with aclosing(_answer_instead(ask, request, rules, reply)) as events:
                async for event in events:
                    yield event
            return
    if only_calls and choice.untrained:
        drafted, reply = len(reply.tool_calls), await with_more_calls(ask, request, rules, reply)
        added = enumerate(reply.tool_calls[drafted:], drafted) if request.stream else ()
        held += (ArgumentDelta(index, call.name, as_json(call.arguments)) for index, call in added)
    for delta in held:
        yield delta
    yield reply


def _is_only_calls(reply: Reply, request: Request) -> bool:
    offered = {tool.name for tool in request.tools}
    are_whole = all(call.name in offered and not call.problem for call in reply.tool_calls)
    return bool(reply.tool_calls) and are_whole and not reply.text.strip()


def _is_doubtful(reply: Reply, request: Request) -> bool:
    """Without a made-up argument there is no doubt: asked again, a small model takes back a quarter of fair calls."""
    offered, evidence = {tool.name: tool for tool in request.tools}, Evidence.of(request)
    called = ((call, offered[call.name]) for call in reply.tool_calls)
    return all(not evidence.names(tool) and evidence.lacks_argument(call, tool) for call, tool in called)


async def _answer_instead(ask: Ask, request: Request, rules: Rules, withdrawn: Reply) -> Replying:
    *earlier, latest = request.messages
    told = replace(request, messages=[*earlier, replace(latest, content=f"{latest.content}\n\n{_NONE_FITS}")])
    async with aclosing(ask(told, Rules(rules.dialect, {}))) as events:
        async for event in events:
            if isinstance(event, Reply):
                event.api_metadata["withdrawn_calls"] = [call.name for call in withdrawn.tool_calls]
                event = replace(event, tool_calls=(), usage=withdrawn.usage + event.usage)
            if not isinstance(event, ArgumentDelta):
                yield event
