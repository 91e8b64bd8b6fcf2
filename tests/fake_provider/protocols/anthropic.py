"""Anthropic's Messages API."""

import re

from ..prefix import chain, inner, turn_key
from ..request import parsed, parts, text_of
from ..script import Call, words
from ..signing import sign_thinking, token
from .sse import OVERLOADED, event

ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
PING = event("ping")
ERROR_EVENT = event("error", error={"type": "overloaded_error", "message": OVERLOADED})


def error(status, message):
    detail = {"type": ERRORS.get(status, "api_error"), "message": message}
    return {"type": "error", "error": detail, "request_id": f"req_{token(24)}"}


def read(request):
    body = request.body
    request.model = body.get("model") or re.search("/models/(.+?):", request.path)[1]
    request.tools = [tool["name"] for tool in body.get("tools") or ()]
    for block in parts(body.get("system")):
        request.add_text("system", block["text"])
    for message in body["messages"]:
        for block in parts(message["content"]):
            if block["type"] == "text":
                request.add_text(message["role"], block["text"])
            elif block["type"] == "tool_use":
                request.calls.append((block["id"], block["name"], block["input"]))
            elif block["type"] == "tool_result":
                request.results.append((block["tool_use_id"], text_of(inner(block))))
            for part in (block, *inner(block)):
                if part["type"] == "image" and part["source"]["type"] == "base64":
                    request.add_image(part["source"]["data"])


def events(reply, request, memory):
    message = {
        "id": f"msg_01{token(22)}",
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
    }
    yield event("message_start", message=message | _usage(reply.usage, final=False))
    for index, (block, deltas) in enumerate(blocks(reply, request, memory)):
        yield event("content_block_start", index=index, content_block=block)
        for delta in deltas:
            yield event("content_block_delta", index=index, delta=delta)
        yield event("content_block_stop", index=index)
    reason = "refusal" if reply.refusal else REASONS.get(reply.reason, reply.reason)
    delta = {"stop_reason": reason, "stop_sequence": None}
    yield event("message_delta", delta=delta, **_usage(reply.usage, final=True))
    yield event("message_stop")


def blocks(reply, request, memory):
    """Each block as it starts, with its deltas."""
    done, signatures = [], []

    def thinking():
        said = [{"role": "assistant", "content": done}] if done else []
        prefix = chain(request.body | {"messages": request.body["messages"] + said})[-1].after
        if not done:
            memory.thoughtful_turns.add(turn_key(prefix, reply.text, [c.id for c in reply.calls]))
        signatures.append(signature := sign_thinking(reply.reasoning, prefix))
        memory.apart.add(tuple(signatures[-2:]))
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in words(reply.reasoning)]
        deltas.append({"type": "signature_delta", "signature": signature})
        done.append({"type": "thinking", "thinking": reply.reasoning, "signature": signature})
        return {"type": "thinking", "thinking": "", "signature": ""}, deltas

    def text(pieces):
        if (whole := fix("".join(pieces))).strip():
            done.append({"type": "text", "text": whole})
        return {"type": "text", "text": ""}, ({"type": "text_delta", "text": p} for p in pieces)

    def use(kind, call):
        pieces = ["", *(call.pieces if call.arguments else ())]  # no parameters, no JSON
        block = {"type": kind, "id": call.id, "name": call.name, "input": {}}
        done.append(block | {"input": parsed(call.json) or {}})
        return block, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]

    def result(use_id):
        done.append({"type": "web_search_tool_result", "tool_use_id": use_id, "content": []})
        return dict(done[-1]), []

    for use_id in waiting_searches(request.body["messages"]):
        yield result(use_id)
    if reply.reasoning:
        yield thinking()
    if reply.commentary:
        yield text(words(reply.commentary))
    if reply.search:
        yield use("server_tool_use", Call("web_search", {"query": "news"}, f"srvtoolu_{token(22)}"))
        if reply.finish != "pause_turn":
            yield result(done[-1]["id"])
    if pieces := reply.pieces + words(reply.refusal):
        yield text(pieces)
    for number, call in enumerate(reply.calls):
        if number and reply.interleaved and reply.reasoning:
            yield thinking()
        yield use("tool_use", call)
    if reply.finish == "pause_turn":
        memory.paused.add(text_of(done).strip())


def waiting_searches(messages):
    every = [block for message in messages for block in parts(message["content"])]
    answered = {block.get("tool_use_id") for block in every}
    return [b["id"] for b in every if b["type"] == "server_tool_use" and b["id"] not in answered]


def fix(text):
    """As any JSON reader would leave it."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _usage(usage, final):
    if usage is None:
        return {}
    counts = {
        "input_tokens": usage.prompt - usage.cached - usage.cache_write,
        "cache_creation_input_tokens": usage.cache_write,
        "cache_read_input_tokens": usage.cached,
        "output_tokens": usage.completion if final else min(1, usage.completion),
    }
    if not final:
        counts["cache_creation"] = {
            "ephemeral_5m_input_tokens": usage.cache_write - usage.cache_write_1h,
            "ephemeral_1h_input_tokens": usage.cache_write_1h,
        }
    elif usage.reasoning:
        counts["output_tokens_details"] = {"thinking_tokens": usage.reasoning}
    return {"usage": counts}
