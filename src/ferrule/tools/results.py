"""Turns what a tool returns into what a model reads."""

import dataclasses
import json
from typing import Any

from ferrule.messages import Image


@dataclasses.dataclass(frozen=True, slots=True)
class Result:
    """A tool's result: `value` is for the model, and `display` is a richer form for the screen.

    A tool may return one, and a caller who ran a paused call passes one to `resume`.
    """

    value: Any
    display: Any = None


def render(value: Any) -> tuple[str, tuple[Image, ...]]:
    """The result as text, and the pictures in it."""
    if isinstance(value, str):
        return str.__str__(value), ()
    if isinstance(value, Image):
        return "[image 1]", (value,)
    images: list[Image] = []
    return _to_json(value, images), tuple(images)


def as_data(value: Any) -> Any:
    """Any value as JSON-like data, read as the model would read it."""
    return json.loads(_to_json(value, []), parse_constant=str)


def shorten(text: str, limit: int) -> str:
    """Keep the head and the tail: logs end with their errors."""
    if len(text) <= limit:
        return text
    marker = f"\n[Shortened: the middle of these {len(text):,} characters is left out. Ask for a smaller part.]\n"
    kept = max(limit - len(marker), 0)
    return text[: kept - kept // 3] + marker + text[len(text) - kept // 3 :]


def _to_json(value: Any, images: list[Image]) -> str:
    from pydantic_core import to_jsonable_python

    def simplify(item: Any) -> Any:
        if isinstance(item, Image):
            images.append(item)
            return f"[image {len(images)}]"
        if dataclasses.is_dataclass(item) and not isinstance(item, type):
            return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
        if isinstance(item, bytes):
            return item.decode(errors="replace")
        return to_jsonable_python(item, fallback=_array_or_text)

    try:
        try:
            return json.dumps(value, ensure_ascii=False, default=simplify)
        except TypeError:  # Keys that are dates, enums or tuples.
            return json.dumps(to_jsonable_python(value, fallback=simplify), ensure_ascii=False)
    except (ValueError, RecursionError):  # It holds itself. The tool did run, so this is not its failure.
        import reprlib

        return json.dumps(reprlib.repr(value))


def _array_or_text(item: Any) -> Any:
    return item.tolist() if hasattr(item, "tolist") else str(item)
