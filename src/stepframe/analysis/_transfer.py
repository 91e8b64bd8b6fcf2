"""Tables into DuckDB, and a result out of it, with no value changed."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import duckdb
import narwhals as nw
import pandas as pd
import pyarrow as pa

from stepframe._content import frames, parquet
from stepframe._content.conversion import exportable_polars, retyped, scan, to_arrow, to_pandas

# Arrow would hold these as bytes that no one can read, or would drop a part of them.
_CASTS = {
    **dict.fromkeys(("BIT", "BIGNUM", "VARIANT", "GEOMETRY", "TIME WITH TIME ZONE"), "VARCHAR"),
    "UHUGEINT": "HUGEINT",
}


def add_table(connection: Any, name: str, table: Any) -> None:
    if isinstance(table, Path):
        relation = scan(connection, table)
        if frames.renamed(table):
            relation = _cast(relation, {}, parquet.empty(table).column_names)
        relation.create_view(name)
    elif frames.library_of(table) == "polars" and frames.columns_of(table):
        import polars as pl

        frame = frames.as_narwhals(table).to_native()  # an older Arrow would need its text copied
        frame = exportable_polars(frame).rename(frames.renamed(frame))
        connection.register(name, frame.to_arrow(compat_level=pl.CompatLevel.newest()))
    elif frames.columns_of(frame := frames.flat(table)):
        is_usual = frames.is_pandas_like(frame) and all(
            _is_read_exactly(column) for _, column in frame.items()
        )
        if is_usual:
            connection.register(name, frame)
        else:
            _add_arrow(connection, name, to_arrow(frame))


def _add_arrow(connection: Any, name: str, table: Any) -> None:
    """DuckDB would refuse a table with a very wide decimal, and sort ordered categories as text."""
    casts, table = {}, table.rename_columns(frames.unique_names(table.column_names))
    for at, field in enumerate(table.schema):
        if pa.types.is_decimal256(kind := field.type):
            narrow = pa.decimal128(kind.precision, kind.scale) if kind.precision <= 38 else "string"
            table = table.set_column(at, field.name, table.column(at).cast(narrow))
        elif pa.types.is_dictionary(kind) and kind.ordered and len(table):
            levels = table.column(at).unify_dictionaries().chunk(0).dictionary.to_pylist()
            if levels and all(isinstance(level, str) for level in levels):
                listed = ", ".join(str(duckdb.ConstantExpression(level)) for level in levels)
                casts[at] = f"ENUM({listed})"
    if casts:
        _cast(connection.from_arrow(table), casts).create_view(name)
    else:
        connection.register(name, table)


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
    zones = {zone for table in tables for zone in _zones(table) if zone}
    zone = zones.pop() if len(zones) == 1 else "UTC"
    if zone[0] not in "+-":
        return zone
    # DuckDB gives a UTC offset a standard name, but drops its minutes.
    return f"UTC{zone}" if zone.endswith(":00") else f"GMT{zone}"


def _zones(table: Any) -> list[str | None]:
    """As Arrow writes them, which is a name or an offset such as +05:30."""
    frame = frames.flat(parquet.empty(table) if isinstance(table, Path) else table)
    if not frames.is_pandas_like(frame):
        kinds = frames.as_narwhals(frame).schema.values()
        return [kind.time_zone for kind in kinds if isinstance(kind, nw.Datetime)]
    types = (getattr(dtype, "pyarrow_dtype", dtype) for dtype in frame.dtypes)
    return [pa.timestamp("us", getattr(kind, "tz", None)).tz for kind in types]


def exportable(relation: Any) -> Any:
    casts = {at: _CASTS[kind] for at, kind in enumerate(map(str, relation.types)) if kind in _CASTS}
    return _cast(relation, casts) if casts else relation


def _cast(relation: Any, casts: dict[int, str], given: list[str] | None = None) -> Any:
    names = (name.replace('"', '""') for name in frames.unique_names(given or relation.columns))
    columns = (
        f'#{at + 1}{f"::{casts[at]}" if at in casts else ""} AS "{name}"'
        for at, name in enumerate(names)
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
        elif "tz=GMT" in str(columns[at].type):
            columns[at] = columns[at].cast(retyped(columns[at].type, _with_plain_offset))
    frame: pd.DataFrame = to_pandas(pa.table(columns, frames.unique_names(schema.names)))
    return frame


def _with_plain_offset(kind: Any) -> Any:
    """Arrow does not know the zone GMT+05:30 by that name."""
    offset = re.fullmatch(r"GMT([+-]\d\d:\d\d)", getattr(kind, "tz", None) or "")
    return pa.timestamp(kind.unit, offset[1]) if offset else kind


def _durations(column: Any) -> Any:
    """Intervals as durations, unless one has months, whose length is not fixed."""
    spans = column.to_pylist()
    if any(span and span.months for span in spans):
        return column
    lengths = [s and timedelta(s.days, microseconds=s.nanoseconds // 1000) for s in spans]
    return pa.chunked_array([lengths], pa.duration("us"))
