"""What the wire protocols share."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

Json = dict[str, Any]
FRAGMENT = 6  # characters of JSON arguments in one event
PROMPT_TOKENS = 100


class Reply(NamedTuple):
    turn: int
    tokens: list[str]
    calls: list[tuple[str, str, str]]  # id, name, JSON arguments
    tools: list[Json]  # as requested: Responses repeats them


def text_of(content: str | list[Json] | None) -> str:
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def fragments(text: str) -> list[str]:
    return [text[i : i + FRAGMENT] for i in range(0, len(text), FRAGMENT)]


def dumps(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def named_event(kind: str, **fields: Any) -> str:
    return f"event: {kind}\ndata: {dumps({'type': kind, **fields})}\n\n"
