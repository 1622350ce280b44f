"""A model behind an HTTP API: a codec and an endpoint, put together."""

from __future__ import annotations

from contextlib import aclosing
from dataclasses import replace
from importlib import import_module

from ferrule.errors import BadRequestError, NetworkError, ProviderError
from ferrule.models.backend import Backend, Capabilities, Replying, Request, Settings
from ferrule.models.endpoint import Endpoint, Exchange
from ferrule.models.failures import is_lasting, request_id
from ferrule.models.probes import PROBES
from ferrule.models.profiles import profile_for
from ferrule.models.providers import Provider, is_openai_host
from ferrule.models.wire.codec import Codec, Decoder, Target
from ferrule.runtime import Runtime

_CODECS = {
    "chat": "chat.ChatCodec",
    "responses": "responses.ResponsesCodec",
    "messages": "anthropic.AnthropicCodec",
    "generate_content": "gemini.GeminiCodec",
    "converse": "bedrock.BedrockCodec",
    "ollama": "ollama.OllamaCodec",
    "assistants": "assistants.AssistantsCodec",
}
_NOT_FOR_THE_BODY = ("headers", "region", "api_version", "assistant_id", "thread_id", "previous_response_id")


def open_remote(provider: Provider, api: str, name: str, url: str, api_key: str | None, settings: Settings) -> Backend:
    options = {key: settings.extra[key] for key in _NOT_FOR_THE_BODY if key in settings.extra}
    endpoint = Endpoint(provider, api, name, url, api_key, settings.timeout, options)
    # Behind the openai prefix, a gateway to OpenAI's models has their quirks, and any other server has not.
    foreign = provider.name == "openai" and not is_openai_host(url) and not _is_openai_model(name)
    profile = profile_for("compatible" if foreign else provider.name, api, name)
    origin = f"{provider.name}/{api}/{endpoint.host}/{name}"
    target = Target(name, origin, None if foreign else provider.price_list, profile, settings, options)
    module, _, codec = _CODECS[api].partition(".")
    return Remote(getattr(import_module(f"ferrule.models.wire.{module}"), codec)(target), endpoint)


def _is_openai_model(name: str) -> bool:
    return name.startswith(("gpt-", "chatgpt", "o1", "o3", "o4")) and "oss" not in name


class Remote:
    def __init__(self, codec: Codec, endpoint: Endpoint) -> None:
        self._codec = codec
        self._endpoint = endpoint
        self._probe = PROBES.get(endpoint.provider.name)

    async def capabilities(self, runtime: Runtime) -> Capabilities:
        if probe := self._probe:
            try:
                answer = await self._endpoint.fetch(probe.ask(self._endpoint.model), Request(()), runtime)
                facts = {field: fact for field, fact in probe.read(answer).items() if fact is not None}
            except (ProviderError, AttributeError) as error:
                if getattr(error, "retryable", False):  # Down, or still loading: the next step asks again.
                    return self._codec.capabilities
                facts = {}  # An older server, or a proxy that passes only the chat route.
            if self._codec.settings.context_window:
                facts.pop("context_window", None)
            self._codec.capabilities, self._probe = replace(self._codec.capabilities, **facts), None
        return self._codec.capabilities

    async def respond(self, request: Request, runtime: Runtime) -> Replying:
        codec = self._codec
        while True:
            path, body, decoder = codec.encode(request)
            try:
                async with aclosing(self._converse(Exchange(path, body), decoder, request, runtime)) as events:
                    async for event in events:
                        yield event
                return
            except BadRequestError as error:
                if decoder.draft.has_content or not is_lasting(error) or not codec.adapt(error, request):
                    raise

    async def _converse(self, first: Exchange, decoder: Decoder, request: Request, runtime: Runtime) -> Replying:
        draft, exchange = decoder.draft, first
        while True:
            with self._endpoint.explaining(exchange, request), decoder.reading_errors():
                try:
                    async with aclosing(self._endpoint.payloads(exchange, request, runtime)) as batches:
                        async for batch in batches:
                            for payload in batch:
                                decoder.feed(payload)
                                if request.stream:
                                    for delta in draft.take_deltas():
                                        yield delta
                    follow_up = decoder.follow_up()
                    if not (follow_up or draft.finish):
                        raise NetworkError("ended its reply before it was finished")
                except NetworkError:
                    if not (draft.finish or draft.calls):  # A call that was cut off goes back to the model.
                        raise
                    follow_up = None
            if follow_up is None:
                break
            await runtime.sleep(follow_up.wait)
            exchange = Exchange(follow_up.path, follow_up.body, follow_up.method)
        if found := request_id(exchange.response_headers):
            draft.metadata["request_id"] = found
        with self._endpoint.explaining(exchange, request):
            reply = decoder.reply()
        yield reply
