"""Streams as much of a typed answer as has been written."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

from ferrule.agent.output import Output
from ferrule.events import Delta, PartialOutput, TextDelta
from ferrule.messages import Reply
from ferrule.models.request import CallNext, Request

# The text is read again only once it has grown by this share, so all readings together stay linear in its length.
_GROWTH = 1 / 64


@dataclass(frozen=True)
class PartialOutputs:
    """A middleware."""

    needs_event_loop = False
    output: Output

    async def wrap_model(self, request: Request, call_next: CallNext) -> Reply:
        if not request.stream:
            return await call_next(request)
        words, call = _Reader(self.output, request), _Reader(self.output, request)

        def on_delta(delta: Delta) -> None:
            request.emit(delta)
            if type(delta) is TextDelta and not call.length:
                words.add(delta.text)

        reply = await call_next(replace(request, on_delta=on_delta, on_answer=call.add))
        (call if call.length else words).read()
        return reply


class _Reader:
    def __init__(self, output: Output, request: Request) -> None:
        self._output, self._request = output, request
        self._pieces: list[str] = []
        self.length = self._length_read = 0
        self._shown: object = {}

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        self.length += len(piece)
        if self.length > self._length_read * (1 + _GROWTH):
            self.read()

    def read(self) -> None:
        from pydantic_core import from_json

        self._pieces[:], self._length_read = ["".join(self._pieces)], self.length
        _, brace, rest = self._pieces[0].partition("{")  # It may be in a code block.
        with suppress(ValueError):
            if (fields := from_json(brace + rest, allow_partial="trailing-strings")) != self._shown:
                self._shown = fields
                self._request.emit(cast(Delta, PartialOutput(self._output.unwrapped(fields))))  # Only runs have it.
