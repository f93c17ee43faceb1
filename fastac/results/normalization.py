"""The two returns between which each model's scores are normalized."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fastac.errors import InputError, format_option, suggest_name
from fastac.results import selection
from fastac.results.configuration import Configuration
from fastac.results.optimum import get_optimum_bounds
from fastac.results.rounding import zero_rounding_errors

_MIN_RELATIVE_RANGE = 1e-6
_SCORE_DECIMALS = 9  # so that returns which differ by a rounding error are ties


@dataclass(frozen=True)
class ReturnScale:
    """The returns that correspond to the scores 0 and 1 on one model.

    Attributes:
        model: The model's label.
        trivial_return: The return with score 0.
        best_known_return: The return with score 1.
        source: Where `best_known_return` comes from: "solver", "best run" or "given".
    """

    model: str
    trivial_return: float
    best_known_return: float
    source: str

    def normalize(self, returns: np.ndarray) -> np.ndarray:
        """Convert returns to scores."""
        scores = (returns - self.trivial_return) / (self.best_known_return - self.trivial_return)
        return np.round(scores, _SCORE_DECIMALS) + 0.0  # adding zero removes the sign of -0.0


def parse_references(
    references: Mapping[str, Sequence[float]], labels: Sequence[str]
) -> dict[str, ReturnScale]:
    """Validate the user's (trivial, best known) returns, given the `labels` of the models."""
    scales, option = {}, format_option("reference")
    if not isinstance(references, Mapping):
        raise InputError(f"{option} must map each model's name to two returns, got {references!r}")
    for label, bounds in references.items():
        if label not in labels:
            raise InputError(
                f"{option}: there is no model {label!r}: {suggest_name(label, labels)}"
            )
        try:
            low, high = np.asarray(bounds, float).tolist()
            is_valid = -math.inf < low < high < math.inf
        except TypeError, ValueError:
            is_valid = False
        if not is_valid:
            raise InputError(
                f"{option} of {label} must be two finite returns, the lower first, got {bounds!r}"
            )
        scales[label] = ReturnScale(label, low, high, "given")
    return scales


def compute_return_scale(label: str, runs: Sequence[Configuration]) -> ReturnScale | None:
    """Find a model's scale from all its `runs`, or None if nothing beats the trivial return."""
    # A policy that reads the state is not a policy of the POMDP.
    finished = [run for run in runs if run.finished.any() and run.settings["memory"] != "state"]
    attributes = runs[0].attributes
    bounds = next(filter(None, (get_optimum_bounds(run.attributes) for run in runs)), None)
    lower, upper = bounds or (-math.inf, math.inf)
    run_returns = (  # an estimate can exceed the optimum
        min(selection.find_best_return(run), upper if selection.is_estimated(run) else math.inf)
        for run in finished
    )
    best_return = max([lower, *run_returns])
    source = "solver" if best_return in (lower, upper) else "best run"
    trivial_return = _find_trivial_return(label, runs)
    magnitudes = trivial_return, best_return, attributes.get("mdp_return", 0.0)
    if best_return - trivial_return <= _MIN_RELATIVE_RANGE * max(map(abs, magnitudes)):
        return None
    low, high = zero_rounding_errors([trivial_return, best_return], attributes).tolist()
    return ReturnScale(label, low, high, source)


def _find_trivial_return(label: str, runs: Sequence[Configuration]) -> float:
    first = runs[0]
    if "trivial_return" in first.attributes:
        return float(first.attributes["trivial_return"])
    if "mdp_return" in first.attributes:  # a finite model, stored by fastac 0.1.0
        from fastac.exact.baselines import compute_trivial_return
        from fastac.models.finite import Model

        return compute_trivial_return(Model.from_arrays(first.model_arrays))
    untrained = [run for run in runs if run.settings["initial_policy"] is None]
    estimates = [run["expected_return"][run.finished, 0] for run in untrained]
    if not sum(map(len, estimates)):
        raise InputError(
            f"no finished run of {label} starts from the uniform policy, so its trivial return is "
            f"unknown: give {format_option('reference')}"
        )
    return float(np.concatenate(estimates).mean())
