"""The history as a DataFrame that users may edit.

The history is plain rows until someone asks for the frame. A frame that was handed out is kept
until it has been read back. After that, for as long as anyone else holds it, it is read back
before every change and grows in place.
"""

from __future__ import annotations

import weakref
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stepframe._content.values import snapshot
from stepframe._history.cells import HandedOut
from stepframe._history.history import History
from stepframe._history.provider_calls import outdated
from stepframe._history.rows import COLUMNS, Row, check_renderable, checked_row
from stepframe._types.errors import HistoryError

_NUMBERS = {
    **dict.fromkeys(("turn", "step", "prompt_tokens", "completion_tokens"), "Int64"),
    **dict.fromkeys(("usd", "seconds", "tool_usd"), "float64"),
}


class FrameView:
    def __init__(self, history: History) -> None:
        self._history = weakref.proxy(history)
        self._base = build_frame([], {})  # the frame as we last wrote or read it
        self._in_frame: list[Row] = []  # the rows in it
        self._handed: pd.DataFrame | None = None
        self._held: Any = lambda: None
        self._broken = False
        self._shown = self._base  # what the user's frame was last made from
        self._contents: list[Any] = []  # of the user's frame, when it was last found unedited
        self._cells = HandedOut()
        history.unseen = 0

    def get(self) -> pd.DataFrame:
        with suppress(HistoryError):  # the user needs the frame to correct it
            self.read_back()
        frame: pd.DataFrame | None = self._held()
        if frame is None:
            self._update_base()
            frame = self._base.copy()
            self._shown, self._contents = self._base, _contents(frame)
            self._held = weakref.ref(frame)
        self._handed = frame
        return frame

    def read_back(self) -> None:
        frame = self._held()
        if frame is None:
            return
        history, self._broken, self._handed = self._history, True, frame
        contents = _contents(frame)
        edited = [] if _same(contents, self._contents) else _edited_positions(frame, self._base)
        if edited is None or edited:
            rows = history._rows[: len(self._in_frame)]
            own = own_columns(frame, history.columns)
            if edited is None or len(rows) != len(frame):
                rows = self._reusing(read_frame(frame, own))
            else:
                for at, row in zip(edited, read_frame(frame.iloc[edited], own), strict=True):
                    rows[at] = row
            check_renderable(rows, history.limit)
            base = frame.copy()
            history.adopt(rows + history._rows[len(self._in_frame) :])
            history.columns, self._base, self._shown, self._in_frame = own, base, base, []
        self._broken, self._contents = False, contents
        self.refresh()
        # A holder may edit the frame and then drop it, so ours is kept for one more reading.
        self._handed = frame = None
        self._handed = self._held()

    def revive(self, history: History) -> None:
        """The cycle collector clears weak references before it calls `__del__`."""
        handed = self._handed
        self._history, self._held = weakref.proxy(history), lambda: handed

    def refresh(self) -> None:
        frame = self._held()
        if frame is None or self._broken:
            return
        attrs = frame.attrs
        try:
            self._update_base()
            self._show_in(frame, attrs)
        except BaseException:  # a frame that Ctrl-C left behind would be read as an edit
            self._show_in(frame, attrs)
            raise

    def _show_in(self, frame: pd.DataFrame, attrs: Any) -> None:
        if self._shown is not self._base:
            # pandas has no other public way to give an existing frame many rows at once.
            pd.DataFrame.__init__(frame, self._base.copy())  # type: ignore[call-arg]
            frame.attrs, self._handed, self._contents = attrs, frame, _contents(frame)
            self._shown = self._base

    def _update_base(self) -> None:
        history, base = self._history, self._base
        start = min(history.unseen, len(self._in_frame))
        if start == len(history._rows) == len(base):
            return
        rows = history._rows[start:]
        self._cells.add(rows)
        new = build_frame(rows, history.columns)
        if start:
            new = pd.concat([base.iloc[:start], new], ignore_index=True)
        if not base.index.equals(pd.RangeIndex(len(base))) and len(new) >= len(base):
            first = int(base.index.max()) + 1 if base.index.dtype.kind == "i" else len(base)
            new.index = base.index.append(pd.RangeIndex(first, first + len(new) - len(base)))
        self._base, history.unseen = new, len(history._rows)
        self._in_frame[start:] = rows

    def find_edits_inside_cells(self, size: int) -> None:
        history = self._history
        positions, readings = self._cells.edited(history._rows, size)
        for at in positions:
            again = replace(history._rows[at])
            check_renderable([again], history.limit)
            history.put(at, again)
            history.edited = True
        for at, row in outdated(history._rows) if positions else ():
            history.put(at, row)
        self._cells.accept(readings)
        self.refresh()

    def _reusing(self, rows: list[Row]) -> list[Row]:
        """Rows that only moved keep what was worked out for them."""
        known = {_identity(row): row for row in self._in_frame if row.cache}
        for row in rows:
            if old := known.get(_identity(row)):
                row.cache, row.twin = old.cache, old.twin
        return rows


def frame_of(history: History) -> pd.DataFrame:
    with history.lock:
        history.view = history.view or FrameView(history)
        return history.view.get()


def _identity(row: Row) -> tuple[int, ...]:
    return id(row.content), id(row.arguments), id(row.response)


def _contents(frame: pd.DataFrame) -> list[Any]:
    """The labels, then the bytes of the cells, in which an object stands for its address.

    pandas' public ways to these cost a Series for each column, and every access comes here.
    """
    contents: list[Any] = [frame.columns, frame.index]
    for block in frame._mgr.blocks:
        cells = block.values
        if not isinstance(cells, np.ndarray):
            is_count = cells.dtype == "Int64"
            cells = cells.to_numpy(np.int64, na_value=-(2**63)) if is_count else cells.tolist()
        kept = cells if isinstance(cells, list) else cells.tobytes()
        contents.append((block.mgr_locs.as_array.tobytes(), block.dtype, kept))
    return contents


def _same(now: list[Any], before: list[Any]) -> bool:
    if not before or now[0] is not before[0] or now[1] is not before[1]:
        return False
    try:
        return now[2:] == before[2:]
    except (TypeError, ValueError):  # a gap has become a value, and `pd.NA` has no truth
        return False


def _edited_positions(frame: pd.DataFrame, base: pd.DataFrame) -> list[int] | None:
    """The rows with a new cell, or `None` if the frame's shape or labels have changed."""
    if not (frame.columns.equals(base.columns) and frame.index.equals(base.index)):
        return None
    edited = np.zeros(len(base), bool)
    for (_, now), (_, before) in zip(frame.items(), base.items(), strict=True):
        if now.dtype != before.dtype:
            return None
        if now.dtype == object:  # by identity: cells such as tables have no plain equality
            pointers = [
                np.frombuffer(cells.to_numpy().tobytes(), np.intp) for cells in (now, before)
            ]
            edited |= pointers[0] != pointers[1]
        elif not now.equals(before):
            edited |= ~(now.eq(before).fillna(False) | (now.isna() & before.isna())).to_numpy(bool)
    return [int(at) for at in np.flatnonzero(edited)]


def build_frame(rows: list[Row], own: dict[Any, str]) -> pd.DataFrame:
    def column(cells: list[Any], dtype: str | None) -> Any:
        objects = pd.Series(np.fromiter(cells, object, len(cells)), dtype=object)
        if dtype in (None, "object"):
            return objects
        if any(cell is None for cell in cells):  # a gap needs a nullable type
            dtype = {"bool": "boolean", "int64": "Int64", "int32": "Int32"}.get(dtype or "", dtype)
        try:
            return pd.Series(cells, dtype=dtype)
        except (TypeError, ValueError):
            return objects

    columns = {
        name: column([getattr(row, name) for row in rows], _NUMBERS.get(name)) for name in COLUMNS
    }
    for name, dtype in own.items():
        columns[name] = column([(row.extra or {}).get(name) for row in rows], dtype)
    return pd.DataFrame(columns, copy=False)


def own_columns(frame: pd.DataFrame, known: dict[Any, str]) -> dict[Any, str]:
    """The user's columns. One that they had before `tool_usd` was ours stays theirs."""
    dtypes = {name: str(dtype) for name, dtype in frame.dtypes.items()}
    cells = np.ravel(frame["tool_usd"]) if "tool_usd" in dtypes else ()
    is_ours = "tool_usd" not in known and all(
        isinstance(x, float) or pd.isna(x) is True for x in cells
    )
    ours = [name for name in COLUMNS if name != "tool_usd" or is_ours]
    return {name: dtype for name, dtype in dtypes.items() if name not in ours}


def read_frame(frame: pd.DataFrame, own: dict[Any, str], copy: bool = False) -> list[Row]:
    if missing := [name for name in COLUMNS[:4] if name not in frame.columns]:
        raise HistoryError(
            f"The history has no column {missing[0]!r}. It needs the columns {COLUMNS[:4]}."
        )
    if not frame.columns.is_unique:
        twin = frame.columns[frame.columns.duplicated()][0]
        raise HistoryError(f"The history has two columns named {twin!r}. Rename or drop one.")
    columns: dict[Any, list[Any]] = {}
    for name, series in frame.items():
        cells = [
            None if gap else cell for cell, gap in zip(series.tolist(), series.isna(), strict=True)
        ]
        if name in _NUMBERS and name not in own:
            try:
                kind = int if _NUMBERS[name] == "Int64" else float
                cells = [None if cell is None else kind(cell) for cell in cells]
            except (TypeError, ValueError, OverflowError):
                raise HistoryError(
                    f"The column {name!r} must hold numbers. Keep other values under another name."
                ) from None
        columns[name] = snapshot(cells) if copy else cells
    rows = []
    for label, values in zip(frame.index, zip(*columns.values(), strict=True), strict=True):
        cells_by_name = dict(zip(columns, values, strict=True))
        ours: Any = {name: cells_by_name.pop(name) for name in columns if name not in own}
        rows.append(checked_row({**ours, "extra": cells_by_name or None}, f"Row {label!r}"))
    return rows
