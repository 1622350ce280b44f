"""The example suite, through the command line and the pytest plugin."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ferrule.testing import load_scenarios
from tests.support.apis import APIS
from tests.support.script import Calls, failure

SUITE = Path(__file__).parents[2] / "examples" / "support"


def played(scenario):
    return [entry if isinstance(entry, str) else Calls(**entry) for entry in scenario.script]


@pytest.mark.parametrize("api", APIS)
def test_the_example_suite_passes_on_every_api(server, api):
    scenarios = load_scenarios(SUITE)
    assert len(scenarios) == 3
    for scenario in scenarios:
        server.play(*played(scenario))
        outcome = scenario.run(server.model(api))
        assert (outcome.status, outcome.scripted) == ("passed", False), outcome.explanation


@pytest.mark.serial
def test_the_example_suite_is_recorded_on_a_real_model_and_replayed_without_it(ferrule):
    if not (url := os.environ.get("FERRULE_TEST_LLAMACPP_URL")):
        pytest.skip("needs a real server with Granite at FERRULE_TEST_LLAMACPP_URL")
    command = "test", SUITE, "--model", "llamacpp:granite", "--json", "--jobs", 1
    live = ferrule(*command, "--base-url", url, "--record", "tapes")
    with socket.socket() as stopped:
        stopped.bind(("127.0.0.1", 0))
        replayed = ferrule(*command, "--base-url", f"http://127.0.0.1:{stopped.getsockname()[1]}", "--replay", "tapes")
    assert (live.returncode, replayed.returncode) == (0, 0), live.stdout + replayed.stdout
    first, second = (
        [cell["outcomes"][0]["messages"] for cell in json.loads(done.stdout)["results"]] for done in (live, replayed)
    )
    assert first == second


@pytest.mark.slow
def test_the_command_reports_rates_changes_and_files(server, ferrule, at_server, tmp_path):
    (tmp_path / "hi.yaml").write_text("name: <b>hi</b>\nfirst_user_message: Hi\nchecks: [{contains: hello}]")
    server.play(*["Hello"] * 4)
    baseline = ferrule("test", "hi.yaml", *at_server, "-m", "compatible:other", "--repeats", 2, "--json")
    assert (baseline.returncode, list(json.loads(baseline.stdout)["models"])) == (
        0,
        ["compatible:scripted", "compatible:other"],
    )
    (tmp_path / "before.json").write_text(baseline.stdout)

    server.play("Hello", "Hello", "<script>alert(1)</script>\x1b[2J", failure(400, "no"))
    reports = "--junit", "out/junit.xml", "--html", "out/report.html", "--baseline", "before.json"
    done = ferrule("test", ".", *at_server, "--repeats", 4, "--jobs", 1, *reports)
    assert done.returncode == 1
    assert "2 of 4 passed, 50% (95% interval 15% to 85%); pass^4 0%" in done.stdout
    assert "worse, from 100%" in done.stdout
    assert "\x1b" not in done.stdout
    suite = ElementTree.parse(tmp_path / "out/junit.xml").getroot()[0]
    assert [[child.tag for child in case] for case in suite] == [[], [], ["failure"], ["error"]]
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "k=2</small> 17%" in page
    assert not re.search("<script|<b>hi|https?://", page)


def test_the_command_runs_offline_with_faults(ferrule):
    done = ferrule("test", SUITE / "desk.scenario.yaml", "--offline", "--faults")
    assert "2 of 3 passed" in done.stdout, "recovering takes more steps than one scenario allows"
    assert "no real model took part" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["absent.yaml"], "Cannot read absent.yaml"),
        (["."], "no scenario files"),
        ([SUITE, SUITE, "--offline"], "Several scenarios are named"),
        ([SUITE, "--baseline", SUITE / "orders.csv"], "not a baseline"),
    ],
)
def test_a_mistake_gets_one_line(ferrule, arguments, advice):
    done = ferrule("test", *arguments)
    (line,) = done.stderr.strip().splitlines()
    assert (done.returncode, advice in line) == (1, True)


USERS_TESTS = """
import os
from ferrule import Agent, Model

def test_scripted(scripted_model):
    assert Agent(scripted_model(["Hi"])).run("Hello").text == "Hi"

def test_recorded(cassette):
    assert Model("compatible:x").generate("Hello").text == "Recorded."
"""


@pytest.mark.slow
def test_the_plugin_collects_scenarios_and_offers_fixtures(server, tmp_path):
    def run_pytest(*arguments):
        variables = os.environ | {"COMPATIBLE_BASE_URL": server.url}
        command = [sys.executable, "-m", "pytest", "-q", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True).stdout

    shutil.copytree(SUITE, tmp_path / "a")
    (tmp_path / "test_other.yaml").write_text("not: ours")
    (tmp_path / "test_own.py").write_text(USERS_TESTS)
    (tmp_path / "test_fails.yaml").write_text("use_real_llm: false\nfirst_user_message: Hi\nchecks: {contains: zebra}")
    server.play(*(entry for scenario in load_scenarios(SUITE) for entry in played(scenario)), "Recorded.")
    assert "1 failed, 5 passed" in run_pytest("--ferrule-model", "compatible:x", "--ferrule-record")
    replayed = run_pytest("--ferrule-model", "compatible:x")
    assert "1 failed, 5 passed" in replayed
    assert "contains: zebra" in replayed


def test_the_plugin_loads_nothing_heavy():
    code = "import sys, ferrule.testing.plugin; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pydantic", "httpx2", "yaml", "ferrule.agent"} & set(loaded)


@pytest.mark.slow
def test_a_stored_chat_becomes_a_scenario_at_the_command_line(server, ferrule, at_server, tmp_path):
    tools = "--tools", SUITE.parent / "tools.py", "--instructions", "Be brief."
    server.play(Calls("multiply", {"a": 6, "b": 7}), "42.")
    ferrule("run", "6 times 7?", "--chat", "sums", *tools, *at_server)
    assert ferrule("chats", "scenario", "sums", "sums.yaml", *tools).returncode == 0
    assert load_scenarios(tmp_path / "sums.yaml")[0].model == "compatible:scripted"
    assert ferrule("test", "sums.yaml", "--offline").returncode == 0

    server.play(Calls("multiply", {"a": 6, "b": 8}), "48.")
    changed = ferrule("test", "sums.yaml", "--base-url", server.url)
    assert (changed.returncode, "multiply(a=6, b=7) | multiply(a=6, b=8)" in changed.stdout) == (1, True)
    assert server.requests[0].body["messages"][0] == {"role": "system", "content": "Be brief."}
    for chat, file, advice in [("sums", "sums.yaml", "exists"), ("sums", "sums.json", ".yaml"), ("zz", "x.yaml", "zz")]:
        (line,) = ferrule("chats", "scenario", chat, file).stderr.splitlines()
        assert advice in line
