"""Reads a history as callers write it."""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from ferrule.errors import FerruleError
from ferrule.limits import Limits
from ferrule.messages import Message, Reply
from ferrule.models.draft import Draft

History = Iterable[Message | Reply | Mapping[str, Any]]


def read_history(history: History) -> list[Message]:
    """From messages, replies, the dicts of a saved run, or dicts in the style of Chat Completions."""
    if isinstance(history, str | Mapping) or not isinstance(history, Iterable):
        raise FerruleError("history= takes a list of messages, such as an earlier run's .messages.")
    return [entry if type(entry) is Message else _read(entry, number) for number, entry in enumerate(history)]


def _read(entry: Any, number: int) -> Message:
    if isinstance(entry, Reply):
        return entry.message
    from pydantic import ValidationError

    try:
        fields = {key: value for key, value in entry.items() if value is not None}
        role = str(fields.get("role")).lower()
        fields["role"] = "system" if role == "developer" else role
        if isinstance(fields.get("content"), list):
            fields["content"] = "\n\n".join(part["text"] for part in fields["content"])
        fields["tool_calls"] = [_read_call(call) for call in fields.get("tool_calls", ())]
        message: Message = adapter_for(Message).validate_json(json.dumps(fields))
        return message
    except ValidationError as error:
        first = error.errors()[0]
        reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (AttributeError, KeyError, TypeError):
        reason = "it is not a dict with a role and text content"
    raise FerruleError(f"Entry {number} of the history is not a message ({reason}). Use ferrule.Message.")


def _read_call(call: Mapping[str, Any]) -> Mapping[str, Any]:
    if "function" not in call:
        return call
    draft = Draft()
    draft.add_call(call.get("id"), call["function"]["name"], call["function"].get("arguments"))
    draft.finish = "tool_calls"
    (read,) = draft.reply(Limits(), model="").tool_calls
    return {"id": read.id, "name": read.name, "arguments": read.arguments}


@cache
def adapter_for(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
