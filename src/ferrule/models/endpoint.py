"""One provider's address and credentials, and a request to it."""

from __future__ import annotations

import json
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any
from urllib.parse import urlsplit

from ferrule.errors import AuthenticationError, ContextTooLongError, NetworkError, ProviderError
from ferrule.logs import logger
from ferrule.models import http
from ferrule.models.aws import Aws
from ferrule.models.failures import ReportedError
from ferrule.models.http_clients import proxy_settings, shared_client
from ferrule.models.providers import Provider, Route
from ferrule.models.request import Request
from ferrule.models.settings import ModelSettings
from ferrule.models.specs import from_environment
from ferrule.models.wire.framing import WholeBody, frames_for
from ferrule.redaction import redact
from ferrule.runtime import Runtime

log = logger("ferrule.models")

# Compression would hold back the pieces of a stream.
_HEADERS = {"content-type": "application/json", "user-agent": "ferrule", "accept-encoding": "identity"}
_API_HEADERS = {"messages": {"anthropic-version": "2026-10-21"}, "assistants": {"openai-beta": "assistants=v2"}}
_GONE = {
    "assistants": "OpenAI shut the Assistants API down in August 2026. The same job on Responses: "
    'Agent(Model("openai:{model}", api="responses"), instructions=..., tools=[...]), '
    'with extra={{"conversation": ID}} in place of a thread.'
}
_LONGEST_ERROR_BODY = 2**20


@dataclass
class Exchange:
    """A request to send. Its response's headers are filled in as they arrive."""

    path: str
    body: bytes = b""
    method: str = "POST"
    response_headers: Any = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Endpoint:
    provider: Provider
    route: Route
    settings: ModelSettings

    async def receive(self, exchange: Exchange, request: Request, on_payload: Callable[[Any], object]) -> None:
        """Hand over each of the response's JSON values as it arrives. Use it under `explaining`."""
        address, headers = await self._prepare(exchange, request.runtime)
        if log.isEnabledFor(logging.DEBUG):
            shown = f"{exchange.method} {address} {exchange.body.decode()}"
            log.debug("Request: %s", redact(shown, {self._key, *request.secrets()}))
        own = self.settings.http_client
        sending = exchange.method, address, headers, exchange.body, self._time_left(request), request
        async with (
            nullcontext(own) if own else shared_client(self._proxies, request.runtime) as client,
            http.exchange(client, *sending) as (response, chunks),
        ):
            exchange.response_headers = response.headers
            if response.status_code >= 300:
                raise await _reported(response.status_code, chunks)
            frames = frames_for(response.headers.get("content-type", ""), self.route.api, stream=request.stream)
            size, heard, timeout = 0, time.monotonic(), self.settings.timeout
            async for chunk in chunks:
                if (size := size + len(chunk)) > request.limits.response_bytes:
                    raise ProviderError(
                        f"sent more than {request.limits.response_bytes:,} bytes (see Limits(response_bytes=))"
                    )
                if payloads := frames.feed(chunk):
                    for payload in payloads:
                        on_payload(payload)
                    heard = time.monotonic()
                elif time.monotonic() - heard > timeout:  # Keep-alives alone must not hold a run for ever.
                    raise http.silence(timeout)
                if request.deadline is not None:
                    self._time_left(request)
        for payload in frames.end():
            on_payload(payload)

    async def fetch(self, exchange: Exchange, request: Request) -> Any:
        """The one JSON value of a response that does not stream."""
        payloads: list[Any] = []
        with self.explaining(exchange, request):
            await self.receive(exchange, request, payloads.append)
            return payloads[-1]

    @contextmanager
    def explaining(self, exchange: Exchange, request: Request) -> Iterator[None]:
        """Turns each way that an exchange can fail into an error that says what to do."""
        try:
            yield
        except ReportedError as reported:
            secrets = {self._key, *request.secrets()}
            error = reported.classify(redact(reported.message, secrets), exchange.response_headers)
            status = "failed in mid-reply" if reported.status == 200 else f"answered {reported.status}"
            trace = f" (request {error.request_id})" if error.request_id else ""
            error.args = (f"{self._name} {status}: {str(error).rstrip('.')}.{self._advice(error)}{trace}",)
            raise error from None
        except AuthenticationError:
            raise
        except ProviderError as error:
            if type(error) in (ProviderError, NetworkError, http.UnreachableError):
                place = urlsplit(self._base).netloc.rpartition("@")[2]
                error.args = (f"{self._name} at {place} {redact(str(error), [self._key])}.{self._advice(error)}",)
            raise
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
            raise ProviderError(
                f"{self._name} sent a reply that is not in the form of the {self.route.api} API "
                f"({type(error).__name__}). Check base_url= and api=."
            ) from error

    @property
    def _name(self) -> str:
        return f"{self.provider.name}:{self.route.model}"

    def _time_left(self, request: Request) -> float:
        timeout = self.settings.timeout
        left = timeout if request.deadline is None else min(timeout, request.deadline - time.monotonic())
        if left <= 0:
            raise NetworkError("had not finished when the run's time was up")
        return left

    def _advice(self, error: ProviderError) -> str:
        if isinstance(error, http.UnreachableError):
            return f" Start it with `{self.provider.start}`." if self.provider.start else " Check the base URL."
        if isinstance(error, AuthenticationError):
            return f" Check {self.provider.key_variables[0]}, or pass api_key= to Model."
        if isinstance(error, ContextTooLongError):
            return " Shorten the conversation, or use a larger context window."
        missing = _GONE.get(self.route.api, self.provider.missing_model)
        return f" {missing.format(model=self.route.model)}" if error.status == 404 else ""

    @property
    def _key(self) -> str:
        return (self.settings.api_key or "").strip() or from_environment(self.provider.key_variables)

    @cached_property
    def _signer(self) -> Aws | None:
        return self.provider.signer(self.route)

    @cached_property
    def _base(self) -> str:
        return self.provider.base(self.route, self._signer)

    @cached_property
    def _proxies(self) -> tuple[str, ...]:
        return proxy_settings()

    async def _prepare(self, exchange: Exchange, runtime: Runtime) -> tuple[str, dict[str, str]]:
        base, _, query = self._base.partition("?")
        # A path that starts with "^" is the server's own, outside the versioned API.
        path = exchange.path
        address = base.removesuffix("/v1") + path[1:] if path.startswith("^") else base + path
        address += f"{'&' if '?' in path else '?'}{query}" if query else ""
        headers = self._headers
        if self._signer and "authorization" not in headers:
            sign = partial(self._signer.sign, exchange.method, address, headers, exchange.body)
            headers = await runtime.offload(sign)
        return address, headers

    @cached_property
    def _headers(self) -> dict[str, str]:
        provider, given = self.provider, self.route.options.get("headers", {})
        headers = _HEADERS | _API_HEADERS.get(self.route.api, {})
        if key := self._key:
            headers |= self._key_headers(key)
        elif provider.needs_key(self.route.url) and not (given or self.settings.http_client):
            raise AuthenticationError(
                f"No API key for {provider.name}. Set {' or '.join(provider.key_variables)}, or pass api_key= to Model."
            )
        headers |= {
            name: os.environ[variable] for name, variable in provider.header_variables.items() if os.getenv(variable)
        }
        headers |= {name.lower(): value for name, value in given.items()}
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):
                raise AuthenticationError(
                    f"The {name} header has a line break or a non-ASCII character. Copy it again."
                )
        return headers

    def _key_headers(self, key: str) -> dict[str, str]:
        bearer = {"authorization": f"Bearer {key}"}
        if any(key == from_environment((name,)) for name in self.provider.key_variables if name.endswith("_TOKEN")):
            return bearer
        if self.route.api == "messages":  # Anthropic reads either, but many gateways read only the older one.
            return bearer | {"x-api-key": key}
        return {self.provider.key_header: key} if self.provider.key_header else bearer


async def _reported(status: int, chunks: AsyncIterator[bytes]) -> ReportedError:
    body = WholeBody()
    async for chunk in chunks:
        body.feed(chunk)
        if len(body.received) > _LONGEST_ERROR_BODY:
            break
    try:
        return ReportedError(json.loads(body.received), status)
    except (ValueError, RecursionError):
        return ReportedError(body.received.decode(errors="replace") or "no explanation", status)
