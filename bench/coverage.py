"""How often the bootstrap interval contains the true value, by the number of seeds.

`python -m fastac_bench.coverage` prints the table in docs/results.md, and the smallest number of
seeds with sufficient coverage. That number is `fastac.statistics.MIN_INTERVAL_SEEDS`.
"""

from collections.abc import Callable

import numpy as np

from fastac.statistics import Statistic, compute_bootstrap_interval, interquartile_mean
from fastac_bench.output.markdown import format_table

Distribution = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]

SEED_COUNTS = (4, 10, 20, 25, 30, 40, 50, 60, 100)
MIN_COVERAGE = 0.9  # of a nominal 95% interval, in every column
TRIAL_COUNT = 2000
_RESAMPLE_COUNT = 999
_POPULATION_SIZE = 2_000_000  # values from which the true statistic is computed

DISTRIBUTIONS: dict[str, Distribution] = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: -rng.exponential(size=shape),
    # One run in ten ends in a poorer local optimum, far below the spread within each mode.
    "bimodal": lambda rng, shape: rng.normal(0, 0.001, shape) - (rng.random(shape) < 0.1),
}


def measure_coverage(
    distribution: Distribution,
    statistic: Statistic,
    seed_count: int,
    trial_count: int = TRIAL_COUNT,
) -> float:
    """Return the fraction of trials whose 95% interval contains the population's statistic."""
    rng = np.random.default_rng(seed_count)
    true_value = statistic(distribution(rng, (_POPULATION_SIZE,)), axis=0)
    trials = distribution(rng, (seed_count, trial_count))
    low, high = compute_bootstrap_interval((trials,), statistic, resample_count=_RESAMPLE_COUNT)
    return float(((low <= true_value) & (true_value <= high)).mean())


def subtract_normal_baseline(distribution: Distribution) -> Distribution:
    """Return the distribution of paired differences from a baseline with a small normal spread."""
    return lambda rng, shape: distribution(rng, shape) - rng.normal(0, 0.1, shape)


def measure_row(seed_count: int) -> dict[str, float]:
    """Return the coverage of each statistic on each distribution."""
    row = {}
    for name, distribution in DISTRIBUTIONS.items():
        differences = subtract_normal_baseline(distribution)
        row[f"{name}, mean"] = measure_coverage(distribution, np.mean, seed_count)
        row[f"{name}, IQM"] = measure_coverage(distribution, interquartile_mean, seed_count)
        row[f"{name}, difference"] = measure_coverage(differences, np.mean, seed_count)
    return row


def main() -> None:
    coverage = {seed_count: measure_row(seed_count) for seed_count in SEED_COUNTS}
    print(
        format_table(
            {"seeds": str(seed_count)} | {name: f"{value:.1%}" for name, value in row.items()}
            for seed_count, row in coverage.items()
        )
    )
    insufficient = [count for count, row in coverage.items() if min(row.values()) < MIN_COVERAGE]
    sufficient = [count for count in SEED_COUNTS if count > max(insufficient, default=0)]
    print(f"\nSeeds for a coverage of {MIN_COVERAGE:.0%}: {min(sufficient, default='more')}")


if __name__ == "__main__":
    main()
