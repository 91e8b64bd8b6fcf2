"""One session in a database: reading it, holding it for a turn, and writing to it.

Rules:
- Each write gives the session a new random revision, and succeeds only from the revision that
  this store last saw. So two workers never interleave, even if a hold lapses.
- A hold is a lease on the database's clock. One thread for each database renews all of ours.
- A write that raised may still have been committed. Its revision counts as ours, and its claims,
  whose tools never started, are given back by the next write.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress

import orjson

from stepframe._history.rows import Row
from stepframe._storage.codec import decode_line, decode_row, encode_row, encode_value
from stepframe._storage.database import Database, Sql, database_at
from stepframe._types.errors import HistoryError
from stepframe._types.json import Json, fix_surrogates
from stepframe._types.logs import log

LEASE = 12.0  # seconds; renewed four times as often
_UNWRITTEN = ""  # the revision of a session that has only been held


class Store:
    def __init__(self, db: str | os.PathLike[str], session: str) -> None:
        self.session = checked_name(session)
        self._database = database_at(db)
        self._id = os.urandom(12).hex()
        self._lock = threading.RLock()
        self._revisions = {_UNWRITTEN}  # the last one seen, and those of writes in doubt
        self._doubtful_claims: list[tuple[str, str]] = []

    @property
    def _holder(self) -> str:
        return f"{self._id}-{os.getpid()}"  # a forked copy is another worker

    @property
    def is_held(self) -> bool:
        return self._holder in self._database.in_use

    def read(self) -> tuple[list[Row], Json] | None:
        with self._lock:
            found = read_sessions(self._database, self.session).get(self.session)
            self._revisions = {found[0] if found else _UNWRITTEN}
        return found[1:] if found else None

    def hold(self) -> None:
        with self._lock:
            if not self.is_held:
                _start_renewing(self._database, self._holder, self.session)
                self._stop = weakref.finalize(self, _stop_renewing, self._database, self._holder)
                self._stop.atexit = False  # agents store their last edits at exit
            try:
                self._database.run(self._fence)
            except BaseException:
                self._stop()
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
                    self._stop()

    def write(
        self, changed: dict[int, Row], length: int, state: Json, claims: Sequence[str] = ()
    ) -> set[str]:
        """Store rows and state, and claim calls. Gives the claims that were taken before."""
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
            for doubtful in self._doubtful_claims:
                sql("DELETE FROM stepframe_claims WHERE claim = ? AND revision = ?", *doubtful)
            insert = "INSERT INTO stepframe_claims VALUES (?, ?) ON CONFLICT DO NOTHING"
            taken = {claim for claim in claims if not sql(insert, claim, revision).rowcount}
            self._revisions.add(revision)  # only the commit is left, and its answer may get lost
            self._doubtful_claims += [(claim, revision) for claim in claims]
            return taken

        with self._lock:
            if not self.is_held:
                raise HistoryError(f"The session {name!r} is not held, so it cannot be written.")
            taken = self._database.run(work)
            self._revisions, self._doubtful_claims = {revision}, []
        return taken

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
        raise HistoryError(
            f"The session {name!r} was {'changed' if found else 'deleted'} by another worker since "
            "this agent read it. Build the agent again to see it as it is now."
        )


def busy(name: str, then: str) -> HistoryError:
    return HistoryError(
        f"The session {name!r} is busy: another worker is in a turn. Wait for it (a dead worker's "
        f"hold lapses within 15 seconds), then {then}."
    )


def checked_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"A session's name must be text, not {type(name).__name__}.")
    if (
        not 0 < len(name) <= 500 or "\0" in name or fix_surrogates(name) != name
    ):  # PostgreSQL's limits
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


def _start_renewing(database: Database, holder: str, name: str) -> None:
    with database.lock:
        database.in_use[holder] = name
        if len(database.in_use) == 1:
            database.rested = rested = threading.Event()
            with suppress(RuntimeError):  # no thread starts while the interpreter exits
                threading.Thread(
                    None, _renew, "stepframe-holds", (database, rested), daemon=True
                ).start()


def _stop_renewing(database: Database, holder: str) -> None:
    with database.lock:
        database.in_use.pop(holder, None)
        if database.in_use:
            return
        database.rested.set()
    database.rest()


def _renew(database: Database, rested: threading.Event) -> None:
    def work(sql: Sql) -> None:
        sql(
            "UPDATE stepframe_sessions SET held_until = {now} + ? WHERE holder = ? AND name = ?",
            each=[(LEASE, *hold) for hold in database.in_use.copy().items()],
        )

    while not rested.wait(LEASE / 4):
        try:
            database.run(work)
        except HistoryError as error:  # the turn's next write reports it, if it lasts
            log().warning("A session's hold could not be renewed. %s", error)
