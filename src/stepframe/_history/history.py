"""The conversation: its rows, and the calls that may still run.

Rules:
- Only a model's reply opens a call, and `open` is kept apart from the rows. So no edit of the
  rows can make a call run, or run again.
- A call leaves `open`, and its row says `interrupted`, before its tool starts. Whatever stops
  the process then, the history is true. A sub-agent's call stays open, since each of its own
  calls follows this rule.
- Of `start` and `withdraw`, the first to reach a claim wins. So a tool either starts, or its call
  is open again, on whichever threads the two happen.
- Nobody keeps a row's position across a delta, since the user may edit the frame at any of them.
  `rows` and `open` take those edits in whenever they are read.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from stepframe._history.calls import Claim, ClosedCall, OpenCall
from stepframe._history.provider_calls import outdated
from stepframe._history.rows import MAY_HAVE_RUN, OPEN, Row, keep_handles_apart
from stepframe._history.stale_text import without_stale_text
from stepframe._types.errors import HistoryError
from stepframe._types.json import Json
from stepframe._types.results import Status
from stepframe._types.usage import Usage

if TYPE_CHECKING:
    from stepframe._history.dataframe import FrameView

# An edit inside a cell shows only when the value is read again. These are the sizes, in bytes, of
# the values that are read before each request, at each `agent.messages`, and once a turn.
SMALL, MEDIUM, ANY_SIZE = 50_000, 1_000_000, sys.maxsize


class History:
    def __init__(self, rows: list[Row], limit: int, started: set[str] | None = None) -> None:
        self._rows = rows
        self._open: dict[str, OpenCall] = {}
        self.limit = limit  # max_result_chars
        self.unreported: dict[str, ClosedCall] = {}
        self.ids: set[str] = set()  # every call id seen, so that none is used twice
        # The keys of calls that began here, so that loading an older file reruns nothing.
        self.started: set[str] = set() if started is None else started
        self.claims: dict[str, Claim] = {}  # by key, while their group of calls runs
        self.ended: bool | None = None  # set where the last row alone would mislead
        self.notes: Json = {}  # what hooks keep with the conversation
        self.columns: dict[Any, str] = {}  # the user's own columns and their dtypes
        self.named_tables: dict[str, Any] = {}  # given from outside, and not saved
        self.unbilled: Usage | None = None  # a hook's own requests, until a row carries their cost
        self.view: FrameView | None = None
        self.lock = threading.RLock()  # the frame may be read while another thread runs a turn
        self.edited = False  # by the user, since the store last saw it
        self.unseen = 0  # the first row that the frame may lack

    # Reading

    @property
    def rows(self) -> list[Row]:
        self._take_edits()
        return self._rows

    @property
    def open(self) -> dict[str, OpenCall]:
        self._take_edits()
        return self._open

    def checked(self, inside: int = 0) -> History:
        """Itself, or a `HistoryError` if the user's frame has an edit that cannot be taken in.

        It also looks for edits inside the values that are no larger than `inside`.
        """
        if view := self.view:
            with self.lock:
                view.read_back()
                if inside:
                    view.find_edits_inside_cells(inside)
        return self

    def _take_edits(self) -> None:
        if self.view:
            with suppress(HistoryError):  # it must not cost a result; the next request reports it
                self.checked()

    @property
    def unfinished(self) -> bool:
        if self.open or self.unsent():
            return True
        last = next((row for row in reversed(self._rows) if row.role != "system"), None)
        if last is None:
            return False
        if self.ended is not None:
            return not self.ended
        return last.role != "assistant" or last.status != "ok"

    @property
    def position(self) -> tuple[int, int]:
        """The latest turn, and its latest step."""
        turn = next((row.turn for row in reversed(self._rows) if row.turn is not None), 0)
        for row in reversed(self._rows):
            if row.turn is not None and (row.turn != turn or row.step):
                return turn, (row.step or 0) if row.turn == turn else 0
        return turn, 0

    def unsent(self) -> list[Row]:
        """The last message if `before_step` has not let it through, and what the hook answered."""
        for at in range(len(self._rows) - 1, -1, -1):
            row = self._rows[at]
            if row.role != "assistant" or row.model is not None:
                return self._rows[at:] if (row.role, row.status) == ("user", "pending") else []
        return []

    def find(self, call_id: str) -> int | None:
        backwards = range(len(self._rows) - 1, -1, -1)
        return next((at for at in backwards if self._rows[at].call_id == call_id), None)

    def row(self, call_id: str) -> Row | None:
        at = self.find(call_id)
        return None if at is None else self._rows[at]

    def open_rows(self) -> list[tuple[Row, OpenCall]]:
        return [(row, call) for name, call in self.open.items() if (row := self.row(name))]

    # Writing

    def append(self, *rows: Row, calls: dict[str, OpenCall] | None = None) -> None:
        with self.lock:
            self._take_edits()
            self._touch(len(self._rows))
            # With no call between these lines, Ctrl-C cannot part a row from its open call.
            self._rows += rows
            self._open |= calls or {}
            self.ended = None
            if any(row.role == "user" and row.is_mutable for row in rows):
                keep_handles_apart(self._rows, self.limit)
            self._show()

    def insert(self, row: Row, before: Row) -> None:
        with self.lock:
            if (at := self._locate(before)) is not None:
                self._touch(at)
                self._rows.insert(at, row)
                self._show()

    def update(self, row: Row, **cells: Any) -> Row:
        """Change these cells of the row as it now stands, unless the user has dropped it."""
        with self.lock:
            if (at := self._locate(row)) is None:
                return replace(row, **cells)
            self.put(at, new := replace(self._rows[at], **cells))
            self._show()
            return new

    def rewrite(self, row: Row, **cells: Any) -> Row:
        """As `update`, for a reply's text. The rows of its step keep nothing of the old one."""
        with self.lock:
            new = self.update(row, **cells)
            for at, bare in without_stale_text(self._rows):
                new = bare if self._rows[at] is new else new
                self.put(at, bare)
            self._show()
            return new

    def swap(self, old: Row, new: Row) -> None:
        """Put `new` in the place of `old`, unless the user has dropped that row."""
        with self.lock:
            if (at := self._locate(old)) is not None:
                new.extra = self._rows[at].extra
                self.put(at, new)
                self._show()

    def put(self, position: int, row: Row) -> None:
        self._touch(position)
        self._rows[position] = row

    def mark(self, call_id: str, status: Status, response: Any = None, **cells: Any) -> Row:
        """Give an open call a new status. Any that is not in `OPEN` closes it."""
        with self.lock:
            old, call = self.row(call_id), self._open[call_id]
            assert old is not None
            costs = call.sub_agent.costs() if call.sub_agent else {}
            row = self.update(old, status=status, response=response, **cells, **costs)
            if status not in OPEN:
                arguments = call.arguments_text(row)
                self.unreported[call_id] = ClosedCall(call.announced, arguments=arguments)
                self._open.pop(call_id, None)
            return row

    def start(self, claim: Claim) -> bool:
        """Whether the call's tool may start. This is true at most once."""
        with self.lock:
            key = claim.call.key
            if self.claims.get(key) is not claim or key in self.started:
                return False
            self.started.add(key)
            return True

    def withdraw(self, claims: Iterable[Claim]) -> None:
        """Be done with these claims. A call that has not started is open again, as it was."""
        with self.lock:
            for claim in list(claims):
                row, call = claim.row, claim.call
                if self.claims.get(call.key) is not claim:
                    continue
                if call.key not in self.started and self.row(row.call_id):
                    call.sub_agent = None
                    self.swap(row, row)
                    self.unreported.pop(row.call_id, None)
                    calls = self._open | {row.call_id: call}
                    in_order = sorted(calls, key=lambda call_id: self.find(call_id) or 0)
                    self._open = {call_id: calls[call_id] for call_id in in_order}
                del self.claims[call.key]

    def cancel(self, call_id: str, why: str) -> None:
        """Close a call with no result. What its sub-agent has done is never hidden."""
        if sub_agent := self._open[call_id].sub_agent:
            report = sub_agent.report() or "The agent had not yet run any call."
            self.mark(call_id, "interrupted", f"{why}\n{report}")
            self.unreported[call_id].needs_hooks = True  # the report holds results
        else:
            self.mark(call_id, "cancelled", why)

    def cancel_open(self, why: str) -> None:
        for call_id, call in list(self.open.items()):
            self.cancel(call_id, f"Cancelled: {why}")
            if not (call.announced or call.sub_agent):
                del self.unreported[call_id]

    def adopt(self, rows: list[Row], calls: dict[str, OpenCall] | None = None) -> None:
        """Take rows that a user edited, keeping open only the calls that already were.

        With `calls`, the rows were saved, and those are the open ones.
        """
        if calls is not None:
            self._rows, self._open = [], calls
        if _ending(rows) != _ending(self._rows):
            self.ended = None
        closed = {row.call_id: row for row in self._rows if row.status not in OPEN}
        finished = {row.call_id for row in rows if row.status not in OPEN}
        still_open: dict[str, OpenCall] = {}
        for at in range(len(rows) - 1, -1, -1):
            row, call_id = rows[at], rows[at].call_id
            if row.role != "tool" or row.status not in OPEN:
                continue
            if call_id in self._open and call_id not in still_open and call_id not in finished:
                call = still_open[call_id] = self._open[call_id]
                rows[at] = row if row.status == call.status else replace(row, status=call.status)
            elif known := closed.get(call_id):
                rows[at] = replace(known, extra=row.extra)
            else:
                rows[at] = replace(row, status="interrupted", response=MAY_HAVE_RUN)
        for at, row in enumerate(rows):
            if row.role != "system":
                break
            rows[at] = row if row.turn is not None else replace(row, turn=0)
        for cleaned in (outdated, without_stale_text):
            for at, row in cleaned(rows):
                rows[at] = row
        for call_id, call in self._open.items():
            if call.announced and call_id not in still_open:
                self.unreported[call_id] = ClosedCall(announced=True)
        self._open = dict(reversed(still_open.items()))
        self.ids.update(row.call_id for row in rows)
        keep_handles_apart(rows, self.limit)
        self._touch(0)
        self._rows, self.edited = rows, True

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes back the message which is about to be added."""
        positions = [at for call_id in self._open if (at := self.find(call_id)) is not None]
        start = min(positions, default=len(self._rows) - len(self.unsent()))
        tail, ended = self._rows[start:], self.ended
        calls, unreported = dict(self._open), dict(self.unreported)

        def undo() -> None:
            with self.lock:
                self._take_edits()
                self._touch(start)
                self._rows[start:], self.ended = tail, ended
                self._open, self.unreported = calls, unreported
                self._show()

        return undo

    def _locate(self, wanted: Row) -> int | None:
        """An edit of the frame makes a new row, which is known by its id or its place."""
        self._take_edits()
        place = wanted.role, wanted.turn, wanted.step, wanted.call_id
        for at in range(len(self._rows) - 1, -1, -1):
            row = self._rows[at]
            if row is wanted or (wanted.call_id and row.call_id == wanted.call_id):
                return at
        for at in range(len(self._rows) - 1, -1, -1):
            row = self._rows[at]
            if (row.role, row.turn, row.step, row.call_id) == place:
                return at
        return None

    def _show(self) -> None:
        if self.view:
            self.view.refresh()

    def _touch(self, position: int) -> None:
        self.unseen = min(self.unseen, position)


def _ending(rows: list[Row]) -> tuple[Any, ...]:
    return tuple((row.role, row.turn, row.step, row.status) for row in rows[-1:])
