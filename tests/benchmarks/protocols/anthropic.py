"""Anthropic Messages."""

from __future__ import annotations

from collections.abc import Iterator

from history import History, require
from routes import ROUTES

from protocols.common import PROMPT_TOKENS, Json, Reply, fragments, named_event, text_of

PATH = "/v1/messages"
MAX_CACHE_MARKERS = 4


def cache_markers(value: object) -> int:
    if isinstance(value, dict):
        return bool(value.get("cache_control")) + sum(map(cache_markers, value.values()))
    return sum(map(cache_markers, value)) if isinstance(value, list) else 0


def read(body: Json) -> History:
    require(cache_markers(body) <= MAX_CACHE_MARKERS, "too many cache_control markers")
    messages = body["messages"]
    blocks = [b for m in messages if isinstance(m["content"], list) for b in m["content"]]
    return History(
        text_of(messages[0]["content"]),
        {t["name"] for t in body["tools"]},
        "".join(text_of(m["content"]) for m in messages if m["role"] == "assistant"),
        [(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"],
        [(b["tool_use_id"], text_of(b["content"])) for b in blocks if b["type"] == "tool_result"],
    )


def events(reply: Reply) -> Iterator[str]:
    turn, tokens, calls, _ = reply

    def block(index: int, start: Json, deltas: list[Json]) -> Iterator[str]:
        yield named_event("content_block_start", index=index, content_block=start)
        yield from (named_event("content_block_delta", index=index, delta=d) for d in deltas)
        yield named_event("content_block_stop", index=index)

    head = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "content": []}
    usage = {"input_tokens": PROMPT_TOKENS, "output_tokens": 1}
    model = ROUTES["anthropic"].model
    yield named_event("message_start", message={**head, "model": model, "usage": usage})
    text = [{"type": "text_delta", "text": token} for token in tokens]
    yield from block(0, {"type": "text", "text": ""}, text)
    for index, (id_, name, arguments) in enumerate(calls, 1):
        pieces = [{"type": "input_json_delta", "partial_json": p} for p in fragments(arguments)]
        yield from block(index, {"type": "tool_use", "id": id_, "name": name, "input": {}}, pieces)
    stop = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    yield named_event("message_delta", delta=stop, usage={"output_tokens": len(tokens)})
    yield named_event("message_stop")
