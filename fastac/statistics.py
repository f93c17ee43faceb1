"""Summaries over seeds, which lie along the first axis.

Every table and figure takes its interval from here: the expanded percentile bootstrap with
`MIN_INTERVAL_SEEDS` seeds or more, and otherwise the seeds' range, which has no confidence level.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

Statistic = Callable[..., np.ndarray]  # takes `axis`
RESAMPLE_COUNT = 9999
DEFAULT_LEVEL = 0.95
MIN_INTERVAL_SEEDS = 40  # from the coverage study in bench/coverage.py
_CURVE_RESAMPLE_COUNT = 999  # the Monte Carlo error is below one pixel
_BATCH_VALUES = 2**22


class Summary(NamedTuple):
    """A statistic and the ends of its confidence interval, which are None for a single seed."""

    value: float
    low: float | None
    high: float | None

    @property
    def interval_kind(self) -> str | None:
        """What `low` and `high` are: "confidence", "range", or None if they are missing."""
        return None if self.low is None else "confidence"

    def zero_below(self, tolerance: float) -> Self:
        """Return a copy in which each number of magnitude at most `tolerance` is zero."""
        numbers: list[Any] = [0.0 if x is not None and abs(x) <= tolerance else x for x in self]
        return type(self)(*numbers)


class RangeSummary(Summary):
    """A statistic of too few seeds for a confidence interval: the ends are the seeds' range."""

    __slots__ = ()

    @property
    def interval_kind(self) -> str:
        return "range"


def interquartile_mean(values: ArrayLike, axis: int = 0) -> np.ndarray:
    """Compute the mean without the lowest and the highest quarter, each rounded down.

    Args:
        values: The values to average.
        axis: The axis to reduce.

    Returns:
        The interquartile mean (IQM) along `axis`.
    """
    from scipy.stats import trim_mean  # slow to import, and not needed for a sweep's table

    return trim_mean(values, 0.25, axis=axis)


STATISTICS: dict[str, Statistic] = {"mean": np.mean, "iqm": interquartile_mean}
STATISTIC_LABELS = {"mean": "Mean", "iqm": "IQM"}


def compute_bootstrap_interval(
    samples: tuple[np.ndarray, ...],
    statistic: Statistic,
    level: float = DEFAULT_LEVEL,
    paired: bool = False,
    resample_count: int = RESAMPLE_COUNT,
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the expanded percentile interval, with a fixed random seed.

    Plain percentiles are too narrow for few seeds: they amount to a normal quantile and a variance
    over n. So the level is raised to match Student's quantile and a variance over n - 1.
    """
    from scipy.special import ndtr, stdtrit
    from scipy.stats import bootstrap

    count = min(map(len, samples))
    quantile = np.sqrt(count / (count - 1)) * stdtrit(count - 1, (1 + level) / 2)
    return bootstrap(
        samples,
        statistic,
        n_resamples=resample_count,
        batch=max(1, _BATCH_VALUES // sum(sample.size for sample in samples)),
        vectorized=True,
        paired=paired,
        confidence_level=min(2 * ndtr(quantile) - 1, 1 - 1e-9),
        method="percentile",
        rng=0,
    ).confidence_interval


def summarize(
    values: ArrayLike, statistic: Statistic = np.mean, level: float = DEFAULT_LEVEL
) -> Summary:
    """Compute a statistic over seeds, with its interval.

    Args:
        values: One value for each seed.
        statistic: A function of an array and `axis`.
        level: The confidence level.

    Returns:
        The statistic with its bootstrap interval, or with the range of `values` if there are fewer
        than `MIN_INTERVAL_SEEDS`. A single value has neither.
    """
    sample = np.asarray(values, float)
    value = float(statistic(sample, axis=0))
    if len(sample) < 2:
        return Summary(value, None, None)
    if len(sample) < MIN_INTERVAL_SEEDS:
        return RangeSummary(value, float(sample.min()), float(sample.max()))
    return Summary(value, *map(float, compute_bootstrap_interval((sample,), statistic, level)))


def difference(
    values: ArrayLike,
    baseline: ArrayLike,
    statistic: Statistic = np.mean,
    level: float = DEFAULT_LEVEL,
    paired: bool = False,
) -> Summary:
    """Compute `statistic` of `values` minus that of `baseline`, with its interval.

    Args:
        values: One value for each seed.
        baseline: One value for each of the baseline's seeds.
        statistic: A function of an array and `axis`.
        level: The confidence level.
        paired: Whether equal indices belong to the same seed, and are resampled together.

    Returns:
        The difference with its bootstrap interval. If either side has fewer than
        `MIN_INTERVAL_SEEDS`, the ends are the range of the differences between paired seeds, or
        between any two seeds if they are not paired. A single seed gives neither.
    """

    def subtract_statistics(first: np.ndarray, second: np.ndarray, axis: int) -> np.ndarray:
        return statistic(first, axis=axis) - statistic(second, axis=axis)

    first, second = np.asarray(values, float), np.asarray(baseline, float)
    value, seed_count = float(subtract_statistics(first, second, 0)), min(len(first), len(second))
    if seed_count < 2:
        return Summary(value, None, None)
    if seed_count < MIN_INTERVAL_SEEDS:
        differences = first - second if paired else np.subtract.outer(first, second)
        return RangeSummary(value, float(differences.min()), float(differences.max()))
    ends = compute_bootstrap_interval((first, second), subtract_statistics, level, paired)
    return Summary(value, *map(float, ends))


def passes_t_test(values: ArrayLike, baseline: ArrayLike, level: float, paired: bool) -> bool:
    """Whether Student's two-sided test at `level` finds that the means differ.

    A range alone does not show that: under equal means, that of two paired seeds excludes zero
    half of the time. Unpaired samples get the degrees of freedom of the smaller one.
    """
    from scipy.special import stdtrit

    first, second = np.asarray(values, float), np.asarray(baseline, float)
    samples = [first - second] if paired else [first, second]
    variance = sum(sample.var(ddof=1) / len(sample) for sample in samples)
    quantile = stdtrit(min(map(len, samples)) - 1, (1 + level) / 2)
    return bool(abs(first.mean() - second.mean()) > quantile * np.sqrt(variance))


def compute_band(curves: np.ndarray, statistic: Statistic) -> tuple[np.ndarray, np.ndarray]:
    """Compute the ends that `summarize` gives, at each point of curves[seed, point].

    The last point has as many resamples as a table, so that the two agree exactly.
    """
    if len(curves) < MIN_INTERVAL_SEEDS:
        return curves.min(axis=0), curves.max(axis=0)
    low, high = compute_bootstrap_interval(
        (curves,), statistic, resample_count=_CURVE_RESAMPLE_COUNT
    )
    _, low[-1], high[-1] = summarize(curves[:, -1], statistic)
    return low, high


def median_time(times: ArrayLike, level: float = DEFAULT_LEVEL) -> Summary:
    """Compute the time by which half the seeds have reached a target.

    Args:
        times: One time for each seed; infinite for a seed that never reaches the target.
        level: The confidence level.

    Returns:
        The median with an interval between two order statistics, which is valid for any
        distribution and for infinite times. With too few seeds for that (six at 95%), the ends are
        the range of `times`. A single seed has neither.
    """
    from scipy.stats import binom

    ordered = np.sort(np.asarray(times, float)).tolist()
    median = ordered[(len(ordered) - 1) // 2]
    if len(ordered) < 2:
        return Summary(median, None, None)
    if rank := int(binom.ppf((1 - level) / 2, len(ordered), 0.5)):
        return Summary(median, ordered[rank - 1], ordered[-rank])
    return RangeSummary(median, ordered[0], ordered[-1])


def get_interval_kind(seed_count: int) -> str | None:
    """Return the `interval_kind` that `summarize` gives for `seed_count` seeds."""
    if seed_count < 2:
        return None
    return "range" if seed_count < MIN_INTERVAL_SEEDS else "confidence"


def describe_intervals(kinds: Iterable[str | None], level: float = DEFAULT_LEVEL) -> str:
    """Name the intervals of a legend or a column, given the `interval_kind` of each."""
    present = set(kinds)
    if "confidence" not in present:
        return "range"
    return f"{100 * level:g}% interval" + (" or range" if "range" in present else "")


def format_intervals(
    summaries: Iterable[Summary | None],
    level: float = DEFAULT_LEVEL,
    format_value: Callable[[float], str] = "{:.5g}".format,
) -> tuple[str, list[str]]:
    """Format the intervals of a table's column.

    Returns:
        The header and the cells. Where confidence intervals and ranges share a column, each range
        is marked as one.
    """
    rows = [summary or Summary(np.nan, None, None) for summary in summaries]
    kinds = [row.interval_kind for row in rows]
    cells = []
    for row in rows:
        if row.low is None or row.high is None or row.low == np.inf:
            cells.append("-")
            continue
        mark = " (range)" if row.interval_kind == "range" and "confidence" in kinds else ""
        cells.append(f"{format_value(row.low)} to {format_value(row.high)}{mark}")
    header = describe_intervals(kinds, level)
    return "range of seeds" if header == "range" else header, cells
