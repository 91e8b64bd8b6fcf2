"""JSON in and out, with the limits that protect the rest of the library."""

from __future__ import annotations

import json
from typing import Any

import jiter
import orjson

Json = dict[str, Any]

MAX_DEPTH = 64
_JSON_ONLY = (
    orjson.OPT_PASSTHROUGH_DATACLASS
    | orjson.OPT_PASSTHROUGH_DATETIME
    | orjson.OPT_PASSTHROUGH_SUBCLASS
)


def fix_surrogates(text: str) -> str:
    """Join surrogate pairs and replace lone halves, which UTF-8 cannot carry."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def encode(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:  # orjson refuses lone surrogates and integers past 64 bits
        return fix_surrogates(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def dumps(value: Any) -> str:
    return encode(value).decode()


def strict_json(value: Any) -> bytes | None:
    """The value as JSON, if it is made of JSON's own types alone."""
    try:
        return orjson.dumps(value, option=_JSON_ONLY)
    except TypeError:
        return None


def copied(value: Any) -> Any:
    """A copy of JSON values, with any lone surrogate replaced."""
    return orjson.loads(encode(value))


def parse(text: str) -> Any:
    """Parse what a model wrote: whole, strict JSON, or a `ValueError`."""
    value = jiter.from_json(fix_surrogates(text).encode(), allow_inf_nan=False)
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nests = (v.values() if type(v) is dict else v for v in level if type(v) in (dict, list))
        level = [item for nest in nests for item in nest]
        if not level:
            return value
    raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")


def copy_json(value: Any) -> Any:
    """Copy nested dicts and lists, and share everything else."""
    if type(value) is dict:
        return {key: copy_json(item) for key, item in value.items()}
    return [copy_json(item) for item in value] if type(value) is list else value


def shorten(text: str, limit: int) -> str:
    """Keep both ends, since an error message says what is wrong at its end."""
    return text if len(text) <= limit else f"{text[: limit // 2]} ... {text[-limit // 2 :]}"
