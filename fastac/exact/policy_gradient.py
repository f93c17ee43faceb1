"""The exact natural policy gradient, for any policy features."""

import numpy as np
from scipy import sparse

from fastac.exact.matrix_products import Matrix
from fastac.exact.policy_evaluation import PolicyEvaluation
from fastac.exact.regression import Regression
from fastac.features.finite import FeatureMatrix


def compute_advantages(values: np.ndarray, policy: np.ndarray) -> np.ndarray:
    """Subtract from each row of `values` its mean under the same row of `policy`."""
    return values - np.einsum("za,za->z", policy, values)[:, None]


def compute_natural_gradient(
    evaluation: PolicyEvaluation, actor: FeatureMatrix, values: np.ndarray, radius: float
) -> np.ndarray:
    """Return the w, ‖w‖ ≤ radius, whose ⟨∇log π, w⟩ best fits the advantage of values[z, a]."""
    if actor.table is None:
        is_visited = evaluation.agent_visitation[:, None] > 0
        min_norm_solution = (is_visited * (values - values.mean(axis=1, keepdims=True))).ravel()
        if np.linalg.norm(min_norm_solution) <= radius:
            return min_norm_solution
    regression = Regression(
        _compute_scores(actor, evaluation.policy), evaluation.agent_weights.ravel()
    )
    return regression.fit(compute_advantages(values, evaluation.policy).ravel(), radius)


def _compute_scores(actor: FeatureMatrix, policy: np.ndarray) -> Matrix:
    """Return the matrix with ∇log π(a|z) in row (z, a)."""
    agent_state_count, action_count = policy.shape
    # Subtracting the most probable action's features avoids cancellation in small scores.
    mode_rows = np.arange(agent_state_count) * action_count + policy.argmax(axis=1)
    relative = actor.matrix - actor.matrix[mode_rows.repeat(action_count)]
    csr_arrays = (
        policy.ravel(),
        np.arange(policy.size),
        np.arange(agent_state_count + 1) * action_count,
    )
    means = sparse.csr_array(csr_arrays) @ relative
    return relative - means[np.arange(agent_state_count).repeat(action_count)]
