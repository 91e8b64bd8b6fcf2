"""Transactions on SQLite or PostgreSQL, over a few connections that a process's agents share.

Rules:
- Connections stay open only while `in_use`, so a process at rest has none.
- A transaction whose connection broke is run once more. Its work must be safe to repeat.
- No connection crosses a fork: SQLite's locks and PostgreSQL's sockets would be shared.
- Collecting an agent stores its last edits. If that falls inside a transaction, it comes after.
"""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from stepframe._storage.codec import FORMAT_VERSION, check_version
from stepframe._types.errors import HistoryError

T = TypeVar("T")
Sql = Callable[..., Any]  # runs a statement with `?` for its values and `{now}` for the clock

WAIT = 20  # seconds, for a lock that another process has
_TABLES = (
    "stepframe_format (version INTEGER PRIMARY KEY)",
    "stepframe_sessions (name TEXT PRIMARY KEY, revision TEXT NOT NULL, state TEXT, holder TEXT, "
    "held_until DOUBLE PRECISION NOT NULL DEFAULT 0)",
    "stepframe_rows (session TEXT, position INTEGER, line TEXT NOT NULL, "
    "PRIMARY KEY (session, position))",
    "stepframe_claims (claim TEXT PRIMARY KEY, revision TEXT NOT NULL)",
)


class Sqlite:
    connections = 1  # it has one writer at a time, and a queue is fairer than its polling
    mark, now = "?", "((julianday('now') - 2440587.5) * 86400)"
    begin_read, begin_write = "BEGIN", "BEGIN IMMEDIATE"
    find_tables = "SELECT 1 FROM sqlite_master WHERE name = 'stepframe_format'"
    lock_tables = "SELECT 1"
    error: type[Exception] = sqlite3.Error
    password = ""

    def __init__(self, path: str) -> None:
        self.name = path

    def connect(self) -> Any:
        with suppress(FileExistsError):  # SQLite gives its side files the same mode
            os.close(os.open(self.name, os.O_CREAT | os.O_EXCL, 0o600))
        deadline = time.monotonic() + WAIT
        while True:
            link = sqlite3.connect(self.name, WAIT, isolation_level=None, check_same_thread=False)
            try:
                link.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
                return link
            except sqlite3.Error as error:  # a change of journal mode does not wait for a lock
                link.close()
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)


class Postgres:
    connections = 8
    mark, now = "%s", "extract(epoch FROM clock_timestamp())::float8"
    begin_read = "BEGIN ISOLATION LEVEL REPEATABLE READ"
    # A host that vanishes inside a transaction must not keep its locks for longer than its hold.
    begin_write = (
        f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{WAIT}s'; "
        "SET LOCAL idle_in_transaction_session_timeout = '12s'; SET LOCAL synchronous_commit = on"
    )
    find_tables = "SELECT 1 WHERE to_regclass('stepframe_format') IS NOT NULL"
    lock_tables = "SELECT pg_advisory_xact_lock(hashtext('stepframe_format'))"
    name = "the PostgreSQL database"

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError:
            raise ImportError(
                'A postgresql:// store needs psycopg: pip install ".[postgres]" in the checkout.'
            ) from None
        given: dict[str, Any] | None = None
        with suppress(psycopg.Error, ValueError):  # its message would quote the URL
            given = psycopg.conninfo.conninfo_to_dict(url)
        if given is None or any("@" in given.get(key, "") for key in ("host", "port", "dbname")):
            raise ValueError(
                "db is not a valid URL. Write postgresql://user:password@host:port/database, and "
                "percent-encode any @, / or % in the password."
            )
        patience = {"connect_timeout": 10, "keepalives_idle": 10, "tcp_user_timeout": WAIT * 1000}
        options: dict[str, Any] = patience | given | {"client_encoding": "utf8"}
        self.error: type[Exception] = psycopg.Error
        self.password: str = given.get("password", "")
        # Prepared statements would not survive a pooler such as PgBouncer.
        self.connect = lambda: psycopg.connect(autocommit=True, prepare_threshold=None, **options)


class _Thread(threading.local):
    postponed: list[Callable[[], None]] | None = None  # a list while it has a connection


_thread = _Thread()


def outside_transactions(work: Callable[[], None]) -> None:
    """Do it now or, if it would wait for this very thread, once the transaction has ended."""
    if _thread.postponed is None:
        work()
    else:
        _thread.postponed.append(work)


@contextmanager
def _using_connections() -> Iterator[None]:
    outer = _thread.postponed
    try:
        _thread.postponed = []
        yield
    finally:
        postponed, _thread.postponed = _thread.postponed or [], outer
        for work in postponed:
            outside_transactions(work)


class Database:
    def __init__(self, dialect: Sqlite | Postgres) -> None:
        self.dialect, self._version = dialect, 0
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        self.in_use: dict[str, str] = {}  # the sessions that this process holds, by holder
        self.rested = threading.Event()  # set when `in_use` empties
        self._idle: list[Any] = []
        self._permits: SimpleQueue[None] = SimpleQueue()
        self.resume()

    def run(self, work: Callable[[Sql], T], write: bool = True) -> T:
        """Do `work` in one transaction."""
        with _using_connections():
            try:
                self._permits.get(timeout=2 * WAIT)
            except Empty:
                raise HistoryError(
                    f"No connection to {self.dialect.name} came free. Try again."
                ) from None
            try:
                return self._run(work, write)
            finally:
                if not self.in_use:
                    self._close_idle()
                self._permits.put(None)

    def _run(self, work: Callable[[Sql], T], write: bool) -> T:
        dialect = self.dialect
        for _ in range(2):
            link = None
            try:
                with suppress(IndexError):
                    link = self._idle.pop()
                if link is None:
                    link = dialect.connect()
                    self._prepare(link)
                if write and self._version < FORMAT_VERSION:
                    self._create(link)
                link.execute(dialect.begin_write if write else dialect.begin_read)
                result = work(self._sql(link))
                link.execute("COMMIT")
                self._idle.append(link)
                link = None
                return result
            except (dialect.error, OSError) as error:
                problem = " ".join(str(error).split())
                if not getattr(link, "broken", False):
                    break
                self._close_idle()  # the others have probably gone the same way
            finally:
                if link is not None:
                    link.close()  # which rolls back
        # Raised out here, since the driver's own error holds the connection and its password.
        problem = problem.replace(dialect.password, "***") if dialect.password else problem
        raise HistoryError(
            f"Cannot {'write to' if write else 'read'} {dialect.name}: {problem}. What was stored "
            "before is safe. Check the database and its free space, then try again."
        )

    def _sql(self, link: Any) -> Sql:
        mark, now = self.dialect.mark, self.dialect.now

        def sql(statement: str, *values: Any, each: Any = None) -> Any:
            text, cursor = statement.replace("?", mark).format(now=now), link.cursor()
            return cursor.execute(text, values) if each is None else cursor.executemany(text, each)

        return sql

    def _prepare(self, link: Any) -> None:
        if not link.execute(self.dialect.find_tables).fetchall():
            self._create(link)
        [(self._version,)] = link.execute("SELECT max(version) FROM stepframe_format").fetchall()
        check_version(self._version, f"The store in {self.dialect.name}")

    def _create(self, link: Any) -> None:
        """Make the tables, or bring older ones up to date, so that an older release keeps off."""
        link.execute(self.dialect.begin_write)
        link.execute(self.dialect.lock_tables)
        if not link.execute(self.dialect.find_tables).fetchall():
            for table in _TABLES:
                link.execute(f"CREATE TABLE IF NOT EXISTS {table}")
        link.execute(
            f"INSERT INTO stepframe_format VALUES ({FORMAT_VERSION}) ON CONFLICT DO NOTHING"
        )
        link.execute("COMMIT")
        self._version = FORMAT_VERSION

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def rest(self) -> None:
        """Close what is idle. With no permit free, whoever has one does so when done."""
        with _using_connections(), suppress(Empty):
            self._permits.get_nowait()
            try:
                self._close_idle()
            finally:
                self._permits.put(None)

    def pause(self) -> None:
        for _ in range(self.dialect.connections):
            self._permits.get()
        self._close_idle()

    def resume(self) -> None:
        for _ in range(self.dialect.connections):
            self._permits.put(None)


_databases: weakref.WeakValueDictionary[str, Database] = weakref.WeakValueDictionary()
_opening = threading.RLock()
_paused: list[Database] = []
_forking = ExitStack()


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
    _forking.enter_context(_using_connections())
    for database in _paused:
        database.pause()


def _after_fork(restart: Callable[[Database], None]) -> None:
    while _paused:
        restart(_paused.pop())
    with _forking.pop_all():
        _opening.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(Database.resume),
        after_in_child=lambda: _after_fork(Database.reset),
    )
