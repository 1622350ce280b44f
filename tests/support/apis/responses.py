import json

from tests.support.apis import rules
from tests.support.script import ABSENT, Raw, sse
from tests.support.sdk_types import require_type

SPEC, BASE, OPTIONS, ROUTE = "openai:gpt-6-luna", "/v1", {"api": "responses", "mode": "native"}, r"/responses"

_INCOMPLETE = {"length": "max_output_tokens", "refusal": "content_filter"}


def check(request, state):
    from openai.types.responses import response_create_params as params

    body = request.body
    require_type(
        body, params.ResponseCreateParamsStreaming if body.get("stream") else params.ResponseCreateParamsNonStreaming
    )
    assert not body.keys() >= {"previous_response_id", "conversation"}
    if body["model"].startswith("gpt-6") and body.get("reasoning", {}).get("effort") != "none":
        assert "temperature" not in body, "temperature while reasoning"
    for tool in (tool for tool in body.get("tools", ()) if tool["type"] == "function"):
        rules.require_names([tool["name"]])
        rules.require_object_root(tool["parameters"])
        if tool["strict"]:
            rules.require_openai_strict(tool["parameters"])
    if (wanted := body.get("text", {}).get("format", {})).get("strict"):
        rules.require_openai_strict(wanted["schema"])
    items, rounds = _conversation(body, state), []
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type")
        if kind == "reasoning":
            assert following.get("id"), "reasoning needs the item that followed it"
            assert item["encrypted_content"] == rules.signature(item["summary"][0]["text"])
        if kind == "function_call":
            rules.require_names([item["name"]])
            assert item in state.get("output", ()) or isinstance(json.loads(item["arguments"]), dict)
        if kind == "function_call" and rounds and rounds[-1][0]:
            rounds[-1][0].append(item["call_id"])
        else:
            rounds.append(
                (
                    [item["call_id"]] * (kind == "function_call") if "call_id" in item else [],
                    [item["call_id"]] if kind == "function_call_output" else [],
                )
            )
    rules.require_pairs(rounds, r".{1,64}")


def _conversation(body, state):
    place = body.get("previous_response_id") or body.get("conversation")
    assert "previous_response_id" not in body or place in state, f"Previous response with id '{place}' not found."
    return state.get(place, []) + body["input"]


def results(body):
    found = [item["output"] for item in body["input"] if item.get("type") == "function_call_output"]
    return [output if isinstance(output, str) else output[0]["text"] for output in found]


def respond(say, request, state):
    body, number = request.body, len(state.setdefault("output", []))
    thought = {
        "summary": [{"type": "summary_text", "text": say.reasoning}],
        "encrypted_content": rules.signature(say.reasoning),
    }
    text = {
        "role": "assistant",
        "status": "completed",
        "content": [{"type": "output_text", "text": say.text, "annotations": []}],
    }
    items = [{"type": "reasoning", **thought}] * bool(say.reasoning) + [{"type": "message", **text}] * bool(say.text)
    for call in say.calls:
        arguments = "" if call.arguments is ABSENT else call.text
        items.append({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments})
    items = [item | {"id": f"item_{number + at}"} for at, item in enumerate(items)]
    state["output"] += items
    response = {"id": f"resp_{number}", "model": body["model"], "status": "completed", "output": items, "error": None}
    response |= {"usage": {"input_tokens": say.tokens[0], "output_tokens": say.tokens[1]}} if say.tokens else {}
    if say.finish in _INCOMPLETE:
        response |= {"status": "incomplete", "incomplete_details": {"reason": _INCOMPLETE[say.finish]}}
    if body.get("store", True):
        state[body.get("conversation") or response["id"]] = _conversation(body, state) + items
    if not body.get("stream"):
        return Raw(response)
    events = [{"type": "response.created", "response": {"id": response["id"], "output": [], "error": None}}]
    for at, item in enumerate(items):
        kind, whole = {
            "reasoning": ("reasoning_summary_text", say.reasoning),
            "message": ("output_text", say.text),
            "function_call": ("function_call_arguments", item.get("arguments")),
        }[item["type"]]
        begun = item | {key: "" for key in ("arguments", "encrypted_content") if key in item}
        events.append({"type": "response.output_item.added", "output_index": at, "item": begun})
        events += [
            {"type": f"response.{kind}.delta", "item_id": item["id"], "delta": piece} for piece in say.pieces(whole)
        ]
        events.append({"type": "response.output_item.done", "output_index": at, "item": item})
    events = events[:-2] if say.cut else [*events, {"type": f"response.{response['status']}", "response": response}]
    return Raw(sse(events, named=True), content_type="text/event-stream", broken=say.cut)
