"""An agent, as its runs need it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ferrule.agent.hooks import HookSet
from ferrule.agent.output import Output
from ferrule.limits import Budget, Limits
from ferrule.models.model import Model
from ferrule.tools.provider import ToolProvider

if TYPE_CHECKING:
    from ferrule.store.store import Store

Instructions = str | Callable[[Any], Any]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class AgentConfig:
    name: str
    models: Sequence[Model]
    tool_provider: ToolProvider
    instructions: Instructions
    output: Output | None
    tool_choice: str
    parallel_tool_calls: bool | None
    max_steps: int
    budget: Budget
    limits: Limits
    store: Store | None
    context_factory: Callable[[Any], Any] | None
    hooks: HookSet
    middleware: tuple[object, ...]
