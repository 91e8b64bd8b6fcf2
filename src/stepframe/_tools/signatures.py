"""A function's JSON Schema, from its signature and docstring, and its arguments' real types."""

from __future__ import annotations

import datetime
import enum
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from weakref import WeakKeyDictionary

from stepframe._content.conversion import Kind, declared_kind
from stepframe._content.values import SCALARS, to_jsonable
from stepframe._schemas.coercion import EXACT_INTEGERS
from stepframe._schemas.pydantic_types import PydanticType, has_own_rules
from stepframe._tools.context import ToolContext
from stepframe._tools.docstrings import read_docstring
from stepframe._tools.wrappers import docstring_of, name_of, parameters_of
from stepframe._types.errors import SchemaError
from stepframe._types.json import Json
from stepframe.schema import Table

Convert = Callable[[Any], Any]
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_TEXT_TYPES = (datetime.date, datetime.datetime, datetime.time, datetime.timedelta, Decimal)


@dataclass(frozen=True)
class Signature:
    description: str
    schema: Json
    converters: dict[str, Convert]
    typed: dict[str, PydanticType]  # the parameters that Pydantic judges, in place of the schema


_known: dict[bool, WeakKeyDictionary[Any, Signature]] = {
    is_method: WeakKeyDictionary() for is_method in (False, True)
}


def read_signature(layers: list[Any]) -> Signature:
    """Cached, since a batch builds the same agent for every row."""
    is_method = inspect.ismethod(layers[0])
    if not inspect.isfunction(key := layers[is_method]):
        return _read(layers)
    if key not in _known[is_method]:
        _known[is_method][key] = _read(layers)
    return _known[is_method][key]


def context_parameter(layers: list[Any]) -> str | None:
    """The parameter that is annotated `ToolContext`, if the caller still has to give it."""
    function = layers[-1]
    names = getattr(function, "__globals__", {})
    for name, hint in getattr(function, "__annotations__", {}).items():
        if isinstance(hint, str):  # by name, since the import may be for type checkers alone
            words = re.findall(r"\w+", hint)
            found = "ToolContext" in words or any(names.get(word) is ToolContext for word in words)
        else:
            found = hint is ToolContext or ToolContext in get_args(hint)
        if found and any(parameter.name == name for parameter in parameters_of(layers)[0]):
            return str(name)
    return None


def table_kinds(layers: list[Any], name: str) -> list[Kind]:
    """The kinds of table that a parameter's annotation names, however deep."""

    def within(hint: Any) -> list[Kind]:
        if kind := declared_kind(hint):
            return [kind]
        return [kind for argument in get_args(hint) for kind in within(argument)]

    for parameter in parameters_of(layers)[0]:
        if parameter.name == name:
            with suppress(TypeError):  # a Tool's `main` may name a type for type checkers alone
                return within(_hint(parameter, layers[-1]))
    return []


def _read(layers: list[Any]) -> Signature:
    parameters, bound = parameters_of(layers)
    names = {*bound, *(parameter.name for parameter in parameters)}
    description, notes = read_docstring(docstring_of(layers), names)
    schema: Json = {"type": "object", "properties": {}, "required": []}
    schema["additionalProperties"] = False
    signature, context = Signature(description, schema, {}, {}), context_parameter(layers)
    for parameter in parameters:
        if parameter.kind is parameter.VAR_KEYWORD:
            schema["additionalProperties"] = not bound
        elif parameter.kind is not parameter.VAR_POSITIONAL and parameter.name != context:
            try:
                _add(signature, parameter, layers[-1], notes.get(parameter.name, ""))
            except Exception as error:
                raise SchemaError(
                    f"Cannot describe the parameter {parameter.name!r} of {name_of(layers)}: "
                    f"{error!s:.200}"
                ) from None
    return signature


def _add(signature: Signature, parameter: inspect.Parameter, function: Any, note: str) -> None:
    name, default, schema = parameter.name, parameter.default, signature.schema
    if parameter.kind is parameter.POSITIONAL_ONLY:
        raise TypeError("it is positional-only, and a tool's arguments are passed by name.")
    if type(default).__name__ == "FieldInfo":
        raise TypeError("its default is a Field. Write Annotated[type, Field(...)] instead.")
    hint = _hint(parameter, function)
    field, signature.converters[name] = _describe(hint, schema)
    if has_own_rules(hint):
        signature.typed[name] = PydanticType(hint)
        signature.converters[name] = signature.typed[name].validate
    if note and note != field.get("description"):
        field["description"] = f"{note} {field.get('description', '')}".strip()
    if default is parameter.empty:
        schema["required"].append(name)
    elif default is not None and isinstance(default, SCALARS):
        field["default"] = to_jsonable(default)
    schema["properties"][name] = field


def _type_of(default: Any) -> Any:
    """The type of a parameter that declares none."""
    if type(default) in _TYPES or isinstance(default, enum.Enum) or type(default) in _TEXT_TYPES:
        return type(default)
    if isinstance(default, Path):
        return Path
    if type(default) in (list, tuple, set, frozenset):
        item = _type_of(next(iter(default), None))
        return types.GenericAlias(type(default), (item, ...) if type(default) is tuple else item)
    return dict if type(default) is dict else str


def _hint(parameter: inspect.Parameter, function: Any) -> Any:
    hint = parameter.annotation
    if hint is parameter.empty:
        return _type_of(parameter.default)
    if isinstance(hint, type):
        return hint
    # One at a time, so that a return type which cannot be resolved does no harm.
    holder = types.SimpleNamespace(__annotations__={"hint": hint})
    names = getattr(function, "__globals__", None) or vars(sys.modules[function.__module__])
    cells = getattr(function, "__closure__", None) or ()
    local = {}
    for cell_name, cell in zip(function.__code__.co_freevars if cells else (), cells, strict=True):
        if cell != types.CellType():
            local[cell_name] = cell.cell_contents
    try:
        return typing.get_type_hints(holder, names, local, include_extras=True)["hint"]
    except NameError as error:
        raise TypeError(f"{error}. Define or import the type at the top of its module.") from None


def _describe(hint: Any, root: Json) -> tuple[Json, Convert]:
    """The common types by hand, which spares Pydantic's import; the rest through it."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is None and hint in _TYPES:
        return {"type": _TYPES[hint]}, partial(_as_number, hint)
    if origin is Literal and all(type(choice) is str for choice in arguments):
        return {"type": "string", "enum": list(arguments)}, _as_is
    options = arguments if origin in (Union, types.UnionType) else (hint,)
    if all(declared_kind(option) or option is type(None) for option in options):
        if type(None) not in options:
            return Table("").schema, _as_is
        if origin:
            return {"anyOf": [Table("").schema, {"type": "null"}]}, _as_is
    if origin is Annotated and all(isinstance(note, str) for note in arguments[1:]):
        schema, convert = _describe(arguments[0], root)
        return {**schema, "description": " ".join(arguments[1:])}, convert
    if origin is list and arguments:
        schema, convert = _describe(arguments[0], root)
        return {"type": "array", "items": schema}, lambda items: [convert(v) for v in items]
    if origin is dict and arguments and arguments[0] is str:
        schema, convert = _describe(arguments[1], root)
        named = {"type": "object", "additionalProperties": schema or True}
        return named, lambda items: {key: convert(v) for key, v in items.items()}
    if origin in (Union, types.UnionType) and len(arguments) == 2 and type(None) in arguments:
        schema, convert = _describe(next(a for a in arguments if a is not type(None)), root)
        return {"anyOf": [schema, {"type": "null"}]}, lambda v: None if v is None else convert(v)
    kind = PydanticType(hint)
    schema = kind.schema()
    if "$defs" in schema:
        root.setdefault("$defs", {}).update(schema.pop("$defs"))
    if notes := [note for note in arguments[1:] if origin is Annotated and isinstance(note, str)]:
        schema["description"] = " ".join(notes)
    return schema, kind.validate


def _as_is(value: Any) -> Any:
    return value


def _as_number(kind: type, value: Any) -> Any:
    """JSON Schema takes 2.0 as an integer and 2 as a number; the function should not have to."""
    if kind is int and type(value) is float and abs(value) >= EXACT_INTEGERS:
        raise ValueError(f"{value} may have been rounded. Write all of its digits, with no point.")
    is_number = type(value) in (int, float) and kind in (int, float)
    return kind(value) if is_number and kind(value) == value else value
