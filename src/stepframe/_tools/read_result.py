"""`read_result`: the built-in tool that gives a model the rest of a long result."""

from __future__ import annotations

import re
from itertools import islice
from typing import Any

from stepframe._content import frames
from stepframe._content.rendering import READER
from stepframe._content.tables import WHOLE_ROWS, as_csv
from stepframe._history.rows import Row
from stepframe._tools.context import ToolContext
from stepframe._tools.tables import handles_in, look_up
from stepframe._tools.tool import ToolSpec
from stepframe._types.json import Json
from stepframe.schema import Int, Object, Str

_NOTE_ROOM = 120


def with_reader(specs: list[ToolSpec], rows: list[Row], has_named: bool) -> list[ToolSpec]:
    """Add the reader once a result was cut or previewed, and for named tables without `sql`."""
    names = {spec.name for spec in specs}
    needed = (has_named and "sql" not in names) or any(
        row.cache.is_cut or row.cache.has_preview for row in rows if row.cache
    )
    return [*specs, READER_SPEC] if needed and READER not in names else specs


def _read(context: ToolContext, handle: str, offset: int = 0, search: str = "") -> str:
    history = context._history
    whole = look_up(handles_in(history), handle, "known")
    room = max(history.limit - _NOTE_ROOM, history.limit // 2)
    if not isinstance(whole, str):
        return _read_table(whole, int(offset), search, room)
    if not search:
        end = min(int(offset) + room, len(whole))
        return f"{whole[int(offset) : end]}\n[Characters {offset} to {end} of {len(whole)}.]"
    matches = re.compile(re.escape(search), re.IGNORECASE).finditer(whole, int(offset))
    reach = min(150, room // 4)
    hits = [
        f"At offset {match.start()}: {whole[max(match.start() - reach, 0) : match.end() + reach]}"
        for match in islice(matches, 20)
    ]
    if not hits:
        return "No match."
    return "\n".join(hits)[:room] + "\n[Search from a later offset for any more.]"


def _read_table(table: Any, offset: int, search: str, room: int) -> str:
    if search:
        frame = frames.as_frame(table)
        levels = 0 if frames.is_numbered(frame.index) else frame.index.nlevels
        labels = (frame.index.get_level_values(level).to_series() for level in range(levels))
        columns = (c.astype(str) for c in (*labels, *(column for _, column in frame.items())))
        hits = sum(
            c.str.contains(search, case=False, regex=False, na=False).to_numpy(int) for c in columns
        )
        table = frame[hits > 0]
    rows = frames.length(table)
    page = frames.take(table, range(min(offset, rows), min(offset + WHOLE_ROWS, rows)))
    while len(text := as_csv(page)) > room and len(page) > 1:
        page = page.iloc[: len(page) // 2]
    return f"{text}\n[Rows {offset} to {offset + len(page)} of {rows}.]"


_PARAMETERS: Json = Object(
    READER,
    properties=[
        Str("handle"),
        Int("offset", "The character, or the table row, to start from.", minimum=0),
        Str("search", "Return only the places that hold this text."),
    ],
    required=["handle"],
).schema
READER_SPEC = ToolSpec(
    READER,
    "Read or search the rest of a cut result or a table.",
    _PARAMETERS,
    implementation=_read,
    function=_read,
    context_parameter="context",
)
