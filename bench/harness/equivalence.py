"""Test whether two programs' results have the same distribution over seeds."""

import functools
from itertools import combinations

import numpy as np
from scipy.spatial.distance import pdist, squareform

SEED_COUNT = 10
SIGNIFICANCE_LEVEL = 1e-4


def compute_p_value(first: np.ndarray, second: np.ndarray) -> float:
    """Run an exact permutation test on the energy distance of two [seed, ...] arrays of one shape.

    The p-value is the fraction of equal splits of all runs whose two groups are at least as far
    apart as `first` and `second`. The test assumes no noise distribution, and detects a change of
    mean or of variance. Non-finite values give 0.
    """
    runs = np.concatenate([first, second]).reshape(2 * len(first), -1)
    if not np.isfinite(runs).all():
        return 0.0
    signs = _enumerate_splits(len(first))
    energy = -((signs @ squareform(pdist(runs))) * signs).sum(axis=1)
    tolerance = 1e-9 * max(np.abs(runs).max(), 1)
    return float(np.mean(energy >= energy[0] - tolerance))


@functools.cache
def _enumerate_splits(group_size: int) -> np.ndarray:
    """Return ±1 labels [split, run], the observed split first. Run 0 always has the label 1."""
    other_members = combinations(range(1, 2 * group_size), group_size - 1)
    members = np.array([(0, *others) for others in other_members])
    signs = np.full((len(members), 2 * group_size), -1.0)
    np.put_along_axis(signs, members, 1.0, axis=1)
    return signs
