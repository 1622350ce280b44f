"""One call that comes from a program, not from a model, under the same policy and audit."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from ferrule.agent.hooks import Watchers
from ferrule.events import ToolProgress
from ferrule.limits import Limits
from ferrule.messages import CallRecord, ToolCall
from ferrule.redaction import Redactor, members_of
from ferrule.runtime import Runtime
from ferrule.store.run import new_id
from ferrule.tools.audit import audited
from ferrule.tools.execution import Report, Scope, execute
from ferrule.tools.offer import Offer
from ferrule.tools.toolbox import Call


async def call_directly(
    offer: Offer,
    asked: ToolCall,
    context: Any,
    watchers: Watchers,
    runtime: Runtime,
    on_progress: Callable[[ToolProgress], object] = id,
) -> Call:
    """There is nobody to ask, so a call that needs a decision is refused."""
    toolbox, limits = await offer.toolbox(context, runtime), Limits()
    redactor = Redactor(offer.patterns)
    redactor.learn(members_of(context))
    nested: list[CallRecord] = []

    def report(news: Report) -> None:
        if isinstance(news, ToolProgress):
            on_progress(news)
        elif isinstance(news, CallRecord):
            nested.append(news)

    call = toolbox.check(asked, limits)
    await watchers.tell("on_tool_call", replace(call.record, state="started", error=None), runtime)
    stop: Future[None] = Future()
    try:
        if call.record.state == "ready":
            scope = Scope(runtime, toolbox, limits, context, report, stop, redactor, new_id(), offer.policies)
            call = await execute(call, scope)
    finally:
        stop.cancel()
    if call.record.state == "paused":
        call = call.failed(f"{call.record.name} stopped for a person's decision, which cannot be given here.")
    elif call.record.state != "finished":
        call = call.refused(f"{call.record.name} needs a person's decision, which cannot be given here.")
    call = audited(call, redactor)
    for record in (*nested, call.record):
        await watchers.tell("on_tool_result" if record.state == "finished" else "on_tool_call", record, runtime)
    return call
