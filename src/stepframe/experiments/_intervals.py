"""95% intervals. Each value is one input's mean, so that its repeats count as one cluster.

Scores between 0 and 1 pile up at the ends, where a sample's own variance is too small or zero. So
their intervals are Wilson's, scaled by the variance that was seen, and every variance includes a
little of the worst case. tests/benchmarks/evaluation.py measures how often they cover the truth.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

Z = 1.959964
_T = (12.7062, 4.3027, 3.1824, 2.7764)  # where the series below is not yet close


def _student(freedom: int) -> float:
    if freedom <= len(_T):
        return _T[freedom - 1]
    return Z + 2.37227 / freedom + 2.8225 / freedom**2 + 2.5558 / freedom**3


def mean_interval(values: NDArray[np.float64], is_share: bool) -> tuple[float, float]:
    """`is_share` says that no score can be below 0 or above 1."""
    if (n := len(values)) < 2:
        return math.nan, math.nan
    mean, squares = float(values.mean()), float(values.var()) * n
    if not is_share:
        return _around(mean, _student(n - 1) * math.sqrt(squares / (n - 1) / n))
    worst = mean * (1 - mean)  # the variance if every value were 0 or 1
    # The share of that variance that was seen, as if one more input had shown all of it.
    spread = (squares / worst + 1) / (n + 1) if worst > 1e-12 else 1.0
    k = spread * (Z + (1 - spread) * (_student(n - 1) - Z)) ** 2 / n
    low, high = _around((mean + k / 2) / (1 + k), math.sqrt(k * worst + k * k / 4) / (1 + k))
    return max(min(low, mean), 0.0), min(max(high, mean), 1.0)


def difference_interval(values: NDArray[np.float64], is_share: bool) -> tuple[float, float]:
    """The values are paired differences."""
    if (n := len(values)) < 2 or not is_share:
        return mean_interval(values, is_share=False)
    # As if one more input had differed: by the usual amount or, if none has, outright.
    extra = (float(values @ values) + 1) / (int(np.count_nonzero(values)) + 1)
    mean, variance = float(values.mean()), (float(values.var()) * n + extra) / n
    low, high = _around(mean, _student(n - 1) * math.sqrt(variance / n))
    return max(low, -1.0), min(high, 1.0)


def _around(centre: float, half: float) -> tuple[float, float]:
    return centre - half, centre + half
