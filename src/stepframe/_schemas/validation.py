"""Checking a value against a JSON Schema, in words that a model can act on."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from stepframe._types.errors import SchemaError
from stepframe._types.json import Json, dumps, encode, shorten

JSON_TYPES: dict[type, str] = {
    **{str: "string", int: "integer", float: "number", bool: "boolean"},
    **{list: "array", dict: "object", type(None): "null"},
}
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


def check_schema(schema: Json, owner: str) -> None:
    """Raise `SchemaError` for a fault that would otherwise be blamed on the model's values."""
    if fault := _fault(encode(schema)):
        raise SchemaError(f"{owner} has a faulty schema: {fault}")


@lru_cache(maxsize=512)
def _fault(schema_text: bytes) -> str | None:
    import jsonschema
    import regex

    validator = _validator(schema_text)
    try:
        validator.check_schema(validator.schema, format_checker=None)
    except jsonschema.SchemaError as error:
        return f"{_explain(error)}."
    for node, _ in subschemas(validator.schema):
        reference = node.get("$ref", "#")
        if not reference.startswith("#"):
            return f'it refers to {reference!r}, and schemas are never fetched. Use "$defs".'
        if not isinstance(resolve(reference, validator.schema), dict | bool):
            return f"it refers to {reference!r}, which it does not define."
        if node.get("additionalProperties") is False and "patternProperties" not in node:
            if missing := set(node.get("required", ())) - set(node.get("properties", ())):
                return f"it requires {sorted(missing)}, which it does not have as properties."
        try:
            regex.compile(node.get("pattern", ""))
            for pattern in node.get("patternProperties", ()):
                re.compile(pattern)
        except (re.error, regex.error) as error:
            return f"a pattern in {dumps(node):.200} is not valid: {error}."
    for node, _ in subschemas(validator.schema):
        if "$ref" in node and _is_circular(node, validator.schema, []):
            return f"the reference {node['$ref']!r} leads only back to itself."
    return None


def _is_circular(node: Any, root: Json, followed: list[str]) -> bool:
    """Whether its references go round without ever stepping into a property or an item."""
    if not isinstance(node, dict):
        return False
    if reference := node.get("$ref"):
        target = resolve(reference, root)
        if reference in followed or _is_circular(target, root, [*followed, reference]):
            return True
    parts = (part for keyword in ("allOf", "anyOf", "oneOf") for part in node.get(keyword, ()))
    return any(_is_circular(part, root, followed) for part in parts)


def resolve(reference: str, root: Json) -> Any:
    """The part of `root` that a `$ref` names, or `None`."""
    import referencing
    from referencing.jsonschema import DRAFT202012

    resolver = referencing.Registry().resolver_with_root(DRAFT202012.create_resource(root))
    try:
        return resolver.lookup(reference).contents
    except referencing.exceptions.Unresolvable:
        return None


def fits(value: Any, part: Any, root: Json) -> bool:
    """Whether `value` is valid for one part of the schema `root`."""
    try:
        return bool(_validator(encode(root)).evolve(schema=part).is_valid(value))
    except RecursionError:
        return False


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
    draft = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    # An empty registry stops jsonschema from fetching a reference.
    return _extended(draft)(schema, registry=referencing.Registry(), format_checker=_formats())


@cache
def _extended(draft: Any) -> Any:
    """jsonschema has no `\\p{L}` in patterns, and finds that 19.99 is no multiple of 0.01."""
    import jsonschema

    def pattern(validator: Any, expression: str, value: Any, schema: Json) -> Iterator[Any]:
        import regex

        if isinstance(value, str) and not regex.search(expression, value):
            yield jsonschema.ValidationError(f"{value!r} does not match {expression!r}")

    def multiple_of(validator: Any, step: float, value: Any, schema: Json) -> Iterator[Any]:
        from fractions import Fraction

        if validator.is_type(value, "number"):
            if not abs(value) < math.inf or Fraction(str(value)) % Fraction(str(step)):
                yield jsonschema.ValidationError(f"{value!r} is not a multiple of {step}")

    keywords = {"pattern": pattern, "multipleOf": multiple_of}
    return jsonschema.validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


@cache
def _formats() -> Any:
    """A fixed list, since jsonschema's own depends on which other packages are installed."""
    import jsonschema

    def is_moment(kind: str, value: Any) -> bool:
        from pydantic_core import SchemaValidator

        if isinstance(value, str):
            SchemaValidator({"type": kind}).validate_python(value)
        return not isinstance(value, str) or bool(re.match(r"\d+[-:]", value))

    formats = jsonschema.FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])
    formats.checks("date-time", ValueError)(lambda value: is_moment("datetime", value))
    formats.checks("time", ValueError)(lambda value: is_moment("time", value))
    return formats


def _explain(error: Any) -> str:
    message = error.message
    if error.context:  # anyOf: the options' own errors name the allowed values
        message = " or ".join(dict.fromkeys(option.message for option in error.context))
    elif error.validator == "additionalProperties":
        message += f"; the names are {list(error.schema.get('properties', ()))}"
    path = ".".join(map(str, error.absolute_path))
    return shorten(f"{path}: {message}" if path else message, 2000)
