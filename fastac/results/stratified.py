"""Statistics of scores over several models, with seeds resampled within each model.

The definitions are those of rliable (Agarwal et al., 2021). A *stratum* is one model's scores, with
one entry for each seed along `axis`.

A seed draws the same random numbers on every model, so its scores on variants of one model are
correlated. `clusters` has a number for each model, and equal numbers resample their seeds together.
"""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from fastac.statistics import (
    MIN_INTERVAL_SEEDS,
    RESAMPLE_COUNT,
    RangeSummary,
    Statistic,
    Summary,
    compute_bootstrap_interval,
    interquartile_mean,
)

_PROFILE_RESAMPLE_COUNT = 999
_PERMUTATION_BATCH = 1000


def compute_iqm(*strata: np.ndarray, axis: int = 0) -> np.ndarray:
    """Compute the interquartile mean of all runs of all models."""
    return interquartile_mean(np.concatenate(strata, axis), axis)


def compute_mean(*strata: np.ndarray, axis: int = 0) -> np.ndarray:
    """Compute the mean of the models' mean scores."""
    return np.mean([stratum.mean(axis) for stratum in strata], axis=0)


def compute_median(*strata: np.ndarray, axis: int = 0) -> np.ndarray:
    """Compute the median of the models' mean scores."""
    return np.median([stratum.mean(axis) for stratum in strata], axis=0)


def compute_optimality_gap(*strata: np.ndarray, axis: int = 0) -> np.ndarray:
    """Compute the mean amount by which a run's score is below 1."""
    return compute_mean(*(np.maximum(1 - stratum, 0) for stratum in strata), axis=axis)


def compute_improvement_probability(*strata: np.ndarray, axis: int = 0) -> np.ndarray:
    """Compute P(X > Y) + P(X = Y) / 2 for each model, averaged over the models.

    The first half of `strata` is X, and the second half is Y on the same models.
    """
    probabilities = []
    for first, second in zip(strata[: len(strata) // 2], strata[len(strata) // 2 :], strict=True):
        ranks = np.moveaxis(rankdata(np.concatenate([first, second], axis), axis=axis), axis, -1)
        first_ranks = ranks[..., : first.shape[axis]]
        probabilities.append(_convert_ranks_to_probability(first_ranks, second.shape[axis]))
    return np.mean(probabilities, axis=0)


def summarize_strata(
    strata: Sequence[np.ndarray], clusters: Sequence[int], statistic: Statistic, level: float
) -> Summary:
    """Compute a monotone `statistic` of `strata`, with its stratified bootstrap interval.

    If a model has fewer than `MIN_INTERVAL_SEEDS`, the ends are instead the values with every model
    at its worst seed and at its best seed.
    """
    extremes = _fill_strata(strata, np.min), _fill_strata(strata, np.max)
    return _summarize(strata, clusters, statistic, level, extremes)


def summarize_contrast(
    strata: Sequence[np.ndarray],
    baseline: Sequence[np.ndarray],
    clusters: Sequence[int],
    statistic: Statistic,
    level: float,
) -> Summary:
    """Summarize a `statistic` that rises with `strata` and falls with `baseline`.

    The interval is as in `summarize_strata`, with the two sides resampled independently.
    """
    extremes = (
        _fill_strata(strata, np.min) + _fill_strata(baseline, np.max),
        _fill_strata(strata, np.max) + _fill_strata(baseline, np.min),
    )
    baseline_clusters = [cluster + max(clusters) + 1 for cluster in clusters]
    return _summarize(
        [*strata, *baseline], [*clusters, *baseline_clusters], statistic, level, extremes
    )


def subtract_iqms(*strata: np.ndarray, axis: int = 0) -> np.ndarray:
    """Compute the IQM of the first half of `strata` minus that of the second half."""
    middle = len(strata) // 2
    return compute_iqm(*strata[:middle], axis=axis) - compute_iqm(*strata[middle:], axis=axis)


def compute_profile(
    strata: Sequence[np.ndarray], clusters: Sequence[int], thresholds: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compute the fraction of runs whose score exceeds each threshold, and its pointwise band."""
    exceeds = [(stratum[:, None] > thresholds).astype(float) for stratum in strata]
    fractions = compute_mean(*exceeds)
    if min(map(len, strata)) < MIN_INTERVAL_SEEDS:
        return fractions, np.min(exceeds, axis=1).mean(axis=0), np.max(exceeds, axis=1).mean(axis=0)
    totals = dict.fromkeys(clusters, np.zeros_like(exceeds[0]))
    for cluster, indicators in zip(clusters, exceeds, strict=True):
        totals[cluster] = totals[cluster] + indicators * len(totals) / len(strata)
    low, high = compute_bootstrap_interval(
        tuple(totals.values()), compute_mean, level, resample_count=_PROFILE_RESAMPLE_COUNT
    )
    return fractions, low, high


def compute_improvement_p_value(
    strata: Sequence[np.ndarray],
    baseline: Sequence[np.ndarray],
    clusters: Sequence[int],
    is_paired: Sequence[bool],
    permutation_count: int = RESAMPLE_COUNT,
) -> float:
    """Test whether two methods' scores have the same distribution on every model.

    This two-sided permutation test of the probability of improvement is valid for any number of
    seeds. On a model that `is_paired`, only the two runs of the same seed are exchanged.
    """
    permuted = np.zeros(permutation_count)
    for first, second, cluster, has_pairs in zip(
        strata, baseline, clusters, is_paired, strict=True
    ):
        rng = np.random.default_rng(cluster)  # the same exchanges on all models of a cluster
        ranks, count = rankdata(np.concatenate([first, second])), len(first)
        for start in range(0, permutation_count, _PERMUTATION_BATCH):
            totals = permuted[start : start + _PERMUTATION_BATCH]
            if has_pairs:
                is_swapped = rng.random((len(totals), count)) < 0.5
                shuffled = np.where(is_swapped, ranks[count:], ranks[:count])
            else:
                shuffled = rng.permuted(np.tile(ranks, (len(totals), 1)), axis=1)[:, :count]
            totals += _convert_ranks_to_probability(shuffled, len(second)) / len(strata)
    observed = compute_improvement_probability(*strata, *baseline)
    extreme_count = (abs(permuted - 0.5) >= abs(observed - 0.5) - 1e-12).sum()
    return float((extreme_count + 1) / (permutation_count + 1))


def adjust_p_values(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's correction, which bounds the probability of any false rejection."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted.tolist()


def _convert_ranks_to_probability(ranks: np.ndarray, other_count: int) -> np.ndarray:
    """Return the Mann-Whitney U of one sample's pooled `ranks`, over the number of pairs."""
    count = ranks.shape[-1]
    u_statistic = ranks.sum(axis=-1) - count * (count + 1) / 2
    return np.asarray(u_statistic / (count * other_count))


def _fill_strata(strata: Sequence[np.ndarray], reduce: Statistic) -> list[np.ndarray]:
    return [np.full_like(stratum, reduce(stratum)) for stratum in strata]


def _summarize(
    strata: Sequence[np.ndarray],
    clusters: Sequence[int],
    statistic: Statistic,
    level: float,
    extremes: tuple[list[np.ndarray], list[np.ndarray]],
) -> Summary:
    value, seed_count = float(statistic(*strata)), min(map(len, strata))
    if seed_count < 2:
        return Summary(value, None, None)
    if seed_count < MIN_INTERVAL_SEEDS:
        return RangeSummary(value, *sorted(float(statistic(*extreme)) for extreme in extremes))
    members = list(zip(clusters, strata, strict=True))
    indices = {cluster: np.arange(len(stratum)) for cluster, stratum in members}

    def compute_resampled(*resamples: np.ndarray, axis: int) -> np.ndarray:
        rows = dict(zip(indices, resamples, strict=True))
        resampled = (stratum[rows[cluster].astype(int)] for cluster, stratum in members)
        return statistic(*resampled, axis=axis)

    ends = compute_bootstrap_interval(tuple(indices.values()), compute_resampled, level)
    return Summary(value, *map(float, ends))
