"""The script that the server plays and the measurements check. Standard library only."""

from __future__ import annotations

import re
from typing import NamedTuple

N_TOOLS = 10
WORDS = (" the", " quick", " brown", " fox", " jumps", " over", " a", " lazy", " dog", ".")


class Script(NamedTuple):
    """One conversation: `steps` tool-calling replies, then one text-only reply."""

    steps: int = 0
    calls: int = 1  # tool calls in each tool-calling reply
    chunks: int = 20  # text chunks in every reply
    pad: int = 0  # filler bytes in each tool result
    sleep_ms: int = 0  # how long each tool blocks
    latency_ms: int = 0  # server delay before each reply
    gap_ms: int = 0  # server delay between events
    agents: int = 1  # how many agents hold this conversation at once

    def prompt(self) -> str:
        return f"SCRIPT({','.join(map(str, self))})"

    @classmethod
    def parse(cls, text: str) -> Script:
        match = re.search(r"SCRIPT\(([\d,]+)\)", text)
        if match is None:
            raise ValueError("no SCRIPT(...) in the first user message")
        return cls(*map(int, match[1].split(",")))

    def tokens(self, turn: int) -> list[str]:
        return [f"T{turn}", *(WORDS[i % len(WORDS)] for i in range(self.chunks - 1))]

    def text(self, turn: int) -> str:
        return "".join(self.tokens(turn))

    def arguments(self, n: int) -> dict[str, str | int]:
        """Arguments of the conversation's n-th tool call, which goes to tool n % N_TOOLS."""
        return {"key": f"item-{n}", "n": n, "pad": self.pad, "sleep_ms": self.sleep_ms}

    def result(self, n: int) -> str:
        return tool_result(n % N_TOOLS, f"item-{n}", n, self.pad)


def call_id(n: int) -> str:
    return f"call_bench{n:019}"  # not call_<n>: on Responses, LiteLLM replaces such counters


def tool_result(tool: int, key: str, n: int, pad: int) -> str:
    return f"RESULT_{tool}_{key}_{2 * n + 1}_{'x' * pad}_END"
