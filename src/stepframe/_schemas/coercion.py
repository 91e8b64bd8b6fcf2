"""Correcting values whose meaning is beyond doubt, such as "5" for an integer.

A value that already fits is never changed, and neither is one that would lose information. What
is still wrong afterwards is left for validation to report.
"""

from __future__ import annotations

import json
from contextlib import suppress
from decimal import Decimal
from typing import Any

from stepframe._schemas.pydantic_types import PydanticType
from stepframe._schemas.validation import JSON_TYPES, fits, resolve
from stepframe._types.json import MAX_DEPTH, Json, dumps, parse

EXACT_INTEGERS = 2**53  # from here on, a float cannot tell neighbouring integers apart
_WORDS = {"true": True, "false": False, "null": None}


def coerce(value: Any, schema: Any, root: Json, depth: int = 0) -> Any:
    """`root` is the whole schema, in which references are looked up."""
    if not isinstance(schema, dict) or depth > 4 * MAX_DEPTH:
        return value
    referred = [resolve(schema["$ref"], root)] if "$ref" in schema else []
    for part in (*referred, *schema.get("allOf", ())):
        value = coerce(value, part, root, depth + 1)
    options = schema.get("anyOf") or schema.get("oneOf") or ()
    if options and not any(fits(value, option, root) for option in options):
        readings = ((coerce(value, option, root, depth + 1), option) for option in options)
        value = next((read for read, option in readings if fits(read, option, root)), value)
    value = _as_type(value, _types(schema))
    if type(value) is dict:
        return _coerce_fields(value, schema, root, depth + 1)
    if type(value) is list:
        first, rest = schema.get("prefixItems", ()), schema.get("items")
        return [
            coerce(item, first[at] if at < len(first) else rest, root, depth + 1)
            for at, item in enumerate(value)
        ]
    return value


def coerce_typed(value: Any, coerced: Any, kind: PydanticType, schema: Json, root: Json) -> Any:
    """The plainest JSON that means to `kind` what `value` does, or `coerced` if it means nothing.

    A type's own validators may accept forms that its schema does not show. Hooks and approvals
    should still see the value that the tool will get.
    """
    if fits(value, schema, root):
        return value
    try:
        meant = kind.validate(value)
    except Exception:
        return coerced
    readings = [coerced]
    with suppress(Exception):
        readings.append(kind.dump(meant, exclude_unset=True))
    for reading in readings:
        with suppress(Exception):
            if fits(reading, schema, root) and kind.validate(reading) == meant:
                return reading
    return value


def _coerce_fields(fields: Json, schema: Json, root: Json, depth: int) -> Json:
    known, rest = schema.get("properties", {}), schema.get("additionalProperties")
    rest = None if "patternProperties" in schema else rest
    coerced = {}
    for name, value in fields.items():
        is_optional = name in known and name not in schema.get("required", ())
        if value is None and is_optional and not fits(None, known[name], root):
            continue  # the model means "not given", so the default applies
        coerced[name] = coerce(value, known.get(name, rest), root, depth)
    return coerced


def _types(schema: Json) -> set[str]:
    if declared := schema.get("type"):
        return {declared} if isinstance(declared, str) else set(declared)
    choices = [schema["const"]] if "const" in schema else schema.get("enum", ())
    return {JSON_TYPES[type(choice)] for choice in choices}


def _exactly(text: str) -> Any:
    """The value of a JSON text, or a `ValueError` if reading it would lose a digit or a key."""
    value = parse(text)
    given, read = (
        json.loads(one, parse_float=Decimal, object_pairs_hook=list) for one in (text, dumps(value))
    )
    if given != read:
        raise ValueError("it cannot be read exactly")
    return value


def _as_type(value: Any, types: set[str]) -> Any:
    read = value
    if type(value) is str and types and "string" not in types:
        try:
            read = _WORDS[word] if (word := value.strip().lower()) in _WORDS else _exactly(value)
        except (ValueError, ArithmeticError):
            return value
    if type(read) is float and read.is_integer() and "integer" in types and "number" not in types:
        return int(read) if abs(read) < EXACT_INTEGERS else value
    is_number = type(read) is int and "number" in types
    return read if is_number or JSON_TYPES.get(type(read)) in types else value
