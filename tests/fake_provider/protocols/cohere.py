"""Cohere's v2 chat, in the shapes that its SDK reads."""

import json
from uuid import uuid4

from ..request import parts, text_of
from ..script import words
from . import chat
from .sse import COMMENT, DONE, OVERLOADED, event

REASONS = {"stop": "COMPLETE", "tool_calls": "TOOL_CALL", "length": "MAX_TOKENS"}
PING = COMMENT
ERROR_EVENT = (
    event("message-end", delta={"finish_reason": "ERROR", "usage": {}, "error": OVERLOADED}) + DONE
)


def error(status, message):
    return {"id": str(uuid4()), "message": message}


def read(request):
    """Messages are OpenAI's, plus plans and documents."""
    chat.read(request)
    request.texts, request.results = [], []
    for message in request.body["messages"]:
        content = parts(message.get("content"))
        if message["role"] == "tool":
            request.results.append((message["tool_call_id"], "".join(map(_result, content))))
        elif message["role"] != "system":
            request.add_text(message["role"], (message.get("tool_plan") or "") + text_of(content))


def _result(part):
    value = part["document"]["data"] if part["type"] == "document" else part.get("text", "")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def events(reply, request, memory):
    empty = {"role": "assistant", "content": [], "tool_plan": "", "tool_calls": [], "citations": []}
    yield event("message-start", id=str(uuid4()), delta={"message": empty})
    if reply.reasoning:
        yield from _content(0, "thinking", words(reply.reasoning))
    pieces = reply.pieces + words(reply.refusal)
    if reply.calls:
        for piece in pieces:
            yield event("tool-plan-delta", delta={"message": {"tool_plan": piece}})
    elif pieces:
        yield from _content(int(bool(reply.reasoning)), "text", pieces, _citations(reply))
    for index, call in enumerate(reply.calls):
        function = {"name": call.name, "arguments": ""}
        start = {"id": call.id, "type": "function", "function": function}
        yield _delta("tool-call-start", index, tool_calls=start)
        for piece in call.pieces:
            yield _delta("tool-call-delta", index, tool_calls={"function": {"arguments": piece}})
        yield event("tool-call-end", index=index)
    reason = REASONS.get(reply.reason, reply.reason)
    yield event("message-end", delta={"finish_reason": reason, **_usage(reply.usage)})
    yield DONE


def _delta(kind, index, **message):
    return event(kind, index=index, delta={"message": message})


def _content(index, kind, pieces, citations=()):
    yield _delta("content-start", index, content={"type": kind, kind: ""})
    for piece in pieces:
        yield _delta("content-delta", index, content={kind: piece})
    yield from citations
    yield event("content-end", index=index)


def _citations(reply):
    for index, (start, end, document) in enumerate(reply.citations):
        citation = {
            "start": start,
            "end": end,
            "text": reply.text[start:end],
            "sources": [{"type": "tool", "id": document, "tool_output": {}}],
            "type": "TEXT_CONTENT",
        }
        yield _delta("citation-start", index, citations=citation)
        yield event("citation-end", index=index)


def _usage(usage):
    if usage is None:
        return {}
    billed_input, billed_output = usage.billed or (usage.prompt, usage.completion)
    tokens = {"input_tokens": usage.prompt, "output_tokens": usage.completion}
    if usage.reasoning:
        tokens["reasoning_tokens"] = usage.reasoning
    billed = {"input_tokens": billed_input, "output_tokens": billed_output}
    return {"usage": {"billed_units": billed, "tokens": tokens, "cached_tokens": usage.cached}}
