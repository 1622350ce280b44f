"""Helps a model with no tool training to make a call for each thing asked. Left alone, it stops after the first."""

from dataclasses import replace

from ferrule.messages import Reply, ToolCall
from ferrule.models.backend import Memo, Request
from ferrule.models.dialects.rules import Ask, Rules
from ferrule.models.dialects.table import HERMES
from ferrule.models.modes.evidence import Evidence
from ferrule.models.modes.listed import Listed
from ferrule.runtime import last

# In nats. It is a bias and not a rule, so that a model which is sure that it has finished still stops.
_TOWARD_ANOTHER_CALL = 6.0
_MOST_ADDED = 7


async def with_more_calls(ask: Ask, request: Request, rules: Rules, reply: Reply) -> Reply:
    """Asks again if the calls took only part of a list, and adds the new calls that take more of it."""
    if rules.most_calls == 1 or rules.dialect is not HERMES:
        return reply
    listed, calls = Listed.of(request.messages[-1].content), list(reply.tool_calls)
    if not (left := listed.overlooked(calls)):
        return reply
    called = {tool.name: tool for tool in request.tools if any(call.name == tool.name for call in calls)}
    onward = replace(
        rules,
        tools={name: rules.tools[name] for name in called},
        must_call=True,
        most_calls=len(calls) + min(max(map(len, left)), _MOST_ADDED),
        bias={HERMES.between: _TOWARD_ANOTHER_CALL},
    )
    again: Reply = await last(ask(replace(request, stream=False, memo=Memo()), onward))
    evidence = Evidence.of(request)
    for call in again.tool_calls[len(calls) :]:
        is_sound = not call.problem and call.name in called and not evidence.lacks_argument(call, called[call.name])
        if is_sound and _takes_more(listed, calls, call):
            calls.append(call)
    return replace(reply, tool_calls=tuple(calls), usage=reply.usage + again.usage)


def _takes_more(listed: Listed, calls: list[ToolCall], call: ToolCall) -> bool:
    return bool(set().union(*listed.overlooked(calls)).difference(*listed.overlooked([*calls, call])))
