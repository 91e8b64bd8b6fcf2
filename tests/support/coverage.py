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


CASES = {
    "pass or fail, 0.6 and 0.5": passes(0.6, 0.5, 1),
    "pass or fail, 0.95 and 0.9": passes(0.95, 0.9, 1),
    "pass or fail, 0.99 and 0.97": passes(0.99, 0.97, 1),
    "5 repeats, 0.6 and 0.5": passes(0.6, 0.5, 5),
    "5 repeats, 0.95 and 0.9": passes(0.95, 0.9, 5),
    "grades from 0 to 1, 0.95 and 0.9": grades(0.95, 0.9),
    "ratings from 1 to 5, 4.5 and 4": ratings(4.5, 4.0),
}


def coverage(case, inputs, trials, seed=0):
    """How often the interval holds the first variant's true score, and the true difference."""
    draw, first, second, is_share = CASES[case]
    scores, others = draw(np.random.default_rng(seed), (trials, inputs))
    means = [mean_interval(one, is_share) for one in scores]
    diffs = [difference_interval(one, is_share) for one in others - scores]
    return (
        np.mean([low <= first <= high for low, high in means]),
        np.mean([low <= second - first <= high for low, high in diffs]),
    )
