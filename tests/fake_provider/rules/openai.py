"""What OpenAI refuses, on Chat Completions and on Responses."""

import re

from ..protocols.responses import items
from ..request import parts
from ..signing import verify
from .common import NAME, check_messages, require, require_match
from .schemas import check_openai_strict, forbid, require_items

NOT_AT_ROOT = {"oneOf", "anyOf", "allOf", "enum", "const", "not"}


def check_chat(request, server):
    body = request.body
    _check_chat_model(request)
    check_messages(body["messages"])
    for call_id, _, _ in request.calls:
        require(len(call_id) <= 40, f"call id {call_id!r} is longer than 40 characters")
    for message in body["messages"]:
        forbid(message, {"phase", "reasoning_items", "provider_blocks"}, "Unknown parameter")
        if message["role"] != "user":
            kinds = {part["type"] for part in parts(message.get("content"))}
            require(kinds <= {"text", "refusal"}, f"{message['role']} content must be text")
    require(body.get("stream") or not body.get("stream_options"), "stream_options needs stream")
    functions = [tool["function"] for tool in body.get("tools") or ()]
    _check_schemas(request, functions, (body.get("response_format") or {}).get("json_schema"))


def _check_chat_model(request):
    found = re.match(r"gpt-(\d+)(?:\.(\d+))?", request.model)
    if not found:
        return
    require(not re.search("-(pro|codex)", request.model), "this model needs /v1/responses")
    version = (int(found[1]), int(found[2] or 0))
    effort = request.body.get("reasoning_effort") or ("medium" if version >= (5, 6) else "none")
    require(
        version < (5, 4) or effort == "none" or not request.tools,
        f"Function tools with reasoning_effort are not supported for {request.model} "
        "in /v1/chat/completions. Please use /v1/responses instead.",
    )


def check_responses(request, server):
    body = request.body
    require(items(body), "input must not be empty")
    encrypts = "reasoning.encrypted_content" in (body.get("include") or ())
    require(
        not (encrypts and request.model.startswith("gpt-4")), "Encrypted content is unsupported"
    )
    waiting, ids = [], {item.get("id") for item in items(body)}
    for item in items(body):
        kind = item.get("type")
        needed = server.memory.reasoning_of.get(item.get("id"))
        require(not needed or needed in ids, f"Item {item.get('id')} lacks its 'reasoning' item")
        if kind == "reasoning" and body.get("store") is False:
            kept = item.get("encrypted_content") or item.get("content")
            require(kept, "Items are not persisted when `store` is set to false.", 404)
        if kind == "function_call":
            waiting.append(item["call_id"])
        elif kind == "function_call_output":
            require(item["call_id"] in waiting, f"No tool call found for {item['call_id']!r}")
            waiting.remove(item["call_id"])
        elif kind == "reasoning" and (secret := item.get("encrypted_content")):
            valid = verify(secret, "responses") or server.memory.sent_raw(secret)
            require(valid, "The encrypted content could not be verified")
    require(items(body)[-1].get("type") != "reasoning", "reasoning lacks its following item")
    require(not waiting, f"No tool output found for function calls {waiting}")
    _check_built_in_tools(body)
    functions = [tool for tool in body.get("tools") or () if tool["type"] == "function"]
    _check_schemas(request, functions, (body.get("text") or {}).get("format"))


def _check_built_in_tools(body):
    is_json = ((body.get("text") or {}).get("format") or {}).get("type") == "json_object"
    for tool in body.get("tools") or ():
        require(tool["type"] not in ("provider_tool", "code_execution"), "Invalid value: tools")
        if tool["type"] == "web_search":
            known = {"type", "filters", "search_context_size", "user_location"}
            require(tool.keys() <= known, f"Unknown parameter: {tool.keys() - known}")
            require(tool.get("filters", {}).keys() <= {"allowed_domains"}, "Unknown filter")
            require(not is_json, "Web Search cannot be used with JSON mode.")
        elif tool["type"] == "code_interpreter":
            require(tool.get("container"), "Missing required parameter: 'tools[0].container'.")


def _check_schemas(request, functions, output):
    require(len(functions) <= 128, "at most 128 tools are allowed")
    require_match(NAME, request.tools + [name for _, name, _ in request.calls], "function.name")
    for function in functions:
        where = f"Invalid schema for function {function['name']!r}"
        schema = function.get("parameters") or {}
        forbid(schema, NOT_AT_ROOT, f"{where}, at the top level")
        if function.get("strict") and schema:
            check_openai_strict(schema, where)
        require_items(schema, where)
    if output and output.get("strict"):
        check_openai_strict(output["schema"], "Invalid schema for response_format")
    require_items((output or {}).get("schema") or {}, "Invalid schema for response_format")
