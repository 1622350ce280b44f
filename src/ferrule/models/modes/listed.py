"""Finds what a request lists beside a value that a call took: "Lima" in "the weather in Oslo and Lima"."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from ferrule.messages import ToolCall
from ferrule.models.modes.evidence import leaves, terms

_NUMBER = r"\d(?:\.\d|,\d{3}|\w)*"
# A capital letter marks a name only inside a sentence.
_NAME = r"(?<=\W)(?<!^\W)(?<![.?!] )[A-Z]\w+(?: [A-Z]\w+)*"
_VALUE = re.compile(f"(?P<number>{_NUMBER})|{_NAME}")
_SEPARATOR = re.compile(r"""['"%]?(,|,? (?P<conjunction>and|or|&)) ['"$]?""")
_NEIGHBOUR = re.compile(r"\w+|%")
_NEAR = 40


@dataclass(frozen=True, slots=True)
class Listed:
    """The values of a request, in groups that seem to play one part."""

    groups: list[set[str]]

    @classmethod
    def of(cls, text: str) -> "Listed":
        found = [value for value in _VALUE.finditer(text) if terms(value[0])]
        groups: defaultdict[Hashable, set[str]] = defaultdict(set)
        for value in found:
            for frame in _frames(value):
                groups[frame].add(value[0])
        return cls([*groups.values(), *_enumerations(found)])

    def overlooked(self, calls: Iterable[ToolCall]) -> list[set[str]]:
        """What is left of each group that these calls took a value from."""
        taken = self._taken(calls)
        return [group - taken for group in self.groups if group & taken and group - taken]

    def _taken(self, calls: Iterable[ToolCall]) -> set[str]:
        said = {value: _as_written(value) for group in self.groups for value in group}
        given = {_as_written(leaf) for call in calls for leaf in leaves(call.arguments)}
        # An argument that copies one value takes only that one, though 5, 50 and 5% have the same term.
        reworded = terms(" ".join(given.difference(said.values())))
        return {value for value, written in said.items() if written in given or terms(value) & reworded}


def _frames(value: re.Match[str]) -> Iterator[Hashable]:
    """Values after the same word belong together, as do numbers before the same unit."""
    before = _NEIGHBOUR.findall(value.string, max(value.start() - _NEAR, 0), value.start())
    if before:
        yield "before", value.lastgroup, before[-1].lower()
    if value["number"] and (after := _NEIGHBOUR.search(value.string, value.end(), value.end() + _NEAR)):
        yield "after", after[0].lower()


def _enumerations(values: list[re.Match[str]]) -> Iterator[set[str]]:
    """Commas alone make no list: "Paris, France" is one place, and "May 3, 2022" one day."""
    run: set[str] = set()
    for previous, value in zip([None, *values], values, strict=False):
        joint = previous and _SEPARATOR.fullmatch(value.string, previous.end(), value.start())
        if not (previous and joint and previous.lastgroup == value.lastgroup):
            run = {value[0]}
            continue
        run.add(value[0])
        if joint["conjunction"]:
            yield run
            run = {value[0]}


def _as_written(value: str) -> str:
    return value.casefold().replace(",", "").removesuffix(".0")
