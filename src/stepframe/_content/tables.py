"""A table as the text that a model reads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stepframe._content import frames
from stepframe._content.binary import text_of_bytes
from stepframe._content.profiles import profile, quoted
from stepframe._types.json import shorten

WHOLE_ROWS = 50
LARGE_ARRAY = 1000  # values
PREVIEW_ROWS = 5
PREVIEW_COLUMNS = 30
PREVIEW_CELL = 120
LISTED_COLUMNS = 100


def describe_array(array: Any, handle: str) -> str:
    import numpy as np

    facts = f"shape {array.shape}, dtype {array.dtype}"
    if array.dtype.kind in "biuf":
        finite = array[np.isfinite(array)]
        if finite.size:
            mean = finite.mean(dtype="float64")
            facts += f", min {finite.min()!s}, max {finite.max()!s}, mean {mean:.6g}"
        if missing := array.size - finite.size:
            facts += f", {missing:,} values that are NaN or infinite"
    first = ", ".join(shorten(str(value), PREVIEW_CELL) for value in array.flat[:10])
    return f"Array {handle}: {facts}. It begins: {first}, ... The handle gives all of it."


def describe(table: Any, handle: str, limit: int) -> tuple[str, str, bool]:
    """The table's heading, the rows to show as CSV, and whether that is all of it."""
    if frames.is_array(table):
        return describe_array(table, handle), "", False
    head = _heading(table, handle, quoted)
    note, rows = _shown_rows(table, limit - len(head), _readable)
    if note and len(head + (values := profile(table, PREVIEW_COLUMNS)) + note + rows) <= limit:
        head += values
    return head + note, rows, not note


def outline(table: Any, name: str) -> str:
    """Its columns and what they hold, as a query would find them, with none of its rows."""
    table = frames.flat(table)
    return (_heading(table, name, quoted) + profile(table, PREVIEW_COLUMNS)).rstrip("\n")


def identity(table: Any, limit: int) -> str:
    """What the handle of a message's table is made from. Saved conversations depend on it."""
    head = _heading(table, "", str)
    return head + "".join(_shown_rows(table, limit - len(head), lambda frame: frame))


def _heading(table: Any, handle: str, written: Callable[[str], str]) -> str:
    columns = frames.columns_of(table)
    types = ", ".join(f"{written(name)} ({dtype})" for name, dtype in columns[:LISTED_COLUMNS])
    if len(columns) > LISTED_COLUMNS:
        types += f", and {len(columns) - LISTED_COLUMNS:,} more"
    shape = f"{frames.length(table):,} rows x {len(columns):,} columns"
    return f"Table {handle}: {shape}\nColumns: {types}\n"


def _shown_rows(table: Any, room: int, prepared: Callable[[Any], Any]) -> tuple[str, str]:
    """A note, if they are only a preview, and the rows as CSV."""
    rows, columns = frames.length(table), len(frames.columns_of(table))
    if rows <= WHOLE_ROWS and rows * columns < room:
        if len(whole := _csv(prepared(frames.take(table, range(rows))))) <= room:
            return "", whole
    sample = prepared(frames.take(table, range(min(rows, PREVIEW_ROWS)), PREVIEW_COLUMNS))
    cut = f" and {PREVIEW_COLUMNS} columns" if columns > PREVIEW_COLUMNS else ""
    note = f"This is a preview: only the first {len(sample)} rows{cut}, with long cells cut."
    shown = _with_cells(sample, lambda cells: cells.astype(object), _short)
    return f"{note} The handle gives all of it.\n", _csv(shown)


def as_csv(frame: Any) -> str:
    return _csv(_readable(frame))


def _readable(frame: Any) -> Any:
    import pandas as pd

    # By iterating, since `astype` makes an Arrow list an array, which rounds and skips items.
    return _with_cells(frame, lambda cells: pd.Series(list(cells), cells.index, object), _text)


def _with_cells(frame: Any, as_objects: Callable[[Any], Any], text: Callable[[Any], str]) -> Any:
    frame = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OSU":
            cells = as_objects(frame.iloc[:, position])
            frame.isetitem(position, cells.map(text, na_action="ignore"))
    return frame


def _short(value: Any) -> str:
    return shorten(str(value), PREVIEW_CELL)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return str.__str__(value)  # a subclass may print as something else
    return text_of_bytes(bytes(value)) if isinstance(value, bytes | memoryview) else str(value)


def _csv(frame: Any) -> str:
    index = frame.index
    flat = frame.set_axis([frames.label(name) for name in frame.columns], axis=1)
    labels = ["index" if name is None else frames.label(name) for name in index.names]
    text: str = flat.to_csv(
        index=not frames.is_numbered(index), index_label=labels, na_rep="<NA>", lineterminator="\n"
    )
    return text.rstrip("\n")
