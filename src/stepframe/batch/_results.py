"""The results: plain lists while the batch runs, and typed columns at its end."""

from __future__ import annotations

from typing import Any

import pandas as pd

from stepframe._schemas.output import Output
from stepframe._types.json import Json, fix_surrogates
from stepframe.batch._row import Outcome

_DTYPES = {"string": "string", "integer": "Int64", "number": "Float64", "boolean": "boolean"}
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


class ResultTable:
    def __init__(self, index: pd.Index[Any], output: Output | None) -> None:
        self._index, self._is_text = index, output is None
        schema: Json = {"type": "string"} if output is None else output.schema or {"type": "object"}
        if output and output.type:  # aliases and computed fields, as `model_dump` gives them
            schema = output.type.schema("serialization")
        if root := schema.get("$ref"):  # a recursive model
            schema = schema.get("$defs", {}).get(root.rpartition("/")[2], schema)
        self._has_fields = schema.get("type") == "object" or "properties" in schema
        self._whole = "text" if output is None else "output"
        self._schemas = schema.get("properties", {}) if self._has_fields else {self._whole: schema}
        self._fields = {name: self._column() for name in self._schemas}
        self.status, self._error, self._usd = self._column(), self._column(), self._column(0.0)
        self.failures, self.is_priced = 0, True

    def _column(self, fill: Any = None) -> list[Any]:
        return [fill] * len(self._index)

    def add(self, at: int, outcome: Outcome) -> None:
        self.status[at], self._error[at] = outcome.status, outcome.error
        self.failures += outcome.status == "error"
        self.charge(at, outcome.usd)
        answer: Any = outcome.text if self._is_text else outcome.output
        for name, value in ((answer or {}) if self._has_fields else {self._whole: answer}).items():
            if name not in self._fields:
                self._fields[name] = self._column()
            self._fields[name][at] = value

    def charge(self, at: int, usd: float | None) -> None:
        self.is_priced &= usd is not None
        self._usd[at] = None if usd is None or self._usd[at] is None else self._usd[at] + usd

    def frame(self, why_not_reached: str) -> pd.DataFrame:
        pairs = zip(self.status, self._error, strict=True)
        own = {
            "status": _typed([status or "skipped" for status in self.status], {"type": "string"}),
            "error": _typed([e if s else why_not_reached for s, e in pairs], {"type": "string"}),
            "usd": _typed(self._usd, {"type": "number"}),
        }
        columns: dict[str, pd.Series[Any]] = {}
        for field, values in self._fields.items():
            name = field
            while name in own or (name != field and name in self._fields):
                name = f"output_{name}"
            columns[name] = _typed(values, self._schemas.get(field))
        frame = pd.DataFrame(columns | own, copy=False)
        frame.index = self._index
        return frame


def _typed(values: list[Any], schema: Any) -> pd.Series[Any]:
    """Typed by the schema, so that a column's type does not depend on which rows succeeded."""
    schema = schema if isinstance(schema, dict) else {}
    options = [node for node in schema.get("anyOf", [schema]) if isinstance(node, dict)]
    kinds = {kind for node in options for kind in _kinds(node, values)} - {"null"}
    formats = {node.get("format") for node in options if node.get("type") != "null"}
    kind = "number" if kinds == {"integer", "number"} else kinds.pop() if len(kinds) == 1 else ""
    if kind == "string":  # Arrow cannot hold a lone surrogate, which an error's text may
        values = [fix_surrogates(value) if type(value) is str else value for value in values]
    column = pd.Series(values, dtype=object)
    try:
        if formats in ({"date"}, {"date-time"}):
            is_utc = formats == {"date-time"}
            return pd.to_datetime(column, format="ISO8601", utc=is_utc).dt.as_unit("us")
        return pd.Series(values, dtype=_DTYPES.get(kind, object))
    except (ValueError, TypeError, OverflowError):  # such as an integer past 64 bits
        return column


def _kinds(node: Json, values: list[Any]) -> list[str]:
    if kind := node.get("type"):
        return [kind] if isinstance(kind, str) else list(kind)
    seen = {type(value) for value in node.get("enum", values) if value is not None}
    return [_JSON_TYPES.get(one, "object") for one in seen]
