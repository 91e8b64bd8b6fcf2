"""NumPy and pandas values as a tag and simpler parts, and back.

A table goes column by column, since Arrow and Parquet refuse or alter mixed objects, duplicate
names and several dtypes.
"""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import suppress
from datetime import timezone
from typing import Any

import numpy as np
import pandas as pd
from dateutil import tz

_MASKED = {"b": "BooleanArray", "i": "IntegerArray", "u": "IntegerArray", "f": "FloatingArray"}


def take_apart(value: Any) -> tuple[str, list[Any]] | None:
    if isinstance(value, pd.DataFrame):
        columns = [_values(column) for _, column in value.items()]
        return "frame", [value.columns, value.index, columns, value.attrs]
    if isinstance(value, pd.Series):
        return "series", [value.name, value.index, _values(value), value.attrs]
    if isinstance(value, pd.RangeIndex):
        return "range_index", [range(value.start, value.stop, value.step), value.name]
    if isinstance(value, pd.MultiIndex):
        return "multi_index", [list(value.levels), list(value.codes), list(value.names)]
    if isinstance(value, pd.Index):
        freq = getattr(value, "freqstr", None) if value.dtype.kind in "mM" else None
        return "index", [_values(value), value.name, freq]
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
        return "timestamp", [str(value.asm8), value.unit, _zone_parts(value.tz, value.utcoffset())]
    if isinstance(value, pd.Timedelta):
        return "duration", [value.asm8]
    if isinstance(value, pd.Period):
        return "period", [value.ordinal, value.freqstr]
    if isinstance(value, pd.Interval):
        return "interval", [value.left, value.right, value.closed]
    return ("na", []) if value is pd.NA else ("nat", []) if value is pd.NaT else None


def _values(column: Any) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _extension_parts(array: Any) -> tuple[str, list[Any]] | None:
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "categorical", [array.codes, array.categories, bool(array.ordered)]
    if isinstance(dtype, pd.DatetimeTZDtype):
        return "zoned", [array.tz_convert(None).to_numpy(), _zone_parts(dtype.tz, None)]
    if isinstance(dtype, pd.PeriodDtype):
        return "periods", [array.asi8, str(dtype)]
    if isinstance(dtype, pd.IntervalDtype):
        return "intervals", [array.left, array.right, array.closed]
    if isinstance(dtype, pd.SparseDtype):
        return "sparse", [array.to_dense(), array.fill_value]
    if isinstance(dtype, pd.ArrowDtype):
        return "arrow", [_to_arrow(array)]
    if isinstance(dtype, pd.StringDtype):
        cells = array.tolist() if dtype.storage == "python" else _to_arrow(array)
        return "strings", [cells, dtype.storage, dtype.na_value is pd.NA]
    if type(array).__name__ in _MASKED.values():
        return "masked", [array.to_numpy(dtype.numpy_dtype, na_value=False), array.isna()]
    return "objects", [[len(array)], list(array)]


def _to_arrow(array: Any) -> bytes:
    import pyarrow as pa

    table, sink = pa.table({"values": pa.array(array)}), io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def _from_arrow(data: bytes) -> Any:
    import pyarrow as pa

    table = pa.ipc.open_stream(data).read_all()
    table.validate(full=True)  # damaged offsets would be read out of bounds
    return table.column(0)


def _zone_parts(zone: Any, offset: Any) -> list[Any] | None:
    if zone is None:
        return None
    if isinstance(zone, tz.tzutc | tz.tzlocal):
        return [type(zone).__name__]
    if isinstance(zone, tz.tzfile) and "zoneinfo/" in repr(zone):
        return ["tzfile", repr(zone).rpartition("zoneinfo/")[2].rstrip("')")]
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return ["named", name]
    fixed = "tzoffset" if isinstance(zone, tz.tzoffset) else "fixed"
    return [fixed, zone.utcoffset(None) if offset is None else offset, zone.tzname(None)]


def _in_zone(naive: Any, parts: list[Any] | None) -> Any:
    if parts is None:
        return naive
    zones: dict[str, Callable[..., Any]] = {
        "tzutc": tz.tzutc,
        "tzlocal": tz.tzlocal,
        "tzoffset": lambda offset, name: tz.tzoffset(name, offset),
        "tzfile": lambda name: tz.gettz(_checked_zone(name)),
        "named": _checked_zone,
        "fixed": lambda offset, name: (
            timezone(offset) if name in (None, str(timezone(offset))) else timezone(offset, name)
        ),
    }
    return naive.tz_localize("UTC").tz_convert(zones[parts[0]](*parts[1:]))


def _checked_zone(name: str) -> str:
    """dateutil would take any path for a name."""
    from zoneinfo import ZoneInfo

    return ZoneInfo(name).key


def _strings(cells: Any, storage: str, is_nullable: bool) -> Any:
    if is_nullable:
        dtype: Any = pd.StringDtype(storage)  # type: ignore[call-overload]
    elif pd.__version__.startswith("2.2."):  # which knows the `str` dtype by another name
        dtype = pd.api.types.pandas_dtype("string[pyarrow_numpy]")
    else:
        dtype = pd.StringDtype(storage, np.nan)  # type: ignore[call-overload]
    if isinstance(cells, bytes):
        return dtype.__from_arrow__(_from_arrow(cells))
    return pd.array(cells, dtype=dtype)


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


_arrays: Any = pd.arrays
BUILDERS: dict[str, Callable[..., Any]] = {
    "frame": _frame,
    "series": _series,
    "index": _index,
    "range_index": lambda span, name: pd.RangeIndex.from_range(span, name),
    "multi_index": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "npy": lambda data: np.lib.format.read_array(io.BytesIO(data), allow_pickle=False),
    "numpy": lambda dtype, value: np.asarray(value, None if "V" in dtype else dtype)[()],
    "objects": lambda shape, cells: np.fromiter(cells, object, len(cells)).reshape(shape),
    "categorical": pd.Categorical.from_codes,
    "zoned": lambda utc, zone: _in_zone(pd.DatetimeIndex(utc), zone).array,
    "periods": lambda ordinals, dtype: _arrays.PeriodArray(ordinals, pd.PeriodDtype(dtype)),
    "intervals": _arrays.IntervalArray.from_arrays,
    "sparse": lambda dense, fill: _arrays.SparseArray(dense, fill_value=fill, dtype=dense.dtype),
    "arrow": lambda data: _arrays.ArrowExtensionArray(_from_arrow(data)),
    "strings": _strings,
    "masked": lambda values, mask: getattr(_arrays, _MASKED[values.dtype.kind])(values, mask),
    "timestamp": lambda utc, unit, zone: _in_zone(pd.Timestamp(np.datetime64(utc, unit)), zone),
    "duration": pd.Timedelta,
    "period": lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    "interval": pd.Interval,
    "na": lambda: pd.NA,
    "nat": lambda: pd.NaT,
}
