"""Checking a value against a JSON Schema, in words that a model can act on."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from stepframe._values.errors import SchemaError
from stepframe._values.jsontext import Json, encode, shorten

_NAMED = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_NESTED = (
    *("items", "prefixItems", "additionalProperties", "contains", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
)


def subschemas(schema: Any, depth: int = 0) -> Iterator[tuple[Json, int]]:
    """A schema and every one inside it, each with its depth."""
    if isinstance(schema, list):
        for item in schema:
            yield from subschemas(item, depth)
    elif isinstance(schema, dict):
        yield schema, depth
        for keyword, value in list(schema.items()):
            if keyword in _NAMED and isinstance(value, dict):
                yield from subschemas(list(value.values()), depth + 1)
            elif keyword in _NESTED:
                yield from subschemas(value, depth + 1)


def refuse_remote_refs(schema: Json, owner: str) -> None:
    for node, _ in subschemas(schema):
        if not str(node.get("$ref", "#")).startswith("#"):
            raise SchemaError(
                f"{owner} refers to {node['$ref']!r}, and schemas are never fetched. "
                'Put it under "$defs".'
            )


def problems(value: Any, schema: Json) -> str | None:
    """What is wrong with `value`, or `None`."""
    validator = _validator(encode(schema))
    try:
        errors = list(islice(validator.iter_errors(value), 5))
    except RecursionError:
        return "it is nested too deeply"
    except Exception as error:
        raise SchemaError(f"The schema is not valid JSON Schema: {error!s:.300}") from None
    return "; ".join(map(_explain, errors)) or None


def closed(schema: Json) -> Json:
    """The schema, refusing undeclared properties unless it says otherwise."""
    if "additionalProperties" in schema or "unevaluatedProperties" in schema:
        return schema
    combined = any(keyword in schema for keyword in ("allOf", "anyOf", "oneOf", "$ref", "if"))
    return {**schema, "unevaluatedProperties" if combined else "additionalProperties": False}


@lru_cache(maxsize=512)
def _validator(schema_text: bytes) -> Any:
    import jsonschema
    import referencing

    schema = json.loads(schema_text)
    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    # An empty registry stops jsonschema from fetching a reference.
    return kind(schema, registry=referencing.Registry(), format_checker=kind.FORMAT_CHECKER)


def _explain(error: Any) -> str:
    message = error.message
    if error.context:  # anyOf: the options' own errors name the allowed values
        message = " or ".join(dict.fromkeys(option.message for option in error.context))
    elif error.validator == "additionalProperties":
        message += f"; the names are {list(error.schema.get('properties', ()))}"
    path = ".".join(map(str, error.absolute_path))
    return shorten(f"{path}: {message}" if path else message, 2000)
