"""Wrappers around running a call: the cache, then retries, then the limits on rate and concurrency."""

import logging
import random
import time
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

from ferrule import exact_json
from ferrule.copies import detached
from ferrule.errors import ToolError
from ferrule.plain_data.convert import as_data
from ferrule.runtime import Runtime
from ferrule.tools.shared_state import lock, read_rate
from ferrule.tools.tool import Tool
from ferrule.tools.toolbox import EDITED, Call

log = logging.getLogger("ferrule.tools")

_CACHE_SECONDS, _MOST_CACHED, _LARGEST_CACHED = 300, 1000, 2**18
_LONGEST_BACKOFF, _LONGEST_QUEUE_SECONDS = 30, 120
_DEEPEST_COMPARED = 4
_CANCELLED = "the run was cancelled."


@dataclass(frozen=True, slots=True)
class Governor:
    run: Callable[[Call], Awaitable[Call]]
    tool: Tool[..., Any]
    runtime: Runtime
    stop: Future[None]

    async def cached(self, call: Call, context: Any) -> Call:
        if not self.tool.cache:
            return await self._retrying(call)
        shared_state = self.tool.shared_state
        arguments = exact_json.dumps(as_data(self.tool.signature.defaults | call.record.arguments), sort_keys=True)
        # A secret argument renders as stars, so it is added by itself.
        key: tuple[Hashable, ...]
        key = arguments, *call.secrets, EDITED in call.record.repairs, _identity(self.tool.function), _likeness(context)
        key += tuple(_identity(part.function) for part in self.tool.parts)
        mine: Future[None] = Future()
        while True:
            with lock:
                expiry, hit = shared_state.results.get(key, (0, None))
                if expiry > time.monotonic():
                    shared_state.results.move_to_end(key)
                else:
                    hit, leader = None, shared_state.in_flight.setdefault(key, mine)
            if hit:
                result, display = deepcopy((hit.record.result, hit.record.display))
                record = replace(
                    call.record, state="finished", success=True, cached=True, result=result, display=display
                )
                return replace(call, record=record, content=hit.content, images=hit.images)
            if leader is mine:
                break
            if not await self._wait(leader, self._patience):
                return call.refused(self._gave_up("the same call is still running elsewhere."))
        try:
            done = await self._retrying(call)
            if done.record.success:
                self._keep(key, done)
            return done
        finally:
            with lock:
                del shared_state.in_flight[key]
            mine.set_result(None)

    def _keep(self, key: Hashable, done: Call) -> None:
        results = self.tool.shared_state.results
        if len(done.content) + sum(len(image.data) for image in done.images) > _LARGEST_CACHED:
            return
        try:  # Each caller gets a copy of its own, so a result that cannot be copied is not kept.
            result, display = deepcopy((done.record.result, done.record.display))
        except Exception:
            return
        kept = replace(done, record=replace(done.record, result=result, display=display))
        with lock:
            results[key] = time.monotonic() + (_CACHE_SECONDS if self.tool.cache is True else self.tool.cache), kept
            results.move_to_end(key)
            if len(results) > _MOST_CACHED:
                results.popitem(last=False)

    async def _retrying(self, call: Call) -> Call:
        # A tool may change what it is handed, and the next attempt must get what was allowed.
        done = await self._queueing(replace(call, keywords=detached(call.keywords)) if self.tool.retries else call)
        for attempt in range(self.tool.retries):
            crashed = isinstance(done.exception, Exception) and not isinstance(done.exception, ToolError)
            if not (crashed or (done.in_doubt and not done.record.success and self.tool.is_repeatable)):
                break
            pause = min(self.tool.backoff * 2**attempt, _LONGEST_BACKOFF) * random.uniform(1, 1.25)
            log.info("%s failed, and is tried again in %.1f s.", self.tool.name, pause)
            await self._wait(Future(), pause)
            again = await self._queueing(replace(call, keywords=detached(call.keywords)))
            if again.record.state == "finished" and not again.record.ran:  # Which is untrue of the earlier attempts.
                break
            done = again
        return done

    async def _queueing(self, call: Call) -> Call:
        if not self.tool.concurrency:
            return await self._pacing(call)
        shared_state, turn = self.tool.shared_state, Future[None]()
        with lock:
            shared_state.queue.append(turn)
            self._admit()
        done = call
        try:
            if not await self._wait(turn, self._patience):
                return call.refused(self._gave_up(f"{self.tool.name} is busy with other calls. Try again later."))
            done = await self._pacing(call)
            return done
        finally:
            if done.lingering:  # A thread that timed out still counts.
                done.lingering.add_done_callback(lambda _: self._leave(turn))
            else:
                self._leave(turn)

    def _leave(self, turn: Future[None]) -> None:
        with lock:
            if turn.done():
                self.tool.shared_state.running -= 1
            else:
                self.tool.shared_state.queue.remove(turn)
            self._admit()

    def _admit(self) -> None:
        shared_state = self.tool.shared_state
        while shared_state.queue and shared_state.running < (self.tool.concurrency or 0):
            shared_state.running += 1
            shared_state.queue.popleft().set_result(None)

    async def _pacing(self, call: Call) -> Call:
        if rate := read_rate(self.tool.rate_limit or ""):
            starts, (calls, seconds) = self.tool.shared_state.starts, rate
            with lock:
                now = time.monotonic()
                delay = max(starts[-calls] + seconds - now, 0) if len(starts) >= calls else 0
                if delay > self._patience:
                    limit = f"{self.tool.name} has a rate limit of {self.tool.rate_limit}"
                    return call.refused(f"{limit}. It can be called again in {delay:,.0f} s.")
                starts.append(now + delay)
                while len(starts) > calls:
                    starts.popleft()
            await self._wait(Future(), delay)
        return call.refused(_CANCELLED) if self.stop.cancelled() else await self.run(call)

    @property
    def _patience(self) -> float:
        return self.tool.timeout or _LONGEST_QUEUE_SECONDS

    def _gave_up(self, reason: str) -> str:
        return _CANCELLED if self.stop.cancelled() else reason

    async def _wait(self, awaited: Future[None], seconds: float) -> bool:
        """False if the time was up or the run was cancelled first."""
        mailbox = self.runtime.mailbox()
        awaited.add_done_callback(mailbox.put)
        self.stop.add_done_callback(mailbox.put)
        return await mailbox.get(seconds) is awaited


class _Same:
    """Equal only for one object, which it keeps alive so that no other can take its id."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def _identity(function: Any) -> Hashable:
    """A bound method is made anew on each look-up."""
    return _Same(getattr(function, "__func__", function)), _Same(getattr(function, "__self__", None))


def _likeness(value: Any, depth: int = _DEEPEST_COMPARED) -> Any:
    """Data is compared by value. Any other object must be the same one, and unchanged."""
    if value is None or type(value) in (str, int, float, bool, bytes):
        return type(value), value
    if not depth:
        return _Same(value)
    if isinstance(value, list | tuple):
        return type(value), tuple(_likeness(item, depth - 1) for item in value)
    if isinstance(value, dict):
        return type(value), frozenset((key, _likeness(item, depth - 1)) for key, item in list(value.items()))
    slots = {name: getattr(value, name, None) for name in getattr(type(value), "__slots__", ())}
    members = slots | dict(getattr(value, "__dict__", {}))
    is_data = hasattr(type(value), "model_fields") or (is_dataclass(value) and fields(value))
    return type(value) if is_data else _Same(value), _likeness(members, depth)
