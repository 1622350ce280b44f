"""Puts one middleware around every `Model` for a while, as a cassette does."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from ferrule.messages import Reply
from ferrule.models.request import AnyModel, CallNext, Request
from ferrule.models.settings import Capabilities


class Interceptor(Protocol):
    """A middleware that also answers for the model's server when it is asked what it can do."""

    async def wrap_model(self, request: Request, call_next: CallNext) -> Reply: ...

    async def wrap_capabilities(
        self, model: AnyModel, call_next: Callable[[], Awaitable[Capabilities]]
    ) -> Capabilities: ...


_here: ContextVar[Interceptor | None] = ContextVar("ferrule_interceptor", default=None)
# A thread that the user starts inherits no context variables, and must not slip past to the network.
_anywhere: list[Interceptor] = []


@contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    token = _here.set(interceptor)
    _anywhere.append(interceptor)
    try:
        yield
    finally:
        _anywhere.remove(interceptor)
        _here.reset(token)


def interceptor_for(model: AnyModel) -> Interceptor | None:
    # An offline model may be running beside another thread's cassette.
    active = _anywhere[-1:]
    return _here.get() or active[0] if active and not model.offline else None
