"""Reads a tool's JSON definition, as OpenAI, Anthropic or MCP writes it."""

from collections.abc import Mapping
from typing import Any

from ferrule.tools.tool import Tool

SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


def fields_of(definition: Any) -> Mapping[str, Any] | None:
    """The part that holds the name, description and schema. None if there is no name."""
    fields = definition.get("function", definition) if isinstance(definition, Mapping) else None
    return fields if isinstance(fields, Mapping) and fields.get("name") else None


def from_fields(fields: Mapping[str, Any]) -> Tool[..., Any]:
    schema = next(filter(None, map(fields.get, SCHEMA_KEYS)), None)
    return Tool.from_schema(fields["name"], fields.get("description") or "", schema)
