"""Bedrock's ConverseStream. A request is also read as Anthropic's, whose rules hold for Claude."""

import json
import re
import struct
from dataclasses import replace
from urllib.parse import unquote
from zlib import crc32

from ..request import Request
from . import anthropic
from .sse import OVERLOADED

CONTENT_TYPE = "application/vnd.amazon.eventstream"
REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}


def frame(kind, payload, message_type="event"):
    headers = b""
    for name, value in {":message-type": message_type, f":{message_type}-type": kind}.items():
        headers += struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value))
        headers += value.encode()
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", crc32(prelude)) + headers + body
    return message + struct.pack(">I", crc32(message))


PING = frame("ping", {})
ERROR_EVENT = frame("modelStreamErrorException", {"message": OVERLOADED}, "exception")


def error(status, message):
    return {"message": message}


def read(request):
    body = request.body
    specs = (body.get("toolConfig") or {}).get("tools", ())
    choice = (body.get("toolConfig") or {}).get("toolChoice") or {"auto": {}}
    converted = {
        "model": unquote(re.search("/model/(.+)/converse", request.path)[1]),
        "max_tokens": (body.get("inferenceConfig") or {}).get("maxTokens"),
        "tools": _blocks(specs),
        "tool_choice": {"type": next(iter(choice))},
        "system": _blocks(body.get("system") or ()),
        "messages": [m | {"content": _blocks(m["content"])} for m in body["messages"]],
        **(body.get("additionalModelRequestFields") or {}),
    }
    view = Request(request.route, request.path, request.headers, request.raw, converted)
    anthropic.read(view)
    vars(request).update(vars(replace(view, body=body)), as_anthropic=view)


def _blocks(given):
    blocks = []
    for block in given:
        ((kind, value),) = block.items()
        if kind == "cachePoint":
            blocks[-1]["cache_control"] = {"type": "ephemeral"}
        else:
            blocks.append(_block(kind, value))
    return blocks


def _block(kind, value):
    if kind == "toolSpec":
        return {"name": value["name"], "input_schema": value["inputSchema"]["json"]}
    if kind == "image":
        source = {"media_type": f"image/{value['format']}", "data": value["source"]["bytes"]}
        return {"type": "image", "source": {"type": "base64", **source}}
    if kind == "toolUse":
        use = {"id": value["toolUseId"], "name": value["name"], "input": value["input"]}
        return {"type": value.get("type", "tool_use"), **use}
    if kind == "toolResult":
        result = {"tool_use_id": value["toolUseId"], "content": _blocks(value["content"])}
        return {"type": value.get("type", "tool_result"), **result}
    if kind == "reasoningContent" and "redactedContent" in value:
        return {"type": "redacted_thinking", "data": value["redactedContent"]}
    if kind == "reasoningContent":
        text = value["reasoningText"]
        return {"type": "thinking", "thinking": text["text"], "signature": text.get("signature")}
    if kind == "citationsContent":
        return {"type": "text", "text": value["content"][0]["text"]}
    return {"type": "text", "text": value if kind == "text" else json.dumps(value)}


def events(reply, request, memory):
    yield frame("messageStart", {"role": "assistant"})
    blocks = anthropic.blocks(replace(reply, search=False), request.as_anthropic, memory)
    for index, (block, deltas) in enumerate(blocks):
        at = {"contentBlockIndex": index}
        if block["type"] == "tool_use":
            use = {"toolUseId": block["id"], "name": block["name"]}
            yield frame("contentBlockStart", at | {"start": {"toolUse": use}})
        for delta in deltas:
            yield frame("contentBlockDelta", at | {"delta": _delta(delta)})
        yield frame("contentBlockStop", at)
    reason = "guardrail_intervened" if reply.refusal else REASONS.get(reply.reason, reply.reason)
    yield frame("messageStop", {"stopReason": reason})
    if usage := reply.usage:
        counts = {
            "inputTokens": usage.prompt - usage.cached - usage.cache_write,
            "outputTokens": usage.completion,
            "totalTokens": usage.prompt + usage.completion,
            "cacheReadInputTokens": usage.cached,
            "cacheWriteInputTokens": usage.cache_write,
        }
        yield frame("metadata", {"usage": counts, "metrics": {"latencyMs": 1}})


def _delta(delta):
    if "partial_json" in delta:
        return {"toolUse": {"input": delta["partial_json"]}}
    if "text" in delta:
        return {"text": delta["text"]}
    key = "signature" if "signature" in delta else "text"
    return {"reasoningContent": {key: delta.get("signature") or delta["thinking"]}}
