"""Who plays the user."""

from collections.abc import Sequence
from typing import Any, Protocol

from ferrule.messages import Message
from ferrule.models.model import Model
from ferrule.testing.scenarios.outcome import Outcome

_END = "[END]"
_RULES = (
    "You play a user who is talking to an assistant. Write only that user's next message. "
    f"When the user has nothing more to say, write exactly {_END}."
)


class SimulatedUser(Protocol):
    def __call__(self, outcome: Outcome, /) -> str | None:
        """The user's next message, or None when there is nothing more to say."""


def scripted_user(turns: Sequence[str]) -> SimulatedUser:
    return lambda outcome: next(iter(turns[outcome.total_turns - 1 :]), None)


def simulated_user(prompt: str, model: Model) -> SimulatedUser:
    def speak(outcome: Outcome) -> str | None:
        reply = model.generate([Message("system", f"{_RULES}\n\n{prompt}"), *_from_the_users_side(outcome.messages)])
        outcome.interlocutor_usage += reply.usage
        said = reply.text.strip()
        return None if _END in said.upper() or said.upper().strip(".") == "END" else said or None

    return speak


def _from_the_users_side(messages: Sequence[dict[str, Any]]) -> list[Message]:
    """The roles are swapped, and calls are left out: a user does not see them."""
    seen = [Message("user", "Begin the conversation.")]
    for turn in dict.fromkeys(entry["turn"] for entry in messages):
        asked, *rest = (entry for entry in messages if entry["turn"] == turn)
        answer = "\n".join(entry["content"] for entry in rest if entry["role"] == "assistant").strip()
        seen += [Message("assistant", asked["content"]), Message("user", answer or "(no answer)")]
    return seen
