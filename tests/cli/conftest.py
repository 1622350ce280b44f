import os
import subprocess
import sys

import pytest


@pytest.fixture
def ferrule(tmp_path):
    """Runs the command in a folder of its own."""

    def ferrule(*arguments, input="", **variables):
        return subprocess.run(
            [sys.executable, "-m", "ferrule", *map(str, arguments)],
            input=input,
            capture_output=True,
            encoding="utf-8",
            cwd=tmp_path,
            env=os.environ | {"XDG_DATA_HOME": str(tmp_path / "data")} | variables,
            timeout=120,
        )

    return ferrule


@pytest.fixture
def at_server(server):
    return "--model", "compatible:scripted", "--base-url", f"{server.url}/v1"
