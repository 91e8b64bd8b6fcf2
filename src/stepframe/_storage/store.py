"""One session in a database: reading it, holding it for a turn, and writing to it.

Rules:
- Each write gives the session a new random revision, and succeeds only from the revision that
  this store last saw. So two workers never interleave, even if a hold lapses.
- A hold is a lease on the database's clock. One thread for each database renews all of ours.
- A write that raised may still have been committed, so its revision and its claims count as ours.
- Holding, writing and releasing can each be interrupted anywhere, and then repeated.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import orjson

from stepframe._history.rows import Row
from stepframe._runtime.threads import start_thread
from stepframe._storage.codec import decode_line, decode_row, encode_row, encode_value
from stepframe._storage.database import Database, Sql, database_at
from stepframe._types.errors import HistoryError
from stepframe._types.json import Json, fix_surrogates
from stepframe._types.logs import log

LEASE = 12.0  # seconds; renewed four times as often
_UNWRITTEN = ""  # the revision of a session that has only been held
# Deleting a session clears `session`, so nothing can be put beside its claims afterwards.
_OUR_CLAIM = "claim = ? AND revision = ? AND session = ?"


class Conflict(HistoryError):
    """Another worker holds the session, or has changed it."""


class Store:
    def __init__(self, db: str | os.PathLike[str], session: str) -> None:
        self.session = checked_name(session)
        self.late_results: dict[str, str] = {}  # by claim; `hold` finds them, `write` clears them
        self._database = database_at(db)
        self._id = os.urandom(12).hex()
        self._lock = threading.RLock()
        self._held_by: str | None = None
        self._revisions = {_UNWRITTEN}  # the last one seen, and those of writes in doubt
        self._claims: dict[str, str] = {}  # those that we asked for, with the revision they bear

    @property
    def _holder(self) -> str:
        return f"{self._id}-{os.getpid()}"  # a forked copy is another worker

    @property
    def is_held(self) -> bool:
        return self._held_by == self._holder

    def read(self) -> tuple[list[Row], Json] | None:
        with self._lock:
            found = read_sessions(self._database, self.session).get(self.session)
            self._revisions = {found[0] if found else _UNWRITTEN}
        return found[1:] if found else None

    def hold(self) -> None:
        def work(sql: Sql) -> dict[str, str]:
            self._fence(sql)
            query = (
                "SELECT claim, late_result FROM stepframe_claims "
                "WHERE session = ? AND length(late_result) > 0"
            )
            return dict(sql(query, self.session).fetchall())

        with self._lock:
            self._held_by = self._holder
            _start_renewing(self._database, self._holder, self)
            try:
                self.late_results = self._database.run(work)
            except Exception:
                self.let_lapse()
                raise

    def release(self) -> None:
        def work(sql: Sql) -> None:
            where, ours = "WHERE name = ? AND holder = ?", (self.session, self._holder)
            sql(f"DELETE FROM stepframe_sessions {where} AND state IS NULL", *ours)
            sql(f"UPDATE stepframe_sessions SET holder = NULL, held_until = 0 {where}", *ours)

        with self._lock:
            if self.is_held:
                try:
                    self._database.run(work)
                except HistoryError as error:  # no reason to fail a turn that is stored whole
                    log().warning("The hold on %r is left to lapse. %s", self.session, error)
                finally:
                    self.stop_renewing()
                self._held_by = None

    def stop_renewing(self) -> None:
        _stop_renewing(self._database, self._holder)

    def let_lapse(self) -> None:
        """Give the hold up without asking the database."""
        self.stop_renewing()
        self._held_by = None

    def write(
        self,
        changed: dict[int, Row],
        length: int,
        state: Json,
        claims: Sequence[str] = (),
        unstarted: Collection[str] = (),
    ) -> set[str]:
        """Store rows and state, and claim calls. Gives the claims that another worker has.

        Any claims that we have on the `unstarted` calls are given back.
        """
        name, revision = self.session, os.urandom(12).hex()
        lines = [(name, at, encode_row(row)) for at, row in changed.items()]
        text = orjson.dumps(encode_value(state)).decode()

        def work(sql: Sql) -> set[str]:
            self._fence(sql, revision, text)
            sql("DELETE FROM stepframe_rows WHERE session = ? AND position >= ?", name, length)
            sql(
                "INSERT INTO stepframe_rows VALUES (?, ?, ?) "
                "ON CONFLICT (session, position) DO UPDATE SET line = excluded.line",
                each=lines,
            )
            for claim in self.late_results:
                sql("UPDATE stepframe_claims SET late_result = NULL WHERE claim = ?", claim)
            for claim in (*claims, *unstarted):
                if ours := self._claims.get(claim):
                    sql(f"DELETE FROM stepframe_claims WHERE {_OUR_CLAIM}", claim, ours, name)
            insert = "INSERT INTO stepframe_claims VALUES (?, ?, ?, NULL) ON CONFLICT DO NOTHING"
            marked = [(claim, self._claims.setdefault(claim, revision)) for claim in claims]
            taken = {claim for claim, ours in marked if not sql(insert, claim, ours, name).rowcount}
            self._revisions.add(revision)  # only the commit is left, and its answer may get lost
            return taken

        with self._lock:
            if not self.is_held:
                raise HistoryError(f"The session {name!r} is not held, so it cannot be written.")
            taken = self._database.run(work)
            self._revisions, self.late_results = {revision}, {}
        return taken

    def keep_late(self, results: dict[str, str]) -> None:
        """Put results beside our claims. That needs no hold, and leaves the revision alone."""
        update = f"UPDATE stepframe_claims SET late_result = ? WHERE {_OUR_CLAIM}"
        ours = [claim for claim in results if claim in self._claims]
        values = [(results[claim], claim, self._claims[claim], self.session) for claim in ours]
        self._database.run(partial(_each, update, values))

    def erase(self) -> None:
        """Clear the database's log of what an edit removed, unless that would mean waiting."""
        with suppress(HistoryError):  # the edit is stored, and the log goes at rest in any case
            self._database.erase(wait=False)

    def _fence(self, sql: Sql, revision: str | None = None, state: str | None = None) -> None:
        """Take or renew the hold, if the session is free and is as we last saw it."""
        name, known = self.session, self._revisions
        if _UNWRITTEN in known:
            insert = "INSERT INTO stepframe_sessions (name, revision) VALUES (?, ?)"
            sql(f"{insert} ON CONFLICT DO NOTHING", name, _UNWRITTEN)
        marks = ", ".join("?" * len(known))
        if sql(
            "UPDATE stepframe_sessions SET holder = ?, held_until = {now} + ?, "
            "revision = coalesce(?, revision), state = coalesce(?, state) "
            f"WHERE name = ? AND (holder = ? OR held_until < {{now}}) AND revision IN ({marks})",
            *(self._holder, LEASE, revision, state, name, self._holder, *known),
        ).rowcount:
            return
        found = sql(
            "SELECT held_until >= {now} AND holder <> ? FROM stepframe_sessions WHERE name = ?",
            *(self._holder, name),
        ).fetchall()
        if found and found[0][0]:
            raise busy(name, "build the agent again")
        raise Conflict(
            f"The session {name!r} was {'changed' if found else 'deleted'} by another worker since "
            "this agent read it. Build the agent again to see it as it is now."
        )


def busy(name: str, then: str) -> HistoryError:
    return Conflict(
        f"The session {name!r} is busy, because another worker is in a turn. Wait for that turn, "
        f"then {then}. If the worker has died, the session is free within 15 seconds."
    )


def checked_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"A session's name must be text, not {type(name).__name__}.")
    # These are PostgreSQL's limits.
    if not 0 < len(name) <= 500 or "\0" in name or fix_surrogates(name) != name:
        raise ValueError("A session's name must be 1 to 500 Unicode characters, none of them NUL.")
    return str.__str__(name)


def read_sessions(database: Database, *only: str) -> dict[str, tuple[str, list[Row], Json]]:
    """The revision, rows and state of every session, or of one, as of a single moment."""

    def work(sql: Sql) -> list[list[tuple[str, ...]]]:
        queries = (
            "SELECT name, revision, state FROM stepframe_sessions WHERE state IS NOT NULL"
            + " AND name = ?" * len(only),
            "SELECT session, position, line FROM stepframe_rows"
            + " WHERE session = ?" * len(only)
            + " ORDER BY session, position",
        )
        return [sql(query, *only).fetchall() for query in queries]

    heads, lines = database.run(work, write=False)
    sessions: dict[str, tuple[str, list[Row], Json]] = {
        name: (revision, [], decode_line(state, f"The state of the session {name!r}"))
        for name, revision, state in sorted(heads)
    }
    for name, position, line in lines:
        if name in sessions:
            sessions[name][1].append(decode_row(line, f"Row {position} of the session {name!r}"))
    return sessions


def _start_renewing(database: Database, holder: str, store: Store) -> None:
    with database.lock:
        database.in_use[holder] = weakref.ref(store)
        if database.renewer is None:
            wake: SimpleQueue[None] = SimpleQueue()
            with suppress(RuntimeError):  # no thread starts while the interpreter exits
                start_thread("stepframe-holds", _renew, database, wake)
                database.renewer = wake


def _stop_renewing(database: Database, holder: str) -> None:
    with database.lock:
        database.in_use.pop(holder, None)
        if database.in_use:
            return
        wake, database.renewer = database.renewer, None
        if wake:
            wake.put(None)
    database.rest()


def _renew(database: Database, wake: SimpleQueue[None]) -> None:
    update = "UPDATE stepframe_sessions SET held_until = {now} + ? WHERE holder = ? AND name = ?"
    while True:
        with suppress(Empty):
            wake.get(timeout=LEASE / 4)
        if database.renewer is not wake:
            return
        holds = []
        for holder, store in database.in_use.copy().items():
            if name := getattr(store(), "session", None):
                holds.append((LEASE, holder, name))
            else:  # it was dropped without being released
                _stop_renewing(database, holder)
        try:
            database.run(partial(_each, update, holds))
        except HistoryError as error:  # the turn's next write reports it, if it lasts
            log().warning("A session's hold could not be renewed. %s", error)


def _each(statement: str, values: list[Any], sql: Sql) -> None:
    sql(statement, each=values)
