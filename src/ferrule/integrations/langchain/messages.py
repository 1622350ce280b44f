"""LangChain's messages as Ferrule's, and back."""

from base64 import b64decode
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage

from ferrule.errors import FerruleError
from ferrule.messages import Image, Message, Native, Reply, ToolCall

_NATIVE = "ferrule_native"  # Signed reasoning rides here, through checkpointers too.


def from_message(message: BaseMessage) -> Message:
    blocks: list[Any] = message.content_blocks
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    images = tuple(_image(block) for block in blocks if block["type"] == "image")
    if isinstance(message, ToolMessage):
        return Message("tool", text, images, tool_call_id=message.tool_call_id, is_error=message.status == "error")
    if not isinstance(message, AIMessage):
        return Message("system" if isinstance(message, SystemMessage) else "user", text, images)
    calls = tuple(ToolCall(call["id"] or "", call["name"], call["args"]) for call in message.tool_calls)
    extras = message.additional_kwargs
    native = Native(**extras[_NATIVE]) if _NATIVE in extras else None
    return Message("assistant", text, reasoning=extras.get("reasoning_content", ""), tool_calls=calls, native=native)


def _image(block: dict[str, Any]) -> Image:
    if not (data := block.get("base64") or block.get("url", "").partition(";base64,")[2]):
        raise FerruleError("Pass each image as base64 data. Ferrule does not fetch URLs.")
    return Image(b64decode(data))


def beside_the_text(reply: Reply) -> dict[str, Any]:
    """The fields of an `AIMessage`, other than its content and calls."""
    usage = reply.usage
    native = {_NATIVE: {"origin": reply.native.origin, "data": reply.native.data}} if reply.native else {}
    return {
        "additional_kwargs": native | ({"reasoning_content": reply.reasoning} if reply.reasoning else {}),
        "response_metadata": {"model_name": reply.api_metadata.get("model", ""), "finish_reason": reply.finish_reason},
        "usage_metadata": {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.total_tokens,
            "input_token_details": {"cache_read": usage.cache_read_tokens, "cache_creation": usage.cache_write_tokens},
            "output_token_details": {"reasoning": usage.reasoning_tokens},
        },
    }
