"""Carries out the loop's moves. It decides nothing, and serves sync, async and streaming alike."""

from __future__ import annotations

import inspect
import logging
import time
import weakref
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import Future
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any

from ferrule.agent.hooks import Watchers
from ferrule.agent.moves import Ask, CloseStep, Start, next_move
from ferrule.agent.run import Run
from ferrule.agent.turn import Ending, Notice, Turn
from ferrule.errors import FerruleError
from ferrule.events import Event, ToolProgress
from ferrule.messages import CallRecord, Reply
from ferrule.models.backend import Memo, Request
from ferrule.models.fallback import Fallback
from ferrule.models.model import Model
from ferrule.models.tokens import estimate_tokens
from ferrule.runtime import Mailbox, Runtime
from ferrule.tools.context import Context
from ferrule.tools.execution import Scope, execute
from ferrule.tools.signatures import takes_context
from ferrule.tools.toolbox import Call

log = logging.getLogger("ferrule.agent")

Instructions = str | Callable[[Any], Any]

CANCELLED = Ending("cancelled", "The run was cancelled.")

_WIND_DOWN_SECONDS = 2
_MOST_UNREAD_REPORTS = 1000


@dataclass
class Driver:
    turn: Turn
    models: Sequence[Model]
    instructions: Instructions
    watchers: Watchers
    context: Any
    runtime: Runtime
    stream: bool
    memo: Memo = field(default_factory=Memo)
    over: bool = False

    def __post_init__(self) -> None:
        self._fallback = Fallback(self.models)
        self._stop: Future[None] = Future()
        self._running = self._unread_reports = 0
        self._origin = time.monotonic() - self.turn.progress.seconds

    @property
    def is_working(self) -> bool:
        """False once the run is over, and while a stream waits for its reader."""
        events = self._events()
        return not self.over and events is not None and (not self.stream or events.ag_running)

    def cancel(self) -> None:
        """Safe from any thread. The run ends at its next move."""
        self._stop.cancel()

    def abandon(self) -> None:
        """For a stream that nobody reads any more: end the run here and now."""
        if not self.over:
            self.cancel()
            self.turn.stop(self.turn.ending or CANCELLED)
            self.over = True

    def events(self) -> AsyncGenerator[Event | Run]:
        events = self._drive()
        self._events: Callable[[], Any] = weakref.ref(events)  # Weak, so that dropping a stream closes it.
        return events

    async def _drive(self) -> AsyncGenerator[Event | Run]:
        turn = self.turn
        self._mailbox: Mailbox[Any] = self.runtime.mailbox()
        self._scope = Scope(self.runtime, turn.rules.toolbox, turn.rules.limits, self.context, self._report, self._stop)
        try:
            instructions = await self._instructions()
            while True:
                while turn.notices:
                    if event := await self._deliver(turn.notices.popleft()):
                        yield event
                if self.over:
                    break
                turn.progress.seconds = time.monotonic() - self._origin
                move = (turn.ending or CANCELLED) if self._stop.cancelled() else next_move(turn)
                if isinstance(move, Ask):
                    turn.begin_step(move.last_because)
                    while turn.notices:
                        await self._deliver(turn.notices.popleft())
                    async with aclosing(self._ask(instructions)) as deltas:
                        async for delta in deltas:
                            yield delta
                elif isinstance(move, Start):
                    await self._start(move.indexes)
                elif isinstance(move, CloseStep):
                    turn.close_step()
                elif isinstance(move, Ending):
                    await self._end(move)
                else:
                    self._take(await self._mailbox.get(self._time_left()))
        except BaseException as error:
            await self._fail(error)
            raise
        yield turn.snapshot(self.context)

    async def _instructions(self) -> str:
        if not callable(self.instructions):
            return self.instructions
        try:
            text = self.instructions(Context(self.context) if takes_context(self.instructions) else self.context)
            return str((await self.runtime.resolve(text) if inspect.isawaitable(text) else text) or "")
        except Exception as error:
            raise FerruleError(
                f"The instructions function raised {type(error).__name__}. It gets one argument: the run's context=."
            ) from error

    async def _ask(self, instructions: str) -> AsyncGenerator[Event]:
        turn, rules = self.turn, self.turn.rules
        request = Request(
            turn.messages,
            instructions,
            rules.toolbox.tools,
            turn.tool_choice,
            rules.parallel_tool_calls,
            output_schema=rules.output.schema if rules.output else None,
            stream=self.stream,
            deadline=None if rules.budget.seconds is None else self._origin + rules.budget.seconds,
            limits=rules.limits,
            memo=self.memo,
        )
        try:
            async with aclosing(self._fallback.respond(request, self.runtime)) as events:
                async for event in events:
                    if self.over:
                        return
                    if isinstance(event, Reply):
                        turn.receive(event, event.usage.total_tokens or _estimate(request, event, rules.budget.tokens))
                    elif self._stop.cancelled():
                        return
                    else:
                        yield event
        except FerruleError:
            if request.deadline is None or time.monotonic() < request.deadline:  # Else the next move ends the run.
                raise

    async def _start(self, indexes: list[int]) -> None:
        # Hooks and readers hear of a call before it runs, so that ending the run there leaves it unrun.
        if [index for index in indexes if self.turn.announce(index)]:
            return
        for index in indexes:
            call = self.turn.start(index)
            self._running += 1
            if call.tool and call.tool.inline:
                await self._execute(index, call)
            else:
                self.runtime.spawn(self._execute(index, call))

    async def _execute(self, index: int, call: Call) -> None:
        try:
            self._mailbox.put((index, await execute(call, self._scope)))
        except BaseException as error:
            self._mailbox.put((index, call.failed(f"{call.record.name} was interrupted.", exception=error)))
            raise

    def _report(self, report: ToolProgress | CallRecord) -> None:
        # A tool can report faster than anyone reads.
        if isinstance(report, CallRecord) or (self.stream and self._unread_reports < _MOST_UNREAD_REPORTS):
            self._unread_reports += 1
            self._mailbox.put(report)

    def _take(self, news: tuple[int, Call] | ToolProgress | CallRecord | None) -> None:
        if isinstance(news, tuple):
            self._running -= 1
            self.turn.settle(*news)
            if (error := news[1].exception) and not isinstance(error, Exception | SystemExit):
                raise error
        elif news is not None:
            self._unread_reports -= 1
            self.turn.hear(news)

    async def _deliver(self, notice: Notice) -> Event | None:
        if notice.hook == "on_tool_result" and log.isEnabledFor(logging.INFO):
            call = notice.subject
            log.info("%r %s in %.0f ms", call.name, "succeeded" if call.success else "failed", call.duration_ms)
        await self.watchers.tell(notice.hook, notice.subject, self.runtime)
        return notice.event

    async def _end(self, ending: Ending) -> None:
        """Running calls are told to stop, and a result that is already in hand is kept."""
        self._stop.cancel()
        try:
            while self._running and not self.over and (news := await self._mailbox.get(_WIND_DOWN_SECONDS)):
                self._take(news)
        finally:
            if not self.over:
                self.turn.stop(ending)
                self.over = True

    async def _fail(self, error: BaseException) -> None:
        failed = isinstance(error, Exception)
        await self._end(Ending("cancelled", f"The run failed: {error}") if failed else self.turn.ending or CANCELLED)
        if not isinstance(error, GeneratorExit):
            setattr(error, "run", self.turn.snapshot(self.context))  # noqa: B010
        self.turn.notices += [Notice("on_error", error)] if failed else []
        while self.turn.notices:
            with suppress(FerruleError):  # The first failure is the one to report.
                await self._deliver(self.turn.notices.popleft())

    def _time_left(self) -> float | None:
        seconds = self.turn.rules.budget.seconds
        return None if seconds is None else self._origin + seconds - time.monotonic()


def _estimate(request: Request, reply: Reply, budget: int | None) -> int:
    """A budget must hold even where the server counts no tokens."""
    return estimate_tokens(request) + estimate_tokens(Request([reply.message])) if budget else 0
