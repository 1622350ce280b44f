"""Where each provider is, which APIs it speaks, and where its key comes from."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from ferrule.errors import FerruleError

if TYPE_CHECKING:
    from ferrule.models.aws import Aws
    from ferrule.models.backend import Backend
    from ferrule.models.settings import ModelSettings

_THREE_APIS = ("chat", "responses", "messages")


class Route(NamedTuple):
    """One model on one API of a provider."""

    url: str
    api: str
    model: str
    options: dict[str, Any]  # The entries of `extra` that are not for the request's body.


@dataclass(frozen=True)
class Provider:
    """A row of the table. One that does something in a way of its own is a subclass."""

    name: str
    apis: tuple[str, ...] = ()  # The first is the default.
    url: str = ""
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    suffix: str = ""  # What the provider's own SDK adds to a base URL.
    price_list: str | None = None  # Its name in genai-prices.
    start: str = ""  # How to start it, for a server that users run themselves.
    missing_model: str = "Check the model's name and the base URL."
    key_header: str = ""  # Where the key goes, if not in `authorization`.
    header_variables: Mapping[str, str] = field(default_factory=dict)
    port: int | None = None  # For an address that is only a host.
    backend: Callable[[str, ModelSettings], Backend] | None = None  # In place of HTTP APIs.

    def default_api(self, url: str) -> str:
        return next(iter(self.apis), "")

    def is_imitated(self, url: str, model: str) -> bool:
        """Whether this prefix stands for some other server, which has none of the provider's quirks or prices."""
        return False

    def needs_key(self, url: str) -> bool:
        """A gateway or a local server in a provider's place may need none."""
        return bool(self.price_list) and (url == self.url or not self.url)

    def signer(self, where: Route) -> Aws | None:
        """What signs a request that has no key."""
        return None

    def base(self, where: Route, signer: Aws | None) -> str:
        """Up to where the API's own paths start, with any query."""
        if not where.url:
            raise FerruleError(
                f"{self.name} needs an address. Pass base_url= (--base-url), or set {self.url_variables[0]}."
            )
        url = urlsplit(where.url)
        path, query = self.route(url.path, url.query, where)
        return url._replace(path=path, query=query).geturl()

    def route(self, path: str, query: str, where: Route) -> tuple[str, str]:
        if where.api in ("messages", "ollama"):  # Their own paths hold the version.
            return path.removesuffix("/v1"), query
        return path if path.endswith("/v1") else path + self.suffix, query


class _OpenAI(Provider):
    def default_api(self, url: str) -> str:
        # Current OpenAI models refuse tools on Chat Completions, while other hosts often serve nothing else.
        return "responses" if _is_openai_host(url) else "chat"

    def is_imitated(self, url: str, model: str) -> bool:
        is_own_model = model.startswith(("gpt-", "chatgpt", "o1", "o3", "o4")) and "oss" not in model
        return not (is_own_model or _is_openai_host(url))


class _Azure(Provider):
    def route(self, path: str, query: str, where: Route) -> tuple[str, str]:
        version = where.options.get("api_version") or os.environ.get("OPENAI_API_VERSION")
        if path.endswith("/v1") or not (version or "api-version" in query):
            return path.removesuffix("/openai/v1").removesuffix("/openai") + "/openai/v1", query
        if "/deployments/" not in path:
            deployment = f"/deployments/{quote(where.model, safe='')}" if where.api == "chat" else ""
            path = f"{path.removesuffix('/openai')}/openai{deployment}"
        return path, query or urlencode({"api-version": version})


class _Gemini(Provider):
    def route(self, path: str, query: str, where: Route) -> tuple[str, str]:
        # The "-latest" aliases exist only in the beta version.
        usual = os.environ.get("GOOGLE_GENAI_API_VERSION") or ("v1beta" if where.model.endswith("-latest") else "v1")
        return path if re.search(r"/v\d", path) else f"{path}/{where.options.get('api_version', usual)}", query


class _Bedrock(Provider):
    def needs_key(self, url: str) -> bool:
        return False

    def signer(self, where: Route) -> Aws:
        from ferrule.models.aws import Aws

        return Aws(where.options.get("region"), where.model)

    def base(self, where: Route, signer: Aws | None) -> str:
        assert signer is not None
        return where.url or f"https://bedrock-runtime.{signer.region}.amazonaws.com"


def _is_openai_host(url: str) -> bool:
    return f".{urlsplit(url).hostname}".endswith(".api.openai.com")


def _in_process(engine: str, name: str, settings: ModelSettings) -> Backend:
    """Cheap: the weights are loaded by the first request, once in a process."""
    from ferrule.models.local.backend import LocalBackend

    return LocalBackend(engine, name, settings)


def row(name: str, apis: tuple[str, ...], url: str = "", kind: type[Provider] = Provider, **rest: Any) -> Provider:
    """A provider whose variables are named after it."""
    stem = re.sub(r"\W", "_", name).upper()
    return kind(name, apis, url, (f"{stem}_BASE_URL",), (f"{stem}_API_KEY",), **rest)


# fmt: off
BUILT_IN = {provider.name: provider for provider in (
    row("openai", ("responses", "chat", "assistants"), "https://api.openai.com/v1", _OpenAI, price_list="openai",
        header_variables={"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}),
    _Azure("azure", ("chat", "responses", "assistants"), "", ("AZURE_OPENAI_ENDPOINT",),
           ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"), price_list="azure", key_header="api-key"),
    Provider("anthropic", ("messages",), "https://api.anthropic.com", ("ANTHROPIC_BASE_URL",),
             ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), price_list="anthropic"),
    _Gemini("gemini", ("generate_content",), "https://generativelanguage.googleapis.com", ("GOOGLE_GEMINI_BASE_URL",),
            ("GOOGLE_API_KEY", "GEMINI_API_KEY"), price_list="google", key_header="x-goog-api-key"),
    _Bedrock("bedrock", ("converse",), "", ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL"),
             ("AWS_BEARER_TOKEN_BEDROCK",), price_list="aws"),
    row("deepseek", ("chat", "responses"), "https://api.deepseek.com", price_list="deepseek"),
    row("openrouter", ("chat", "responses"), "https://openrouter.ai/api/v1", price_list="openrouter"),
    row("groq", ("chat",), "https://api.groq.com", suffix="/openai/v1", price_list="groq"),
    row("mistral", ("chat",), "https://api.mistral.ai", suffix="/v1", price_list="mistral"),
    Provider("ollama", ("ollama", *_THREE_APIS), "http://127.0.0.1:11434", ("OLLAMA_HOST",), ("OLLAMA_API_KEY",),
             suffix="/v1", start="ollama serve", missing_model="Get it with `ollama pull {model}`.", port=11434),
    row("llamacpp", _THREE_APIS, "http://127.0.0.1:8080", suffix="/v1", start="llama-server -m MODEL.gguf --jinja"),
    row("vllm", _THREE_APIS, "http://127.0.0.1:8000", suffix="/v1", start="vllm serve MODEL"),
    row("lmstudio", _THREE_APIS, "http://127.0.0.1:1234", suffix="/v1", start="lms server start"),
    row("compatible", (*_THREE_APIS, "assistants")),
    Provider("local", backend=partial(_in_process, "local")),
    Provider("mlx", backend=partial(_in_process, "mlx")),
)}
# fmt: on
