"""One provider's address and credentials, and a request to it."""

from __future__ import annotations

import json
import logging
import os
import re
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from ferrule.errors import AuthenticationError, ContextTooLongError, FerruleError, NetworkError, ProviderError
from ferrule.models import http
from ferrule.models.backend import Request
from ferrule.models.failures import ReportedError
from ferrule.models.providers import Provider, from_environment
from ferrule.models.wire.framing import WholeBody, frames_for
from ferrule.redaction import redact
from ferrule.runtime import Runtime

log = logging.getLogger("ferrule.models")

_ANTHROPIC_VERSION = "2026-10-21"
_OPENAI_HEADERS = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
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
    api: str
    model: str
    url: str
    api_key: str | None
    timeout: float
    options: dict[str, Any]  # The entries of `extra` that are not for the request's body.

    async def payloads(self, exchange: Exchange, request: Request, runtime: Runtime) -> AsyncGenerator[list[Any]]:
        """The response's JSON values, in batches as they arrive. Use it under `explaining`."""
        address, headers = await self._prepare(exchange, runtime)
        if log.isEnabledFor(logging.DEBUG):
            shown = f"{exchange.method} {address} {exchange.body.decode()}"
            log.debug("Request: %s", redact(shown, {self._key, *request.secrets()}))
        wait = self._time_left(request)
        async with http.exchange(exchange.method, address, headers, exchange.body, wait, runtime) as response:
            exchange.response_headers = response.headers
            if response.status >= 300:
                raise await _reported(response)
            frames = frames_for(response.headers.get("content-type", ""), self.api, stream=request.stream)
            size, heard = 0, time.monotonic()
            async for chunk in response.chunks:
                if (size := size + len(chunk)) > request.limits.response_bytes:
                    raise ProviderError(
                        f"sent more than {request.limits.response_bytes:,} bytes (see Limits(response_bytes=))"
                    )
                if batch := frames.feed(chunk):
                    yield batch
                    heard = time.monotonic()
                elif time.monotonic() - heard > self.timeout:  # Keep-alives alone must not hold a run for ever.
                    raise http.silence(self.timeout)
                if request.deadline is not None:
                    self._time_left(request)
            yield frames.end()

    async def fetch(self, exchange: Exchange, request: Request, runtime: Runtime) -> Any:
        """The one JSON value of a response that does not stream."""
        with self.explaining(exchange, request):
            async with aclosing(self.payloads(exchange, replace(request, stream=False), runtime)) as batches:
                return [payload async for batch in batches for payload in batch][-1]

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
                f"{self._name} sent a reply that is not in the form of the {self.api} API ({type(error).__name__}). "
                "Check base_url= and api=."
            ) from error

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def _name(self) -> str:
        return f"{self.provider.name}:{self.model}"

    def _time_left(self, request: Request) -> float:
        left = self.timeout if request.deadline is None else min(self.timeout, request.deadline - time.monotonic())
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
        if error.status != 404:
            return ""
        if self.api == "assistants":
            return (
                " OpenAI shut the Assistants API down in August 2026. The same job on Responses: "
                f'Agent(Model("openai:{self.model}", api="responses"), instructions=..., tools=[...]), '
                'with extra={"conversation": ID} in place of a thread.'
            )
        if self.provider.name == "ollama":
            return f" Get it with `ollama pull {self.model}`."
        return " Check the model's name and the base URL."

    @property
    def _key(self) -> str:
        return (self.api_key or "").strip() or from_environment(self.provider.key_variables)

    @cached_property
    def _aws(self) -> Any:
        from ferrule.models.aws import Aws

        return Aws(self.options.get("region"), self.model)

    @cached_property
    def _base(self) -> str:
        """Up to where the API's own paths start, with any query."""
        if self.provider.name == "bedrock":
            return self.url or f"https://bedrock-runtime.{self._aws.region}.amazonaws.com"
        if not self.url:
            raise FerruleError(
                f"{self.provider.name} needs an address. Pass base_url= (--base-url), "
                f"or set {self.provider.url_variables[0]}."
            )
        url = urlsplit(self.url)
        path, query = url.path, url.query
        if self.provider.name == "azure":
            path, query = self._azure_route(path, query)
        elif self.provider.name == "gemini":
            # The "-latest" aliases exist only in the beta version.
            usual = os.environ.get("GOOGLE_GENAI_API_VERSION") or ("v1beta" if self.model.endswith("-latest") else "v1")
            path += "" if re.search(r"/v\d", path) else f"/{self.options.get('api_version', usual)}"
        elif self.api in ("messages", "ollama"):
            path = path.removesuffix("/v1")
        elif not path.endswith("/v1"):
            path += self.provider.suffix
        return url._replace(path=path, query=query).geturl()

    def _azure_route(self, path: str, query: str) -> tuple[str, str]:
        version = self.options.get("api_version") or os.environ.get("OPENAI_API_VERSION")
        if path.endswith("/v1") or not (version or "api-version" in query):
            return path.removesuffix("/openai/v1").removesuffix("/openai") + "/openai/v1", query
        if "/deployments/" not in path:
            deployment = f"/deployments/{quote(self.model, safe='')}" if self.api == "chat" else ""
            path = f"{path.removesuffix('/openai')}/openai{deployment}"
        return path, query or urlencode({"api-version": version})

    async def _prepare(self, exchange: Exchange, runtime: Runtime) -> tuple[str, dict[str, str]]:
        base, _, query = self._base.partition("?")
        # A path that starts with "^" is the server's own, outside the versioned API.
        path = exchange.path
        address = base.removesuffix("/v1") + path[1:] if path.startswith("^") else base + path
        address += f"{'&' if '?' in path else '?'}{query}" if query else ""
        headers = self._headers
        if self.provider.name == "bedrock" and "authorization" not in headers:
            headers = await runtime.offload(lambda: self._aws.sign(exchange.method, address, headers, exchange.body))
        return address, headers

    @cached_property
    def _headers(self) -> dict[str, str]:
        headers = {"content-type": "application/json", "user-agent": "ferrule"}
        if key := self._key:
            headers |= self._key_headers(key)
        elif self.provider.price_list and self.provider.name != "bedrock" and self._needs_key:
            raise AuthenticationError(
                f"No API key for {self.provider.name}. Set {' or '.join(self.provider.key_variables)}, "
                "or pass api_key= to Model."
            )
        if self.api == "messages":
            headers["anthropic-version"] = _ANTHROPIC_VERSION
        if self.api == "assistants":
            headers["openai-beta"] = "assistants=v2"
        if self.provider.name == "openai":
            headers |= {name: os.environ[variable] for name, variable in _OPENAI_HEADERS.items() if os.getenv(variable)}
        headers |= {name.lower(): value for name, value in self.options.get("headers", {}).items()}
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):
                raise AuthenticationError(
                    f"The {name} header has a line break or a non-ASCII character. Copy it again."
                )
        return headers

    @property
    def _needs_key(self) -> bool:
        """A gateway or a local server in a provider's place may need none."""
        return not self.options.get("headers") and (self.url == self.provider.url or self.provider.name == "azure")

    def _key_headers(self, key: str) -> dict[str, str]:
        bearer = {"authorization": f"Bearer {key}"}
        if any(key == from_environment((name,)) for name in self.provider.key_variables if name.endswith("_TOKEN")):
            return bearer
        if self.api == "messages":  # Anthropic reads either, but many gateways read only the older one.
            return bearer | {"x-api-key": key}
        return {"azure": {"api-key": key}, "gemini": {"x-goog-api-key": key}}.get(self.provider.name, bearer)


async def _reported(response: http.Response) -> ReportedError:
    body = WholeBody()
    async for chunk in response.chunks:
        body.feed(chunk)
        if len(body.received) > _LONGEST_ERROR_BODY:
            break
    try:
        return ReportedError(json.loads(body.received), response.status)
    except (ValueError, RecursionError):
        return ReportedError(body.received.decode(errors="replace") or "no explanation", response.status)
