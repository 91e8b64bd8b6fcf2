"""A model's query, in a DuckDB database of its own that can reach nothing but its tables."""

from __future__ import annotations

import difflib
import glob
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from stepframe._content import frames
from stepframe._content.profiles import quoted
from stepframe._content.tables import LISTED_COLUMNS, PREVIEW_ROWS, WHOLE_ROWS
from stepframe._types.json import shorten
from stepframe.analysis._transfer import add_table, exportable, result_frame, time_zone

_BATCH_ROWS = 8192
_LISTED_TABLES = 30


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_mb: int
    rows: int
    result_mb: int


class Query:
    """One thread calls `run` and another `watch`. Any may call `stop`."""

    def __init__(self, text: str, tables: Mapping[str, Any], limits: Limits) -> None:
        self._text, self._tables, self._limits = text, tables, limits
        words = set(re.findall(r"\w+", text.lower()))
        self._used = {
            name: _as_seen(name, table, words)
            for name, table in tables.items()
            if name.lower() in words
        }
        self._connection: Any = None
        self._stopping, self._ended = threading.Event(), threading.Event()

    def stop(self) -> None:
        self._stopping.set()

    def timeout(self) -> TimeoutError:
        seconds = self._limits.seconds
        return TimeoutError(
            f"The query was stopped at the limit of {seconds:g} s. Make it simpler."
        )

    def watch(self) -> None:
        """Interrupt until it ends, since DuckDB forgets an interrupt between two statements."""
        self._stopping.wait(self._limits.seconds)
        self.stop()
        while not self._ended.wait(0.02):
            with suppress(duckdb.Error):  # it has just closed
                if self._connection:
                    self._connection.interrupt()

    def run(self) -> pd.DataFrame:
        try:
            with self._connect() as self._connection:
                self._check()
                self._confine(self._used or self._tables)  # SHOW TABLES names none
                return self._fetch()
        except (duckdb.Error, OSError) as error:  # Arrow's reader raises OSError
            if self._stopping.is_set():
                raise self.timeout() from None
            raise ValueError(self._explain(str(error))) from None
        finally:
            self._ended.set()

    def _connect(self) -> Any:
        return duckdb.connect(
            config={
                "memory_limit": f"{self._limits.memory_mb}MB",
                "temp_directory": "",  # no spilling
                "python_enable_replacements": False,
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "allow_persistent_secrets": False,
            }
        )

    def _check(self) -> None:
        kinds = [statement.type for statement in self._connection.extract_statements(self._text)]
        if kinds != [duckdb.StatementType.SELECT]:
            raise ValueError(
                "Give exactly one SELECT. Its result is kept under a handle, which a later query "
                "can use. A PIVOT must list its values with IN."
            )
        for name, table in self._used.items():
            renamed = frames.renamed(table)
            if renamed and renamed.keys() & _names_in(self._text):  # DuckDB would read its twin
                uses = (f"{quoted(new)} for {quoted(old)}" for old, new in renamed.items())
                raise ValueError(
                    f"SQL ignores case, and {name} has columns whose names differ only in case. "
                    f"Write {shorten(', '.join(uses), 1000)}. {_columns_of(name, table)}"
                )

    def _confine(self, tables: Mapping[str, Any]) -> None:
        run = self._connection.execute
        for name, table in tables.items():
            add_table(self._connection, name, table)
        run("SET TimeZone = 'UTC'")
        with suppress(duckdb.Error):  # a fixed offset has no name there
            run("SET TimeZone = ?", [time_zone(tables.values())])
        paths = [str(table) for table in tables.values() if isinstance(table, Path)]
        run("SET allowed_paths = ?", [[*paths, *map(glob.escape, paths)]])
        run("SET secret_directory = ''")  # it would name the user's home
        run("SET enable_progress_bar = false")
        run("SET enable_external_access = false")
        run("SET lock_configuration = true")

    def _fetch(self) -> pd.DataFrame:
        limits, relation = self._limits, exportable(self._connection.sql(self._text))
        reader, batches, rows, size = relation.to_arrow_reader(_BATCH_ROWS), [], 0, 0
        for batch in reader:
            rows, size = rows + len(batch), size + batch.nbytes
            if rows > limits.rows or size > limits.result_mb * 1e6:
                limit = f"{limits.rows:,} rows" if rows > limits.rows else f"{limits.result_mb} MB"
                raise ValueError(
                    f"The result is over {limit}. Aggregate it, filter it or LIMIT it."
                )
            batches.append(batch)
        return result_frame(batches, reader.schema, relation.types)

    def _explain(self, error: str) -> str:
        if "Out of Memory Error" in error:  # DuckDB's advice is to change settings
            limit = self._limits.memory_mb
            return f"The query needs over the limit of {limit:,} MB of memory. Make it simpler."
        if "Permission Error" in error:
            return f"A query cannot reach files, URLs or extensions. {self._near_tables('')}"
        if missing := re.search(r"Table with name (.+) does not exist", error):
            return f"There is no table {missing[1]:.100}. {self._near_tables(missing[1])}"
        error = shorten(error.partition("\n\nLINE ")[0], 1000)
        if error.startswith("Binder Error") and re.search("not found|not have a column", error):
            return "\n".join([error, *(_columns_of(*item) for item in self._used.items())])
        return error

    def _near_tables(self, wanted: str) -> str:
        def nearness(name: str) -> float:
            return difflib.SequenceMatcher(None, wanted.lower()[:100], name.lower()).ratio()

        names = sorted(self._tables, key=nearness, reverse=True)[:_LISTED_TABLES]
        return f"The tables are: {', '.join(names) or 'none yet'}."


def _as_seen(name: str, table: Any, words: set[str]) -> Any:
    """An unnamed index is a column if the model has seen it or asks for it.

    Otherwise the row numbers that a filter left would, unseen, spoil a `SELECT DISTINCT *`.
    """
    if (indexed := frames.with_named_index(table)) is table:
        return table
    shown = table.index if len(table) <= WHOLE_ROWS else table.index[:PREVIEW_ROWS]
    is_seen = re.fullmatch(r"table_[0-9a-f]{8}", name) and not frames.is_numbered(shown)
    column = frames.unique_names([*(column for column, _ in frames.columns_of(table)), "index"])[-1]
    return indexed if is_seen or column in words else table


def _names_in(query: str) -> set[str]:
    """Its words and quoted names as they are spelled, without its strings and comments."""
    tokens = re.findall(r"""'[^']*'|--[^\n]*|/\*.*?(?:\*/|$)|"((?:[^"]|"")*)"|(\w+)""", query, re.S)
    return {word or name.replace('""', '"') for name, word in tokens}


def _columns_of(name: str, table: Any) -> str:
    columns = frames.unique_names(column for column, _ in frames.columns_of(frames.flat(table)))
    listed = ", ".join(map(quoted, columns[:LISTED_COLUMNS]))
    return f"The columns of {name} are: {listed}{', ...' * (len(columns) > LISTED_COLUMNS)}"
