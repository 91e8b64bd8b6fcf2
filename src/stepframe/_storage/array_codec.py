"""Arrays and tables as a tag and simpler parts, and back.

A pandas table goes column by column, since Arrow and Parquet refuse or alter mixed objects,
duplicate names and several dtypes.
"""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta, timezone
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from stepframe._content import frames
from stepframe._content.conversion import retyped

_arrays: Any = pd.arrays
_NULLABLE = (_arrays.BooleanArray, _arrays.IntegerArray, _arrays.FloatingArray)


def take_apart(value: Any, table_cell: Callable[[Any], Any]) -> tuple[str, list[Any]] | None:
    """`table_cell` gives what stands for an object in a table."""
    if frames.library_of(value := frames.collected(value)) not in (None, "pandas"):
        return _other_table_parts(value, table_cell)
    if isinstance(value, pd.DataFrame):
        columns = [_values(column, table_cell) for _, column in value.items()]
        return "frame", [value.columns, value.index, columns, value.attrs]
    if isinstance(value, pd.Series):
        return "series", [
            table_cell(value.name),
            value.index,
            _values(value, table_cell),
            value.attrs,
        ]
    if isinstance(value, pd.RangeIndex):
        return "range_index", [value.start, value.stop, value.step, value.name]
    if isinstance(value, pd.MultiIndex):
        return "multi_index", [list(value.levels), list(value.codes), list(value.names)]
    if isinstance(value, pd.Index):
        freq = getattr(value, "freqstr", None) if value.dtype.kind in "mM" else None
        return "index", [_values(value, table_cell), value.name, freq]
    if isinstance(value, pd.api.extensions.ExtensionArray):
        return _extension_parts(value)
    if isinstance(value, np.generic):
        simple = value.dtype.kind in "biufU" and value.dtype != np.longdouble
        return "numpy", [value.dtype.str, value.item() if simple else np.asarray(value)]
    if type(value) is np.ndarray and value.dtype.kind == "O":
        return "objects", [list(value.shape), value.ravel().tolist()]
    if type(value) is np.ndarray and not value.dtype.hasobject:
        np.save(buffer := io.BytesIO(), value, allow_pickle=False)
        return "npy", [buffer.getvalue()]
    if isinstance(value, pd.Timestamp):
        return "timestamp", [str(value.asm8), value.unit, value.tz and _zone(value.tz, value)]
    if isinstance(value, pd.Timedelta):
        return "duration", [value.asm8]
    if isinstance(value, pd.Period):
        return "period", [value.ordinal, value.freqstr]
    if isinstance(value, pd.Interval):
        return "interval", [value.left, value.right, value.closed]
    return ("na", []) if value is pd.NA else ("nat", []) if value is pd.NaT else None


def _values(column: Any, table_cell: Callable[[Any], Any] = lambda cell: cell) -> Any:
    if column.dtype == object:
        return np.fromiter(map(table_cell, column), object, len(column))
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _extension_parts(array: Any) -> tuple[str, list[Any]]:
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "categorical", [array.codes, array.categories, bool(array.ordered)]
    if isinstance(dtype, pd.DatetimeTZDtype):
        return "zoned", [array.tz_convert(None).to_numpy(), _zone(dtype.tz, array.max())]
    if isinstance(dtype, pd.PeriodDtype):
        return "periods", [array.asi8, str(dtype)]
    if isinstance(dtype, pd.IntervalDtype):
        return "intervals", [array.left, array.right, array.closed]
    if isinstance(dtype, pd.SparseDtype):
        return "sparse", [array.to_dense(), array.fill_value]
    if isinstance(dtype, pd.ArrowDtype):
        return "arrow", [_to_arrow(array)]
    if isinstance(dtype, pd.StringDtype) or isinstance(array, _NULLABLE):
        name = f"string[{dtype.storage}]" if dtype.name == "string" else dtype.name
        return "nullable", [array.to_numpy(object, na_value=None).tolist(), name]
    return "objects", [[len(array)], list(array)]


def _other_table_parts(
    table: Any, table_cell: Callable[[Any], Any]
) -> tuple[str, list[Any]] | None:
    library, is_column = frames.library_of(table), not hasattr(table, "columns")
    if library == "pyarrow":
        return ("arrow_column" if is_column else "arrow_table"), [_to_arrow(table)]
    if library != "polars":
        return take_apart(frames.as_narwhals(table).to_pandas(), table_cell)
    import polars as pl

    frame = table.to_frame() if is_column else table
    objects = [  # which Arrow's format cannot hold
        [at, column.name, [table_cell(cell) for cell in column]]
        for at, column in enumerate(frame.get_columns())
        if column.dtype == pl.Object
    ]
    frame.drop(name for _, name, _ in objects).write_ipc_stream(sink := io.BytesIO())
    return "polars", [sink.getvalue(), objects, is_column]


def _polars(data: bytes, objects: list[Any], is_column: bool) -> Any:
    pl = _needed("polars", "a polars table")
    try:
        columns = pl.read_ipc_stream(io.BytesIO(data)).get_columns()
    except pl.exceptions.PanicException as error:  # which is no Exception
        raise ValueError(str(error)) from None
    for at, name, cells in objects:
        columns.insert(at, pl.Series(name, cells, pl.Object))
    return columns[0] if is_column else pl.DataFrame(columns)


def _needed(package: str, what: str) -> Any:
    try:
        return import_module(package)
    except ImportError:
        raise ImportError(f"It has {what}. Run: pip install {package}") from None


def _to_arrow(values: Any) -> bytes:
    import pyarrow as pa

    if isinstance(values, pd.api.extensions.ExtensionArray):
        values = pa.array(values)
    table = values if isinstance(values, pa.Table) else pa.table({"values": values})
    with pa.ipc.new_stream(sink := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def _nullable(cells: list[Any], dtype: str) -> Any:
    if dtype.startswith("string[pyarrow") and not find_spec("pyarrow"):
        dtype = "string[python]"  # the same values, held another way
    return _values(pd.Series(cells, dtype=dtype))


def _from_arrow(data: bytes) -> Any:
    pa = _needed("pyarrow", "a column of an Arrow type")
    table = pa.ipc.open_stream(data).read_all()
    table.validate()
    for chunk in (chunk for column in table.columns for chunk in column.chunks):
        try:
            chunk.validate(full=True)  # damaged offsets would be read out of bounds
        except pa.ArrowInvalid:  # DuckDB gives values past Arrow's ranges, such as the time 24:00
            chunk.view(retyped(chunk.type, _without_range)).validate(full=True)
    return table


def _without_range(kind: Any) -> Any:
    """Plain bytes in place of a decimal or a time."""
    import pyarrow as pa

    has_range = pa.types.is_decimal(kind) or pa.types.is_temporal(kind)
    return pa.binary(kind.byte_width) if has_range else kind


def _zone(zone: Any, moment: Any) -> str | timedelta:
    """Its IANA name, from zoneinfo, pytz or dateutil, or else its offset at that moment."""
    in_path = re.search(r"zoneinfo/([\w/+-]+)", repr(zone))
    name = getattr(zone, "key", None) or getattr(zone, "zone", None) or (in_path and in_path[1])
    return name or (timedelta() if moment is pd.NaT else moment.utcoffset())


def _in_zone(naive: Any, zone: str | timedelta | None) -> Any:
    if zone is None:
        return naive
    # ZoneInfo checks the name, which pandas would also take as a path.
    target = ZoneInfo(zone).key if isinstance(zone, str) else timezone(zone)
    return naive.tz_localize("UTC").tz_convert(target)


def _index(values: Any, name: Any, freq: str | None) -> Any:
    index: Any = pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
    if freq:
        with suppress(ValueError):  # a custom calendar has no name to rebuild it from
            index.freq = freq
    return index


def _series(name: Any, index: Any, values: Any, attrs: Any) -> Any:
    series = pd.Series(values, index, values.dtype, name)
    series.attrs = attrs
    return series


def _frame(names: Any, index: Any, columns: list[Any], attrs: Any) -> Any:
    rows = pd.RangeIndex(len(index))
    cells = {at: _series(None, rows, values, {}) for at, values in enumerate(columns)}
    frame = pd.DataFrame(cells, rows, copy=False)
    frame.index, frame.columns, frame.attrs = index, names, attrs
    return frame


BUILDERS: dict[str, Callable[..., Any]] = {
    "frame": _frame,
    "series": _series,
    "index": _index,
    "range_index": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "multi_index": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "npy": lambda data: np.lib.format.read_array(io.BytesIO(data), allow_pickle=False),
    "numpy": lambda dtype, value: np.asarray(value, None if "V" in dtype else dtype)[()],
    "objects": lambda shape, cells: np.fromiter(cells, object, len(cells)).reshape(shape),
    "categorical": pd.Categorical.from_codes,
    "zoned": lambda utc, zone: _in_zone(pd.DatetimeIndex(utc), zone).array,
    "periods": lambda ordinals, dtype: _arrays.PeriodArray(ordinals, pd.PeriodDtype(dtype)),
    "intervals": _arrays.IntervalArray.from_arrays,
    "sparse": lambda dense, fill: _arrays.SparseArray(dense, fill_value=fill, dtype=dense.dtype),
    "arrow": lambda data: _arrays.ArrowExtensionArray(_from_arrow(data).column(0)),
    "arrow_column": lambda data: _from_arrow(data).column(0),
    "arrow_table": _from_arrow,
    "polars": _polars,
    "nullable": _nullable,
    "timestamp": lambda utc, unit, zone: _in_zone(pd.Timestamp(np.datetime64(utc, unit)), zone),
    "duration": pd.Timedelta,
    "period": lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    "interval": pd.Interval,
    "na": lambda: pd.NA,
    "nat": lambda: pd.NaT,
}
