"""A reply as it is being put together, whatever it is decoded from."""

from dataclasses import dataclass, field
from typing import Any

from ferrule.events import ArgumentDelta, Delta, ReasoningDelta, TextDelta
from ferrule.limits import Limits
from ferrule.messages import FinishReason, Native, Reply, ToolCall
from ferrule.tools.reading import UnreadableError, read_arguments
from ferrule.usage import Charge, Usage

_CUT_OFF = {
    "length": "the arguments were cut off by the token limit. Call again with shorter arguments, or in smaller parts.",
    "interrupted": "the connection broke while the arguments were being written. Make the call again.",
}
_DISCARDED = {
    "malformed": "the provider found this call malformed. Check it against the tool's parameters and call again.",
    "refusal": "the provider stopped this reply.",
}


@dataclass(slots=True)
class DraftCall:
    index: int
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    value: Any = None  # The arguments, where they come as data and not as text.
    closed: bool = False  # Its end was seen, so a later cut cannot have touched it.
    problem: str | None = None
    repairs: tuple[str, ...] = ()


class Draft:
    def __init__(self) -> None:
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[DraftCall] = []
        self.finish: FinishReason | None = None
        self.tokens: dict[str, int] = {}  # By the names of `Usage`.
        self.reported_cost: float | None = None
        self.metadata: dict[str, Any] = {}
        self.native: dict[str, Any] = {}
        self._deltas: list[Delta] = []

    @property
    def has_content(self) -> bool:
        return bool(self.text or self.reasoning or self.calls)

    def add_text(self, text: str | None) -> None:
        if text:
            self.text.append(text)
            self._deltas.append(TextDelta(text))

    def add_reasoning(self, text: str | None) -> None:
        if text:
            self.reasoning.append(text)
            self._deltas.append(ReasoningDelta(text))

    def add_call(self, id: str | None, name: str | None, arguments: Any = None) -> DraftCall:
        call = DraftCall(len(self.calls), str(id or ""), str(name or ""))
        self.calls.append(call)
        self.add_arguments(call, arguments)
        return call

    def add_arguments(self, call: DraftCall, arguments: Any) -> None:
        if not isinstance(arguments, str):
            call.value = call.value if arguments is None else arguments
        elif arguments:
            call.pieces.append(arguments)
            self._deltas.append(ArgumentDelta(call.index, call.name, arguments))

    def count(self, **tokens: int | None) -> None:
        """Counts in a stream are running totals, so each replaces the one before."""
        self.tokens.update((name, count) for name, count in tokens.items() if isinstance(count, int))

    def note(self, kind: str, *items: Any) -> None:
        """Add to a list in the reply's `api_metadata`, such as its citations."""
        if items:
            self.metadata.setdefault(kind, []).extend(items)

    def take_deltas(self) -> list[Delta]:
        deltas, self._deltas = self._deltas, []
        return deltas

    def reply(self, limits: Limits, *, model: str, origin: str = "", price_list: str | None = None) -> Reply:
        finish = self.finish or "interrupted"
        calls = tuple(self._read(call, finish, limits) for call in self.calls)
        if finish in ("stop", "tool_calls"):  # Servers mix these two up.
            finish = "tool_calls" if calls else "stop"
        counted = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
        fed, written, cache_read, cache_write = (self.tokens.get(name, 0) for name in counted)
        charge = Charge(price_list, model, fed, written, cache_read, cache_write, self.reported_cost)
        usage = Usage(fed, written, cache_read, cache_write, self.tokens.get("reasoning_tokens", 0), (charge,))
        native = Native(origin, self.native) if self.native else None
        return Reply("".join(self.text), "".join(self.reasoning), calls, usage, finish, self.metadata, native)

    def _read(self, call: DraftCall, finish: FinishReason, limits: Limits) -> ToolCall:
        problem = call.problem or _DISCARDED.get(finish)
        written = "".join(call.pieces) if call.pieces else call.value
        try:
            arguments, repairs = read_arguments(written, limits)
        except UnreadableError as error:
            arguments, repairs, problem = {}, (), problem or str(error)
        # Some servers close the brackets of a cut call, so the last call is not trusted even if it parses.
        if finish in _CUT_OFF and not call.closed and (call is self.calls[-1] or problem or not written):
            problem = _CUT_OFF[finish]
        return ToolCall(call.id, call.name, arguments, call.repairs + repairs, problem)
