"""Any Python value as JSON values, and as a snapshot that later changes cannot reach."""

from __future__ import annotations

import copy
import dataclasses
import datetime
import enum
import math
import os
import re
from collections.abc import (
    Callable,
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    Sequence,
    Set,
    ValuesView,
)
from decimal import Decimal
from typing import Any

from stepframe._content.binary import read_bytes
from stepframe._content.images import copy_figure, figure_of, is_instance
from stepframe._content.iterators import drained, first_items
from stepframe._content.parts import Part, TablePart, part_of
from stepframe._content.tables import LARGE_ARRAY
from stepframe._types.json import dumps, strict_json

SCALARS = (str, int, float, bool, type(None))
BYTES = (bytes, bytearray, memoryview)
UNSHOWN = re.compile(r"\[The tool ran, and returned the type (\S+), which cannot be shown\.\]")
_DEFAULT_REPR = re.compile(r"<[^<>]*(<\w+>[^<>]*)* at 0x[0-9a-fA-F]+>")
_IMMUTABLE = {*SCALARS, bytes, datetime.date, datetime.datetime, datetime.time, Decimal}


def json_text(value: Any, on_part: Callable[[Part], Any] = str) -> str:
    text = strict_json(value)
    return dumps(to_jsonable(value, on_part)) if text is None else text.decode()


def to_jsonable(value: Any, on_part: Callable[[Part], Any] = str) -> Any:
    """Strict JSON values. `on_part` says what stands for a table, a large array or a picture."""
    if isinstance(value, enum.Enum):
        return to_jsonable(value.value, on_part)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if type(value) in SCALARS:
        return value
    if part := part_of(value):
        return on_part(part)
    if (fields := fields_of(value)) is not None:
        return _named(map(_key, fields), [to_jsonable(item, on_part) for item in fields.values()])
    if isinstance(value, BYTES):
        return to_jsonable(read_bytes(bytes(value)), on_part)
    if isinstance(value, range):
        return first_items(value)
    if isinstance(value, Sequence | ValuesView | KeysView | ItemsView) and not isinstance(
        value, str
    ):
        return [to_jsonable(item, on_part) for item in value]
    if isinstance(value, Set):
        return sorted((to_jsonable(item, on_part) for item in value), key=str)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(type(value), "tolist") and math.prod(getattr(value, "shape", ())) > LARGE_ARRAY:
        return on_part(TablePart(_as_array(value)))
    if is_instance(value, "numpy", "generic") or is_instance(value, "numpy", "ndarray"):
        return to_jsonable(_from_numpy(value), on_part)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return to_jsonable(value.tolist(), on_part)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, str) or not _DEFAULT_REPR.fullmatch(str(value)):
        return str(value)
    if isinstance(value, Iterable) and not isinstance(value, Iterator):
        return to_jsonable(first_items(value), on_part)
    # Its attributes may be secrets, so they are not sent unasked.
    return f"[The tool ran, and returned the type {type(value).__name__}, which cannot be shown.]"


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The named parts of a mapping, dataclass, named tuple, database row or Pydantic model."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Sequence) and hasattr(value, "_fields"):  # SQLAlchemy's rows too
        return _named(value._fields, value)
    if type(value).__name__ in ("Row", "Record") and callable(getattr(value, "keys", None)):
        return _named(value.keys(), value)
    if is_instance(value, "pydantic.main", "BaseModel"):
        dumped = value.model_dump()
        return dumped if isinstance(dumped, dict) else {"root": dumped}
    return None


def _named(names: Iterable[str], cells: Any) -> dict[str, Any]:
    """A join can give two columns one name, and the keys 1 and "1" are alike in JSON."""
    named: dict[str, Any] = {}
    for at, name in enumerate(names):
        named[f"{name}:{at}" if name in named else name] = cells[at]
    return named


def _as_array(value: Any) -> Any:
    import numpy as np

    return value if type(value) is np.ndarray else np.array(value.tolist())


def _key(key: Any) -> str:
    name = key if type(key) is str else to_jsonable(key)
    return name if isinstance(name, str) else dumps(name)


def _from_numpy(value: Any) -> Any:
    if value.ndim:
        exact = value.dtype.kind in "biuOU" or value.dtype == "float64"
        return value.tolist() if exact else list(value)
    if value.dtype.kind in "mM":  # item() would give nanoseconds as a bare integer
        return None if value != value else str(value)
    return float(str(value)) if value.dtype.kind == "f" else value.item()


def snapshot(value: Any) -> Any:
    """A copy in the value's own type or, where it cannot be copied, what the model sees of it."""
    if type(value) in _IMMUTABLE:
        return value
    if type(value) is dict:
        return {key: snapshot(item) for key, item in value.items()}
    if (figure := figure_of(value)) is not None:
        return copy_figure(figure)
    if isinstance(value, Iterator):
        return snapshot(drained(value))
    if type(value) is list or isinstance(value, ValuesView | KeysView | ItemsView):
        return [snapshot(item) for item in value]
    if type(value) is tuple:
        return tuple(map(snapshot, value))
    if part := part_of(value):
        return part.snapshot()
    try:
        return copy.deepcopy(value)
    except Exception:
        return to_jsonable(value, lambda part: part.snapshot())
