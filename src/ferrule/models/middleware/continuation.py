"""Joins the parts of a reply that a provider hands over in several requests."""

from dataclasses import replace
from typing import Any

from ferrule.messages import Native, Reply
from ferrule.models.request import CallNext, Request

_MOST_PARTS = 16


class Continuation:
    """For Anthropic's `pause_turn` and Gemini's `CONTINUATION`. The codec sees the unfinished reply last."""

    needs_event_loop = False

    async def wrap_model(self, request: Request, call_next: CallNext) -> Reply:
        whole, parts = await call_next(request), 1
        while whole.finish_reason == "unfinished":
            if parts == _MOST_PARTS or not request.attempts_left:
                return replace(whole, finish_reason="length")
            more = await call_next(replace(request, messages=[*request.messages, whole.message]))
            whole, parts = _join(whole, more), parts + 1
        return whole


def _join(first: Reply, second: Reply) -> Reply:
    text, calls = first.text + second.text, first.tool_calls + second.tool_calls
    native = first.native or second.native
    if first.native and second.native:
        data = _merge(first.native.data, second.native.data) | {"text_length": len(text), "calls": len(calls)}
        native = Native(first.native.origin, data | {"prefix": first.native.data.get("prefix")})
    finish = "tool_calls" if calls and second.finish_reason == "stop" else second.finish_reason
    metadata = _merge(first.api_metadata, second.api_metadata)
    return Reply(text, first.reasoning + second.reasoning, calls, first.usage + second.usage, finish, metadata, native)


def _merge(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    lists = {key: first[key] + items for key, items in second.items() if key in first and isinstance(items, list)}
    return first | second | lists
