"""What a middleware is told of a run as it begins."""

from __future__ import annotations

import sys
from typing import Any

from ferrule.agent.state import RunState


class RunInfo:
    """The facts about a run that a middleware's `for_run` method is given as the run begins.

    It has the run's `id`, its `chat_id`, the `agent`'s name, the agent's `model`, and the run's `context`.
    """

    def __init__(self, state: RunState, context: Any) -> None:
        self.id, self.chat_id, self.context = state.id, state.chat_id, context
        self.agent, self.model = state.config.name, state.config.models[0]
        self._state = state

    def redact(self, value: Any, longest: int = sys.maxsize) -> Any:
        """A copy of text or JSON data with this run's secrets masked, and each text cut to `longest` characters."""
        redactor, keys = self._state.redactor, self._state.toolbox.secret_keys
        redactor.learn(value, keys)
        return redactor.data(value, keys, longest)

    def has_tool(self, name: str) -> bool:
        """Whether the agent has a tool of this name, even a denied one. False for a name that the model made up."""
        return self._state.toolbox.knows(name)
