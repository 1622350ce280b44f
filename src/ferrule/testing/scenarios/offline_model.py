"""What answers when `use_real_llm` is off and the scenario has no script."""

from collections.abc import Sequence
from typing import Any

from ferrule.messages import Message
from ferrule.testing.scripted import ScriptedModel
from ferrule.tools.schema.json_schema import Schema, branches, choices, resolve, types
from ferrule.tools.tool import Tool

_SAMPLES = {"string": "sample", "integer": 1, "number": 1, "boolean": True, "array": [], "null": None}
_FORMATS = {"date": "2000-01-01", "date-time": "2000-01-01T00:00:00Z", "time": "00:00:00"}
_DEEPEST = 6


def offline_model(mocks: Sequence[Tool[..., Any]]) -> ScriptedModel:
    """It calls each mock once, in order, and then reports the results. Made-up arguments never reach a real tool."""

    def reply(messages: Sequence[Message]) -> Any:
        spoilt = sum("fault" in message.metadata.get("api_metadata", ()) for message in messages)
        results = [message.content for message in messages if message.role == "tool"]
        for tool in mocks[len(results) - spoilt :][:1]:
            return {"name": tool.name, "arguments": _sample(tool.parameters, tool.parameters, _DEEPEST)}
        return " ".join(["Scripted reply.", *results])

    return ScriptedModel(reply)


def _sample(declared: Any, root: Schema, depth: int) -> Any:
    schema = resolve(declared, root)
    if allowed := choices(schema):
        return allowed[0]
    if branches(schema) and depth:
        return _sample(branches(schema)[0], root, depth - 1)
    kind = next(iter(types(schema)), "string")
    if kind != "object":
        return schema.get("default", schema.get("minimum", _FORMATS.get(schema.get("format", ""), _SAMPLES[kind])))
    members = schema.get("properties", {})
    return {name: _sample(members.get(name), root, depth - 1) for name in schema.get("required", ()) if depth}
