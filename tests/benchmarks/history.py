"""What a request says of the conversation so far, and the check that none of it was lost."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from script import N_TOOLS, Script, call_id


class History(NamedTuple):
    prompt: str
    tools: set[str]
    said: str  # all assistant text
    calls: list[tuple[str, str, dict[str, Any]]]  # id, name, arguments
    results: list[tuple[str, str]]  # id, text


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def validate(script: Script, history: History) -> int:
    """Check the whole history against the script and return the turn to play."""
    require(history.tools >= {f"tool_{i}" for i in range(N_TOOLS)}, "tools are missing")
    done = len(history.results)
    require(len(history.calls) == done, f"{len(history.calls)} calls but {done} results")
    calls = {id_: (name, arguments) for id_, name, arguments in history.calls}
    results = dict(history.results)
    for n in range(done):
        expected = (f"tool_{n % N_TOOLS}", script.arguments(n))
        require(calls.get(call_id(n)) == expected, f"call {n} is missing or altered")
        require(script.result(n) in results.get(call_id(n), ""), f"wrong result for call {n}")
    turn, partial = divmod(done, script.calls)
    require(not partial and turn <= script.steps, f"{done} results do not end a step")
    kept = set(re.findall(r"T(\d+) the quick", history.said))
    require(len(kept) == turn, "assistant text was dropped from the history")
    return turn
