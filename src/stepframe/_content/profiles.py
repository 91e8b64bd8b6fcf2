"""What each column of a large table holds, so that a model's first filter is right."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from stepframe._content import frames, parquet
from stepframe._types.json import dumps, shorten

SAMPLE_ROWS = 10_000
ALL_VALUES = 12  # a column with no more than these has them all listed
COMMON_VALUES = 5
VALUE_CHARS = 40
_ORDERED = {
    *("integer", "floating", "mixed-integer-float", "decimal", "period"),
    *("date", "datetime", "datetime64", "time", "timedelta", "timedelta64"),
}
_ISO_DATE = r"\d{4}-\d\d(-\d\d([ T][\d:.+Z-]+)?)?"


def quoted(name: str) -> str:
    return name if re.fullmatch(r"\w+", name) else dumps(name)


def profile(table: Any, columns: int) -> str:
    """A line for each of the first `columns` columns. The same table always gives the same text."""
    rows = frames.length(table)
    sample = frames.take(table, range(rows) if rows <= SAMPLE_ROWS else _sampled(table), columns)
    sample = frames.flat(sample) if frames.is_pandas_like(table) else sample
    lines = [
        f"- {quoted(str(name))}: {facts}\n"
        for name, column in sample.items()
        if rows and (facts := _facts(column))
    ]
    of = "" if len(sample) == rows else f" in a sample of {len(sample):,} rows"
    return f"Values{of}:\n{''.join(lines)}" if lines else ""


def _sampled(table: Any) -> list[int]:
    """Scattered, as a stride could fall in step with the data. Both ends count if it is sorted."""
    import numpy as np

    ranges = parquet.sampled_ranges(table) if isinstance(table, Path) else [range(len(table))]
    random, rows = np.random.RandomState(0), []  # its stream is the same in every NumPy
    for part in ranges:
        edges = np.linspace(part.start, part.stop, min(SAMPLE_ROWS // len(ranges), len(part)) + 1)
        whole: Any = edges.round().astype("int64")
        rows += random.randint(whole[:-1], whole[1:], dtype="int64").tolist()
    return [ranges[0][0], *rows[1:-1], ranges[-1][-1]]


def _facts(column: Any) -> str:
    present = column.dropna()
    facts = [_values(present) if len(present) else ""]
    if missing := len(column) - len(present):
        facts.append(f"{_share(missing, len(column))} missing")
    return "; ".join(filter(None, facts))


def _values(column: Any) -> str:
    from pandas.api.types import infer_dtype

    kind = infer_dtype(column)
    try:
        if kind in _ORDERED:
            return f"{_literal(column.min())} to {_literal(column.max())}"
        if kind not in ("string", "categorical", "boolean"):
            return ""
        counts = column.value_counts(sort=False)
    except (TypeError, ValueError, ArithmeticError):  # times with and without a zone, say
        return ""
    counts = counts[counts > 0].sort_values(ascending=False, kind="stable")
    if len(counts) > ALL_VALUES:
        if kind == "string" and all(re.fullmatch(_ISO_DATE, text) for text in counts.index):
            return f"{_literal(column.min())} to {_literal(column.max())}"
        if counts.iloc[0] * 100 < len(column) or counts.iloc[0] == 1:  # none is common
            return f"{len(counts):,} different values, such as {_literal(column.iloc[0])}"
    listed = counts if len(counts) <= ALL_VALUES else counts.iloc[:COMMON_VALUES]
    text = ", ".join(f"{_literal(value)} {_share(n, len(column))}" for value, n in listed.items())
    return f"{text}, and {len(counts) - len(listed):,} more" if len(listed) < len(counts) else text


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return repr(shorten(str(value), VALUE_CHARS))
    return shorten(str(value), VALUE_CHARS).removesuffix(" 00:00:00")


def _share(count: int, total: int) -> str:
    percent = round(100 * count / total)
    return "<1%" if not percent else ">99%" if percent == 100 and count < total else f"{percent}%"
