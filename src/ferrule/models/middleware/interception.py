"""Lets something stand between every `Model` and its backend, as a cassette does."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

from ferrule.models.backend import Backend

if TYPE_CHECKING:
    from ferrule.models.model import Model


class Interceptor(Protocol):
    def __call__(self, model: Model, backend: Backend, /) -> Backend: ...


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


def intercepted(model: Model, backend: Backend) -> Backend:
    # A scripted model uses no network, and may be running beside another thread's cassette.
    if not (active := _anywhere[-1:]) or model.spec == "scripted":
        return backend
    return (_here.get() or active[0])(model, backend)
