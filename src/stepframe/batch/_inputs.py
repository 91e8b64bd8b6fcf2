"""The inputs as messages, each made only when it is needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import Any

import pandas as pd

from stepframe._content import frames


class Inputs:
    def __init__(self, given: Any, prompt: Callable[[Any], Any] | None) -> None:
        given = _as_pandas(frames.collected(given))
        if isinstance(given, str | bytes | Mapping | Set) or not isinstance(given, Iterable):
            raise TypeError(
                f"inputs must be a list, a Series or a DataFrame, not a {type(given).__name__}."
            )
        if not (prompt is None or callable(prompt)):
            raise TypeError('prompt must be a function, such as lambda row: row["body"].')
        if isinstance(given, pd.DataFrame) and prompt is None:
            raise TypeError(
                'A DataFrame needs a prompt, such as prompt=lambda row: row["body"], so that no '
                "column is sent unasked. Or pass a single column."
            )
        if isinstance(given, pd.DataFrame | pd.Series):
            self._items: Any = given.copy(deep=False)
            self.index = given.index
        else:
            self._items = list(given)
            self.index = pd.RangeIndex(len(self._items))
        self._prompt = prompt

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        """Each position and its item."""
        if not isinstance(self._items, pd.DataFrame):
            return enumerate(self._items)
        names = list(self._items.columns)
        return enumerate(
            {name: None if _is_na(cell) else cell for name, cell in zip(names, cells, strict=True)}
            for cells in self._items.itertuples(index=False, name=None)
        )

    def message(self, item: Any) -> Any:
        """The item's message, or `None` if the item or its message is missing or blank."""
        cells = item.values() if isinstance(self._items, pd.DataFrame) else [item]
        if all(map(_is_blank, cells)):
            return None
        message = self._prompt(item) if self._prompt else item
        return None if _is_blank(message) else message


def _as_pandas(given: Any) -> Any:
    """To iterate over another library's frame would give its columns, and not its rows."""
    if frames.library_of(given) in (None, "pandas"):
        return given
    frame = frames.as_frame(given)
    return frame if len(getattr(given, "shape", [0])) == 2 else frame.iloc[:, 0]


def _is_na(value: Any) -> bool:
    return pd.isna(value) is True  # of an array or a table it gives another


def _is_blank(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_blank, value))
    return not value.strip() if isinstance(value, str) else _is_na(value)
