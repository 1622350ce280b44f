"""Whether arguments are as a scenario expects."""

from collections.abc import Mapping
from typing import Any


def includes(actual: Any, expected: Any) -> bool:
    """An object may have more keys than are expected. A spreadsheet has only text, so "5" stands for 5 too."""
    if isinstance(expected, Mapping):
        return isinstance(actual, Mapping) and all(
            key in actual and includes(actual[key], value) for key, value in expected.items()
        )
    if isinstance(expected, list | tuple):
        return isinstance(actual, list) and len(actual) == len(expected) and all(map(includes, actual, expected))
    if isinstance(expected, str) and isinstance(actual, bool):
        return expected.lower() == str(actual).lower()
    if isinstance(expected, str) and isinstance(actual, int | float):
        try:
            return float(expected) == actual
        except ValueError:
            return False
    return bool(actual == expected) and isinstance(actual, bool) == isinstance(expected, bool)
