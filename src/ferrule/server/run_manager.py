"""The server's agents and their runs. A run belongs to the server, so it goes on when its client drops."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

from ferrule.agent.agent import Agent
from ferrule.agent.chat import Chat
from ferrule.errors import ChatBusyError, FerruleError
from ferrule.events import CallFinished
from ferrule.logs import logger
from ferrule.messages import Message
from ferrule.run import Run
from ferrule.runtime import ASYNCIO
from ferrule.server import schemas
from ferrule.server.approvers import Approvers
from ferrule.server.event_log import EventLog, Numbered
from ferrule.server.replies import RefusalError, error_body
from ferrule.server.schemas import Shape
from ferrule.server.snapshots import EVERYTHING, snapshot
from ferrule.store.store import Store
from ferrule.tools.decisions import Decisions
from ferrule.tools.names import suggestion

log = logger("ferrule.server")

_KEEP_SECONDS, _POLL_SECONDS = 30, 0.5


@dataclass
class Live:
    event_log: EventLog
    chat: Chat
    task: asyncio.Task[Run | FerruleError]

    @property
    def refusal(self) -> FerruleError | None:
        """Why the run never began, if it did not."""
        outcome = outcome_of(self.task) if self.task.done() and not self.event_log.is_public else None
        return outcome if isinstance(outcome, FerruleError) else None


class RunManager:
    def __init__(self, agents: Sequence[Agent], store: Store, most_runs: int) -> None:
        self.agents, self.store = {agent.name: agent for agent in agents}, store
        self.approvers = Approvers(agents, store)
        self.draining = False
        self._most_runs = most_runs
        self._live: dict[str, Live] = {}
        self._event_logs: dict[str, EventLog] = {}  # Kept for a while after the run, for clients that reconnect.
        self._started: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    def agent(self, name: str | None) -> Agent:
        if name is None and self.agents:
            return next(iter(self.agents.values()))
        if name not in self.agents:
            raise RefusalError(404, f"There is no agent {name!r:.80} here.{suggestion(name or '', self.agents)}")
        return self.agents[name]

    def open(self, id: str, owner: str | None, agent: str | None = None) -> tuple[Chat, Shape]:
        """A chat and how it stands in the journal. This blocks."""
        summary, runs = self.store.chat(id, owner=owner), self.store.runs(chat=id, limit=EVERYTHING)
        latest = runs[0].agent if runs and runs[0].agent in self.agents else None
        answering = self.agent(agent or latest)
        chat = self.chat(answering, id, owner)
        return chat, snapshot(self.store, summary, runs, answering, chat.run)

    def chat(self, agent: Agent, id: str | None, owner: str | None) -> Chat:
        """Tools learn who is asking: the context is their name, or what the agent's factory makes of `chat.owner`."""
        return agent.chat(id, owner=owner, context=None if agent.arguments["context_factory"] else owner)

    async def ask(self, id: str, owner: str | None, message: Message, agent: str | None = None) -> Live:
        chat, state = await self._open_idle(id, owner, agent)
        if (screened := await chat.screened(message, ASYNCIO)) is not message:
            chat, state = await self._open_idle(id, owner, agent)  # A guardrail may have taken a while.
        live = self._start(chat, state, screened)
        live.event_log.add({"type": "message", "message": schemas.of_message(screened, whole=True)})
        self._publish(id, live.event_log)
        return live

    async def decide(self, id: str, owner: str | None, decisions: Decisions) -> Live:
        """Returns once the decisions are taken or refused. The chat's viewers never hear of those that are refused."""
        chat, state = await self._open_idle(id, owner)
        _require_pending(decisions, state)
        live = self._start(chat, state, decisions)
        if not decisions:
            self._publish(id, live.event_log)
        await live.event_log.answered.wait()
        return live

    async def _open_idle(self, id: str, owner: str | None, agent: str | None = None) -> tuple[Chat, Shape]:
        chat, state = await ASYNCIO.offload(partial(self.open, id, owner, agent))
        if id in self._live or state["status"] == "running":
            raise ChatBusyError("This chat is still answering. Wait for it, or cancel its run.")
        self.require_room()
        return chat, state

    def _start(self, chat: Chat, state: Shape, opening: Message | Decisions) -> Live:
        event_log = EventLog(state["owner"], state | {"status": "running"})
        live = self._live[chat.id] = Live(event_log, chat, asyncio.create_task(self._run(chat, opening, event_log)))
        live.task.add_done_callback(partial(self._ended, chat.id, event_log))
        return live

    def _publish(self, id: str, event_log: EventLog) -> None:
        if not event_log.is_public:
            self._event_logs[id], event_log.is_public = event_log, True
            event_log.answered.set()
            if started := self._started.pop(id, None):
                started.set()

    def require_room(self) -> None:
        if self.draining or len(self._live) >= self._most_runs:
            why = "is shutting down" if self.draining else f"is at its limit of {self._most_runs:,} runs at once"
            raise RefusalError(503, f"The server {why}. Try again shortly.", 1)

    async def _run(self, chat: Chat, opening: Message | Decisions, event_log: EventLog) -> Run | FerruleError:
        try:
            async with aclosing(chat.astream(opening)) as events:
                async for event in events:
                    self._publish(chat.id, event_log)
                    if not isinstance(event, Run):
                        event_log.add(schemas.of_event(event))
            assert isinstance(event, Run)
            return event
        except asyncio.CancelledError as cancelled:
            if isinstance(run := getattr(cancelled, "run", None), Run):
                return run
            raise
        except FerruleError as error:
            return error
        except Exception:
            log.exception("A run failed unexpectedly.")
            return RefusalError(500, "The run failed unexpectedly. The server's log says how.")

    def _ended(self, id: str, event_log: EventLog, task: asyncio.Task[Run | FerruleError]) -> None:
        del self._live[id]  # First, so that a client may go on as soon as it hears of the end.
        outcome = outcome_of(task)
        # A run that is cancelled or fails yields nothing more, though its open calls do get results.
        told = {event["call"]["id"] for event in event_log.events if event["type"] == "call_started"}
        told -= {event["call"]["id"] for event in event_log.events if event["type"] == "call_finished"}
        ended = outcome.run if isinstance(outcome, FerruleError) else outcome
        if ended:
            self._publish(id, event_log)
        for record in (record for record in (ended.calls if ended else ()) if record.id in told):
            event_log.add(schemas.of_event(CallFinished(record)))
        if isinstance(outcome, FerruleError):
            event_log.add(error_body(outcome))
        else:
            run = schemas.of_run(outcome)
            for call in run["pending"]:
                event_log.add({"type": "approval_needed", "call": call})
            event_log.add({"type": "run_finished", "run": run})
        event_log.close()
        asyncio.get_running_loop().call_later(_KEEP_SECONDS, self.forget, id, event_log.key)

    def forget(self, id: str, key: str | None = None) -> None:
        if id in self._event_logs and key in (None, self._event_logs[id].key):
            del self._event_logs[id]

    async def cancel(self, id: str, owner: str | None) -> None:
        if (live := self._live.get(id)) and owner in (None, live.event_log.owner):
            live.task.cancel()
            await asyncio.wait([live.task])
        elif (await ASYNCIO.offload(partial(self.open, id, owner)))[1]["status"] == "running":
            raise ChatBusyError("Another process has this run. Send the request to that one.")

    async def follow(self, id: str, owner: str | None, last_event: str | None) -> AsyncIterator[list[Numbered]]:
        """What a client has missed, and then the rest of the run. It begins with a snapshot unless it can go on."""
        shown = None
        while True:
            event_log = self._event_logs.get(id)
            if (
                event_log
                and owner in (None, event_log.owner)
                and ((place := event_log.place_after(last_event)) or not event_log.closed)
            ):
                async for batch in event_log.read(place or 0):
                    yield batch
                return
            _, state = await ASYNCIO.offload(partial(self.open, id, owner))
            if id in self._live and self._live[id].event_log.is_public:  # It began meanwhile.
                continue
            yield [("", state)] if state != shown else []
            if state["status"] != "running":
                return
            shown = state  # Another process has the run, so only the journal tells how it goes.
            await asyncio.sleep(_POLL_SECONDS)

    async def next_event_log(self, id: str, after: EventLog | None) -> EventLog:
        while (event_log := self._event_logs.get(id)) is None or event_log is after:
            started = self._started.setdefault(id, asyncio.Event())
            await started.wait()
        return event_log

    def latest_event_log(self, id: str) -> EventLog | None:
        return self._event_logs.get(id)

    async def drain(self, grace: float) -> None:
        """Take no more runs, give those under way time to end, and then cancel them."""
        self.draining = True
        if tasks := [live.task for live in self._live.values()]:
            for task in (await asyncio.wait(tasks, timeout=grace))[1]:
                task.cancel()
            await asyncio.wait(tasks)


def outcome_of(task: asyncio.Task[Run | FerruleError]) -> Run | FerruleError:
    return RefusalError(409, "The run was cancelled before it began.") if task.cancelled() else task.result()


def _require_pending(decisions: Decisions, state: Shape) -> None:
    pending = [call["id"] for call in state["pending"]]
    # A call with approvers stays pending after its run has ended.
    if state["status"] not in ("paused", "interrupted") and not (decisions and pending):
        raise ChatBusyError("Nothing in this chat waits for a decision.")
    if not decisions.keys() <= set(pending):
        raise FerruleError(f"Decide by the id of a pending call: {', '.join(pending) or 'there is none'}.")
