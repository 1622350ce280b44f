from tests.support.apis import rules
from tests.support.script import ABSENT, Raw, sse
from tests.support.sdk_types import require_type

SPEC, BASE, ROUTE = "openai:gpt-4.1", "/v1", r"/threads|/assistants"
OPTIONS = {"api": "assistants", "mode": "native", "extra": {"assistant_id": "asst_1"}}


def aside(request, state):
    """Answers the requests that are no step of the script: making an assistant, polling, and listing messages."""
    if request.path.endswith("/assistants"):
        state["assistants"] = state.get("assistants", 0) + 1
        return Raw({"object": "assistant", "id": "asst_made"})
    if request.method == "GET" and "run" in state:
        return Raw({"object": "list", "data": state["messages"]} if "/messages" in request.path else state["run"])
    return None


def check(request, state):
    from openai.types.beta import thread_create_and_run_params as first
    from openai.types.beta.threads import run_create_params as later
    from openai.types.beta.threads import run_submit_tool_outputs_params as submit

    body, streaming = request.body, "Streaming" if request.body.get("stream") else "NonStreaming"
    waiting = state.get("waiting", [])
    assert request.headers["openai-beta"] == "assistants=v2"
    if request.path.endswith("/submit_tool_outputs"):
        require_type(body | {"thread_id": "in the path"}, getattr(submit, f"RunSubmitToolOutputsParams{streaming}"))
        assert "run" not in state or [output["tool_call_id"] for output in body["tool_outputs"]] == waiting
    elif request.path.endswith("/threads/runs"):
        require_type(body, getattr(first, f"ThreadCreateAndRunParams{streaming}"))
    else:
        require_type(body, getattr(later, f"RunCreateParams{streaming}"))
        assert not waiting, "the thread already has an active run"
    for message in _messages(body):
        assert message["content"], "a message cannot be empty"
    for tool in body.get("tools", ()):
        rules.require_names([tool["function"]["name"]])
        rules.require_object_root(tool["function"]["parameters"])
        if tool["function"].get("strict"):
            rules.require_openai_strict(tool["function"]["parameters"])


def _messages(body):
    return body.get("thread", {}).get("messages", []) + body.get("additional_messages", [])


def results(body):
    told = [message["content"] for message in _messages(body) if message["content"].startswith("Result of ")]
    return [text.partition(": ")[2] for text in told] + [output["output"] for output in body.get("tool_outputs", ())]


def respond(say, request, state):
    state["runs"] = number = state.get("runs", 0) + 1
    # This API names its calls itself, so their ids are always there and always distinct.
    calls = [
        {
            "id": f"call_{number}_{at}",
            "function": {"name": call.name, "arguments": "" if call.arguments is ABSENT else call.text},
        }
        for at, call in enumerate(say.calls)
    ]
    status = "incomplete" if say.finish == "length" else "requires_action" if calls else "completed"
    queued = {"object": "thread.run", "id": f"run_{number}", "thread_id": "thread_1", "status": "queued"}
    run = queued | {"status": status, "required_action": {"submit_tool_outputs": {"tool_calls": calls}}}
    run |= {"usage": {"prompt_tokens": say.tokens[0], "completion_tokens": say.tokens[1]}} if say.tokens else {}
    answer = {"role": "assistant", "run_id": run["id"], "content": [{"type": "text", "text": {"value": say.text}}]}
    state.update(run=run, messages=[answer], waiting=[call["id"] for call in calls])
    if not request.body.get("stream"):
        return Raw(queued if state.get("slow") else run)
    deltas = [
        {"object": "thread.message.delta", "delta": {"content": [{"text": {"value": piece}}]}}
        for piece in say.pieces(say.text)
    ]
    body = sse([queued, *deltas, run])
    return Raw(
        body[:-20] if say.cut else body + b"event: done\ndata: [DONE]\n\n",
        content_type="text/event-stream",
        broken=say.cut,
    )
