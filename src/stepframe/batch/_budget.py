"""Deciding whether one more row may start.

Stopping a row half-way would waste what it has cost, so the cap is kept by not starting rows.
Each row in flight has money set aside for it, by its size. As long as none costs more than that,
the batch passes the cap by less than the last row to start. A slice on an executor takes rows
one by one under the same rule, so its allowance is what is set aside for them.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import Any

from stepframe._content.rendering import user_content
from stepframe._history.openai_messages import to_request_messages
from stepframe._history.rows import Row
from stepframe._models.prepare import estimate_tokens
from stepframe.batch._row import BatchRow, Outcome

STEP = 1.25  # each size class is this much larger than the one before
FREE_ROWS = 10  # until so many have cost nothing, they may just have been turned away by a hook
_EMPTY = estimate_tokens([{"content": ""}])


def size_class(message: Any, limit: int) -> int:
    if isinstance(message, str):
        messages = [{"content": message}]
    else:
        messages = to_request_messages([Row("user", user_content(message))], limit)
    return int(math.log(max(estimate_tokens(messages) - _EMPTY, 1), STEP))


class Prices:
    """What the rows of one `make_agent` have cost, and those of them that are in flight."""

    def __init__(self) -> None:
        self.flying: Counter[int] = Counter()  # by size class
        self._dearest: dict[int, float] = {}
        self._whole: Counter[int] = Counter()  # a failed row may have cost little
        self._bounds: dict[int, float] = {}

    def learn(self, size: int, usd: float, is_whole: bool) -> None:
        if usd > self._dearest.get(size, 0) or (is_whole and size not in self._whole):
            self._dearest[size] = max(usd, self._dearest.get(size, 0))
            self._bounds.clear()
        if is_whole:
            self._whole[size] += 1

    def set_aside(self) -> float:
        if not self.flying:
            return 0
        whole_rows = self._whole.total()
        if whole_rows < (1 if any(self._dearest.values()) else FREE_ROWS):
            return math.inf
        margin = max(2, 10 / whole_rows)  # wide while only a few rows vouch for the price
        return margin * sum(count * self._bound(size) for size, count in self.flying.items())

    def _bound(self, size: int) -> float:
        """Cost does not fall with size, and grows at most in proportion to it."""
        if size not in self._bounds:
            below = max((seen for seen in self._whole if seen <= size), default=None)
            above = min((seen for seen in self._whole if seen > size), default=None)
            bounds = [] if above is None else [self._up_to(above)]
            if below is not None:
                bounds.append(max(self._up_to(below) * STEP ** (size - below), self._up_to(size)))
            self._bounds[size] = min(bounds)
        return self._bounds[size]

    def _up_to(self, size: int) -> float:
        return max(usd for seen, usd in self._dearest.items() if seen <= size)


class Budget:
    def __init__(self, max_usd: float | None) -> None:
        self.max_usd = max_usd
        self.spent = 0.0
        self._prices: dict[int, Prices] = defaultdict(Prices)  # by the id of make_agent

    def admits(self) -> bool:
        if self.max_usd is None:
            return True
        left = self.max_usd * (1 - 1e-9) - self.spent  # ten times 0.1 must use up 1.0
        return sum(prices.set_aside() for prices in self._prices.values()) < left

    def start(self, row: BatchRow) -> None:
        self._prices[id(row.plan.make_agent)].flying[row.size] += 1

    def land(self, row: BatchRow) -> None:
        flying = self._prices[id(row.plan.make_agent)].flying
        flying[row.size] -= 1
        if not flying[row.size]:
            del flying[row.size]

    def learn(self, row: BatchRow, outcome: Outcome) -> None:
        recorded = (outcome.work or {}).get("usd") or 0.0  # the row after a replayed one may be new
        usd, is_whole = max(outcome.spent, recorded), outcome.status in ("ok", "paused")
        self._prices[id(row.plan.make_agent)].learn(row.size, usd, is_whole)
