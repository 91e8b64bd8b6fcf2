"""Gemini's streamGenerateContent."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator

from history import History, require
from routes import ROUTES
from script import call_id

from protocols.common import PROMPT_TOKENS, Json, Reply, dumps, text_of

PATH = "/v1beta/models/{model}:streamGenerateContent"
SIGNATURE = base64.b64encode(b"signature" * 30).decode()


def fields(objects: list[Json], camel: str, snake: str) -> list:
    """The API takes either spelling of a field."""
    return [o[key] for o in objects for key in (camel, snake) if key in o]


def read(body: Json) -> History:
    user, model = (
        [part for c in body["contents"] if c.get("role", "user") == role for part in c["parts"]]
        for role in ("user", "model")
    )
    groups = fields(body["tools"], "functionDeclarations", "function_declarations")
    calls = fields(model, "functionCall", "function_call")
    results = fields(user, "functionResponse", "function_response")
    require(
        [c["name"] for c in calls] == [r["name"] for r in results], "results do not match calls"
    )
    for content in body["contents"]:
        if fields(content["parts"], "functionCall", "function_call"):
            signatures = fields(content["parts"], "thoughtSignature", "thought_signature")
            require(SIGNATURE in signatures, "a thought signature was dropped")
    return History(  # calls have no ids here: position pairs them with their results
        text_of(user),
        {declaration["name"] for group in groups for declaration in group},
        text_of(model),
        [(call_id(n), call["name"], call["args"]) for n, call in enumerate(calls)],
        [(call_id(n), dumps(result["response"])) for n, result in enumerate(results)],
    )


def events(reply: Reply) -> Iterator[str]:
    chunks: list[list[Json]] = [[{"text": token}] for token in reply.tokens]
    if reply.calls:  # whole, in one chunk, and only the first is signed
        calls = [{"functionCall": {"name": n, "args": json.loads(a)}} for _, n, a in reply.calls]
        chunks.append([{**calls[0], "thoughtSignature": SIGNATURE}, *calls[1:]])
    for count, parts in enumerate(chunks, 1):
        finish = {"finishReason": "STOP"} if count == len(chunks) else {}
        chunk = {
            "candidates": [{"content": {"parts": parts, "role": "model"}, **finish, "index": 0}],
            "usageMetadata": {
                "promptTokenCount": PROMPT_TOKENS,
                "candidatesTokenCount": count,
                "totalTokenCount": PROMPT_TOKENS + count,
                "promptTokensDetails": [{"modality": "TEXT", "tokenCount": PROMPT_TOKENS}],
            },
            "modelVersion": ROUTES["gemini"].model,
            "responseId": f"response-{reply.turn}",
        }
        yield f"data: {dumps(chunk)}\r\n\r\n"
