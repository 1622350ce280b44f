"""What a person decides about a call that waits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from ferrule.tools.results import Result


@dataclass(frozen=True, slots=True)
class Approve:
    """A decision to run a pending call. If `arguments` are given, they replace the model's.

    `by` is the name of whoever decided. A tool with `approvers` requires it.
    """

    arguments: Mapping[str, Any] | None = None
    by: str | None = None


@dataclass(frozen=True, slots=True)
class Deny:
    """A decision not to run a pending call, or a guardrail's refusal of a text. `by` names whoever decided."""

    reason: str = ""
    by: str | None = None


Decisions: TypeAlias = Mapping[str, Approve | Deny | Result]
