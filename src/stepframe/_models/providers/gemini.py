"""Gemini, on Google's own API and on Vertex AI."""

from __future__ import annotations

import re
from typing import Any

from stepframe._models.providers.base import Provider, Replay
from stepframe._models.providers.chat import StreamParser, busy, call, delta
from stepframe._types.json import Json, dumps

_FILTERS = "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY"
_REASONS = {"STOP": "stop", "MAX_TOKENS": "length", **dict.fromkeys(_FILTERS.split(), "refusal")}
# LiteLLM parses a result as JSON. Gemini takes "$ref" in it for media, and refuses the others.
_MISREAD = re.compile(r'"\$ref"|NaN|Infinity|[eE]\+?\d{3}|\\u[dD]')
_PATH_STEP = re.compile(r"""\[(\d+)\]|\[["'](.*?)["']\]|\.([^.\[]+)""")


class GeminiParser(StreamParser):
    def __init__(self) -> None:
        self._count = 0
        self._call: Json | None = None  # Vertex can stream one call's arguments over many parts
        self._continuing: str | None = None

    def translate(self, event: Json) -> list[Json]:
        if "error" in event:
            return [event]
        chunks: list[Json] = []
        candidate = (event.get("candidates") or [{}])[0]
        for part in (candidate.get("content") or {}).get("parts") or ():
            chunks += self._part(part)
        if "promptTokenCount" in (counts := event.get("usageMetadata") or {}):
            thoughts = counts.get("thoughtsTokenCount", 0)
            usage = {
                "prompt_tokens": counts["promptTokenCount"]
                + counts.get("toolUsePromptTokenCount", 0),
                "completion_tokens": counts.get("candidatesTokenCount", 0) + thoughts,
                "cached_tokens": counts.get("cachedContentTokenCount"),
                "completion_tokens_details": {"reasoning_tokens": thoughts},
            }
            chunks.append(
                {"usage": usage, "id": event.get("responseId"), "model": event.get("modelVersion")}
            )
        if "promptFeedback" in event and event["promptFeedback"].get("blockReason"):
            chunks += self.finish("content_filter")
        elif reason := candidate.get("finishReason"):
            chunks += self.finish(_REASONS.get(reason, "error"))
            if reason not in _REASONS or (self._call and reason == "STOP"):
                detail = candidate.get("finishMessage", "The reply is incomplete.")
                chunks.append({"error": {"message": f"{reason}: {detail}"}})
        return chunks

    def _part(self, part: Json) -> list[Json]:
        signature = part.get("thoughtSignature")
        if (piece := part.get("functionCall")) is None:
            text = part.get("text", "")
            chunks = delta(reasoning_content=text) if part.get("thought") else delta(content=text)
            if signature:
                chunks += delta(provider_data={"thought_signatures": [signature]})
            return chunks
        whole = self._call = self._call or {"args": {}}
        whole.update((key, piece[key]) for key in ("name", "id", "args") if piece.get(key))
        if signature:
            whole["signed"] = {"thought_signature": signature}
        for argument in piece.get("partialArgs") or ():
            self._place(whole["args"], argument)
        if piece.get("willContinue"):
            return busy(piece)
        self._call, self._count = None, self._count + 1
        keys = {"id": whole.get("id"), "provider_specific_fields": whole.get("signed")}
        return call(self._count, whole["args"], whole["name"], **keys) if "name" in whole else []

    def _place(self, holder: Any, argument: Json) -> None:
        path = argument["jsonPath"]
        keys = [
            int(index) if index else quoted or name
            for index, quoted, name in _PATH_STEP.findall(path)
        ]
        for key, following in zip(keys, [*keys[1:], None], strict=True):
            empty: Any = None if following is None else [] if isinstance(following, int) else {}
            if isinstance(key, int):
                holder += [empty] * (key == len(holder))
            else:
                holder.setdefault(key, empty)
            parent, holder = holder, holder[key]
        kinds = [kind for kind in ("stringValue", "numberValue", "boolValue") if kind in argument]
        if kinds:
            joins = path == self._continuing and isinstance(holder, str)
            parent[key] = holder + argument[kinds[0]] if joins else argument[kinds[0]]
        self._continuing = path if argument.get("willContinue") else None


class Gemini(Provider):
    family = "gemini"
    routes = ("gemini",)
    endpoints = {":streamGenerateContent": GeminiParser}
    logs_request = True
    takes_own_ids = system_anywhere = assistant_first = False

    def serves(self, name: str, provider: str) -> bool:
        return provider in ("gemini", "vertex_ai", "vertex_ai_beta") and "gemini" in name

    def result(self, content: Any) -> Any:
        return dumps({"content": content}) if _MISREAD.search(content) else content

    def restore(self, message: Json, replay: Replay) -> None:
        if "thought_signatures" in replay.data and "signed_calls" not in replay.data:
            signatures = replay.data["thought_signatures"]
            message["provider_specific_fields"] = {"thought_signatures": signatures}
