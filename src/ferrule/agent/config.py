"""An agent, as its runs need it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ferrule.agent.hooks import HookSet
from ferrule.agent.rules import Rules
from ferrule.models.model import Model
from ferrule.tools.provider import ToolProvider

if TYPE_CHECKING:
    from ferrule.store.store import Store

Instructions = str | Callable[[Any], Any]


@dataclass(frozen=True, slots=True, eq=False)
class AgentConfig:
    name: str
    models: Sequence[Model]
    instructions: Instructions
    hooks: HookSet
    rules: Rules
    tool_provider: ToolProvider
    store: Store | None
    context_factory: Callable[[Any], Any] | None
