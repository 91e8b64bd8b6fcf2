"""Deciding whether one more row may start.

Stopping a row half-way would waste what it has cost, so the cap is kept by not starting rows.
Each row in flight has money set aside for it. As long as none costs more than that, the batch
passes the cap by less than the last row to start.
"""

from __future__ import annotations

from stepframe.batch._row import Outcome


class Budget:
    def __init__(self, max_usd: float | None) -> None:
        self.max_usd = max_usd
        self.spent = self._dearest = 0.0
        self._whole_rows = 0

    def add(self, outcome: Outcome) -> None:
        self.spent += outcome.spent
        recorded = (outcome.work or {}).get("usd") or 0.0  # the row after a replayed one may be new
        self._dearest = max(self._dearest, outcome.spent, recorded)
        self._whole_rows += outcome.status in ("ok", "paused")  # a failed one may have cost little

    def admits(self, flying: int) -> bool:
        if self.max_usd is None:
            return True
        left = self.max_usd * (1 - 1e-9) - self.spent  # ten times 0.1 must use up 1.0
        if not self._whole_rows:
            return not flying and left > 0
        margin = max(2, 10 / self._whole_rows)  # wide while only a few rows vouch for the price
        return flying * self._dearest * margin < left
