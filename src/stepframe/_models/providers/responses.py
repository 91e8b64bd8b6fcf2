"""OpenAI's Responses API, which Azure and some other servers also speak."""

from __future__ import annotations

from itertools import groupby

from stepframe._models.attachments import Attachment
from stepframe._models.providers.base import Api, Outgoing
from stepframe._models.providers.chat import StreamParser, busy, call, delta
from stepframe._models.providers.responses_tools import ToolReader, finish_tools, quotes_in
from stepframe._types.json import Json

_PIECES = {
    "response.output_text.delta": "content",
    "response.refusal.delta": "refusal",
    "response.reasoning_text.delta": "reasoning_content",
    "response.reasoning_summary_text.delta": "reasoning_content",
}
_INCOMPLETE = {
    **dict.fromkeys((None, "max_output_tokens", "max_messages"), "length"),
    "reasoning_deadline_exceeded": "length",
    "content_filter": "refusal",
}
_ENCRYPTED = "reasoning.encrypted_content"


class ResponsesParser(StreamParser):
    api = "responses"

    def __init__(self) -> None:
        self._streamed: set[int | None] = set()  # the items whose text came in pieces
        self._tools = ToolReader()

    def translate(self, event: Json) -> list[Json]:
        kind = event.get("type", "")
        if key := _PIECES.get(kind):
            self._streamed.add(event.get("output_index"))
            return [{"choices": [{"delta": {key: event["delta"]}}]}]
        if kind == "response.function_call_arguments.delta":
            return busy(event["delta"])  # the finished item has them all
        if kind == "response.output_item.added":
            return self._tools.read(event["item"], done=False) or busy()
        if kind == "response.output_item.done":
            return self._item(event["item"], event.get("output_index"))
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            return self._end(event["response"], kind.removeprefix("response."))
        if kind == "error" or (not kind and event.get("error")):
            return [{"error": event.get("error") or event}]
        return busy() if kind.endswith((".added", ".delta", ".done")) else []

    def _item(self, item: Json, index: int | None) -> list[Json]:
        if item["type"] == "function_call":
            rest = _without(item, "type", "call_id", "name", "arguments")
            chunks = call(index, item.get("arguments"), item["name"], id=item.get("call_id"))
            return chunks + self.block(rest, call=index)
        if item["type"] != "message":
            return self.block(item) + self._tools.read(item, done=True)
        parts = item.get("content") or ()
        whole = () if self._streamed & {index, None} else parts
        text, refusal = ("".join(p.get(key, "") for p in whole) for key in ("text", "refusal"))
        rest = _without(item, "type", "role", "content")
        if annotations := [note for part in parts for note in part.get("annotations") or ()]:
            rest["annotations"] = annotations
        cited = delta(quotes=quotes_in(list(parts))) if annotations else []
        cited += self._tools.linked_files(annotations)
        return (
            delta(content=text, refusal=refusal) + cited + self.block(rest, text=True, breaks=True)
        )

    def _end(self, response: Json, status: str) -> list[Json]:
        self.done = True
        counts = response.get("usage") or {}
        usage = {
            **counts,
            "prompt_tokens": counts.get("input_tokens"),
            "completion_tokens": counts.get("output_tokens"),
            "prompt_tokens_details": counts.get("input_tokens_details"),
            "completion_tokens_details": counts.get("output_tokens_details"),
            "searches": (response.get("tool_usage") or {})
            .get("web_search", {})
            .get("num_requests"),
        }
        status = (response.get("status") or status) if status == "completed" else status
        reason = "stop" if status == "completed" else "error"
        if status == "incomplete":
            why = (response.get("incomplete_details") or {}).get("reason")
            reason = _INCOMPLETE.get(why, str(why))
        facts = {key: response.get(key) for key in ("id", "model", "service_tier", "error")}
        return self.finish(reason, usage if counts else None, **facts)


class ResponsesApi(Api):
    path, parser = "/responses", ResponsesParser
    sets_stream = True

    def text_block(self, block: Json, text: str) -> Json:
        part = {"type": "output_text", "text": text, "annotations": block.get("annotations", [])}
        rest = _without(block, "annotations")
        return {"type": "message", "role": "assistant", **rest, "content": [part]}

    def file_block(self, file: Attachment, number: int) -> Json:
        return {"type": "input_file", "file_url": file.url}

    def edited(self, block: Json) -> Json:
        return {"phase": block["phase"]} if block.get("phase") else {}

    def call_block(self, block: Json, call: Json) -> Json:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        keys = {"call_id": call["id"], "name": name, "arguments": arguments}
        return {"type": "function_call", **block, **keys}

    def is_reasoning(self, block: Json) -> bool:
        return block.get("type") == "reasoning"

    def edit(self, body: Json, outgoing: Outgoing) -> bool:
        for tool in body.get("tools") or ():
            # Left unsaid, it means strict here, which makes every optional parameter required.
            if tool.get("type") == "function" and tool.get("strict") is None:
                tool["strict"] = False
        needs_store = any(map(body.get, ("previous_response_id", "conversation", "background")))
        if body.get("store") is None and not needs_store:
            body["store"] = False
        stores = body.get("store") is not False
        reasons = outgoing.profile.entry.get("supports_reasoning") or body.get("reasoning")
        if reasons and not stores and _ENCRYPTED not in (body.get("include") or ()):
            body["include"] = [*(body.get("include") or ()), _ENCRYPTED]
        if any(outgoing.replies) and isinstance(body.get("input"), list):
            body["input"] = _with_replies(body["input"], outgoing, stores)
        super().edit(body, outgoing)
        finish_tools(body)
        return True


def _with_replies(items: list[Json], outgoing: Outgoing, stores: bool) -> list[Json]:
    runs = [(is_reply, list(run)) for is_reply, run in groupby(items, _is_of_a_reply)]
    for run, reply in outgoing.paired([run for is_reply, run in runs if is_reply]):
        run[:] = _sendable(reply, stores)
    items = [item for _, run in runs for item in run]
    answered = {item.get("call_id") for item in items if item.get("type", "").endswith("_output")}
    # A call of a kind that we cannot run would be refused for want of its output.
    return [item for item in items if "call_id" not in item or item["call_id"] in answered]


def _is_of_a_reply(item: Json) -> bool:
    return item.get("role") == "assistant" or item.get("type") == "function_call"


def _sendable(reply: Json, stores: bool) -> list[Json]:
    """An item with an id is refused without the reasoning that came before it, and the reverse."""
    given: list[Json] = reply["blocks"]
    items = [
        item
        for item in given
        if item["type"] != "reasoning"
        or stores
        or item.get("encrypted_content")
        or item.get("content")
    ]
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    if reply["whole"] and len(items) == len(given):
        return items
    return [
        item if item["type"] == "reasoning" else _without(item, "id", "status")
        for item in items
        if item["type"] in ("reasoning", "message", "function_call")
    ]


def _without(item: Json, *keys: str) -> Json:
    return {key: value for key, value in item.items() if key not in keys}
