"""Which tools are available at one step of one run."""

from __future__ import annotations

import inspect
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from ferrule.errors import FerruleError
from ferrule.runtime import Runtime
from ferrule.tools.context import Context
from ferrule.tools.policy import Policy
from ferrule.tools.schema.signatures import context_parameters
from ferrule.tools.search import searchable_if_many
from ferrule.tools.tool import Tool, as_tool
from ferrule.tools.toolbox import Toolbox

T = TypeVar("T")

_MOST_FUNCTIONS, _MOST_TOOLBOXES = 4096, 64


class Source(ABC):
    """Tools that can change while a run goes on."""

    @abstractmethod
    def __iter__(self) -> Iterator[Tool[..., Any]]: ...

    @abstractmethod
    async def current(self, context: Any, runtime: Runtime) -> Sequence[Callable[..., Any]]: ...


Tools: TypeAlias = Iterable[Callable[..., Any] | Source]


class ToolProvider:
    def __init__(self, tools: Tools, policy: Policy | None) -> None:
        if callable(tools) or isinstance(tools, str):
            raise FerruleError("tools= takes a list. Write tools=[my_function].")
        if not isinstance(policy, Policy | None):
            raise FerruleError('policy= takes a Policy, such as Policy(deny=["delete_*"]) or Policy.from_file().')
        entries = [tools] if isinstance(tools, Source) else tools
        self.entries = [entry if isinstance(entry, Source) else as_tool(entry) for entry in entries]
        self.policies = (policy,) if policy else ()
        self.patterns = policy.patterns if policy else ()
        plain = [entry for entry in self.entries if isinstance(entry, Tool)]
        self.varies = len(plain) < len(self.entries) or any(tool.when for tool in plain)
        self.fixed = _toolbox(plain, self.policies)
        self._tools: _Recent[Tool[..., Any]] = _Recent(_MOST_FUNCTIONS)
        self._toolboxes: _Recent[Toolbox] = _Recent(_MOST_TOOLBOXES)
        if policy:
            policy.warn_of_misspellings(plain)

    @property
    def tools(self) -> tuple[Tool[..., Any], ...]:
        """All that the policy allows now, whatever the context."""
        return _toolbox(listed(self.entries), self.policies).tools if self.varies else self.fixed.tools

    def with_tools(self, tools: Tools) -> ToolProvider:
        """Other tools, under the same policy."""
        return ToolProvider(tools, self.policies[0] if self.policies else None)

    async def toolbox(self, context: Any, runtime: Runtime, inherited: tuple[Policy, ...] = ()) -> Toolbox:
        """The same object for as long as nothing changes, so that a request's prefix is encoded once."""
        if not self.varies and not inherited:
            return self.fixed
        current: list[Callable[..., Any]] = []
        for entry in self.entries:
            current += await entry.current(context, runtime) if isinstance(entry, Source) else [entry]
        tools = (each if isinstance(each, Tool) else self._tools.get([each], as_tool, each) for each in current)
        shown = [
            tool
            for tool in tools
            if not tool.when or await from_context(tool.when, f"The when= of {tool.name}", context, runtime)
        ]
        return self._toolboxes.get([*shown, *inherited], _toolbox, shown, (*self.policies, *inherited))


class _Recent(Generic[T]):
    """What was last made from the very same objects. Runs with different contexts share it from many threads."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._kept: OrderedDict[tuple[int, ...], tuple[object, T]] = OrderedDict()

    def get(self, sources: list[Any], make: Callable[..., T], *arguments: Any) -> T:
        # A bound method is made anew on each look-up. The sources are kept, so that no other object takes their ids.
        parts = [
            part for each in sources for part in ((each.__func__, each.__self__) if inspect.ismethod(each) else [each])
        ]
        key = tuple(map(id, parts))
        with self._lock:
            if key not in self._kept:
                self._kept[key] = parts, make(*arguments)
                if len(self._kept) > self._most:
                    self._kept.popitem(last=False)
            self._kept.move_to_end(key)
            return self._kept[key][1]


def listed(entries: Iterable[Tool[..., Any] | Source]) -> list[Tool[..., Any]]:
    """Denied tools too."""
    return [tool for entry in entries for tool in (entry if isinstance(entry, Source) else [entry])]


def _toolbox(tools: list[Tool[..., Any]], policies: Sequence[Policy]) -> Toolbox:
    denied = []
    for policy in policies:
        verdicts = [(tool, policy.allows(tool)) for tool in tools]
        denied += [tool for tool, allowed in verdicts if not allowed]
        tools = [policy.apply_to(tool) for tool, allowed in verdicts if allowed]
    return Toolbox(searchable_if_many(Toolbox(tools)).tools, denied)


def call_with_context(function: Callable[[Any], Any], context: Any) -> Any:
    return function(Context(context) if context_parameters(function) else context)


async def from_context(function: Callable[[Any], Any], role: str, context: Any, runtime: Runtime) -> Any:
    """Call one of the caller's functions of a run's context."""
    try:
        value = call_with_context(function, context)
        return await runtime.resolve(value) if inspect.isawaitable(value) else value
    except FerruleError:
        raise
    except Exception as error:
        raise FerruleError(
            f"{role} raised {type(error).__name__}. It gets one argument: the run's context=."
        ) from error
