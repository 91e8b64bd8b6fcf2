"""OpenAI Chat Completions."""

from __future__ import annotations

import json
from collections.abc import Iterator

from history import History
from routes import ROUTES

from protocols.common import PROMPT_TOKENS, Json, Reply, dumps, fragments, text_of

PATH = "/v1/chat/completions"


def read(body: Json) -> History:
    by_role: dict[str, list[Json]] = {"user": [], "assistant": [], "tool": []}
    for message in body["messages"]:
        by_role.setdefault(message["role"], []).append(message)
    return History(
        "".join(text_of(m["content"]) for m in by_role["user"]),
        {t["function"]["name"] for t in body["tools"]},
        "".join(text_of(m.get("content")) for m in by_role["assistant"]),
        [
            (c["id"], c["function"]["name"], json.loads(c["function"]["arguments"]))
            for m in by_role["assistant"]
            for c in m.get("tool_calls") or ()
        ],
        [(m["tool_call_id"], text_of(m["content"])) for m in by_role["tool"]],
    )


def events(reply: Reply) -> Iterator[str]:
    turn, tokens, calls, _ = reply

    def event(choices: list[Json], usage: Json | None = None) -> str:
        head = {"id": f"chatcmpl-{turn}", "object": "chat.completion.chunk", "created": 1750000000}
        model = {"model": ROUTES["openai"].model, "system_fingerprint": "fp_bench"}
        return f"data: {dumps({**head, **model, 'choices': choices, 'usage': usage})}\n\n"

    def delta(value: Json, finish: str | None = None) -> str:
        return event([{"index": 0, "delta": value, "logprobs": None, "finish_reason": finish}])

    yield delta({"role": "assistant", "content": ""})
    for token in tokens:
        yield delta({"content": token})
    for index, (id_, name, arguments) in enumerate(calls):
        start = {"id": id_, "type": "function", "function": {"name": name, "arguments": ""}}
        yield delta({"tool_calls": [{"index": index, **start}]})
        for piece in fragments(arguments):
            yield delta({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield delta({}, "tool_calls" if calls else "stop")
    usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": len(tokens)}
    yield event([], {**usage, "total_tokens": sum(usage.values())})
    yield "data: [DONE]\n\n"
