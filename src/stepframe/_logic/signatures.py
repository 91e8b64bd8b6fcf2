"""A function's JSON Schema, from its signature and docstring, and its arguments' real types."""

from __future__ import annotations

import inspect
import sys
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from weakref import WeakKeyDictionary

from stepframe._logic.plain import SCALARS, plain
from stepframe._logic.validation import subschemas
from stepframe._values.errors import SchemaError
from stepframe._values.jsontext import Json, clone
from stepframe.schema import Table

Convert = Callable[[Any], Any]
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


@dataclass(frozen=True)
class Signature:
    description: str
    schema: Json
    converters: dict[str, Convert]


_known: WeakKeyDictionary[Any, Signature] = WeakKeyDictionary()


def read_signature(function: Callable[..., Any]) -> Signature:
    """Cached, since a batch builds the same agent for every row."""
    if not inspect.isfunction(key := getattr(function, "__func__", function)):
        return _read(function)
    if key not in _known:
        _known[key] = _read(function)
    return _known[key]


def _read(function: Callable[..., Any]) -> Signature:
    target = inspect.unwrap(function.func if isinstance(function, partial) else function)
    if not inspect.isroutine(target) and type(target).__call__.__doc__:  # a callable object
        target = target.__call__ if inspect.ismethod(target.__call__) else target
    description, notes = _read_docstring(inspect.getdoc(target) or "")
    schema: Json = {"type": "object", "properties": {}, "required": []}
    schema["additionalProperties"] = False
    converters: dict[str, Convert] = {}
    bound = function.keywords if isinstance(function, partial) else ()
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            schema["additionalProperties"] = not bound
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) or name in bound:
            continue
        try:
            if parameter.kind is parameter.POSITIONAL_ONLY:
                raise TypeError("a tool's arguments are passed by name")
            hint, default = _hint(parameter, target), parameter.default
            if type(default).__name__ == "FieldInfo":
                raise TypeError("write Annotated[type, Field(...)], not a Field as the default")
            field, converters[name] = _describe(hint, schema)
        except Exception as error:
            owner = getattr(target, "__name__", type(target).__name__)
            raise SchemaError(f"Cannot describe {name!r} of {owner}: {error!s:.200}") from None
        if name in notes:
            hint_text = field.get("description", "") if field.get("x-table") else ""
            field["description"] = f"{notes[name]} {hint_text}".strip()
        if default is parameter.empty:
            schema["required"].append(name)
        elif default is not None and isinstance(default, SCALARS):
            field["default"] = plain(default)
        schema["properties"][name] = field
    return Signature(description, schema, converters)


def _hint(parameter: inspect.Parameter, function: Any) -> Any:
    hint = parameter.annotation
    if hint is parameter.empty:
        return str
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
        raise TypeError(f"{error}; define or import the type at the top of its module") from None


def _describe(hint: Any, root: Json) -> tuple[Json, Convert]:
    """The common types by hand, which spares Pydantic's import; the rest through it."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is None and hint in _TYPES:
        return {"type": _TYPES[hint]}, partial(_as_number, hint)
    if origin is Literal and all(type(choice) is str for choice in arguments):
        return {"type": "string", "enum": list(arguments)}, _as_is
    if isinstance(hint, type) and hint.__module__.partition(".")[0] == "pandas":
        if hint.__name__ in ("DataFrame", "Series"):
            return Table("").schema, _as_series if hint.__name__ == "Series" else _as_is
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
    import pydantic

    adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(hint)
    schema = tidy(adapter.json_schema())
    if "$defs" in schema:
        root.setdefault("$defs", {}).update(schema.pop("$defs"))
    if notes := [note for note in arguments[1:] if origin is Annotated and isinstance(note, str)]:
        schema["description"] = " ".join(notes)
    return schema, adapter.validate_python


def tidy(schema: Json) -> Json:
    """Pydantic's schema without titles, closed to unknown keys, and with only recursive refs."""
    for node, _ in subschemas(schema):
        node.pop("title", None)
        if "properties" in node:
            node.setdefault("additionalProperties", False)
    definitions, recursive = schema.pop("$defs", {}), set()

    def inline(part: Json, within: tuple[str, ...]) -> None:
        for node, _ in list(subschemas(part)):
            if name := node.get("$ref", "").rpartition("/")[2]:
                if name in within:
                    recursive.add(name)
                    continue
                inline(body := clone(definitions[name]), (*within, name))
                node.pop("discriminator", None)
                node.update({**body, **node})
                del node["$ref"]
            node.pop("discriminator", None)  # its mapping names definitions that are now gone

    inline(schema, ())
    return {**schema, "$defs": definitions} if recursive else schema


@lru_cache(maxsize=1024)
def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    if ":" not in text and "---" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    notes = {p.arg_name: " ".join(p.description.split()) for p in parsed.params if p.description}
    return ((parsed.description or "").strip() if notes else text), notes


def _as_is(value: Any) -> Any:
    return value


def _as_number(kind: type, value: Any) -> Any:
    """JSON Schema takes 2.0 as an integer and 2 as a number; the function should not have to."""
    lossless = type(value) in (int, float) and kind in (int, float)
    return kind(value) if lossless and (kind is float or value == int(value)) else value


def _as_series(frame: Any) -> Any:
    if frame.shape[1] != 1:
        raise ValueError(f"it needs a table of one column, and this has {frame.shape[1]}")
    return frame.iloc[:, 0]
