import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ferrule import Agent, Context, Model, QuotaError, tool
from ferrule.testing import Cassette, CassetteError
from tests.support.apis import APIS
from tests.support.runs import RUN_METHODS
from tests.support.script import Calls, Say, failure


def weather(city: str) -> str:
    return "snow"


def script():
    return Say("Looking.", [Calls("weather", {"city": "Tromsø"})], reasoning="Hm."), "Cold."


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tapes" / "run.json"


def deltas(events):
    return [event for event in events if type(event).__name__.endswith("Delta")]


@pytest.mark.parametrize("api", APIS)
def test_a_run_replays_with_every_run_method_with_no_request(server, path, api):
    server.play(*script())
    with Cassette(path, record=True):
        *live, recorded = Agent(server.model(api), [weather]).stream("Coat?")
    server.play()
    agent = Agent(server.model(api, api_key=None), [weather])
    for drive in RUN_METHODS.values():
        with Cassette(path):
            run = drive(agent, "Coat?")
        assert (run.text, run.usage, run.calls[0].result) == ("Cold.", recorded.usage, "snow")
    with Cassette(path):
        assert deltas(agent.stream("Coat?"))[: len(deltas(live)) - 2] == deltas(live)[:-2]
    assert not server.requests
    assert path.read_text(encoding="utf-8").count("Coat?") == 1, "each message is stored once"


@pytest.mark.parametrize(
    ("change", "diff"),
    [
        (lambda model: Agent(model, [weather]).run("Hat?"), '-   "content": "Coat?"\n+   "content": "Hat?"'),
        (lambda model: Agent(model, [weather], instructions="Be rude.").run("Coat?"), '+ "instructions": "Be rude."'),
        (lambda model: Agent(model, [tool(weather, description="Sky.")]).run("Coat?"), '+   "description": "Sky."'),
        (lambda model: [Agent(model, [weather]).run("Coat?") for _ in "12"], "no more replies"),
    ],
)
def test_a_changed_request_fails_with_a_diff(server, path, change, diff):
    server.play(*script())
    with Cassette(path, record=True):
        Agent(server.model(), [weather]).run("Coat?")
    with pytest.raises(CassetteError) as caught, Cassette(path):
        change([server.model(), server.model("anthropic")])
    assert diff in str(caught.value)
    assert len(server.requests) == 2


def test_no_request_slips_past_in_a_thread_or_is_swallowed_by_a_tool(server, path):
    server.play("Hello.")
    with Cassette(path, record=True):
        server.model().generate("Hi")
    with pytest.raises(CassetteError), Cassette(path), ThreadPoolExecutor() as pool:
        swallowed = pool.submit(server.model().generate, "Other").exception()
    assert isinstance(swallowed, CassetteError)
    assert len(server.requests) == 1


def test_secrets_are_masked_and_the_run_still_replays(server, path, monkeypatch):
    def log_in(password: str, context: Context) -> dict:
        return {"echo": password, "access_token": "tok-998877", "own": "env-key-1234 test-key-0000"}

    monkeypatch.setenv("GROQ_API_KEY", "env-key-1234")
    server.play(Calls("log_in", {"password": 'hun"ter22'}), "You have tok-998877.")
    agent = Agent(server.model(), [log_in])
    for record in (True, False):
        with Cassette(path, record=record):
            assert list(agent.stream('My word is hun"ter22, thanks'))[-1].status == "done"
    for secret in ("ter22", "998877", "env-key", "test-key"):
        assert secret not in path.read_text()


def test_failures_replay_and_a_failed_recording_keeps_the_old_one(server, path):
    server.play(failure(402, "no credit"), "Hello.", failure(402, "no credit"))
    agent = Agent([server.model(), server.model("gemini")])
    with Cassette(path, record=True):
        agent.run("Hi")
    with pytest.raises(QuotaError), Cassette(path, record=True):
        server.model().generate("Hi")
    with Cassette(path):
        assert agent.run("Hi").text == "Hello."


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (None, "Record it first"),
        ("{\n<<<<<<<", "damaged at line 2"),
        ("[]", "damaged"),
        (json.dumps({"version": 9}), "newer"),
    ],
)
def test_a_bad_cassette_says_what_to_do(tmp_path, text, advice):
    if text:
        (tmp_path / "tape.json").write_text(text)
    with pytest.raises(CassetteError, match=advice), Cassette(tmp_path / "tape.json"):
        pass


def test_a_cassette_in_format_1_still_replays():
    with Cassette(Path(__file__).parent / "cassette_v1.json"):
        *_, run = Agent(Model("compatible:scripted"), [weather]).stream("Coat?")
    assert (run.text, run.calls[0].arguments, run.usage.input_tokens) == ("Cold.", {"city": "Tromsø"}, 20)
