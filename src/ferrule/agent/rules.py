"""What an agent's runs go by."""

from dataclasses import dataclass

from ferrule.agent.output import Output
from ferrule.limits import Budget, Limits
from ferrule.tools.toolbox import Toolbox


@dataclass(frozen=True, slots=True)
class Rules:
    toolbox: Toolbox
    output: Output | None
    tool_choice: str
    parallel_tool_calls: bool | None
    max_steps: int
    budget: Budget
    limits: Limits
