"""Holds a tool to its limits on calls at once and on calls in a span of time."""

import time
from concurrent.futures import Future
from typing import Any

from ferrule.errors import CallRefusedError, OutcomeUnknownError
from ferrule.tools.execution.request import CallNext, ToolRequest
from ferrule.tools.results import Rendered
from ferrule.tools.shared_state import lock, read_rate
from ferrule.tools.tool import Tool


class ConcurrencyLimit:
    needs_event_loop = False

    async def wrap_tool(self, call: ToolRequest, call_next: CallNext) -> Rendered:
        tool, place, lingering = call.tool, Future[None](), None
        with lock:
            tool.shared_state.queue.append(place)
            _admit(tool)
        try:
            if not await call.wait(call.longest_wait, place):
                raise CallRefusedError(f"{call.name} is busy with other calls. Try again later.")
            return await call_next(call)
        except OutcomeUnknownError as error:
            lingering = error.job
            raise
        finally:
            if lingering:  # A thread that timed out still counts.
                lingering.add_done_callback(lambda _: _leave(tool, place))
            else:
                _leave(tool, place)


def _leave(tool: Tool[..., Any], place: Future[None]) -> None:
    with lock:
        if place.done():
            tool.shared_state.running -= 1
        else:
            tool.shared_state.queue.remove(place)
        _admit(tool)


def _admit(tool: Tool[..., Any]) -> None:
    shared = tool.shared_state
    while shared.queue and shared.running < (tool.concurrency or 0):
        shared.running += 1
        shared.queue.popleft().set_result(None)


class RateLimit:
    needs_event_loop = False

    async def wrap_tool(self, call: ToolRequest, call_next: CallNext) -> Rendered:
        rate, starts = read_rate(str(call.tool.rate_limit)), call.tool.shared_state.starts
        assert rate is not None
        calls, seconds = rate
        with lock:
            now = time.monotonic()
            delay = max(starts[-calls] + seconds - now, 0) if len(starts) >= calls else 0
            if delay > call.longest_wait:
                limit = f"{call.name} has a rate limit of {call.tool.rate_limit}"
                raise CallRefusedError(f"{limit}. It can be called again in {delay:,.0f} s.")
            starts.append(now + delay)
            while len(starts) > calls:
                starts.popleft()
        await call.wait(delay)
        return await call_next(call)
