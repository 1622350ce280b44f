"""A conversation to try, and what to expect of it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from ferrule.agent.agent import Agent
from ferrule.errors import FerruleError
from ferrule.models.model import Model
from ferrule.testing.faults import require_kinds
from ferrule.testing.mocks import declared_tools, mocked, require_names
from ferrule.testing.scenarios.checks import read_checks
from ferrule.testing.scenarios.outcome import Outcome
from ferrule.tools.settings import keyed
from ferrule.tools.tool import as_tool

_MODEL_OPTIONS = [name for name in inspect.signature(Model).parameters if name != "spec"]


class ScenarioError(FerruleError):
    """`path` leads to the part of the scenario that is at fault."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


class Scenario(BaseModel):
    """Takes the keys of a scenario file, and also models, an agent and functions as objects."""

    model_config = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True, frozen=True)

    name: str = "scenario"
    model: str | Model | None = None
    options: dict[str, Any] = {}
    use_real_llm: bool = True
    script: list[Any] | None = None
    system_prompt: str | None = None
    first_user_message: str = Field(pattern=r"\S")
    user_turns: list[str] = []
    interlocutor_prompt: str | None = None
    interlocutor_model: str | Model | None = None
    max_turns: PositiveInt | None = None
    agent: Agent | None = None
    tools: list[Callable[..., Any]] = []
    functions: Any = None
    mock_function_outputs: dict[str, Any] = {}
    context: Any = None
    approve: bool | None = None
    faults: bool | list[str] = False
    checks: list[Any] = []
    judge_model: str | Model | None = None

    def __init__(self, **fields: Any) -> None:
        given = {key: value for key, value in fields.items() if value is not None}
        for key in given:
            with _at(key):
                keyed({key: None}, list(Scenario.model_fields), "a scenario")
        given = keyed(given, list(Scenario.model_fields), "a scenario")
        with _at("options"):
            given["options"] = keyed(given.get("options"), _MODEL_OPTIONS, "options")
        written, given["checks"] = given.get("checks", []), []
        for number, entry in enumerate(written if isinstance(written, list | tuple) else [written]):
            with _at("checks", number):
                given["checks"] += read_checks(entry)
        try:
            super().__init__(**given)
        except ValidationError as error:
            first = error.errors()[0]
            complaint = (
                "is missing or empty" if first["loc"] == ("first_user_message",) else f"is wrong: {first['msg']}"
            )
            raise ScenarioError(f"The scenario's {first['loc'][0]} {complaint}.", first["loc"][0]) from None
        self._require_sense()

    def _require_sense(self) -> None:
        if self.agent and (self.tools or self.functions):
            raise ScenarioError("An agent has its own tools, so leave out tools and functions.", "agent")
        if self.user_turns and self.interlocutor_prompt:
            raise ScenarioError("Give either user_turns or an interlocutor_prompt, not both.", "user_turns")
        if self.turns > 1 and not (self.user_turns or self.interlocutor_prompt):
            raise ScenarioError("For more than one turn, add an interlocutor_prompt or user_turns.", "max_turns")
        with _at("faults"):
            require_kinds(self.faults if isinstance(self.faults, list) else ())
        with _at("functions"):
            declared = declared_tools(self.functions or [])
        real = self.agent.tools if self.agent else map(as_tool, self.tools)
        tools = {tool.name: tool for tool in (*real, *declared)}
        for name, output in self.mock_function_outputs.items():
            with _at("mock_function_outputs", name):
                require_names([name], list(tools))
                mocked(tools[name], output)

    @property
    def turns(self) -> int:
        return self.max_turns or 1 + len(self.user_turns)

    def run(self, model: str | Model | None = None) -> Outcome:
        """Hold the conversation and check it. A failure of the model or of a check is in the outcome, not raised."""
        from ferrule.testing.scenarios.simulation import simulate
        from ferrule.testing.scenarios.suite import on_model

        if isinstance(model, Model):
            return simulate(self.model_copy(update={"model": model, "options": {}}))
        return simulate(on_model(self, model, {}))

    @classmethod
    def from_chat(cls, chat: Any, tools: Iterable[Callable[..., Any]] = (), **fields: Any) -> Self:
        """A chat, a run or a list of messages, with its results as mocks and its calls as checks."""
        from ferrule.testing.scenarios.from_chat import scenario_fields

        return cls(**scenario_fields(chat, tools) | fields)

    def save(self, path: str | Path) -> None:
        """Write it as a YAML file."""
        from ferrule.testing.scenarios.from_chat import write_scenario

        write_scenario(self, Path(path))


@contextmanager
def _at(*path: str | int) -> Iterator[None]:
    try:
        yield
    except FerruleError as error:
        raise ScenarioError(str(error), *path) from None
