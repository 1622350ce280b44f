import json

from tests.support.apis import rules
from tests.support.script import ABSENT, Raw

SPEC, BASE, OPTIONS, ROUTE = "ollama:scripted", "", {"mode": "native"}, r"/api/chat"


def check(request, state):
    from ollama._types import ChatRequest, Options

    body = request.body
    assert body.keys() <= {*ChatRequest.model_fields, "truncate", "shift"}
    assert body["options"].keys() <= Options.model_fields.keys()
    assert "stream" in body, "the server streams unless it is told not to"
    assert '"$ref"' not in json.dumps(body.get("tools")), "references are dropped"
    ChatRequest.model_validate(body)
    rules.require_pairs(
        [
            ([call["id"] for call in m.get("tool_calls", ())], [m["tool_call_id"]] if m["role"] == "tool" else [])
            for m in body["messages"]
        ],
        r".+",
    )


def results(body):
    return [message["content"] for message in body["messages"] if message["role"] == "tool"]


def respond(say, request, state):
    calls = [
        {"function": {"name": call.name} | ({} if call.arguments is ABSENT else {"arguments": call.arguments})}
        | ({"id": call.id} if call.id else {})
        for call in say.calls
    ]
    end = {"done": True, "done_reason": "length" if say.finish == "length" else "stop"}
    end |= {"prompt_eval_count": say.tokens[0], "eval_count": say.tokens[1]} if say.tokens else {}
    if not request.body["stream"]:
        return Raw({"message": {"content": say.text, "thinking": say.reasoning, "tool_calls": calls}, **end})
    messages = [{"thinking": piece} for piece in say.pieces(say.reasoning)]
    messages += [{"content": piece} for piece in say.pieces(say.text)] + [{"tool_calls": [call]} for call in calls]
    body = "".join(json.dumps({"message": message, "done": False}, ensure_ascii=False) + "\n" for message in messages)
    if say.cut:
        return Raw(body[:-25], content_type="application/x-ndjson", broken=True)
    return Raw(body + json.dumps(end) + "\n", content_type="application/x-ndjson")
