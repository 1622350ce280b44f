"""Few-shot examples for a model that was never taught to call tools. Small models copy turns, and ignore rules."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from ferrule.messages import Message, ToolCall
from ferrule.tools.schema.json_schema import Schema, outline, resolve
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
def examples(*, with_no_tool: bool) -> tuple[Message, ...]:
    """They are the same for every conversation, so a server computes them once.

    Between them the calls show a flag switched on, a unit, a date, part of a list of choices, and options left out.
    """
    ship = _tool(
        "ship_parcel",
        "Send a parcel to a city.",
        2,
        city=("string", "Where it goes."),
        weight=("number", "Weight in kilograms."),
        carrier=("string", "Who carries it. Default is any."),
        insured=("boolean", "Whether to insure it. Default is false."),
    )
    lamp = _tool(
        "dim_lamp",
        "Set the brightness of a lamp.",
        2,
        room=("string", "The room."),
        percent=("integer", "Brightness, 0 to 100."),
    )
    photos = _tool(
        "find_photos",
        "Find photos in an album.",
        1,
        album=("string", "The album's name."),
        day=("string", "The day they were taken."),
        subjects=(["People", "Animals", "Food", "Boats"], "What they show."),
        camera=("string", "The camera that took them."),
    )
    tree = _tool(
        "tree_age",
        "Estimate the age of a tree from its girth.",
        1,
        girth=("number", "Girth."),
        unit=("string", "The unit of the girth. Default is metres."),
    )
    return (
        _asks("Send a 2.5 kg parcel to Lisbon, with insurance.", ship),
        _calls(ship, {"city": "Lisbon", "weight": 2.5, "insured": True}),
        Message("tool", '{"arrives": "Friday", "price": 14}', tool_name=ship.name),
        Message("assistant", "The parcel to Lisbon costs 14 and arrives on Friday."),
        _asks("Dim the kitchen lamp to 30% and the hall lamp to 75%.", lamp),
        _calls(lamp, {"room": "kitchen", "percent": 30}, {"room": "hall", "percent": 75}),
        _asks("How tall does a birch tree grow?", tree),
        Message("assistant", "No tool does that. A birch grows to about 20 metres."),
        _asks("Find the age of three oaks, with girths of 70, 95 and 120 inches.", tree),
        _calls(tree, *({"girth": girth, "unit": "inches"} for girth in (70, 95, 120))),
        _asks("Who invented the light bulb?", lamp, *[NO_TOOL] * with_no_tool),
        _calls(NO_TOOL, {}) if with_no_tool else Message("assistant", "No tool does that. It was Joseph Swan."),
        _asks("Show me the photos of people and animals from June 4, 2019 in the Summer Trip album.", photos, lamp),
        _calls(photos, {"album": "Summer Trip", "day": "2019-06-04", "subjects": ["People", "Animals"]}),
        _asks("I have 8 kg of books that must go to Cape Town.", ship),
        _calls(ship, {"city": "Cape Town", "weight": 8}),
    )


def _tool(name: str, description: str, required: int, **parameters: tuple[str | list[str], str]) -> Tool[..., Any]:
    """The first `required` parameters are required. A list in place of a type gives the choices for an array."""
    members: Schema = {
        parameter: {"description": about}
        | ({"type": kind} if isinstance(kind, str) else {"type": "array", "items": {"enum": kind}})
        for parameter, (kind, about) in parameters.items()
    }
    return Tool.from_schema(name, description, {"properties": members, "required": list(members)[:required]})


def _asks(request: str, *tools: Tool[..., Any]) -> Message:
    return Message("user", question(tools, request))


def _calls(tool: Tool[..., Any], *arguments: dict[str, Any]) -> Message:
    return Message("assistant", tool_calls=tuple(ToolCall("", tool.name, each) for each in arguments))
