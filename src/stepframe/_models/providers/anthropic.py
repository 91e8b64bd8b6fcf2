"""Claude: Anthropic's Messages API, its prompt cache, and what holds wherever Claude is served."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from stepframe._models.providers.base import PASS_THROUGH, Provider, Replay
from stepframe._models.providers.chat import StreamParser, busy, call, delta
from stepframe._schemas.output import Output
from stepframe._schemas.validation import subschemas
from stepframe._types.json import Json

if TYPE_CHECKING:
    from stepframe._models.model import Profile
    from stepframe._models.prepare import Draft

MAX_MARKERS = 4
_VERSION = re.compile(r"claude-([a-z]+)-(\d+)(?:[-.](\d{1,2})(?!\d))?")


class AnthropicParser(StreamParser):
    sets_stream = True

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


class RelayedClaude(Provider):
    """Claude behind a Chat Completions server, such as OpenRouter or a LiteLLM proxy."""

    family = "relayed-claude"

    def serves(self, name: str, provider: str) -> bool:
        return "claude" in name

    def abilities(self, name: str, provider: str, entry: Json) -> Json:
        abilities = super().abilities(name, provider, entry)
        if claude := _VERSION.search(entry.get("name", name)):
            first_to_bind = (5, 1) if claude[1] in ("fable", "mythos") else (5, 5)
            if (int(claude[2]), int(claude[3] or 0)) >= first_to_bind:
                abilities.update(binds_reasoning=True, can_force_tool=False)
        return abilities


class Anthropic(RelayedClaude):
    family = "anthropic"
    routes: tuple[str, ...] = ("anthropic",)
    endpoints = {"/messages": AnthropicParser}
    logs_request = images_in_results = True
    takes_own_ids = system_anywhere = assistant_first = False

    def serves(self, name: str, provider: str) -> bool:
        relayed = provider in (*PASS_THROUGH, "openrouter")
        return provider == "anthropic" or ("claude" in name and not relayed)

    def abilities(self, name: str, provider: str, entry: Json) -> Json:
        # For any other model, LiteLLM would force a tool of its own to get the schema.
        native = provider == "anthropic" and bool(entry.get("supports_native_structured_output"))
        abilities = super().abilities(name, provider, entry)
        return abilities | {"takes_schema": native, "schema_with_tools": "works"}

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
        if draft.caching:
            mark_for_caching(request, draft.shared_prefix)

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
    keys = ("thinking_blocks", "reasoning_details")
    return bool(steps) and not any(key in step for step in steps for key in keys)


def mark_for_caching(request: Json, shared_prefix: bool) -> None:
    """Mark the prefixes that a later request is likely to reuse. A write costs a quarter more.

    `shared_prefix` says that other conversations start with the same tools and system message.
    """
    messages = request["messages"]
    replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    system = [at for at, message in enumerate(messages) if message["role"] == "system"][-1:]
    if replies or request.get("tools"):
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
        messages[at] = _marked(messages[at], {"type": "ephemeral", **longest})


def _marked(message: Json, marker: Json) -> Json:
    content = message["content"]
    if message["role"] == "tool":
        return {**message, "cache_control": marker}
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return {**message, "content": [*parts[:-1], {**parts[-1], "cache_control": marker}]}


def _markers(request: Json) -> list[Json]:
    holders: list[Any] = [*request.get("tools", ()), *request["messages"]]
    for message in request["messages"]:
        if isinstance(message.get("content"), list):
            holders += message["content"]
    return [holder["cache_control"] for holder in holders if holder.get("cache_control")]
