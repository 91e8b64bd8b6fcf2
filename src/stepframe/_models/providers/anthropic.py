"""Anthropic's Messages stream."""

from __future__ import annotations

from stepframe._models.providers.openai import StreamParser, busy, call, delta
from stepframe._types.json import Json


class AnthropicParser(StreamParser):
    def __init__(self) -> None:
        self._calls: set[int] = set()  # other blocks with input are tools that the server runs
        self._usage: Json = {}

    def translate(self, event: Json) -> list[Json]:
        kind = event.get("type")
        if kind == "content_block_delta":
            return self._piece(event["delta"], event["index"])
        if kind == "content_block_start":
            block = event["content_block"]
            if block["type"] == "tool_use":
                self._calls.add(event["index"])
                return call(event["index"], block.get("input") or "", block["name"], id=block["id"])
            if block["type"] == "redacted_thinking":
                return delta(thinking_blocks=[block])
            return self._piece(block, event["index"])
        if kind == "message_start":
            message = event["message"]
            return [
                {
                    "usage": self._count(message),
                    "id": message.get("id"),
                    "model": message.get("model"),
                }
            ]
        if kind == "message_delta" and (reason := event["delta"].get("stop_reason")):
            return self.finish(reason, self._count(event))
        self.done = kind == "message_stop"
        return [event] if "error" in event else []

    def close(self) -> list[Json]:
        return []

    def _piece(self, piece: Json, index: int) -> list[Json]:
        if "text" in piece:
            return delta(content=piece["text"])
        if "partial_json" in piece and index in self._calls:
            return call(index, piece["partial_json"])
        if "thinking" in piece or "signature" in piece:
            text, signature = piece.get("thinking", ""), piece.get("signature", "")
            block = {"type": "thinking", "thinking": text, "signature": signature}
            return delta(reasoning_content=text, thinking_blocks=[block])
        return busy()

    def _count(self, holder: Json) -> Json:
        """Later counts are running totals, and `input_tokens` leaves out the cache."""
        self._usage.update((k, v) for k, v in (holder.get("usage") or {}).items() if v is not None)
        usage = self._usage
        read, written = (
            usage.get(f"cache_{kind}_input_tokens", 0) for kind in ("read", "creation")
        )
        return {
            "prompt_tokens": usage.get("input_tokens", 0) + read + written,
            "completion_tokens": usage.get("output_tokens"),
            "prompt_tokens_details": {
                "cached_tokens": read,
                "cache_write_tokens": written,
                "cache_creation_token_details": usage.get("cache_creation"),
            },
            "completion_tokens_details": {
                "reasoning_tokens": usage.get("output_tokens_details", {}).get("thinking_tokens")
            },
        }
