"""A tool's hidden parameter."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ferrule.errors import ToolError
from ferrule.events import ToolProgress
from ferrule.runtime import ASYNCIO, BLOCKING, Runtime, finish

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True, slots=True)
class Context(Generic[T_co]):
    """A parameter of this type is filled in by Ferrule and never shown to the model.

    `value` is what the caller passed as `context=`. To test a tool by itself, pass it `Context(value)`.
    """

    value: T_co
    call_id: str = ""
    idempotency_key: str = ""  # The same for every attempt at this call, in any process.
    _report: Callable[[ToolProgress], None] | None = field(default=None, repr=False)
    _call: Callable[[str, dict[str, Any], Runtime], Awaitable[Any]] | None = field(default=None, repr=False)
    _stop: Future[None] = field(default_factory=Future, repr=False)

    @property
    def cancelled(self) -> bool:
        """True after a time-out or a cancellation.

        A long sync tool should check it, since nothing can stop a thread.
        """
        return self._stop.cancelled()

    def progress(self, message: str, fraction: float | None = None) -> None:
        """Tell the user, not the model, how the work is going."""
        if self._report and not self.cancelled:
            self._report(ToolProgress(self.call_id, message, fraction))

    def call(self, name: str, /, **arguments: Any) -> Any:
        """Run another of the agent's tools, checked and recorded as the model's calls are. Raises `ToolError`."""
        return finish(self._nested(name, arguments, BLOCKING))

    async def acall(self, name: str, /, **arguments: Any) -> Any:
        """The async form of `call`."""
        return await self._nested(name, arguments, ASYNCIO)

    def _nested(self, name: str, arguments: dict[str, Any], runtime: Runtime) -> Awaitable[Any]:
        if self._call is None:
            raise ToolError(f"{name} can be called only while an agent is running this tool.")
        return self._call(name, arguments, runtime)


def on_cancel(context: Context[Any], callback: Callable[[Any], object]) -> None:
    context._stop.add_done_callback(callback)
