"""The server's side of Anthropic's Messages."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, Field

from ferrule.errors import FerruleError
from ferrule.events import Delta, TextDelta
from ferrule.messages import Message, Reply, Role, ToolCall
from ferrule.models.history import read_call
from ferrule.models.request import Request
from ferrule.models.wire.openai import arguments_text
from ferrule.run import new_id
from ferrule.server.bodies import read_image
from ferrule.server.gateway.answering import Asked, declared
from ferrule.server.replies import dumps, error_body
from ferrule.usage import Usage

_STOPS = {"length": "max_tokens", "refusal": "refusal", "tool_calls": "tool_use"}


class Source(BaseModel):
    type: Literal["base64"]
    data: str


class Content(BaseModel):
    type: Literal["text", "image"]
    text: str = ""
    source: Source | None = None


class Block(BaseModel):
    type: Literal["text", "image", "tool_use", "tool_result", "thinking", "redacted_thinking"]
    text: str = ""
    source: Source | None = None
    id: str = ""
    name: str = ""
    input: dict[str, Any] = {}
    tool_use_id: str = ""
    content: str | list[Content] = ""
    is_error: bool = False


class Turn(BaseModel):
    role: Literal["user", "assistant", "system"]
    content: str | list[Block]


class Declared(BaseModel):
    name: str
    description: str | None = None
    input_schema: dict[str, Any]


class Choice(BaseModel):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class OutputFormat(BaseModel):
    schema_: dict[str, Any] = Field(alias="schema")


class OutputConfig(BaseModel):
    effort: str | None = None
    format: OutputFormat | None = None


class Body(BaseModel):
    model: str
    messages: list[Turn]
    max_tokens: int | None = None
    system: str | list[Content] = ""
    tools: list[Declared] = []
    tool_choice: Choice = Choice()
    output_config: OutputConfig = OutputConfig()
    temperature: float | None = Field(None, allow_inf_nan=False)
    stop_sequences: list[str] | None = None
    stream: bool = False


def read(body: Body) -> Asked:
    choice, wanted = body.tool_choice, body.output_config
    request = Request(
        [message for turn in body.messages for message in _messages(turn)],
        _said("system", body.system).content,
        declared((tool.name, tool.description, tool.input_schema) for tool in body.tools),
        {"any": "required", "tool": choice.name}.get(choice.type, choice.type),
        False if choice.disable_parallel_tool_use else None,
        output_schema={"type": "object"} | wanted.format.schema_ if wanted.format else None,
        stream=body.stream,
    )
    settings = {"temperature": body.temperature, "stop": body.stop_sequences, "reasoning": wanted.effort}
    return Asked(body.model, request, settings | {"max_tokens": body.max_tokens})


def _messages(turn: Turn) -> Iterator[Message]:
    blocks = [] if isinstance(turn.content, str) else turn.content
    for block in (block for block in blocks if block.type == "tool_result"):
        yield _said("tool", block.content, tool_call_id=block.tool_use_id, is_error=block.is_error)
    uses = (block for block in blocks if block.type == "tool_use" and turn.role == "assistant")
    yield _said(turn.role, turn.content, tool_calls=tuple(read_call(use.id, use.name, use.input) for use in uses))


def _said(role: Role, content: str | list[Content] | list[Block], **rest: Any) -> Message:
    if isinstance(content, str):
        return Message(role, content, **rest)
    images = tuple(read_image(block.source.data) for block in content if block.source)
    return Message(role, "\n\n".join(block.text for block in content if block.text), images, **rest)


class Writer:
    """Reasoning is left out: a thinking block needs a signature that only Anthropic can give."""

    def __init__(self, body: Body) -> None:
        self._head = {"id": f"msg_{new_id()}", "type": "message", "role": "assistant", "model": body.model}
        self._text_begun = False

    def whole(self, reply: Reply) -> dict[str, Any]:
        text = [{"type": "text", "text": reply.text}] if reply.text else []
        content = [*text, *(_use(call) | {"input": call.arguments} for call in reply.tool_calls)]
        return self._head | {"content": content, **_stop(reply), "usage": _usage(reply.usage)}

    def opening(self) -> str:
        empty: dict[str, Any] = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": _usage(Usage())}
        return _event("message_start", message=self._head | empty)

    def piece(self, event: Delta | Reply) -> str:
        if isinstance(event, Reply):
            return "".join(self._ending(event))
        if not isinstance(event, TextDelta):
            return _event("ping")
        start = (
            ""
            if self._text_begun
            else _event("content_block_start", index=0, content_block={"type": "text", "text": ""})
        )
        self._text_begun = True
        return start + _event("content_block_delta", index=0, delta={"type": "text_delta", "text": event.text})

    def failure(self, error: FerruleError) -> str:
        return _event("error", error=error_body(error)["error"])

    def _ending(self, reply: Reply) -> Iterator[str]:
        if self._text_begun:
            yield _event("content_block_stop", index=0)
        for index, call in enumerate(reply.tool_calls, int(self._text_begun)):
            delta = {"type": "input_json_delta", "partial_json": arguments_text(call)}
            yield _event("content_block_start", index=index, content_block=_use(call) | {"input": {}})
            yield _event("content_block_delta", index=index, delta=delta)
            yield _event("content_block_stop", index=index)
        yield _event("message_delta", delta=_stop(reply), usage=_usage(reply.usage))
        yield _event("message_stop")


def _event(kind: str, **fields: Any) -> str:
    return f"event: {kind}\ndata: {dumps({'type': kind, **fields})}\n\n"


def _use(call: ToolCall) -> dict[str, Any]:
    return {"type": "tool_use", "id": call.id, "name": call.name}


def _stop(reply: Reply) -> dict[str, Any]:
    return {"stop_reason": _STOPS.get(reply.finish_reason, "end_turn"), "stop_sequence": None}


def _usage(usage: Usage) -> dict[str, int]:
    return {
        "input_tokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
    }
