import pytest

from ferrule import Agent
from tests.support.script import Calls


@pytest.fixture
def call(server):
    """Has a model call one tool, and gives the record of that call."""

    def call(function, arguments=None, *others, **options):
        agent = Agent(server.model(), [function, *others])
        server.play(Calls(agent.tools[0].name, arguments or {}), "ok")
        call.run = agent.run("Go", **options)
        return call.run.calls[-1]

    return call
