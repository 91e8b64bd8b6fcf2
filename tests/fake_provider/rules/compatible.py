"""What the other vendors with OpenAI-style messages refuse."""

from itertools import pairwise

from ..request import parts
from .common import NAME, check_messages, is_forced, require, require_match
from .schemas import walk


def check_mistral(request, server):
    messages = request.body["messages"]
    check_messages(messages)
    require_match("[a-zA-Z0-9]{9}", [call_id for call_id, _, _ in request.calls], "tool call id")
    require_match(NAME, request.tools + [name for _, name, _ in request.calls], "function name")
    last = messages[-1]
    require(
        last["role"] in ("user", "tool") or last.get("prefix"),
        "Expected last role User or Tool (or Assistant with prefix True)",
    )
    if server.mistral_refuses_user_after_tool:
        roles = pairwise(message["role"] for message in messages)
        require(("tool", "user") not in roles, "Unexpected role 'user' after role 'tool'")


def check_deepseek(request, server):
    body = request.body
    check_messages(body["messages"])
    default = "disabled" if request.model == "deepseek-chat" else "enabled"
    if (body.get("thinking") or {}).get("type", default) == "disabled":
        return
    forced = is_forced(body.get("tool_choice"))
    require(not forced, "Thinking mode does not support this tool_choice")
    used_tools = False
    for message in body["messages"]:
        used_tools = message["role"] != "user" and (used_tools or message.get("tool_calls"))
        if used_tools and message["role"] == "assistant":
            require(
                isinstance(message.get("reasoning_content"), str),
                "The `reasoning_content` in the thinking mode must be passed back to the API.",
            )


def check_llamacpp(request, server):
    check_messages(request.body["messages"])
    for _, _, arguments in request.calls:
        require(arguments is not None, "Failed to parse tool call arguments as JSON", 500)


def check_ollama(request, server):
    """Ollama refuses little. It silently loses these things, so a client must not send them."""
    body = request.body
    fits = len(request.raw) // 4 <= (body.get("options") or {}).get("num_ctx", 4096)
    require(fits or body.get("truncate") is False, "the oldest messages would be dropped")
    for tool in body.get("tools") or ():
        for node in tool["function"].get("parameters", {}).get("properties", {}).values():
            require(all("$ref" not in inner for inner in walk(node)), "a $ref would be dropped")
    for _, _, arguments in request.calls:
        require(isinstance(arguments, dict), "cannot unmarshal arguments into an object")


def check_cohere(request, server):
    body = request.body
    check_messages(body["messages"])
    choice = body.get("tool_choice")
    require(choice in (None, "REQUIRED", "NONE"), "tool_choice must be REQUIRED or NONE")
    require(
        not (body.get("response_format") and (request.tools or body.get("documents"))),
        "response_format cannot be used with tools or documents",
    )
    for message in body["messages"]:
        if message["role"] == "tool":
            kinds = {part["type"] for part in parts(message["content"])}
            require(kinds <= {"text", "document"}, "tool content must be text or documents")
