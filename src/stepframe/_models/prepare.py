"""A step's messages, tools and options as the request for one model."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from stepframe._history.openai_messages import text_of
from stepframe._models.caching import mark_for_caching
from stepframe._models.messages import ValidMessages, in_turns
from stepframe._models.model import Profile
from stepframe._models.replay import replay
from stepframe._schemas.output import Output
from stepframe._schemas.validation import subschemas
from stepframe._types.json import Json, dumps

IMAGE_TOKENS = 1000
_BASIC = {"type", "description", "enum", "items", "properties", "required", "additionalProperties"}
_THINKING = ("thinking", "reasoning_effort")


@dataclass
class Draft:
    """What a step wants, whichever model answers."""

    messages: list[Json]
    tools: list[Json]
    options: Json
    tool_choice: str = "auto"  # or "none", "required", or a tool's name
    output: Output | None = None
    is_repair: bool = False
    citations: bool = False
    failed_calls: Collection[str] = ()  # the ids of results that are not `ok`
    caching: bool = False
    shared_prefix: bool = False


@dataclass
class Prepared:
    request: Json
    sources: dict[str, str]
    prefix: str | None
    cites: bool
    markers: bool


def prepare(draft: Draft, options: Json, profile: Profile) -> Prepared:
    cite = draft.citations and draft.output is None
    repair = ValidMessages(draft.messages, profile, cite, draft.failed_calls)
    messages = in_turns(repair.messages, profile.dialect)
    request: Json = {**options, "messages": messages}
    if draft.tools:
        request["tools"] = draft.tools
        _choose_tool(request, draft.tool_choice, profile)
    markers = cite and profile.dialect != "cohere" and bool(draft.tools or repair.sources)
    if draft.output:
        _ask_for_output(request, draft.output, draft.is_repair, profile)
    prefix = replay(messages, draft.tools, profile)
    if profile.dialect == "anthropic":
        if not profile.entry.get("supports_adaptive_thinking") and _began_without_thinking(
            messages
        ):
            request = {key: value for key, value in request.items() if key not in _THINKING}
        if draft.caching:
            mark_for_caching(request, draft.shared_prefix)
    return Prepared(request, repair.sources, prefix, cite, markers)


def _choose_tool(request: Json, choice: str, profile: Profile) -> None:
    if choice == "auto":
        return
    named = choice not in ("none", "required")
    thinking = request.get("thinking") or {}
    thinks = thinking.get("type", "disabled") != "disabled" or (
        request.get("reasoning_effort", "none") not in ("none", None)
    )
    refused = (
        not profile.can_force_tool
        or (profile.dialect == "anthropic" and thinks)
        or (profile.dialect == "deepseek" and thinking.get("type") != "disabled")
    )
    if choice != "none" and refused:
        note = f"Call the tool {choice} now." if named else "Call one of the tools now."
        request["messages"].append({"role": "user", "content": note})
    elif named and profile.dialect == "cohere":  # it can require a call, but cannot name one
        request["tools"] = [tool for tool in request["tools"] if tool["function"]["name"] == choice]
        request["tool_choice"] = "required"
    else:
        request["tool_choice"] = (
            {"type": "function", "function": {"name": choice}} if named else choice
        )


def _ask_for_output(request: Json, output: Output, is_repair: bool, profile: Profile) -> None:
    """Have the provider enforce the schema where that is safe, and else describe it."""
    native = profile.takes_schema
    if "tools" in request and profile.schema_with_tools != "works":
        # A model that is mending its answer has finished with its tools.
        native = native and is_repair and profile.schema_with_tools == "mutes calls"
    nodes = [node for node, _ in subschemas(output.schema)]
    if profile.dialect == "cohere":
        native = native and output.is_strict and all(node.keys() <= _BASIC for node in nodes)
    elif profile.dialect == "anthropic":
        simple = sum("anyOf" in n for n in nodes) <= 16 and not any("$ref" in n for n in nodes)
        native = native and output.is_strict and simple
    elif output.schema and output.schema.get("type") != "object":
        native = False
    if native:
        request["response_format"] = output.response_format()
    # A self-hosted server enforces a schema without showing it to the model.
    if not (native and output.schema and profile.schema_with_tools == "works"):
        _instruct(request["messages"], output.instruction)


def _instruct(messages: list[Json], text: str) -> None:
    if messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": text})
    elif isinstance(content := messages[0]["content"], str):
        messages[0] = {**messages[0], "content": f"{content}\n\n{text}"}
    else:
        messages[0] = {**messages[0], "content": [*content, {"type": "text", "text": text}]}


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


def estimate_tokens(messages: list[Json], tools: Any = None) -> int:
    """About four bytes a token, which needs no tokenizer."""
    size, images = len(dumps(tools)) if tools else 0, 0
    for message in messages:
        content = message.get("content")
        size += 16 + len(text_of(content).encode(errors="replace"))
        for call in message.get("tool_calls") or ():
            size += 32 + len(call["function"]["name"]) + len(call["function"]["arguments"])
        if isinstance(content, list):
            images += sum(part.get("type") == "image_url" for part in content)
    return size // 4 + images * IMAGE_TOKENS
