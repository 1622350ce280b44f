"""Runs one checked call to its one result."""

from __future__ import annotations

import inspect
import logging
import time
import traceback
import warnings
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from hashlib import blake2b
from itertools import count
from typing import Any

from ferrule import exact_json
from ferrule.errors import ToolError
from ferrule.events import AgentEvent, ToolProgress
from ferrule.limits import Limits
from ferrule.messages import CallRecord, ToolCall
from ferrule.plain_data.convert import UnshowableError, as_data
from ferrule.redaction import Redactor, redact
from ferrule.runtime import Job, Runtime, in_thread
from ferrule.tools.context import Context
from ferrule.tools.execution.audit import audited
from ferrule.tools.execution.cache import Governor
from ferrule.tools.policy import Policy
from ferrule.tools.results import read_result, render
from ferrule.tools.tool import Tool
from ferrule.tools.toolbox import Call, Toolbox

log = logging.getLogger("ferrule.tools")

_LONGEST_ERROR = 300
_MOST_YIELDED_ITEMS = 100_000
_DEEPEST_NESTED_CALL = 8
_CLEAN_UP_SECONDS = 1


Report = ToolProgress | AgentEvent | CallRecord  # The records are of calls made by tools.


@dataclass(frozen=True, slots=True)
class ExecutionContext:
    """What the calls of one run share."""

    runtime: Runtime
    toolbox: Toolbox
    limits: Limits
    context: Any
    report: Callable[[Report], None]
    stop: Future[None]  # Cancelled when nobody waits for these calls any more.
    redactor: Redactor
    run_id: str
    policies: tuple[Policy, ...]  # These and the driver are for a specialist to work under.
    driver: Any = None
    depth: int = 0


class _AbandonedError(Exception):
    """The call was left running. Its job is the argument."""


@dataclass(slots=True)
class _Raised:
    """An exception as a value, since KeyboardInterrupt or SystemExit in a task would stop its event loop."""

    error: BaseException


async def execute(call: Call, execution: ExecutionContext) -> Call:
    """Never raises for the tool's sake: every failure is a result."""
    tool = call.tool
    assert tool is not None
    if tool.deprecated:
        advice = tool.deprecated if isinstance(tool.deprecated, str) else ""
        notice = f"The tool {' '.join(filter(None, [tool.name, tool.version]))} is deprecated. {advice}".strip()
        log.warning(notice)
        with suppress(DeprecationWarning):  # Where warnings are errors, the call must still get its result.
            warnings.warn(notice, DeprecationWarning, stacklevel=1)
    if not (tool.cache or tool.retries or tool.rate_limit or tool.concurrency):
        return await _run(call, execution)
    began = time.perf_counter()
    done = await Governor(partial(_run, execution=execution), tool, execution.runtime, execution.stop).cached(
        call, execution.context
    )
    return replace(done, record=replace(done.record, duration_ms=_milliseconds_since(began)))


async def _run(call: Call, execution: ExecutionContext) -> Call:
    tool = call.tool
    assert tool is not None
    stop: Future[None] = Future()
    execution.stop.add_done_callback(lambda _: stop.cancel())
    began = time.perf_counter()
    try:
        outcome = await _attempt(call, tool, execution, stop)
        if isinstance(outcome, Call):
            return replace(outcome, record=replace(outcome.record, duration_ms=_milliseconds_since(began)))
        if not isinstance(outcome, _Raised):
            return call.succeeded(outcome, _milliseconds_since(began))
    except _AbandonedError as left:
        why = "was cancelled" if execution.stop.cancelled() else f"timed out after {tool.timeout:g} s"
        if last_words := tool.winds_down and _last_words(left.args[0]):
            said = redact(f"{tool.name} {why}. {last_words}", [*call.secrets, *execution.redactor.secrets])
            return replace(call, in_doubt=True).failed(said, _milliseconds_since(began))
        return replace(abandoned(call, why, _milliseconds_since(began)), lingering=left.args[0])
    except Exception as error:  # The result could not be put into words.
        outcome = _Raised(error)
    return call.failed(await _explain(call, tool, outcome.error, execution), _milliseconds_since(began), outcome.error)


def _last_words(job: Future[Any]) -> str:
    outcome = job.result() if job.done() else None
    return str(outcome.error) if isinstance(outcome, _Raised) else ""


def abandoned(call: Call, why: str, duration_ms: float = 0) -> Call:
    call = replace(call, in_doubt=True)
    if call.tool and call.tool.readonly:
        return call.failed(f"{call.record.name} {why}. It changes nothing, so it is safe to call again.", duration_ms)
    still = "" if call.tool and call.tool.subprocess else ", or may still be running"
    return call.failed(
        f"{call.record.name} {why}, and its outcome is unknown: it may have taken effect{still}. "
        "Do not simply repeat it. Check what happened first, or tell the user.",
        duration_ms,
    )


async def _attempt(call: Call, tool: Tool[..., Any], execution: ExecutionContext, stop: Future[None]) -> Any:
    runtime = execution.runtime
    deadline = None if tool.timeout is None else time.monotonic() + tool.timeout
    if tool.runner:
        job = runtime.spawn(_awaited(tool.runner(call, replace(execution, stop=stop))))
        return await _wait(job, runtime, stop, deadline, winds_down=True)
    # A result is read where it was made, and within the time-out: a cursor belongs to its thread.
    # One that goes to another tool, or ends the run, need not be fit for a model.
    read = partial(_read, strict=not (tool.final or execution.depth))
    context = _context(call, tool, execution, stop)

    def invoke() -> Any:
        return read(_invoke(tool, call.keywords, context))

    async def finish(pending: Any) -> Any:
        return _caught(partial(read, await _awaited(pending)))

    if (tool.is_async and not tool.subprocess) or tool.inline:
        value = _caught(invoke)
    else:
        value = await _wait(in_thread(partial(_caught, invoke)), runtime, stop, deadline, winds_down=tool.winds_down)
    if inspect.isawaitable(value) or inspect.isasyncgen(value):
        return await _wait(runtime.on_loop(finish(value)), runtime, stop, deadline)
    return value


def _read(value: Any, *, strict: bool) -> Any:
    is_no_result = isinstance(value, _Raised) or inspect.isawaitable(value) or inspect.isasyncgen(value)
    return value if is_no_result else read_result(value, strict=strict)


def idempotency_key(call: Call, execution: ExecutionContext) -> str:
    """With the arguments, since a tool or specialist that is tried again may give an id to another call."""
    identity = exact_json.dumps(
        [execution.run_id, call.record.id, call.record.name, call.record.arguments], sort_keys=True
    )
    return blake2b(identity.encode(), digest_size=16).hexdigest()


def _context(call: Call, tool: Tool[..., Any], execution: ExecutionContext, stop: Future[None]) -> Context[Any]:
    if not tool.signature.context_parameter:
        return Context(None, _stop=stop)
    nested = partial(call_from_tool, call, replace(execution, stop=stop), count(1))
    return Context(execution.context, call.record.id, idempotency_key(call, execution), execution.report, nested, stop)


async def _wait(
    job: Job[Any], runtime: Runtime, stop: Future[None], deadline: float | None, *, winds_down: bool = False
) -> Any:
    mailbox = runtime.mailbox()
    job.add_done_callback(mailbox.put)
    stop.add_done_callback(mailbox.put)
    try:
        news = await mailbox.get(None if deadline is None else deadline - time.monotonic())
    except BaseException:  # Ctrl-C, or the task's cancellation.
        stop.cancel()
        job.cancel()
        raise
    if news is job:
        return _Raised(RuntimeError("its task was cancelled")) if job.cancelled() else job.result()
    stop.cancel()
    if job.cancel() or winds_down:  # A coroutine gets a moment to clean up. A thread cannot be stopped.
        ended = runtime.mailbox()
        job.add_done_callback(ended.put)
        await ended.get(_CLEAN_UP_SECONDS)
    raise _AbandonedError(job)


def _invoke(tool: Tool[..., Any], keywords: dict[str, Any], context: Context[Any]) -> Any:
    signature = tool.signature
    named = keywords | {signature.context_parameter: context} if signature.context_parameter else dict(keywords)
    leading = [named.pop(name, signature.defaults.get(name)) for name in signature.positional_only]
    if tool.subprocess:
        from ferrule.tools.execution.isolation import call_in_subprocess

        return call_in_subprocess(tool, leading, named, context)
    value = tool(*leading, **named)
    if inspect.isgenerator(value):
        items: list[Any] = []
        for item in value:
            _collect(items, item)
        return items
    return value


def _collect(items: list[Any], item: Any) -> None:
    if len(items) == _MOST_YIELDED_ITEMS:
        raise ToolError(f"The tool yielded more than {_MOST_YIELDED_ITEMS:,} items. Ask for a smaller part.")
    items.append(item)


def _caught(invoke: Callable[[], Any]) -> Any:
    try:
        return invoke()
    except BaseException as error:
        return _Raised(error)


async def _awaited(pending: Any) -> Any:
    try:
        if not isinstance(pending, AsyncIterator):
            return await pending
        items: list[Any] = []
        async for item in pending:
            _collect(items, item)
        return items
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        return _Raised(error)


async def _explain(call: Call, tool: Tool[..., Any], error: BaseException, execution: ExecutionContext) -> str:
    secrets = [*call.secrets, *execution.redactor.secrets]
    if tool.on_error and isinstance(error, Exception) and not isinstance(error, UnshowableError):
        try:
            said = tool.on_error(error)
            if (said := await execution.runtime.resolve(said) if inspect.isawaitable(said) else said) is not None:
                return redact(render(said)[0], secrets)
        except Exception as failure:
            error = failure
    if isinstance(error, ToolError):
        return redact(str(error), secrets) or f"{tool.name} failed."
    trace = redact("".join(traceback.format_exception(error)).rstrip(), secrets)
    log.warning("%s raised:\n%s", tool.name, execution.redactor.text(trace))
    line = " ".join(redact("".join(traceback.format_exception_only(error)), secrets).split())
    return f"{tool.name} failed: {line[:_LONGEST_ERROR]}"


async def call_from_tool(
    parent: Call,
    execution: ExecutionContext,
    numbers: Iterator[int],
    name: str,
    arguments: dict[str, Any],
    runtime: Runtime,
) -> Any:
    call = execution.toolbox.check(
        ToolCall(f"{parent.record.id}_{next(numbers)}", name, as_data(arguments)), execution.limits
    )
    execution.redactor.secrets.update(call.secrets)
    execution.report(replace(call.record, state="started", error=None, parent=parent.record.id))
    if execution.stop.cancelled():
        call = call.refused("the calling tool was cancelled.")
    elif execution.depth >= _DEEPEST_NESTED_CALL:
        call = call.refused(f"tools may call tools at most {_DEEPEST_NESTED_CALL} deep.")
    elif call.record.state == "ready":
        call = await execute(call, replace(execution, runtime=runtime, depth=execution.depth + 1))
    if call.record.state == "paused":
        call = call.failed(f"{call.record.name} stopped for the caller's decision, so only the model may call it.")
    elif call.record.state != "finished":
        call = call.refused(f"{call.record.name} waits for the caller's decision, so only the model may call it.")
    execution.report(
        audited(replace(call, record=replace(call.record, parent=parent.record.id)), execution.redactor).record
    )
    if not call.record.success:
        raise ToolError(call.record.error)
    return call.record.result


def _milliseconds_since(began: float) -> float:
    return round((time.perf_counter() - began) * 1000, 3)
