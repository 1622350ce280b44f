"""Which name a model meant."""

import re
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher, get_close_matches

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
_FILLER_WORDS = {"name", "value", "text", "string", "str"}
_LONGEST_NAME = 200


def folded(name: str) -> str:
    """Equal for `getWeather`, `GET_WEATHER` and `get-weather`."""
    return re.sub(r"[-_\s]", "", name).casefold()


def in_another_case(name: str, known: Iterable[str]) -> list[str]:
    wanted = folded(name)
    return [candidate for candidate in known if folded(candidate) == wanted]


def near(name: str, known: Iterable[str]) -> list[str]:
    """Names that `name` shortens or misspells word by word. Mere likeness would take `min_price` for `max_price`."""
    words = _words(name)
    words = [word for word in words if word not in _FILLER_WORDS] or words
    return [
        candidate
        for candidate in known
        if words and all(any(_stands_for(word, full) for full in _words(candidate)) for word in words)
    ]


def suggestion(name: str, known: Collection[str]) -> str:
    """Such as " Did you mean city?", or nothing."""
    name = name[:_LONGEST_NAME]
    nearest = list(dict.fromkeys([*get_close_matches(name, known, n=3), *near(name, known)]))[:3]
    return f" Did you mean {' or '.join(nearest)}?" if nearest else ""


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name[:_LONGEST_NAME])]


def _stands_for(word: str, full: str) -> bool:
    if word == full or word.isdigit():
        return word == full
    if len(word) >= 3 and full.startswith(word):
        return True
    return word[:2] == full[:2] and SequenceMatcher(None, word, full).ratio() >= 0.85
