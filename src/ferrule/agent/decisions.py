"""Going on from a pause."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ferrule.agent.rules import Rules
from ferrule.agent.run import Run
from ferrule.agent.turn import Turn
from ferrule.errors import FerruleError
from ferrule.messages import CallRecord, Reply, ToolCall
from ferrule.tools.results import Result, as_data
from ferrule.tools.toolbox import EDITED, Call, approved_state


@dataclass(frozen=True, slots=True)
class Approve:
    """Run the call, with these arguments in place of the model's if any are given."""

    arguments: Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Deny:
    """Do not run the call. The model is told the reason."""

    reason: str = ""


Decisions: TypeAlias = Mapping[str, Approve | Deny | Result]


def resumed(run: Run, decisions: Decisions, rules: Rules) -> Turn:
    """The paused run's state with the decisions applied. If one is at fault, this raises before anything has run."""
    if run.status != "paused":
        raise FerruleError(f"Only a paused run can be resumed, and this one's status is {run.status!r}.")
    pending = [call.id for call in run.pending]
    if not isinstance(decisions, Mapping) or not decisions.keys() <= set(pending):
        raise FerruleError(f"Pass a dict from the id of a pending call ({', '.join(pending)}) to its decision.")
    turn = _rebuilt(run, rules)
    for index, call in enumerate(turn.calls):
        if call.record.id in pending and call.record.id in decisions and call.record.state != "finished":
            call = _decided(call, decisions[call.record.id], rules)
        if call.record.state == "finished" and any(record.id == call.record.id for record in run.unfinished):
            turn.settle(index, call)
        turn.calls[index] = call
    return turn


def _rebuilt(run: Run, rules: Rules) -> Turn:
    end = max(at for at, message in enumerate(run.messages) if message.role == "assistant") + 1
    asking = run.messages[end - 1]
    results = {message.tool_call_id: message for message in run.messages[end:]}
    records = {record.id: record for record in (*run.calls, *run.unfinished)}
    calls = [
        Call(records[id], rules.toolbox.find(records[id].name), content=results[id].content, images=results[id].images)
        if id in results
        else _checked_again(records[id], rules)
        for id in (asked.id for asked in asking.tool_calls)
    ]
    return Turn(
        rules,
        run.messages[:end],
        progress=deepcopy(run.progress),
        usage=run.usage,
        records=[record for record in run.calls if record.id not in results],
        reply=Reply(asking.content, asking.reasoning, asking.tool_calls, finish_reason="tool_calls"),
        calls=calls,
        text=run.text,
    )


def _checked_again(record: CallRecord, rules: Rules) -> Call:
    """The tools may have changed since the pause, and typed arguments are not saved."""
    call = rules.toolbox.check(ToolCall(record.id, record.name, record.arguments, record.repairs), rules.limits)
    if call.tool is None or call.record.state == "finished":
        return call
    return call.in_state("needs_approval" if record.state == "needs_approval" else approved_state(call.tool))


def _decided(call: Call, decision: Approve | Deny | Result, rules: Rules) -> Call:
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
        fit, keywords = call.tool.check(as_data(dict(decision.arguments)), rules.limits)
        if fit.problems:
            raise FerruleError(f"The edited arguments for {record.name} do not fit: {call.redact(fit.problems[0])}")
        edited = replace(record, arguments=fit.value, repairs=(*record.repairs, EDITED))
        call = replace(call, record=edited, keywords=keywords)
    return call.in_state(state)
