"""Worked examples for a model that was never taught to call tools. Small models copy turns, and ignore rules."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from ferrule.messages import Message, ToolCall
from ferrule.tools.schemas import Schema, outline, resolve
from ferrule.tools.tool import Tool

RULES = (
    "You can call tools. If a tool does what the user asks, reply with a call to it, one call for each thing asked. "
    "If no tool does, answer in words. The first requests are only examples, with tools that you no longer have."
)

NO_TOOL = Tool.from_schema("no_tool", "Use this when none of the other tools does exactly what the user asks.")


def question(tools: Iterable[Tool[..., Any]], request: str) -> str:
    """An outline is less than half as long as JSON Schema, and a small model reads it better."""
    return "\n".join(["Tools:", *map(_outlined, tools), "", f"Request: {request}"])


def _outlined(tool: Tool[..., Any]) -> str:
    root = resolve(tool.parameters, tool.parameters)
    lines = [f"{tool.name}: {tool.description}"]
    for name, member in root.get("properties", {}).items():
        kind = outline(member, tool.parameters, 4) + ("" if name in root.get("required", ()) else ", optional")
        lines.append(f"  - {name} ({kind}): {resolve(member, tool.parameters).get('description', '')}".rstrip(": "))
    return "\n".join(lines)


@cache
def lesson(*, with_no_tool: bool) -> tuple[Message, ...]:
    """It is the same for every conversation, so a server computes it once."""
    ship = _tool(
        "ship_parcel",
        "Send a parcel to a city.",
        city=("string", "Where it goes."),
        weight=("number", "Weight in kilograms."),
        express=("boolean", "Deliver overnight."),
    )
    lamp = _tool(
        "dim_lamp",
        "Set the brightness of a lamp.",
        room=("string", "The room."),
        percent=("integer", "Brightness, 0 to 100."),
    )
    tag = _tool(
        "tag_photo", "Add tags to a photo.", file=("string", "The photo's file name."), tags=("array", "The tags.")
    )
    tree = _tool("tree_age", "Estimate the age of a tree from its girth.", girth=("number", "Girth in metres."))
    return (
        Message("user", question([ship], "Send a 2.5 kg parcel to Lisbon.")),
        _calls(ship, {"city": "Lisbon", "weight": 2.5}),
        Message("tool", '{"arrives": "Friday", "price": 14}', tool_name=ship.name),
        Message("assistant", "The parcel to Lisbon costs 14 and arrives on Friday."),
        Message("user", question([tree], "How tall does a birch tree grow?")),
        Message("assistant", "No tool does that. A birch grows to about 20 metres."),
        Message("user", question([tag, lamp], "Label beach.jpg with summer and family.")),
        _calls(tag, {"file": "beach.jpg", "tags": ["summer", "family"]}),
        Message("user", question([tree], "Find the age of three oaks, with girths of 2, 3.5 and 6 metres.")),
        _calls(tree, {"girth": 2}, {"girth": 3.5}, {"girth": 6}),
        Message("user", question([ship, NO_TOOL] if with_no_tool else [ship], "Who invented the postage stamp?")),
        _calls(NO_TOOL, {}) if with_no_tool else Message("assistant", "No tool does that. It was Rowland Hill."),
        Message("user", question([lamp], "Dim the kitchen lamp to 30% and the hall lamp to 75%.")),
        _calls(lamp, {"room": "kitchen", "percent": 30}, {"room": "hall", "percent": 75}),
    )


def _tool(name: str, description: str, **parameters: tuple[str, str]) -> Tool[..., Any]:
    members: Schema = {
        parameter: {"type": kind, "description": about} | ({"items": {"type": "string"}} if kind == "array" else {})
        for parameter, (kind, about) in parameters.items()
    }
    return Tool.from_schema(name, description, {"properties": members, "required": list(members)[:2]})


def _calls(tool: Tool[..., Any], *arguments: dict[str, Any]) -> Message:
    return Message("assistant", tool_calls=tuple(ToolCall("", tool.name, each) for each in arguments))
