"""Moves on to the next model when one fails."""

import logging
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass

from ferrule.errors import ProviderError
from ferrule.models.backend import Replying, Request
from ferrule.models.failures import RejectedCallError
from ferrule.models.model import Model
from ferrule.runtime import Runtime

log = logging.getLogger("ferrule.models")


@dataclass
class Fallback:
    """The models of one run. It stays with the one that answers, so a dead one is not waited for at every step."""

    models: Sequence[Model]

    async def respond(self, request: Request, runtime: Runtime) -> Replying:
        while True:
            shown = False  # What was streamed cannot be taken back.
            try:
                async with aclosing(self.models[0].respond(request, runtime)) as events:
                    async for event in events:
                        shown = True
                        yield event
                return
            except RejectedCallError as error:  # The model's mistake, not the provider's failure.
                yield error.reply
                return
            except ProviderError as error:
                if shown or len(self.models) == 1:
                    raise
                self.models = self.models[1:]
                log.warning("Falling back to %s: %s", self.models[0].spec, error)
