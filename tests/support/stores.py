"""Databases for the store's tests, and the ways in which they fail."""

import os
import resource
import select
import shutil
import socket
import sqlite3
import tempfile
import threading
import time
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

POSTGRES = os.environ.get("STEPFRAME_POSTGRES")
# A folder on a small file system of its own, which also holds that server's data. It gets filled.
SMALL_DISK = os.environ.get("STEPFRAME_SMALL_DISK")

only_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)
only_postgres = pytest.mark.parametrize("db", ["postgres"], indirect=True)


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    with empty_store(request.param) as place:
        yield place


@contextmanager
def empty_store(kind):
    """A new file, or a new schema on the server."""
    if kind == "sqlite":
        with tempfile.TemporaryDirectory(dir=SMALL_DISK) as folder:
            yield os.path.join(folder, "chats.db")
        return
    if not POSTGRES:
        pytest.skip("there is no PostgreSQL server: set STEPFRAME_POSTGRES to its URL")
    schema = f"test_{uuid.uuid4().hex}"
    query(POSTGRES, f"CREATE SCHEMA {schema}")
    yield f"{POSTGRES}{'&' if '?' in POSTGRES else '?'}options=-csearch_path%3D{schema}"
    query(POSTGRES, f"DROP SCHEMA {schema} CASCADE")


def connect(db):
    if "://" in db:
        return psycopg.connect(db, autocommit=True)
    return sqlite3.connect(db, isolation_level=None)


def query(db, statement):
    with closing(connect(db)) as link:
        cursor = link.execute(statement)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def locked(db):
    """Keep every writer waiting."""
    with closing(connect(db)) as link:
        link.execute(
            "BEGIN; LOCK stepframe_sessions IN EXCLUSIVE MODE" if "://" in db else "BEGIN IMMEDIATE"
        )
        yield


@contextmanager
def full_disk(db):
    """Really full, given a small disk. Otherwise the kernel, or a trigger, refuses the writes."""
    if SMALL_DISK:
        assert shutil.disk_usage(SMALL_DISK).total < 500e6
        with tempfile.TemporaryFile(dir=SMALL_DISK, buffering=0) as ballast:
            with suppress(OSError):
                while True:
                    ballast.write(bytes(4096))
            yield
    elif "://" in db:
        query(
            db,
            "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS "
            "$$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$; "
            "CREATE TRIGGER no_room BEFORE INSERT ON stepframe_rows EXECUTE FUNCTION no_room()",
        )
        yield
        query(db, "DROP FUNCTION no_room CASCADE")
    else:
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def mode_of(path):
    return Path(path).stat().st_mode & 0o777


class Proxy:
    """A loopback relay to the PostgreSQL server, whose connections can be dropped or stalled."""

    def __init__(self, db):
        parts = urlsplit(db)
        self._target = parts.hostname, parts.port or 5432
        self._listener = socket.create_server(("127.0.0.1", 0))
        place = f"{parts.netloc.rpartition('@')[0]}@127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"{parts._replace(netloc=place).geturl()}&sslmode=disable"
        self.down = False  # drops every connection, at its next byte
        self.silent = False  # keeps every connection open, and passes nothing on meanwhile
        self.at_commit = None  # "blip" or "outage": the next COMMIT arrives, and its answer is lost

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.silent = False
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(65536)
                while self.silent:
                    time.sleep(0.01)
                if self.down or not data:
                    return
                (server if source is client else client).sendall(data)
                if source is client and self.at_commit and b"COMMIT\0" in data:
                    server.recv(65536)
                    self.down, self.at_commit = self.at_commit == "outage", None
                    return
