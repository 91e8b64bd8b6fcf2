"""A chart's text and ticks."""

from __future__ import annotations

import math
import textwrap
from functools import partial
from typing import Any

from matplotlib import dates, ticker

from stepframe.analysis._chart_data import is_time

_UNITS = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1, ""))


def label(text: str, width: int = 60) -> str:
    """One line. A long one loses its middle, since names often differ only at the end."""
    line = " ".join(text.split())
    if len(line) > width:
        line = f"{line[: width * 2 // 3]}…{line[-(width // 3) :]}"
    return _literal(line)


def wrapped(text: str, width: int) -> str:
    return "\n".join(map(_literal, textwrap.wrap(text, width, max_lines=3, placeholder="…")))


def _literal(text: str) -> str:
    """Matplotlib reads what stands between two dollar signs as a formula."""
    return "".join(char for char in text if char.isprintable()).replace("$", r"\$")


def name_ticks(axis: Any, names: list[str], most: int, width: int = 36) -> None:
    step = math.ceil(len(names) / most)
    axis.set_ticks(range(0, len(names), step), [label(name, width) for name in names[::step]])


def format_axis(axis: Any, values: Any, grid: bool = False) -> None:
    if grid:
        axis.grid(True, color="0.9")
    if is_time(values):
        axis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=9))
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))
        return
    largest, is_whole = values.abs().max(), bool((values.dropna() % 1 == 0).all())
    axis.set_major_locator(
        ticker.MaxNLocator(8, steps=[1, 2, 5, 10], integer=is_whole, min_n_ticks=1)
    )
    if not 10_000 <= largest < 1e15:  # a year takes no separator
        axis.set_major_formatter(ticker.ScalarFormatter(useOffset=False))
        return
    axis.set_major_formatter(partial(_tick, *next(pair for pair in _UNITS if largest >= pair[0])))


def _tick(unit: float, suffix: str, value: float, position: int) -> str:
    return f"{value / unit:,.12g}{suffix}" if value else "0"
