"""Recognising a tool call that a model wrote as text. Such a call is never run."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection
from typing import Any

from stepframe._types.json import parse

_WRAPPING = re.compile(
    r"```\w*|</?(?:tool|function)_?(?:call|use)s?>|<\|\w+\|>|\[TOOL_CALLS\]", re.IGNORECASE
)
_NAMED_FIRST = re.compile(  # the forms of Llama and Qwen, of Claude, and of Mistral
    r"<function=([\w.-]+)>.*</function>|<invoke name=\"([\w.-]+)\">.*</invoke>"
    r"|([\w.-]+)(?:\[ARGS\])?\s*\{.*\}",
    re.DOTALL,
)
_NAME_KEYS = ("name", "tool", "function", "tool_name", "action")
_ARGUMENT_KEYS = {"arguments", "parameters", "args", "input", "tool_input", "action_input"}


def is_written_call(text: str, tools: Collection[str]) -> bool:
    """Whether the text is one or more calls to these tools, and nothing else."""
    if not any(name in text for name in tools):
        return False
    pieces = [piece.strip() for piece in _WRAPPING.split(text) if piece.strip()]
    names = [name for piece in pieces for name in _names(piece)]
    return bool(names) and all(name in tools for name in names)


def _names(text: str) -> list[str | None]:
    """The tool of each call in the text, with `None` for anything that is not a call."""
    if found := _NAMED_FIRST.fullmatch(text):
        return [found[1] or found[2] or found[3]]
    for candidate in (text, "[" + re.sub(r"\}\s*[\n;]\s*\{", "},{", text) + "]"):
        try:
            return _json_names(parse(candidate))
        except ValueError:
            pass
    try:
        lines = [getattr(line, "value", None) for line in ast.parse(text).body]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return [None]
    calls = [call for line in lines for call in getattr(line, "elts", [line])]
    return [
        getattr(call.func, "id", None) if isinstance(call, ast.Call) else None for call in calls
    ]


def _json_names(value: Any) -> list[str | None]:
    if isinstance(value, list):
        return [name for item in value for name in _json_names(item)]
    if not isinstance(value, dict):
        return [None]
    for key in ("tool_calls", "tool_call", "function_call", "function"):
        if isinstance(value.get(key), dict | list):
            return _json_names(value[key])
    key = next((key for key in _NAME_KEYS if isinstance(value.get(key), str)), "")
    return [value[key] if key and value.keys() <= {key, "id", "type", *_ARGUMENT_KEYS} else None]
