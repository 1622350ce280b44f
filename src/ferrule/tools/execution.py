"""Runs one checked call to its one result."""

from __future__ import annotations

import inspect
import logging
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

from ferrule.errors import ToolError
from ferrule.events import ToolProgress
from ferrule.limits import Limits
from ferrule.messages import CallRecord, ToolCall
from ferrule.runtime import Job, Runtime, in_thread
from ferrule.tools.context import Context
from ferrule.tools.results import as_data, render
from ferrule.tools.tool import Tool
from ferrule.tools.toolbox import Call, Toolbox

log = logging.getLogger("ferrule.tools")

_LONGEST_ERROR = 300
_MOST_YIELDED_ITEMS = 100_000
_DEEPEST_NESTED_CALL = 8
_CLEAN_UP_SECONDS = 1


@dataclass(frozen=True, slots=True)
class Scope:
    """What the calls of one run share."""

    runtime: Runtime
    toolbox: Toolbox
    limits: Limits
    context: Any
    report: Callable[[ToolProgress | CallRecord], None]  # Progress, and the records of calls made by tools.
    stop: Future[None]  # Cancelled when nobody waits for these calls any more.
    depth: int = 0


class _AbandonedError(Exception):
    """The call was left running."""


@dataclass(slots=True)
class _Raised:
    """An exception as a value, since KeyboardInterrupt or SystemExit in a task would stop its event loop."""

    error: BaseException


async def execute(call: Call, scope: Scope) -> Call:
    """Never raises for the tool's sake: every failure is a result."""
    assert call.tool is not None
    stop: Future[None] = Future()
    scope.stop.add_done_callback(lambda _: stop.cancel())
    nested = partial(_call_from_tool, call, replace(scope, stop=stop, depth=scope.depth + 1), count(1))
    context = Context(scope.context, call.record.id, scope.report, nested, stop)
    began = time.perf_counter()
    try:
        outcome = await _attempt(call.tool, partial(_invoke, call.tool, call.keywords, context), scope.runtime, stop)
        if not isinstance(outcome, _Raised):
            return call.succeeded(outcome, _milliseconds_since(began))
    except _AbandonedError:
        why = "was cancelled" if scope.stop.cancelled() else f"timed out after {call.tool.timeout:g} s"
        return abandoned(call, why, _milliseconds_since(began))
    except Exception as error:  # The result could not be put into words.
        outcome = _Raised(error)
    explanation = await _explain(call, call.tool, outcome.error, scope.runtime)
    return call.failed(explanation, _milliseconds_since(began), outcome.error)


def abandoned(call: Call, why: str, duration_ms: float = 0) -> Call:
    if call.tool and call.tool.readonly:
        return call.failed(f"{call.record.name} {why}. It changes nothing, so it is safe to call again.", duration_ms)
    return call.failed(
        f"{call.record.name} {why}, and its outcome is unknown: it may have taken effect, or may still be running. "
        "Do not simply repeat it. Check what happened first, or tell the user.",
        duration_ms,
    )


async def _attempt(tool: Tool[..., Any], invoke: Callable[[], Any], runtime: Runtime, stop: Future[None]) -> Any:
    deadline = None if tool.timeout is None else time.monotonic() + tool.timeout
    if tool.is_async or tool.inline:
        value = _caught(invoke)
    else:
        value = await _wait(in_thread(partial(_caught, invoke)), runtime, stop, deadline)
    if inspect.isawaitable(value) or inspect.isasyncgen(value):
        return await _wait(runtime.on_loop(_awaited(value)), runtime, stop, deadline)
    return value


async def _wait(job: Job[Any], runtime: Runtime, stop: Future[None], deadline: float | None) -> Any:
    mailbox = runtime.mailbox()
    job.add_done_callback(mailbox.put)
    stop.add_done_callback(mailbox.put)
    if await mailbox.get(None if deadline is None else deadline - time.monotonic()) is job:
        return _Raised(RuntimeError("its task was cancelled")) if job.cancelled() else job.result()
    stop.cancel()
    if job.cancel():  # A coroutine gets a moment to clean up. A thread cannot be stopped.
        ended = runtime.mailbox()
        job.add_done_callback(ended.put)
        await ended.get(_CLEAN_UP_SECONDS)
    raise _AbandonedError


def _invoke(tool: Tool[..., Any], keywords: dict[str, Any], context: Context[Any]) -> Any:
    signature = tool.signature
    named = keywords | {signature.context_parameter: context} if signature.context_parameter else dict(keywords)
    leading = [named.pop(name, signature.defaults.get(name)) for name in signature.positional_only]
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


async def _explain(call: Call, tool: Tool[..., Any], error: BaseException, runtime: Runtime) -> str:
    if tool.on_error and isinstance(error, Exception):
        try:
            said = tool.on_error(error)
            if (said := await runtime.resolve(said) if inspect.isawaitable(said) else said) is not None:
                return call.redact(render(said)[0])
        except Exception as failure:
            error = failure
    if isinstance(error, ToolError):
        return call.redact(str(error)) or f"{tool.name} failed."
    log.warning("%s raised:\n%s", tool.name, call.redact("".join(traceback.format_exception(error)).rstrip()))
    line = " ".join(call.redact("".join(traceback.format_exception_only(error))).split())
    return f"{tool.name} failed: {line[:_LONGEST_ERROR]}"


async def _call_from_tool(
    parent: Call, scope: Scope, numbers: Iterator[int], name: str, arguments: dict[str, Any], runtime: Runtime
) -> Any:
    call = scope.toolbox.check(ToolCall(f"{parent.record.id}_{next(numbers)}", name, as_data(arguments)), scope.limits)
    scope.report(replace(call.record, state="started", error=None, parent=parent.record.id))
    if scope.stop.cancelled():
        call = call.refused("the calling tool was cancelled.")
    elif scope.depth > _DEEPEST_NESTED_CALL:
        call = call.refused(f"tools may call tools at most {_DEEPEST_NESTED_CALL} deep.")
    elif call.record.state == "ready":
        call = await execute(call, replace(scope, runtime=runtime))
    elif call.record.state != "finished":
        call = call.refused(f"{call.record.name} waits for the caller's decision, so only the model may call it.")
    scope.report(replace(call.record, parent=parent.record.id))
    if not call.record.success:
        raise ToolError(call.record.error)
    return call.record.result


def _milliseconds_since(began: float) -> float:
    return round((time.perf_counter() - began) * 1000, 3)
