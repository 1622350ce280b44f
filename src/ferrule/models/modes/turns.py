"""Whose turn it is in a conversation."""

from collections.abc import Sequence

from ferrule.messages import Message


def ends_with_question(messages: Sequence[Message]) -> bool:
    """Whether the user spoke last, and not a tool or one of the loop's own hints."""
    return bool(messages) and messages[-1].role == "user" and not messages[-1].metadata.get("hint")
