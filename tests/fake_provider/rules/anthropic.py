"""What Anthropic refuses. Where LiteLLM retries on an error's wording, the wording is real."""

from itertools import groupby, pairwise

from ..claude import Claude
from ..prefix import chain, inner, turn_key
from ..request import text_of
from ..signing import sign_thinking
from .common import require, require_match
from .images import measure
from .schemas import check_anthropic_strict

THINKING = ("thinking", "redacted_thinking")
SERVER_TOOLS = {
    "web_search": ("max_uses", "allowed_domains", "blocked_domains", "user_location"),
    "code_execution": (),
}


def check(request, server):
    body, model = request.body, Claude(request.model)
    require(len(request.raw) <= 32_000_000, "Request exceeds the maximum size", 413)
    require(body.get("max_tokens"), "max_tokens: Field required")
    require(body["messages"], "messages: at least one message is required")
    for message in body["messages"]:
        require(message["role"] in ("user", "assistant", "system"), "messages: unexpected role")
        require(message["content"], "messages: content must be non-empty")
    links = chain(body)
    spoken = [link for link in links if link.role in ("user", "assistant")]
    # Neighbouring messages of one role count as one turn.
    turns = [list(turn) for _, turn in groupby(spoken, lambda link: link.role)]
    blocks = [block for link in links for block in (link.block, *inner(link.block))]
    for block in blocks:
        if block.get("type") == "text":
            require(block["text"].strip(), "text content blocks must contain non-whitespace text")
    markers = sum(len(link.markers) for link in links)
    require(markers <= 4, f"A maximum of 4 blocks with cache_control may be provided: {markers}")
    prefill = turns[-1][0].role == "assistant"
    said = text_of(_of(turns[-1], "text")).strip()
    prefill = prefill and not any(
        said.endswith(text)
        for text in server.memory.paused
        if text or not said or _of(turns[-1], "server_tool_use")
    )
    require(model.takes_prefill or not prefill, "This model does not support assistant prefill")
    _check_parameters(body, model)
    _check_tools(request, turns)
    _check_server_definitions(request)
    _check_server_tools(turns)
    _check_thinking(body, model, turns, server.memory)
    _check_images(request, model, [b["source"] for b in blocks if b.get("type") == "image"])
    _check_schemas(body, prefill)


def _check_parameters(body, model):
    if (body.get("tool_choice") or {}).get("type") in ("any", "tool"):
        require(model.can_be_forced, "This model does not support forced tool_choice")
        thinks = (body.get("thinking") or {}).get("type") == "enabled"
        require(not thinks, "Thinking may not be enabled when tool_choice forces tool use")
    sampling = body.get("temperature", 1) != 1 or "top_p" in body or "top_k" in body
    require(model.takes_sampling or not sampling, "This model takes no sampling parameters")


def _of(turn, *kinds):
    return [link.block for link in turn if link.block["type"] in kinds]


def _check_tools(request, turns):
    ids = [call_id for call_id, _, _ in request.calls]
    require_match("[a-zA-Z0-9_-]+", ids, "tool_use.id")
    require(len(set(ids)) == len(ids), "`tool_use` ids must be unique")
    require_match("[a-zA-Z0-9_-]{1,128}", request.tools, "tools.name")
    for tool in request.body.get("tools") or ():
        names = tool.get("input_schema", {}).get("properties", ())
        require_match("[a-zA-Z0-9_.-]{1,64}", names, "Property keys")
    for _, _, arguments in request.calls:
        require(isinstance(arguments, dict), "tool_use.input: Input should be an object")
    waiting = []
    for turn in [*turns, []]:
        results = _of(turn, "tool_result")
        answered = [result["tool_use_id"] for result in results]
        require(
            sorted(answered) == sorted(waiting),
            f"each `tool_use` needs one `tool_result` in the next message: {waiting}, {answered}",
        )
        leading = [link.block for link in turn[: len(results)]]
        require(leading == results, "`tool_result` blocks must come before any other content")
        waiting = [call["id"] for call in _of(turn, "tool_use")]


def _check_server_definitions(request):
    require(len(set(request.tools)) == len(request.tools), "tools: Tool names must be unique.")
    for tool in request.body.get("tools") or ():
        kind = tool.get("type", "custom")
        if kind == "custom":
            continue
        name, _, version = kind.rpartition("_")
        require(len(version) == 8 and version.isdigit(), f"tools: unknown type {kind!r}")
        if name in SERVER_TOOLS:
            allowed = {"type", "name", "cache_control", *SERVER_TOOLS[name]}
            require(tool["name"] == name, f"tools.{kind}.name: Input should be {name!r}")
            require(tool.keys() <= allowed, f"tools.{kind}: Extra inputs are not permitted")
        on_vertex = request.route == "vertex-claude"
        require(not (on_vertex and name == "code_execution"), f"tools: unknown type {kind!r}")


def _check_server_tools(turns):
    waiting = []
    for turn in turns:
        for block in (link.block for link in turn):
            if block["type"] == "server_tool_use":
                waiting.append(block["id"])
            elif turn[0].role == "user":
                continues = block["type"] == "tool_result" or not waiting
                require(continues, f"server tool use {waiting} was found without its result block")
            elif "tool_use_id" in block:
                require(
                    block["tool_use_id"] in waiting, "a result has no `server_tool_use` before it"
                )
                waiting.remove(block["tool_use_id"])


def _check_thinking(body, model, turns, memory):
    for first, second in (pair for turn in turns for pair in pairwise(turn)):
        moved = (first.block.get("signature"), second.block.get("signature")) in memory.apart
        require(not moved, "`thinking` blocks must remain as they were in the original response")
    thinking = body.get("thinking") or {}
    drops = (thinking.get("block_binding") or {}).get("prefix_mismatch_behavior") == "drop_block"
    for link in (link for turn in turns for link in turn if link.block["type"] in THINKING):
        signature = link.block.get("signature") or link.block.get("data") or ""
        if memory.sent_raw(signature):
            continue
        invalid = f"Invalid `signature` in `{link.block['type']}` block"
        expected = sign_thinking(link.block.get("thinking"), link.before)
        half = len(expected) // 2
        require(len(signature) == len(expected) and signature[:half] == expected[:half], invalid)
        if model.binds_thinking and not drops:
            bound = f"{invalid}. The block is bound to a different conversation."
            require(signature == expected, bound)

    # After an edit a client has to drop thinking, so only an untouched turn must still have it.
    if len(turns) > 1 and _of(turns[-1], "tool_result") and thinking.get("type") != "disabled":
        turn = turns[-2]
        ids = [call["id"] for call in _of(turn, "tool_use")]
        key = turn_key(turn[0].before, text_of(_of(turn, "text")), ids)
        require(
            key not in memory.thoughtful_turns or turn[0].block["type"] in THINKING,
            "Expected `thinking` or `redacted_thinking` at the start of the last assistant turn",
        )


def _check_images(request, model, sources):
    require(len(sources) <= model.max_images, f"at most {model.max_images} images are allowed")
    limit = 2000 if len(sources) > 20 else 8000
    inline = [source for source in sources if source["type"] == "base64"]
    for source, image in zip(inline, request.images, strict=True):
        media_type, side = measure(image)
        require(media_type == source["media_type"], "image is not the JPEG, PNG, GIF or WebP named")
        require(side <= limit, f"image dimensions exceed {limit} pixels")


def _check_schemas(body, prefill):
    schemas = {
        f"tools.{index}.custom": tool["input_schema"]
        for index, tool in enumerate(body.get("tools") or ())
        if tool.get("strict")
    }
    require(len(schemas) <= 20, f"Too many strict tools ({len(schemas)})")
    if output := body.get("output_format") or (body.get("output_config") or {}).get("format"):
        cites = any(link.block.get("citations") == {"enabled": True} for link in chain(body))
        require(not prefill and not cites, "structured output excludes prefill and citations")
        schemas["output_format.schema"] = output["schema"]
    check_anthropic_strict(schemas)
