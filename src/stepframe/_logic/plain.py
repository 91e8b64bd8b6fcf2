"""Any Python value as JSON values, and as a snapshot that later changes cannot reach."""

from __future__ import annotations

import copy
import dataclasses
import datetime
import enum
import math
from collections import deque
from collections.abc import Callable, Iterator, KeysView, Mapping, Set, ValuesView
from typing import Any

import orjson

from stepframe._logic.images import draw, is_figure, is_image, is_instance, upright
from stepframe._logic.tables import is_table
from stepframe._values.jsontext import dumps

SCALARS = (str, int, float, bool, type(None))
_JSON_ONLY = (
    orjson.OPT_PASSTHROUGH_DATACLASS
    | orjson.OPT_PASSTHROUGH_DATETIME
    | orjson.OPT_PASSTHROUGH_SUBCLASS
)


def is_media(value: Any) -> bool:
    return is_table(value) or is_image(value) or is_figure(value)


def json_text(value: Any, media: Callable[[Any], Any] = str) -> str:
    try:
        return orjson.dumps(value, option=_JSON_ONLY).decode()
    except TypeError:
        return dumps(plain(value, media))


def plain(value: Any, media: Callable[[Any], Any] = str) -> Any:
    """Strict JSON values. `media` says what stands for a table, an image or a figure."""
    if isinstance(value, enum.Enum):
        return plain(value.value, media)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if type(value) in SCALARS:
        return value
    if is_media(value):
        return media(value)
    if (fields := fields_of(value)) is not None:
        return {_key(key): plain(item, media) for key, item in fields.items()}
    if isinstance(value, list | tuple | range | deque | ValuesView | KeysView):
        return [plain(item, media) for item in value]
    if isinstance(value, Set):
        return sorted((plain(item, media) for item in value), key=str)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if is_instance(value, "numpy", "generic") or is_instance(value, "numpy", "ndarray"):
        return plain(_from_numpy(value), media)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return plain(value.tolist(), media)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    return int(value) if isinstance(value, int) else str(value)


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The named parts of a mapping, dataclass, named tuple or Pydantic model."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if is_instance(value, "pydantic.main", "BaseModel"):
        dumped = value.model_dump()
        return dumped if isinstance(dumped, dict) else {"root": dumped}
    return None


def _key(key: Any) -> str:
    name = plain(key)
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
    if type(value) in SCALARS:
        return value
    if type(value) is dict:
        return {key: snapshot(item) for key, item in value.items()}
    if type(value) is list or isinstance(value, Iterator | ValuesView | KeysView):
        return [snapshot(item) for item in value]
    if type(value) is tuple:
        return tuple(map(snapshot, value))
    if is_image(value):
        return upright(value)
    if is_figure(value):
        return _copy_figure(value)
    try:
        return copy.deepcopy(value)
    except Exception:
        return plain(value, snapshot)


def _copy_figure(figure: Any) -> Any:
    # A figure that has a manager would open its copy in pyplot as well.
    manager, figure.canvas.manager = figure.canvas.manager, None
    try:
        return copy.deepcopy(figure)
    except Exception:
        return draw(figure)
    finally:
        figure.canvas.manager = manager
