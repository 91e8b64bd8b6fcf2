"""Tables into DuckDB, and a result out of it, with no value changed."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import narwhals as nw
import pandas as pd
import pyarrow as pa

from stepframe._content import frames, parquet
from stepframe._content.conversion import scan, to_arrow, to_pandas

# Arrow would hold these as bytes that no one can read, or would drop a part of them.
_CASTS = {
    **dict.fromkeys(("BIT", "BIGNUM", "VARIANT", "GEOMETRY", "TIME WITH TIME ZONE"), "VARCHAR"),
    "UHUGEINT": "HUGEINT",
}


def add_table(connection: Any, name: str, table: Any) -> None:
    if isinstance(table, Path):
        scan(connection, table).create_view(name)
    elif frames.library_of(table) == "polars" and frames.columns_of(table):
        import polars as pl

        frame = frames.as_narwhals(table).to_native()  # an older Arrow would need its text copied
        connection.register(name, frame.to_arrow(compat_level=pl.CompatLevel.newest()))
    elif frames.columns_of(frame := frames.flat(table)):
        is_usual = frames.is_pandas_like(frame) and all(
            _is_read_exactly(column) for _, column in frame.items()
        )
        connection.register(name, frame if is_usual else to_arrow(frame))


def _is_read_exactly(column: pd.Series[Any]) -> bool:
    """DuckDB takes the type of objects from a sample of them, and would round the others to it."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return bool(dtype.categories.inferred_type == "string")
    if dtype == "object":
        return isinstance(next(iter(column.iloc[:100].dropna()), None), str)
    is_usual = dtype.kind in "biufmM" and not isinstance(dtype, pd.SparseDtype | pd.ArrowDtype)
    return (is_usual and dtype != "float16") or isinstance(dtype, pd.StringDtype)


def time_zone(tables: Iterable[Any]) -> str:
    """The zone of the tables' times, so that a day is the day that they show. Otherwise UTC."""
    zones = set()
    for table in tables:
        empty = parquet.empty(table) if isinstance(table, Path) else table
        frame = frames.as_narwhals(frames.flat(empty))
        zones |= {kind.time_zone for kind in frame.schema.values() if isinstance(kind, nw.Datetime)}
    zones.discard(None)
    return str(zones.pop()) if len(zones) == 1 else "UTC"


def exportable(relation: Any) -> Any:
    casts = [_CASTS.get(str(kind)) for kind in relation.types]
    if not any(casts):
        return relation
    names = (name.replace('"', '""') for name in frames.unique_names(relation.columns))
    columns = (
        f'#{at}{f"::{cast}" if cast else ""} AS "{name}"'
        for at, (name, cast) in enumerate(zip(names, casts, strict=True), 1)
    )
    return relation.project(", ".join(columns))


def result_frame(batches: list[Any], schema: Any, types: list[Any]) -> pd.DataFrame:
    columns = pa.Table.from_batches(batches, schema).columns
    for at, kind in enumerate(map(str, types)):
        if kind == "HUGEINT":  # a sum of integers, which stays a decimal if it is past 64 bits
            with suppress(pa.ArrowInvalid):
                columns[at] = columns[at].cast(pa.int64())
        elif kind == "INTERVAL":
            columns[at] = _durations(columns[at])
    frame: pd.DataFrame = to_pandas(pa.table(columns, frames.unique_names(schema.names)))
    return frame


def _durations(column: Any) -> Any:
    """Intervals as durations, unless one has months, whose length is not fixed."""
    spans = column.to_pylist()
    if any(span and span.months for span in spans):
        return column
    lengths = [s and timedelta(s.days, microseconds=s.nanoseconds // 1000) for s in spans]
    return pa.chunked_array([lengths], pa.duration("us"))
