"""`ferrule tools`: what the model will see."""

import json
from pathlib import Path
from textwrap import indent
from typing import Annotated, Any

from typer import Argument

from ferrule.cli import options
from ferrule.cli.screen import printable
from ferrule.cli.stdout import reserved_stdout
from ferrule.errors import FerruleError
from ferrule.tools.discovery import tools_in_file
from ferrule.tools.schemas import outline
from ferrule.tools.tool import Tool
from ferrule.tools.toolbox import Toolbox


def tools(
    files: Annotated[list[Path] | None, Argument(help="Python files, as for --tools.")] = None,
    more_files: options.ToolFiles = None,
    as_json: options.Json = False,
) -> None:
    """Show tools as a model will see them."""
    if not (paths := [*(files or ()), *(more_files or ())]):
        raise FerruleError("Name a file of tools, as in: ferrule tools my_tools.py")
    with reserved_stdout() as stdout:
        found = Toolbox(tool for path in paths for tool in tools_in_file(path)).tools
        shown = json.dumps(list(map(_declaration, found)), indent=2) if as_json else "\n\n".join(map(_summary, found))
        print(printable(shown), file=stdout)


def _declaration(tool: Tool[..., Any]) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters, "returns": tool.returns}


def _summary(tool: Tool[..., Any]) -> str:
    schema = tool.parameters
    lines = [tool.name, indent(tool.description or "(no description: add a docstring)", "  ")]
    for name, member in schema.get("properties", {}).items():
        facts = member if isinstance(member, dict) else {}
        default = f" = {json.dumps(facts['default'])}" if "default" in facts else ""
        optional = "" if name in schema.get("required", ()) else "?"
        lines.append(
            f"  - {name}{optional}: {outline(member, schema)}{default}  {facts.get('description', '')}".rstrip()
        )
    return "\n".join(lines)
