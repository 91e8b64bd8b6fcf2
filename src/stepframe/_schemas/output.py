"""Structured output: the schema that was asked for, and reading an answer against it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, get_args

from stepframe._content.values import to_jsonable
from stepframe._schemas.coercion import coerce
from stepframe._schemas.pydantic_types import PydanticType, explain
from stepframe._schemas.validation import check_schema, problems, subschemas
from stepframe._types.errors import SchemaError
from stepframe._types.json import Json, copy_json, dumps, parse

_FENCED = re.compile(r"```\w*\s(.*)```", re.S)
_STRICT_KEYWORDS = {
    *("type", "description", "title", "enum", "const", "anyOf", "$defs", "$ref", "items"),
    *("properties", "required", "additionalProperties", "pattern", "format", "minItems"),
    *("maxItems", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_STRICT_FORMATS = {
    *("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
}


@dataclass
class Output:
    name: str = "output"
    schema: Json | None = None  # None: any JSON object
    type: PydanticType | None = None  # if there is one, it judges the answer

    def read(self, text: str) -> tuple[Any, Any]:
        """The answer as `Result.output` and as JSON values, or a `ValueError` that says why not."""
        text, schema = text.strip(), self.schema or {"type": "object"}
        if fenced := _FENCED.fullmatch(text):
            text = fenced[1]
        try:
            value = parse(text)
        except ValueError as error:
            if schema.get("type") != "boolean" and text not in schema.get("enum", ()):
                raise ValueError(f"it is not valid JSON ({error})") from None
            value = text  # such as True, or a choice without its quotes
        if self.type is None:
            value = coerce(value, schema, schema) if problems(value, schema) else value
            if problem := problems(value, schema):
                raise ValueError(problem)
            return value, copy_json(value)
        try:
            try:
                instance = self.type.validate(value)
            except ValueError:
                instance = self.type.validate(coerce(value, schema, schema))
        except ValueError as error:
            raise ValueError(explain(error)) from None
        return instance, self.type.dump(instance)

    @property
    def instruction(self) -> str:
        shape = (
            f"JSON that fits this schema: {dumps(self.schema)}" if self.schema else "a JSON object."
        )
        return f"Give your final answer with no other text, as {shape}"

    @cached_property
    def is_strict(self) -> bool:
        """Whether OpenAI's strict mode would accept the schema."""
        nodes = list(subschemas(self.schema))
        return (
            bool(self.schema and self.schema.get("type") == "object" and "anyOf" not in self.schema)
            and sum(len(node.get("enum", ())) for node, _ in nodes) <= 250
            and len(dumps(self.schema)) < 60_000
            and all(depth < 10 and _is_strict(node) for node, depth in nodes)
        )

    def response_format(self) -> Json:
        if self.schema is None:
            return {"type": "json_object"}
        schema = {"name": self.name, "schema": self.schema, "strict": self.is_strict}
        return {"type": "json_schema", "json_schema": schema}


def _is_strict(node: Json) -> bool:
    if node.get("type") == "object" and not (
        node.get("additionalProperties") is False
        and set(node.get("required", ())) == set(node.get("properties", ()))
    ):
        return False
    if "$ref" in node:
        return len(node) == 1
    typed = "anyOf" in node or ("type" in node and (node["type"] != "array" or "items" in node))
    return (
        typed and node.keys() <= _STRICT_KEYWORDS and node.get("format", "date") in _STRICT_FORMATS
    )


def checked_output(json_mode: Any) -> Output:
    if json_mode is None or json_mode in ({}, {"type": "json_object"}):
        return Output()
    if isinstance(json_mode, type) or type(json_mode).__module__.startswith(("typing", "types")):
        is_hashable = isinstance(json_mode, type) and not get_args(json_mode)
        return (_typed_output if is_hashable else _typed_output.__wrapped__)(json_mode)
    if not isinstance(json_mode, dict):
        raise TypeError(
            "json_mode must be True, a type such as a Pydantic model or list[str], or what "
            f"structured_outputs_gen returns, not {json_mode!r:.80}."
        )
    given = json_mode.get("json_schema", json_mode)
    schema = to_jsonable(given.get("schema", given))
    if not schema.keys() & {"type", "properties", "anyOf", "oneOf", "allOf", "$ref", "enum"}:
        raise TypeError("json_mode is not a schema. Build one with structured_outputs_gen(...).")
    check_schema(schema, "json_mode")
    return Output(given.get("name", "output"), schema)


@lru_cache(maxsize=128)
def _typed_output(hint: Any) -> Output:
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", getattr(hint, "__name__", "output"))[:64]
    try:
        kind = PydanticType(hint)
        return Output(name, kind.schema(), kind)
    except Exception as error:  # Pydantic's errors for a type share no base class
        raise SchemaError(f"Pydantic cannot describe {hint!r:.80}: {error!s:.200}") from None
