"""Reference returns: the uniform policy's, and the optimum of the fully observed MDP."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastac.errors import NumericalError
from fastac.exact.linear_solver import solve_discounted_system
from fastac.models.finite import Model
from fastac.utils.blas import limit_blas_threads

_MAX_ITERATIONS = 1000
_MAX_SWEEPS = 4096


class MdpSolution(NamedTuple):
    """The optimum of the fully observed MDP, in the model's reward units."""

    values: np.ndarray  # [state]
    q: np.ndarray  # [state, action]


@limit_blas_threads()
def uniform_return(model: Model) -> float:
    """Compute the expected discounted return of the uniform random policy.

    Args:
        model: A finite model.

    Returns:
        The return from the start distribution, in the model's reward units.

    Raises:
        NumericalError: The linear solver did not converge.
    """
    return float(model.start @ _compute_uniform_values(model))


@limit_blas_threads()
def compute_trivial_return(model: Model) -> float:
    """Return the higher of the uniform policy's return and the best constant action's."""
    return max(float(model.start @ values) for values in iterate_trivial_values(model))


def iterate_trivial_values(model: Model) -> Iterator[np.ndarray]:
    """Yield the state values of the uniform policy, and of each constant action."""
    yield _compute_uniform_values(model)
    for action in range(model.actions):
        transition, reward = model.transition[action :: model.actions], model.reward[:, action]
        yield solve_discounted_system(transition, model.discount, reward)


@limit_blas_threads()
def mdp_return(model: Model) -> float:
    """Compute the optimal expected discounted return of an agent that observes the state.

    Args:
        model: A finite model.

    Returns:
        The return from the start distribution, in the model's reward units.

    Raises:
        NumericalError: Policy iteration did not converge.
    """
    return float(model.start @ solve_mdp(model).values)


def solve_mdp(model: Model) -> MdpSolution:
    """Solve the fully observed MDP by policy iteration.

    A growing number of value iteration sweeps precedes each policy evaluation. Without them, a
    distant reward would propagate by only one step per linear solve.

    Raises:
        NumericalError: Policy iteration did not converge.
    """
    state = np.arange(model.states)
    action_major_rows = np.arange(model.states * model.actions).reshape(model.states, -1).T.ravel()
    transition, reward = model.transition[action_major_rows], np.ascontiguousarray(model.reward.T)
    # If no action improves on the policy by more than this, the return is within 1e-9 of optimal.
    tolerance = 1e-9 * (1 - model.discount) * min(1.0, float(abs(reward).max()))

    def compute_q(values: np.ndarray) -> np.ndarray:
        return reward + (transition @ (model.discount * values)).reshape(reward.shape)

    values = _compute_uniform_values(model)
    q = compute_q(values)
    for iteration in range(_MAX_ITERATIONS):
        for _ in range(min(2 << iteration, _MAX_SWEEPS)):
            q = compute_q(q.max(axis=0))
        policy = q.argmax(axis=0)
        policy_transition = transition[policy * model.states + state]
        previous_values, values = (
            values,
            solve_discounted_system(
                policy_transition, model.discount, reward[policy, state], q.max(axis=0)
            ),
        )
        q = compute_q(values)
        is_optimal = (q.max(axis=0) - q[policy, state] <= tolerance + 1e-14 * abs(values)).all()
        if is_optimal or (values - previous_values).sum() <= 0:  # rounding can cycle among ties
            return MdpSolution(values, q.T)
    raise NumericalError(
        f"policy iteration on {model.name} did not converge in {_MAX_ITERATIONS} iterations"
    )


def _compute_uniform_values(model: Model) -> np.ndarray:
    transition = model.transition
    csr_arrays = (
        transition.data / model.actions,
        transition.indices.copy(),
        transition.indptr[:: model.actions].copy(),
    )
    policy_transition = sparse.csr_array(csr_arrays, shape=(model.states, model.states))
    policy_transition.sum_duplicates()
    return solve_discounted_system(policy_transition, model.discount, model.reward.mean(axis=1))
