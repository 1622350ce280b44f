"""What a person decides about a call that waits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from ferrule.tools.results import Result


@dataclass(frozen=True, slots=True)
class Approve:
    """A decision to run a pending call. If `arguments` are given, they replace the model's."""

    arguments: Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Deny:
    """A decision not to run a pending call. The model is told the reason."""

    reason: str = ""


Decisions: TypeAlias = Mapping[str, Approve | Deny | Result]
