"""The `chart` tool: a Matplotlib figure from a table's columns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.figure import Figure

from stepframe._tools.context import ToolContext
from stepframe._tools.tables import look_up
from stepframe.analysis._chart_data import Data, is_continuous, is_time, read_data
from stepframe.analysis._chart_labels import format_axis, label, name_ticks, wrapped

MAX_BARS = 40
MAX_POINTS = 20_000
MAX_BINS = 60
_UPRIGHT_CHARS = 75  # of tick labels that fit side by side
_UPRIGHT_FIGURES = 12  # bars that have room for their values


def chart(
    context: ToolContext,
    table: str,
    kind: Literal["bar", "line", "scatter", "hist"],
    x: str,
    y: str | None = None,
    color: str | None = None,
    title: str | None = None,
) -> Figure:
    """Draw a chart of a table. For a bar or a line, aggregate first to one row for each x.

    Args:
        table: A table's name or handle.
        x: The column of categories or of positions, or the one that a hist counts.
        y: The column of numbers. Without it, rows are counted.
        color: A column that splits the rows into series.
    """
    data = read_data(look_up(dict(context.tables), table, "table"), kind, x, y, color)
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=label(data.x_name), ylabel=label(data.y_name), axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    marks = _KINDS[kind](axes, data)
    if data.groups:
        names = [label(name, 30) for name in data.groups]
        legend = figure.legend(marks, names, loc="outside right center", frameon=False)
        legend.set_title(label(data.color_name, 30))
    usual = (
        f"Distribution of {data.x_name}" if kind == "hist" else f"{data.y_name} by {data.x_name}"
    )
    figure.suptitle(wrapped(title or usual, 70), x=0.01, ha="left", fontweight="bold")
    if data.notes:
        axes.set_title(wrapped(" ".join(data.notes), 90), loc="left", size=9, color="0.35")
    return figure


def _series(data: Data) -> list[tuple[pd.DataFrame, Any]]:
    """Each group's rows and colour."""
    paired: Any = matplotlib.colormaps["tab20"]
    colours = [*paired.colors[::2], *paired.colors[1::2]]
    groups = [data.rows[data.rows["color"] == name] for name in data.groups] or [data.rows]
    return list(zip(groups, colours, strict=False))


def _places(values: Any) -> Any:
    return dates.date2num(values.to_numpy()) if is_time(values) else values.to_numpy(float)


def _bar(axes: Any, data: Data) -> list[Any]:
    rows = data.rows
    is_axis = is_continuous(rows["x"]) and rows["x"].nunique() > MAX_BARS // 2
    if is_axis and rows["x"].nunique() > 25 * MAX_BARS:
        raise ValueError(f"{data.x_name} has too many values for bars. Use a line or a hist.")
    if is_axis:
        rows["at"] = _places(rows["x"])
        room, is_upright = np.diff(np.unique(rows["at"])).min(), True
        format_axis(axes.xaxis, rows["x"])
    else:
        if (count := rows["x"].nunique()) > MAX_BARS:
            largest = rows["y"].abs().groupby(rows["x"]).sum().nlargest(MAX_BARS).index
            data.rows = rows = rows[rows["x"].isin(largest)].copy()
            data.order = data.order or ([] if is_continuous(rows["x"]) else list(largest))
            data.notes.append(f"Only the largest {MAX_BARS} of {count:,} are shown.")
        rows["at"], names = data.categories()
        figures = map(_figure, rows["y"]) if len(rows) <= _UPRIGHT_FIGURES else ()
        needed = (
            (max(map(len, names)) + 2) * len(names),
            max(map(len, figures), default=0) * len(rows),
        )
        room, is_upright = 1, max(needed) <= _UPRIGHT_CHARS
        name_ticks(axes.xaxis if is_upright else axes.yaxis, names, MAX_BARS)
    series = _series(data)
    if not is_upright:
        axes.set(
            xlabel=label(data.y_name), ylabel=label(data.x_name), ylim=(len(names) - 0.4, -0.6)
        )
        axes.figure.set_figheight(np.clip(1.3 + len(names) * (0.17 + 0.06 * len(series)), 4.5, 14))
    marks, width = [], 0.8 * room / len(series)
    for number, (group, colour) in enumerate(series):
        places = group["at"] + (number - (len(series) - 1) / 2) * width
        marks.append(
            (axes.bar if is_upright else axes.barh)(places, group["y"], width, color=colour)
        )
        if len(rows) <= (_UPRIGHT_FIGURES if is_upright else MAX_BARS):
            axes.bar_label(marks[-1], [_figure(y) for y in group["y"]], padding=2, size=8)
    axes.margins(**{"y" if is_upright else "x": 0.12})
    format_axis(axes.yaxis if is_upright else axes.xaxis, rows["y"], grid=True)
    return marks


def _figure(value: float) -> str:
    if np.isnan(value):
        return ""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _place_x(axes: Any, data: Data) -> None:
    if is_continuous(data.rows["x"]):
        data.rows["at"] = _places(data.rows["x"])
        format_axis(axes.xaxis, data.rows["x"])
    else:
        data.rows["at"], names = data.categories()
        name_ticks(axes.xaxis, names, 24, 20)
        if (max(map(len, names)) + 2) * min(len(names), 24) > _UPRIGHT_CHARS:
            for text in axes.get_xticklabels():
                text.set(rotation=40, ha="right", rotation_mode="anchor")
    format_axis(axes.yaxis, data.rows["y"], grid=True)


def _line(axes: Any, data: Data) -> list[Any]:
    _place_x(axes, data)
    marks = []
    for group, colour in _series(data):
        group = group.sort_values("at")
        known = group["y"].notna()
        alone = known & ~known.shift(1, fill_value=False) & ~known.shift(-1, fill_value=False)
        dotted = known if len(group) <= 40 else alone  # no line reaches a point between two gaps
        marks += axes.plot(
            group["at"], group["y"], "o-", color=colour, ms=4, markevery=dotted.to_numpy()
        )
    return marks


def _scatter(axes: Any, data: Data) -> list[Any]:
    if (count := len(data.rows)) > MAX_POINTS:
        data.rows = data.rows.sample(MAX_POINTS, random_state=0).sort_index()
        data.notes.append(f"A sample of {MAX_POINTS:,} of the {count:,} rows is shown.")
    _place_x(axes, data)
    rows = data.rows
    style = {"s": 24 if count < 500 else 7, "alpha": 0.85 if count < 500 else 0.5, "linewidths": 0}
    if data.color_name and not data.groups:
        points = axes.scatter(rows["at"], rows["y"], c=rows["color"], **style)
        axes.figure.colorbar(points, label=label(data.color_name))
        return []
    return [axes.scatter(g["at"], g["y"], color=colour, **style) for g, colour in _series(data)]


def _hist(axes: Any, data: Data) -> list[Any]:
    rows = data.rows
    if not is_continuous(rows["x"]):
        raise ValueError(
            f"A hist needs numbers or dates, and {data.x_name} has neither. Use a bar."
        )
    rows["at"] = places = _places(rows["x"])
    bins: Any = int(np.clip(np.sqrt(len(places)), 5, MAX_BINS))
    if (places == places.round()).all() and np.abs(places).max() < 2**50:
        # Each bin takes as many whole numbers, or the chart would have false teeth.
        span = np.ptp(places) + 1
        step = 1 if span <= MAX_BINS else np.ceil(span / bins)
        bins = np.arange(places.min() - 0.5, places.max() + step, step)
    edges, marks = np.histogram_bin_edges(places, bins), []
    for group, colour in _series(data):
        counts = np.histogram(group["at"], edges, weights=group["y"])[0]
        marks.append(axes.stairs(counts, edges, color=colour, fill=not data.groups, linewidth=1.5))
    format_axis(axes.xaxis, rows["x"])
    format_axis(axes.yaxis, pd.Series(counts), grid=True)
    return marks


_KINDS: dict[str, Callable[[Any, Data], list[Any]]] = {
    "bar": _bar,
    "line": _line,
    "scatter": _scatter,
    "hist": _hist,
}
