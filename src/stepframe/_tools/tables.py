"""Tables by handle, for the tools that take them."""

from __future__ import annotations

import re
from typing import Any

from stepframe._content.conversion import Kind, converted
from stepframe._history.history import History


def handles_in(history: History) -> dict[str, Any]:
    """Every table, and the whole of each text that was cut."""
    kept = dict(history.named_tables)
    for row in history.rows:
        if row.is_mutable and row.status != "cancelled":
            kept.update(row.rendered(history.limit).kept)
    return kept


def tables_in(history: History) -> dict[str, Any]:
    return {name: kept for name, kept in handles_in(history).items() if not isinstance(kept, str)}


def look_up(known: dict[str, Any], handle: str, kind: str) -> Any:
    if handle not in known:
        listed = ", ".join(list(known)[-50:]) or "none yet"
        raise ValueError(f"{handle!r:.80} is not a {kind} handle. The handles are: {listed}")
    return known[handle]


def with_tables(value: Any, schema: Any, history: History, kinds: list[Kind]) -> Any:
    """The value, with a copy of the table in place of each handle that the schema declares.

    The copy is of one of the `kinds`, or else a pandas DataFrame.
    """
    if not isinstance(schema, dict):
        return value
    if schema.get("x-table") and isinstance(value, str):
        return converted(look_up(tables_in(history), value, "table"), kinds)
    options = schema.get("anyOf", ())
    if isinstance(value, str) and any(
        o.get("type") == "string" and not o.get("x-table") for o in options
    ):
        options = (
            options if value in history.named_tables or re.fullmatch(r"table_\w{8}", value) else ()
        )
    for option in options:
        value = with_tables(value, option, history, kinds)
    if isinstance(value, dict):
        fields, rest = schema.get("properties", {}), schema.get("additionalProperties")
        return {
            key: with_tables(v, fields.get(key, rest), history, kinds) for key, v in value.items()
        }
    if isinstance(value, list):
        return [with_tables(item, schema.get("items"), history, kinds) for item in value]
    return value
