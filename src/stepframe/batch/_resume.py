"""Giving rows what a checkpoint has for them, once it is known to come from the same agent."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator
from itertools import islice

from stepframe._turns import JsonMode
from stepframe._types.errors import HistoryError
from stepframe.batch._checkpoint import Stored
from stepframe.batch._first_request import DryRun, RequestDigest
from stepframe.batch._row import BatchRow, new_agent


class Resume:
    def __init__(
        self, found: dict[str, list[Stored]], json_mode: JsonMode, on_change: str | None
    ) -> None:
        self.outdated: list[str] = []  # the conversations of rows that are redone
        self._found, self._json_mode, self._on_change = found, json_mode, on_change
        self._ranked: dict[str, list[Stored]] = {}  # the best one last
        self._shared: dict[int, RequestDigest] = {}  # of each make_agent that has no hooks

    async def pairs(
        self, rows: Iterator[BatchRow], concurrency: int
    ) -> AsyncIterator[tuple[BatchRow, Stored]]:
        """Equal rows get a stored one each."""
        others: list[BatchRow] = []  # they get only what no row with the same item has taken
        while chunk := list(islice(rows, concurrency)):
            new = {row.key: row for row in chunk if row.key in self._found}
            if unknown := [row for row in new.values() if not self._compare_cheaply(row)]:
                compared = await asyncio.gather(
                    *map(self._compare, unknown), return_exceptions=True
                )
                for error in filter(None, compared):
                    raise error
            for key in new:
                self._ranked[key] = _ranked(self._found.pop(key))
            for row in chunk:
                ranked = self._ranked.get(row.key, [])
                own = (at for at in reversed(range(len(ranked))) if _fits(ranked[at], row))
                if (at := next(own, None)) is not None:
                    if stored := self._take(row, at):
                        yield row, stored
                elif ranked:
                    others.append(row)
            await asyncio.sleep(0)
        for row in others:
            if stored := self._take(row, -1):
                yield row, stored

    def _compare_cheaply(self, row: BatchRow) -> bool:
        """False if that takes a dry run."""
        found = [stored for stored in self._found[row.key] if stored.request]
        if len({stored.request for stored in found}) <= (self._on_change == "keep"):
            return True
        now = self._shared.get(id(row.plan.make_agent))
        if now is None or not isinstance(row.message, str):
            return False
        for stored in found:
            stored.change = _described(stored.request, now)
        return True

    async def _compare(self, row: BatchRow) -> None:
        known: dict[tuple[str, ...], RequestDigest | Exception] = {}
        for stored in self._found[row.key]:
            if stored.request:
                if (replies := stored.request.replies) not in known:
                    known[replies] = await asyncio.create_task(self._dry_run(row, replies))
                stored.change = _described(stored.request, known[replies])

    async def _dry_run(self, row: BatchRow, replies: tuple[str, ...]) -> RequestDigest | Exception:
        agent, dry_run = new_agent(row.plan.make_agent), DryRun(row.message, replies)
        try:
            now = await dry_run.run(agent, self._json_mode)
        except Exception as error:
            return error
        if isinstance(row.message, str) and dry_run.turn and not dry_run.turn.hooks["before_step"]:
            self._shared[id(row.plan.make_agent)] = now
        return now

    def _take(self, row: BatchRow, at: int) -> Stored | None:
        if not (ranked := self._ranked.get(row.key)):
            return None
        stored = ranked.pop(at)
        if not ranked:
            del self._ranked[row.key]
        if (not stored.change and _fits(stored, row)) or self._on_change == "keep":
            return stored
        if self._on_change is None:
            source = (
                f"an agent that has since changed: {stored.change}"
                if stored.change
                else "inputs that have since changed, though their messages have not"
            )
            raise HistoryError(
                f"The checkpoint has rows from {source}. "
                'Pass on_change="redo" to run those rows again, tools included, or '
                'on_change="keep" to keep what they have done. Nothing has been sent.'
            )
        if stored.conversation:
            self.outdated.append(stored.conversation)
        return None


def _fits(stored: Stored, row: BatchRow) -> bool:
    return not stored.answer or stored.answer.item in (None, row.plan.item)


def _described(then: RequestDigest | None, now: RequestDigest | Exception) -> str | None:
    if isinstance(now, Exception):
        return f"preparing the first request now raises {now!r:.200}"
    changes = " and ".join(then.changes(now)) if then else ""
    return f"the first request differs in its {changes}" if changes else None


def _ranked(found: list[Stored]) -> list[Stored]:
    """Answers come before conversations, and those of this agent before those of the latest."""
    latest = found[-1].request

    def rank(stored: Stored) -> tuple[bool, ...]:
        is_bare = not (stored.answer or stored.conversation)
        is_older = bool(stored.change) and stored.request != latest
        return is_bare, bool(stored.change), not stored.answer, is_older, not stored.request

    return sorted(found, key=rank)[::-1]
