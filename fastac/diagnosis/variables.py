"""The search for the smallest set of state variables that keeps the critic's gain."""

from collections.abc import Callable, Sequence
from itertools import combinations

type Subset = tuple[str, ...]
# For each subset, whether it keeps the gain. None if there was no time to find out.
type SubsetTest = Callable[[list[Subset]], list[bool | None]]


def find_smallest_subset(names: Sequence[str], test: SubsetTest) -> tuple[Subset | None, bool]:
    """Find the fewest variables that pass `test`, assuming that more variables never do worse.

    A variable is necessary if all the others together fail. The supersets of the necessary
    variables are then tried in ascending size, which typically takes `len(names) + 1` tests.

    Args:
        names: All variables.
        test: Evaluates several non-empty subsets at once.

    Returns:
        The smallest passing subset that was found, or None, and whether the search finished.
    """
    passed: dict[Subset, bool | None] = {(): False}

    def evaluate(subsets: list[Subset]) -> None:
        if untested := [subset for subset in subsets if subset not in passed]:
            passed.update(zip(untested, test(untested), strict=True))

    complements = {name: tuple(other for other in names if other != name) for name in names}
    evaluate(list(complements.values()))
    optional = [name for name in names if passed[complements[name]] is not False]
    for size in range(len(optional) + 1):
        for added in combinations(optional, size):
            subset = tuple(name for name in names if name in added or name not in optional)
            evaluate([subset])
            if passed[subset]:
                return subset, True
            if passed[subset] is None:
                return min(filter(passed.get, passed), key=len, default=None), False
    return None, True
