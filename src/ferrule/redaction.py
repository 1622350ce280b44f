"""Keeps secrets out of logs and error messages."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

MASK = "[redacted]"

_SHORTEST_SECRET = 4  # Masking anything shorter would blot out ordinary text.
_NEVER_ESCAPED = re.compile(r"[\w.+/=-]*", re.A)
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
# Much quicker, and finds at least what the pattern above does.
_SUSPECT = re.compile(r"pass|secret|credential|authorization|cookie|key|token|bearer|://|sk[-_]|aiza|akia|ghp_|hf_|xox")

PERSONAL = {
    "email": r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})+",
    "card": r"(?<!\d)(?P<luhn>\d{13,19}|\d{4}(?:[ -]\d{4}){3}|\d{4}[ -]\d{6}[ -]\d{4,5})(?!\d)",
}
_LOOK_AHEAD = 400  # Past the end of a summary, so that a secret which straddles the cut is still recognised.
_DEEPEST_OBJECT, _MOST_MEMBERS = 4, 200


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask the given secrets, and whatever is labelled or shaped like one."""
    text = _without(text, secrets)
    if not _SUSPECT.search(text.lower()):
        return text
    return _SECRET_IN_TEXT.sub(lambda found: (found[1] or found[2] or found[3] or "") + MASK, text)


def _without(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            for spelling in [secret] if _NEVER_ESCAPED.fullmatch(secret) else _spellings(secret):
                text = text.replace(spelling, MASK)
    return text


def _spellings(secret: str) -> tuple[str, ...]:
    """A request holds arguments as JSON inside JSON, and an error may hold a `repr` of them."""
    written = _escaped(secret), json.dumps(secret)[1:-1], repr(secret)[1:-1], repr(f'{secret}"')[1:-2]
    return *map(_escaped, written), *written, secret


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


@lru_cache(maxsize=4096)
def _sounds_secret(key: str) -> bool:
    return _SECRET_KEY.search(key) is not None


def secrets_in(value: Any, keys: Collection[str] = (), *, hidden: bool = False) -> Iterator[str]:
    """The values at any depth that are typed as secrets, or lie under a secret-sounding key or one of `keys`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from secrets_in(item, keys, hidden=hidden or key in keys or _sounds_secret(str(key)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from secrets_in(item, keys, hidden=hidden)
    elif hasattr(type(value), "get_secret_value"):
        yield str(value.get_secret_value())
    elif hidden and value is not None and not isinstance(value, bool):
        yield str(value)


def members_of(value: Any, depth: int = _DEEPEST_OBJECT) -> Any:
    """The near parts of a caller's object, which may be huge or hold itself, as dicts and lists."""
    if value is None or isinstance(value, str | int | float) or hasattr(type(value), "get_secret_value"):
        return value
    if not depth:
        return None
    if isinstance(value, list | tuple):
        return [members_of(item, depth - 1) for item in value[:_MOST_MEMBERS]]
    if is_dataclass(value):
        value = {member.name: getattr(value, member.name, None) for member in fields(value)}
    named = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return {key: members_of(item, depth - 1) for key, item in list(islice(named.items(), _MOST_MEMBERS))}


class Redactor:
    """Remembers the secrets of one run, since a later result may echo an earlier call's."""

    def __init__(self, patterns: Iterable[re.Pattern[str]] = (), secrets: Iterable[str] = ()) -> None:
        self.patterns = tuple(patterns)
        self.secrets = set(secrets)

    def learn(self, value: Any, keys: Collection[str] = ()) -> None:
        self.secrets.update(secrets_in(value, keys))

    def learn_from_json(self, text: str, keys: Collection[str]) -> None:
        """Only the first, which a summary shows: each one that is kept slows all later masking."""
        if text.startswith(("{", "[")) and (keys or _SUSPECT.search(text.lower())):
            with suppress(ValueError, RecursionError):
                self.secrets.update(islice(secrets_in(json.loads(text), keys), _MOST_MEMBERS))

    def text(self, text: str) -> str:
        text = redact(text, self.secrets)
        for pattern in self.patterns:
            text = pattern.sub(_mask_personal, text)
        return text

    def summary(self, text: str, longest: int) -> str:
        head = self.text(_without(text, self.secrets)[: longest + _LOOK_AHEAD])
        return head if len(head) <= longest else f"{head[:longest]}…"

    def data(self, value: Any, keys: Collection[str], longest: int) -> Any:
        """A masked copy of JSON-like data, with each text cut to `longest`."""
        if isinstance(value, dict):
            return {
                self.text(key): MASK if key in keys or _sounds_secret(key) else self.data(item, keys, longest)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.data(item, keys, longest) for item in value]
        if isinstance(value, str):
            return self.summary(value, longest)
        return MASK if (self.secrets or self.patterns) and self.text(str(value)) != str(value) else value


def _mask_personal(found: re.Match[str]) -> str:
    if found.lastgroup != "luhn":
        return MASK
    digits = [int(digit) for digit in reversed(found[0]) if digit.isdigit()]
    is_card = sum(sum(divmod(digit * (1 + at % 2), 10)) for at, digit in enumerate(digits)) % 10 == 0
    return MASK if is_card else found[0]
