"""The conversation: its rows, and the calls that may still run.

Rules:
- Only a model's reply opens a call, and `open` is kept apart from the rows. So no edit of the
  rows can make a call run, or run again.
- A call leaves `open`, and its row says `interrupted`, before its tool starts. Whatever stops
  the process then, the history is true.
- Nobody keeps a row's position across a delta, since the user may edit the frame at any of them.
"""

from __future__ import annotations

import os
from _thread import RLock
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from stepframe._history.rows import MAY_HAVE_RUN, OPEN, Row
from stepframe._types.errors import HistoryError
from stepframe._types.json import Json, parse
from stepframe._types.results import Status
from stepframe._types.usage import Usage


@dataclass
class OpenCall:
    """A call that the model asked for and that has not started."""

    raw: str  # the arguments as the model wrote them
    schema: Json | None  # as it was sent for that step
    problem: str | None = None  # why it cannot run at all
    plan: str = ""
    shown: str | None = None  # the arguments, after the hooks, that wait for a decision
    approved: str | None = None
    key: str = field(default_factory=lambda: os.urandom(16).hex())  # ids repeat; this does not

    @property
    def is_waiting(self) -> bool:
        return self.shown is not None and self.approved is None


class View(Protocol):
    def read_back(self) -> None: ...
    def refresh(self) -> None: ...


class History:
    def __init__(self, rows: list[Row], limit: int) -> None:
        self.rows = rows
        self.limit = limit  # max_result_chars
        self.open: dict[str, OpenCall] = {}
        self.ids: set[str] = set()  # every call id seen, so that none is used twice
        self.started: set[str] = set()  # keys, so that loading an older file reruns nothing
        self.ended: bool | None = None  # set where the last row alone would mislead
        self.notes: Json = {}  # what hooks keep with the conversation
        self.columns: dict[Any, str] = {}  # the user's own columns and their dtypes
        self.unbilled: Usage | None = None  # a hook's own requests, until a row carries their cost
        self.view: View | None = None
        self.lock = RLock()  # the frame may be read on one thread while a turn runs on another
        self.edited = False  # by the user, since the store last saw it
        self.unseen = self.unsaved = 0  # the first row that the frame, or the store, may lack

    def read_back(self) -> None:
        if self.view:
            with self.lock:
                self.view.read_back()

    @property
    def unfinished(self) -> bool:
        last = next((row for row in reversed(self.rows) if row.role != "system"), None)
        if self.open or last is None:
            return bool(self.open)
        if self.ended is not None:
            return not self.ended
        return last.role != "assistant" or last.status != "ok"

    @property
    def position(self) -> tuple[int, int]:
        """The latest turn, and its latest step."""
        turn = next((row.turn for row in reversed(self.rows) if row.turn is not None), 0)
        for row in reversed(self.rows):
            if row.turn is not None and (row.turn != turn or row.step):
                return turn, (row.step or 0) if row.turn == turn else 0
        return turn, 0

    def find(self, call_id: str) -> int | None:
        backwards = range(len(self.rows) - 1, -1, -1)
        return next((at for at in backwards if self.rows[at].call_id == call_id), None)

    def row(self, call_id: str) -> Row | None:
        at = self.find(call_id)
        return None if at is None else self.rows[at]

    def append(self, *rows: Row, calls: dict[str, OpenCall] | None = None) -> None:
        with self._editing():
            self._touch(len(self.rows))
            self.rows.extend(rows)
            self.open.update(calls or {})
            self.ended = None

    def swap(self, old: Row, new: Row) -> None:
        """Put `new` in the place of `old`, unless the user has dropped that row."""
        with self._editing():
            for at in range(len(self.rows) - 1, -1, -1):
                row = self.rows[at]
                if row is old or (old.call_id and row.call_id == old.call_id):
                    new.extra = row.extra
                    return self.put(at, new)

    def put(self, position: int, row: Row) -> None:
        self.rows[position] = row
        self._touch(position)

    def mark(self, call_id: str, status: Status, response: Any = None, **cells: Any) -> Row:
        """Give an open call a new status. Any but `pending` and `needs_approval` closes it."""
        old = self.row(call_id)
        assert old is not None
        new = replace(old, status=status, response=response, **cells)
        self.swap(old, new)
        if status not in OPEN:
            self.open.pop(call_id, None)
        return new

    def reopen(self, calls: list[tuple[Row, OpenCall]]) -> None:
        """Undo the marking of calls that then did not start."""
        for row, _ in calls:
            self.swap(row, row)
        self.open = {row.call_id: call for row, call in calls if self.row(row.call_id)} | self.open

    def cancel_open(self, why: str) -> None:
        for call_id in list(self.open):
            self.mark(call_id, "cancelled", f"Cancelled: {why}")

    def adopt(self, rows: list[Row]) -> None:
        """Take rows that a user edited, keeping open only the calls that already were."""
        if _ending(rows) != _ending(self.rows):
            self.ended = None
        closed = {row.call_id: row for row in self.rows if row.status not in OPEN}
        finished = {row.call_id for row in rows if row.status not in OPEN}
        still_open: dict[str, OpenCall] = {}
        for at in range(len(rows) - 1, -1, -1):
            row, call_id = rows[at], rows[at].call_id
            if row.role != "tool" or row.status not in OPEN:
                continue
            if call_id in self.open and call_id not in still_open and call_id not in finished:
                call = still_open[call_id] = self.open[call_id]
                status: Status = "needs_approval" if call.is_waiting else "pending"
                rows[at] = row if row.status == status else replace(row, status=status)
            elif known := closed.get(call_id):
                rows[at] = replace(known, extra=row.extra)
            else:
                rows[at] = replace(row, status="interrupted", response=MAY_HAVE_RUN)
        self.open = dict(reversed(still_open.items()))
        self.ids.update(row.call_id for row in rows)
        self.rows, self.edited = rows, True
        self._touch(0)

    def restore(self, rows: list[Row], state: Json) -> None:
        """Become what `state()` described."""
        calls = {call_id: OpenCall(**call) for call_id, call in state["open"].items()}
        if not all(isinstance(parse(call.shown or "{}"), dict) for call in calls.values()):
            raise ValueError("a call's arguments are not an object")
        self.open = {
            call_id: call for call_id, call in calls.items() if call.key not in self.started
        }
        self.rows = []
        self.adopt(rows)
        self.ended, self.notes = state["ended"], state["notes"]
        self.columns = dict(state["columns"])

    def state(self) -> Json:
        """Everything but the rows, as JSON values."""
        return {
            "open": {call_id: dict(vars(call)) for call_id, call in self.open.items()},
            "ended": self.ended,
            "notes": self.notes,
            "columns": [[name, dtype] for name, dtype in self.columns.items()],
        }

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes back the message which is about to be added."""
        positions = [at for call_id in self.open if (at := self.find(call_id)) is not None]
        start = min(positions, default=len(self.rows))
        tail, calls, ended = self.rows[start:], dict(self.open), self.ended

        def undo() -> None:
            with self._editing():
                self.rows[start:], self.open, self.ended = tail, calls, ended
                self._touch(start)

        return undo

    @contextmanager
    def _editing(self) -> Iterator[None]:
        with self.lock:
            # A broken edit of the frame must not cost a result. The next request reports it.
            with suppress(HistoryError):
                self.read_back()
            yield
            if self.view:
                self.view.refresh()

    def _touch(self, position: int) -> None:
        self.unseen, self.unsaved = min(self.unseen, position), min(self.unsaved, position)


def _ending(rows: list[Row]) -> tuple[Any, ...]:
    return tuple((row.role, row.turn, row.step, row.status) for row in rows[-1:])
