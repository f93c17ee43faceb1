"""A critic's best approximation and TD fixed point, for any input view and features.

The methods take the Q[pair, action] of the rewards that the critic is given, scaled or centered, so
they need no rewards: the m-step target of a function f is Q + γ^m H^m (f - Q).
"""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from fastac.exact.compiled_solver import solve_compiled_system
from fastac.exact.matrix_products import (
    Matrix,
    apply_factors,
    multiply_factors,
    propagate_distribution,
)
from fastac.exact.policy_evaluation import PolicyEvaluation, compute_weighted_norm
from fastac.exact.regression import Regression, RidgeSolver
from fastac.features.finite import FeatureMatrix


class ExactCritic:
    """A critic's infinite-sample limit. A *row* is an (input, action), as in `FeatureMatrix`."""

    def __init__(
        self, evaluation: PolicyEvaluation, features: FeatureMatrix, bootstrap: int = 1
    ) -> None:
        self.evaluation, self.features, self.bootstrap = evaluation, features, bootstrap
        self.bootstrap_discount = evaluation.discount**bootstrap
        distribution, action_count = features.view.input_distribution, features.action_count
        # An entry is a pair with one of its possible inputs.
        self._pair = np.repeat(np.arange(distribution.shape[0]), np.diff(distribution.indptr))
        self._row = distribution.indices[:, None] * action_count + np.arange(action_count)
        self._input_probability = distribution.data[:, None]
        self.mass = self._sum_by_row(self._input_probability * evaluation.weights[self._pair])
        self.regression = Regression(features.table, self.mass)

    def average_by_row(self, values: np.ndarray) -> np.ndarray:
        """Return the conditional expectation of values[pair, action] given each row."""
        return self._sum_by_row(self._entry_probability * values[self._pair])

    def expand_to_pairs(self, values: np.ndarray) -> np.ndarray:
        """Return the conditional expectation of values[row] given each pair and action."""
        return self.features.view.input_distribution @ values.reshape(
            -1, self.features.action_count
        )

    def compute_norm(self, values: np.ndarray) -> float:
        """Return the d-weighted norm of values[row]."""
        return compute_weighted_norm(self.mass, values)

    def compute_error(self, values: np.ndarray, q: np.ndarray) -> float:
        """Return the distance of values[row] from the critic's true Q-function.

        That is the expectation of `q` given the critic's input. Without the agent state this
        expectation is not a Q-function, so the state critic is compared with `q` itself.
        """
        if self.features.view.agent_state is None:
            return self.evaluation.compute_norm(self.expand_to_pairs(values) - q)
        return self.compute_norm(values - self.average_by_row(q))

    def compute_approximation_error(self, q: np.ndarray, radius: float) -> float:
        """Return the minimum of `compute_error` over weights of norm at most `radius`."""
        best_weights = self.regression.fit(self.average_by_row(q), radius)
        return self.compute_error(self.regression.predict(best_weights), q)

    def solve_fixed_point(self, q: np.ndarray, radius: float = np.inf) -> np.ndarray:
        """Return the values[row] at which the expected projected m-step TD update is zero."""
        return self.regression.predict(self.solve_fixed_point_weights(q, radius))

    def solve_fixed_point_weights(self, q: np.ndarray, radius: float) -> np.ndarray:
        """Return the weights of `solve_fixed_point`."""
        return self.regression.constrain_norm(
            lambda ridge: self._solve_ridge_fixed_point(q, ridge), radius
        )

    def compute_td_error(self, values: np.ndarray, reward: np.ndarray) -> float:
        """Return the root mean square of the m-step TD error of values[row]."""
        evaluation, discount = self.evaluation, self.evaluation.discount
        initial_mean = mean = self.expand_to_pairs(values)
        # Nonzero only for a noisy information channel.
        initial_variance = variance = self.expand_to_pairs(values**2) - mean**2
        for _ in range(self.bootstrap):
            next_mean = evaluation.compute_lookahead(mean, 1)
            variance = discount**2 * (
                evaluation.compute_lookahead(variance + mean**2, 1) - next_mean**2
            )
            mean = reward + discount * next_mean
        squares = evaluation.weights * (variance + initial_variance + (mean - initial_mean) ** 2)
        return float(np.sqrt(max(squares.sum(), 0)))

    def attribute_gap(self, q: np.ndarray, gap: np.ndarray) -> np.ndarray:
        """Decompose by pair the squared norm of gap[row], the one-hot fixed point's error.

        The gap is linear in the error of bootstrapping on `average_by_row(q)` instead of `q`. A
        pair's contribution is its error times the sensitivity of the squared gap to that error.
        """
        sensitivity = solve_compiled_system(
            self._bootstrap_matrix.T, self.bootstrap_discount, self.mass * gap
        )
        target_weights = self.bootstrap_discount * propagate_distribution(
            sensitivity, self._factors[:-1]
        )
        return target_weights * self.evaluation.average_over_policy(
            self.expand_to_pairs(self.average_by_row(q)) - q
        )

    def _solve_ridge_fixed_point(self, q: np.ndarray, ridge: float) -> np.ndarray:
        """Solve for the weights as a correction to the best fit, so a small gap stays accurate."""
        ridge_solver = self.regression.build_solver(ridge)
        best_weights = ridge_solver(self.average_by_row(q))
        residual = self.expand_to_pairs(self.regression.predict(best_weights)) - q
        if abs(residual).max() <= 1e-15 * abs(q).max():  # rounding error only
            return best_weights
        drift = self.bootstrap_discount * self.average_by_row(
            self.evaluation.compute_lookahead(residual, self.bootstrap)
        )
        if self.features.table is None and not ridge:
            return best_weights + solve_compiled_system(
                self._bootstrap_matrix, self.bootstrap_discount, drift
            )
        if self.features.table is None:
            return best_weights + self._solve_shrunk_system(self.mass / (self.mass + ridge), drift)
        return best_weights + ridge_solver(
            drift
            + self.bootstrap_discount
            * apply_factors(self._factors, self._solve_projected_system(ridge_solver, drift))
        )

    def _solve_shrunk_system(self, shrinkage: np.ndarray, drift: np.ndarray) -> np.ndarray:
        """Solve x = shrinkage * (drift + γ^m bootstrap_matrix @ x).

        The unknowns are the means of x after each arrival, which are far fewer than the rows.
        """
        row_to_afterstate, *to_arrival, _, _ = self._factors
        shrunk = self._arrival_to_row.copy()
        shrunk.data *= shrinkage[shrunk.indices]
        matrix = multiply_factors([shrunk @ row_to_afterstate, *to_arrival])
        arrival_values = solve_compiled_system(matrix, self.bootstrap_discount, shrunk @ drift)
        next_values = apply_factors([row_to_afterstate, *to_arrival], arrival_values)
        return shrinkage * (drift + self.bootstrap_discount * next_values)

    def _solve_projected_system(self, ridge_solver: RidgeSolver, drift: np.ndarray) -> np.ndarray:
        """Solve x = projection(drift + γ^m bootstrap_matrix @ x) on rows with positive weight."""
        sqrt_weights = np.sqrt(self.mass)  # in these coordinates, the projection is nonexpansive
        inverse_sqrt_weights = np.divide(
            1, sqrt_weights, out=np.zeros_like(sqrt_weights), where=sqrt_weights > 0
        )

        def project(values: np.ndarray) -> np.ndarray:
            return sqrt_weights * self.regression.predict(ridge_solver(values))

        operator = LinearOperator(
            (len(sqrt_weights), len(sqrt_weights)),
            lambda x: project(apply_factors(self._factors, inverse_sqrt_weights * x.ravel())),
            dtype=np.float64,
        )
        return inverse_sqrt_weights * solve_compiled_system(
            operator, self.bootstrap_discount, project(drift)
        )

    def _sum_by_row(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._row.ravel(), values.ravel(), self.features.row_count)

    @cached_property
    def _entry_probability(self) -> np.ndarray:
        """P(entry | row). A row of zero weight falls back to d, and then to the channel alone."""
        visits = self._input_probability * self.evaluation.visitation[self._pair, None]
        # Given the agent state, the action is independent of the state.
        ignores_agent_state = self.features.view.agent_state is None
        weights = visits * (
            self.evaluation.pair_policy[self._pair]
            if ignores_agent_state
            else np.ones(self._row.shape)
        )
        sums = self._sum_by_row(weights)
        for fallback in (visits, self._input_probability):
            if not (sums > 0).all():
                weights = np.where(sums[self._row] > 0, weights, fallback)
                sums = self._sum_by_row(weights)
        return weights / sums[self._row]

    @cached_property
    def _factors(self) -> list[Matrix]:
        """The factors of `_bootstrap_matrix`."""
        mdp, row, row_count = self.evaluation.mdp, self._row.ravel(), self.features.row_count
        row_to_afterstate = sparse.coo_array(
            (self._entry_probability.ravel(), (row, mdp.afterstate[self._pair].ravel())),
            (row_count, mdp.transition.shape[0]),
        )
        indptr = self.features.view.input_distribution.indptr * mdp.action_count
        probabilities = (self._input_probability * self.evaluation.pair_policy[self._pair]).ravel()
        pair_to_row = sparse.csr_array((probabilities, row, indptr), (mdp.pair_count, row_count))
        return [
            row_to_afterstate,
            *self.evaluation.get_lookahead_factors(self.bootstrap),
            pair_to_row,
        ]

    @cached_property
    def _arrival_to_row(self) -> sparse.csr_array:
        """The probabilities [arrival, row]."""
        return self.evaluation.mdp.emission @ self._factors[-1]

    @cached_property
    def _bootstrap_matrix(self) -> Matrix:
        """The transition matrix [row, row on which its target bootstraps]."""
        return multiply_factors(self._factors)
