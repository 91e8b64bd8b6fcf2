"""OpenAI Responses."""

from __future__ import annotations

import json
from collections.abc import Iterator

from history import History
from routes import ROUTES

from protocols.common import PROMPT_TOKENS, Json, Reply, fragments, named_event, text_of

PATH = "/v1/responses"
PADDING = {"obfuscation": "0123456789ab"}  # the API pads every delta to hide its length
Events = Iterator[tuple[str, Json]]


def read(body: Json) -> History:
    items = body["input"]
    calls = [i for i in items if i.get("type") == "function_call"]
    outputs = [i for i in items if i.get("type") == "function_call_output"]
    return History(
        "".join(text_of(i["content"]) for i in items if i.get("role") == "user"),
        {t["name"] for t in body["tools"]},
        "".join(text_of(i["content"]) for i in items if i.get("role") == "assistant"),
        [(c["call_id"], c["name"], json.loads(c["arguments"])) for c in calls],
        [(o["call_id"], text_of(o["output"])) for o in outputs],
    )


def message_events(item: Json, tokens: list[str]) -> Events:
    at = {"item_id": item["id"], "content_index": 0}
    (part,) = item["content"]
    yield "output_item.added", {"item": {**item, "status": "in_progress", "content": []}}
    yield "content_part.added", {**at, "part": {**part, "text": ""}}
    for token in tokens:
        yield "output_text.delta", {**at, "delta": token, "logprobs": [], **PADDING}
    yield "output_text.done", {**at, "text": part["text"], "logprobs": []}
    yield "content_part.done", {**at, "part": part}
    yield "output_item.done", {"item": item}


def call_events(item: Json) -> Events:
    at = {"item_id": item["id"]}
    yield "output_item.added", {"item": {**item, "status": "in_progress", "arguments": ""}}
    for piece in fragments(item["arguments"]):
        yield "function_call_arguments.delta", {**at, "delta": piece, **PADDING}
    yield "function_call_arguments.done", {**at, "arguments": item["arguments"]}
    yield "output_item.done", {"item": item}


def snapshot(reply: Reply, output: list[Json]) -> Json:
    """The whole response, which opens the stream with no output and closes it with all of it."""
    usage = {
        "input_tokens": PROMPT_TOKENS,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": len(reply.tokens),
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": PROMPT_TOKENS + len(reply.tokens),
    }
    return {
        "id": f"resp_{reply.turn}",
        "object": "response",
        "created_at": 1750000000,
        "status": "completed" if output else "in_progress",
        "error": None,
        "incomplete_details": None,
        "model": ROUTES["responses"].model,
        "output": output,
        "parallel_tool_calls": True,
        "reasoning": {"effort": "none", "summary": None},
        "text": {"format": {"type": "text"}},
        "tool_choice": "auto",
        "tools": reply.tools,
        "usage": usage if output else None,
        "metadata": {},
    }


def unnumbered(reply: Reply) -> Events:
    text = {"type": "output_text", "text": "".join(reply.tokens), "annotations": [], "logprobs": []}
    message = {
        "id": f"msg_{reply.turn}",
        "type": "message",
        "status": "completed",
        "role": "assistant",
        "phase": "commentary" if reply.calls else "final_answer",
        "content": [text],
    }
    call = {"type": "function_call", "status": "completed"}
    calls = [
        {"id": f"fc_{id_}", **call, "call_id": id_, "name": name, "arguments": arguments}
        for id_, name, arguments in reply.calls
    ]
    yield "created", {"response": snapshot(reply, [])}
    yield "in_progress", {"response": snapshot(reply, [])}
    for index, item in enumerate([message_events(message, reply.tokens), *map(call_events, calls)]):
        yield from ((kind, {**fields, "output_index": index}) for kind, fields in item)
    yield "completed", {"response": snapshot(reply, [message, *calls])}


def events(reply: Reply) -> Iterator[str]:
    for number, (kind, fields) in enumerate(unnumbered(reply)):
        yield named_event(f"response.{kind}", **fields, sequence_number=number)
