"""Token counts and money, and the budgets that cap them."""

from __future__ import annotations

import threading
from contextvars import ContextVar
from typing import Any, cast

from typing_extensions import TypedDict

from stepframe._types.errors import LimitExceeded


class Usage(TypedDict):
    """Tokens and cost. `usd` is `None` if a price is unknown; `estimated` if a count is ours."""

    prompt_tokens: int
    completion_tokens: int
    usd: float | None
    cached_tokens: int
    reasoning_tokens: int
    requests: int
    estimated: bool


def no_usage() -> Usage:
    return Usage(
        prompt_tokens=0,
        completion_tokens=0,
        usd=0.0,
        cached_tokens=0,
        reasoning_tokens=0,
        requests=0,
        estimated=False,
    )


def add_usd(a: float | None, b: float | None) -> float | None:
    return None if a is None or b is None else a + b


def add_usage(a: Usage, b: Usage) -> Usage:
    return Usage(
        prompt_tokens=a["prompt_tokens"] + b["prompt_tokens"],
        completion_tokens=a["completion_tokens"] + b["completion_tokens"],
        usd=add_usd(a["usd"], b["usd"]),
        cached_tokens=a["cached_tokens"] + b["cached_tokens"],
        reasoning_tokens=a["reasoning_tokens"] + b["reasoning_tokens"],
        requests=a["requests"] + b["requests"],
        estimated=a["estimated"] or b["estimated"],
    )


class Ledger:
    """A running total that also counts towards its parents: a turn's, an agent's, a caller's."""

    _lock = threading.Lock()  # parallel sub-agents add to one parent

    def __init__(self, *parents: Ledger, max_usd: float | None = None) -> None:
        self.usage = no_usage()
        self.spent = 0.0  # the part whose price is known
        self.replayed_usd: float | None = 0.0  # what replayed replies cost when they were new
        self.replayed_seconds = 0.0
        self.max_usd = max_usd
        self.count_towards(*parents)

    def count_towards(self, *parents: Ledger) -> None:
        self.above: set[Ledger] = {up for parent in parents for up in (parent, *parent.above)}

    def state(self) -> dict[str, Any]:
        return {**self.usage, "spent": self.spent}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Ledger:
        ledger = cls()
        ledger.add(cast(Usage, state))
        ledger.spent = float(state["spent"])
        return ledger

    def add(self, usage: Usage) -> None:
        with self._lock:
            for ledger in (self, *self.above):
                ledger.usage = add_usage(ledger.usage, usage)
                ledger.spent += usage["usd"] or 0.0

    def add_replayed(self, usd: float | None, seconds: float) -> None:
        with self._lock:
            for ledger in (self, *self.above):
                ledger.replayed_usd = add_usd(ledger.replayed_usd, usd)
                ledger.replayed_seconds += seconds

    @property
    def capped(self) -> bool:
        return any(ledger.max_usd is not None for ledger in (self, *self.above))

    def check(self) -> None:
        for ledger in (self, *self.above):
            if ledger.max_usd is not None and ledger.spent >= ledger.max_usd:
                raise LimitExceeded(
                    f"The agent has spent ${ledger.spent:.6g} of max_usd={ledger.max_usd:g}. "
                    "Raise agent.max_usd and call chat() to carry on.",
                    limit="max_usd",
                )


# Turns that begin in this context also count here, as a judge's do in a batch's budget.
PAYERS: ContextVar[tuple[Ledger, ...]] = ContextVar("stepframe_payers", default=())
