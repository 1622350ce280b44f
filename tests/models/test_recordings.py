"""Real providers' recorded traffic, played back through `Model`."""

import base64
import json
import random
import re
import statistics

import pytest

from ferrule import (
    AuthenticationError,
    BadRequestError,
    ContextTooLongError,
    Message,
    ProviderError,
    RateLimitError,
    Tool,
)
from tests.support.script import Raw

FILES = {
    "chat": "openai-chat",
    "responses": "openai-responses",
    "anthropic": "anthropic",
    "gemini": "gemini",
    "bedrock": "bedrock",
    "ollama": "ollama",
    "assistants": "openai-assistants",
}
KINDS_OF_ERROR = [
    (
        r"Invalid API Key|Incorrect API key|API key (is invalid|not valid)|Unauthorized|Forbidden|Access denied",
        AuthenticationError,
    ),
    (r"Invalid API key|authentication token", AuthenticationError),
    (r"too long|context (length|window|size)|input token count", ContextTooLongError),
    (r"rate-limited", RateLimitError),
    (r"", BadRequestError),
]


def recordings(shared_data, api):
    with open(shared_data / "wire" / f"{FILES[api]}.jsonl", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def body_of(exchange):
    return base64.b64decode(exchange["body_base64"]) if "body_base64" in exchange else exchange["body"].encode()


def raw(exchange):
    return Raw(body_of(exchange), exchange["status"], content_type=exchange["content_type"])


def script_for(api, exchange):
    """The recorded response, among whatever other responses the same step needs."""
    if exchange["stream"] or exchange["status"] != 200 or api != "assistants":
        return [raw(exchange)]
    recorded = json.loads(exchange["body"])
    if recorded["object"] == "list":
        answer = max(
            (entry for entry in recorded["data"] if entry["role"] == "assistant"), key=lambda entry: entry["created_at"]
        )
        return [
            Raw({"object": "thread.run", "id": answer["run_id"], "thread_id": "t", "status": "completed"}),
            raw(exchange),
        ]
    return [raw(exchange), Raw(recorded | {"status": "completed"}), Raw({"object": "list", "data": []})][
        :: 2 if recorded["status"] == "completed" else 1
    ]


def ask(model, exchange):
    if not exchange["stream"]:
        return model.generate("Hi")
    *deltas, reply = model.stream("Hi")
    assert "".join(delta.text for delta in deltas if type(delta).__name__ == "TextDelta") == reply.text
    return reply


def ending_of_a_paused_reply(api):
    return Raw(
        {"content": [], "stop_reason": "end_turn"} if api == "anthropic" else {"candidates": [{"finishReason": "STOP"}]}
    )


@pytest.mark.parametrize("pieces", [1, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("api", FILES)
def test_every_exchange_decodes_as_recorded(server, shared_data, api, pieces):
    chance, wrong = random.Random(1), []
    for exchange in recordings(shared_data, api):
        expect, splits = exchange["expect"], [chance.random() for _ in range(pieces - 1)]
        server.play(*script_for(api, exchange), ending_of_a_paused_reply(api), splits=splits, check=False)
        if expect.get("error"):
            server.script = [raw(exchange)] * 3
            with pytest.raises(ProviderError) as caught:
                ask(server.model(api), exchange)
            kind = next(kind for words, kind in KINDS_OF_ERROR if re.search(words, exchange["body"][-1500:]))
            if not isinstance(caught.value, kind) or isinstance(caught.value, ContextTooLongError) != (
                kind is ContextTooLongError
            ):
                wrong.append((exchange["id"], repr(caught.value)))
            continue
        reply = ask(server.model(api), exchange)
        calls = [
            {"name": call.name, "arguments": call.arguments, "id": recorded["id"] and call.id}
            for call, recorded in zip(reply.tool_calls, expect["tool_calls"], strict=True)
        ]
        got = {"text": reply.text, "tool_calls": calls}
        got |= {name: getattr(reply.usage, name) for name in ("input_tokens", "output_tokens")}
        wrong += [
            (exchange["id"], key, got[key], expect[key])
            for key in got
            if got[key] != expect[key] and (got[key] or expect[key])
        ]
    assert not wrong


_OPAQUE = {"signature", "thoughtSignature", "encrypted_content", "redactedContent", "data"}
_REASONING = {"thinking", "reasoning_content", "reasoning"}


def carried(value, keys):
    if isinstance(value, list):
        return [found for item in value for found in carried(item, keys)]
    if not isinstance(value, dict):
        return []
    own = [item for key, item in value.items() if key in keys and isinstance(item, str) and item]
    return own + carried(list(value.values()), keys)


def follow_up(server, api, exchange):
    """What Ferrule sends after this reply."""
    server.play(raw(exchange), ending_of_a_paused_reply(api), check=False)
    reply = ask(model := server.model(api), exchange)
    results = [Message("tool", "ok", tool_call_id=call.id) for call in reply.tool_calls]
    server.play("ok", check=False)
    model.generate([Message("user", "Hi"), reply, *(results or [Message("user", "More")])])
    return server.requests[0].body


def same_bytes(texts):
    """Google's SDK rewrites base64 in the URL-safe alphabet."""
    return {text.replace("-", "+").replace("_", "/") for text in texts}


@pytest.mark.parametrize("api", [api for api in FILES if api not in ("assistants", "ollama")])
def test_a_follow_up_passes_back_what_the_recorded_one_did(server, shared_data, api):
    exchanges = {exchange["id"]: exchange for exchange in recordings(shared_data, api)}
    compared = 0
    for id, exchange in exchanges.items():
        cassette, _, position = id.rpartition("-")
        following = exchanges.get(f"{cassette}-{int(position) + 1}")
        if exchange["expect"].get("error") or not following or not following["request"]["body"]:
            continue
        keys = _OPAQUE | _REASONING
        new = same_bytes(carried(following["request"]["body"], keys)) - same_bytes(
            carried(exchange["request"]["body"], keys)
        )
        assert new <= same_bytes(carried(follow_up(server, api, exchange), keys)), id
        compared += len(new)
    assert compared


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic", "gemini", "bedrock"])
def test_every_recorded_signature_goes_back_whole(server, shared_data, api):
    signed = [exchange for exchange in recordings(shared_data, api) if "signature" in exchange["tags"]]
    for exchange in (exchange for exchange in signed if exchange["expect"].get("tool_calls")):
        sent = carried(follow_up(server, api, exchange), _OPAQUE)
        assert sent, exchange["id"]
        assert all(
            signature.encode() in body_of(exchange)
            or json.dumps(signature)[1:-1].replace("=", "\\u003d").encode() in body_of(exchange)
            for signature in sent
        ), exchange["id"]
    assert signed


def test_the_token_estimate_is_close_to_real_counts(server, shared_data):
    ratios = []
    for exchange in recordings(shared_data, "chat"):
        body, counted = exchange["request"]["body"] or {}, exchange["expect"].get("input_tokens")
        if counted and all(
            isinstance(message.get("content"), str | None) for message in body.get("messages", [{"content": 1}])
        ):
            functions = [tool["function"] for tool in body.get("tools") or () if "function" in tool]
            tools = [Tool.from_schema(f["name"], f.get("description"), f.get("parameters")) for f in functions]
            ratios.append(server.model().bind_tools(tools).estimate_tokens(body["messages"]) / counted)
    assert len(ratios) > 50
    low, median, high = statistics.quantiles(ratios)
    assert 0.6 < low < high < 1.3
    assert 0.9 < median < 1.1
