"""Asks again after a failure that may pass."""

import logging
import random
import time
from contextlib import aclosing
from dataclasses import dataclass
from itertools import count

from ferrule.errors import ProviderError
from ferrule.models.backend import Replying, Request, Wrapper
from ferrule.runtime import Runtime

log = logging.getLogger("ferrule.models")

_FIRST_WAIT, _LONGEST_BACK_OFF, _LONGEST_REQUESTED_WAIT = 0.5, 8, 120


@dataclass(frozen=True)
class Retrying(Wrapper):
    """Tools run only after a whole reply, so no retry can run one twice."""

    retries: int

    async def respond(self, request: Request, runtime: Runtime) -> Replying:
        for attempt in count():
            shown = False  # What was streamed cannot be taken back.
            try:
                async with aclosing(self.inner.respond(request, runtime)) as events:
                    async for event in events:
                        shown = True
                        yield event
                return
            except ProviderError as error:
                back_off = min(_FIRST_WAIT * 2**attempt, _LONGEST_BACK_OFF) * random.uniform(0.75, 1)
                wait = back_off if error.retry_after is None else error.retry_after
                late = request.deadline is not None and time.monotonic() + wait >= request.deadline
                if shown or late or not error.retryable or attempt >= self.retries or wait > _LONGEST_REQUESTED_WAIT:
                    raise
                log.info("Trying again in %.1f s: %s", wait, error)
            await runtime.sleep(wait)
