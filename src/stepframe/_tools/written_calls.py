"""Recognising a tool call that a model wrote as text. Such a call is never run."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from stepframe._types.json import parse

_TAG = re.compile(
    r"</?(?:(?:tool|function)_?(?:call|use)|tool)s?>|<\|\w+\|>|\[TOOL_CALLS\]", re.IGNORECASE
)
_WRAPPING = re.compile(rf"```\w*|{_TAG.pattern}", re.IGNORECASE)
_NAMED_FIRST = re.compile(  # the forms of Llama and Qwen, of Claude, and of Mistral
    r"<function=([\w.-]+)>.*</function>|<invoke name=\"([\w.-]+)\">.*</invoke>"
    r"|([\w.-]+)(?:\[ARGS\])?\s*\{\s*(?:\".*)?\}",
    re.DOTALL,
)
_PYTHON = re.compile(r"(?:\[?\s*[\w.]+\(|[\[{]).*[)\]}]", re.DOTALL)
_NAMESPACE = re.compile(r"^(?:functions|default_api)\.")  # OpenAI's and Gemini's
_NAME_KEYS = ("name", "tool", "function", "tool_name", "action")
_ARGUMENT_KEYS = {"arguments", "parameters", "args", "input", "tool_input", "action_input"}


def is_written_call(text: str, tools: Collection[str]) -> bool:
    """Whether the text is one or more calls to these tools, and nothing else."""
    if not any(name in text for name in tools):
        return False
    is_tagged = _TAG.search(text) is not None
    pieces = filter(None, (piece.strip().strip("`") for piece in _WRAPPING.split(text)))
    names = [name for piece in pieces for name in _names(piece, is_tagged)]
    return bool(names) and all(_NAMESPACE.sub("", name) in tools for name in names)


def _names(text: str, is_tagged: bool) -> list[str]:
    """The tool of each call in the text, with "" for anything that is not a call."""
    if found := _NAMED_FIRST.fullmatch(text):
        return [found[1] or found[2] or found[3]]
    for candidate in (text, "[" + re.sub(r"\}\s*(?:;\s*)?\{", "},{", text) + "]"):
        with suppress(ValueError):
            return _json_names(parse(candidate), is_tagged)
    if _PYTHON.fullmatch(text):
        with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            lines = (getattr(line, "value", line) for line in ast.parse(text).body)
            nodes = (node for line in lines for node in getattr(line, "elts", [line]))
            return [name for node in nodes for name in _python_names(node, is_tagged)]
    return [""]


def _python_names(node: Any, is_tagged: bool) -> list[str]:
    """Raises `ValueError` for an argument that is no literal, as in the word "pay(ment)"."""
    if not isinstance(node, ast.Call):
        return _json_names(ast.literal_eval(node), is_tagged)
    name = ast.unparse(node.func)
    if name == "print" and len(node.args) == 1 and isinstance(node.args[0], ast.Call):
        return _python_names(node.args[0], is_tagged)
    for argument in node.args:
        ast.literal_eval(argument)
    return [name]


def _json_names(value: Any, is_tagged: bool) -> list[str]:
    if isinstance(value, list):
        return [name for item in value for name in _json_names(item, is_tagged)]
    if not isinstance(value, dict):
        return [""]
    for key in ("tool_calls", "tool_call", "function_call", "function"):
        if isinstance(value.get(key), dict | list):
            return _json_names(value[key], True)
    key = next((key for key in _NAME_KEYS if isinstance(value.get(key), str)), "")
    # With no tag and no arguments, {"action": "refund"} is an ordinary answer.
    is_call = key and (is_tagged or value.keys() & _ARGUMENT_KEYS)
    return [value[key] if is_call and value.keys() <= {key, "id", "type", *_ARGUMENT_KEYS} else ""]
