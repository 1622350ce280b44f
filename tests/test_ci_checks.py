"""The checks in `.ci` fail on what they are there to catch, and on nothing else."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

CI = Path(__file__).parents[1] / ".ci"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


LIBRARY = """
from dataclasses import dataclass
from typing import TypedDict, Unpack

STEPS = 20

class Options(TypedDict, total=False):
    timeout: float

class FerruleError(Exception): ...
class ToolError(FerruleError): ...

@dataclass
class Reply:
    text: str = ""

class Agent:
    def __init__(self, model, tools=None, *, max_steps=STEPS): ...
    def run(self, prompt, stream=False): ...
    def respond(self, request): ...

def tool(function, **options: Unpack[Options]): ...
"""
EXPORTS = """
from ferrule.core import Agent, FerruleError, Reply, ToolError, tool
__all__ = ["Agent", "FerruleError", "Reply", "ToolError", "tool"]
"""
RELEASED = {
    "README.md": "It will respond.\n\n```python\nAgent('m').run('Hi').text\n```\n",
    "src/ferrule/__init__.py": EXPORTS,
    "src/ferrule/core.py": LIBRARY,
    "src/ferrule/integrations/__init__.py": "",
    "src/ferrule/integrations/otel.py": "__all__ = ['Telemetry']\nclass Telemetry: ...",
}


@pytest.fixture
def breaks_after(tmp_path):
    """What the API check says once `old` is replaced with `new` in every file and file name."""
    pytest.importorskip("griffe", reason="needs the lint extra")
    breaks = runpy.run_path(str(CI / "check-api"))["breaks"]

    def breaks_after(old, new):
        changed = {name.replace(old, new): text.replace(old, new) for name, text in RELEASED.items()}
        assert changed != RELEASED
        return breaks(write(tmp_path / "released", RELEASED), write(tmp_path / "current", changed))

    return breaks_after


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (', "tool"]', "]", "ferrule.tool: Public object was removed"),
        ("def tool", "def make_tool", "ferrule.tool: Public object was removed"),
        ("otel", "tracing", "ferrule.integrations.otel.Telemetry: Public object was removed"),
        ("def run", "def go", "ferrule.Agent.run: Public object was removed"),
        (", stream=False", "", "ferrule.Agent.run: Parameter was removed: stream"),
        ("tools=", "functions=", "ferrule.Agent.__init__: Parameter was removed: tools"),
        ("timeout", "seconds", "ferrule.tool: Parameter was removed: timeout"),
        ("*, ", "*, name, ", "ferrule.Agent.__init__: Parameter was added as required: name"),
        ("    text:", "    id: str\n    text:", "ferrule.Reply.__init__: Parameter was added as required: id"),
        ("=False", "=True", "ferrule.Agent.run: Parameter default was changed: stream (False -> True)"),
        ("= 20", "= 10", "ferrule.Agent.__init__: Parameter default was changed: max_steps (20 -> 10)"),
        ("def run", "async def run", "ferrule.Agent.run: Changed between def and async def"),
        ("(FerruleError)", "(Exception)", "ferrule.ToolError: No longer a subclass of ferrule.FerruleError"),
    ],
)
def test_a_break_of_the_api_is_named(breaks_after, old, new, said):
    assert said in breaks_after(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("core", "moved"),
        ("STEPS", "DEFAULT_STEPS"),
        ("respond", "answer"),
        ("*, ", "*, middleware=(), "),
        ("**options: Unpack[Options]", "*, timeout=None"),
    ],
)
def test_a_move_an_addition_or_an_internal_change_is_no_break(breaks_after, old, new):
    assert breaks_after(old, new) == []


SOUND = {
    "src/ferrule/__init__.py": "from ferrule.agent import Agent\n__all__ = ['Agent']",
    "src/ferrule/agent/__init__.py": "from ferrule.agent.core import Agent",
    "src/ferrule/agent/core.py": "import ferrule.tools.tool\n_LIMIT = 1\nclass Agent:\n def f(self): self._setup = 1",
    "src/ferrule/agent/chat.py": "from .core import _LIMIT\nagent._setup, row._asdict(), os._exit, agent.__dict__",
    "src/ferrule/tools/__init__.py": "",
    "src/ferrule/tools/tool.py": "class Tool(Base):\n def _hook(self): super()._hook()",
    "examples/fine.py": "from ferrule import Agent",
}


def check_structure(root, files):
    pytest.importorskip("grimp", reason="needs the lint extra")
    command = [sys.executable, CI / "check-structure", write(root, SOUND | files)]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_sound_structure_passes(tmp_path):
    done = check_structure(tmp_path, {})
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_fault_of_structure_gets_one_line(tmp_path):
    faults = {
        "src/ferrule/tools/a.py": "def later():\n from ferrule.tools import b",
        "src/ferrule/tools/b.py": "if TYPE_CHECKING:\n from ferrule.tools.a import later",
        "src/ferrule/tools/c.py": "from ..agent.core import _LIMIT\nfrom json import _default_encoder",
        "src/ferrule/tools/d.py": "agent._setup = 2\ngetattr(agent, '_setup')\nclient._transport",
        "examples/bad.py": "from ferrule.agent import Agent\nfrom ferrule import tools\nAgent()._setup",
    }
    done = check_structure(tmp_path, faults)
    assert done.returncode == 1
    assert done.stdout.splitlines() == [
        "import circle: ferrule.tools.a -> ferrule.tools.b -> ferrule.tools.a",
        "src/ferrule/tools/c.py:1: imports the private ferrule.agent.core._LIMIT",
        "src/ferrule/tools/c.py:2: imports the private json._default_encoder",
        "src/ferrule/tools/d.py:1: uses agent._setup, which ferrule.tools does not define",
        "src/ferrule/tools/d.py:2: uses agent._setup, which ferrule.tools does not define",
        "src/ferrule/tools/d.py:3: uses client._transport, which ferrule.tools does not define",
        "examples/bad.py:1: imports ferrule.agent.Agent, which is not public",
        "examples/bad.py:2: imports ferrule.tools, which is not public",
        "examples/bad.py:3: uses Agent()._setup, which the example does not define",
    ]
