"""What a stream yields before its last item, which is the `Run` or the `Reply`."""

from dataclasses import dataclass
from typing import TypeAlias

from ferrule.messages import CallRecord, Reply


@dataclass(slots=True)
class TextDelta:
    text: str


@dataclass(slots=True)
class ReasoningDelta:
    text: str


@dataclass(slots=True)
class ArgumentDelta:
    """More of the arguments of this step's call number `index`, as the model writes them."""

    index: int
    name: str
    text: str


@dataclass(slots=True)
class CallStarted:
    """A call is about to be run or refused."""

    call: CallRecord


@dataclass(slots=True)
class ToolProgress:
    call_id: str
    message: str
    fraction: float | None = None


@dataclass(slots=True)
class CallFinished:
    call: CallRecord


@dataclass(slots=True)
class StepFinished:
    """The model has replied, and each call in that reply has its result."""

    step: int
    reply: Reply


@dataclass(slots=True)
class AgentEvent:
    """What the model of a specialist says while it works on the call `call_id`."""

    call_id: str
    agent: str
    event: TextDelta | ReasoningDelta | ArgumentDelta | StepFinished


Delta: TypeAlias = TextDelta | ReasoningDelta | ArgumentDelta
Event: TypeAlias = Delta | CallStarted | ToolProgress | CallFinished | StepFinished | AgentEvent
