"""OpenAI's Responses stream."""

from __future__ import annotations

from stepframe._models.providers.chat import StreamParser, busy, call, delta
from stepframe._types.json import Json

_PIECES = {
    "response.output_text.delta": "content",
    "response.refusal.delta": "refusal",
    "response.reasoning_text.delta": "reasoning_content",
    "response.reasoning_summary_text.delta": "reasoning_content",
}


class ResponsesParser(StreamParser):
    sets_stream = True

    def __init__(self) -> None:
        self._streamed: set[int | None] = set()  # the items whose text came in pieces

    def translate(self, event: Json) -> list[Json]:
        kind = event.get("type", "")
        if key := _PIECES.get(kind):
            self._streamed.add(event.get("output_index"))
            return [{"choices": [{"delta": {key: event["delta"]}}]}]
        if kind == "response.function_call_arguments.delta":
            return busy(event["delta"])  # the finished item has them all
        if kind == "response.output_item.done":
            return self._item(event["item"], event.get("output_index"))
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            return self._end(event["response"], kind)
        if kind == "error" or event.get("error"):
            return [{"error": event.get("error") or event}]
        return busy() if kind.endswith((".added", ".delta", ".done")) else []

    def _item(self, item: Json, index: int | None) -> list[Json]:
        if item["type"] == "function_call":
            return call(index, item.get("arguments"), item["name"], id=item.get("call_id"))
        if item["type"] == "reasoning":
            return delta(reasoning_items=[item])
        if item["type"] != "message":
            return busy()
        whole = () if self._streamed & {index, None} else item.get("content") or ()
        text, refusal = (
            "".join(part.get(key, "") for part in whole) for key in ("text", "refusal")
        )
        kept = {"phase": item["phase"]} if item.get("phase") else None
        return delta(provider_data=kept, content=text, refusal=refusal)

    def _end(self, response: Json, kind: str) -> list[Json]:
        self.done = True
        counts = response.get("usage") or {}
        usage = {
            **counts,
            "prompt_tokens": counts.get("input_tokens"),
            "completion_tokens": counts.get("output_tokens"),
            "prompt_tokens_details": counts.get("input_tokens_details"),
            "completion_tokens_details": counts.get("output_tokens_details"),
        }
        reason = "error" if kind == "response.failed" else "stop"
        if kind == "response.incomplete" or response.get("status") == "incomplete":
            filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
            reason = "content_filter" if filtered else "length"
        facts = {key: response.get(key) for key in ("id", "model", "service_tier", "error")}
        return self.finish(reason, usage if counts else None, **facts)
