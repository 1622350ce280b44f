"""A conversation that keeps its history."""

from __future__ import annotations

import inspect
import threading
from collections import deque
from collections.abc import AsyncGenerator, Generator, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from ferrule.agent.approvals import Decisions, dropped, resumed
from ferrule.agent.config import AgentConfig
from ferrule.agent.recording import Recorder, if_plain
from ferrule.agent.runner import Runner
from ferrule.agent.state import RunState
from ferrule.agent.streams import AsyncEvents
from ferrule.errors import ChatBusyError, FerruleError
from ferrule.events import Event
from ferrule.messages import CallRecord, Message, Prompt, user_message
from ferrule.models.backend import PrefixCache
from ferrule.redaction import Redactor, members_of
from ferrule.run import INTERRUPTED, Run, new_id
from ferrule.runtime import ASYNCIO, BLOCKING, Runtime, finish, iterate, last

if TYPE_CHECKING:
    from ferrule.store.journal import Writer

_LONGEST_TITLE = 80


class Chat:
    """Made by `Agent.chat`. It takes one question at a time; `steer` and `cancel` may be called from any thread."""

    def __init__(
        self, config: AgentConfig, start: Run, context: Any, id: str | None = None, owner: str | None = None
    ) -> None:
        self.id = new_id() if id is None else id
        self.owner = owner
        self._config = config
        self._run = start
        self._context = context
        self._inbox: deque[Message] = deque()
        self._prefix_cache = PrefixCache()
        self._redactor = Redactor(config.tool_provider.patterns)
        self._searched = 0  # So many messages, for secrets.
        self._lock = threading.RLock()
        self._runner: Runner | None = None
        self._journal = config.store.journal(self.id, owner) if config.store else None
        self._writer: Writer | None = None
        self._length: int | None = 0  # Of the journal, as this object knows it.

    @property
    def messages(self) -> list[Message]:
        return list(self._current().messages)

    @property
    def pending(self) -> list[CallRecord]:
        return self._current().pending

    @property
    def run(self) -> Run | None:
        """The latest run. One whose process died, or that is under way elsewhere, shows as paused."""
        latest = self._current()
        return latest if latest.id else None

    def ask(self, prompt: Prompt, *, tool_choice: str | None = None) -> Run:
        """Calls that were still pending are not run: the user has moved on."""
        return cast(Run, finish(last(self._begin(user_message(prompt), BLOCKING, tool_choice))))

    async def aask(self, prompt: Prompt, *, tool_choice: str | None = None) -> Run:
        return cast(Run, await last(self._begin(user_message(prompt), ASYNCIO, tool_choice)))

    def stream(self, prompt: Prompt | Decisions, *, tool_choice: str | None = None) -> Generator[Event | Run]:
        """Events, and last the `Run`. Given decisions in place of a prompt, it resumes."""
        return iterate(self._begin(_opening(prompt), BLOCKING, tool_choice, stream=True))

    def astream(self, prompt: Prompt | Decisions, *, tool_choice: str | None = None) -> AsyncEvents:
        events = self._begin(_opening(prompt), ASYNCIO, tool_choice, stream=True)
        assert self._runner is not None
        return AsyncEvents(events, self._runner.abandon)

    def resume(self, decisions: Decisions | None = None) -> Run:
        """Go on from a pause or, with no decisions, from where a dead process left off."""
        return finish(self._resume(decisions, BLOCKING))

    async def aresume(self, decisions: Decisions | None = None) -> Run:
        return await self._resume(decisions, ASYNCIO)

    def steer(self, prompt: Prompt) -> None:
        """Add a message from the user at the next gap between steps, or else before the next question."""
        self._inbox.append(user_message(prompt))

    def cancel(self) -> None:
        """End the current run, which returns with the status `cancelled`."""
        if self._runner:
            self._runner.cancel()

    async def _resume(self, decisions: Decisions | None, runtime: Runtime) -> Run:
        # Whoever recovers a chat cannot know whether its process died just before the end or just after.
        if decisions is None and not (self._runner and self._runner.is_working):
            latest = await runtime.offload(lambda: self.run)
            if latest and latest.status != "paused":
                return latest
        return cast(Run, await last(self._begin({} if decisions is None else decisions, runtime)))

    def _begin(
        self,
        opening: Message | Decisions,
        runtime: Runtime,
        tool_choice: str | None = None,
        *,
        stream: bool = False,
        run_id: str | None = None,
    ) -> AsyncGenerator[Event | Run]:
        with self._lock:
            if self._runner and self._runner.is_working:
                raise ChatBusyError(
                    "This chat is still answering. Wait for it, or add to that run with chat.steer(...)."
                )
            if self._runner:  # Perhaps a stream that its reader has left.
                self._runner.abandon()
            self._remember()
            opener = partial(self._open, opening, tool_choice, run_id or new_id())
            self._runner = Runner(self._config, opener, runtime, stream, self._context, self._prefix_cache)
            return self._runner.events()

    def _remember(self) -> None:
        """Take over what the run that is over has left."""
        runner, writer = self._runner, self._writer
        if runner and runner.is_open:
            self._run = runner.snapshot()
            if writer:
                self._length = None if writer.failure or writer.unwritten else writer.length
        self._runner = self._writer = None

    def _current(self) -> Run:
        with self._lock:
            if self._runner and self._runner.is_open and not self._runner.is_closed:
                return self._runner.snapshot()
            if self._runner and self._runner.is_closed:
                self._remember()
            return self._refresh()

    def _refresh(self) -> Run:
        """Catch up with other writers, if there were any."""
        if self._journal:
            from ferrule.store.replay import replay

            head = self._journal.head()
            self.owner = head.owner if head else self.owner
            if (head.length if head else 0) != self._length:
                if self._length == 0 and self._run.messages:
                    raise FerruleError(f"The chat {self.id!r} has a history already. Leave out history=.")
                entries = self._journal.read()
                self._run, self._length, self._searched = replay(entries, self.id), len(entries), 0
        return self._run

    def _hold(self, writer: Writer) -> None:
        writer.open()
        with self._lock:
            self._refresh()
            writer.length = self._length or 0

    async def _open(self, opening: Message | Decisions, tool_choice: str | None, run_id: str, runner: Runner) -> None:
        if self._journal:
            from ferrule.store.journal import Writer

            runner.writer = self._writer = Writer(self._journal)
            await runner.runtime.offload(partial(self._hold, self._writer))
        latest, writer = self._run, self._writer
        if latest.id == run_id:
            raise ChatBusyError("Another worker has begun this run.")
        await self._find_context(runner)
        rules = await runner.rules(tool_choice)
        calls = (call for message in latest.messages[self._searched :] for call in message.tool_calls)
        self._redactor.learn(
            [members_of(runner.context), *(call.arguments for call in calls)], rules.toolbox.secret_keys
        )
        self._searched = len(latest.messages)
        if not isinstance(opening, Message):
            state = resumed(latest, opening, rules, self._redactor)
            runner.recorder = Recorder(writer, "", latest) if writer else None
        else:
            if latest.status == "paused":
                given_up = dropped(latest, rules, self._redactor)
                if writer:
                    Recorder(writer, "", latest).collect(given_up)
                latest = given_up.snapshot()
            steered = [self._inbox.popleft() for _ in range(len(self._inbox))]
            compaction = replace(latest.compaction, result_chars=None)
            state = RunState(
                rules, [*latest.messages, *steered, opening], run_id, self._redactor, compaction=compaction
            )
            if writer:
                self._record_new_run(writer, latest, opening, runner)
        state.inbox, state.chat_id = self._inbox, self.id
        await runner.adopt(state)

    def _record_new_run(self, writer: Writer, latest: Run, prompt: Message, runner: Runner) -> None:
        config = self._config
        begun = {"agent": config.name, "model": config.models[0].spec, "context": None}
        begun["context"] = None if config.context_factory and self._context is None else if_plain(runner.context)
        runner.recorder = Recorder(writer, "", latest if writer.length else Run("", "done"), begun=begun)
        writer.title = " ".join(self._redactor.summary(prompt.content, _LONGEST_TITLE).split())

    async def _find_context(self, runner: Runner) -> None:
        factory, runtime = self._config.context_factory, runner.runtime
        if self._context is not None or factory is None:
            runner.context = self._run.context if self._context is None else self._context
            return
        if inspect.isgeneratorfunction(factory):
            factory = contextmanager(factory)
        elif inspect.isasyncgenfunction(factory):
            factory = asynccontextmanager(factory)
        try:
            made = factory(self)
            made = await runtime.resolve(made) if inspect.isawaitable(made) else made
            if isinstance(made, AbstractContextManager):
                made = runner.exits.enter_context(made)
            elif isinstance(manager := made, AbstractAsyncContextManager):
                made = await runtime.resolve(manager.__aenter__())
                runner.exits.push_async_exit(lambda *failure: runtime.resolve(manager.__aexit__(*failure)))
        except Exception as error:
            said = f"The context_factory raised {type(error).__name__}. It gets one argument: the chat."
            raise FerruleError(said) from error
        runner.context = made

    def _see_through(self, run_id: str, prompt: Message) -> Run:
        """For a worker, which may be told to do the same run again: begin it or go on with it, but only once."""
        latest = self._current()
        if latest.id == run_id:
            return self.resume() if latest.reason == INTERRUPTED else latest
        return cast(Run, finish(last(self._begin(prompt, BLOCKING, run_id=run_id))))


def _opening(prompt: Prompt | Decisions) -> Message | Decisions:
    return prompt if isinstance(prompt, Mapping) else user_message(prompt)
