"""Going on from a pause."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace

from ferrule.agent.state import Ending, RunState, interrupted
from ferrule.errors import FerruleError
from ferrule.limits import Limits
from ferrule.messages import CHANGED_BY, EDITED, CallRecord, Message, Reply, ToolCall
from ferrule.plain_data.convert import as_data
from ferrule.run import Run
from ferrule.tools.decisions import Approve, Decisions, Deny
from ferrule.tools.execution.request import ExecutionContext
from ferrule.tools.results import Result
from ferrule.tools.toolbox import Call, approved_state


class Resumable(ABC):
    """A tool's runner whose own calls are recorded, so that it can go on after a pause or a crash."""

    @abstractmethod
    async def check_decisions(self, call: Call, execution: ExecutionContext) -> None:
        """Raises if a decision is at fault, so that this is heard of before anything has run."""


class _Bound(dict[str, Approve | Deny | Result]):
    """Decisions, with the pending calls that whoever made them was shown."""

    shown: dict[str, CallRecord]


def bound_to(run: Run, decisions: Decisions) -> Decisions:
    if not isinstance(decisions, Mapping):
        return decisions
    bound = _Bound(decisions)
    bound.shown = {call.id: call for call in run.pending}
    return bound


def resumed(run: Run, decisions: Decisions, blank: RunState) -> RunState:
    """The paused run's state with the decisions applied. If one is at fault, this raises before anything has run."""
    if run.status != "paused":
        instead = f"this one's status is {run.status!r}" if run.messages else "this chat has none"
        raise FerruleError(f"Only a paused run can be resumed, and {instead}.")
    pending = {call.id: call for call in run.pending}
    if not isinstance(decisions, Mapping) or not decisions.keys() <= pending.keys():
        raise FerruleError(f"Pass a dict from the id of a pending call ({', '.join(pending)}) to its decision.")
    for id, then in decisions.shown.items() if isinstance(decisions, _Bound) else ():
        if id in decisions and (then.name, then.arguments) != (pending[id].name, pending[id].arguments):
            raise FerruleError(f"{id} is another call now than in this run. Decide on the chat's own pending calls.")
    state = _rebuilt(run, blank)
    unfinished = {record.id for record in run.unfinished}
    for index, call in enumerate(state.calls):
        id = call.record.id
        if call.inner:
            own = {inner.id: f"{id}.{inner.id}" for inner in call.inner.pending}
            call = replace(call, decisions={inner: decisions[key] for inner, key in own.items() if key in decisions})
        elif id in decisions and call.record.state != "finished":
            call = _decided(call, decisions[id], state.config.limits)
        state.calls[index] = call
        if call.record.state == "finished" and id in unfinished:
            state.settle(index, call)
    return state


def dropped(run: Run, blank: RunState) -> RunState:
    state = resumed(run, {}, blank)
    state.stop(Ending("cancelled", "The user sent a new message instead of deciding."))
    return state


def _rebuilt(run: Run, blank: RunState) -> RunState:
    end = run.history_length
    results = {message.tool_call_id: message for message in run.messages[end:]}
    records = {record.id: record for record in (*run.calls, *run.unfinished)}
    asking = run.messages[end - 1] if run.unfinished or results else Message("assistant")
    calls = [
        Call(records[id], blank.toolbox.find(records[id].name), content=results[id].content, images=results[id].images)
        if id in results
        else _checked_again(records[id], run.inner.get(id), blank)
        for id in (asked.id for asked in asking.tool_calls)
    ]
    return replace(
        blank,
        messages=run.messages[:end],
        id=run.id or blank.id,
        progress=replace(run.progress, outcomes=set(run.progress.outcomes), step_is_open=False),
        usage=run.usage,
        records=[record for record in run.calls if record.id not in results],
        reply=Reply(asking.content, asking.reasoning, asking.tool_calls, run.progress.asking, "tool_calls"),
        calls=calls,
        text=run.text,
        compaction=run.compaction,
        delegated={id: inner.usage for id, inner in run.inner.items()},
    )


def _checked_again(record: CallRecord, inner: Run | None, state: RunState) -> Call:
    """The tools may have changed since the pause, and typed arguments are not saved."""
    call = state.toolbox.check(ToolCall(record.id, record.name, record.arguments, record.repairs), state.config.limits)
    call = replace(call, record=replace(call.record, edited=record.edited))
    if call.record.state != "finished" and (call.record.name, call.record.arguments) != (record.name, record.arguments):
        call = Call(record, call.tool).refused("the tool has changed since this call was made. Make the call again.")
    tool = None if call.record.state == "finished" else call.tool
    if record.state in ("started", "paused"):
        # A specialist's own calls are in the journal, so it can go on where it was. With no run, it never began.
        if tool and (tool.is_repeatable or isinstance(tool.runner, Resumable)):
            return replace(call.in_state("ready"), in_doubt=True, inner=inner)
        return interrupted(Call(record, call.tool, inner=inner), "was interrupted")
    if tool is None:
        return call
    return call.in_state("needs_approval" if record.state == "needs_approval" else approved_state(tool))


def _decided(call: Call, decision: Approve | Deny | Result, limits: Limits) -> Call:
    record = call.record
    if isinstance(decision, Result):
        return call.succeeded(decision)
    if isinstance(decision, Deny):
        return call.refused(f"the user denied this call. {decision.reason}".strip())
    if not isinstance(decision, Approve):
        raise FerruleError(f"The decision for {record.id} must be Approve(), Deny(reason) or Result(value).")
    if record.state == "needs_result":
        raise FerruleError(f"{record.name} has no function to run. Run it yourself and pass Result(value).")
    assert call.tool is not None
    state = approved_state(call.tool)
    if decision.arguments is not None:
        fit, keywords = call.tool.check(as_data(dict(decision.arguments)), limits)
        repairs = (repair for repair in record.repairs if not repair.startswith(CHANGED_BY))  # These are new to it.
        edited = replace(record, arguments=fit.value, repairs=(*repairs, EDITED), edited=True)
        if problem := fit.problems[0] if fit.problems else call.tool.objection(keywords):
            problem = replace(call, record=edited).redact(call.redact(problem))
            raise FerruleError(f"The edited arguments for {record.name} do not fit: {problem}")
        call = replace(call, record=edited, keywords=keywords)
    return call.in_state(state)
