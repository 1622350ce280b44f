"""An agent like another, for the tools that test and serve it."""

from copy import copy
from dataclasses import replace
from typing import Any

from ferrule.agent.agent import Agent


def varied(agent: Agent, **changes: Any) -> Agent:
    other = copy(agent)
    other._config = replace(agent._config, **changes)
    return other
