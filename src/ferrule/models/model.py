"""A language model, one step at a time."""

from __future__ import annotations

import logging
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from contextlib import aclosing
from copy import copy
from dataclasses import replace
from typing import Any, Literal, cast

from ferrule.errors import FerruleError
from ferrule.events import Delta
from ferrule.messages import Image, Message, Prompt, Reply, user_message
from ferrule.models.backend import Backend, Replying, Request, Settings
from ferrule.models.failures import RejectedCallError
from ferrule.models.history import History, read_history
from ferrule.models.middleware.continuation import Continuing
from ferrule.models.middleware.interception import intercepted
from ferrule.models.middleware.retry import Retrying
from ferrule.models.middleware.structured_output import Structured
from ferrule.models.modes import with_mode
from ferrule.models.parallel_wrapper import without_parallel_wrapper
from ferrule.models.profiles import EFFORTS
from ferrule.models.providers import choose_api, locate, split_spec
from ferrule.models.view import View, with_unique_ids
from ferrule.redaction import redact
from ferrule.runtime import ASYNCIO, BLOCKING, Runtime, finish, iterate, last
from ferrule.tools.tool import Tool
from ferrule.tools.toolbox import Toolbox

log = logging.getLogger("ferrule.models")

Mode = Literal["auto", "native", "prompted", "constrained"]

_ASSISTANTS_TIMEOUT, _TIMEOUT = 60, 300
_MOST_VARIANTS = 64


class Model:
    """`spec` is `provider:name`. Nothing is loaded or contacted until the first request."""

    def __init__(
        self,
        spec: str,
        *,
        api: str | None = None,
        mode: Mode = "auto",
        base_url: str | None = None,
        api_key: str | None = None,
        timeout: float | None = None,
        retries: int = 2,
        temperature: float | None = None,
        max_tokens: int | None = None,
        stop: str | Sequence[str] | None = None,
        reasoning: str | bool | None = None,
        context_window: int | None = None,
        strict: bool | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        self._arguments = {name: value for name, value in locals().items() if name != "self"}
        self._variants: dict[str, Model] = {}
        provider, self.name = split_spec(spec)
        url = locate(provider, base_url)
        self.spec = f"{provider.name}:{self.name}"
        self.api = choose_api(provider, api, url)
        _require_at_least(0, retries=retries, temperature=temperature)
        _require_at_least(0.001, timeout=timeout)
        _require_at_least(1, max_tokens=max_tokens, context_window=context_window)
        settings = Settings(
            timeout=timeout or (_ASSISTANTS_TIMEOUT if self.api == "assistants" else _TIMEOUT),
            retries=retries,
            temperature=temperature,
            max_tokens=max_tokens,
            stop=(stop,) if isinstance(stop, str) else tuple(stop or ()),
            reasoning=_effort(reasoning),
            context_window=context_window,
            strict=strict,
            extra=dict(extra or {}),
        )
        backend: Backend
        if provider.apis:
            from ferrule.models.remote import open_remote

            backend = Continuing(Retrying(open_remote(provider, self.api, self.name, url, api_key, settings), retries))
        else:
            from ferrule.models.local import open_backend

            backend = open_backend(provider.name, self.name, settings)
        self._source, self._settings, self._api_key = backend, settings, api_key
        self._backend: Backend = Structured(with_mode(backend, mode, provider.name, self.api, self.name))
        self.binding = Request(())

    def __repr__(self) -> str:
        return f"Model({self.spec!r})"

    def bind_tools(
        self, tools: Iterable[Callable[..., Any]], *, tool_choice: str = "auto", parallel_tool_calls: bool | None = None
    ) -> Model:
        """A new model that is offered these tools. This one is unchanged."""
        toolbox = Toolbox(tools)
        toolbox.require_choice(tool_choice)
        bound = copy(self)
        bound.binding = Request(
            (), tools=toolbox.tools, tool_choice=tool_choice, parallel_tool_calls=parallel_tool_calls
        )
        return bound

    @property
    def bound_tools(self) -> tuple[Tool[..., Any], ...]:
        return self.binding.tools

    @property
    def supports_tool_calling(self) -> bool:
        """False if the server says that this model has no tool calling of its own. A local server is asked once."""
        return finish(intercepted(self, self._source).capabilities(BLOCKING)).tools is not False

    def generate(self, prompt: Prompt | History) -> Reply:
        """One step. Nothing is executed."""
        return cast(Reply, finish(last(self.respond(self._request(prompt), BLOCKING))))

    async def agenerate(self, prompt: Prompt | History) -> Reply:
        return cast(Reply, await last(self.respond(self._request(prompt), ASYNCIO)))

    def stream(self, prompt: Prompt | History) -> Generator[Delta | Reply]:
        """Deltas, and last the `Reply`."""
        return iterate(self.respond(self._request(prompt, stream=True), BLOCKING))

    def astream(self, prompt: Prompt | History) -> AsyncGenerator[Delta | Reply]:
        return self.respond(self._request(prompt, stream=True), ASYNCIO)

    def estimate_tokens(self, prompt: Prompt | History) -> int:
        """Roughly how many input tokens this would take, with the bound tools. No request is made."""
        from ferrule.models.tokens import estimate_tokens

        return estimate_tokens(self._request(prompt))

    def _request(self, prompt: Any, *, stream: bool = False) -> Request:
        is_prompt = isinstance(prompt, str | Message) or (
            isinstance(prompt, list | tuple) and all(isinstance(part, str | Image) for part in prompt)
        )
        bound = self.binding
        return Request(
            [user_message(prompt)] if is_prompt else read_history(prompt),
            tools=bound.tools,
            tool_choice=bound.tool_choice,
            parallel_tool_calls=bound.parallel_tool_calls,
            stream=stream,
        )

    def adjusted(self, **settings: Any) -> Model:
        """This model with other settings, for callers that choose them for each request. Not a public name."""
        changes = {name: value for name, value in settings.items() if value is not None}
        if not changes or not self._arguments:
            return self
        if (variant := self._variants.get(key := repr(changes))) is None:
            if len(self._variants) >= _MOST_VARIANTS:
                self._variants.clear()
            variant = self._variants[key] = Model(**self._arguments | changes)
        return variant

    def wrapped(self, wrap: Callable[[Backend, Settings], Backend]) -> Model:
        """A copy with one more wrapper around its backend. Not a public name."""
        other = copy(self)
        other._backend, other._arguments = wrap(self._backend, self._settings), {}
        return other

    async def context_window(self, runtime: Runtime) -> int | None:
        """Not a public name."""
        return (await intercepted(self, self._backend).capabilities(runtime)).context_window

    async def respond(self, request: Request, runtime: Runtime) -> Replying:
        """The seam that the loop drives. Not a public name."""
        window = await self.context_window(runtime)
        # A character for each token of the window lets one result fill about a quarter of it.
        result_chars = min(request.limits.result_chars, window or request.limits.result_chars)
        view, added = request.prefix_cache.resume(View, result_chars, request.messages, lambda: View(result_chars))
        view.extend(added)
        instructions = "\n\n".join(dict.fromkeys(filter(None, [request.instructions, *view.system])))
        request = replace(request, messages=view.messages, instructions=instructions)
        try:
            async with aclosing(intercepted(self, self._backend).respond(request, runtime)) as events:
                async for event in events:
                    yield self._finished(event, request, view) if type(event) is Reply else event
        except RejectedCallError as error:
            error.reply = self._finished(error.reply, request, view)
            raise

    def _finished(self, reply: Reply, request: Request, view: View) -> Reply:
        calls = without_parallel_wrapper(reply.tool_calls, request)
        if (calls := with_unique_ids(calls, request.call_ids or view.call_ids)) != reply.tool_calls:
            reply = replace(reply, tool_calls=calls)
        if log.isEnabledFor(logging.DEBUG):
            log.debug("Response from %s: %s", self.spec, redact(repr(reply), request.secrets(calls)))
        return reply


def _effort(reasoning: str | bool | None) -> str | None:
    if reasoning is None or isinstance(reasoning, bool):
        return {True: "medium", False: "none", None: None}[reasoning]
    if (effort := str(reasoning).strip().lower()) not in EFFORTS:
        raise FerruleError(f"reasoning= cannot be {reasoning!r}. Use True, False or one of: {', '.join(EFFORTS)}.")
    return effort


def _require_at_least(least: float, **settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not (isinstance(value, int | float) and value >= least):
            raise FerruleError(f"{name}= must be a number of at least {least}, not {value!r}.")
