"""The pytest switch that forbids real models, in a pytest run of its own."""

import os
import re
import subprocess
import sys

import pytest

from ferrule import Model
from ferrule.testing import Cassette

TESTS = """
import os, threading, pytest
from ferrule import Agent, Model, Reply
from ferrule.testing import Cassette, ScriptedModel

def real(spec="compatible:scripted"):
    return Model(spec, base_url=os.environ["ADDRESS"])

class Own:
    def respond(self, request):
        return Reply("Mine.")

def test_scripted():
    assert Agent([ScriptedModel(["Hi."]), real()]).run("Hi").text == "Hi."

def test_own_backend():
    assert Model("own:model", backend=Own()).generate("Hi").text == "Mine."

def test_replay():
    with Cassette("tape.json"):
        assert real().generate("Hi").text == "Recorded."

@pytest.mark.ferrule_online
def test_exempt():
    assert real().generate("Hi").text == "Live."

def test_refused_plainly():
    real().generate("Hi")

def test_refused_recording():
    with Cassette("other.json", record=True):
        real().generate("Hi")

def test_refused_probe():
    real("ollama:any").supports_tool_calling

def test_refused_weights():
    Model("local:./no-such-folder").generate("Hi")

def test_refused_fallback():
    Agent([real(), ScriptedModel(["Hi."])]).run("Hi")

def test_refused_specialist():
    Agent(ScriptedModel([{"name": "agent", "arguments": {"task": "Go"}}, "Done."]), [Agent(real()).as_tool()]).run("Hi")

def test_refused_thread():
    thread = threading.Thread(target=real().generate, args=["Hi"])
    thread.start()
    thread.join()
"""


@pytest.mark.slow
@pytest.mark.parametrize("switch", [["--ferrule-offline"], ["-o", "ferrule_offline=true"]])
def test_real_models_are_refused_and_nothing_else(server, tmp_path, switch):
    server.play("Recorded.", "Live.")
    with Cassette(tmp_path / "tape.json", record=True):
        Model("compatible:scripted", base_url=f"{server.url}/v1").generate("Hi")
    (tmp_path / "test_app.py").write_text(TESTS)
    said = subprocess.run(
        [sys.executable, "-m", "pytest", "--strict-markers", "--tb=short", *switch],
        cwd=tmp_path,
        env=os.environ | {"ADDRESS": f"{server.url}/v1"},
        capture_output=True,
        text=True,
    ).stdout
    assert "7 failed, 4 passed" in said, said
    failures = re.split(r"_+ test_refused_\w+ _+", said)[1:]
    assert ["@pytest.mark.ferrule_online" in failure for failure in failures] == [True] * 7
    assert len(server.requests) == 2
