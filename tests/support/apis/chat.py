import json

from tests.support.apis import rules
from tests.support.script import ABSENT, Raw, sse
from tests.support.sdk_types import require_type

SPEC, BASE, OPTIONS, ROUTE = "compatible:scripted", "/v1", {"mode": "native"}, r"/chat/completions"

# What servers other than OpenAI's add to its types.
_EXTENSIONS = {"reasoning_content", "reasoning", "reasoning_details", "thinking", "grammar", "structured_outputs"}
_FINISHES = {"length": "length", "refusal": "content_filter"}


def check(request, state):
    from openai.types.chat import completion_create_params as params

    body, messages = request.body, request.body["messages"]
    own = _without_extensions(body) | {"messages": [_without_extensions(message) for message in messages]}
    require_type(
        own, params.CompletionCreateParamsStreaming if body.get("stream") else params.CompletionCreateParamsNonStreaming
    )
    assert body.get("tools") != [], "tools cannot be empty"
    assert "tools" in body or not body.keys() & {"tool_choice", "parallel_tool_calls"}, "a choice needs tools"
    assert body.get("stream") or "stream_options" not in body
    for function in (tool["function"] for tool in body.get("tools", ())):
        rules.require_names([function["name"]])
        rules.require_object_root(function["parameters"])
        if function.get("strict"):
            rules.require_openai_strict(function["parameters"])
    if (wanted := body.get("response_format", {}).get("json_schema", {})).get("strict"):
        rules.require_openai_strict(wanted["schema"])
    for message in messages:
        assert message.get("content") or message.get("tool_calls"), "a message needs content or calls"
        for call in message.get("tool_calls", ()):
            rules.require_names([call["function"]["name"]])
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
    rules.require_pairs(
        [
            ([call["id"] for call in m.get("tool_calls", ())], [m["tool_call_id"]] if m["role"] == "tool" else [])
            for m in messages
        ],
        r"[A-Za-z0-9]{9}" if "mistral" in body["model"] else r".{1,40}",
    )


def _without_extensions(fields):
    return {key: value for key, value in fields.items() if key not in _EXTENSIONS}


def results(body):
    return [message["content"] for message in body["messages"] if message["role"] == "tool"]


def respond(say, request, state):
    finish = _FINISHES.get(say.finish, "tool_calls" if say.calls else "stop")
    usage = say.tokens and {
        "prompt_tokens": say.tokens[0],
        "completion_tokens": say.tokens[1],
        "total_tokens": sum(say.tokens),
    }
    kind = "chat.completion.chunk" if request.body.get("stream") else "chat.completion"
    head = {"id": f"reply_{len(request.raw)}", "object": kind, "created": 1_790_000_000, "model": request.body["model"]}
    if not request.body.get("stream"):
        calls = [_call(call, call.text if call.arguments is not ABSENT else ABSENT) for call in say.calls]
        message = {"role": "assistant", "content": say.text or None, "tool_calls": calls or None}
        message |= {"reasoning_content": say.reasoning} if say.reasoning else {}
        return Raw(head | {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage})
    deltas = [{"role": "assistant"}, *({"reasoning_content": piece} for piece in say.pieces(say.reasoning))]
    deltas += [{"content": piece} for piece in say.pieces(say.text)]
    for index, call in enumerate(say.calls):
        deltas.append({"tool_calls": [_call(call, ABSENT) | {"index": index}]})
        pieces = say.pieces(call.text) if call.arguments is not ABSENT else []
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in pieces]
    chunks = [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    if say.cut:
        return Raw(sse(chunks[:-1]), content_type="text/event-stream", broken=True)
    chunks += [
        head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        head | {"choices": [], "usage": usage},
    ]
    return Raw(sse(chunks) + b"data: [DONE]\n\n", content_type="text/event-stream")


def _call(call, arguments):
    function = {"name": call.name} | ({} if arguments is ABSENT else {"arguments": arguments})
    return {"type": "function", "function": function} | ({"id": call.id} if call.id else {})
