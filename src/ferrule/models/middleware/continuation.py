"""Joins the parts of a reply that a provider hands over in several requests."""

from contextlib import aclosing
from dataclasses import replace
from typing import Any

from ferrule.messages import Native, Reply
from ferrule.models.backend import Replying, Request, Wrapper
from ferrule.runtime import Runtime

_MOST_PARTS = 16


class Continuing(Wrapper):
    """For Anthropic's `pause_turn` and Gemini's `CONTINUATION`. The codec sees the unfinished reply last."""

    async def respond(self, request: Request, runtime: Runtime) -> Replying:
        whole: Reply | None = None
        for _ in range(_MOST_PARTS):
            asking = replace(request, messages=[*request.messages, whole.message]) if whole else request
            async with aclosing(self.inner.respond(asking, runtime)) as events:
                async for event in events:
                    if type(event) is Reply:
                        whole = _join(whole, event) if whole else event
                    else:
                        yield event
            assert whole is not None
            if whole.finish_reason != "unfinished":
                yield whole
                return
        assert whole is not None
        yield replace(whole, finish_reason="length")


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
