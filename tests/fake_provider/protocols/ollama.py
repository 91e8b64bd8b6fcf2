"""Ollama's /api/chat, which streams one JSON object to a line."""

import json

from ..request import parsed
from ..script import words
from .sse import OVERLOADED

CONTENT_TYPE = "application/x-ndjson"
PING = b"\n"


def error(status, message):
    return {"error": message}


def line(payload):
    return json.dumps(payload).encode() + b"\n"


ERROR_EVENT = line(error(500, OVERLOADED))


def read(request):
    body = request.body
    request.model = body["model"]
    request.tools = [tool["function"]["name"] for tool in body.get("tools") or ()]
    for message in body["messages"]:
        if message["role"] == "tool":
            request.results.append((message.get("tool_call_id"), message["content"]))
        else:
            request.add_text(message["role"], message.get("content") or "")
        for call in message.get("tool_calls") or ():
            function = call["function"]
            request.calls.append((call.get("id"), function["name"], function["arguments"]))
        for image in message.get("images") or ():
            request.add_image(image)


def events(reply, request, memory):
    def chunk(done=False, message=(), **fields):
        message = {"role": "assistant", "content": "", **dict(message)}
        head = {"model": request.model, "created_at": "2027-01-01T00:00:00Z"}
        return line({**head, "message": message, "done": done, **fields})

    for piece in words(reply.reasoning):
        yield chunk(message={"thinking": piece})
    for piece in reply.pieces + words(reply.refusal):
        yield chunk(message={"content": piece})
    for call in reply.calls:
        if not isinstance(arguments := parsed(call.json or "{}"), dict):
            yield line(error(500, "error parsing tool call"))
            return
        function = {"index": 0, "name": call.name, "arguments": arguments}
        yield chunk(message={"tool_calls": [{"id": call.id, "function": function}]})
    usage = reply.usage
    counts = {"prompt_eval_count": usage.prompt, "eval_count": usage.completion} if usage else {}
    yield chunk(
        True, done_reason="stop" if reply.reason == "tool_calls" else reply.reason, **counts
    )
