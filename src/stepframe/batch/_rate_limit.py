"""Sharing one rate limit among the rows.

Requests go unhindered until one meets a 429. From then on they are evenly spaced, and each
second the rate falls to what the server let through or, if it refused nothing, rises.
"""

from __future__ import annotations

import random
import threading
from math import inf
from time import monotonic

from stepframe._types.errors import ModelError

PATIENCE = 90.0  # seconds of nothing but 429s: longer than a limit per minute can last
SLOWEST = 0.2  # requests a second
TICK = 1.0  # seconds: how often the rate is set, and how far ahead a slot can be booked
STRIKES = 6


class NotStarted(Exception):
    """The batch is stopping, and this row has cost nothing yet."""


class RateLimiter:
    """The part that all rows in one process share."""

    def __init__(self) -> None:
        self.lock = threading.Lock()  # a tool's thread may run an agent too
        self.closed = False
        self.passes = self.refusals = 0
        self.refused_since = inf
        self._rate, self._gain, self._next_slot = inf, 1.0, 0.0
        self._tick, self._sent, self._earlier_refusals = monotonic(), 0, 0

    @property
    def is_hopeless(self) -> bool:
        return monotonic() - self.refused_since > PATIENCE

    def book(self, now: float) -> float | None:
        """When a request may go, unless that is too far off for the present rate to hold."""
        slot = max(self._next_slot, now)
        if slot > now + TICK:
            return None
        self._next_slot = slot + 1 / self._rate
        return slot

    def send(self, now: float) -> None:
        if (seconds := now - self._tick) >= TICK:
            if refused := self.refusals - self._earlier_refusals:
                offered, accepted = self._sent / seconds, (self._sent - refused) / seconds
                self._rate, self._gain = max(accepted, min(self._rate, offered) / 2, SLOWEST), 0.03
            else:  # gently near the last limit, and then ever faster
                self._rate += max(self._rate * self._gain, 0.5)
                self._gain = min(self._gain * 2, 1)
            self._tick, self._sent, self._earlier_refusals = now, 0, self.refusals
        self._sent += 1


class RowLimiter:
    """One row's `Pacer`."""

    def __init__(self, pace: RateLimiter) -> None:
        self._pace = pace
        self._has_paid = self._booked = False
        self._not_before = 0.0
        self._strikes = 0
        self._seen = (0, 0)  # the batch's passes and refusals at this row's last refusal

    def delay(self) -> float:
        pace, now = self._pace, monotonic()
        if pace.closed and not self._has_paid:
            raise NotStarted
        if pace.is_hopeless:
            return 0
        with pace.lock:
            if now >= self._not_before and not self._booked:
                if (slot := pace.book(now)) is None:
                    return random.uniform(0.5, 1) * TICK
                self._not_before, self._booked = slot, True
            if now < self._not_before:
                return min(self._not_before - now, TICK)  # wakes in time to notice a stop
            self._booked = False
            pace.send(now)
        return 0

    def passed(self) -> None:
        with self._pace.lock:
            self._pace.passes += 1
            self._pace.refused_since = inf
        self._has_paid, self._strikes = True, 0

    def throttled(self, error: ModelError) -> bool:
        pace, now = self._pace, monotonic()
        with pace.lock:
            passes, refusals = pace.passes - self._seen[0], pace.refusals - self._seen[1]
            # Refused again and again while the rest get through: this request is too large.
            self._strikes += passes > 4 * refusals
            if self._strikes > STRIKES or pace.is_hopeless:
                return False
            pace.refusals += 1
            pace.refused_since = min(pace.refused_since, now)
            self._seen = pace.passes, pace.refusals
        # At least a tick, so that the rate has fallen by then.
        self._not_before = now + max(error.retry_after or 0, TICK) + TICK * random.random()
        return True
