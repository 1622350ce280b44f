"""Carries out the loop's moves. It decides nothing, and serves sync, async and streaming alike."""

from __future__ import annotations

import logging
import time
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack, aclosing, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ferrule.agent.compaction import Compacting
from ferrule.agent.config import AgentConfig
from ferrule.agent.early_start import EarlyStart, adopted
from ferrule.agent.hooks import Trace, event_copy
from ferrule.agent.recording import Recorder
from ferrule.agent.rules import Rules
from ferrule.agent.state import Ending, Notice, RunState
from ferrule.agent.transitions import Ask, CloseStep, Start, next_action
from ferrule.errors import FerruleError
from ferrule.events import AgentEvent, ArgumentDelta, Event
from ferrule.messages import CallRecord, Reply
from ferrule.models.backend import PrefixCache, Request
from ferrule.models.middleware.fallback import Fallback
from ferrule.models.tokens import estimate_tokens
from ferrule.run import Run
from ferrule.runtime import Mailbox, Runtime
from ferrule.tools.execution.execute import ExecutionContext, Report, abandoned, execute
from ferrule.tools.policy import Policy
from ferrule.tools.provider import from_context
from ferrule.tools.tool import Tool
from ferrule.tools.toolbox import Call, Toolbox

if TYPE_CHECKING:
    from ferrule.store.journal import Writer

log = logging.getLogger("ferrule.agent")

CANCELLED = Ending("cancelled", "The run was cancelled.")

_WIND_DOWN_SECONDS = 2
_MOST_UNREAD_REPORTS = 1000


@dataclass(eq=False)
class Runner:
    config: AgentConfig
    opener: Callable[[Runner], Awaitable[None]]  # Makes the run's state, and hands it to `adopt`.
    runtime: Runtime
    stream: bool
    context: Any
    prefix_cache: PrefixCache = field(default_factory=PrefixCache)
    lead: Runner | None = None  # Of a specialist.
    inherited: tuple[Policy, ...] = ()
    writer: Writer | None = None  # The hold on the chat, which ends with the run.
    recorder: Recorder | None = None
    is_open: bool = False
    is_closed: bool = False
    over: bool = False

    def __post_init__(self) -> None:
        self.lineage: list[Runner] = [self, *(self.lead.lineage if self.lead else ())]
        self.hooks = self.config.hooks
        self.fallback = Fallback(self.config.models)
        self.exits = AsyncExitStack()
        self._traces: list[Trace] = []
        self._stop: Future[None] = Future()
        self._stopped: list[object] = []  # The same news, without the future's lock.
        self._stop.add_done_callback(self._stopped.append)
        self._running = self._unread_reports = 0
        self._early_start: EarlyStart | None = None

    @property
    def is_working(self) -> bool:
        """False once the run is over, and while a stream waits for its reader."""
        events = self._events()
        return not self.is_closed and events is not None and (not self.stream or events.ag_running)

    def cancel(self) -> None:
        """Safe from any thread. The run ends at its next move."""
        self._stop.cancel()

    def abandon(self) -> None:
        """For a stream that nobody reads any more: end the run here and now."""
        if not self.over:
            self.cancel()
            if self.is_open:
                self._discard_early()
                self.state.stop(self.state.ending or CANCELLED)
            self.over = True
        with suppress(FerruleError):  # Nobody is there to tell. The chat stays as a crash would leave it.
            self._let_go()

    def snapshot(self) -> Run:
        return self.state.snapshot(self.context)

    def events(self) -> AsyncGenerator[Event | Run]:
        events = self._drive()
        self._events: Callable[[], Any] = weakref.ref(events)  # Weak, so that dropping a stream closes it.
        return events

    async def rules(self, tool_choice: str | None = None) -> Rules:
        rules = replace(self.config.rules, toolbox=await self._toolbox())
        rules.toolbox.require_choice(tool_choice or rules.tool_choice)
        return replace(rules, tool_choice=tool_choice) if tool_choice else rules

    async def adopt(self, state: RunState) -> None:
        self._origin = time.monotonic() - state.progress.seconds
        self.state = state
        for call in state.calls:
            if call.tool and call.decisions and call.record.state == "ready":
                await call.tool.runner.rehearse(call, self._execution())
        self.is_open = True

    async def _toolbox(self) -> Toolbox:
        return await self.config.tool_provider.toolbox(self.context, self.runtime, self.inherited)

    def _execution(self) -> ExecutionContext:
        state, rules = self.state, self.state.rules
        policies = *self.config.tool_provider.policies, *self.inherited
        shared = self.context, self._report, self._stop, state.redactor, state.id
        return ExecutionContext(self.runtime, rules.toolbox, rules.limits, *shared, policies, self)

    async def _drive(self) -> AsyncGenerator[Event | Run]:
        if self.over:
            return
        self._mailbox: Mailbox[Any] = self.runtime.mailbox()
        async with self.exits:
            try:
                await self.opener(self)
                state = self.state
                tracers = dict.fromkeys(tracer for each in self.lineage for tracer in each.hooks.tracers)
                self._traces = [tracer(self) for tracer in tracers]
                model = Compacting(self.fallback, state, self._spend)
                instructions = await self._instructions()
                while True:
                    await self._save()  # Whatever a reader or a hook is told is in the journal.
                    while state.notices:
                        if event := await self._deliver(state.notices.popleft()):
                            yield event
                    if self.over:
                        break
                    state.progress.seconds = time.monotonic() - self._origin
                    action = (state.ending or CANCELLED) if self._stopped else next_action(state)
                    if isinstance(action, Ask):
                        await self._begin_step(action)
                        async with aclosing(self._ask(model, instructions)) as deltas:
                            async for delta in deltas:
                                yield delta
                    elif isinstance(action, Start):
                        await self._start(action.indexes)
                    elif isinstance(action, CloseStep):
                        self._discard_early()
                        state.close_step()
                    elif isinstance(action, Ending):
                        await self._end(action)
                    else:
                        self._take(await self._mailbox.get(self._time_left()))
            except BaseException as error:
                if self.is_open:
                    await self._fail(error)
                raise
            finally:
                self.over = True
                for trace in self._traces:
                    trace.end()
                with suppress(FerruleError):  # Only after an earlier failure is anything left to write.
                    await self.runtime.offload(self._let_go) if self.writer else self._let_go()
        yield self.snapshot()

    async def _save(self, starting: Collection[int] = ()) -> None:
        if self.recorder and not self.is_closed and self.recorder.collect(self.state, starting):
            await self.runtime.offload(self.recorder.writer.flush)

    def _let_go(self) -> None:
        try:
            if self.recorder and self.is_open and not self.is_closed:
                self.recorder.collect(self.state)
            if self.writer:
                self.writer.close()
        finally:
            self.is_closed = True

    async def _instructions(self) -> str:
        given = self.config.instructions
        if not callable(given):
            return given
        return str(await from_context(given, "The instructions function", self.context, self.runtime) or "")

    async def _begin_step(self, action: Ask) -> None:
        state = self.state
        self._discard_early()
        if self.config.tool_provider.varies and (toolbox := await self._toolbox()) is not state.rules.toolbox:
            state.rules = replace(state.rules, toolbox=toolbox)
        known = len(state.messages)
        state.begin_step(action.last_because)
        if len(state.messages) > known:
            await self._save()
        while state.notices:
            await self._deliver(state.notices.popleft())

    async def _ask(self, model: Compacting, instructions: str) -> AsyncGenerator[Event]:
        state, rules = self.state, self.state.rules
        time_left = self._time_left()
        request = Request(
            state.messages,
            instructions,
            rules.toolbox.tools,
            state.tool_choice,
            rules.parallel_tool_calls,
            output_schema=rules.output.schema if rules.output else None,
            stream=self.stream,
            deadline=None if time_left is None else time.monotonic() + time_left,
            limits=rules.limits,
            prefix_cache=self.prefix_cache,
            call_ids=state.call_ids,
            known_secrets=state.redactor.secrets,
            secret_keys=rules.toolbox.secret_keys,
        )
        # Whoever watches calls must hear of each before it runs.
        early = self._early_start = (
            None if self._traces or self.hooks.hears("on_tool_call") else EarlyStart(state, self._execution)
        )
        try:
            async with aclosing(model.respond(request, self.runtime)) as events:
                async for event in events:
                    if self.over:
                        return
                    if isinstance(event, Reply):
                        self._spend(request, event)
                        state.receive(event)
                    elif self._stopped:
                        return
                    else:
                        if early and type(event) is ArgumentDelta:
                            early.hear(event)
                        yield event
        except FerruleError:
            if request.deadline is None or time.monotonic() < request.deadline:  # Else the next move ends the run.
                raise
            for each in self.lineage:
                each.state.progress.seconds = time.monotonic() - each._origin

    def _spend(self, request: Request, reply: Reply) -> None:
        tokens = reply.usage.total_tokens
        if not tokens and any(state.rules.budget.tokens for state in self.state.lineage):
            # A budget must hold even where the server counts no tokens.
            tokens = estimate_tokens(request) + estimate_tokens(Request([reply.message]))
        self.state.spend(reply.usage, tokens)

    async def _start(self, indexes: list[int]) -> None:
        # Hooks and readers hear of a call before it runs, so that ending the run there leaves it unrun.
        if [index for index in indexes if self.state.announce(index)]:
            return
        await self._save(indexes)
        execution = self._execution()
        for index in () if self._stopped else indexes:
            call = self.state.start(index)
            self._running += 1
            if call.tool and (call.tool.inline or (len(indexes) == self._running == 1 and self._is_quiet(call.tool))):
                await self._execute(index, call, execution)
            else:
                self.runtime.spawn(self._execute(index, call, execution))

    def _is_quiet(self, tool: Tool[..., Any]) -> bool:
        """Whether nothing can need the loop while this runs, so that waiting in place saves a thread or a task."""
        return not (tool.runner or tool.is_async or tool.signature.context_parameter) and self._time_left() is None

    async def _execute(self, index: int, call: Call, execution: ExecutionContext) -> None:
        try:
            with ExitStack() as spans:
                for trace in self._traces:
                    spans.enter_context(trace.running(call.record.id))
                job = self._early_start and self._early_start.take(call)
                self._mailbox.put((index, await (adopted(job, call, execution) if job else execute(call, execution))))
        except BaseException:
            self._mailbox.put((index, abandoned(call, "was cancelled")))
            raise

    def _discard_early(self) -> None:
        for record in self._early_start.discard() if self._early_start else ():
            self.state.hear(record)

    def _report(self, report: Report) -> None:
        # A tool can report progress faster than anyone reads. A specialist's words are bounded by its own limits.
        if isinstance(report, CallRecord) or (
            self.stream and (isinstance(report, AgentEvent) or self._unread_reports < _MOST_UNREAD_REPORTS)
        ):
            self._unread_reports += 1
            self._mailbox.put(report)

    def _take(self, news: tuple[int, Call] | Report | None) -> None:
        if isinstance(news, tuple):
            self._running -= 1
            self.state.settle(*news)
            if (error := news[1].exception) and not isinstance(error, Exception | SystemExit):
                raise error
        elif news is not None:
            self._unread_reports -= 1
            self.state.hear(news)

    async def _deliver(self, notice: Notice) -> Event | None:
        if notice.hook == "on_tool_result" and log.isEnabledFor(logging.INFO):
            call = notice.subject
            outcome = "succeeded" if call.success else "failed"
            log.info("%r %s in %.0f ms", call.audit["tool_name"], outcome, call.duration_ms)
        for trace in self._traces:
            trace.hear(notice.hook, notice.subject)
        await self.hooks.tell(notice.hook, notice.subject, self.runtime)
        return event_copy(notice.event) if self.stream else notice.event

    async def _end(self, ending: Ending) -> None:
        """Running calls are told to stop, and a result that is already in hand is kept."""
        self._stop.cancel()
        self._discard_early()
        try:
            while self._running and not self.over and (news := await self._mailbox.get(_WIND_DOWN_SECONDS)):
                self._take(news)
        finally:
            if not self.over:
                self.state.stop(ending)
                self.over = True

    async def _fail(self, error: BaseException) -> None:
        failed = isinstance(error, Exception)
        await self._end(Ending("cancelled", f"The run failed: {error}") if failed else self.state.ending or CANCELLED)
        if not isinstance(error, GeneratorExit):
            setattr(error, "run", self.snapshot())  # noqa: B010
        with suppress(FerruleError):
            await self._save()
        self.state.notices += [Notice("on_error", error)] if failed else []
        while self.state.notices:
            with suppress(FerruleError):  # The first failure is the one to report.
                await self._deliver(self.state.notices.popleft())

    def _time_left(self) -> float | None:
        budgets = ((each._origin, each.state.rules.budget.seconds) for each in self.lineage)
        return min((origin + seconds - time.monotonic() for origin, seconds in budgets if seconds), default=None)
