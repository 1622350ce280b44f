"""The caller's functions that watch a run."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from ferrule.copies import detached
from ferrule.errors import FerruleError
from ferrule.events import CallFinished, CallStarted, Event, StepFinished
from ferrule.messages import CallRecord, Message, Reply, Role
from ferrule.run import Run
from ferrule.runtime import Runtime
from ferrule.tools.names import suggestion


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """Functions that watch a run. Each may be sync or async, and one that raises ends the run."""

    on_tool_call: Callable[[CallRecord], Any] | None = None
    on_tool_result: Callable[[CallRecord], Any] | None = None
    on_new_message: Callable[[Role], Any] | None = None
    on_end_message: Callable[[Message], Any] | None = None
    on_error: Callable[[BaseException], Any] | None = None
    on_run_end: Callable[[Run], Any] | None = None


_NAMES = [field.name for field in fields(Hooks)]


class HookSet:
    def __init__(self, hooks: object) -> None:
        self._functions: dict[str, list[Callable[[Any], Any]]] = {}
        sources = hooks if isinstance(hooks, Sequence) else [] if hooks is None else [hooks]
        self.middleware = tuple(source for source in sources if hasattr(source, "for_run"))  # Such as Telemetry.
        for source in (source for source in sources if source not in self.middleware):
            if not (named := _named(source)) and not isinstance(source, Mapping):
                raise FerruleError(f"hooks= takes Hooks(...), or an object with any of: {', '.join(_NAMES)}.")
            for name, function in named.items():
                if name not in _NAMES:
                    raise FerruleError(f"There is no hook {name!r}.{suggestion(name, _NAMES)}")
                if function is not None:
                    self._functions.setdefault(name, []).append(function)

    def including(self, sources: Sequence[object]) -> Self:
        """With the hooks that these objects have, which are told first."""
        both = copy(self)
        for source in reversed(sources):
            found = {name: [hook, *both._functions.get(name, ())] for name, hook in _named(source).items() if hook}
            both._functions = both._functions | found
        return both

    def followed_by(self, other: "HookSet") -> "HookSet":
        return other.including(
            [
                {name: hook}
                for name, hooks in self._functions.items()
                for hook in hooks
                if hook not in other._functions.get(name, ())
            ]
        )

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


def _named(source: object) -> Mapping[str, Any]:
    return (
        source
        if isinstance(source, Mapping)
        else {name: getattr(source, name) for name in _NAMES if hasattr(source, name)}
    )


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
