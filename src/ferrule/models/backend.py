"""The seam between a `Model` and whatever answers for it. Modes, retries and fallback wrap a backend."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Collection, Hashable, Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, TypeVar

from ferrule.events import Delta
from ferrule.limits import Limits
from ferrule.messages import Message, Reply, ToolCall
from ferrule.redaction import secrets_in
from ferrule.runtime import Runtime
from ferrule.tools.tool import Tool, secret_keys_of

T = TypeVar("T")

Replying: TypeAlias = AsyncGenerator[Delta | Reply]


class PrefixCache:
    """Work done on one conversation's messages, kept between steps so that each message is handled once."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[object, list[Message], Any]] = {}

    def resume(
        self, owner: Hashable, basis: object, messages: Sequence[Message], start: Callable[[], T]
    ) -> tuple[T, Sequence[Message]]:
        """The owner's state and the messages new to it. It starts afresh if `basis` or an earlier message changed."""
        kept_basis, seen, state = self._kept.get(owner, (None, [], None))
        current = list(messages)
        if state is None or kept_basis != basis or current[: len(seen)] != seen:
            seen, state = [], start()
        self._kept[owner] = basis, current, state
        return state, current[len(seen) :]


@dataclass(frozen=True, slots=True)
class Request:
    """One step, in no provider's format. A backend gets `messages` mended, with no system message among them."""

    messages: Sequence[Message]
    instructions: str = ""
    tools: tuple[Tool[..., Any], ...] = ()
    tool_choice: str = "auto"  # Or "none", "required", or a tool's name.
    parallel_tool_calls: bool | None = None
    output_schema: dict[str, Any] | None = None
    constraint: dict[str, Any] = field(default_factory=dict)  # Body fields that make a server enforce a grammar.
    stream: bool = False
    deadline: float | None = None  # On the `time.monotonic` clock.
    limits: Limits = field(default_factory=Limits)
    prefix_cache: PrefixCache = field(default_factory=PrefixCache)
    known_secrets: Collection[str] = ()  # The run's, wherever it met them.
    call_ids: Set[str] = frozenset()  # Taken in this conversation, whether or not `messages` still has them.
    secret_keys: Collection[str] = ()  # With those of denied tools, which a model may still name.

    @property
    def forces_call(self) -> bool:
        return self.tool_choice not in ("auto", "none")

    def secrets(self, latest: Iterable[ToolCall] = ()) -> set[str]:
        """The secret arguments of this conversation's calls, which a log must not show."""
        keys = secret_keys_of(self.tools).union(self.secret_keys)
        earlier, added = self.prefix_cache.resume(Request.secrets, keys, self.messages, set[str])
        earlier.update(secrets_in([call.arguments for message in added for call in message.tool_calls], keys))
        return {*self.known_secrets, *earlier, *secrets_in([call.arguments for call in latest], keys)}


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """What the user asked of a model, in no provider's terms."""

    timeout: float = 300
    retries: int = 2
    temperature: float | None = None
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    reasoning: str | None = None
    context_window: int | None = None
    strict: bool | None = None
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Capabilities:
    """What a backend can do, from the provider table and from asking the server. None means unknown."""

    tools: bool | None = None
    output_with_tools: bool = False
    output_alone: bool = False
    images: bool | None = None
    thinking: bool | None = None
    context_window: int | None = None
    template: str = ""


class Backend(Protocol):
    async def capabilities(self, runtime: Runtime) -> Capabilities:
        """Cheap after the first call."""

    def respond(self, request: Request, runtime: Runtime) -> Replying:
        """Deltas, if the request streams, and last the whole reply."""


@dataclass(frozen=True)
class Wrapper:
    """A backend that adds one thing to another."""

    inner: Backend

    async def capabilities(self, runtime: Runtime) -> Capabilities:
        return await self.inner.capabilities(runtime)
