"""Confidence sequences: intervals that hold at all sample sizes at once, and their verdicts."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln

type Verdict = Literal["helps", "hurts", "no_effect", "inconclusive"]

ERROR_RATE = 0.05
MIN_SEED_COUNT = 8  # the smallest sample whose median has a finite interval at ERROR_RATE
_PRIOR_PRECISION = 1.0  # of the Gaussian mixture over the standardized effect


class Interval(NamedTuple):
    """The ends of a confidence interval."""

    low: float
    high: float


_UNBOUNDED = Interval(-math.inf, math.inf)


def compute_mean_interval(values: np.ndarray) -> Interval:
    """Return the scale-invariant t confidence sequence for the mean of normal `values`.

    It contains the means at which the t likelihood ratio, mixed over a Gaussian effect size, is
    below 1 / `ERROR_RATE`. That ratio is a martingale, so Ville's inequality bounds the error.
    """
    count, precision = len(values), _PRIOR_PRECISION
    root = (ERROR_RATE**2 * precision / (count + precision)) ** (1 / count)
    ratio = (1 - root) * (count + precision) / count
    if ratio >= 1:
        return _UNBOUNDED
    mean, radius = float(values.mean()), float(values.std()) * math.sqrt(ratio / (1 - ratio))
    return Interval(mean - radius, mean + radius)


def compute_median_interval(values: np.ndarray) -> Interval:
    """Return the confidence sequence for the median of `values`, valid for any distribution.

    It inverts the sign test whose likelihood ratio is mixed over a uniform success probability.
    """
    count = len(values)
    below_count = np.arange(count // 2 + 1)
    log_ratio = count * math.log(2) + betaln(below_count + 1, count - below_count + 1)
    rank = int((log_ratio >= -math.log(ERROR_RATE)).sum())
    if rank == 0:
        return _UNBOUNDED
    ordered = np.sort(values)
    return Interval(float(ordered[rank - 1]), float(ordered[-rank]))


def compute_anytime_interval(values: ArrayLike) -> Interval | None:
    """Compute an interval that stays valid however the sample size was chosen.

    Args:
        values: Independent, identically distributed values, one for each seed.

    Returns:
        The smallest interval that contains both confidence sequences, so it covers the median of
        any distribution and the mean of a normal one. None with under `MIN_SEED_COUNT` values.
    """
    sample = np.asarray(values, float)
    if len(sample) < MIN_SEED_COUNT:
        return None
    lows, highs = zip(compute_mean_interval(sample), compute_median_interval(sample), strict=True)
    return Interval(min(lows), max(highs))


def decide_verdict(interval: Interval | None, threshold: float) -> Verdict:
    """Return on which side of ±`threshold` the whole `interval` of a gain lies."""
    if interval is None:
        return "inconclusive"
    if interval.low > threshold:
        return "helps"
    if interval.high < -threshold:
        return "hurts"
    if -threshold <= interval.low and interval.high <= threshold:
        return "no_effect"
    return "inconclusive"
