"""Spans and metrics that follow OpenTelemetry's conventions for generative AI."""

from __future__ import annotations

import time
from contextlib import AbstractContextManager
from typing import Any

from ferrule import exact_json
from ferrule.agent.runner import Runner
from ferrule.errors import FerruleError
from ferrule.messages import CallRecord, Message, Reply

try:
    from opentelemetry import metrics, trace
except ImportError:
    raise FerruleError("Telemetry needs OpenTelemetry. Install Ferrule with the [otel] extra.") from None

__all__ = ["Telemetry"]

_PROVIDERS = {"azure": "azure.ai.openai", "bedrock": "aws.bedrock", "gemini": "gcp.gemini", "mistral": "mistral_ai"}
_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4**power for power in range(14)]
_LONGEST_CONTENT = 10_000


class Telemetry:
    """Pass it as an agent's `hooks=`. Prompts, arguments and results are left out unless `content` is true."""

    def __init__(
        self,
        *,
        content: bool = False,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
    ) -> None:
        self._content = content
        self._tracer = trace.get_tracer("ferrule", tracer_provider=tracer_provider)
        histogram = metrics.get_meter("ferrule", meter_provider=meter_provider).create_histogram
        self._seconds = histogram("gen_ai.client.operation.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS)
        self._tokens = histogram("gen_ai.client.token.usage", "{token}", explicit_bucket_boundaries_advisory=_TOKENS)

    def trace_run(self, runner: Runner) -> _RunTrace:
        return _RunTrace(self, runner)


class _Operation:
    """A span, and its duration as a metric."""

    def __init__(self, owner: Telemetry, name: str, subject: str, parent: _Operation | None, facts: Any) -> None:
        self._owner, self._began = owner, time.perf_counter()
        self.facts = {"gen_ai.operation.name": name, **facts}
        kind = trace.SpanKind.CLIENT if name == "chat" else trace.SpanKind.INTERNAL
        inside = trace.set_span_in_context(parent.span) if parent else None
        self.span: trace.Span = owner._tracer.start_span(f"{name} {subject}", inside, kind, self.facts)

    def end(self, error_type: str | None = None) -> None:
        # An error's own words can hold content, so only its type is given.
        if error_type:
            self.span.set_status(trace.StatusCode.ERROR)
            self.span.set_attribute("error.type", error_type)
        failure = {"error.type": error_type} if error_type else {}
        self._owner._seconds.record(time.perf_counter() - self._began, self.facts | failure)
        self.span.end()


class _RunTrace:
    def __init__(self, owner: Telemetry, runner: Runner) -> None:
        self._owner, self._runner, self._state = owner, runner, runner.state
        name = runner.config.name
        self._run = _Operation(owner, "invoke_agent", name, None, {"gen_ai.agent.name": name, **self._model()})
        if self._state.chat_id:
            self._run.span.set_attribute("gen_ai.conversation.id", self._state.chat_id)
        self._asking: _Operation | None = None
        self._calls: dict[str, _Operation] = {}
        self._error: BaseException | None = None
        self._unsent = len(self._state.messages) - 1

    def hear(self, hook: str, subject: Any) -> None:
        if hook == "on_new_message" and subject == "assistant":
            self._ask()
        elif hook == "on_reply":
            self._receive(subject)
        elif hook == "on_error" and hasattr(subject, "run") and subject.run:
            self._error = subject
        elif hook == "on_tool_call" and not subject.agent:  # A specialist's calls are in its own trace.
            self._start(subject)
        elif hook == "on_tool_result" and subject.id in self._calls:
            self._finish(subject)

    def running(self, call_id: str) -> AbstractContextManager[Any]:
        return trace.use_span(self._calls[call_id].span, record_exception=False, set_status_on_exception=False)

    def end(self) -> None:
        failure = type(self._error).__name__ if self._error else None
        for left_open in filter(None, [self._asking, *self._calls.values()]):
            left_open.end(failure)
        usage, ending = self._state.usage, self._state.ending
        self._run.span.set_attributes(_usage(usage) | {"ferrule.run.id": self._state.id})
        self._run.span.set_attribute("ferrule.run.status", ending.status if ending else "cancelled")
        self._run.end(failure)

    def _model(self) -> dict[str, str]:
        provider, _, name = self._runner.fallback.models[0].spec.partition(":")
        return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": name}

    def _ask(self) -> None:
        model = self._model()
        self._asking = _Operation(self._owner, "chat", model["gen_ai.request.model"], self._run, model)
        if self._owner._content:  # Only what is new, or a trace would grow with the square of a chat's length.
            new, self._unsent = self._state.messages[self._unsent :], len(self._state.messages) + 1
            self._asking.span.set_attribute("gen_ai.input.messages", exact_json.dumps([*map(self._message, new)]))

    def _receive(self, reply: Reply) -> None:
        asking, self._asking = self._asking, None
        assert asking is not None
        asking.facts |= self._model()  # It may have fallen back.
        said = {f"gen_ai.response.{key}": str(reply.api_metadata.get(key, "")) for key in ("id", "model")}
        asking.span.set_attributes(asking.facts | {key: value for key, value in said.items() if value})
        asking.span.set_attributes(_usage(reply.usage) | {"gen_ai.response.finish_reasons": [reply.finish_reason]})
        if self._owner._content:
            message = self._message(reply.message) | {"finish_reason": reply.finish_reason}
            asking.span.set_attribute("gen_ai.output.messages", exact_json.dumps([message]))
        for kind, tokens in (("input", reply.usage.input_tokens), ("output", reply.usage.output_tokens)):
            self._owner._tokens.record(tokens, asking.facts | {"gen_ai.token.type": kind})
        asking.end()

    def _start(self, call: CallRecord) -> None:
        # A name that the model made up would be a new series of every metric.
        name = call.name if call.parent or self._state.rules.toolbox.knows(call.name) else "unknown"
        facts = {"gen_ai.tool.name": name, "gen_ai.tool.type": "function"}
        parent = self._calls.get(call.parent or "", self._run)
        self._calls[call.id] = _Operation(self._owner, "execute_tool", name, parent, facts)
        self._calls[call.id].span.set_attribute("gen_ai.tool.call.id", call.id)

    def _finish(self, call: CallRecord) -> None:
        operation, audit = self._calls.pop(call.id), call.audit
        operation.span.set_attributes({"ferrule.tool.cached": call.cached, "ferrule.tool.repairs": len(call.repairs)})
        if self._owner._content:
            operation.span.set_attribute("gen_ai.tool.call.arguments", exact_json.dumps(audit["arguments"]))
            operation.span.set_attribute("gen_ai.tool.call.result", audit["result_summary"] or audit["error"] or "")
        operation.end(None if call.success else "tool_error")

    def _message(self, message: Message) -> dict[str, Any]:
        redactor, keys = self._state.redactor, self._state.rules.toolbox.secret_keys
        text = redactor.summary(message.content, _LONGEST_CONTENT)
        parts: list[dict[str, Any]] = [{"type": "text", "content": text}] if text else []
        if message.role == "tool":
            parts = [{"type": "tool_call_response", "id": message.tool_call_id, "response": text}]
        for call in message.tool_calls:
            arguments = redactor.data(call.arguments, keys, _LONGEST_CONTENT)
            parts.append({"type": "tool_call", "id": call.id, "name": redactor.text(call.name), "arguments": arguments})
        return {"role": message.role, "parts": parts}


def _usage(usage: Any) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    }
