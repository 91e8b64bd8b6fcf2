"""Transactions on SQLite or PostgreSQL, over a few connections that a process's agents share.

Rules:
- Connections stay open only while `in_use`, so a process at rest has none.
- A transaction whose connection broke is run once more. Its work must be safe to repeat.
- The right to a connection is a place in a queue, and not a count. So whoever is interrupted can
  leave the queue without knowing how far they had got.
- No connection crosses a fork: SQLite's locks and PostgreSQL's sockets would be shared.
- Collecting an agent stores its last edits. If that falls inside a transaction, it comes after.
"""

from __future__ import annotations

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from stepframe._storage.codec import FORMAT_VERSION, check_version
from stepframe._storage.dialects import WAIT, Postgres, Sqlite
from stepframe._types.errors import HistoryError

T = TypeVar("T")
Sql = Callable[..., Any]  # runs a statement with `?` for its values and `{now}` for the clock
Ticket = SimpleQueue[None]  # a place in the queue for connections, and the means to wake its owner

_MIGRATIONS = {  # by the format version that they lead to
    1: (
        "CREATE TABLE stepframe_format (version INTEGER PRIMARY KEY)",
        "CREATE TABLE stepframe_sessions (name TEXT PRIMARY KEY, revision TEXT NOT NULL, "
        "state TEXT, holder TEXT, held_until DOUBLE PRECISION NOT NULL DEFAULT 0)",
        "CREATE TABLE stepframe_rows (session TEXT, position INTEGER, line TEXT NOT NULL, "
        "PRIMARY KEY (session, position))",
        "CREATE TABLE stepframe_claims (claim TEXT PRIMARY KEY, revision TEXT NOT NULL)",
    ),
    2: (
        "ALTER TABLE stepframe_claims ADD COLUMN session TEXT",
        "ALTER TABLE stepframe_claims ADD COLUMN late_result TEXT",
        "CREATE INDEX stepframe_claims_by_session "
        "ON stepframe_claims (session, length(late_result))",
    ),
}


class NoAnswer(HistoryError):
    """The server is silent, so trying again at once would only wait as long again."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.depth = 0  # above 0 while it has, or waits for, a connection
        self.postponed: list[Callable[[], None]] = []


_thread = _Thread()


def outside_transactions(work: Callable[[], None]) -> None:
    """Do it now or, if it would wait for this very thread, once the transaction has ended."""
    _thread.postponed.append(work)
    _catch_up()


def _catch_up() -> None:
    while _thread.postponed and not _thread.depth:
        _thread.postponed.pop()()


def _interrupt_behind(error: BaseException, earlier: BaseException | None) -> BaseException | None:
    """psycopg can fail while it cleans up after Ctrl-C, and its error then takes Ctrl-C's place."""
    cause = error.__context__
    while cause is not None and cause is not earlier:
        if not isinstance(cause, Exception | GeneratorExit):
            return cause
        cause = cause.__context__
    return None


class Database:
    def __init__(self, dialect: Sqlite | Postgres) -> None:
        self.dialect, self._version = dialect, 0
        self._silences = 0
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        self.in_use: dict[str, weakref.ref[Any]] = {}  # the stores whose holds are renewed
        self.renewer: SimpleQueue[None] | None = None  # wakes the thread that renews them
        self._idle: list[Any] = []
        self._queue: list[Ticket] = []  # the first few may each use a connection
        self._forking: list[Ticket] = []

    def run(self, work: Callable[[Sql], T], write: bool = True) -> T:
        """Do `work` in one transaction."""
        return self._in_turn(partial(self._run, partial(self._transact, work, write), write))

    def erase(self, wait: bool) -> bool:
        """Clear SQLite's log of what was deleted. False means that a reader still needs the log."""

        def truncate(link: Any) -> bool:
            link.execute(f"PRAGMA busy_timeout = {WAIT * 1000 * wait}")
            [(is_busy, *_)] = link.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            link.execute(f"PRAGMA busy_timeout = {WAIT * 1000}")
            return not is_busy

        is_sqlite = isinstance(self.dialect, Sqlite)
        return not is_sqlite or self._in_turn(partial(self._run, truncate, True))

    def rest(self) -> None:
        """Close what is idle. If anyone is in the queue, they do so when they are done."""
        if self._idle and not self._queue:
            self._in_turn(lambda: None)

    def _in_turn(self, work: Callable[[], T]) -> T:
        ticket, depth = Ticket(), _thread.depth
        try:
            _thread.depth = depth + 1
            self._queue.append(ticket)
            self._wait_for(ticket, time.monotonic() + 2 * WAIT)
            try:
                return work()
            finally:
                if not self.in_use:
                    self._close_idle()
        finally:
            # Python runs a signal's handler only at a call or a loop, so none may come first.
            _thread.depth = depth
            if ticket in self._queue:
                self._queue.remove(ticket)
            self._wake()
            _catch_up()

    def _wait_for(self, ticket: Ticket, deadline: float | None) -> None:
        name, silences = self.dialect.name, self._silences
        while ticket not in self._queue[: self.dialect.connections]:
            if deadline and time.monotonic() > deadline:
                raise HistoryError(
                    f"Every connection to {name} stayed in use for {2 * WAIT} seconds. Try again."
                )
            with suppress(Empty):
                ticket.get(timeout=1)  # whoever should wake us may be interrupted
            if deadline and self._silences != silences:
                raise NoAnswer(f"Cannot reach {name}: it gave no answer. Check it and try again.")

    def _wake(self) -> None:
        for ticket in self._queue[: self.dialect.connections]:
            ticket.put(None)

    def _run(self, work: Callable[[Any], T], write: bool) -> T:
        dialect, earlier = self.dialect, sys.exc_info()[1]
        for _ in range(2):
            link = None
            try:
                with suppress(IndexError):
                    link = self._idle.pop()
                if link is None:
                    link = dialect.connect()
                    self._prepare(link)
                result = work(link)
                sound, link = link, None
                self._idle.append(sound)
                return result
            except (dialect.error, OSError) as error:
                if interrupt := _interrupt_behind(error, earlier):
                    raise interrupt from None
                problem, is_silence = " ".join(str(error).split()), dialect.is_silence(error)
                self._silences += is_silence
                if is_broken := is_silence or getattr(link, "broken", False):
                    self._close_idle()  # the others have probably gone the same way
                if is_silence or not is_broken:
                    break
            finally:
                if link is not None:
                    dialect.discard(link)
        # Raised out here, since the driver's own error holds the connection and its password.
        problem = problem.replace(dialect.password, "***") if dialect.password else problem
        raise (NoAnswer if is_silence else HistoryError)(
            f"Cannot {'write to' if write else 'read'} {dialect.name}: {problem}. What was stored "
            "before is safe. Check the database and its free space, then try again."
        )

    def _transact(self, work: Callable[[Sql], T], write: bool, link: Any) -> T:
        dialect = self.dialect

        def sql(statement: str, *values: Any, each: Any = None) -> Any:
            text = statement.replace("?", dialect.mark).format(now=dialect.now)
            cursor = link.cursor()
            return cursor.execute(text, values) if each is None else cursor.executemany(text, each)

        if write and self._version < FORMAT_VERSION:
            self._create(link)
        link.execute(dialect.begin_write if write else dialect.begin_read)
        result = work(sql)
        link.execute("COMMIT")
        return result

    def _prepare(self, link: Any) -> None:
        self._version = self._stored_version(link)
        if not self._version:
            self._create(link)

    def _stored_version(self, link: Any) -> int:
        if not link.execute(self.dialect.find_tables).fetchall():
            return 0
        [(version,)] = link.execute("SELECT max(version) FROM stepframe_format").fetchall()
        check_version(version, f"The store in {self.dialect.name}")
        return int(version)

    def _create(self, link: Any) -> None:
        """Make the tables, or bring older ones up to date, so that an older release keeps off."""
        link.execute(self.dialect.begin_write)
        link.execute(self.dialect.lock_tables)
        if (stored := self._stored_version(link)) < FORMAT_VERSION:
            for version in range(stored + 1, FORMAT_VERSION + 1):
                for statement in _MIGRATIONS[version]:
                    link.execute(statement)
            link.execute(f"INSERT INTO stepframe_format VALUES ({FORMAT_VERSION})")
        link.execute("COMMIT")
        self._version = FORMAT_VERSION

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def pause(self) -> None:
        self._forking = [Ticket() for _ in range(self.dialect.connections)]
        self._queue += self._forking
        for ticket in self._forking:
            self._wait_for(ticket, None)
        self._close_idle()

    def resume(self) -> None:
        while self._forking:
            self._queue.remove(self._forking.pop())
        self._wake()


_databases: weakref.WeakValueDictionary[str, Database] = weakref.WeakValueDictionary()
_opening = threading.RLock()
_paused: list[Database] = []


def database_at(db: str | os.PathLike[str]) -> Database:
    place = os.fspath(db)
    is_url = place.startswith(("postgresql://", "postgres://"))
    if not is_url:
        if place.strip() in ("", ":memory:") or any(
            sign in place for sign in ("://", "postgresql:", "postgres:", "password=")
        ):
            raise ValueError('db must be a file path such as "chats.db", or a postgresql:// URL.')
        place = os.path.realpath(os.path.expanduser(place))
    with _opening:
        if (database := _databases.get(place)) is None:
            database = _databases[place] = Database(Postgres(place) if is_url else Sqlite(place))
    return database


def _before_fork() -> None:
    _opening.acquire()
    _paused.extend(_databases.values())
    _thread.depth += 1
    for database in _paused:
        database.pause()


def _after_fork(restart: Callable[[Database], None]) -> None:
    while _paused:
        restart(_paused.pop())
    _thread.depth -= 1
    _opening.release()
    _catch_up()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(Database.resume),
        after_in_child=lambda: _after_fork(Database.reset),
    )
