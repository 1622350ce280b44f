"""Fits arguments to a schema: makes each repair that has one reading, and names each problem that is left.

This checks names, JSON types and choices. Finer constraints are left to the tool's validator, which then has no
chance to coerce a value silently.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ferrule.limits import Limits
from ferrule.tools import names
from ferrule.tools.reading import UnreadableError, read_value
from ferrule.tools.schemas import Schema, branches, choices, outline, resolve, types

_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_BARE_NUMBER = re.compile(r"[-+]?[\d.]+")
_ENOUGH_PROBLEMS = 8


@dataclass(slots=True)
class Fit:
    value: Any
    repairs: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def include(self, part: "Fit") -> Any:
        self.repairs += part.repairs
        self.problems += part.problems
        return part.value


class Conformer:
    """Fits one call's arguments."""

    def __init__(self, root: Schema, limits: Limits, aliases: Mapping[str, str], *, near_names: bool) -> None:
        self._root = root
        self._limits = limits
        self._aliases = aliases
        self._near_names = near_names
        # Without this, a recursive union would fit the same value a number of times exponential in its depth.
        self._unions: dict[tuple[int, int], tuple[Any, Fit]] = {}

    def fit(self, arguments: dict[str, Any]) -> Fit:
        return self._fit(arguments, self._root, "")

    def _fit(self, value: Any, declared: Any, path: str) -> Fit:
        schema = resolve(declared, self._root)
        if branches(schema) and not schema.get("properties"):
            key = id(value), id(branches(schema))
            if key not in self._unions or not isinstance(value, dict | list):
                self._unions[key] = value, self._fit_union(value, schema, path)
            return self._unions[key][1]
        if not _accepts(schema, value):
            return self._decode(value, schema, path)
        if isinstance(value, dict):
            return self._fit_object(value, schema, path)
        if isinstance(value, list):
            return self._fit_array(value, schema, path)
        if isinstance(value, float) and "integer" in types(schema) and "number" not in types(schema):
            return Fit(int(value))
        return Fit(value)

    def _decode(self, value: Any, schema: Schema, path: str) -> Fit:
        if isinstance(value, str):
            try:
                decoded = read_value(value, self._limits)
            except UnreadableError:
                return self._mismatch(value, schema, path)
            if not isinstance(decoded, str) and _accepts(schema, decoded):
                fit = self._fit(decoded, schema, path)
                repair = f"read {path!r} as {_JSON_TYPES[type(decoded)]}, not as a string"
                return Fit(fit.value, [repair, *fit.repairs], fit.problems)
        return self._mismatch(value, schema, path)

    def _mismatch(self, value: Any, schema: Schema, path: str) -> Fit:
        given = _JSON_TYPES[type(value)]
        instead = "" if given in types(schema) or choices(schema) or branches(schema) else f", not {given}"
        return Fit(value, problems=[f"{path or 'the arguments'!r} must be {outline(schema, self._root)}{instead}."])

    def _fit_union(self, value: Any, schema: Schema, path: str) -> Fit:
        fits = []
        for branch in branches(schema):
            fit = self._fit(value, branch, path)
            if not fit.repairs and not fit.problems:
                return fit
            fits.append((fit, resolve(branch, self._root)))
        readings = [fit for fit, _ in fits if not fit.problems]
        if readings and all(fit.value == readings[0].value for fit in readings):
            return readings[0]
        close = [fit for fit, branch in fits if isinstance(fit.value, dict | list) and _accepts(branch, fit.value)]
        if close and not readings:
            return min(close, key=lambda fit: len(fit.problems))
        return self._mismatch(value, schema, path)

    def _fit_array(self, items: list[Any], schema: Schema, path: str) -> Fit:
        leading, rest = schema.get("prefixItems", []), schema.get("items")
        if isinstance(rest, list):  # A tuple, as older drafts write it.
            leading, rest = rest, None
        fit = Fit([])
        for index, item in enumerate(items):
            member = leading[index] if index < len(leading) else rest
            fit.value.append(fit.include(self._fit(item, member, f"{path}[{index}]")) if member else item)
            if len(fit.problems) >= _ENOUGH_PROBLEMS:
                break
        return fit

    def _fit_object(self, given: dict[str, Any], schema: Schema, path: str) -> Fit:
        members, required = self._members(schema), schema.get("required", ())
        others = schema.get("additionalProperties", schema.get("unevaluatedProperties"))
        # JSON Schema allows undeclared keys by default, but the function would drop them or choke on them.
        declares_all = bool(members) or (not path and "properties" in schema)
        closed = "patternProperties" not in schema and (others is False or (others is None and declares_all))
        prefix = f"{path}." if path else ""
        fit = Fit({})
        for key, value in given.items():
            name = key if key in members else self._rename(key, members, top=not path, closed=closed)
            if name is None and not closed:
                fit.value[key] = fit.include(self._fit(value, others, prefix + key))
            elif name is None:
                advice = names.suggestion(key, members) or f" The arguments are: {', '.join(members) or 'none'}."
                fit.problems.append(f"unknown argument {prefix + key[:80]!r}.{advice}")
            elif name != key and (name in given or name in fit.value):
                fit.problems.append(f"{prefix + name!r} is given twice, also as {key!r}.")
            else:
                fit.repairs += [f"renamed {prefix + key!r} to {prefix + name!r}"] if name != key else []
                member = self._fit(value, members[name], prefix + name)
                if value is None and member.problems and name not in required:
                    fit.repairs.append(f"read null for the optional {prefix + name!r} as left out")
                else:
                    fit.value[name] = fit.include(member)
            if len(fit.problems) >= _ENOUGH_PROBLEMS:
                return fit
        fit.problems += [
            f"missing argument {prefix + name!r} ({outline(members.get(name), self._root)})."
            for name in required
            if name not in fit.value
        ]
        return fit

    def _members(self, schema: Schema) -> dict[str, Any]:
        """Every key that the object may have. Those that only a condition declares are left to the validator."""
        members: dict[str, Any] = schema.get("properties", {})
        conditions = [*branches(schema), schema.get("then"), schema.get("else")]
        conditions += schema.get("dependentSchemas", {}).values()
        extra = [name for part in conditions if part for name in resolve(part, self._root).get("properties", ())]
        extra += [name for name in schema.get("required", ()) if name not in members] if members else []
        return {name: {} for name in extra} | members if extra else members

    def _rename(self, key: str, members: dict[str, Any], *, top: bool, closed: bool) -> str | None:
        aliases = self._aliases if top else {}
        if key in aliases:
            return aliases[key]
        if not closed:  # Any key is right as it stands.
            return None
        spelt = names.in_another_case(key.removeprefix("functions."), [*members, *aliases])
        candidates = {aliases.get(name, name) for name in spelt}
        if not candidates and self._near_names:
            candidates = set(names.near(key, members))
        return candidates.pop() if len(candidates) == 1 else None


def _accepts(schema: Schema, value: Any) -> bool:
    kind, allowed = _JSON_TYPES[type(value)], types(schema)
    if allowed and kind not in allowed:
        widens = kind == "integer" and "number" in allowed
        narrows = kind == "number" and "integer" in allowed and value.is_integer()
        if not (widens or narrows):
            return False
    if kind == "string" and schema.get("format") in ("date", "date-time") and _BARE_NUMBER.fullmatch(value):
        return False  # Pydantic would read "20261225" as seconds since 1970.
    options = choices(schema)
    # In Python, True equals 1.
    return options is None or any(
        value == option and (kind == "boolean") == (type(option) is bool) for option in options
    )
