"""The prompt, limits and tools that every driver is given."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from script import N_TOOLS, tool_result

Tool = Callable[[str, int, int, int], str]
OnText = Callable[[str], None]

SYSTEM = "You are a helpful assistant."
MAX_STEPS = 250

CALLS: list[float] = []  # process CPU time at each tool call


def make_tool(index: int) -> Tool:
    def tool(key: str, n: int, pad: int, sleep_ms: int) -> str:
        """Look up one record.

        Args:
            key: Name of the record.
            n: Serial number of the call.
            pad: Filler bytes to add to the result.
            sleep_ms: Milliseconds to block for.
        """
        CALLS.append(time.process_time())
        if sleep_ms:
            time.sleep(sleep_ms / 1000)
        return tool_result(index, key, n, pad)

    tool.__name__ = tool.__qualname__ = f"tool_{index}"
    tool.__annotations__ = {"key": str, "n": int, "pad": int, "sleep_ms": int, "return": str}
    return tool


def make_tools() -> list[Tool]:
    return [make_tool(i) for i in range(N_TOOLS)]


def tool_schema(tool: Tool) -> dict[str, Any]:
    """The hand-written schema, for drivers that do not derive one from the signature."""
    properties = {
        "key": {"type": "string", "description": "Name of the record."},
        "n": {"type": "integer", "description": "Serial number of the call."},
        "pad": {"type": "integer", "description": "Filler bytes to add to the result."},
        "sleep_ms": {"type": "integer", "description": "Milliseconds to block for."},
    }
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": tool.__name__, "description": "Look up one record."}
    return {"type": "function", "function": {**function, "parameters": parameters}}
