"""A DataFrame or Series as the text that a model reads."""

from __future__ import annotations

from typing import Any

from stepframe._content.binary import text_of_bytes
from stepframe._content.images import is_instance
from stepframe._types.json import shorten

WHOLE_ROWS = 50
LARGE_ARRAY = 1000  # values
PREVIEW_ROWS = 5
PREVIEW_COLUMNS = 30
PREVIEW_CELL = 120
LISTED_COLUMNS = 100


def is_table(value: Any) -> bool:
    return is_instance(value, "pandas", "DataFrame") or is_instance(value, "pandas", "Series")


def is_array(value: Any) -> bool:
    return is_instance(value, "numpy", "ndarray")


def as_frame(table: Any) -> Any:
    if is_array(table):
        import pandas as pd

        return pd.DataFrame(table.reshape(len(table), -1) if table.ndim > 1 else table)
    return (
        table if table.ndim == 2 else table.to_frame("value" if table.name is None else table.name)
    )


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
    if is_array(table):
        return describe_array(table, handle), "", False
    frame = as_frame(table)
    rows, columns = frame.shape
    listed = zip(frame.columns[:LISTED_COLUMNS], frame.dtypes, strict=False)
    types = ", ".join(f"{_label(name)} ({dtype})" for name, dtype in listed)
    if columns > LISTED_COLUMNS:
        types += f", and {columns - LISTED_COLUMNS:,} more"
    head = f"Table {handle}: {rows:,} rows x {columns:,} columns\nColumns: {types}\n"
    if rows <= WHOLE_ROWS and rows * columns < limit:
        whole = as_csv(frame)
        if len(head) + len(whole) <= limit:
            return head, whole, True
    sample = frame.iloc[:PREVIEW_ROWS, :PREVIEW_COLUMNS]
    cut = f" and {PREVIEW_COLUMNS} columns" if columns > PREVIEW_COLUMNS else ""
    note = f"This is a preview: only the first {len(sample)} rows{cut}, with long cells cut."
    return f"{head}{note} The handle gives all of it.\n", as_csv(sample, PREVIEW_CELL), False


def is_numbered(index: Any) -> bool:
    """Whether the index only counts the rows, and so says nothing."""
    return bool(index.names == [None] and list(index) == list(range(len(index))))


def as_csv(frame: Any, cell_limit: int | None = None) -> str:
    index = frame.index
    flat = frame.set_axis([_label(name) for name in frame.columns], axis=1)
    for position, dtype in enumerate(flat.dtypes):
        if dtype.kind in "OSU":
            cells = flat.iloc[:, position].astype(object)
            if cell_limit or any(isinstance(cell, bytes | memoryview) for cell in cells):
                texts = cells.map(lambda cell: _cell(cell, cell_limit), na_action="ignore")
                flat.isetitem(position, texts)
    labels = ["index" if name is None else _label(name) for name in index.names]
    text: str = flat.to_csv(
        index=not is_numbered(index), index_label=labels, na_rep="<NA>", lineterminator="\n"
    )
    return text.rstrip("\n")


def _cell(value: Any, limit: int | None) -> str:
    text = text_of_bytes(bytes(value)) if isinstance(value, bytes | memoryview) else str(value)
    return shorten(text, limit) if limit else text


def _label(name: Any) -> str:
    parts = name if isinstance(name, tuple) else (name,)
    return " / ".join(str(part) for part in parts if part != "")
