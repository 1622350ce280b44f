"""Going on from a pause."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ferrule.agent.rules import Rules
from ferrule.agent.state import Ending, RunState, interrupted
from ferrule.errors import FerruleError
from ferrule.messages import CallRecord, Message, Reply, ToolCall
from ferrule.plain_data.convert import as_data
from ferrule.redaction import Redactor
from ferrule.run import Run, new_id
from ferrule.tools.results import Result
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


class _Bound(dict[str, Approve | Deny | Result]):
    """Decisions, with the pending calls that whoever made them was shown."""

    shown: dict[str, CallRecord]


def bound_to(run: Run, decisions: Decisions) -> Decisions:
    if not isinstance(decisions, Mapping):
        return decisions
    bound = _Bound(decisions)
    bound.shown = {call.id: call for call in run.pending}
    return bound


def resumed(run: Run, decisions: Decisions, rules: Rules, redactor: Redactor) -> RunState:
    """The paused run's state with the decisions applied. If one is at fault, this raises before anything has run."""
    if run.status != "paused":
        state = f"this one's status is {run.status!r}" if run.messages else "this chat has none"
        raise FerruleError(f"Only a paused run can be resumed, and {state}.")
    pending = [call.id for call in run.pending]
    if not isinstance(decisions, Mapping) or not decisions.keys() <= set(pending):
        raise FerruleError(f"Pass a dict from the id of a pending call ({', '.join(pending)}) to its decision.")
    shown = decisions.shown if isinstance(decisions, _Bound) else {}
    for now in (call for call in run.pending if call.id in decisions):
        then = shown.get(now.id)
        if then and (then.name, then.arguments) != (now.name, now.arguments):
            raise FerruleError(
                f"{now.id} is another call now than in this run. Decide on the chat's own pending calls."
            )
    state = _rebuilt(run, rules, redactor)
    unfinished = {record.id for record in run.unfinished}
    for index, call in enumerate(state.calls):
        id = call.record.id
        if call.inner:
            own = {inner.id: f"{id}.{inner.id}" for inner in call.inner.pending}
            call = replace(call, decisions={inner: decisions[key] for inner, key in own.items() if key in decisions})
        elif id in decisions and call.record.state != "finished":
            call = _decided(call, decisions[id], rules)
        state.calls[index] = call
        if call.record.state == "finished" and id in unfinished:
            state.settle(index, call)
    return state


def dropped(run: Run, rules: Rules, redactor: Redactor) -> RunState:
    state = resumed(run, {}, rules, redactor)
    state.stop(Ending("cancelled", "The user sent a new message instead of deciding."))
    return state


def _rebuilt(run: Run, rules: Rules, redactor: Redactor) -> RunState:
    end = run.history_length
    results = {message.tool_call_id: message for message in run.messages[end:]}
    records = {record.id: record for record in (*run.calls, *run.unfinished)}
    asking = run.messages[end - 1] if run.unfinished or results else Message("assistant")
    calls = [
        Call(records[id], rules.toolbox.find(records[id].name), content=results[id].content, images=results[id].images)
        if id in results
        else _checked_again(records[id], run.inner.get(id), rules)
        for id in (asked.id for asked in asking.tool_calls)
    ]
    return RunState(
        rules,
        run.messages[:end],
        run.id or new_id(),
        redactor,
        progress=replace(run.progress, outcomes=set(run.progress.outcomes), step_is_open=False),
        usage=run.usage,
        records=[record for record in run.calls if record.id not in results],
        reply=Reply(asking.content, asking.reasoning, asking.tool_calls, run.progress.asking, "tool_calls"),
        calls=calls,
        text=run.text,
        compaction=run.compaction,
        delegated={id: inner.usage for id, inner in run.inner.items()},
    )


def _checked_again(record: CallRecord, inner: Run | None, rules: Rules) -> Call:
    """The tools may have changed since the pause, and typed arguments are not saved."""
    call = rules.toolbox.check(ToolCall(record.id, record.name, record.arguments, record.repairs), rules.limits)
    if call.record.state != "finished" and (call.record.name, call.record.arguments) != (record.name, record.arguments):
        call = Call(record, call.tool).refused("the tool has changed since this call was made. Make the call again.")
    tool = None if call.record.state == "finished" else call.tool
    if record.state in ("started", "paused"):
        # A specialist's own calls are in the journal, so it can go on where it was. With no run, it never began.
        if tool and (tool.is_repeatable or hasattr(tool.runner, "rehearse")):
            return replace(call.in_state("ready"), in_doubt=True, inner=inner)
        return interrupted(Call(record, call.tool, inner=inner), "was interrupted")
    if tool is None:
        return call
    return call.in_state("needs_approval" if record.state == "needs_approval" else approved_state(tool))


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
        edited = replace(record, arguments=fit.value, repairs=(*record.repairs, EDITED))
        if problem := fit.problems[0] if fit.problems else call.tool.objection(keywords):
            problem = replace(call, record=edited).redact(call.redact(problem))
            raise FerruleError(f"The edited arguments for {record.name} do not fit: {problem}")
        call = replace(call, record=edited, keywords=keywords)
    return call.in_state(state)
