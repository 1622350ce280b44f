"""A conversation that keeps its history."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from ferrule.agent.decisions import Decisions, resumed
from ferrule.agent.driver import Driver, Instructions
from ferrule.agent.hooks import Watchers
from ferrule.agent.rules import Rules
from ferrule.agent.run import Run
from ferrule.agent.streams import AsyncEvents
from ferrule.agent.turn import Ending, Turn
from ferrule.errors import FerruleError
from ferrule.events import Event
from ferrule.messages import CallRecord, Message, Prompt, user_message
from ferrule.models.backend import Memo
from ferrule.models.model import Model
from ferrule.runtime import ASYNCIO, BLOCKING, Runtime, finish, iterate, last


@dataclass(frozen=True, slots=True)
class Setup:
    """An agent, as its chats need it."""

    models: Sequence[Model]
    instructions: Instructions
    watchers: Watchers
    rules: Rules


class Chat:
    """Made by `Agent.chat`. It takes one question at a time; `steer` and `cancel` may be called from any thread."""

    def __init__(self, setup: Setup, start: Run, context: Any) -> None:
        self._setup = setup
        self._start = start
        self._context = context
        self._inbox: deque[Message] = deque()
        self._memo = Memo()
        self._lock = threading.Lock()
        self._driver: Driver | None = None

    @property
    def messages(self) -> list[Message]:
        return list(self._latest().messages)

    @property
    def pending(self) -> list[CallRecord]:
        return self._latest().pending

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
        assert self._driver is not None
        return AsyncEvents(events, self._driver.abandon)

    def resume(self, decisions: Decisions) -> Run:
        return cast(Run, finish(last(self._begin(decisions, BLOCKING))))

    async def aresume(self, decisions: Decisions) -> Run:
        return cast(Run, await last(self._begin(decisions, ASYNCIO)))

    def steer(self, prompt: Prompt) -> None:
        """Add a message from the user at the next gap between steps, or else before the next question."""
        self._inbox.append(user_message(prompt))

    def cancel(self) -> None:
        """End the current run, which returns with the status `cancelled`."""
        if self._driver:
            self._driver.cancel()

    def _latest(self) -> Run:
        return self._driver.turn.snapshot() if self._driver else self._start

    def _begin(
        self, opening: Message | Decisions, runtime: Runtime, tool_choice: str | None = None, *, stream: bool = False
    ) -> AsyncGenerator[Event | Run]:
        setup, rules = self._setup, self._setup.rules
        if tool_choice is not None:
            rules.toolbox.require_choice(tool_choice)
            rules = replace(rules, tool_choice=tool_choice)
        with self._lock:
            self._take_over()
            turn = (
                self._next_turn(opening, rules)
                if isinstance(opening, Message)
                else resumed(self._latest(), opening, rules)
            )
            turn.inbox = self._inbox
            self._driver = Driver(
                turn, setup.models, setup.instructions, setup.watchers, self._context, runtime, stream, self._memo
            )
            return self._driver.events()

    def _take_over(self) -> None:
        if self._driver and self._driver.is_working:
            raise FerruleError("This chat is still answering. Wait for it, or add to that run with chat.steer(...).")
        if self._driver:  # A stream that its reader has left.
            self._driver.abandon()

    def _next_turn(self, prompt: Message, rules: Rules) -> Turn:
        latest = self._latest()
        if latest.status == "paused":
            dropped = resumed(latest, {}, rules)
            dropped.stop(Ending("cancelled", "The user sent a new message instead of deciding."))
            latest = dropped.snapshot()
        steered = [self._inbox.popleft() for _ in range(len(self._inbox))]
        return Turn(rules, [*latest.messages, *steered, prompt])


def _opening(prompt: Prompt | Decisions) -> Message | Decisions:
    return prompt if isinstance(prompt, Mapping) else user_message(prompt)
