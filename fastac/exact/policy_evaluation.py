"""Exact evaluation of a fixed policy on a product MDP: return, visitation and Q-functions."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from fastac.exact.compiled_solver import solve_compiled_system
from fastac.exact.linear_solver import MAX_DENSE_SIZE
from fastac.exact.matrix_products import (
    Matrix,
    apply_factors,
    multiply_factors,
    propagate_distribution,
)
from fastac.exact.visitation import compute_visitation
from fastac.product_mdp import ProductMdp

_RARE_THRESHOLD = 1e-5  # relative; below it, an iterative solver is inaccurate


class PolicyEvaluation:
    """The Markov chain of pairs under `policy[agent_state, action]`, in the model's units."""

    def __init__(self, mdp: ProductMdp, policy: np.ndarray) -> None:
        self.mdp, self.policy, self.discount = mdp, policy, mdp.discount
        self.pair_policy = policy[mdp.agent_state]  # [pair, action]
        indptr = np.arange(mdp.pair_count + 1) * mdp.action_count
        shape = (mdp.pair_count, mdp.transition.shape[0])
        pair_to_afterstate = sparse.csr_array(
            (self.pair_policy.ravel(), mdp.afterstate.ravel(), indptr), shape
        )
        self.factors = [mdp.emission, pair_to_afterstate, mdp.transition]

    @cached_property
    def arrival_matrix(self) -> Matrix:
        """The transition matrix [arrival, next arrival]."""
        return multiply_factors(self.factors)

    def get_lookahead_factors(self, steps: int) -> list[Matrix]:
        """Return the factors of the `steps`-step transition matrix [afterstate, pair]."""
        return [self.mdp.transition, *[self.arrival_matrix] * (steps - 1), self.mdp.emission]

    def average_over_policy(self, values: np.ndarray) -> np.ndarray:
        """Return the expectation of values[pair, action] over the policy's actions."""
        return np.einsum("pa,pa->p", self.pair_policy, values)

    def compute_norm(self, values: np.ndarray) -> float:
        """Return the d-weighted norm of values[pair, action]."""
        return compute_weighted_norm(self.weights, values)

    def compute_action_values(self, reward: np.ndarray) -> np.ndarray:
        """Return Q[pair, action] for any reward[pair, action]."""
        mdp = self.mdp
        arrival_values = solve_compiled_system(
            self.arrival_matrix, self.discount, mdp.emission @ self.average_over_policy(reward)
        )
        return reward + self.discount * (mdp.transition @ arrival_values)[mdp.afterstate]

    @cached_property
    def q(self) -> np.ndarray:
        return self.compute_action_values(self.mdp.reward)

    @cached_property
    def scaled_q(self) -> np.ndarray:
        """Q for the rewards scaled to [0, 1]."""
        return (self.q - self.min_value) / self.mdp.reward_span

    @property
    def min_value(self) -> float:
        return self.mdp.min_reward / (1 - self.discount)

    @property
    def value_range(self) -> float:
        return float(np.ptp(self.mdp.model.reward)) / (1 - self.discount)

    @cached_property
    def rounding(self) -> float:
        """An estimate of the rounding error in values and their differences."""
        largest = 10 * abs(self.q).max() + abs(self.mdp.model.reward).max()
        return float(1e-14 * largest / (1 - self.discount))

    @cached_property
    def expected_return(self) -> float:
        return float(self.mdp.start @ self.average_over_policy(self.q))

    @cached_property
    def visitation(self) -> np.ndarray:
        """d[pair]: exactly zero at unvisited pairs, with small relative error elsewhere."""
        mdp, discount = self.mdp, self.discount
        initial_mass = (1 - discount) * mdp.initial_distribution
        distribution = initial_mass + discount * propagate_distribution(
            compute_visitation(mdp, self.policy), self.factors[1:]
        )
        # Beliefs and concentrability are ratios of visitations, so small entries are
        # solved again on their own scale.
        rare = np.flatnonzero(distribution < _RARE_THRESHOLD * distribution.max())
        while len(rare):
            distribution[rare] = 0
            inflow = (initial_mass + discount * (self.arrival_matrix.T @ distribution))[rare]
            submatrix = _extract_submatrix(self.arrival_matrix, rare)
            distribution[rare] = solution = solve_compiled_system(submatrix.T, discount, inflow)
            if len(rare) <= MAX_DENSE_SIZE and not isinstance(submatrix, LinearOperator):
                break  # elimination never subtracts here, so every entry is accurate
            rare = rare[solution < _RARE_THRESHOLD * solution.max()] if solution.any() else rare[:0]
        return mdp.emission.T @ distribution

    @cached_property
    def weights(self) -> np.ndarray:
        """d(s, z) π(a|z), as [pair, action]."""
        return self.visitation[:, None] * self.pair_policy

    @cached_property
    def agent_visitation(self) -> np.ndarray:
        return self.sum_by_agent_state(self.visitation)

    @cached_property
    def agent_weights(self) -> np.ndarray:
        """d(z) π(a|z), as [agent state, action]."""
        return self.agent_visitation[:, None] * self.policy

    @cached_property
    def belief(self) -> np.ndarray:
        """b̂(s|z) for each pair: uniform over the pairs of an agent state that is never visited."""
        mass = self.visitation + (self.agent_visitation == 0)[self.mdp.agent_state]
        return mass / self.sum_by_agent_state(mass)[self.mdp.agent_state]

    def sum_by_agent_state(self, values: np.ndarray) -> np.ndarray:
        """Sum values[pair] within each agent state."""
        return np.bincount(self.mdp.agent_state, values, self.mdp.agent_state_count)

    def average_over_belief(self, values: np.ndarray) -> np.ndarray:
        """Return the expectation of values[pair, action] under b̂, as [agent state, action]."""
        return np.stack(
            [self.sum_by_agent_state(self.belief * column) for column in values.T], axis=1
        )

    def compute_lookahead(self, values: np.ndarray, steps: int) -> np.ndarray:
        """Return the expected values[pair, action] `steps` steps after each (pair, action)."""
        return apply_factors(self.get_lookahead_factors(steps), self.average_over_policy(values))[
            self.mdp.afterstate
        ]

    def compute_distribution_shift(self, steps: int) -> float:
        """Return the total variation between d and the distribution `steps` steps later."""
        shifted = propagate_distribution(
            self.visitation, [self.factors[1], *self.get_lookahead_factors(steps)]
        )
        return float(abs(shifted - self.visitation).sum() / 2)


class ExactValues(NamedTuple):
    expected_return: float
    visitation: np.ndarray  # [pair]
    asymmetric_q: np.ndarray  # [pair, action]
    symmetric_q: np.ndarray  # [agent state, action]


def compute_exact_values(mdp: ProductMdp, policy: np.ndarray) -> ExactValues:
    """Return a policy's return, visitation and true Q-functions, in the model's reward units."""
    evaluation = PolicyEvaluation(mdp, policy)
    return ExactValues(
        evaluation.expected_return,
        evaluation.visitation,
        evaluation.q,
        evaluation.average_over_belief(evaluation.q),
    )


def compute_weighted_norm(weights: np.ndarray, values: np.ndarray) -> float:
    """Return sqrt(Σ weights * values²)."""
    weighted = np.sqrt(weights) * values
    scale = abs(weighted).max()  # so that squares neither overflow nor underflow
    return float(scale * np.linalg.norm(weighted / scale)) if scale else 0.0


def _extract_submatrix(matrix: Matrix, indices: np.ndarray) -> Matrix:
    """Return the rows and columns at `indices`."""
    if not isinstance(matrix, LinearOperator):
        return matrix[indices][:, indices]
    csr_arrays = (np.ones(len(indices)), indices, np.arange(len(indices) + 1))
    selection = sparse.csr_array(csr_arrays, (len(indices), matrix.shape[0]))
    return multiply_factors([selection, matrix, selection.T])
