"""The provider's own calls in the history: a list in the `response` of the reply's assistant row.

Nothing is sent from there. The provider gets its own blocks back, from `provider_data`, which also
holds a digest of that list. Once the list has been edited or dropped, the blocks are dropped too.
"""

from __future__ import annotations

from dataclasses import replace

from stepframe._content.values import json_text
from stepframe._history.rows import Row
from stepframe._types.json import Json, encode

_KEYS = {"id", "name", "arguments", "response", "files"}


def provider_calls(row: Row) -> list[Json]:
    if row.role != "assistant" or not isinstance(row.response, list):
        return []
    return [call for call in row.response if isinstance(call, dict) and call.keys() >= _KEYS]


def waiting_calls(rows: list[Row]) -> list[Json]:
    """Those of the last reply whose results may open the next."""
    last = next((row for row in reversed(rows) if row.role == "assistant"), None)
    return [call for call in provider_calls(last) if call["response"] is None] if last else []


def digest_of(calls: object) -> str:
    import hashlib

    return hashlib.sha256(encode(json_text(calls, lambda part: "file"))).hexdigest()[:16]


def outdated(rows: list[Row]) -> list[tuple[int, Row]]:
    """Each row whose blocks hold what an edit took out of the calls, as it is without them."""
    marked = {
        at: data for at, row in enumerate(rows) if "calls" in (data := row.provider_data or {})
    }
    own = {at: digest_of(rows[at].response) for at in marked if rows[at].role == "assistant"}
    present = set(own.values())  # a step's tool rows share the data of its assistant row
    return [
        (at, replace(rows[at], provider_data={"model": data.get("model")}))
        for at, data in marked.items()
        if str(data["calls"]) not in ({own[at]} if at in own else present)
    ]
