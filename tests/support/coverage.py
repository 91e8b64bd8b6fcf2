"""Simulated experiments whose true scores are known."""

import numpy as np

from stepframe.experiments._intervals import difference_interval, mean_interval


def passes(first, second, repeats):
    """Inputs differ in difficulty for both variants, so an input's repeats are correlated."""

    def draw(rng, size):
        chance = rng.beta(2 * first, 2 * (1 - first), size)
        chances = (chance, chance * second / first)
        return [rng.binomial(repeats, p) / repeats for p in chances]

    return draw, first, second, True


def grades(first, second):
    def draw(rng, size):
        return [rng.beta(5 * mean, 5 * (1 - mean), size) for mean in (first, second)]

    return draw, first, second, True


def ratings(first, second):
    def draw(rng, size):
        return [1.0 + rng.binomial(4, (mean - 1) / 4, size) for mean in (first, second)]

    return draw, first, second, False


def pairs(firsts, gaps):
    return [(first, first - gap) for first in firsts for gap in gaps]


MIDDLING = pairs((0.5, 0.6, 0.7, 0.8), (0, 0.05, 0.1, 0.2))
NEAR_ONE = pairs((0.9, 0.93, 0.95, 0.97, 0.99), (0, 0.03, 0.06, 0.1, 0.15))
CASES = {
    "pass or fail, 0.5 to 0.8": [passes(*pair, 1) for pair in MIDDLING],
    "pass or fail, 0.9 to 0.99": [passes(*pair, 1) for pair in NEAR_ONE],
    "5 repeats, 0.5 to 0.8": [passes(*pair, 5) for pair in MIDDLING],
    "5 repeats, 0.9 to 0.99": [passes(*pair, 5) for pair in NEAR_ONE],
    "grades from 0 to 1, 0.9 to 0.99": [grades(*pair) for pair in NEAR_ONE],
    "ratings from 1 to 5, 3 to 4.8": [ratings(*pair) for pair in pairs((3, 4, 4.5, 4.8), (0, 0.5))],
}


def coverage(case, inputs, trials, seed=0):
    """For each pair of true scores, how often the intervals hold the first, and the difference."""
    rng, found = np.random.default_rng(seed), []
    for draw, first, second, is_share in CASES[case]:
        scores, others = draw(rng, (trials, inputs))
        means = [mean_interval(one, is_share) for one in scores]
        diffs = [difference_interval(one, is_share) for one in others - scores]
        found.append([_holding(means, first), _holding(diffs, second - first)])
    return np.array(found)


def _holding(intervals, truth):
    return np.mean([low <= truth <= high for low, high in intervals])
