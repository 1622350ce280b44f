"""Reads the usual `mcpServers` file."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ferrule.errors import FerruleError
from ferrule.tools import names
from ferrule.tools.settings import keyed, switch, table

_SECTIONS = "mcpServers", "servers"
_FOR_OTHER_PROGRAMS = "autoApprove", "alwaysAllow", "description", "timeout", "trust"
_KEYS = "command", "args", "env", "cwd", "url", "serverUrl", "headers", "type", "transport", "disabled", "enabled"
_TYPES = "stdio", "http", "streamablehttp", "sse"
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


@dataclass(frozen=True, slots=True)
class Address:
    name: str
    command: str = ""
    args: list[str] = field(default_factory=list, repr=False)
    env: dict[str, str] = field(default_factory=dict, repr=False)
    cwd: str | None = None
    url: str = field(default="", repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    is_sse: bool = False


def read_servers(data: Any) -> list[Address]:
    top = table(data, "the file")  # Its other keys are other programs' settings.
    sections = [key for key in top if names.in_another_case(key, _SECTIONS)]
    if not sections:
        near = next((key for key in top if names.suggestion(key, _SECTIONS)), None)
        advice = f"There is no key {near!r}. Did you mean mcpServers?" if near else 'It needs the key "mcpServers".'
        raise FerruleError(f"No servers are listed. {advice}")
    listed = table(top[sections[0]], "mcpServers")
    given = {name: keyed(listed[name], (*_KEYS, *_FOR_OTHER_PROGRAMS), f"the server {name}") for name in listed}
    return [
        _address(name, fields)
        for name, fields in given.items()
        if switch(fields.get("enabled", True), "enabled") and not switch(fields.get("disabled", False), "disabled")
    ]


def _address(name: str, fields: dict[str, Any]) -> Address:
    def text(value: Any) -> str:
        if isinstance(value, Mapping | list) or value is None:
            raise FerruleError(
                f"The server {name} has {'null' if value is None else 'a list or table'} where text belongs."
            )
        return _VARIABLE.sub(variable, str(value).lower() if isinstance(value, bool) else str(value))

    def variable(found: re.Match[str]) -> str:
        if (value := os.environ.get(found[1], found[2])) is None:
            raise FerruleError(f"The server {name} needs the environment variable {found[1]}. Set it.")
        return value

    def pairs(key: str) -> dict[str, str]:
        return {name: text(value) for name, value in table(fields.get(key), key).items()}

    url, command = text(fields.get("url") or fields.get("serverUrl") or ""), text(fields.get("command") or "")
    kind = names.folded(text(fields.get("type") or fields.get("transport") or "stdio"))
    if kind not in _TYPES:
        raise FerruleError(f"The type of the server {name} must be stdio, http or sse.")
    if bool(url) == bool(command):
        raise FerruleError(f'The server {name} needs either a "command" or a "url".')
    if not isinstance(args := fields.get("args") or [], list | tuple):
        raise FerruleError(f'Write the args of the server {name} as a list, such as ["--port", "80"].')
    cwd = os.path.expanduser(text(fields["cwd"])) if fields.get("cwd") else None
    program, headers = (
        os.path.expanduser(command.strip()),
        {key: line.strip() for key, line in pairs("headers").items()},
    )
    for key in (key for key, line in headers.items() if not (line.isascii() and line.isprintable())):
        raise FerruleError(f"The header {key} of the server {name} has a character that is not plain ASCII. Retype it.")
    return Address(name, program, [*map(text, args)], pairs("env"), cwd, url.strip(), headers, kind == "sse")
