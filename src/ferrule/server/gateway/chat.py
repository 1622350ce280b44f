"""The server's side of OpenAI's Chat Completions."""

from __future__ import annotations

import time
from typing import Any, Literal

from pydantic import BaseModel, Field

from ferrule.errors import FerruleError
from ferrule.events import Delta, ReasoningDelta
from ferrule.messages import Message, Reply, ToolCall
from ferrule.models.history import read_call
from ferrule.models.request import Request
from ferrule.models.wire.openai import arguments_text
from ferrule.run import new_id
from ferrule.server.bodies import read_image
from ferrule.server.gateway.answering import Asked, declared
from ferrule.server.replies import dumps, error_body

_FINISHES = {"length": "length", "refusal": "content_filter", "tool_calls": "tool_calls"}


class ImageUrl(BaseModel):
    url: str


class Part(BaseModel):
    type: Literal["text", "image_url", "refusal"]
    text: str = ""
    image_url: ImageUrl | None = None


class Function(BaseModel):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    arguments: str | dict[str, Any] | None = None


class Called(BaseModel):
    """A tool, a past call or a choice: all are a function in a wrapper."""

    id: str = ""
    function: Function


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    tool_calls: list[Called] | None = None
    tool_call_id: str | None = None


class NamedSchema(BaseModel):
    schema_: dict[str, Any] = Field({}, alias="schema")


class Format(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema = NamedSchema(schema={})


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Body(BaseModel):
    model: str
    messages: list[ChatMessage]
    tools: list[Called] | None = None
    tool_choice: Literal["auto", "none", "required"] | Called | None = None
    parallel_tool_calls: bool | None = None
    response_format: Format | None = None
    temperature: float | None = Field(None, allow_inf_nan=False)
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    stop: str | list[str] | None = None
    reasoning_effort: str | None = None
    n: Literal[1] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None


def read(body: Body) -> Asked:
    choice, wanted = body.tool_choice, body.response_format
    request = Request(
        list(map(_message, body.messages)),
        tools=declared(
            (tool.function.name, tool.function.description, tool.function.parameters) for tool in body.tools or ()
        ),
        tool_choice=choice.function.name if isinstance(choice, Called) else choice or "auto",
        parallel_tool_calls=body.parallel_tool_calls,
        output_schema={"type": "object"} | wanted.json_schema.schema_ if wanted and wanted.type != "text" else None,
        stream=bool(body.stream),
    )
    settings = {"temperature": body.temperature, "stop": body.stop, "reasoning": body.reasoning_effort}
    return Asked(body.model, request, settings | {"max_tokens": body.max_completion_tokens or body.max_tokens})


def _message(given: ChatMessage) -> Message:
    parts = [Part(type="text", text=given.content)] if isinstance(given.content, str) else given.content or []
    calls = given.tool_calls or () if given.role == "assistant" else ()
    return Message(
        "system" if given.role == "developer" else given.role,
        "\n\n".join(part.text for part in parts if part.text),
        tuple(read_image(part.image_url.url) for part in parts if part.image_url),
        tool_calls=tuple(read_call(call.id, call.function.name, call.function.arguments) for call in calls),
        tool_call_id=given.tool_call_id or "",
    )


class Writer:
    def __init__(self, body: Body) -> None:
        self._head = {"id": f"chatcmpl-{new_id()}", "created": int(time.time()), "model": body.model}
        self._with_usage = bool(body.stream_options and body.stream_options.include_usage)

    def whole(self, reply: Reply) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": reply.text or (None if reply.tool_calls else "")}
        message |= {"tool_calls": list(map(_call, reply.tool_calls))} if reply.tool_calls else {}
        message |= {"reasoning_content": reply.reasoning} if reply.reasoning else {}
        choice = {"index": 0, "message": message, "finish_reason": _FINISHES.get(reply.finish_reason, "stop")}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": _usage(reply)}

    def opening(self) -> str:
        return self._delta({"role": "assistant", "content": ""})

    def piece(self, event: Delta | Reply) -> str:
        if not isinstance(event, Reply):
            return self._delta({"reasoning_content" if isinstance(event, ReasoningDelta) else "content": event.text})
        chunks = [
            self._delta({"tool_calls": [_call(call) | {"index": at}]}) for at, call in enumerate(event.tool_calls)
        ]
        chunks.append(self._delta({}, _FINISHES.get(event.finish_reason, "stop")))
        chunks += [self._chunk(choices=[], usage=_usage(event))] if self._with_usage else []
        return "".join(chunks) + "data: [DONE]\n\n"

    def failure(self, error: FerruleError) -> str:
        return f"data: {dumps(error_body(error))}\n\n"

    def _delta(self, delta: dict[str, Any], finish: str | None = None) -> str:
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    def _chunk(self, **fields: Any) -> str:
        return f"data: {dumps(self._head | {'object': 'chat.completion.chunk', **fields})}\n\n"


def _call(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments_text(call)}}


def _usage(reply: Reply) -> dict[str, Any]:
    usage = reply.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
