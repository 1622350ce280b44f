"""Opens `multi_tool_use.parallel`, in which OpenAI's models are taught to wrap several calls."""

from dataclasses import replace

from ferrule.messages import ToolCall
from ferrule.models.request import Request
from ferrule.tools.arguments.parsing import read_call

_NAMES = {"multi_tool_use.parallel", "multi_tool_use_parallel", "parallel"}
_KEYS = {"recipient_name", "parameters"}
_REPAIR = "took the call out of multi_tool_use.parallel"


def without_parallel_wrapper(calls: tuple[ToolCall, ...], request: Request) -> tuple[ToolCall, ...]:
    return tuple(inner for call in calls for inner in _opened(call, request) or [call])


def _opened(call: ToolCall, request: Request) -> list[ToolCall]:
    if call.name.removeprefix("functions.") not in _NAMES or any(tool.name == call.name for tool in request.tools):
        return []
    uses = call.arguments.get("tool_uses")
    if len(call.arguments) != 1 or not isinstance(uses, list) or not all(map(_is_use, uses)):
        return []
    opened = (
        read_call("", use["recipient_name"], use.get("parameters"), request.limits, (*call.repairs, _REPAIR))
        for use in uses
    )
    # The first keeps the id, which a server that holds the conversation expects an answer to.
    return [
        replace(inner, id="" if at else call.id, problem=call.problem or inner.problem)
        for at, inner in enumerate(opened)
    ]


def _is_use(use: object) -> bool:
    return isinstance(use, dict) and isinstance(use.get("recipient_name"), str) and use.keys() <= _KEYS
