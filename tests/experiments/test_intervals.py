import numpy as np
import pytest
from support.coverage import CASES, coverage

from stepframe.experiments._intervals import difference_interval, mean_interval


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("inputs", "most"), [(20, 0.995), (500, 0.97)])
def test_intervals_cover_the_truth_about_95_times_in_100(case, inputs, most):
    covered = coverage(case, inputs, trials=250)
    assert (covered.mean(axis=0) >= 0.925).all() and (covered.mean(axis=0) <= most).all()
    assert covered.min() >= 0.85


def test_passes_get_wilsons_interval():
    passes = np.array([1.0] * 18 + [0.0] * 2)
    assert mean_interval(passes, is_share=True) == pytest.approx((0.6990, 0.9721), abs=1e-4)


@pytest.mark.parametrize(("count", "t"), [(2, 12.706), (6, 2.571), (20, 2.093), (121, 1.980)])
def test_other_scores_get_students(count, t):
    values = np.arange(count, dtype=float)
    low, high = mean_interval(values, is_share=False)
    assert (high - low) / 2 == pytest.approx(t * values.std(ddof=1) / count**0.5, rel=2e-3)


def test_a_tie_is_not_certain_and_one_input_has_no_interval():
    low, high = difference_interval(np.zeros(20), is_share=True)
    assert low < -0.1 and high > 0.1
    assert np.isnan(mean_interval(np.ones(1), is_share=True)).all()
