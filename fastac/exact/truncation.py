"""Reference returns of episodes that are truncated after a fixed number of steps."""

from collections.abc import Mapping

import numpy as np

from fastac.exact.baselines import iterate_trivial_values, solve_mdp
from fastac.models.finite import Model
from fastac.utils.blas import limit_blas_threads

_NEGLIGIBLE_DISCOUNT = 1e-12


@limit_blas_threads()
def truncate_baselines(
    model: Model, step_count: int, baselines: Mapping[str, float]
) -> dict[str, float]:
    """Convert the reference returns of entire episodes to those of their first `step_count` steps.

    Backward induction gives all but the bounds on the optimum. The steps after the limit add at
    most the MDP's highest value to any policy, and can add a trivial policy's lowest value.

    Args:
        model: A finite model.
        step_count: The step limit.
        baselines: The returns of entire episodes, with the keys that results store.
    """
    tail_weight = model.discount**step_count
    if tail_weight < _NEGLIGIBLE_DISCOUNT:
        return dict(baselines)

    def compute_q(values: np.ndarray) -> np.ndarray:
        next_values = (model.transition @ values).reshape(model.reward.shape)
        return model.reward + model.discount * next_values

    uniform_values = mdp_values = np.zeros(model.states)
    for _ in range(step_count):
        uniform_values = compute_q(uniform_values).mean(axis=1)
        mdp_values = compute_q(mdp_values).max(axis=1)
    uniform_return, mdp_return = (float(model.start @ v) for v in (uniform_values, mdp_values))
    trivial_return = uniform_return
    for action in range(model.actions):
        transition, values = model.transition[action :: model.actions], np.zeros(model.states)
        for _ in range(step_count):
            values = model.reward[:, action] + model.discount * (transition @ values)
        trivial_return = max(trivial_return, float(model.start @ values))
    lower = baselines["optimum_lower_bound"] - tail_weight * solve_mdp(model).values.max()
    min_tail = max(values.min() for values in iterate_trivial_values(model))
    upper = baselines["optimum_upper_bound"] - tail_weight * min_tail
    lower = max(float(lower), trivial_return)
    return {
        "uniform_return": uniform_return,
        "trivial_return": trivial_return,
        "mdp_return": mdp_return,
        "optimum_lower_bound": lower,
        "optimum_upper_bound": max(min(float(upper), mdp_return), lower),
    }
