"""Only what will still be true tomorrow changes how a model is asked."""

import pytest

from ferrule import Agent, ProviderError
from tests.support.script import Raw, failure

CALL = '<tool_call>{"name": "ping", "arguments": {}}</tool_call>'


def ping() -> str:
    return "pong"


@pytest.mark.parametrize(
    ("status", "said", "lasts"),
    [
        (503, "Function calling is not available at the moment", False),
        (503, "Function calling is not supported", False),
        (502, "tools are not available", False),
        (500, "tools are not available", False),
        (400, "Tool use is temporarily not available. Try again later.", False),
        (400, "This model does not support tools", True),
        (404, "No endpoints found that support tool use", True),
        (500, "tools param requires --jinja flag", True),
    ],
)
def test_only_a_lasting_refusal_changes_the_mode(server, status, said, lasts):
    agent = Agent(server.model(mode="auto"), [ping])
    server.play(failure(status, said), "ok", "ok")
    if not lasts:
        with pytest.raises(ProviderError):
            agent.run("Go")
    agent.run("Go")
    assert ("tools" not in server.requests[-1].body) == lasts


def test_a_passing_failure_does_not_drop_a_setting(server):
    model = server.model(temperature=0.5)
    server.play(failure(503, "temperature is not supported by this replica"), "ok")
    with pytest.raises(ProviderError):
        model.generate("Go")
    model.generate("Go")
    assert server.requests[-1].body["temperature"] == 0.5


def test_a_server_that_is_still_loading_is_asked_again_what_it_can_do(server):
    model = server.model(spec="llamacpp:small", mode="auto")
    server.routes["/props"] = failure(503, "Loading model")
    assert model.supports_tool_calling
    server.routes["/props"] = Raw({"chat_template_caps": {"supports_tools": False}})
    assert not model.supports_tool_calling


@pytest.mark.parametrize("lead_in", ["For example:\n", "```python\n"])
def test_a_quoted_call_that_ends_the_reply_goes_back_to_the_model(server, drive, lead_in):
    server.play(lead_in + CALL, CALL, "ok")
    run = drive(Agent(server.model(mode="prompted"), [ping]), "Go")
    assert [call.result for call in run.calls] == [None, "pong"]
    assert "make it again with no words before it" in run.calls[0].error


@pytest.mark.parametrize("text", [f"For example, {CALL} would ping.", f"Write `{CALL}`"])
def test_any_other_quoted_call_is_logged_and_noted(server, drive, caplog, text):
    server.play(text)
    run = drive(Agent(server.model(mode="prompted"), [ping]), "Go")
    assert (run.text, run.calls) == (text, [])
    assert run.messages[-1].metadata["api_metadata"]["quoted_calls"] == ["ping"]
    assert "'ping' in the reply was read as a quotation" in caplog.text
