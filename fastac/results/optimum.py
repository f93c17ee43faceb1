"""How far results are from the optimal return."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastac.results.configuration import Configuration
from fastac.results.rounding import zero_rounding_errors
from fastac.utils.bounds import format_bounds

_MIN_SHORTFALL = 0.2  # of the lower bound less the trivial return
_MIN_ITERATIONS = 200
_MAX_LATE_PROGRESS = 0.1  # of the shortfall, over the second half of a run that has converged
_MIN_RELATIVE_GAIN = 1e-3  # of mdp_return less uniform_return
_UNBIASED_CRITICS = ("asymmetric", "belief-weighted")
# Any other explicit setting, such as a small policy_rate, may itself be what stalls a run.
_NEUTRAL_SETTINGS = frozenset(
    ("model", "discount", "first_observation", "memory", "critic", "algorithm", "sampler")
) | {"iterations", "bootstrap", "eval_every", "snapshot_every"}


class OptimumBounds(NamedTuple):
    """An interval that contains the optimal return. As text, it is rounded outward."""

    lower: float
    upper: float

    def __str__(self) -> str:
        if math.isclose(self.lower, self.upper, rel_tol=1e-9):
            return f"{self.lower:.5g}"
        return " to ".join(format_bounds(self.lower, self.upper, 5))


def get_optimum_bounds(attributes: Mapping[str, Any]) -> OptimumBounds | None:
    """Return the bounds among a configuration's `attributes`, if it has any."""
    if "optimum_lower_bound" not in attributes:
        return None
    bounds = attributes["optimum_lower_bound"], attributes["optimum_upper_bound"]
    return OptimumBounds(*zero_rounding_errors(bounds, attributes).tolist())


def find_optimum_bounds(configurations: Iterable[Configuration]) -> dict[int, OptimumBounds]:
    """Return the bounds of each configuration by its number. Simulators and 0.1.0 store none.

    A run whose exact return exceeds the stored lower bound raises it for all runs on its model.
    """
    bounds: dict[int, OptimumBounds] = {}
    for group in _group_by_model(configurations):
        attributes = group[0].attributes
        returns = [
            float(row.final_return[row.finished].max(initial=-np.inf))
            for row in group
            if row.attributes["returns"] == "exact" and row.settings["memory"] != "state"
        ]
        lower = max([attributes["optimum_lower_bound"], *returns])
        ends = lower, max(attributes["optimum_upper_bound"], lower)
        interval = OptimumBounds(*zero_rounding_errors(ends, attributes).tolist())
        bounds |= {row.number: interval for row in group}
    return bounds


def _group_by_model(configurations: Iterable[Configuration]) -> list[list[Configuration]]:
    groups: dict[Any, list[Configuration]] = {}
    for configuration in configurations:
        if get_optimum_bounds(configuration.attributes) is not None:
            groups.setdefault(configuration.problem_key, []).append(configuration)
    return list(groups.values())


def find_memory_limits(configurations: Iterable[Configuration]) -> list[Configuration]:
    """Return the best configuration of each model on which the memory clearly limits the return.

    That is so if no run comes near the lower bound on the optimum, none has the automatic memory,
    and an unbiased critic with the default hyperparameters has stopped improving.
    """
    limited = []
    for group in _group_by_model(configurations):
        rows = [row for row in group if row.settings["memory"] != "state" and len(row.seeds)]
        if rows and all(row.finished.all() and row.settings["memory"] != "auto" for row in rows):
            best = max(rows, key=lambda row: row.final_return.max())
            shortfall = best.attributes["optimum_lower_bound"] - best.final_return.max()
            if _is_large(shortfall, best.attributes) and any(
                _has_converged_without_bias(row, shortfall) for row in rows
            ):
                limited.append(best)
    return limited


def _is_large(shortfall: float, attributes: Mapping[str, Any]) -> bool:
    gain = attributes["optimum_lower_bound"] - attributes["trivial_return"]
    min_gain = _MIN_RELATIVE_GAIN * (attributes["mdp_return"] - attributes["uniform_return"])
    return bool(gain > min_gain and shortfall > _MIN_SHORTFALL * gain)


def _has_converged_without_bias(configuration: Configuration, shortfall: float) -> bool:
    """Whether neither the critic, a hyperparameter nor the run's length explains `shortfall`."""
    settings = configuration.settings
    if not (
        configuration.attributes["returns"] == "exact"
        and settings["critic"] in _UNBIASED_CRITICS
        and _NEUTRAL_SETTINGS.issuperset(configuration.explicit_settings)
        and settings["policy_features"] == "tabular"
        and settings["iterations"] >= _MIN_ITERATIONS
    ):
        return False
    row, curve = configuration.final_return.argmax(), configuration["expected_return"]
    late_progress = configuration.final_return[row] - curve[row, (curve.shape[1] - 1) // 2]
    return bool(late_progress < _MAX_LATE_PROGRESS * shortfall)
