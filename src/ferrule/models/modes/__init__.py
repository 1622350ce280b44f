"""How tools reach a model: through its API, in its prompt, or in its prompt under a grammar."""

import logging
import re
from contextlib import aclosing
from dataclasses import replace

from ferrule.errors import ContextTooLongError, ProviderError
from ferrule.messages import Reply
from ferrule.models.backend import Backend, Capabilities, Replying, Request
from ferrule.models.dialects.rules import Rules
from ferrule.models.modes.choice import Choice, choose, require_possible
from ferrule.models.modes.enforcers import ENFORCERS
from ferrule.models.modes.prompting import as_text, lacks_system_role, refuses_system_role
from ferrule.models.modes.reading import read_calls
from ferrule.runtime import Runtime

log = logging.getLogger("ferrule.models")


def with_mode(backend: Backend, mode: str, provider: str, name: str) -> Backend:
    require_possible(mode, provider)
    return _Moded(backend, mode, provider, name)


class _Moded:
    def __init__(self, backend: Backend, mode: str, provider: str, name: str) -> None:
        self._backend = backend
        self._mode = mode
        self._provider = provider
        self._name = name

    async def capabilities(self, runtime: Runtime) -> Capabilities:
        return await self._backend.capabilities(runtime)

    async def respond(self, request: Request, runtime: Runtime) -> Replying:
        capabilities = await self._backend.capabilities(runtime)
        choice = choose(self._mode, self._provider, self._name, capabilities)
        sent = request
        enforcer = ENFORCERS[self._provider] if choice.mode == "constrained" else None
        if choice.mode != "native" and not (enforcer and enforcer.takes_tools and choice.trained):
            sent = as_text(request, choice.dialect, trained=choice.trained, system_role=True)
        if enforcer and request.tools:
            sent = replace(sent, constraint=enforcer.fields(Rules.of(request, choice.dialect)))
        replying = self._backend.respond(sent, runtime)
        expected = choice.mode != "native" or self._provider in ("local", "mlx")
        if request.tools or self._provider in ("local", "mlx"):
            replying = read_calls(replying, request, expected=expected and bool(request.tools))
        async with aclosing(replying):
            async for item in replying:
                yield item
