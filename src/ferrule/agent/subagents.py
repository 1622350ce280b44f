"""An agent as another agent's tool."""

from __future__ import annotations

from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ferrule.agent.approvals import resumed
from ferrule.agent.config import AgentConfig
from ferrule.agent.recording import Recorder
from ferrule.agent.runner import Runner
from ferrule.agent.state import RunState
from ferrule.errors import FerruleError, ToolError
from ferrule.events import AgentEvent, CallFinished, CallStarted, ToolProgress
from ferrule.messages import CallRecord, Message
from ferrule.run import Run, beneath
from ferrule.store.entries import lane_within
from ferrule.tools.execution.execute import ExecutionContext, idempotency_key
from ferrule.tools.toolbox import Call


@dataclass(frozen=True, eq=False)
class Specialist:
    """A tool's runner."""

    config: AgentConfig

    async def __call__(self, call: Call, execution: ExecutionContext) -> Call:
        leads = execution.runner.lineage if execution.runner else []
        if any(lead.config is self.config for lead in leads):
            return call.refused(f"{call.record.name} is already working on this, and cannot call on itself.")
        if leads and len(leads) > (deepest := min(lead.config.rules.limits.agent_depth for lead in leads)):
            return call.refused(f"agents may call agents at most {deepest} deep. Do this yourself.")
        if not call.keywords["task"].strip():
            return call.refused("the task is empty. Say what is wanted.")
        run = call.inner
        for record in run.calls if run else ():  # After a crash, the lead may not have heard of them all.
            self._pass_up(call, execution, record)
        if run is None or run.status == "paused":
            try:
                run = await self._work(call, execution)
            except FerruleError as error:
                return call.failed(execution.redactor.text(f"{call.record.name} failed: {error}"), exception=error)
        if run.status == "paused":
            return replace(call.in_state("paused"), inner=run, decisions=None, in_doubt=False)
        if run.status != "done":
            said = f" Its last words: {run.text}" if run.text else ""
            return call.failed(f"{call.record.name} did not finish. {run.reason}{said}")
        return call.succeeded(run.text if run.output is None else run.output)

    async def rehearse(self, call: Call, execution: ExecutionContext) -> None:
        """Raises if a decision is at fault, so that this is heard of before anything has run."""
        runner = self._runner(call, execution)
        await self._open(call, execution, runner)

    def _runner(self, call: Call, execution: ExecutionContext) -> Runner:
        lead, opener = execution.runner, partial(self._open, call, execution)
        stream = bool(lead and lead.stream)
        return Runner(
            self.config, opener, execution.runtime, stream, execution.context, lead=lead, inherited=execution.policies
        )

    async def _work(self, call: Call, execution: ExecutionContext) -> Run:
        runner = self._runner(call, execution)
        execution.stop.add_done_callback(lambda _: runner.cancel())
        # Through hooks, since a cancelled run still tells those of its calls.
        pass_up = partial(self._pass_up, call, execution)
        runner.hooks = runner.hooks.including({"on_tool_call": pass_up, "on_tool_result": pass_up})
        async with aclosing(runner.events()) as events:
            async for event in events:
                if isinstance(event, ToolProgress | AgentEvent):
                    execution.report(replace(event, call_id=f"{call.record.id}.{event.call_id}"))
                elif not isinstance(event, CallStarted | CallFinished | Run):
                    execution.report(AgentEvent(call.record.id, call.record.name, event))
        assert isinstance(event, Run)
        return event

    async def _open(self, call: Call, execution: ExecutionContext, runner: Runner) -> None:
        rules, lead = await runner.rules(), execution.runner
        execution.redactor.patterns = tuple(
            dict.fromkeys([*execution.redactor.patterns, *self.config.tool_provider.patterns])
        )
        if call.inner:
            earlier_calls = [asked.arguments for message in call.inner.messages for asked in message.tool_calls]
            execution.redactor.learn(earlier_calls, rules.toolbox.secret_keys)
            state = resumed(call.inner, call.decisions or {}, rules, execution.redactor)
        else:
            state = RunState(
                rules, [Message("user", call.keywords["task"])], idempotency_key(call, execution), execution.redactor
            )
        if lead:
            state.lead, state.lead_call = lead.state, call.record.id
            if above := lead.recorder:
                begun = {"agent": call.record.name, "model": self.config.models[0].spec, "context": None}
                lane = lane_within(above.lane, call.record.id)
                earlier = call.inner or Run("", "done")
                runner.recorder = Recorder(above.writer, lane, earlier, begun=None if call.inner else begun)
        await runner.adopt(state)

    def _pass_up(self, call: Call, execution: ExecutionContext, record: CallRecord) -> None:
        execution.report(beneath(call.record, record))


def task_function() -> Any:
    def delegate(task: str) -> Any:
        """
        Args:
            task: What is wanted, with all that is needed to do it. The agent sees nothing else of this conversation.
        """
        raise ToolError("An agent's tool runs only in another agent. To ask it yourself, use agent.run(task).")

    return delegate
