"""The kinds of table, and the few things that are done to all of them.

A table is a pandas frame or series, a NumPy array, any frame or series that Narwhals knows, or the
path of a Parquet file. A lazy frame is collected when it enters a conversation.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from stepframe._content import parquet
from stepframe._content.images import is_instance

# By library. Anything else of theirs, such as an expression or a schema, is no table.
_EAGER = {
    "pandas": {"DataFrame", "Series"},
    "polars": {"DataFrame", "Series"},
    "pyarrow": {"Table", "ChunkedArray"},
    "modin": {"DataFrame", "Series"},
    "cudf": {"DataFrame", "Series"},
}
_LAZY = {
    "polars": {"LazyFrame"},
    "pyarrow": {"RecordBatch", "RecordBatchReader"},
    "duckdb": {"DuckDBPyRelation"},
    "narwhals": {"DataFrame", "LazyFrame", "Series"},
    "dask": {"DataFrame"},
    "ibis": {"Table"},
    "pyspark": {"DataFrame"},
}
_MUTABLE_CELLS = ("mixed", "mixed-integer", "unknown-array")  # as pandas infers them


@lru_cache(maxsize=512)
def kind_of(cls: type) -> tuple[str, str] | None:
    """The library and the name of a table's class, found without importing anything."""
    for base in cls.__mro__:
        library = str(base.__module__).partition(".")[0].lstrip("_")
        if any(base.__name__ in known.get(library, ()) for known in (_EAGER, _LAZY)):
            return library, base.__name__
    return None


def library_of(value: Any) -> str | None:
    cls: type = type(value)
    return kind[0] if (kind := kind_of(cls)) else None


def is_table(value: Any) -> bool:
    return library_of(value) is not None or is_lazy(value)


def is_array(value: Any) -> bool:
    return is_instance(value, "numpy", "ndarray")


def is_lazy(value: Any) -> bool:
    """Whether it has yet to be read. That is also true of the result of DuckDB's `execute`."""
    cls: type = type(value)
    if cls.__name__ == "DuckDBPyConnection":
        return value.description is not None
    return (kind := kind_of(cls)) is not None and kind[1] in _LAZY.get(kind[0], ())


def collected(table: Any) -> Any:
    if not is_lazy(table):
        return table
    import narwhals as nw

    library = library_of(table)
    if library == "narwhals":
        return collected(table.to_native())
    if library in ("duckdb", None):  # Narwhals refuses a join's repeated column names
        return table.to_arrow_table()
    if library == "pyarrow":
        import pyarrow as pa

        return pa.table(table)
    return nw.from_native(table).collect().to_native()


def copied(table: Any) -> Any:
    """A copy that shares nothing that can be changed, not even a list in a cell."""
    table = collected(table)
    library = library_of(table)
    if library == "pyarrow":
        return table
    if library == "polars":
        return table.clone()
    table = table.copy()
    if is_array(table):
        return _copied_cells(table) if table.dtype == object else table
    if library == "pandas":
        from pandas.api.types import infer_dtype

        for at, dtype in enumerate(table.dtypes if table.ndim == 2 else [table.dtype]):
            if dtype == "object":
                column = table.iloc[:, at] if table.ndim == 2 else table
                if infer_dtype(column) in _MUTABLE_CELLS:
                    where = (slice(None), at) if table.ndim == 2 else slice(None)
                    table.iloc[where] = _copied_cells(column.to_numpy())
    return table


def _copied_cells(cells: Any) -> Any:
    import numpy as np

    def one(cell: Any) -> Any:
        try:
            return copy.deepcopy(cell)
        except Exception:  # such as an open file
            return cell

    return np.fromiter(map(one, cells.flat), object, cells.size).reshape(cells.shape)


def unique_names(names: Iterable[str]) -> list[str]:
    """A name that is taken, in any case, gets `_1`, `_2` and so on, but never another's name."""
    names = list(names)
    given, taken = {name.lower() for name in names}, dict[str, str]()
    for name in names:
        new, number = name, 0
        while new.lower() in taken or (number and new.lower() in given):
            new = f"{name}_{(number := number + 1)}"
        taken[new.lower()] = new
    return list(taken.values())


def label(name: Any) -> str:
    parts = name if isinstance(name, tuple) else (name,)
    return " / ".join(str(part) for part in parts if part != "")


def as_narwhals(table: Any) -> Any:
    import narwhals as nw

    if is_instance(table, "pyarrow", "Table") and len({*table.column_names}) < table.num_columns:
        table = table.rename_columns(unique_names(table.column_names))
    wrapped = nw.from_native(table, allow_series=True, eager_only=True)
    if isinstance(wrapped, nw.Series):
        return wrapped.alias(wrapped.name or "value").to_frame()
    return wrapped


def is_pandas_like(table: Any) -> bool:
    return is_array(table) or library_of(table) == "pandas"


def as_frame(table: Any) -> Any:
    """All of a table as a pandas frame that is for reading: other kinds' cells are objects."""
    import pandas as pd

    if isinstance(table, Path):
        table = parquet.loaded(table)
    if is_array(table):
        return pd.DataFrame(table.reshape(len(table), -1) if table.ndim > 1 else table)
    if library_of(table) == "pandas":
        name = "value" if table.ndim == 1 and table.name is None else None
        return table if table.ndim == 2 else table.to_frame(name or table.name)
    # Not `to_pandas`, which needs pyarrow and rounds the integers of a column with a gap.
    frame = as_narwhals(table)
    columns = {
        column.name: column.to_numpy()
        if column.dtype.is_float()
        else pd.Series(column.to_list(), dtype=object)
        for column in frame.iter_columns()
    }
    return pd.DataFrame(columns, pd.RangeIndex(len(frame)))


def length(table: Any) -> int:
    return parquet.length(table) if isinstance(table, Path) else len(table)


def columns_of(table: Any) -> list[tuple[str, str]]:
    """Each column's name and type."""
    if is_pandas_like(table):
        return [(label(name), str(dtype)) for name, dtype in as_frame(table).dtypes.items()]
    schema = as_narwhals(parquet.empty(table) if isinstance(table, Path) else table).schema
    return [(label(name), str(dtype)) for name, dtype in schema.items()]


def take(table: Any, rows: Sequence[int], columns: int | None = None) -> Any:
    """Those rows, in rising order, of the first `columns` columns, as `as_frame` gives them."""
    import pandas as pd

    if is_pandas_like(table):
        where = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        return as_frame(table).iloc[:, :columns].iloc[where]
    if isinstance(table, Path):
        part = parquet.take(table, rows, columns)
    else:
        frame = as_narwhals(table)
        frame = frame.select(frame.columns[:columns]) if columns else frame
        if isinstance(rows, range):
            part = frame[rows.start : rows.stop].to_native()
        elif library_of(part := frame.to_native()) == "pyarrow":
            part = part.from_batches(parquet.picked(part.to_batches(), rows))
        else:
            part = frame[rows].to_native()
    return as_frame(part).set_axis(pd.Index(rows), axis=0)


def is_numbered(index: Any) -> bool:
    """Whether the index only counts the rows, and so says nothing."""
    import pandas as pd

    return bool(index.names == [None] and (index.empty or index.equals(pd.RangeIndex(len(index)))))


def with_named_index(table: Any) -> Any:
    """With an index that a preview shows as `index` so named, which makes `flat` keep it."""
    if library_of(table) != "pandas" or table.index.names != [None] or is_numbered(table.index):
        return table
    return table.rename_axis("index")


def flat(table: Any) -> Any:
    """A pandas table as other libraries need it: unique names, and its index as columns.

    An index of integers with no name is what a filter leaves behind, and is dropped. A table of
    another library is left as it is.
    """
    if not is_pandas_like(table):
        return table
    frame = as_frame(table)
    index, names = frame.index, [label(name) or "value" for name in frame.columns]
    if index.names == [None] and (index.dtype.kind in "iu" or index.empty):
        return frame.set_axis(unique_names(names), axis=1).reset_index(drop=True)
    levels = ["index" if name is None else label(name) for name in index.names]
    unique = unique_names([*names, *levels])
    frame = frame.set_axis(unique[: len(names)], axis=1)
    return frame.rename_axis(index=unique[len(names) :]).reset_index()


def renamed(table: Any) -> dict[str, str]:
    """The unique name of each column whose own differs from an earlier one's only in case."""
    names = [name for name, _ in columns_of(table)]
    if is_pandas_like(table):
        names += [label(name) for name in as_frame(table).index.names if name is not None]
    unique = unique_names(names)
    kept = set(unique)
    return {old: new for old, new in zip(names[::-1], unique[::-1], strict=True) if old not in kept}
