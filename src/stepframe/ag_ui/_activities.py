"""Tables, images and citations, as the activity messages that a front end draws."""

from __future__ import annotations

from typing import Any

from ag_ui.core import ActivityMessage

from stepframe._content import frames
from stepframe._content.images import data_url
from stepframe._content.parts import ImagePart, Part, TablePart
from stepframe._content.values import to_jsonable
from stepframe._types.json import Json

KINDS = ["table", "image", "citations", "provider_tool"]
MAX_ROWS, MAX_COLUMNS = 1000, 100
_MAX_EXACT = 2**53 - 1  # JavaScript rounds an integer that is any larger


def of_result(call_id: str, value: Any) -> list[ActivityMessage]:
    """The tables and images in a result, however deep."""
    parts: list[Part] = []
    to_jsonable(value, parts.append)
    shown = (part for part in parts if isinstance(part, TablePart | ImagePart))
    found = []
    for number, part in enumerate(shown):
        kind = "table" if isinstance(part, TablePart) else "image"
        content = _table(part.value) if kind == "table" else {"url": data_url(part.value)}
        found.append(_activity(f"result-{call_id}-{number}", kind, toolCallId=call_id, **content))
    return found


def of_provider_call(reply: str, call: Json, is_guarded: bool) -> list[ActivityMessage]:
    """It is no tool call, which a client would answer. No guard has seen what is in it."""
    call_id = f"{reply}-{call['id']}"
    content = {"messageId": reply, "name": call["name"], "done": call["response"] is not None}
    if is_guarded:
        return [_activity(call_id, "provider_tool", **content)]
    content |= {"arguments": to_jsonable(call["arguments"] or {}), "response": call["response"]}
    return [_activity(call_id, "provider_tool", **content), *of_result(call_id, call["files"])]


def of_citations(reply: str, text: str, citations: list[Any]) -> ActivityMessage:
    def position(offset: int) -> int:  # JavaScript counts UTF-16 units
        return len(text[:offset].encode("utf-16-le")) // 2

    cited = [
        {
            **{"start": position(one["start"]), "end": position(one["end"])},
            **{"text": one["text"], "by": one["by"]},
            "sources": [{k: v for k, v in s.items() if k != "response"} for s in one["sources"]],
        }
        for one in citations
        if text[one["start"] : one["end"]] == one["text"]  # unless the row was edited
    ]
    return _activity(f"{reply}-citations", "citations", messageId=reply, citations=cited)


def _table(given: Any) -> Json:
    table = frames.collected(given)
    length, width = frames.length(table), len(frames.columns_of(table))
    part = frames.flat(frames.take(table, range(min(length, MAX_ROWS)), MAX_COLUMNS))
    rows = [list(map(_cell, row)) for row in part.itertuples(index=False, name=None)]
    return {"columns": list(part.columns), "rows": rows, "shape": [length, width]}


def _cell(given: Any) -> Any:
    value = to_jsonable(given)
    return str(value) if isinstance(value, int) and abs(value) > _MAX_EXACT else value


def _activity(message_id: str, kind: str, **content: Any) -> ActivityMessage:
    return ActivityMessage(id=message_id, activity_type=kind, content=content)
