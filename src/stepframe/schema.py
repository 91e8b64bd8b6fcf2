"""Builders for the JSON Schemas of tools and structured outputs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, ClassVar

from stepframe._types.errors import SchemaError
from stepframe._types.json import Json, copy_json

__all__ = [
    "AnyOf",
    "Array",
    "Bool",
    "Float",
    "Int",
    "Nullable",
    "Num",
    "Object",
    "Str",
    "Table",
    "structured_outputs_gen",
    "tool_def_gen",
]

_NUMBER = "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf"


class _Field:
    _type: ClassVar[str | None] = None
    _keywords: ClassVar[str] = ""

    def __init__(self, name: str, description: str | None = None, **constraints: Any) -> None:
        if not isinstance(name, str):
            raise SchemaError(f"{type(self).__name__} needs a string as its name, not {name!r}.")
        self.name = name
        self.schema: Json = {"type": self._type} if self._type else {}
        if description is not None:
            self.schema["description"] = _checked_description(name, description)
        known = [*self._keywords.split(), "title", "default", "examples"]
        for given, value in constraints.items():
            keyword = re.sub(r"_(.)", lambda match: match[1].upper(), given)
            if keyword not in known:
                raise SchemaError(
                    f"{name!r} has no constraint {given!r}. It takes: {', '.join(known)}."
                )
            if (value := _native(value)) is None:
                continue
            if keyword.startswith(("m", "exclusive")) and type(value) not in (int, float):
                raise SchemaError(f"The {given} of {name!r} must be a number, not {value!r}.")
            self.schema[keyword] = value

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self.schema})"


class _Scalar(_Field):
    _accepts: ClassVar[tuple[type, ...]]

    def __init__(
        self,
        name: str,
        description: str | None = None,
        enums: Iterable[Any] | None = None,
        **constraints: Any,
    ) -> None:
        super().__init__(name, description, **constraints)
        if "pattern" in self.schema:
            import regex

            try:
                regex.compile(self.schema["pattern"])
            except regex.error as error:
                raise SchemaError(f"The pattern of {name!r} is not valid: {error}.") from None
        if enums is not None:
            self.schema["enum"] = self._choices(enums)

    def _choices(self, enums: Any) -> list[Any]:
        if isinstance(enums, str):
            raise SchemaError(f"The enums of {self.name!r} must be a list: enums=[{enums!r}].")
        given = enums.tolist() if hasattr(enums, "tolist") else enums
        values = [value for value in dict.fromkeys(map(_native, given)) if not _is_gap(value)]
        if self._type == "integer":  # a pandas column with gaps holds its integers as floats
            values = [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]
        if not values:
            raise SchemaError(f"The enums of {self.name!r} are empty, so no value could be valid.")
        for value in values:
            if type(value) not in self._accepts:
                kind = type(self).__name__
                raise SchemaError(f"{kind}({self.name!r}) cannot have {value!r} in its enums.")
        # A set has no order of its own, and a changing one would defeat prompt caching.
        return sorted(values) if isinstance(enums, set | frozenset) else values


class Str(_Scalar):
    """A string. Takes `enums`, `pattern`, `format`, `min_length` and `max_length`."""

    _type, _accepts, _keywords = "string", (str,), "pattern format minLength maxLength"


class Int(_Scalar):
    """A whole number. Takes `enums`, `minimum`, `maximum` and the other number constraints."""

    _type, _accepts, _keywords = "integer", (int,), _NUMBER


class Float(_Scalar):
    """Any number. Takes `enums`, `minimum`, `maximum` and the other number constraints."""

    _type, _accepts, _keywords = "number", (int, float), _NUMBER


class Bool(_Scalar):
    """True or false."""

    _type, _accepts = "boolean", (bool,)


Num = Int


class Table(_Field):
    """A tool parameter for which the model gives a table's handle and the tool gets the frame."""

    _type = "string"

    def __init__(self, name: str, description: str | None = None) -> None:
        hint = "The handle of a table in this conversation."
        super().__init__(name, f"{description} {hint}" if description else hint)
        self.schema["x-table"] = True


class Array(_Field):
    """A list of `item` (strings by default). Takes `min_items`, `max_items`, `unique_items`."""

    _type, _keywords = "array", "minItems maxItems uniqueItems"

    def __init__(
        self,
        name: str,
        description: str | None = None,
        item: _Field | None = None,
        **constraints: Any,
    ) -> None:
        super().__init__(name, description, **constraints)
        self.schema["items"] = _schema_of(Str(name) if item is None else item)


class Object(_Field):
    """An object with exactly these `properties`, all required unless `required` names fewer."""

    _type = "object"

    def __init__(
        self,
        name: str,
        description: str | None = None,
        properties: Iterable[_Field] = (),
        required: Iterable[str] | None = None,
    ) -> None:
        super().__init__(name, description)
        if isinstance(properties, _Field) or isinstance(required, str):
            raise SchemaError(f"The properties and required of {name!r} must be lists.")
        fields: Json = {}
        for child in properties:
            schema = _schema_of(child)
            if child.name in fields:
                raise SchemaError(f"{name!r} has two properties named {child.name!r}.")
            fields[child.name] = schema
        names = list(dict.fromkeys(fields if required is None else required))
        if unknown := [needed for needed in names if needed not in fields]:
            raise SchemaError(
                f"{name!r} requires {unknown}, but its only properties are {list(fields)}."
            )
        self.schema.update(properties=fields, required=names, additionalProperties=False)


class AnyOf(_Field):
    """A value that fits at least one of `options`."""

    def __init__(self, name: str, options: Iterable[_Field]) -> None:
        super().__init__(name)
        self.schema["anyOf"] = [_schema_of(option) for option in options]
        if not self.schema["anyOf"]:
            raise SchemaError(f"AnyOf({name!r}) needs at least one option.")


class Nullable(_Field):
    """`child` or null, under the child's name."""

    def __init__(self, child: _Field) -> None:
        schema = _schema_of(child)
        super().__init__(child.name, schema.pop("description", None))
        self.schema["anyOf"] = [*schema.get("anyOf", [schema]), {"type": "null"}]


def tool_def_gen(
    name: str,
    description: str | None = None,
    properties: Iterable[_Field] = (),
    required: Iterable[str] | None = None,
) -> Json:
    """An OpenAI-format tool definition, for `Tool.tool_def` to return.

    With `required` left out, every parameter is required unless `main` gives it a default.
    """
    parameters = Object(_checked(name), None, properties, required).schema
    if required is None:
        del parameters["required"]
    described = {"description": _checked_description(name, description)} if description else {}
    return {"type": "function", "function": {"name": name, **described, "parameters": parameters}}


def structured_outputs_gen(
    name: str, properties: Iterable[_Field] = (), required: Iterable[str] | None = None
) -> Json:
    """An OpenAI-format output schema, for `json_mode` or `Agent.structured_outputs`."""
    schema = Object(_checked(name), None, properties, required).schema
    return {"type": "json_schema", "json_schema": {"name": name, "schema": schema}}


def _checked(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name):
        raise SchemaError(
            f"Providers refuse the name {name!r}. Use 1 to 64 ASCII letters, digits, "
            "underscores or hyphens."
        )
    return name


def _checked_description(name: str, description: Any) -> str:
    if not isinstance(description, str):
        raise SchemaError(
            f"The description of {name!r} must be text, not {description!r:.80}. Pass enums=, "
            "item= and properties= by name."
        )
    return description


def _is_gap(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or value != value


def _schema_of(field: _Field) -> Json:
    if not isinstance(field, _Field):
        raise SchemaError(f"A property must be a builder such as Str('name'), not {field!r}.")
    schema: Json = copy_json(field.schema)
    return schema


def _native(value: Any) -> Any:
    """The Python value of an enum member or a NumPy scalar."""
    return value.item() if hasattr(value, "item") else getattr(value, "value", value)
