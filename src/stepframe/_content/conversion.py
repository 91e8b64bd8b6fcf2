"""A table of one kind as a table of another, with no value changed."""

from __future__ import annotations

import glob
from collections.abc import Callable
from contextlib import suppress
from datetime import date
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


def exportable_polars(frame: Any) -> Any:
    """Arrow would get the addresses of objects, and has no integers of 128 bits."""
    import polars as pl

    changed = []
    for column in frame.get_columns():
        if column.dtype == pl.Object:
            texts = [None if cell is None else str(cell) for cell in column]
            changed.append(pl.Series(column.name, texts, pl.String))
        elif str(column.dtype) in ("Int128", "UInt128"):
            changed.append(column.cast(pl.Decimal(38, 0)))
    return frame.with_columns(changed) if changed else frame


def to_arrow(table: Any) -> Any:
    if frames.library_of(table) == "polars":
        table = exportable_polars(frames.as_narwhals(table).to_native())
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
    if _suits_arrow(getattr(column.dtype, "categories", column)):
        with suppress(pa.ArrowException, OverflowError, TypeError):
            return pa.array(column, from_pandas=True)
        with suppress(pa.ArrowException, TypeError):  # integers past 64 bits
            return pa.array(column, pa.decimal128(38), from_pandas=True)
    texts = column.astype(object).map(str, na_action="ignore")
    return pa.array(texts, pa.large_string(), from_pandas=True)


def _suits_arrow(values: Any) -> bool:
    """False where Arrow would change the values and raise nothing."""
    import pandas as pd

    if isinstance(values.dtype, pd.PeriodDtype | pd.IntervalDtype) or values.dtype.kind == "c":
        return False  # it gives bare numbers or bytes
    if values.dtype != "object" or not isinstance(next(iter(cells := values.dropna()), None), date):
        return True
    # It reads all as it does the first, and so would drop a time of day or assume a zone.
    return len({(type(cell) is date, getattr(cell, "tzinfo", None) is None) for cell in cells}) == 1


def retyped(kind: Any, change: Callable[[Any], Any]) -> Any:
    """An Arrow type with `change` made to it or, in a list, a map or a struct, to its members."""
    import pyarrow as pa

    fields = [kind.field(at) for at in range(kind.num_fields)]
    fields = [field.with_type(retyped(field.type, change)) for field in fields]
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type)
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(fields[0], getattr(kind, "list_size", -1))
    return pa.struct(fields) if pa.types.is_struct(kind) else change(kind)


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
