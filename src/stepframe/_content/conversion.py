"""A table of one kind as a table of another, with no value changed."""

from __future__ import annotations

import glob
from contextlib import suppress
from pathlib import Path
from typing import Any, get_origin

from stepframe._content import frames, parquet

Kind = tuple[str, str]  # a library, and its class
_DECLARABLE = {
    ("pandas", "DataFrame"),
    ("pandas", "Series"),
    ("polars", "DataFrame"),
    ("polars", "LazyFrame"),
    ("polars", "Series"),
    ("pyarrow", "Table"),
    ("pyarrow", "ChunkedArray"),
    ("duckdb", "DuckDBPyRelation"),
    ("narwhals", "DataFrame"),
}


def declared_kind(hint: Any) -> Kind | None:
    cls = get_origin(hint) or hint
    kind = frames.kind_of(cls) if isinstance(cls, type) else None
    return kind if kind in _DECLARABLE else None


def converted(table: Any, kinds: list[Kind]) -> Any:
    """A copy in its own kind if that is among `kinds`, or else in the first, or else in pandas."""
    if declared_kind(type(table)) in kinds:
        return frames.copied(table)
    library, name = kinds[0] if kinds else ("pandas", "DataFrame")
    if isinstance(table, Path) and name in ("LazyFrame", "DuckDBPyRelation"):
        return _scanned(table, library)
    table = parquet.loaded(table) if isinstance(table, Path) else frames.copied(table)
    frame = _CONVERTERS[library](table)
    if name not in ("Series", "ChunkedArray"):
        return frame.lazy() if name == "LazyFrame" else frame
    if frame.shape[1] != 1:
        raise ValueError(f"it needs a table of one column, and this has {frame.shape[1]}")
    if library == "pandas":
        return frame.iloc[:, 0]
    return frame.to_series() if library == "polars" else frame.column(0)


def to_pandas(table: Any) -> Any:
    if frames.is_pandas_like(table):
        return frames.as_frame(table)
    import pandas as pd

    arrow = to_arrow(table)
    columns = dict(zip(arrow.column_names, map(_pandas_column, arrow.columns), strict=True))
    return pd.DataFrame(columns, pd.RangeIndex(len(arrow)), copy=False).copy()


def _pandas_column(column: Any) -> Any:
    """In pandas' usual type where that holds every value, or else in Arrow's."""
    import pandas as pd
    import pyarrow as pa
    import pyarrow.compute as pc

    kind, types = column.type, pa.types
    if column.null_count and (types.is_integer(kind) or types.is_boolean(kind)):
        name = "boolean" if kind == pa.bool_() else str(kind).title().replace("Uint", "UInt")
        return column.to_pandas(types_mapper=lambda _: pd.api.types.pandas_dtype(name))
    usual = (types.is_integer, types.is_boolean, types.is_string, types.is_large_string)
    usual += (types.is_timestamp, types.is_duration, types.is_dictionary, types.is_string_view)  # type: ignore[assignment]
    if any(test(kind) for test in usual) or (
        types.is_floating(kind) and not pc.any(pc.is_nan(column)).as_py()  # NaN is not NULL
    ):
        return column.to_pandas()
    return pd.Series(pd.arrays.ArrowExtensionArray(column))


def to_arrow(table: Any) -> Any:
    if not frames.is_pandas_like(table):
        return frames.as_narwhals(table).to_arrow()
    import pyarrow as pa

    return pa.table({name: _arrow_column(column) for name, column in frames.flat(table).items()})


def _arrow_column(column: Any) -> Any:
    """A column whose cells have no one type in Arrow becomes the text that the model is shown."""
    import pandas as pd
    import pyarrow as pa

    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if column.dtype == "float16":  # which few readers of Arrow know
        column = column.astype("float32")
    values = getattr(column.dtype, "categories", column)
    if not isinstance(values.dtype, pd.PeriodDtype | pd.IntervalDtype):  # Arrow gives bare numbers
        with suppress(pa.ArrowException, OverflowError, TypeError):
            return pa.array(column, from_pandas=True)
        with suppress(pa.ArrowException, TypeError):  # integers past 64 bits
            return pa.array(column, pa.decimal128(38), from_pandas=True)
    texts = column.astype(object).map(str, na_action="ignore")
    return pa.array(texts, pa.large_string(), from_pandas=True)


def _to_polars(table: Any) -> Any:
    import polars as pl

    if frames.library_of(table) == "polars":
        return frames.as_narwhals(table).to_native()
    return pl.from_arrow(to_arrow(table))


def _to_duckdb(table: Any) -> Any:
    import duckdb

    return duckdb.connect().from_arrow(to_arrow(table))


def _to_narwhals(table: Any) -> Any:
    return frames.as_narwhals(frames.flat(table))


def _scanned(path: Path, library: str) -> Any:
    if library == "polars":
        import polars as pl

        return pl.scan_parquet(path, glob=False, hive_partitioning=False)
    import duckdb

    return scan(duckdb.connect(), path)


def scan(connection: Any, path: Path) -> Any:
    return connection.read_parquet(glob.escape(str(path)), hive_partitioning=False)


_CONVERTERS = {
    "pandas": to_pandas,
    "polars": _to_polars,
    "pyarrow": to_arrow,
    "duckdb": _to_duckdb,
    "narwhals": _to_narwhals,
}
