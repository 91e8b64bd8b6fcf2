"""The columns that a chart shows, as numbers, times or text."""

from __future__ import annotations

import difflib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from stepframe._content import frames, parquet
from stepframe._content.profiles import quoted

MAX_GROUPS = 20
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
_TIMES = ("date", "datetime", "datetime64")
MISSING = "(missing)"


@dataclass
class Data:
    rows: pd.DataFrame  # with the columns x, y and perhaps color
    x_name: str
    y_name: str
    color_name: str
    order: list[str]  # of the categories in x, if they have one
    groups: list[str] = field(default_factory=list)  # the values of color, unless it is a scale
    notes: list[str] = field(default_factory=list)  # what the chart leaves out

    def categories(self) -> tuple[Any, list[str]]:
        """Each row's place among the values of x, and their names. Text keeps the table's order."""
        x = self.rows["x"]
        places, values = pd.factorize(x, sort=is_continuous(x))
        if self.order:
            values = pd.Index(self.order).intersection(values, sort=False)
            places = values.get_indexer(pd.Index(x))
        return places, _texts(pd.Series(values)).tolist()


def is_number(column: Any) -> bool:
    return bool(column.dtype.kind in "iuf")


def is_time(column: Any) -> bool:
    return bool(column.dtype.kind == "M")


def is_continuous(column: Any) -> bool:
    return is_number(column) or is_time(column)


def read_data(table: Any, kind: str, x: str, y: str | None, color: str | None) -> Data:
    if kind == "scatter" and not y:
        raise ValueError("A scatter needs y.")
    wanted = {"x": x, "y": None if kind == "hist" and y == x else y, "color": color}
    given = _columns(table, {role: name for role, name in wanted.items() if name})
    names = {role: str(column.name) for role, column in given.items()}
    rows = pd.DataFrame({role: _plain(column) for role, column in given.items()})
    if "y" in rows and not is_number(rows["y"]) and kind == "bar" and is_number(rows["x"]):
        rows = rows.rename(columns={"x": "y", "y": "x"})  # as for bars that lie on their side
        names["x"], names["y"], given["x"] = names["y"], names["x"], given["y"]
    if "y" in rows and not is_number(rows["y"]) and rows["y"].notna().any():
        raise ValueError(f"y must be a column of numbers, and {quoted(names['y'])} is not.")
    if "y" in rows and infer_dtype(given["y"]).startswith("timedelta"):
        names["y"] += " (hours)"
    if infer_dtype(given["x"]).startswith("timedelta"):
        names["x"] += " (hours)"
    is_ordered = getattr(given["x"].dtype, "ordered", False) and not is_continuous(rows["x"])
    order = [*map(str, given["x"].cat.categories), MISSING] if is_ordered else []
    data = Data(rows, names["x"], names.get("y", "Rows"), names.get("color", ""), order)
    _drop_gaps(data, kind)
    if color:
        _group(data, kind)
    keys = [role for role in ("x", "color") if role in rows]
    if "y" not in rows:
        counted = data.rows.assign(y=1).groupby(keys, sort=False, as_index=False)["y"].sum()
        data.rows = data.rows.assign(y=1) if kind == "hist" else pd.DataFrame(counted)
    elif kind in ("bar", "line") and data.rows.duplicated(keys).any():
        by = " and ".join(quoted(names[key]) for key in keys)
        raise ValueError(f"Several rows have the same {by}. Aggregate first, to one row for each.")
    return data


def _columns(table: Any, wanted: dict[str, str]) -> dict[str, Any]:
    table = parquet.loaded(table) if isinstance(table, Path) else frames.with_named_index(table)
    frame = frames.flat(table) if frames.is_pandas_like(table) else frames.as_narwhals(table)
    known = {str(name).lower(): name for name in frame.columns} | {n: n for n in frame.columns}
    if frames.is_pandas_like(table):
        known |= frames.renamed(table)
    found = {}
    for role, name in wanted.items():
        match = next((known[n] for n in (name, name.strip('"').lower()) if n in known), None)
        if match is None:
            near = difflib.get_close_matches(name[:100], list(frame.columns), 30, 0)
            listed = ", ".join(map(quoted, near))
            raise ValueError(f"The table has no column {name!r:.100}. Its columns are: {listed}")
        column = frame[match] if frames.is_pandas_like(frame) else frame[[match]].to_native()
        found[role] = frames.as_frame(column).iloc[:, 0]
    return found


def _plain(column: Any) -> Any:
    """Floats, local times with no zone, or text."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if isinstance(column.dtype, pd.ArrowDtype):
        column = column.astype(object)
    kind = infer_dtype(column.dropna())
    if kind.startswith("timedelta"):
        return pd.to_timedelta(column).dt.total_seconds() / 3600
    if kind in _NUMBERS:
        numbers = column.to_numpy(float, na_value=np.nan)
        return pd.Series(np.where(np.isfinite(numbers), numbers, np.nan))
    if (
        kind == "string"
        and column.dropna().str.fullmatch(r"\d{4}-\d\d(-\d\d([ T][\d:.]+)?)?").all()
    ):
        times = pd.to_datetime(column, format="ISO8601", errors="coerce")
        if times.count() == column.count() and column.dropna().str[5:7].le("12").all():
            return times
    if kind in _TIMES:
        return pd.to_datetime(column).dt.tz_localize(None)
    return column.astype(object).map(str, na_action="ignore").astype(object)


def _texts(column: Any) -> Any:
    """Times are written as briefly as tells them apart."""
    if is_time(column):
        times = column.dropna()
        is_day = (times == times.dt.normalize()).all()
        form = "%Y-%m" if is_day and (times.dt.day == 1).all() else "%Y-%m-%d"
        texts = column.dt.strftime(form if is_day else "%Y-%m-%d %H:%M:%S").str.removesuffix(":00")
    else:
        texts = column.map("{:.15g}".format if is_number(column) else str, na_action="ignore")
    return texts.astype(object).where(column.notna(), MISSING)


def _drop_gaps(data: Data, kind: str) -> None:
    rows = data.rows
    if not is_continuous(rows["x"]):
        rows["x"] = _texts(rows["x"])
    has_y = rows["y"].notna() if "y" in rows else True
    placed = rows["x"].notna()
    if not (drawn := int((placed & has_y).sum())):
        raise ValueError("The table has no values to draw.")
    if missing := len(rows) - drawn:
        data.notes.append(f"{missing:,} of {len(rows):,} rows lack a value.")
    data.rows = rows[placed if kind in ("bar", "line") else placed & has_y].copy()


def _group(data: Data, kind: str) -> None:
    color = data.rows["color"]
    count = color.nunique(dropna=False)
    if kind == "scatter" and is_number(color) and count > MAX_GROUPS // 2:
        return
    if count > MAX_GROUPS:
        raise ValueError(
            f"{quoted(data.color_name)} has {count:,} values, and color can tell {MAX_GROUPS} "
            "apart. Filter or group them first."
        )
    data.rows["color"] = texts = _texts(color)
    data.groups = list(texts.loc[color.sort_values().index].unique())
