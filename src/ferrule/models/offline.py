"""Lets a test run forbid requests to real models."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ferrule.messages import Reply
from ferrule.models.backend import ProbingBackend
from ferrule.models.request import Request
from ferrule.models.settings import Capabilities
from ferrule.runtime import Runtime

# For the whole process, since a thread that the user starts inherits no context variables. The last one counts.
_checks: list[Callable[[str], object]] = []


@contextmanager
def checking_real_models(check: Callable[[str], object]) -> Iterator[None]:
    """`check` is given a model's spec before that model is contacted or loaded, and raises to prevent it."""
    _checks.append(check)
    try:
        yield
    finally:
        _checks.remove(check)


@dataclass(frozen=True)
class RealBackend(ProbingBackend):
    """It lies beneath all middleware, so a cassette's replay never gets here and its recording does."""

    backend: ProbingBackend
    spec: str
    probes: bool  # Whether asking what it can do contacts a server or loads weights.

    async def capabilities(self, runtime: Runtime) -> Capabilities:
        if self.probes:
            self._check()
        return await self.backend.capabilities(runtime)

    async def respond(self, request: Request) -> Reply:
        self._check()
        return await self.backend.respond(request)

    def _check(self) -> None:
        for check in _checks[-1:]:
            check(self.spec)
