"""A call's arguments, from the model's text to the values that the tool is given."""

from __future__ import annotations

from typing import Any

from stepframe._content.values import snapshot
from stepframe._history.history import History
from stepframe._schemas.coercion import coerce, coerce_typed
from stepframe._schemas.pydantic_types import PydanticType, explain
from stepframe._schemas.validation import closed, problems
from stepframe._tools.signatures import table_kinds
from stepframe._tools.tables import with_tables
from stepframe._tools.tool import ToolSpec
from stepframe._tools.wrappers import layers_of
from stepframe._types.json import Json, parse


def read_arguments(text: str, spec: ToolSpec | None) -> Json:
    """The arguments with their clear slips corrected, or a `ValueError` if they are no object."""
    given = parse(text)
    while isinstance(given, str):  # encoded twice
        given = parse(given or "{}")
    if not isinstance(given, dict):
        raise ValueError("they must be an object")
    if spec is None:
        return given
    schema = spec.input_schema
    arguments: Json = coerce(given, schema, schema)
    for name, kind in _typed(spec, schema).items():
        if name in arguments:
            field = schema["properties"][name]
            arguments[name] = coerce_typed(given[name], arguments[name], kind, field, schema)
    return arguments


def validate(arguments: Json, spec: ToolSpec, schema: Json, with_types: bool) -> None:
    """Raise `ValueError` unless they fit `schema`, as it was sent.

    Pydantic's types are checked by `to_python` anyway, so `with_types` is for those who look
    at the arguments before that.
    """
    if typed := _typed(spec, schema):
        schema = {**schema, "properties": schema["properties"] | dict.fromkeys(typed, True)}
    if problem := problems(arguments, closed(schema)):
        raise ValueError(problem)
    for name in typed.keys() & arguments.keys() if with_types else ():
        _convert(name, typed[name].validate, arguments[name])


def to_python(arguments: Json, spec: ToolSpec, history: History) -> Json:
    """A copy in the types that the tool declared, with a table in place of each handle."""
    converters = spec.signature.converters if spec.signature else {}
    converted, takes_tables = snapshot(arguments), spec.takes_tables
    for name in converted:
        if takes_tables:
            field = spec.input_schema["properties"].get(name)
            kinds = table_kinds(layers_of(spec.function), name)
            converted[name] = _convert(name, with_tables, converted[name], field, history, kinds)
        if name in converters:
            converted[name] = _convert(name, converters[name], converted[name])
    return dict(converted)


def _convert(name: str, function: Any, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # a user's validator may raise anything
        raise ValueError(f"{name}: {explain(error)}") from None


def _typed(spec: ToolSpec, schema: Json) -> dict[str, PydanticType]:
    """The parameters that Pydantic judges. One whose schema a hook changed must fit that."""
    if spec.signature is None:
        return {}
    declared, sent = spec.signature.schema["properties"], schema.get("properties", {})
    return {
        name: kind
        for name, kind in spec.signature.typed.items()
        if sent.get(name) == declared[name]
    }
