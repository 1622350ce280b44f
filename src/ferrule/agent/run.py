"""The account of one run."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from ferrule.errors import FerruleError
from ferrule.messages import CallRecord, Message
from ferrule.models.history import adapter_for
from ferrule.tools.results import as_data
from ferrule.usage import Usage

Status: TypeAlias = Literal["done", "paused", "limit", "refused", "cancelled"]

FORMAT_VERSION = 1


@dataclass(slots=True)
class Progress:
    """What a run has used up. A resumed run goes on from here, so a pause resets no limit."""

    steps: int = 0
    tokens: int = 0
    seconds: float = 0
    has_called: bool = False
    corrections: int = 0  # Replies in a row that had to be sent back whole.
    stale_steps: int = 0  # Steps in a row that only repeated earlier calls, with their earlier results.
    outcomes: set[str] = field(default_factory=set)  # Digests of each call with its result.


@dataclass(frozen=True, slots=True)
class Run:
    """`messages` is the whole conversation; `calls` and `usage` are this run's own."""

    text: str
    status: Status
    reason: str | None = None
    output: Any = None
    calls: list[CallRecord] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    messages: list[Message] = field(default_factory=list, repr=False)
    unfinished: list[CallRecord] = field(default_factory=list, repr=False)  # The pending calls, and those behind them.
    progress: Progress = field(default_factory=Progress, repr=False)
    context: Any = field(default=None, repr=False, compare=False)  # Never saved.

    @property
    def pending(self) -> list[CallRecord]:
        """The calls that wait for a decision."""
        return [call for call in self.unfinished if call.state in ("needs_approval", "needs_result")]

    @property
    def steps(self) -> int:
        return self.progress.steps

    def to_json(self) -> str:
        """Results and output are saved as JSON-like data. The text holds real arguments, so keep it private."""
        calls = [replace(call, result=as_data(call.result), display=as_data(call.display)) for call in self.calls]
        plain = replace(self, output=as_data(self.output), calls=calls)
        fields = adapter_for(Run).dump_python(plain, exclude={"context"})
        return json.dumps({"version": FORMAT_VERSION, **fields}, default=_as_json)

    @classmethod
    def from_json(cls, text: str | bytes) -> Run:
        try:
            fields = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
            if (version := fields["version"]) > FORMAT_VERSION:
                raise FerruleError(f"This run was saved by a newer Ferrule (format {version}). Upgrade to open it.")
            whole = json.dumps(fields, ensure_ascii=False).encode(errors="replace")
            run: Run = adapter_for(Run).validate_json(whole)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise FerruleError("This is not a saved run. Pass the whole text that Run.to_json() gave.") from error
        return run


def _as_json(value: Any) -> Any:
    from base64 import urlsafe_b64encode

    return urlsafe_b64encode(value).decode() if isinstance(value, bytes) else sorted(value)
