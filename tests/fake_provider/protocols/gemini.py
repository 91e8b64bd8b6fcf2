"""Gemini's streamGenerateContent."""

import json
import re

from ..request import parsed
from ..script import words
from ..signing import sign, token
from .sse import OVERLOADED, data

STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}
END = "\r\n\r\n"
PING = b": keep-alive\r\n\r\n"


def error(status, message):
    name = STATUSES.get(status, "INTERNAL")
    return {"error": {"code": status, "message": message, "status": name}}


ERROR_EVENT = data(error(503, OVERLOADED), END)


def get(mapping, key):
    """Gemini takes every key in camel case or in snake case."""
    return mapping.get(key, mapping.get(re.sub("[A-Z]", lambda m: "_" + m[0].lower(), key)))


def is_before_3(model):
    return model.startswith(("gemini-1", "gemini-2"))


def declarations(body):
    return [d for tool in body.get("tools") or () for d in get(tool, "functionDeclarations") or ()]


def read(request):
    body = request.body
    request.model = re.search("/models/(.+?):", request.path)[1]
    request.tools = [declaration["name"] for declaration in declarations(body)]
    for part in (get(body, "systemInstruction") or {}).get("parts", ()):
        request.add_text("system", part["text"])
    for content in body["contents"]:
        for part in content["parts"]:
            _read_part(request, "assistant" if content.get("role") == "model" else "user", part)


def _read_part(request, role, part):
    if call := get(part, "functionCall"):
        request.calls.append((call.get("id"), call["name"], call.get("args", {})))
    elif result := get(part, "functionResponse"):
        value = result["response"]
        # Plain text has to be wrapped in an object; the view shows it bare.
        wrapped = list(value) in (["content"], ["output"], ["result"])
        text = next(iter(value.values())) if wrapped else None
        text = text if isinstance(text, str) else json.dumps(value, ensure_ascii=False)
        request.results.append((result.get("id"), text))
        for media in result.get("parts") or ():
            _read_part(request, role, media)
    elif blob := get(part, "inlineData"):
        if get(blob, "mimeType").startswith("image/"):
            request.add_image(blob["data"])
    elif not part.get("thought"):
        request.add_text(role, part.get("text", ""))


def events(reply, request, memory):
    head = {"modelVersion": request.model, "responseId": token(22)}

    def chunk(part, usage=None, **fields):
        candidate = {"content": {"parts": [part], "role": "model"}, "index": 0, **fields}
        return data({"candidates": [candidate], **_usage(usage), **head}, END)

    old = is_before_3(request.model)
    signed = reply.reasoning or (reply.calls and not old)
    signature = {"thoughtSignature": sign("gemini")} if signed else {}
    for piece in words(reply.reasoning):
        yield chunk({"text": piece, "thought": True})
    for piece in words(reply.commentary):
        yield chunk({"text": piece})
    if reply.search:
        yield chunk({"executableCode": {"language": "PYTHON", "code": "print(1)"}})
        yield chunk({"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1"}})
    for piece in reply.pieces + words(reply.refusal):
        yield chunk({"text": piece})
    reason = "SAFETY" if reply.refusal else "STOP"
    for call in reply.calls:
        arguments = parsed(call.json or "{}")
        if not isinstance(arguments, dict):  # this protocol cannot carry broken arguments
            reason = "MALFORMED_FUNCTION_CALL"
            break
        function = {"name": call.name, "args": arguments} | ({} if old else {"id": call.id})
        yield chunk({"functionCall": function, **signature})
        signature = {}  # of parallel calls only the first is signed
    if reply.reason not in ("stop", "tool_calls"):
        reason = "MAX_TOKENS" if reply.reason == "length" else reply.reason
    yield chunk({"text": "", **signature}, reply.usage, finishReason=reason)


def _usage(usage):
    if usage is None:
        return {}
    counts = {
        "promptTokenCount": usage.prompt,
        "candidatesTokenCount": usage.completion - usage.reasoning,
        "totalTokenCount": usage.prompt + usage.completion,
        "thoughtsTokenCount": usage.reasoning,
        "cachedContentTokenCount": usage.cached,
    }
    return {"usageMetadata": {key: count for key, count in counts.items() if count}}
