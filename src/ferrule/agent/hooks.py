"""The caller's functions that watch a run."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass, fields, replace
from typing import Any, Protocol, Self

from ferrule.copies import detached
from ferrule.errors import FerruleError
from ferrule.events import CallFinished, CallStarted, Event, StepFinished
from ferrule.messages import CallRecord, Message, Reply, Role
from ferrule.runtime import Runtime
from ferrule.tools.names import suggestion


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """Each may be sync or async. One that raises ends the run."""

    on_tool_call: Callable[[CallRecord], Any] | None = None
    on_tool_result: Callable[[CallRecord], Any] | None = None
    on_new_message: Callable[[Role], Any] | None = None
    on_end_message: Callable[[Message], Any] | None = None
    on_error: Callable[[BaseException], Any] | None = None


_NAMES = [field.name for field in fields(Hooks)]


class Trace(Protocol):
    """Follows one run more closely than hooks can. A source of hooks makes one with `trace_run(driver)`."""

    def hear(self, hook: str, subject: Any) -> None: ...
    def running(self, call_id: str) -> AbstractContextManager[Any]: ...
    def end(self) -> None: ...


class HookSet:
    def __init__(self, hooks: object) -> None:
        self._functions: dict[str, list[Callable[[Any], Any]]] = {}
        self.tracers: list[Callable[[Any], Trace]] = []
        for source in hooks if isinstance(hooks, Sequence) else [] if hooks is None else [hooks]:
            if hasattr(source, "trace_run"):
                self.tracers.append(source.trace_run)
                continue
            named = (
                source if isinstance(source, Mapping) else {n: getattr(source, n) for n in dir(source) if n in _NAMES}
            )
            if not named and not isinstance(source, Mapping):
                raise FerruleError(f"hooks= takes Hooks(...), or an object with any of: {', '.join(_NAMES)}.")
            for name, function in named.items():
                if name not in _NAMES:
                    raise FerruleError(f"There is no hook {name!r}.{suggestion(name, _NAMES)}")
                if function is not None:
                    self._functions.setdefault(name, []).append(function)

    def including(self, more: Mapping[str, Callable[[Any], Any]]) -> Self:
        both = copy(self)
        both._functions = self._functions | {name: [more[name], *self._functions.get(name, ())] for name in more}
        return both

    def hears(self, name: str) -> bool:
        return name in self._functions

    async def tell(self, name: str, subject: Any, runtime: Runtime) -> None:
        for function in self._functions.get(name, ()):
            try:
                if inspect.isawaitable(outcome := function(_copy(subject))):
                    await runtime.resolve(outcome)
            except FerruleError:
                raise
            except Exception as error:
                raise FerruleError(f"The hook {name} raised {type(error).__name__}, which ended the run.") from error


def event_copy(event: Event | None) -> Event | None:
    if isinstance(event, CallStarted | CallFinished):
        return replace(event, call=_copy(event.call))
    return replace(event, reply=_copy(event.reply)) if isinstance(event, StepFinished) else event


def _copy(subject: Any) -> Any:
    """Whoever watches a run cannot change it."""
    if isinstance(subject, CallRecord):
        parts = {name: detached(getattr(subject, name)) for name in ("arguments", "result", "audit")}
        return replace(subject, **parts)
    if isinstance(subject, Message | Reply):
        return replace(subject, tool_calls=detached(subject.tool_calls))
    return subject
