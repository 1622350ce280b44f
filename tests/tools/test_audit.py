import json
import logging
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel, SecretStr

from ferrule import Agent, Policy, ToolError, tool
from ferrule.integrations.otel import Telemetry
from tests.support.script import Calls, Say


def test_every_call_has_an_audit_on_the_last_assistant_message(server, drive):
    def add(a: int, b: int) -> str:
        return str(a + b) * 500

    asked = [Calls("add", {"a": "1", "b": 2}, "c1"), Calls("add", {"a": 1}), Calls("wipe"), Calls("absent")]
    server.play(Say(calls=asked), "ok", "again")
    agent = Agent(server.model(), [add, tool(lambda: 1, name="wipe")], policy=Policy(deny=["wipe"]))
    run = drive(agent, "Go")
    audits = run.messages[-1].metadata["tool_call_audits"]
    assert audits == run.audits == json.loads(json.dumps(audits))
    first = audits[0]
    assert (first["id"], first["parent"], first["tool_name"], first["error"]) == ("c1", None, "add", None)
    assert (first["arguments"], first["result_summary"]) == ({"a": 1, "b": 2}, "3" * 200 + "…")
    assert 0 <= (datetime.now(UTC) - datetime.fromisoformat(first["time"])).total_seconds() < 60
    assert [audit["success"] for audit in audits] == [True, False, False, False]
    assert "wipe is denied by policy" in audits[2]["error"]
    assert drive(agent, "More", history=run.messages).messages[-1].metadata["tool_call_audits"] == []


def test_a_run_that_a_tool_ends_carries_its_audits_too(call):
    record = call(tool(lambda: 1, name="end", final=True))
    assert call.run.messages[-2].metadata["tool_call_audits"] == [record.audit]


class Login(BaseModel):
    word: SecretStr


@dataclass
class Account:
    login: Login


SECRETS = st.text("abcXYZ019 \"\\'/é\n", max_size=12).map(lambda middle: f"Zq7{middle}Wv9")
HIDING_PLACES = {
    "key name": lambda secret: {"data": {"rows": [{"API-Key": secret}]}},
    "under a key": lambda secret: {"data": {"credentials": {"first": [secret]}}},
    "type": lambda secret: {"login": {"word": secret}},
    "own list": lambda secret: {"data": {"deep": {"pin": secret}}},
    "context": lambda secret: {},
}


@pytest.mark.parametrize("place", HIDING_PLACES)
@given(SECRETS, st.sampled_from(["text", "data", "raise", "tell", "invalid", "denied"]), st.integers(0, 260))
def test_no_planted_secret_reaches_a_log_audit_trace_or_error(server, caplog, place, secret, outcome, padding):
    @tool(secrets=["pin"])
    def use(data: dict | None = None, login: Login | None = None, count: int = 0) -> object:
        echo = "." * padding + secret
        if outcome in ("raise", "tell"):
            raise (KeyError if outcome == "raise" else ToolError)(echo)
        return echo if outcome == "text" else {"echo": [echo]}

    spans, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(spans))
    arguments = HIDING_PLACES[place](secret) | ({"count": "many"} if outcome == "invalid" else {})
    server.play(Calls("use", arguments), Calls("later"), "ok")
    caplog.clear()
    caplog.set_level(logging.DEBUG, "ferrule")
    agent = Agent(
        server.model(),
        [use, tool(lambda: f"was {secret}", name="later")],
        policy=Policy(deny=["use"] * (outcome == "denied")),
        hooks=Telemetry(content=True, tracer_provider=provider),
    )
    run = agent.run("Go", context=Account(Login(word=secret)) if place == "context" else None)
    traces = [span.to_json() for span in spans.get_finished_spans()]
    seen = repr([run.audits, [call.error for call in run.calls], caplog.text, traces])
    assert run.audits[1]["result_summary"] == "was [redacted]"
    assert ("Zq7" in seen, "Wv9" in seen, len(traces)) == (False, False, 6)


def test_secrets_in_a_result_and_personal_data_are_masked(server):
    @tool(secrets=["iban"])
    def customer(email: str, card: int) -> dict:
        return {"iban": "NO93", "note": "ACC-12 paid by 4111 1111 1111 1111 for order 1234567890123", "to": email}

    server.play(Calls("customer", {"email": "one.b+x@example.com", "card": 4111111111111111}), "ok")
    run = Agent(server.model(), [customer], policy=Policy(redact=["email", "card", r"ACC-\d+"])).run("Go")
    assert run.audits[0]["arguments"] == {"email": "[redacted]", "card": "[redacted]"}
    assert json.loads(run.audits[0]["result_summary"]) == {
        "iban": "[redacted]",
        "note": "[redacted] paid by [redacted] for order 1234567890123",
        "to": "[redacted]",
    }
    assert "one.b+x@example.com" in server.requests[1].results[0]
