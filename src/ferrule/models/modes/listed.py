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
# Plain words need three in a row, since two are often the end of one clause and the start of the next.
_WORDS = re.compile(r"\b(?P<first>[a-z]+(?:, [a-z]+){1,20}),? (?:and|or) (?P<last>[a-z]+)\b")
_NEXT_CLAUSE = re.compile(r"[,;.?\n]|\b(and|or|then|also)\b")
_DENIAL = re.compile(r"\b(not|never|except|instead|rather)\b|n['\u2019]t\b", re.I)
_NEIGHBOUR = re.compile(r"\w+|%")
_NEAR = 40


@dataclass(frozen=True, slots=True)
class Listed:
    """The values of a request, in groups that seem to play one part."""

    groups: list[set[str]]

    @classmethod
    def of(cls, text: str) -> "Listed":
        found = [value for value in _VALUE.finditer(text) if terms(value[0])]
        plain = (set(filter(terms, [*row["first"].split(", "), row["last"]])) for row in _WORDS.finditer(text))
        return cls([*_parallels(found), *_enumerations(found), *plain])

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


def _parallels(values: list[re.Match[str]]) -> Iterator[set[str]]:
    """Values after the same word belong together, as do numbers before the same unit, but not within one clause."""
    groups: defaultdict[Hashable, list[re.Match[str]]] = defaultdict(list)
    for value in values:
        for frame in _frames(value):
            group = groups[frame]
            if not group or _goes_on(value.string[group[-1].end() : value.start()]):
                group.append(value)
    return ({value[0] for value in group} for group in groups.values())


def _goes_on(between: str) -> bool:
    return bool(_NEXT_CLAUSE.search(between)) and not _DENIAL.search(between)


def _frames(value: re.Match[str]) -> Iterator[Hashable]:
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
