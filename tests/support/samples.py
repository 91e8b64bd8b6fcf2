"""Values and tables of every kind that the format has a tag for."""

import datetime as dt
from collections import Counter, OrderedDict
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

OSLO = ZoneInfo("Europe/Oslo")
DAYS = pd.date_range("2026-10-24", periods=3)
NOISE = np.random.default_rng(0).integers(0, 256, (4, 5, 3), dtype="uint8")

VALUES = {
    "json": {"a": [1, 2.5, None, True, "é\n\u2028\0"], "b": {}},
    "lone surrogate": ["\ud83d", {"\udc00": 1}],
    "big integer": [2**70, -(2**63) - 1],
    "not finite": [float("inf"), float("nan"), -0.0],
    "numbers": [1 + 2j, Decimal("1.10"), Fraction(1, 3)],
    "bytes": b"\xff\x00",
    "collections": [(1, (2,)), {3}, frozenset([4]), Counter("aab"), OrderedDict(b=1, a=2)],
    "keys": {1: "a", (2, 3): "b", None: "c", dt.date(2027, 1, 1): "d"},
    "looks like a tag": {"$": "bytes", "v": ["AA=="]},
    "times": [dt.date(2027, 1, 2), dt.time(3, 4), dt.timedelta(-1, 2), dt.datetime(2027, 1, 2)],
    "repeated hour": dt.datetime(2026, 10, 25, 2, 30, tzinfo=OSLO, fold=1),
    "uuid": UUID(int=7),
    "path": Path("a/b.txt"),
    "numpy scalars": [np.int8(3), np.float32(0.1), np.bool_(True), np.datetime64("2027-01-01")],
    "arrays": [np.arange(6, dtype="uint16").reshape(2, 3), np.array([[1, "a"]], dtype=object)],
    "pandas scalars": [
        *(pd.NA, pd.NaT, pd.Timedelta(5), pd.Period("2027Q1"), pd.Interval(0, 1)),
        pd.Timestamp("2027-01-01 00:00:00.000000001"),
        pd.Timestamp("2027-07-01", tz="Europe/Oslo"),
        pd.Timestamp("2027-07-01T00:00+05:30"),
    ],
}

TABLES = {
    "numpy types": pd.DataFrame(
        {"i": np.int8([1, 2, 3]), "f": [0.1, np.nan, np.inf], "b": True, "day": DAYS}
    ).assign(span=DAYS - DAYS[0]),
    "text": pd.DataFrame({"inferred": ["a", None, ""], "objects": pd.array(["x", None, "z"], "O")}),
    "nullable": pd.DataFrame(
        {
            dtype: pd.array([cell, None], dtype)
            for dtype, cell in [
                *[("Int64", 2**62 + 1), ("UInt64", 2**64 - 1), ("Float32", 0.1), ("boolean", True)],
                *[("string[python]", "nan"), ("string[pyarrow]", "None")],
            ]
        }
    ),
    "extension types": pd.DataFrame(
        {
            "category": pd.Categorical(["b", None, "a"], ["b", "a", "unused"], ordered=True),
            "bins": pd.cut([1, 5, 9], 2),
            "zoned": DAYS.tz_localize("Europe/Oslo"),
            "utc": DAYS.tz_localize("UTC"),
            "period": DAYS.to_period("M"),
            "sparse": pd.arrays.SparseArray([0, 0, 1]),
            "arrow": pd.array([[1], None, []], pd.ArrowDtype(pa.list_(pa.int32()))),
        }
    ),
    "mixed objects": pd.DataFrame({"cell": [1, "1", {"a": (1,)}, None, Decimal(2), [1]]}),
    "duplicate labels": pd.DataFrame([[1, "a", 2.0]] * 2, ["r", "r"], ["x", "x", 0]),
    "levels": pd.DataFrame(
        np.arange(4).reshape(2, 2),
        pd.MultiIndex.from_tuples([("a", 1), ("b", None)], names=["k", None]),
        pd.MultiIndex.from_product([["usd"], ["min", "max"]]),
    ),
    "time index": pd.DataFrame({"n": [1, 2, 3]}, DAYS.rename("day")),
    "no rows": pd.DataFrame({"n": pd.array([], "Int8"), "at": DAYS[:0].tz_localize("UTC")}),
    "no columns": pd.DataFrame(index=pd.RangeIndex(9, 3, -2, name="n")),
    "series": pd.Series([1.5, 2.5], pd.CategoricalIndex(["a", "b"]), name=("x", 1)),
}

IMAGES = {
    mode: Image.fromarray(NOISE).convert(mode)
    for mode in ("1", "L", "P", "RGB", "RGBA", "CMYK", "I", "F")
}
IMAGES["P"].info["transparency"] = 0
EVERYTHING = VALUES | TABLES | IMAGES


def assert_same(found, expected):
    assert type(found) is type(expected)
    strict = {"check_exact": True, "check_index_type": True}
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, check_column_type=True, **strict)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(found, expected, **strict)
    elif isinstance(expected, Image.Image):
        assert found == expected
    else:
        assert repr(found) == repr(expected)  # which shows the types inside, and NaN


def assert_same_history(found, expected):
    assert list(found.dtypes.items()) == list(expected.dtypes.items())
    assert found.shape == expected.shape
    for name in expected:
        for mine, theirs in zip(found[name], expected[name], strict=True):
            parts = isinstance(theirs, list) and name == "content"
            for pair in zip(mine, theirs, strict=True) if parts else [(mine, theirs)]:
                assert_same(*pair)
