"""A run's events, for `async for`."""

from collections.abc import AsyncGenerator, Callable
from typing import Self

from ferrule.events import Event
from ferrule.run import Run


class AsyncEvents:
    """Leaving the loop cancels the run at once. A bare async generator would learn of it only some time later."""

    def __init__(self, events: AsyncGenerator[Event | Run], abandon: Callable[[], None]) -> None:
        self._events = events
        self._abandon = abandon

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event | Run:
        return await self._events.__anext__()

    async def aclose(self) -> None:
        await self._events.aclose()
        self._abandon()

    def __del__(self) -> None:
        self._abandon()
