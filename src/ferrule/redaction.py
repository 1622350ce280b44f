"""Keeps secrets out of logs and error messages."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

MASK = "[redacted]"

_SHORTEST_SECRET = 4  # Masking anything shorter would blot out ordinary text.
_SECRET_NAME = (
    r"pass(?:word|wd|phrase)|secret|credentials?|authorization|cookie"
    r"|(?:api|access|private|secret)[_-]?key|(?<!page_)(?<!page)token"
)
_SECRET_KEY = re.compile(rf"(?:{_SECRET_NAME})$", re.I)
_SECRET_IN_TEXT = re.compile(
    rf"""((?:{_SECRET_NAME})\\{{0,3}}["']?[ ]?[:=][ ]?+)
      (?:"[^"]*"|\\"[^"]*"|'[^']*'|(?:Bearer|Basic)[ ]\S+
        | (?!(?<=:[ ])[a-z]+[ ][a-z])[^\s"',;&[{{]+)  # A bare value, unless it is prose: "password: too short".
    | (\bBearer[ ])[\w.~+/=-]{{8,}}
    | (://[^\s/:@]{{0,256}}:)[^\s/@]{{1,256}}(?=@)
    | \b(?-i:sk-|gsk_|AIza|AKIA|ghp_|hf_|xox[bp]-)[\w-]{{16,}}""",
    re.I | re.X,
)


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask the given secrets, and whatever is labelled or shaped like one."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            # A request holds arguments as JSON inside JSON.
            for spelling in (_escaped(_escaped(secret)), _escaped(secret), repr(secret)[1:-1], secret):
                text = text.replace(spelling, MASK)
    return _SECRET_IN_TEXT.sub(lambda found: (found[1] or found[2] or found[3] or "") + MASK, text)


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def secrets_in(value: Any, keys: Collection[str] = (), *, hidden: bool = False) -> Iterator[str]:
    """The values at any depth that lie under a secret-sounding key, or under one of `keys`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from secrets_in(item, keys, hidden=hidden or key in keys or bool(_SECRET_KEY.search(str(key))))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in(item, keys, hidden=hidden)
    elif hidden and value is not None and not isinstance(value, bool):
        yield str(value)
