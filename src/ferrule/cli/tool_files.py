"""The tools of a `--tools` file: those that it defines, and those in its lists and registries."""

from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from types import ModuleType
from typing import Any

from ferrule.errors import FerruleError
from ferrule.tools.discovery import import_file, tools_in_module
from ferrule.tools.options import ToolOptions
from ferrule.tools.registry import Registry
from ferrule.tools.tool import Tool, as_tool


def load_tools(path: Path) -> list[Tool[..., Any]]:
    module = import_file(path)
    collected = list(_collected(module))
    named = {id(member) for member in vars(module).values()}

    def is_replaced(tool: Tool[..., Any]) -> bool:
        """A bare function must not get round the rules that a list gives it, nor a version round a registry's pin."""
        if id(tool) in named:
            return tool.version is not None and any(each.name == tool.name and each.version for each in collected)
        return any(each.function == tool.function for each in collected)

    found: list[Tool[..., Any]] = []
    for tool in (*(each for each in tools_in_module(module) if not is_replaced(each)), *collected):
        if not any(_is_same(tool, other) for other in found):
            found.append(tool)
    if not found:
        raise FerruleError(f"{path} has no tools. Define a function in it whose name does not start with _.")
    return found


def _collected(module: ModuleType) -> Iterator[Tool[..., Any]]:
    public = getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]
    for member in (getattr(module, name, None) for name in public):
        if isinstance(member, Registry):
            yield from member
        elif isinstance(member, list | tuple) and any(isinstance(each, Tool | Registry) for each in member):
            for each in member:
                yield from each if isinstance(each, Registry) else [as_tool(each)] if callable(each) else []


def _is_same(one: Tool[..., Any], other: Tool[..., Any]) -> bool:
    """Two of one name that differ in any option are both kept, so that the clash is reported."""
    compared = ("name", "function", *(field.name for field in fields(ToolOptions)))
    return all(getattr(one, name) == getattr(other, name) for name in compared)
