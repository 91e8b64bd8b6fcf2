"""Claude: Anthropic's Messages API, its prompt cache, and what holds wherever Claude is served."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from stepframe._models.attachments import PDF, Attachment, Limits
from stepframe._models.providers import anthropic_tools
from stepframe._models.providers.anthropic_tools import SERVER_CALLS
from stepframe._models.providers.base import PASS_THROUGH, Api, Outgoing, Provider, Replay, Route
from stepframe._models.providers.chat import StreamParser, busy, call, cite_block, delta
from stepframe._schemas.output import Output
from stepframe._schemas.validation import subschemas
from stepframe._types.json import Json

if TYPE_CHECKING:
    from stepframe._models.model import Profile
    from stepframe._models.prepare import Draft

MAX_MARKERS = 4
_VERSION = re.compile(r"claude-([a-z]+)-(\d+)(?:[-.](\d{1,2})(?!\d))?")
_REASONS = {
    **dict.fromkeys(("end_turn", "tool_use", "stop_sequence"), "stop"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("pause_turn", "compaction"), "pause_turn"),
    "refusal": "refusal",
}
_THINKING = ("thinking", "redacted_thinking")
_BILLED_APART = ("compaction", "advisor_message")  # iterations that the totals leave out


class MessagesParser(StreamParser):
    api = "messages"

    def __init__(self) -> None:
        self._open: dict[int, tuple[Json, dict[str, list[Any]]]] = {}  # each start, and its pieces
        self._usage: Json = {}
        self._text: list[str] = []  # of the block that is open
        self._searches = 0

    def translate(self, event: Json) -> list[Json]:
        kind = event.get("type")
        if kind == "content_block_delta":
            piece = event["delta"]
            if "text" in piece:
                self._text.append(piece["text"])
                return [{"choices": [{"delta": {"content": piece["text"]}}]}]
            return self._piece(piece, event["index"])
        if kind == "content_block_start":
            block, index = event["content_block"], event["index"]
            self._open[index] = block, {}
            if block["type"] == "tool_use":
                return call(index, block.get("input") or "", block["name"], id=block["id"])
            self._text = [block.get("text") or ""]
            shown = delta(content=block.get("text"), reasoning_content=block.get("thinking"))
            return shown + busy(block)
        if kind == "content_block_stop":
            return self._end_block(event["index"])
        if kind == "message_start":
            message = event["message"]
            facts = {key: message.get(key) for key in ("id", "model")}
            return [{"usage": self._count(message), **facts}]
        if kind == "message_delta" and (reason := event["delta"].get("stop_reason")):
            ends = [chunk for index in list(self._open) for chunk in self._end_block(index)]
            if container := event["delta"].get("container"):
                ends += delta(container=container)
            return ends + self.finish(_REASONS.get(reason, reason), self._count(event))
        self.done = kind == "message_stop"
        return [event] if kind in ("error", None) and "error" in event else []

    def _piece(self, piece: Json, index: int) -> list[Json]:
        block, pieces = self._open[index]
        if block["type"] == "tool_use":
            return call(index, piece.get("partial_json"))
        for key, value in piece.items():
            if key != "type" and value is not None:
                pieces.setdefault(key, []).append(value)
        return delta(reasoning_content=piece["thinking"]) if piece.get("thinking") else busy(piece)

    def _end_block(self, index: int) -> list[Json]:
        if index not in self._open:
            return []
        block, pieces = self._open.pop(index)
        if block["type"] == "tool_use":
            ours = ("type", "id", "name", "input")
            rest = {key: value for key, value in block.items() if key not in ours and value}
            return self.block({} if rest == {"caller": {"type": "direct"}} else rest, call=index)
        if block["type"] == "text":
            citations = [*(block.get("citations") or ()), *pieces.get("citation", ())]
            if not citations:
                return self.block({}, text=True)
            sources = list(map(anthropic_tools.source_of, citations))
            cited = cite_block("".join(self._text), sources)
            return cited + self.block({"citations": citations}, text=True)
        arguments = "".join(pieces.pop("partial_json", ()))
        for key, values in pieces.items():
            is_text = isinstance(values[0], str)
            block[key] = "".join([block.get(key) or "", *values]) if is_text else values[-1]
        if block["type"] == "thinking" and not block.get("signature"):
            return []  # it could not go back
        with suppress(ValueError):  # it was cut off, as the finish reason will say
            block = block | {"input": json.loads(arguments)} if arguments else block
            chunks = self.block(block) + anthropic_tools.calls_in(block)
            if block["type"] == "web_search_tool_result" and isinstance(block["content"], list):
                self._searches += 1  # for a reply that breaks off before its own count
                chunks.append({"usage": {"searches": self._searches}})
            return chunks
        return []

    def _count(self, holder: Json) -> Json:
        """Later counts are running totals, and `input_tokens` leaves out the cache."""
        self._usage.update((k, v) for k, v in (holder.get("usage") or {}).items() if v is not None)
        usage = self._usage
        parts = [usage, *(it for it in usage.get("iterations", ()) if it["type"] in _BILLED_APART)]

        def total(key: str, within: str = "") -> int:
            holders = (part.get(within) or {} for part in parts) if within else parts
            return sum(each.get(key) or 0 for each in holders)

        read, written = total("cache_read_input_tokens"), total("cache_creation_input_tokens")
        hour = total("ephemeral_1h_input_tokens", "cache_creation")
        return {
            "prompt_tokens": total("input_tokens") + read + written,
            "completion_tokens": total("output_tokens"),
            "prompt_tokens_details": {
                "cached_tokens": read,
                "cache_write_tokens": written,
                "cache_creation_token_details": {"ephemeral_1h_input_tokens": hour},
            },
            "completion_tokens_details": {
                "reasoning_tokens": total("thinking_tokens", "output_tokens_details")
            },
            "searches": (usage.get("server_tool_use") or {}).get("web_search_requests"),
            **{key: usage.get(key) for key in ("speed", "inference_geo")},
        }


class MessagesApi(Api):
    path, parser = "/messages", MessagesParser
    sets_stream = True

    def text_block(self, block: Json, text: str) -> Json:
        return {"type": "text", "text": text, **block}

    def call_block(self, block: Json, call: Json) -> Json:
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        return {"type": "tool_use", "id": call["id"], "name": name, "input": arguments, **block}

    def is_reasoning(self, block: Json) -> bool:
        return block["type"] in (*_THINKING, "compaction")

    def file_block(self, file: Attachment, number: int) -> Json:
        source = {"type": "url", "url": file.url}
        if file.is_inline:
            source = {"type": "base64", "media_type": file.media_type, "data": file.base64}
        if file.kind == "image":
            return {"type": "image", "source": source}
        cites = {"citations": {"enabled": True}} if file.cites else {}
        return {"type": "document", "source": source, "title": file.name[:500], **cites}

    def for_litellm(self, blocks: list[Json]) -> Json:
        thinking = [block for block in blocks if block["type"] in _THINKING]
        return {"thinking_blocks": thinking} if thinking else {}

    def edit(self, body: Json, outgoing: Outgoing) -> bool:
        if any(outgoing.replies):
            turns = [message for message in body["messages"] if message["role"] == "assistant"]
            for turn, reply in outgoing.paired(turns):
                turn["content"] = _with_marker_of(turn["content"], reply["blocks"])
            _drop_unpaired_server_blocks(body["messages"], turns)
            anthropic_tools.drop_stale_citations(body["messages"], turns)
        anthropic_tools.reuse_container(body, outgoing)
        super().edit(body, outgoing)
        return True


def _with_marker_of(translated: Any, blocks: list[Json]) -> list[Json]:
    markers = [
        b["cache_control"] for b in translated if isinstance(b, dict) and "cache_control" in b
    ]
    if markers and blocks[-1]["type"] not in _THINKING:
        return [*blocks[:-1], blocks[-1] | {"cache_control": markers[-1]}]
    return blocks


def _drop_unpaired_server_blocks(messages: list[Json], turns: list[Json]) -> None:
    """A server's call may wait for its result only while nothing but our results follows it."""
    lists = [turn for turn in turns if isinstance(turn["content"], list)]
    blocks = [block for turn in lists for block in turn["content"]]
    made = {block["id"] for block in blocks if block["type"] in SERVER_CALLS}
    paired = {block["tool_use_id"] for block in blocks if "tool_use_id" in block}
    if made == paired:
        return
    last = messages[-1]["content"]
    only_results = isinstance(last, list) and all(b["type"] == "tool_result" for b in last)
    if lists and (lists[-1] is messages[-1] or only_results):
        paired |= {block.get("id") for block in lists[-1]["content"]}
    for turn in lists:
        turn["content"] = [
            block
            for block in turn["content"]
            if (block["type"] not in SERVER_CALLS or block["id"] in paired)
            and ("tool_use_id" not in block or block["tool_use_id"] in made)
        ] or [{"type": "text", "text": "(interrupted)"}]


class RelayedClaude(Provider):
    """Claude behind a Chat Completions server, such as OpenRouter or a LiteLLM proxy."""

    family = "relayed-claude"
    parameter_name = re.compile(r"[a-zA-Z0-9_.-]{1,64}")

    def serves(self, name: str, provider: str) -> bool:
        return "claude" in name

    def abilities(self, name: str, provider: str, entry: Json) -> Json:
        abilities = super().abilities(name, provider, entry)
        abilities["takes_cache_markers"] = provider in ("openrouter", "litellm_proxy")
        if claude := _VERSION.search(entry.get("name", name)):
            first_to_bind = (5, 1) if claude[1] in ("fable", "mythos") else (5, 5)
            if (int(claude[2]), int(claude[3] or 0)) >= first_to_bind:
                abilities.update(binds_reasoning=True, can_force_tool=False)
        return abilities

    def finish_request(self, request: Json, draft: Draft, profile: Profile) -> None:
        if draft.caching and profile.takes_cache_markers:
            mark_for_caching(
                request, draft.shared_prefix, relayed=self.family == RelayedClaude.family
            )


class Anthropic(RelayedClaude):
    family = "anthropic"
    routes = {
        "anthropic": Route(logs_request=True),
        "vertex_ai": Route(may_block=True, own_models_only=True),
    }
    apis: tuple[Api, ...] = (MessagesApi(),)
    images_in_results = places_files = cites_files = True
    takes_own_ids = system_anywhere = assistant_first = False

    def serves(self, name: str, provider: str) -> bool:
        relayed = provider in (*PASS_THROUGH, "openrouter")
        return provider == "anthropic" or ("claude" in name and not relayed)

    def abilities(self, name: str, provider: str, entry: Json) -> Json:
        # For any other model, LiteLLM would force a tool of its own to get the schema.
        native = provider == "anthropic" and bool(entry.get("supports_native_structured_output"))
        abilities = super().abilities(name, provider, entry)
        abilities.update(takes_schema=native, schema_with_tools="works", takes_cache_markers=True)
        return abilities

    def takes(self, file: Attachment, profile: Profile) -> bool:
        return file.media_type == PDF and profile.entry.get("supports_pdf_input") is not False

    def fetches(self, file: Attachment, profile: Profile) -> bool:
        return profile.provider == "anthropic" and file.scheme == "https"

    def limits(self, profile: Profile) -> Limits:
        is_large = profile.entry.get("max_input_tokens", 0) > 200_000
        return Limits(megabytes=30, images=600 if is_large else 100)  # a request may have 32 MB

    def api_for(self, model: str, path: str) -> Api | None:
        return MessagesApi() if path.endswith(":streamRawPredict") else None  # on Vertex AI

    def provider_tool(self, tool: Json, profile: Profile) -> Json:
        return anthropic_tools.definition(tool, profile)

    def binds_history(self, request: Json) -> bool:
        """A compaction block stands for the history before it, and so would undo an edit of it."""
        return "compact" in str(request.get("context_management", ""))

    def can_force_tool(self, request: Json) -> bool:
        """Not while it thinks."""
        thinking = (request.get("thinking") or {}).get("type", "disabled")
        return thinking == "disabled" and request.get("reasoning_effort") in ("none", None)

    def enforces(self, output: Output) -> bool:
        nodes = [node for node, _ in subschemas(output.schema)]
        simple = sum("anyOf" in n for n in nodes) <= 16 and not any("$ref" in n for n in nodes)
        return output.is_strict and simple

    def restore(self, message: Json, replay: Replay) -> None:
        blocks = replay.data.get("thinking_blocks", ())
        signed = [block for block in blocks if block.get("signature") or block.get("data")]
        if signed and replay.intact:
            message["thinking_blocks"] = signed

    def finish_request(self, request: Json, draft: Draft, profile: Profile) -> None:
        adapts = profile.entry.get("supports_adaptive_thinking")
        if not adapts and _began_without_thinking(request["messages"]):
            request.pop("thinking", None)
            request.pop("reasoning_effort", None)
        super().finish_request(request, draft, profile)

    def finish_call(self, call: Json, profile: Profile) -> None:
        uses_effort = any("output_config" in message for message in call["messages"])
        if profile.provider == "anthropic" and not uses_effort:
            # It then makes no difference, and LiteLLM is slow to look it up.
            call.setdefault("model_info", {"supports_per_turn_effort": False})


def _began_without_thinking(messages: list[Json]) -> bool:
    """Claude refuses to start thinking halfway through a run of tool calls."""
    steps = []
    for message in reversed(messages):
        if message["role"] == "assistant":
            if not message.get("tool_calls"):
                break
            steps.append(message)
        elif message["role"] == "user" and steps:
            break
    return bool(steps) and not any(
        "thinking_blocks" in step or step.get("provider_blocks", {}).get("reasons")
        for step in steps
    )


def mark_for_caching(request: Json, shared_prefix: bool, relayed: bool) -> None:
    """Mark the prefixes that a later request is likely to reuse. A write costs a quarter more.

    `shared_prefix` says that other conversations start with the same tools and system message.
    """
    messages = request["messages"]
    replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    system = [at for at, message in enumerate(messages) if message["role"] == "system"][-1:]
    if replies or request.get("tools") or "provider_tools" in request:
        # The last request's end as well: a marker finds a cached prefix only 20 blocks back.
        places = [len(messages) - 1, *system, *(at - 1 for at in replies[-1:] if at)]
    else:
        places = system if shared_prefix else []
    theirs = _markers(request)
    if "cache_control" in request or "cache_control_injection_points" in request:
        return  # the user places them through LiteLLM
    # A marker with a longer life may not follow a shorter one, so ours take the user's.
    longest = {"ttl": "1h"} if any(marker.get("ttl") == "1h" for marker in theirs) else {}
    free = [at for at in dict.fromkeys(places) if not _markers({"messages": [messages[at]]})]
    if longest and any(marker.get("ttl") != "1h" for marker in theirs):
        return
    for at in free[: max(MAX_MARKERS - len(theirs), 0)]:
        messages[at] = _marked(messages[at], {"type": "ephemeral", **longest}, relayed)


def _marked(message: Json, marker: Json, relayed: bool) -> Json:
    content = message["content"]
    if message["role"] == "tool" and not relayed:
        return {**message, "cache_control": marker}
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return {**message, "content": [*parts[:-1], {**parts[-1], "cache_control": marker}]}


def _markers(request: Json) -> list[Json]:
    holders: list[Any] = [*request.get("tools", ()), *request["messages"]]
    for message in request["messages"]:
        if isinstance(message.get("content"), list):
            holders += message["content"]
    return [holder["cache_control"] for holder in holders if holder.get("cache_control")]
