"""The search for the smallest sufficient set of state variables."""

from itertools import combinations

import numpy as np
import pytest

from fastac.diagnosis.variables import find_smallest_subset


@pytest.mark.parametrize("seed", range(20))
def test_search_matches_enumeration_for_monotone_tests(seed):
    rng, names = np.random.default_rng(seed), list("abcdef")
    sufficient_sets = [set(rng.choice(names, rng.integers(1, 6), replace=False)) for _ in range(3)]

    def passes(subset):
        return any(sufficient <= set(subset) for sufficient in sufficient_sets)

    subset, is_finished = find_smallest_subset(names, lambda subsets: list(map(passes, subsets)))

    sizes = (size for size in range(7) if any(map(passes, combinations(names, size))))
    assert (passes(subset), len(subset), is_finished) == (True, next(sizes), True)


def test_search_that_runs_out_of_time_returns_the_smallest_passing_subset():
    def test_subsets(subsets):
        return [("a" in subset) if len(subset) == 2 else None for subset in subsets]

    assert find_smallest_subset("abc", test_subsets) == (("a", "c"), False)


def test_search_reports_that_no_subset_passes():
    assert find_smallest_subset("ab", lambda subsets: [False] * len(subsets)) == (None, True)
