"""Structured output: the schema that was asked for, and reading an answer against it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from stepframe._logic.plain import plain
from stepframe._logic.signatures import tidy
from stepframe._logic.validation import problems, refuse_remote_refs, subschemas
from stepframe._values.jsontext import Json, dumps, mend, parse, shorten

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
    model: Any = None  # a Pydantic class

    def read(self, text: str) -> tuple[Any, Any]:
        """The answer as `Result.output` and as JSON values, or a `ValueError` that says why not."""
        text = text.strip()
        if fenced := _FENCED.fullmatch(text):
            text = fenced[1]
        try:
            value = parse(text)
        except ValueError as error:
            raise ValueError(f"it is not valid JSON ({error})") from None
        if problem := problems(value, self.schema or {"type": "object"}):
            raise ValueError(problem)
        if self.model is None:
            return value, parse(text)
        try:
            instance = self.model.model_validate_json(mend(text))
        except ValueError as error:
            raise ValueError(explain(error)) from None
        return instance, instance.model_dump(mode="json", by_alias=True)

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


def explain(error: Exception) -> str:
    """A Pydantic error without its links, or any other error's message."""
    if not hasattr(error, "errors"):
        return shorten(str(error), 2000)
    found = [(".".join(map(str, item["loc"])), item["msg"]) for item in error.errors()[:5]]
    return "; ".join(f"{path}: {message}" if path else message for path, message in found)


def checked_output(json_mode: Any) -> Output:
    if isinstance(json_mode, type) and hasattr(json_mode, "model_json_schema"):
        return _model_output(json_mode)
    if json_mode is None or json_mode in ({}, {"type": "json_object"}):
        return Output()
    if not isinstance(json_mode, dict):
        raise TypeError(
            "json_mode is True, a Pydantic model class, or what structured_outputs_gen returns; "
            f"got {json_mode!r:.80}."
        )
    given = json_mode.get("json_schema", json_mode)
    schema = plain(given.get("schema", given))
    if not schema.keys() & {"type", "properties", "anyOf", "oneOf", "allOf", "$ref", "enum"}:
        raise TypeError("json_mode is not a schema. Build one with structured_outputs_gen(...).")
    refuse_remote_refs(schema, "The output schema")
    return Output(given.get("name", "output"), schema)


@lru_cache(maxsize=128)
def _model_output(model: Any) -> Output:
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", model.__name__)[:64]
    return Output(name, tidy(model.model_json_schema()), model)
