"""A model with tools."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from ferrule.agent.approvals import Decisions, bound_to
from ferrule.agent.chat import Chat
from ferrule.agent.config import AgentConfig, Instructions
from ferrule.agent.hooks import HookSet
from ferrule.agent.output import Output
from ferrule.agent.rules import Rules
from ferrule.agent.streams import AsyncEvents
from ferrule.agent.subagents import Specialist, task_function
from ferrule.errors import FerruleError
from ferrule.events import Event
from ferrule.limits import Budget, Limits
from ferrule.messages import Prompt
from ferrule.models.history import History, read_history
from ferrule.models.model import Model
from ferrule.run import Run
from ferrule.tools.policy import Policy
from ferrule.tools.provider import ToolProvider, Tools
from ferrule.tools.tool import Options, Tool, tool

if TYPE_CHECKING:
    from ferrule.store.store import Store


class Agent:
    """Immutable, so one agent can serve many threads and tasks. Given several models, it falls back through them."""

    __slots__ = ("_setup",)

    def __init__(
        self,
        model: str | Model | Sequence[str | Model],
        tools: Tools | None = None,
        *,
        name: str = "agent",
        instructions: Instructions | None = None,
        output: Any = None,
        tool_choice: str | None = None,
        parallel_tool_calls: bool | None = None,
        max_steps: int = 20,
        budget: Budget | float | None = None,
        limits: Limits | None = None,
        policy: Policy | None = None,
        store: Store | str | os.PathLike[str] | None = None,
        context_factory: Callable[[Chat], Any] | None = None,
        hooks: object = None,
    ) -> None:
        listed: Sequence[Any] = model if isinstance(model, list | tuple) else [model]
        models = tuple(entry if isinstance(entry, Model) else Model(entry) for entry in listed)
        if not models:
            raise FerruleError("An agent needs at least one model.")
        if not isinstance(max_steps, int) or max_steps < 1:
            raise FerruleError(f"max_steps must be a whole number of at least 1, not {max_steps!r}.")
        if not (isinstance(instructions, str | None) or callable(instructions)):
            raise FerruleError("instructions= takes text, or a function from the run's context to text.")
        budget = Budget(cost=budget) if isinstance(budget, int | float) else budget
        if not isinstance(budget, Budget | None) or not isinstance(limits, Limits | None):
            raise FerruleError("budget= takes a Budget or US dollars, and limits= takes a Limits.")
        bound = models[0].binding
        tool_provider = ToolProvider(bound.tools if tools is None else tools, policy)
        tool_choice = tool_choice or (bound.tool_choice if tools is None else "auto")
        if not tool_provider.varies:
            tool_provider.fixed.require_choice(tool_choice)
        rules = Rules(
            tool_provider.fixed,
            None if output in (None, str) else Output(output),
            tool_choice,
            bound.parallel_tool_calls if parallel_tool_calls is None else parallel_tool_calls,
            max_steps,
            budget or Budget(),
            limits or Limits(),
        )
        hooks = HookSet(hooks)
        self._config = AgentConfig(
            name, models, instructions or "", hooks, rules, tool_provider, _opened(store), context_factory
        )

    def __repr__(self) -> str:
        return f"Agent({self.model.spec!r}, tools=[{', '.join(each.name for each in self.tools)}])"

    @property
    def model(self) -> Model:
        return self._config.models[0]

    @property
    def tools(self) -> tuple[Tool[..., Any], ...]:
        return self._config.tool_provider.tools

    @property
    def name(self) -> str:
        return self._config.name

    @property
    def store(self) -> Store | None:
        return self._config.store

    def as_tool(
        self, name: str | None = None, description: str | None = None, **options: Unpack[Options]
    ) -> Tool[..., Any]:
        """This agent as a specialist. Its own limits and its lead's budget hold, so it has no time-out."""
        name, instructions = name or self.name, self._config.instructions
        if description is None:
            description = f"Hands a task to {name}. {instructions[:300] if isinstance(instructions, str) else ''}"
        options.setdefault("timeout", None)
        # So that whoever shows the lead's calls also masks those that are made beneath them.
        inner_secrets = tuple(self._config.tool_provider.fixed.secret_keys)
        made = tool(task_function(), name=name, description=description.strip(), **options)
        return made.derive(runner=Specialist(self._config), secrets=(*made.secrets, *inner_secrets))

    def chat(
        self, id: str | None = None, *, context: Any = None, history: History | None = None, owner: str | None = None
    ) -> Chat:
        """With a store, the chat of that id, which is new if there is none. With `owner`, it must be theirs."""
        return Chat(self._config, Run("", "done", messages=read_history(history or ())), context, id, owner)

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
        return self._paused(run, context).resume(bound_to(run, decisions))

    async def aresume(self, run: Run, decisions: Decisions, *, context: Any = None) -> Run:
        return await self._paused(run, context).aresume(bound_to(run, decisions))

    def _paused(self, run: Run, context: Any) -> Chat:
        if context is None and not self._config.context_factory:
            context = run.context
        if self.store is None:
            return Chat(self._config, run, context, run.chat_id or None)
        # The journal decides, so that a run which is resumed twice runs its calls once.
        return self.chat(run.chat_id or None, context=context)


def _opened(store: Store | str | os.PathLike[str] | None) -> Store | None:
    if store is None:
        return None
    from ferrule.store.store import Store

    return store if isinstance(store, Store) else Store(store)
