"""Cohere's v2 chat API."""

from __future__ import annotations

from typing import Any

from stepframe._citations.quotes import document_source, nearest
from stepframe._history.openai_messages import text_of
from stepframe._models.providers.base import Api, Provider, Replay, Route
from stepframe._models.providers.chat import StreamParser, busy, call, delta
from stepframe._schemas.output import Output
from stepframe._schemas.validation import subschemas
from stepframe._types.json import Json, dumps

_KEYWORDS = {
    *("type", "description", "enum", "items", "properties", "required", "additionalProperties")
}
_REASONS = {
    **dict.fromkeys(("COMPLETE", "STOP_SEQUENCE", "TOOL_CALL"), "stop"),
    **dict.fromkeys(("ERROR", "TIMEOUT"), "error"),
    "MAX_TOKENS": "length",
    "ERROR_TOXIC": "refusal",
}


class CohereParser(StreamParser):
    def __init__(self) -> None:
        self._text: list[str] = []
        self._plan: list[str] = []
        self._citations: list[Json] = []

    def translate(self, event: Json) -> list[Json]:
        kind, change = event.get("type"), event.get("delta") or {}
        message = change.get("message") or {}
        if kind in ("content-start", "content-delta"):
            content = message["content"]
            self._text.append(content.get("text") or "")
            return delta(content=self._text[-1], thinking=content.get("thinking"))
        if kind == "tool-plan-delta":
            self._plan.append(message["tool_plan"])
            return delta(content=message["tool_plan"], provider_data={"tool_plan": True})
        if kind in ("tool-call-start", "tool-call-delta"):
            piece = message["tool_calls"]
            function = piece.get("function") or {}
            return call(
                event.get("index"),
                function.get("arguments"),
                function.get("name"),
                id=piece.get("id"),
            )
        if kind == "citation-start":
            self._citations.append(message["citations"])
            return busy(message)
        if kind == "message-end":
            self.done = True
            counts = change.get("usage") or {}
            tokens = counts.get("tokens") or counts.get("billed_units") or {}
            billed = counts.get("billed_units")  # fewer tokens than it reads
            usage = {
                **counts,
                "billed": billed
                and {
                    "prompt_tokens": billed.get("input_tokens"),
                    "completion_tokens": billed.get("output_tokens"),
                },
                "prompt_tokens": tokens.get("input_tokens"),
                "completion_tokens": tokens.get("output_tokens"),
                "completion_tokens_details": tokens,
            }
            reason = _REASONS.get(given := change.get("finish_reason") or "error", given)
            end = self.finish(reason, usage if tokens else None, error=change.get("error"))
            return delta(spans=self._spans()) + end
        return [{"error": event}] if kind is None else []

    def _spans(self) -> list[tuple[int, int, list[Any]]]:
        """Each cited text where it stands in the reply, whatever unit its offsets were in."""
        plan, text, spans = len("".join(self._plan)), "".join(self._text), []
        for citation in self._citations:
            quote, start = citation.get("text") or "", citation.get("start") or 0
            if citation.get("type", "TEXT_CONTENT") != "TEXT_CONTENT":
                continue
            if (at := nearest(text, quote, start)) is not None:
                sources = list(map(_source, citation.get("sources") or ()))
                spans.append((plan + at, plan + at + len(quote), sources))
        return spans


def _source(given: Json) -> Any:
    """The id of a tool's result, or one of the request's `documents`."""
    if not (document := given.get("document")):
        return str(given.get("id"))
    fields = {key: value for key, value in document.items() if key not in ("id", "title")}
    passage = str(*fields.values()) if len(fields) == 1 else dumps(fields)
    return document_source(given.get("id"), document.get("title"), passage)


class CohereApi(Api):
    parser = CohereParser


class Cohere(Provider):
    family = "cohere"
    routes = dict.fromkeys(
        ("cohere", "cohere_chat"), Route(logs_request=True, litellm_can_stream=False)
    )
    cites_documents = True
    system_anywhere = assistant_first = False

    def serves(self, name: str, provider: str) -> bool:
        return provider in self.routes

    def api_for(self, model: str, path: str) -> Api | None:
        return None if "v1/" in model else CohereApi()

    def document(self, content: Any, call_id: str) -> Any:
        return [{"type": "document", "document": {"id": call_id, "data": {"text": content}}}]

    def name_tool(self, request: Json, name: str) -> None:
        """It can require a call, but cannot name the tool."""
        request["tools"] = [tool for tool in request["tools"] if tool["function"]["name"] == name]
        request["tool_choice"] = "required"

    def enforces(self, output: Output) -> bool:
        nodes = subschemas(output.schema)
        return output.is_strict and all(node.keys() <= _KEYWORDS for node, _ in nodes)

    def restore(self, message: Json, replay: Replay) -> None:
        text = text_of(message["content"])
        if "tool_calls" in message and replay.data.get("tool_plan") and text:
            message["tool_plan"] = text
            del message["content"]
        elif "thinking" in replay.data:
            message["content"] = [{"type": "thinking", "thinking": replay.data["thinking"]}]
            message["content"] += [{"type": "text", "text": text}] if text else []
