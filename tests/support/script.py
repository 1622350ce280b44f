"""What a scripted model says, in no API's format."""

import json
from dataclasses import dataclass, field

AUTOMATIC = object()
ABSENT = object()


@dataclass
class Calls:
    """One call. `arguments` may be text, to be sent as it stands."""

    name: str
    arguments: object = field(default_factory=dict)
    id: object = AUTOMATIC

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments, ensure_ascii=False)


@dataclass
class Say:
    text: str = ""
    calls: list = field(default_factory=list)
    reasoning: str = ""
    finish: str = "stop"  # Or "length" or "refusal".
    cut: bool = False  # The stream breaks before the last call or the text is finished.
    delay: float = 0
    tokens: tuple = (10, 5)
    piece: int | None = None  # Characters in each event of a stream. By default, each text comes in two halves.

    def pieces(self, text):
        if self.piece:
            return [text[at : at + self.piece] for at in range(0, len(text), self.piece)]
        return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


@dataclass
class Raw:
    """A response, sent as it stands."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)
    content_type: str | None = "application/json"
    broken: bool = False
    pause: float = 0  # Between pieces, where `body` is a list of bytes.


def calling(name, arguments=None, **options):
    return Say(calls=[Calls(name, {} if arguments is None else arguments)], **options)


def failure(status, message, headers=None, **fields):
    return Raw({"error": {"message": message, **fields}}, status, headers or {})


def sse(events, named=False):
    return b"".join(
        ((f"event: {event['type']}\n" if named else "") + f"data: {json.dumps(event, ensure_ascii=False)}\n\n").encode()
        for event in events
    )
