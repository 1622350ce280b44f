"""What a person decides about a call that waits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from ferrule.tools.results import Result


@dataclass(frozen=True, slots=True)
class Approve:
    """Run the call, with these arguments in place of the model's if any are given."""

    arguments: Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Deny:
    """Do not run the call. The model is told the reason."""

    reason: str = ""


Decisions: TypeAlias = Mapping[str, Approve | Deny | Result]
