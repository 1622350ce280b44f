"""Rewrites a request for a model that gets its tools, calls and results as plain text."""

import re
from collections.abc import Sequence
from dataclasses import replace
from string import Template

from ferrule.messages import Message, ToolCall
from ferrule.models.backend import Request
from ferrule.models.dialects.table import Dialect, as_json


def lacks_system_role(template: str) -> bool:
    return bool(template) and ("system" not in template.lower() or refuses_system_role(template))


def refuses_system_role(text: str) -> bool:
    return bool(
        re.search(r"(system (role|message)s?|developer instructions?) (is |are )?not (supp|enab|allow)", text, re.I)
    )


def as_text(request: Request, dialect: Dialect, *, trained: bool, system_role: bool) -> Request:
    instructions = "\n\n".join(filter(None, [request.instructions, _tools_prompt(request, dialect)]))
    messages = [_as_text(message, dialect) for message in request.messages]
    if demand := _demand(request):
        messages.append(Message("user", demand))
    if instructions and not system_role:
        instructions, messages = "", [Message("user", instructions), *messages]
    return replace(
        request,
        instructions=instructions,
        messages=_alternating(messages),
        tools=(),
        tool_choice="auto",
        parallel_tool_calls=None,
    )


def _tools_prompt(request: Request, dialect: Dialect) -> str:
    if not request.tools:
        return ""
    tools = "\n".join(
        as_json({"name": tool.name, "description": tool.description, "parameters": tool.parameters})
        for tool in request.tools
    )
    example = dialect.write([ToolCall("", "tool_name", {"parameter": "value"})])
    return f"You can call these tools:\n{Template(dialect.tools).substitute(tools=tools)}\n\nTo call one, write:\n{example}"


def _demand(request: Request) -> str:
    """It goes last, so that what comes before stays the same from step to step."""
    if not request.tools or request.tool_choice == "auto":
        return ""
    demands = {"none": "Answer now in words, without calling a tool.", "required": "Reply with a tool call."}
    return demands.get(request.tool_choice, f"Reply with a call to {request.tool_choice}.")


def _as_text(message: Message, dialect: Dialect) -> Message:
    if message.role == "tool":
        content = f"Error: {message.content}" if message.is_error else message.content
        return Message(
            "user", Template(dialect.result).substitute(name=message.tool_name, content=content), message.images
        )
    if not message.tool_calls:
        return message
    return Message("assistant", "\n".join(filter(None, [message.content.rstrip(), dialect.write(message.tool_calls)])))


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """Many templates refuse two turns in a row from one side."""
    from itertools import groupby

    turns = (list(turn) for _, turn in groupby(messages, lambda message: message.role))
    return [
        turn[0]
        if len(turn) == 1
        else Message(
            turn[0].role,
            "\n".join(message.content for message in turn),
            tuple(image for message in turn for image in message.images),
        )
        for turn in turns
    ]
