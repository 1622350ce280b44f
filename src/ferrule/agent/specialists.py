"""An agent as another agent's tool."""

from __future__ import annotations

from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ferrule.agent.decisions import resumed
from ferrule.agent.driver import Driver
from ferrule.agent.recording import Recorder
from ferrule.agent.setup import Setup
from ferrule.agent.turn import Turn
from ferrule.errors import FerruleError, ToolError
from ferrule.events import AgentEvent, CallFinished, CallStarted, ToolProgress
from ferrule.messages import CallRecord, Message
from ferrule.store.entries import lane_within
from ferrule.store.run import Run, beneath
from ferrule.tools.execution import Scope, idempotency_key
from ferrule.tools.toolbox import Call


@dataclass(frozen=True, eq=False)
class Specialist:
    """A tool's runner."""

    setup: Setup

    async def __call__(self, call: Call, scope: Scope) -> Call:
        leads = scope.driver.lineage if scope.driver else []
        if any(lead.setup is self.setup for lead in leads):
            return call.refused(f"{call.record.name} is already working on this, and cannot call on itself.")
        if leads and len(leads) > (deepest := min(lead.setup.rules.limits.agent_depth for lead in leads)):
            return call.refused(f"agents may call agents at most {deepest} deep. Do this yourself.")
        if not call.keywords["task"].strip():
            return call.refused("the task is empty. Say what is wanted.")
        run = call.inner
        for record in run.calls if run else ():  # After a crash, the lead may not have heard of them all.
            self._pass_up(call, scope, record)
        if run is None or run.status == "paused":
            try:
                run = await self._work(call, scope)
            except FerruleError as error:
                return call.failed(scope.redactor.text(f"{call.record.name} failed: {error}"), exception=error)
        if run.status == "paused":
            return replace(call.in_state("paused"), inner=run, decisions=None, in_doubt=False)
        if run.status != "done":
            said = f" Its last words: {run.text}" if run.text else ""
            return call.failed(f"{call.record.name} did not finish. {run.reason}{said}")
        return call.succeeded(run.text if run.output is None else run.output)

    async def rehearse(self, call: Call, scope: Scope) -> None:
        """Raises if a decision is at fault, so that this is heard of before anything has run."""
        driver = self._driver(call, scope)
        await self._open(call, scope, driver)

    def _driver(self, call: Call, scope: Scope) -> Driver:
        lead, opener = scope.driver, partial(self._open, call, scope)
        stream = bool(lead and lead.stream)
        return Driver(self.setup, opener, scope.runtime, stream, scope.context, lead=lead, inherited=scope.policies)

    async def _work(self, call: Call, scope: Scope) -> Run:
        driver = self._driver(call, scope)
        scope.stop.add_done_callback(lambda _: driver.cancel())
        # Through hooks, since a cancelled run still tells those of its calls.
        pass_up = partial(self._pass_up, call, scope)
        driver.watchers = driver.watchers.including({"on_tool_call": pass_up, "on_tool_result": pass_up})
        async with aclosing(driver.events()) as events:
            async for event in events:
                if isinstance(event, ToolProgress | AgentEvent):
                    scope.report(replace(event, call_id=f"{call.record.id}.{event.call_id}"))
                elif not isinstance(event, CallStarted | CallFinished | Run):
                    scope.report(AgentEvent(call.record.id, call.record.name, event))
        assert isinstance(event, Run)
        return event

    async def _open(self, call: Call, scope: Scope, driver: Driver) -> None:
        rules, lead = await driver.rules(), scope.driver
        scope.redactor.patterns = tuple(dict.fromkeys([*scope.redactor.patterns, *self.setup.offer.patterns]))
        if call.inner:
            earlier_calls = [asked.arguments for message in call.inner.messages for asked in message.tool_calls]
            scope.redactor.learn(earlier_calls, rules.toolbox.secret_keys)
            turn = resumed(call.inner, call.decisions or {}, rules, scope.redactor)
        else:
            turn = Turn(rules, [Message("user", call.keywords["task"])], idempotency_key(call, scope), scope.redactor)
        if lead:
            turn.lead, turn.lead_call = lead.turn, call.record.id
            if above := lead.recorder:
                begun = {"agent": call.record.name, "model": self.setup.models[0].spec, "context": None}
                lane = lane_within(above.lane, call.record.id)
                earlier = call.inner or Run("", "done")
                driver.recorder = Recorder(above.writer, lane, earlier, begun=None if call.inner else begun)
        await driver.adopt(turn)

    def _pass_up(self, call: Call, scope: Scope, record: CallRecord) -> None:
        scope.report(beneath(call.record, record))


def task_function() -> Any:
    def delegate(task: str) -> Any:
        """
        Args:
            task: What is wanted, with all that is needed to do it. The agent sees nothing else of this conversation.
        """
        raise ToolError("An agent's tool runs only in another agent. To ask it yourself, use agent.run(task).")

    return delegate
