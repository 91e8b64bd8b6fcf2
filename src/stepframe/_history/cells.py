"""The lists, dicts and tables that a frame has handed out, which can be edited with no signal."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from typing import Any

import pandas as pd

from stepframe._content.parts import Part, TablePart
from stepframe._content.values import SCALARS, json_text
from stepframe._history.history import ANY_SIZE, SMALL
from stepframe._history.rows import Row
from stepframe._types.json import strict_json


@dataclass(slots=True)
class Reading:
    value: Any  # kept, so that its id stays its own
    digest: int
    size: int
    is_new: bool = False  # no request has been sent since it was handed out


class HandedOut:
    """A value is known by its identity, so it is still watched once the frame has been dropped."""

    def __init__(self) -> None:
        self._readings: dict[int, Reading] = {}

    def add(self, rows: list[Row]) -> None:
        for row in rows:
            for value in _values(row):
                if id(value) not in self._readings:
                    reading = self._readings[id(value)] = _read(value)
                    reading.is_new = True

    def edited(self, rows: list[Row], size: int) -> tuple[list[int], dict[int, Reading]]:
        """The positions of the rows with an edit, and what to `accept` once they are taken in.

        A large value is also read the first time, since a guard may just have edited a result.
        """
        if size == ANY_SIZE:  # forget the values that no row has any more
            known = self._readings
            ids = (id(value) for row in rows for value in _values(row))
            self._readings = {key: known[key] for key in ids if key in known}
        changed = {}
        for key, old in self._readings.items():
            if old.size <= size or (old.is_new and size == SMALL):
                if (new := _read(old.value)).digest != old.digest:
                    changed[key] = new
                elif size in (SMALL, ANY_SIZE):
                    old.is_new = False
        numbered = enumerate(rows if changed else ())
        return [at for at, row in numbered if any(id(v) in changed for v in _values(row))], changed

    def accept(self, readings: dict[int, Reading]) -> None:
        self._readings |= readings


def _values(row: Row) -> list[Any]:
    if not (row.is_mutable or row.extra or row.response is not None):
        return []
    cells = (row.content, row.arguments, row.response, *(row.extra or {}).values())
    return [cell for cell in cells if type(cell) not in SCALARS and type(cell) is not bytes]


def _read(value: Any) -> Reading:
    if (plain := strict_json(value)) is not None:
        return Reading(value, hash(plain), len(plain))
    sizes = []

    def digest(part: Part) -> int:
        content = _content(part)
        # However small a table is, reading it is too slow to repeat for every request.
        sizes.append(len(content) + SMALL * isinstance(part, TablePart))
        return hash(content)

    try:
        text = json_text(value, digest)
    except Exception as error:  # rendering the row reports it, if the model needs this value
        text = type(error).__name__
    return Reading(value, hash(text), len(text) + sum(sizes))


def _content(part: Part) -> bytes | str:
    if not isinstance(part, TablePart):
        return part.fingerprint()
    table = part.value
    if isinstance(table, pd.DataFrame):  # by column, since reading a frame can rearrange it
        table = table.columns, table.index, table.attrs, [cells.array for _, cells in table.items()]
    try:
        return pickle.dumps(table)  # only ever hashed, and far quicker than any text
    except Exception:  # a cell of a class that cannot be pickled
        return part.fingerprint()
