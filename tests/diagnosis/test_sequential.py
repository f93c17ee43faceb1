"""The confidence sequences hold under optional stopping, and verdicts follow from them."""

import numpy as np
import pytest
from scipy import integrate, stats

from fastac.diagnosis.sequential import (
    ERROR_RATE,
    MIN_SEED_COUNT,
    Interval,
    compute_anytime_interval,
    compute_mean_interval,
    compute_median_interval,
    decide_verdict,
)


def measure_miss_rate(samples, target, compute_interval):
    """Return the fraction of sample paths whose interval excludes `target` at any length."""
    return np.mean(
        [
            any(
                not low <= target <= high
                for low, high in (compute_interval(path[:n]) for n in range(8, len(path) + 1, 2))
            )
            for path in samples
        ]
    )


def test_mean_interval_ends_where_the_mixture_likelihood_ratio_reaches_its_limit():
    values = np.random.default_rng(0).normal(3, 2, 10)
    count = len(values)
    for end in compute_mean_interval(values):
        t = np.sqrt(count) * (values.mean() - end) / values.std(ddof=1)
        mixture, _ = integrate.quad(
            lambda effect, t=t: (
                stats.norm.pdf(effect) * stats.nct.pdf(t, count - 1, effect * np.sqrt(count))
            ),
            -6,
            6,
        )
        assert mixture / stats.t.pdf(t, count - 1) == pytest.approx(1 / ERROR_RATE, rel=1e-5)


def test_interval_covers_a_normal_mean_at_every_look_unlike_a_t_interval():
    samples = np.random.default_rng(1).normal(5, 3, (300, 64))
    quantiles = stats.t.ppf(0.975, np.arange(65) - 1)

    def compute_t_interval(values):
        radius = quantiles[len(values)] * values.std(ddof=1) / np.sqrt(len(values))
        return values.mean() - radius, values.mean() + radius

    assert measure_miss_rate(samples, 5, compute_anytime_interval) <= ERROR_RATE
    assert measure_miss_rate(samples, 5, compute_t_interval) > 3 * ERROR_RATE


@pytest.mark.parametrize("distribution", [stats.lognorm(2), stats.cauchy(), stats.bernoulli(0.4)])
def test_median_interval_covers_any_distribution_at_every_look(distribution):
    samples = distribution.rvs((300, 48), random_state=2).astype(float)
    assert measure_miss_rate(samples, distribution.median(), compute_median_interval) <= ERROR_RATE


def test_interval_needs_the_minimum_seed_count_even_without_variance():
    assert compute_median_interval(np.ones(MIN_SEED_COUNT - 1)) == (-np.inf, np.inf)
    assert compute_anytime_interval(np.ones(MIN_SEED_COUNT - 1)) is None
    assert compute_anytime_interval(np.ones(MIN_SEED_COUNT)) == (1, 1)


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        (Interval(1.1, 5), "helps"),
        (Interval(-5, -1.1), "hurts"),
        (Interval(0.2, 0.9), "no_effect"),
        (Interval(0.5, 5), "inconclusive"),
        (Interval(-2, 0), "inconclusive"),
        (None, "inconclusive"),
    ],
)
def test_verdict_needs_the_entire_interval_on_one_side(interval, expected):
    assert decide_verdict(interval, 1.0) == expected
