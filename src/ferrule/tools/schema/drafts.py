"""Rewrites schemas from older drafts of JSON Schema, and from OpenAPI 3.0, in today's keywords."""

import re
from typing import Any

from ferrule.tools.schema.json_schema import Schema, rewrite

_KNOWN_DRAFT = re.compile(r"https?://json-schema\.org/(draft-0[467]|draft/20(19-09|20-12))/schema#?")
_RENAMED = {"divisibleBy": "multipleOf", "x-nullable": "nullable"}
_ANNOTATIONS = ("description", "title", "default", "$defs", "definitions")


def upgraded(schema: Schema) -> Schema:
    """A schema that needs no change comes back equal, with the draft that it names."""
    current: Schema = rewrite(schema, _upgrade)
    if current != schema or not _KNOWN_DRAFT.fullmatch(str(schema.get("$schema"))):
        current.pop("$schema", None)
    return current


def checks_formats(schema: Schema) -> bool:
    """Up to draft 7, `format` was a constraint and not only a note."""
    return "draft-0" in str(schema.get("$schema"))


def _upgrade(schema: Schema) -> Schema:
    schema = {_RENAMED.get(keyword, keyword): value for keyword, value in schema.items()}
    for change in (_bounds, _required, _tuples, _dependencies, _anchors, _types, _nullable):
        change(schema)
    return schema


def _bounds(schema: Schema) -> None:
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)


def _required(schema: Schema) -> None:
    """Draft 3 marks each member. Children are rewritten first, so the mark is left for its parent to take."""
    members = schema.get("properties")
    for name, member in members.items() if isinstance(members, dict) else ():
        if isinstance(member, dict) and member.pop("x-required", False):
            listed = schema["required"] if isinstance(schema.get("required"), list) else []
            schema |= {"x-required": True} if schema.get("required") is True else {}
            schema["required"] = list(dict.fromkeys([*listed, name]))
    if isinstance(schema.get("required"), bool) and schema.pop("required"):
        schema["x-required"] = True


def _tuples(schema: Schema) -> None:
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = rewrite(schema.pop("additionalItems"), _upgrade)


def _dependencies(schema: Schema) -> None:
    if isinstance(schema.get("dependencies"), dict):
        for name, needs in schema.pop("dependencies").items():
            if isinstance(needs, str | list):
                schema.setdefault("dependentRequired", {})[name] = [needs] if isinstance(needs, str) else needs
            else:
                schema.setdefault("dependentSchemas", {})[name] = rewrite(needs, _upgrade)


def _anchors(schema: Schema) -> None:
    for keyword in ("id", "$id"):
        if isinstance(name := schema.get(keyword), str) and name.startswith("#"):
            del schema[keyword]
            schema |= {"$anchor": name[1:]} if re.fullmatch(r"#[A-Za-z_][\w.-]*", name) else {}


def _types(schema: Schema) -> None:
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = kind.lower()  # Google's subset of OpenAPI writes STRING.
        if schema["type"] == "any":
            del schema["type"]


def _nullable(schema: Schema) -> None:
    if not isinstance(schema.get("nullable"), bool) or not schema.pop("nullable"):
        return
    if isinstance(schema.get("type"), str) and not schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "const"}:
        schema["type"] = list(dict.fromkeys([schema["type"], "null"]))
        if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
            schema["enum"] = [*schema["enum"], None]
        return
    kept = (*_ANNOTATIONS, "x-required")
    rest: dict[str, Any] = {keyword: schema.pop(keyword) for keyword in list(schema) if keyword not in kept}
    schema["anyOf"] = [rest, {"type": "null"}]
