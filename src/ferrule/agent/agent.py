"""A model with tools."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

from ferrule.agent.chat import Chat, Setup
from ferrule.agent.decisions import Decisions
from ferrule.agent.driver import Instructions
from ferrule.agent.hooks import Watchers
from ferrule.agent.output import Output
from ferrule.agent.rules import Rules
from ferrule.agent.run import Run
from ferrule.agent.streams import AsyncEvents
from ferrule.errors import FerruleError
from ferrule.events import Event
from ferrule.limits import Budget, Limits
from ferrule.messages import Prompt
from ferrule.models.history import History, read_history
from ferrule.models.model import Model
from ferrule.tools.tool import Tool
from ferrule.tools.toolbox import Toolbox


class Agent:
    """Immutable, so one agent can serve many threads and tasks. Given several models, it falls back through them."""

    __slots__ = ("_setup",)

    def __init__(
        self,
        model: str | Model | Sequence[str | Model],
        tools: Iterable[Callable[..., Any]] | None = None,
        *,
        instructions: Instructions | None = None,
        output: Any = None,
        tool_choice: str | None = None,
        parallel_tool_calls: bool | None = None,
        max_steps: int = 20,
        budget: Budget | None = None,
        limits: Limits | None = None,
        hooks: object = None,
    ) -> None:
        listed: Sequence[Any] = model if isinstance(model, list | tuple) else [model]
        models = tuple(entry if isinstance(entry, Model) else Model(entry) for entry in listed)
        if not models:
            raise FerruleError("An agent needs at least one model.")
        if not isinstance(max_steps, int) or max_steps < 1:
            raise FerruleError(f"max_steps must be a whole number of at least 1, not {max_steps!r}.")
        if not isinstance(budget, Budget | None) or not isinstance(limits, Limits | None):
            raise FerruleError("budget= takes a Budget, such as Budget(tokens=50_000), and limits= takes a Limits.")
        bound = models[0].binding
        toolbox = Toolbox(bound.tools if tools is None else tools)
        tool_choice = tool_choice or (bound.tool_choice if tools is None else "auto")
        toolbox.require_choice(tool_choice)
        rules = Rules(
            toolbox,
            None if output in (None, str) else Output(output),
            tool_choice,
            bound.parallel_tool_calls if parallel_tool_calls is None else parallel_tool_calls,
            max_steps,
            budget or Budget(),
            limits or Limits(),
        )
        self._setup = Setup(models, instructions or "", Watchers(hooks), rules)

    def __repr__(self) -> str:
        return f"Agent({self.model.spec!r}, tools=[{', '.join(tool.name for tool in self.tools)}])"

    @property
    def model(self) -> Model:
        return self._setup.models[0]

    @property
    def tools(self) -> tuple[Tool[..., Any], ...]:
        return self._setup.rules.toolbox.tools

    def chat(self, *, context: Any = None, history: History | None = None) -> Chat:
        return Chat(self._setup, Run("", "done", messages=read_history(history or ())), context)

    def run(
        self, prompt: Prompt, *, history: History | None = None, context: Any = None, tool_choice: str | None = None
    ) -> Run:
        """The loop, to its end. It needs no event loop, and so also works inside one."""
        return self.chat(context=context, history=history).ask(prompt, tool_choice=tool_choice)

    async def arun(
        self, prompt: Prompt, *, history: History | None = None, context: Any = None, tool_choice: str | None = None
    ) -> Run:
        return await self.chat(context=context, history=history).aask(prompt, tool_choice=tool_choice)

    def stream(
        self, prompt: Prompt, *, history: History | None = None, context: Any = None, tool_choice: str | None = None
    ) -> Generator[Event | Run]:
        """Events, and last the `Run`. Leaving the loop cancels the run."""
        return self.chat(context=context, history=history).stream(prompt, tool_choice=tool_choice)

    def astream(
        self, prompt: Prompt, *, history: History | None = None, context: Any = None, tool_choice: str | None = None
    ) -> AsyncEvents:
        return self.chat(context=context, history=history).astream(prompt, tool_choice=tool_choice)

    def resume(self, run: Run, decisions: Decisions, *, context: Any = None) -> Run:
        """Go on from a pause. A run that was loaded from JSON needs its context again."""
        return self._paused(run, context).resume(decisions)

    async def aresume(self, run: Run, decisions: Decisions, *, context: Any = None) -> Run:
        return await self._paused(run, context).aresume(decisions)

    def _paused(self, run: Run, context: Any) -> Chat:
        return Chat(self._setup, run, run.context if context is None else context)
