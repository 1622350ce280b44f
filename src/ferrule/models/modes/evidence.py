"""What a conversation's words say for or against a call. Too weak to decide by, but enough to ask again."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ferrule.messages import Message, ToolCall
from ferrule.models.backend import Request
from ferrule.tools.search import words
from ferrule.tools.tool import Tool

_STEM = 4
_COUNTS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")


def ends_with_question(messages: Sequence[Message]) -> bool:
    """Whether the user spoke last, and not a tool or one of the loop's own hints."""
    return bool(messages) and messages[-1].role == "user" and not messages[-1].metadata.get("hint")


class Evidence:
    def __init__(self, text: str) -> None:
        self._said = terms(text)

    @classmethod
    def of(cls, request: Request) -> "Evidence":
        return cls("\n".join([request.instructions, *(message.content for message in request.messages)]))

    def names(self, tool: Tool[..., Any]) -> bool:
        """Whether most of the tool's name was said."""
        return self._share(tool.name) > 1 / 2

    def affinity(self, tool: Tool[..., Any]) -> float:
        return self._share(tool.name) + self._share(tool.description)

    def lacks_argument(self, call: ToolCall, tool: Tool[..., Any]) -> bool:
        """Whether a required argument has no word or number that was said, and so may be made up."""
        values = (terms(" ".join(leaves(call.arguments.get(name)))) for name in tool.parameters.get("required", ()))
        return any(value and not value & self._said for value in values)

    def _share(self, text: str) -> float:
        wanted = terms(text)
        return len(wanted & self._said) / len(wanted) if wanted else 0


def terms(text: str) -> set[str]:
    """Numbers lose their outer zeros, so that 0.05 is found in "5%" and 2000000 in "2 million"."""
    numbers = re.findall(r"\d+", re.sub(r"(?<=\d)(\.|,(?=\d{3}))", "", text))
    said = words(text)
    numbers += [str(count) for count, word in enumerate(_COUNTS, 1) if word in said]
    return {word[:_STEM] for word in said} | {number.strip("0") for number in numbers} - {""}


def leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
