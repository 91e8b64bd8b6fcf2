"""A step's messages, tools and options as the request for one model."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stepframe._history.openai_messages import text_of
from stepframe._models.attachments import attach
from stepframe._models.messages import ValidMessages, in_turns, is_paused
from stepframe._models.model import Profile
from stepframe._models.options import Options
from stepframe._models.provider_tools import provider_tools, split_tools
from stepframe._models.providers.registry import rules_of
from stepframe._models.replay import replay
from stepframe._models.tool_schemas import Names, adapt_tools, rename_in_history, with_items
from stepframe._schemas.output import Output
from stepframe._types.json import Json, copy_json, dumps

IMAGE_TOKENS = 1000


@dataclass
class Draft:
    """What a step wants, whichever model answers."""

    messages: list[Json]
    tools: list[Json]
    options: Json = field(repr=False)
    tool_choice: str = "auto"  # or "none", "required", or a tool's name
    output: Output | None = None
    is_repair: bool = False
    citations: bool = False
    failed_calls: Collection[str] = ()  # the ids of results that are not `ok`
    caching: bool = False
    shared_prefix: bool = False
    earlier: Sequence[Json] = ()  # messages whose files may become notes, even with no answer yet


@dataclass
class Prepared:
    request: Json = field(repr=False)
    sources: dict[str, str]
    prefix: str | None
    cites: bool
    markers: bool
    parameter_names: Names
    finish_reasons: Mapping[str, str]
    may_be_empty: bool  # a model that has a tool's result may have nothing to add


def prepare(draft: Draft, options: Json, profile: Profile) -> Prepared:
    rules, cite = rules_of(profile), draft.citations and draft.output is None
    attached = attach(draft.messages, draft.earlier, rules, profile, cite and rules.cites_files)
    valid = ValidMessages(attached, profile, cite, draft.failed_calls)
    messages = in_turns(valid.messages, profile)
    request = Options(options, messages=messages)
    (ours, theirs), choice = split_tools(draft.tools), draft.tool_choice
    tools, names = adapt_tools(ours, rules)
    if theirs and choice != "none":
        request["provider_tools"] = provider_tools(draft.tools, options, profile)
    if names:
        rename_in_history(messages, names)
    if tools and (rules.can_forbid_tools or choice != "none"):
        request["tools"] = tools
    if "tools" in request or "provider_tools" in request:
        is_theirs = not tools or any(tool["name"] == choice for tool in theirs)
        _choose_tool(request, choice, profile, is_theirs)
    markers = cite and not rules.cites_documents and bool(ours or valid.sources)
    if draft.output:
        _ask_for_output(request, draft.output, draft.is_repair, profile)
    prefix = replay(request, profile, valid.row_ids)
    rules.finish_request(request, draft, profile)
    last = draft.messages[-1] if draft.messages else {}
    may_be_empty = last.get("role") == "tool" or is_paused(last, profile)
    reasons = finish_reasons(options, profile)
    return Prepared(
        dict(request), valid.sources, prefix, cite, markers, names, reasons, may_be_empty
    )


def finish_reasons(options: Json, profile: Profile) -> Mapping[str, str]:
    known, own = rules_of(profile).finish_reasons, options.get("finish_reasons")
    return {**known, **{word.lower(): own[word] for word in own}} if own else known


def _choose_tool(request: Json, choice: str, profile: Profile, is_providers: bool) -> None:
    if choice == "auto":
        return
    rules, named = rules_of(profile), choice not in ("none", "required")
    can_force = profile.can_force_tool and rules.can_force_tool(request) and not is_providers
    if choice != "none" and not can_force:
        note = f"Call the tool {choice} now." if named else "Call one of the tools now."
        request["messages"].append({"role": "user", "content": note})
    elif named:
        rules.name_tool(request, choice)
    else:
        request["tool_choice"] = choice


def _ask_for_output(request: Json, output: Output, is_repair: bool, profile: Profile) -> None:
    """Have the provider enforce the schema where that is safe, and else describe it."""
    native = profile.takes_schema and rules_of(profile).enforces(output)
    if "provider_tools" in request:  # OpenAI's search refuses JSON without a schema
        native = native and profile.schema_with_tools == "works" and bool(output.schema)
    if "tools" in request and profile.schema_with_tools != "works":
        # A model that is correcting its answer has finished with its tools.
        native = native and is_repair and profile.schema_with_tools == "mutes calls"
    if native:
        wanted = request["response_format"] = output.response_format()
        if output.schema and not output.is_strict:
            wanted["json_schema"]["schema"] = with_items(copy_json(output.schema))
    # A self-hosted server enforces a schema without showing it to the model.
    if not (native and output.schema and profile.schema_with_tools == "works"):
        add_to_system(request["messages"], output.instruction)


def add_to_system(messages: list[Json], text: str) -> None:
    """Add a paragraph to the end of the system message, in this list only."""
    if not messages or messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": text})
    elif isinstance(content := messages[0]["content"], str):
        messages[0] = {**messages[0], "content": f"{content}\n\n{text}"}
    else:
        messages[0] = {**messages[0], "content": [*content, {"type": "text", "text": text}]}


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
            # Pages are not counted, so a file is taken as an image for each 50 KB of it.
            files = (part["file"].get("file_data", "") for part in content if "file" in part)
            images += sum(1 + len(data) // 66_000 for data in files)
    return size // 4 + images * IMAGE_TOKENS
