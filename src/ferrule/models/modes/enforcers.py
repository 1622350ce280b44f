"""How each backend is told to enforce a reply's rules."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ferrule.models.dialects.rules import Rules
from ferrule.models.dialects.table import Dialect


@dataclass(frozen=True, slots=True)
class Enforcer:
    fields: Callable[[Rules], dict[str, Any]]
    preferred: bool = False  # Even to a trained model's native calls.
    takes_tools: bool = False  # Its template can show the tools while the grammar applies.
    dialect: Dialect | None = None  # The only format that it can enforce.


_IN_PROCESS = Enforcer(lambda rules: {"rules": rules}, preferred=True, takes_tools=True)

ENFORCERS = {
    "local": _IN_PROCESS,
    "mlx": _IN_PROCESS,
}
