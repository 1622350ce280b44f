"""Agents that hand one conversation to each other."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ferrule.agent.config import AgentConfig, Transfer
from ferrule.errors import FerruleError
from ferrule.messages import Message, Reply
from ferrule.models.history import read_history
from ferrule.models.request import CallNext, Request
from ferrule.tools.tool import Tool

_LONGEST_DESCRIPTION = 300


def as_team(first: AgentConfig) -> AgentConfig:
    """The first agent, with a `team` in which each can hand on to its `handoffs`, and back to whoever lists it."""
    if not first.handoffs:
        return first
    members, onward = {first.name: first}, {first.name: dict[str, Transfer]()}
    _gather(first, [], members, onward)
    team: dict[str, AgentConfig] = {}
    for name, own in members.items():
        tools = [*own.tool_provider.entries, *(_tool(transfer) for transfer in onward[name].values())]
        filters = dict.fromkeys(known[name].history for known in onward.values() if name in known)
        team[name] = replace(
            own,
            tool_provider=own.tool_provider.with_tools(tools),
            middleware=(*map(_Filtered, filter(None, filters)), *first.middleware, *own.middleware),
            # What guards, bounds or watches the conversation stays with it.
            guardrails=tuple(dict.fromkeys([*first.guardrails, *own.guardrails])),
            hooks=first.hooks.followed_by(own.hooks),
            output=own.output or first.output,
            output_validator=own.output_validator or (None if own.output else first.output_validator),
            max_steps=first.max_steps,
            budget=first.budget,
            limits=first.limits,
            team=team,
        )
    return team[first.name]


def _gather(
    source: AgentConfig, above: list[str], members: dict[str, AgentConfig], onward: dict[str, dict[str, Transfer]]
) -> None:
    for transfer in source.handoffs:
        target, name = transfer.target, transfer.target.name
        is_new = name not in members
        # An agent cannot be made before those that it lists, so one that is above this one is known by its name alone.
        if members.setdefault(name, target) is not target and name not in above:
            raise FerruleError(
                f'Two agents are named {name!r}. Give each its own name, as in Agent(..., name="billing").'
            )
        onward[source.name][name] = transfer
        onward.setdefault(name, {}).setdefault(source.name, Transfer(source))
        if is_new:
            _gather(target, [*above, source.name], members, onward)


def _tool(transfer: Transfer) -> Tool[..., Any]:
    name, instructions = transfer.target.name, transfer.target.instructions
    purpose = instructions[:_LONGEST_DESCRIPTION] if isinstance(instructions, str) else ""
    said = transfer.description or f"Hands the conversation to {name}." + f" Its instructions: {purpose}" * bool(
        purpose
    )
    made = Tool.from_schema(
        "transfer_to_" + re.sub(r"\W+", "_", name),
        said,
        function=lambda: f"{name} has the conversation now. Go on as {name}, and help the user.",
        readonly=True,
        polling=True,  # Going back and forth has a limit of its own.
    )
    return made.derive(hands_to=name)


@dataclass(frozen=True)
class _Filtered:
    """A middleware that shows an agent only some of what was said before it got the conversation."""

    needs_event_loop = False
    history: Callable[[list[Message]], Iterable[Message]]

    async def wrap_model(self, request: Request, call_next: CallNext) -> Reply:
        cut = _handed_over(request.messages)
        shown = await request.rule_caller(self.history, list(request.messages[:cut]))
        kept = [*read_history(list(shown)), *request.messages[cut:]]
        if all(message.role in ("tool", "system") for message in kept):  # A result without its call is not sent.
            raise FerruleError("The history= of a Handoff left no message. Keep at least the user's question.")
        return await call_next(request.replace(messages=kept))


def _handed_over(messages: Sequence[Message]) -> int:
    """How many messages there were at the end of the step that made the latest transfer."""
    cut = next((at + 1 for at in reversed(range(len(messages))) if "handoff" in messages[at].metadata), 0)
    while 0 < cut < len(messages) and messages[cut].role == "tool":
        cut += 1
    return cut
