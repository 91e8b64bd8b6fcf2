"""What differs between SQLite and PostgreSQL: connecting, waiting, and a few statements."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

WAIT = 20  # seconds, for a lock that another process has
SILENCE = WAIT + 5.0  # seconds, after which a server that says nothing is not waiting for a lock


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
                link.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; "
                    "PRAGMA secure_delete = ON"
                )
                return link
            except sqlite3.Error as error:  # a change of journal mode does not wait for a lock
                link.close()
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def discard(self, link: Any) -> None:
        with suppress(sqlite3.Error):  # closing keeps the lock while a traceback holds a cursor
            link.rollback()
        link.close()

    def is_silence(self, error: Exception) -> bool:
        return False


class Postgres:
    connections = 8
    mark, now = "%s", "extract(epoch FROM clock_timestamp())::float8"
    begin_read = "BEGIN ISOLATION LEVEL REPEATABLE READ"
    # A host that vanishes inside a transaction must not keep its locks for longer than its hold.
    begin_write = (
        f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{WAIT}s'; "
        "SET LOCAL idle_in_transaction_session_timeout = '12s'; SET LOCAL synchronous_commit = on"
    )
    # `to_regclass` would answer from a cache, and miss tables made while we waited for the lock.
    find_tables = (
        "SELECT 1 FROM pg_class WHERE relname = 'stepframe_format' AND pg_table_is_visible(oid)"
    )
    lock_tables = "SELECT pg_advisory_xact_lock(hashtext('stepframe_format'))"
    name = "the PostgreSQL database"

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError:
            raise ImportError(
                'A postgresql:// store needs psycopg. Run pip install ".[postgres]" in the '
                "checkout."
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
        self._timeouts = (psycopg.errors.ConnectionTimeout, TimeoutError)

        class Connection(psycopg.Connection[Any]):
            def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
                return super().wait(_until_silent(gen, self.close), *args, **kwargs)

        # Prepared statements would not survive a pooler such as PgBouncer.
        self.connect = lambda: Connection.connect(
            autocommit=True, prepare_threshold=None, **options
        )

    def discard(self, link: Any) -> None:
        link.close()  # which rolls back

    def is_silence(self, error: Exception) -> bool:
        return isinstance(error, self._timeouts)


def _until_silent(
    exchange: Generator[Any, Any, Any], close: Callable[[], None]
) -> Generator[Any, Any, Any]:
    """Pass on one of psycopg's exchanges, and end it if its socket stays idle.

    No setting of libpq or the server does this when a pooler keeps the connection alive.
    """
    ready, heard = None, time.monotonic()
    while True:
        try:
            wanted = exchange.send(ready)
        except StopIteration as end:
            return end.value
        if ready := (yield wanted):
            heard = time.monotonic()
        elif time.monotonic() - heard > SILENCE:
            close()
            raise TimeoutError(f"the server gave no answer for {SILENCE:g} seconds")
