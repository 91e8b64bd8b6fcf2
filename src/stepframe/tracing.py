"""OpenTelemetry spans for each turn, request and tool, by the GenAI conventions.

Only what is named here is exported. Request options hold keys, and an exception's message can
hold a key or a user's text, so neither is ever copied whole.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from stepframe._content.values import json_text
from stepframe._history.openai_messages import text_of, to_messages
from stepframe._loop import tracing as spans
from stepframe._loop.turn import Turn
from stepframe._types.json import Json

try:
    from opentelemetry import context, trace
except ImportError as error:
    raise ImportError(
        'stepframe.tracing needs OpenTelemetry. In the checkout, run: pip install ".[tracing]"'
    ) from error

__all__ = ["disable", "enable"]

_SAMPLING = (
    *("temperature", "top_p", "top_k", "max_tokens", "seed"),
    *("frequency_penalty", "presence_penalty"),
)
_USAGE = {
    "prompt_tokens": "gen_ai.usage.input_tokens",
    "completion_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
    "usd": "stepframe.usd",
}
_PROVIDERS = {  # where the conventions' name is not LiteLLM's
    "": "custom",
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "cohere_chat": "cohere",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}


def enable(tracer_provider: trace.TracerProvider | None = None, content: bool = False) -> None:
    """Trace every turn that starts from now on, in all agents and threads.

    Args:
        tracer_provider: Where the spans go. The default is OpenTelemetry's global provider.
        content: Also export messages, tool definitions, arguments and results.
    """
    if not isinstance(tracer_provider, trace.TracerProvider | None):
        raise TypeError("tracer_provider must be an OpenTelemetry TracerProvider, or None.")
    if not isinstance(content, bool):  # "false" from the environment would export everything
        raise TypeError(f"content must be True or False, not {content!r}.")
    spans.root = _Span(trace.get_tracer("stepframe", tracer_provider=tracer_provider), content)


def disable() -> None:
    """Stop tracing. A turn that has begun still finishes its spans."""
    spans.root = None


@dataclass
class _Span:
    tracer: trace.Tracer
    content: bool
    span: trace.Span = trace.INVALID_SPAN  # the root has none: a turn joins the caller's trace
    session: str | None = None
    limit: int = 0  # how much of a result the model sees
    before: Json | None = None  # what a resumed turn had used already

    def child(self, kind: str, **facts: Any) -> _Span:
        child = _Span(self.tracer, self.content, self.span, self.session, self.limit)
        getattr(child, f"_begin_{kind}")(**facts)
        return child

    def activate(self) -> None:
        context.attach(trace.set_span_in_context(self.span))  # the context ends with the tool

    def end(self, error: BaseException | None = None, **facts: Any) -> None:
        failure = type(error).__name__ if isinstance(error, Exception) else None
        if row := facts.get("row"):
            self._set({"stepframe.status": row.status})
            self._reveal("tool.call.result", lambda: row.rendered(self.limit).text)
            if row.status != "interrupted":
                failure = (failure or "tool_error") if row.status == "error" else None
        elif error and not failure:  # a break, a cancellation or Ctrl-C
            self._set({"stepframe.status": "interrupted"})
        if usage := facts.get("usage"):
            known = (key for key in _USAGE if usage[key] is not None)
            self._set({_USAGE[key]: usage[key] - (self.before or {}).get(key, 0) for key in known})
            self._set({"stepframe.usage_estimated": usage["estimated"]})
        if reply := facts.get("reply"):
            self._set({f"gen_ai.response.{key}": reply.facts.get(key) for key in ("id", "model")})
            self._set({"gen_ai.usage.cache_write.input_tokens": reply.counts.written or None})
            for call in reply.provider_calls.calls.values():
                self._provider_call(call, *reply.provider_calls.times[call["id"]])
            if not error:
                finish = "tool_call" if reply.calls and reply.finish == "stop" else reply.finish
                self._answer(finish, reply.text, reply.calls)
        if last := facts.get("last"):
            self._answer(last[-1]["reason"], last[-1]["text"], [])
        if failure:
            self._set({"error.type": failure})
            self.span.set_status(trace.StatusCode.ERROR)
        self.span.end()

    def _begin_turn(self, turn: Turn) -> None:
        self.session, self.limit = turn.session, turn.history.limit
        self.before = {key: used or 0 for key, used in turn.ledger.usage.items()}
        self._start("invoke_agent", turn.settings.name, {"agent.name": turn.settings.name})
        asked = [replace(row, status="ok") for row in turn.history.rows[-1:] if row.role == "user"]
        self._reveal("input.messages", lambda: list(map(_message, to_messages(asked, self.limit))))

    def _begin_request(self, profile: Any, request: Json) -> None:
        model = profile.name.removeprefix(f"{profile.provider}/")
        provider = _PROVIDERS.get(profile.provider, profile.provider)
        options = {"max_tokens": request.get("max_completion_tokens"), **request}
        sampling = {f"request.{name}": options.get(name) for name in _SAMPLING}
        facts = {"provider.name": provider, "request.model": model, **sampling}
        self._start("chat", model, facts, trace.SpanKind.CLIENT)
        self._reveal("input.messages", lambda: list(map(_message, request["messages"])))
        tools = request.get("tools", ())
        # Only the names of the provider's own, since a definition may hold a key.
        theirs = [t.get("type") or next(iter(t)) for t in request.get("provider_tools", ())]
        self._reveal(
            "tool.definitions",
            lambda: (
                [{"type": t["type"], **t[t["type"]]} for t in tools]
                + [{"type": kind, "name": kind} for kind in theirs]
            ),
        )

    def _begin_tool(self, spec: Any, row: Any) -> None:
        facts = {"tool.name": spec.name, "tool.call.id": row.call_id, "tool.type": "function"}
        self._start("execute_tool", spec.name, facts)
        self._reveal("tool.call.arguments", lambda: row.arguments)

    def _provider_call(self, call: Json, began: int, ended: int) -> None:
        child = replace(self)
        facts = {"tool.name": call["name"], "tool.call.id": call["id"], "tool.type": "extension"}
        child._start("execute_tool", call["name"], facts, began=began)
        if call["arguments"] is not None:
            child._reveal("tool.call.arguments", lambda: call["arguments"])
        if call["response"] is not None:
            child._reveal("tool.call.result", lambda: call["response"])
        child.span.end(ended)

    def _start(
        self,
        operation: str,
        name: str,
        facts: Json,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
        began: int | None = None,
    ) -> None:
        facts = {"operation.name": operation, "conversation.id": self.session, **facts}
        known = {f"gen_ai.{key}": value for key, value in facts.items() if value is not None}
        parent = None if operation == "invoke_agent" else trace.set_span_in_context(self.span)
        self.span = self.tracer.start_span(
            f"{operation} {name}", parent, kind, known, start_time=began
        )

    def _answer(self, finish: str, text: str, calls: list[Any]) -> None:
        finish = "content_filter" if finish == "refusal" else finish
        self._set({"gen_ai.response.finish_reasons": [finish]})

        def messages() -> list[Json]:
            parts = _text(text) + [_call(call.id, call.name, call.arguments) for call in calls]
            return [{"role": "assistant", "parts": parts, "finish_reason": finish}]

        self._reveal("output.messages", messages)

    def _set(self, facts: Json) -> None:
        self.span.set_attributes({key: value for key, value in facts.items() if value is not None})

    def _reveal(self, name: str, build: Callable[[], Any]) -> None:
        """The one way out for content, which is not even built unless it will be exported."""
        if self.content and self.span.is_recording():
            value = build()
            self._set({f"gen_ai.{name}": value if isinstance(value, str) else json_text(value)})


def _message(message: Json) -> Json:
    """In the conventions' shape, less images and reasoning."""
    text = text_of(message.get("content"))
    parts = _text(text)
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": text}]
    for call in message.get("tool_calls") or ():
        parts.append(_call(call["id"], call["function"]["name"], call["function"]["arguments"]))
    return {"role": message["role"], "parts": parts}


def _text(text: str) -> list[Json]:
    return [{"type": "text", "content": text}] if text else []


def _call(call_id: str, name: str, arguments: str) -> Json:
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}
