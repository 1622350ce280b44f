"""For servers that enforce only a JSON Schema: the whole reply is one object, with either calls or an answer."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ferrule.events import Delta, TextDelta
from ferrule.messages import Reply
from ferrule.models.dialects.cursor import Cursor, Scan, markers
from ferrule.models.dialects.rules import LONGEST_SPACE, Rules
from ferrule.models.dialects.table import HERMES, as_json
from ferrule.models.request import CallNext, Request
from ferrule.tools.schema.json_schema import Schema, rewrite

ENVELOPE = replace(
    HERMES,
    name="json",
    before='{"tool_calls": [',
    call='{"name": "$name", "arguments": $arguments}',
    between=", ",
    after="]}",
    words=lambda text: as_json({"answer": text}),
)


def reply_schema(rules: Rules) -> Schema:
    definitions = {
        f"tool{number}": _relocated(parameters, f"tool{number}")
        for number, parameters in enumerate(rules.tools.values())
    }
    hoisted = {name: part for owner in list(definitions) for name, part in _hoist(definitions, owner).items()}
    calls = [
        _object(name={"const": name}, arguments={"$ref": f"#/$defs/tool{number}"})
        for number, name in enumerate(rules.tools)
    ]
    listed = {"type": "array", "items": {"anyOf": calls}, "minItems": 1}
    listed |= {"maxItems": rules.most_calls} if rules.most_calls else {}
    options = [_object(tool_calls=listed)] if calls else []
    options += [] if rules.must_call else [_object(answer={"type": "string"})]
    return {"anyOf": options, "$defs": definitions | hoisted}


def _object(**members: Schema) -> Schema:
    return {"type": "object", "properties": members, "required": list(members), "additionalProperties": False}


def _relocated(parameters: Schema, owner: str) -> Any:
    """References point from the root, which is now the whole reply's. Two tools may use one name for two things."""

    def move(schema: Schema) -> Schema:
        if not isinstance(reference := schema.get("$ref"), str):
            return schema
        path = reference.removeprefix("#")
        for holder in ("/$defs/", "/definitions/"):
            path = "_" + path.removeprefix(holder) if path.startswith(holder) else path
        return schema | {"$ref": f"#/$defs/{owner}{path}"}

    return rewrite(parameters, move)


def _hoist(definitions: dict[str, Schema], owner: str) -> Schema:
    inner = definitions[owner].pop("$defs", {}) | definitions[owner].pop("definitions", {})
    return {f"{owner}_{name}": schema for name, schema in inner.items()}


class _StuckError(Exception):
    """A schema allows any white space between values, and a small model can write it until its token limit."""


async def open_envelope(request: Request, call_next: CallNext) -> Reply:
    """An answer's words, as they come. Anything else passes unchanged."""
    cursor, blank = Cursor(), 0
    written: list[str] = []
    said: list[str] = []
    scan = _unwrap(cursor, said.append)

    def read(text: str) -> None:
        start = len(said)
        written.append(text)
        cursor.feed(text)
        next(scan, None)
        if said[start:]:
            request.emit(TextDelta("".join(said[start:])))

    def hear(delta: Delta) -> None:
        nonlocal blank
        if not isinstance(delta, TextDelta):
            request.emit(delta)
            return
        blank = blank + len(delta.text) if delta.text.isspace() else 0
        if blank > 2 * LONGEST_SPACE:
            raise _StuckError
        read(delta.text)

    try:  # Always streamed, so that a model that is stuck can be stopped.
        reply = await call_next(replace(request, stream=True, on_delta=hear))
    except _StuckError:
        text = "".join(written)
        reply = Reply(text, finish_reason="stop" if text.rstrip().endswith(("]", '"', "}")) else "malformed")
    cursor.ended = True
    read(reply.text[sum(map(len, written)) :])
    return replace(reply, text="".join(said))


def _unwrap(cursor: Cursor, say: Callable[[str], None]) -> Scan[None]:
    for token in ("{", '"answer"', ":", '"'):
        yield from cursor.space()
        if not (yield from cursor.accept(markers(token))):
            cursor.rewind(0)
            while cursor.skip((yield from cursor.until(markers("\0"), say))):
                pass
            return
    while (yield from cursor.until(markers('"', "\\"), say)) == "\\":
        escape = yield from _escape(cursor)
        if escape.lower().startswith(("\\ud8", "\\ud9", "\\uda", "\\udb")) and (yield from cursor.peek()) == "\\":
            escape += yield from _escape(cursor)  # The second half of a surrogate pair.
        with suppress(ValueError):
            say(json.loads(f'"{escape}"'))


def _escape(cursor: Cursor) -> Scan[str]:
    escape = ""
    while len(escape) < (6 if escape.startswith("\\u") else 2) and (character := (yield from cursor.peek())):
        escape += cursor.skip(character)
    return escape
