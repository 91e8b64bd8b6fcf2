"""Values and rows as JSON, and back. `docs/format.md` describes the result.

A value that JSON lacks is `{"$": tag, "v": parts}`. A tag only ever selects one of the builders
listed here or in `array_codec`, so a file cannot name code to import or call.
"""

from __future__ import annotations

import json
import math
import re
import reprlib
import zlib
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import orjson

from stepframe._content import charts
from stepframe._content.files import File
from stepframe._content.frames import is_table
from stepframe._content.image_files import from_url, unchanged_url
from stepframe._content.images import draw, is_figure, is_image, upright
from stepframe._content.values import BYTES, SCALARS, fields_of, to_jsonable
from stepframe._history.rows import Row, checked_row
from stepframe._types.errors import HistoryError
from stepframe._types.json import fix_surrogates

FORMAT_VERSION = 2

_SURROGATE = re.compile("[\ud800-\udfff]")  # which UTF-8 cannot carry
_CELLS = [cell.name for cell in fields(Row) if cell.init and cell.name != "twin"]
_CELL_TYPES: dict[str, Any] = {
    **dict.fromkeys(("turn", "step", "prompt_tokens", "completion_tokens"), int),
    **dict.fromkeys(("usd", "seconds", "tool_usd"), int | float),
    "extra": dict,
}


class Printed:
    """An object of which only the text is left. As a result, a `str` would lose its quotes."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return self.text


def check_version(version: int, where: str) -> None:
    if version > FORMAT_VERSION:
        raise HistoryError(
            f"{where} has format version {version}, and this release reads up to version "
            f"{FORMAT_VERSION}. Upgrade Stepframe."
        )


def encode_row(row: Row) -> str:
    line = {name: encode_value(cell) for name in _CELLS if (cell := getattr(row, name)) is not None}
    if row.extra and _is_text(line["extra"]):  # one cell that cannot be kept must not cost the rest
        line["extra"] = {"$": "dict", "v": [[*map(encode_value, p)] for p in row.extra.items()]}
    if not isinstance(row.response, str) and _is_text(line.get("response")):
        line["response"] = {"$": "printed", "v": [line["response"]]}
    return orjson.dumps(line).decode()


def _is_text(encoded: Any) -> bool:
    return type(encoded) is str or (type(encoded) is dict and encoded.get("$") == "str")


def decode_row(text: str | bytes, where: str = "A stored row") -> Row:
    cells = decode_line(text, where)
    if "role" not in cells:
        raise HistoryError(f'{where} is damaged: it has no "role".')
    for name, cell in cells.items():
        if name not in _CELLS or not isinstance(cell, _CELL_TYPES.get(name, object) | None):
            raise HistoryError(f"{where} is damaged: {name!r} cannot be {cell!r:.60}.")
    return checked_row(cells, where)


def decode_line(text: str | bytes, where: str) -> dict[str, Any]:
    try:
        value = decode_value(orjson.loads(text))
    except orjson.JSONDecodeError as error:
        raise HistoryError(f"{where} is damaged: {error.msg}, at column {error.colno}.") from None
    except ImportError as error:
        raise HistoryError(f"{where} cannot be opened. {error}") from None
    except Exception as error:  # each library has its own errors for parts that do not fit
        raise HistoryError(f"{where} is damaged: {error!r:.200}.") from None
    if not isinstance(value, dict):
        raise HistoryError(f"{where} is damaged: it is not a JSON object.")
    return value


def encode_value(value: Any) -> Any:
    """Strict JSON values, for any value at all."""
    if _is_json(value):
        return value
    with suppress(Exception):
        encoded = _encode(value)
        orjson.dumps([[[[encoded]]]])  # it limits depth, and callers wrap what they get
        return encoded
    try:
        return {"$": "json", "v": [json.dumps(to_jsonable(value))]}
    except Exception:  # it contains itself, or cannot even be printed
        return fix_surrogates(reprlib.repr(value))


def decode_value(value: Any) -> Any:
    if type(value) is list:
        return [decode_value(item) for item in value]
    if type(value) is not dict:
        return value
    if "$" not in value:
        return {key: decode_value(item) for key, item in value.items()}
    tag, parts = value["$"], decode_value(value["v"])
    if tag in _BUILDERS:
        return _BUILDERS[tag](*parts)
    from stepframe._storage.array_codec import BUILDERS

    return BUILDERS[tag](*parts)


def _encode(value: Any) -> Any:
    if _is_json(value):
        return value
    if type(value) is list:
        return [_encode(item) for item in value]
    if type(value) is dict and all(type(k) is str and k != "$" and _is_json(k) for k in value):
        return {key: _encode(item) for key, item in value.items()}
    if tagged := _take_apart(value):
        return {"$": tagged[0], "v": [_encode(part) for part in tagged[1]]}
    return _encode(_stand_in(value))


def _is_json(value: Any) -> bool:
    kind = type(value)
    if kind is str:
        return bool(value.isascii() or not _SURROGATE.search(value))
    if kind is int:
        return bool(-(2**63) <= value < 2**64)
    return math.isfinite(value) if kind is float else kind in SCALARS


def _take_apart(value: Any) -> tuple[str, Any] | None:
    if type(value) in (set, frozenset) and not all(map(_keeps_type, value)):
        return None
    if kind := _KINDS.get(type(value)):
        return kind[0], kind[1](value)
    if isinstance(value, File):
        return "file", [
            value.address or zlib.compress(value.data or b"", 1),
            value.media_type,
            value.name,
        ]
    if charts.library_of(value):
        return "chart", charts.saved_parts(value)
    if is_image(value) and (url := unchanged_url(value)):
        return "picture", [url]
    if is_image(value):
        return "image", _image_parts(upright(value))
    if is_table(value) or type(value).__module__.partition(".")[0] in ("numpy", "pandas"):
        from stepframe._storage.array_codec import take_apart

        return take_apart(value, table_cell)
    return None


def _stand_in(value: Any) -> Any:
    """For a value whose class a file may not name: one that the model sees the same way."""
    if is_figure(value):
        return draw(value)
    if isinstance(value, str):
        return str.__str__(value)  # a subclass may print as something else
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, BYTES):
        return bytes(value)
    if (named := fields_of(value)) is not None:
        return dict(named)
    return (
        list(value)
        if isinstance(value, list | tuple)
        else to_jsonable(value, lambda part: part.value)
    )


def table_cell(value: Any) -> Any:
    """A table shows the model each cell as it prints, so that is what stands in for one."""
    kept = isinstance(value, str) or type(value) in (dict, list, tuple) or _keeps_type(value)
    return value if kept else Printed(str(value))


def _keeps_type(key: Any) -> bool:
    """A stand-in may not hash, or may equal another key."""
    if type(key) in (tuple, frozenset):
        return all(map(_keeps_type, key))
    return type(key) in SCALARS or _take_apart(key) is not None


def _pairs(mapping: dict[Any, Any]) -> list[list[Any]]:
    return [
        [key if _keeps_type(key) else next(iter(to_jsonable({key: None}))), item]
        for key, item in mapping.items()
    ]


def _datetime_parts(moment: datetime) -> list[Any]:
    return [moment.isoformat(), moment.tzinfo.key if isinstance(moment.tzinfo, ZoneInfo) else None]


def _datetime(text: str, zone: str | None) -> datetime:
    moment = datetime.fromisoformat(text)
    if zone is None:
        return moment
    local = (moment.replace(tzinfo=ZoneInfo(zone), fold=fold) for fold in (0, 1))
    return next((one for one in local if one.utcoffset() == moment.utcoffset()), moment)


def _image_parts(image: Any) -> list[Any]:
    # Raw pixels, since no one file format holds every mode.
    palette = image.palette and [image.palette.mode, bytes(image.getpalette(image.palette.mode))]
    info = {key: image.info[key] for key in ("transparency", "icc_profile") if key in image.info}
    return [image.mode, *image.size, zlib.compress(image.tobytes(), 1), palette, info]


def _image(mode: str, width: int, height: int, pixels: bytes, palette: Any, info: Any) -> Any:
    from PIL import Image

    image = Image.frombytes(mode, (width, height), pixels := zlib.decompress(pixels))
    if len(image.tobytes()) != len(pixels):  # Pillow ignores what is left over
        raise ValueError("the image's size does not fit its pixels")
    if palette:
        image.putpalette(bytes(palette[1]), palette[0])
    image.info = dict(info)
    return image


def _file(source: str | bytes, media_type: str, name: str) -> File:
    if isinstance(source, str):
        return File.url(source, media_type)
    return File(zlib.decompress(source), media_type=media_type, name=name)


def _text(value: Any) -> list[str]:
    return [str(value)]


# By exact type: the tag, the value's parts, and the value from its parts.
_KINDS: dict[type, tuple[str, Callable[[Any], Any], Callable[..., Any]]] = {
    str: ("str", lambda text: [json.dumps(text)], json.loads),
    int: ("int", lambda number: [hex(number)], lambda text: int(text, 16)),
    float: ("float", _text, float),
    complex: ("complex", lambda number: [number.real, number.imag], complex),
    Decimal: ("decimal", _text, Decimal),
    Fraction: ("fraction", Fraction.as_integer_ratio, Fraction),
    bytes: ("bytes", lambda data: [b64encode(data).decode()], partial(b64decode, validate=True)),
    tuple: ("tuple", list, lambda *items: items),
    set: ("set", list, lambda *items: set(items)),
    frozenset: ("frozenset", list, lambda *items: frozenset(items)),
    dict: ("dict", _pairs, lambda *pairs: dict(pairs)),
    OrderedDict: ("ordered_dict", _pairs, lambda *pairs: OrderedDict(pairs)),
    Counter: ("counter", _pairs, lambda *pairs: Counter(dict(pairs))),
    date: ("date", _text, date.fromisoformat),
    time: ("time", _text, time.fromisoformat),
    datetime: ("datetime", _datetime_parts, _datetime),
    timedelta: ("timedelta", lambda span: [span.days, span.seconds, span.microseconds], timedelta),
    Printed: ("printed", _text, Printed),
    UUID: ("uuid", _text, UUID),
    type(Path()): ("path", _text, Path),
}
_BUILDERS: dict[str, Callable[..., Any]] = {
    **{tag: build for tag, _, build in _KINDS.values()},
    **{
        "chart": charts.SavedChart,
        "image": _image,
        "picture": from_url,
        "file": _file,
        "json": json.loads,
    },
}
