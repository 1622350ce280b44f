import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.script import Calls, Say

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(server, tmp_path):
    def example(name, *script, input=""):
        server.play(*script)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        variables = os.environ | {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "test-key", "PATH": path}
        command = [sys.executable, EXAMPLES / name, "openai:scripted", "Go"]
        return subprocess.check_output(command, input=input, encoding="utf-8", cwd=tmp_path, env=variables)

    return example


def test_the_calculator(example):
    assert "= 397.8\n" in example("calculator.py", Calls("calculator", {"expression": "0.17 * 2340"}), "Done")


@pytest.mark.slow
def test_the_specialists(example, server):
    script = Calls("mathematician", {"task": "2^40"}), Calls("calculator", {"expression": "2^40"}), "Large", "Done"
    assert f"mathematician called calculator: {2**40}\n" in example("specialists.py", *script)
    assert [each["function"]["name"] for each in server.requests[0].body["tools"]] == ["mathematician", "timekeeper"]


@pytest.mark.slow
def test_the_coding_agent(example, server, tmp_path):
    source = "import unittest\nclass Sums(unittest.TestCase):\n    def test_it(self): assert 1 + 1 == 33\n"
    (tmp_path / "test_sums.py").write_text(source)
    check = Calls("shell", {"command": "python -m unittest"})
    edit = Calls("edit_file", {"path": "test_sums.py", "old_text": "33", "new_text": "2"})
    example("coding_agent.py", check, edit, check, "Fixed", input="y\ny\n")
    before, _, after = server.requests[-1].results
    assert ("FAILED" in before, "\nOK" in after) == (True, True)


@pytest.mark.slow
def test_the_guide_sees_only_its_own_project(example, server):
    names = "get_workflow_state", "get_problem_spec", "get_world_model", "list_runs", "get_chat_history"
    example("guide.py", Say(calls=[Calls(name) for name in names]), "Done")
    for fact, result in zip(
        ("evaluation", "Eight vans", "06:00", "0.84", "toll"), server.requests[1].results, strict=True
    ):
        assert (fact in result, "Hidden" in result) == (True, False)
