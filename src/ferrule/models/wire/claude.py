"""Claude's rules for thinking and strict schemas, which hold on Anthropic's API and on Bedrock alike."""

from collections.abc import Sequence
from typing import Any

from ferrule.messages import Message
from ferrule.models.request import Request
from ferrule.models.wire.codec import THINKING_BUDGETS, Codec, Json
from ferrule.models.wire.schemas import CLAUDE_STRICT, count_optional_members, strict
from ferrule.models.wire.transcript import Transcript
from ferrule.tools.schema.json_schema import branches, subschemas, types
from ferrule.tools.tool import Tool

_MOST_STRICT_TOOLS, _MOST_OPTIONAL, _MOST_UNIONS = 20, 24, 16  # In one request.
_SMALLEST_BUDGET = 1024


def strict_schemas(tools: Sequence[Tool[..., Any]], codec: Codec) -> dict[str, Json]:
    """By name, for as many tools as one request has room for."""
    chosen: dict[str, Json] = {}
    optional = unions = 0
    for tool in tools if codec.settings.strict else ():
        if len(chosen) < _MOST_STRICT_TOOLS and (schema := strict(tool.parameters, CLAUDE_STRICT)):
            more_optional = optional + count_optional_members(schema)
            more_unions = unions + sum(bool(branches(part)) or len(types(part)) > 1 for part in subschemas(schema))
            if more_optional <= _MOST_OPTIONAL and more_unions <= _MOST_UNIONS:
                chosen[tool.name], optional, unions = schema, more_optional, more_unions
    return chosen


def keeps_thinking(native: Json, codec: Codec, transcript: Transcript) -> bool:
    """Bound thinking is rejected once anything before it has changed, so then it is left out."""
    return not codec.profile.bound_thinking or native.get("prefix") == transcript.fingerprint()


def note_turn(message: Message, transcript: Transcript, *, has_thinking: bool) -> None:
    if not message.tool_calls:
        transcript.notes.pop("turn_thinks", None)
    else:
        transcript.notes.setdefault("turn_thinks", has_thinking)


def max_tokens(codec: Codec) -> int:
    return codec.settings.max_tokens or codec.profile.default_max_tokens


def thinking_fields(codec: Codec, request: Request, transcript: Transcript) -> Json:
    effort = codec.effort(request)
    if effort is None:
        return {}
    if effort == "none":
        return {"thinking": {"type": codec.profile.thinking_off}}
    if codec.profile.thinking == "adaptive":
        return {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": effort}}
    # With a budget, a turn that is still calling tools must have begun with thinking. Another model's has not.
    if transcript.notes.get("turn_thinks") is False:
        return {}
    if (budget := min(THINKING_BUDGETS[effort], max_tokens(codec) * 4 // 5)) < _SMALLEST_BUDGET:
        codec.leave_out(f"reasoning with max_tokens={max_tokens(codec)}")
        return {}
    return {"thinking": {"type": "enabled", "budget_tokens": budget}}
