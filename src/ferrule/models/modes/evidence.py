"""What a conversation's words say for or against a call. Too weak to decide by, but enough to ask again."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ferrule.messages import Message, ToolCall
from ferrule.tools.search import words
from ferrule.tools.tool import Tool

_STEM = 4


def ends_with_question(messages: Sequence[Message]) -> bool:
    """Whether the user spoke last, and not a tool or one of the loop's own hints."""
    return bool(messages) and messages[-1].role == "user" and not messages[-1].metadata.get("hint")


class Evidence:
    def __init__(self, text: str) -> None:
        self._said = _terms(text)

    def names(self, tool: Tool[..., Any]) -> bool:
        """Whether most of the tool's name was said."""
        return self._share(tool.name) > 1 / 2

    def affinity(self, tool: Tool[..., Any]) -> float:
        return self._share(tool.name) + self._share(tool.description)

    def lacks_argument(self, call: ToolCall, tool: Tool[..., Any]) -> bool:
        """Whether a required argument has no word or number that was said, and so may be made up."""
        values = (_terms(" ".join(_leaves(call.arguments.get(name)))) for name in tool.parameters.get("required", ()))
        return any(terms and not terms & self._said for terms in values)

    def _share(self, text: str) -> float:
        terms = _terms(text)
        return len(terms & self._said) / len(terms) if terms else 0


def _terms(text: str) -> set[str]:
    """Numbers lose their outer zeros, so that 0.05 is found in "5%" and 2000000 in "2 million"."""
    numbers = re.findall(r"\d+", re.sub(r"(?<=\d)(\.|,(?=\d{3}))", "", text))
    return {word[:_STEM] for word in words(text)} | {number.strip("0") for number in numbers} - {""}


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
