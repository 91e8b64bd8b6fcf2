"""Cohere's v2 chat stream."""

from __future__ import annotations

from stepframe._models.providers.openai import StreamParser, busy, call, delta
from stepframe._types.json import Json

_REASONS = {"MAX_TOKENS": "length", "ERROR": "error", "TIMEOUT": "error", "ERROR_TOXIC": "refusal"}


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
            return delta(tool_plan=message["tool_plan"])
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
            usage = {
                **counts,
                "prompt_tokens": tokens.get("input_tokens"),
                "completion_tokens": tokens.get("output_tokens"),
                "completion_tokens_details": tokens,
            }
            reason = _REASONS.get(change.get("finish_reason", ""), "stop")
            end = self.finish(reason, usage if tokens else None, error=change.get("error"))
            return delta(spans=self._spans()) + end
        return [{"error": event}] if kind is None else []

    def close(self) -> list[Json]:
        return []

    def _spans(self) -> list[tuple[int, int, list[str]]]:
        """Each cited text where it stands in the reply, whatever unit its offsets were in."""
        plan, text, spans = len("".join(self._plan)), "".join(self._text), []
        for citation in self._citations:
            quote, start = citation.get("text") or "", citation.get("start") or 0
            if citation.get("type", "TEXT_CONTENT") != "TEXT_CONTENT":
                continue
            places = (text.rfind(quote, 0, start + len(quote)), text.find(quote, start))
            if found := [place for place in places if place >= 0]:
                start = plan + min(found, key=lambda place: abs(place - start))
                sources = [str(source.get("id")) for source in citation.get("sources") or ()]
                spans.append((start, start + len(quote), sources))
        return spans
