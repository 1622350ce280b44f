"""Where each provider is, which APIs it speaks, and where its key comes from."""

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from ferrule.errors import FerruleError
from ferrule.tools.names import suggestion

_THREE_APIS = ("chat", "responses", "messages")
_OTHER_NAMES = {"google": "gemini", "llama.cpp": "llamacpp", "chat_completions": "chat"}
_OLLAMA_PORT = 11434


@dataclass(frozen=True, slots=True)
class Provider:
    name: str
    apis: tuple[str, ...]  # The first is the default. None at all means that the model runs in this process.
    url: str = ""
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    suffix: str = ""  # What the provider's own SDK adds to a base URL.
    price_list: str | None = None  # Its name in genai-prices.
    start: str = ""  # How to start it, for a server that users run themselves.


def _row(name: str, apis: tuple[str, ...], url: str = "", **rest: str) -> Provider:
    return Provider(name, apis, url, (f"{name.upper()}_BASE_URL",), (f"{name.upper()}_API_KEY",), **rest)


# fmt: off
PROVIDERS = {provider.name: provider for provider in (
    _row("openai", ("responses", "chat", "assistants"), "https://api.openai.com/v1", price_list="openai"),
    Provider("azure", ("chat", "responses", "assistants"), "", ("AZURE_OPENAI_ENDPOINT",),
             ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"), price_list="azure"),
    Provider("anthropic", ("messages",), "https://api.anthropic.com", ("ANTHROPIC_BASE_URL",),
             ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), price_list="anthropic"),
    Provider("gemini", ("generate_content",), "https://generativelanguage.googleapis.com", ("GOOGLE_GEMINI_BASE_URL",),
             ("GOOGLE_API_KEY", "GEMINI_API_KEY"), price_list="google"),
    Provider("bedrock", ("converse",), "", ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL"),
             ("AWS_BEARER_TOKEN_BEDROCK",), price_list="aws"),
    _row("deepseek", ("chat", "responses"), "https://api.deepseek.com", price_list="deepseek"),
    _row("openrouter", ("chat", "responses"), "https://openrouter.ai/api/v1", price_list="openrouter"),
    _row("groq", ("chat",), "https://api.groq.com", suffix="/openai/v1", price_list="groq"),
    _row("mistral", ("chat",), "https://api.mistral.ai", suffix="/v1", price_list="mistral"),
    Provider("ollama", ("ollama", *_THREE_APIS), f"http://127.0.0.1:{_OLLAMA_PORT}", ("OLLAMA_HOST",),
             ("OLLAMA_API_KEY",), suffix="/v1", start="ollama serve"),
    _row("llamacpp", _THREE_APIS, "http://127.0.0.1:8080", suffix="/v1", start="llama-server -m MODEL.gguf --jinja"),
    _row("vllm", _THREE_APIS, "http://127.0.0.1:8000", suffix="/v1", start="vllm serve MODEL"),
    _row("lmstudio", _THREE_APIS, "http://127.0.0.1:1234", suffix="/v1", start="lms server start"),
    _row("compatible", (*_THREE_APIS, "assistants")),
    Provider("local", ()),
    Provider("mlx", ()),
)}
# fmt: on


def split_spec(spec: str) -> tuple[Provider, str]:
    prefix, _, name = spec.partition(":") if isinstance(spec, str) else ("", "", "")
    prefix = prefix.strip().lower()
    if not name.strip():
        raise FerruleError(
            f"Name a model as provider:name, such as ollama:granite4, not {spec!r}. Providers: {', '.join(PROVIDERS)}."
        )
    if not (provider := PROVIDERS.get(_OTHER_NAMES.get(prefix, prefix))):
        raise FerruleError(
            f"There is no provider {prefix!r}.{suggestion(prefix, PROVIDERS)} Providers: {', '.join(PROVIDERS)}."
        )
    return provider, name.strip()


def choose_api(provider: Provider, api: str | None, url: str) -> str:
    if api is None:
        # Current OpenAI models refuse tools on Chat Completions, while other hosts often serve nothing else.
        return "chat" if provider.name == "openai" and not is_openai_host(url) else next(iter(provider.apis), "")
    wanted = str(api).strip().lower().replace("-", "_").replace(" ", "_")
    if (wanted := _OTHER_NAMES.get(wanted, wanted)) not in provider.apis:
        valid = f"Use one of: {', '.join(provider.apis)}." if provider.apis else "Leave api= out."
        raise FerruleError(f"{provider.name} has no API {api!r}. {valid}")
    return wanted


def is_openai_host(url: str) -> bool:
    return f".{urlsplit(url).hostname}".endswith(".api.openai.com")


def from_environment(variables: tuple[str, ...]) -> str:
    return next((value for variable in variables if (value := os.environ.get(variable, "").strip())), "")


def locate(provider: Provider, base_url: str | None) -> str:
    """The base URL, or nothing for a provider that has no default and was given none."""
    url = str(base_url or "").strip() or from_environment(provider.url_variables) or provider.url
    if not url:
        return ""
    bare = "://" not in url
    try:
        parts = urlsplit(f"http://{url}" if bare else url)
        if bare and provider.name == "ollama":  # As Ollama reads OLLAMA_HOST.
            netloc = f"{'' if parts.hostname else '127.0.0.1'}{parts.netloc}{'' if parts.port else f':{_OLLAMA_PORT}'}"
            parts = parts._replace(netloc=netloc)
        # A bare host with no port may be a public one, which must not be sent a key in the clear.
        if parts.scheme not in ("http", "https") or not parts.hostname or (parts.port is None and bare):
            raise ValueError
    except ValueError:
        raise FerruleError(
            f"The base URL for {provider.name} must start with http:// or https:// and name a host, "
            "as in http://127.0.0.1:8080/v1."
        ) from None
    return parts._replace(path=parts.path.rstrip("/")).geturl()
