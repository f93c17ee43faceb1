"""The actor's update in natural actor-critic, with a network as the policy."""

import math
from collections.abc import Generator, Sequence

import numpy as np

from fastac.algorithms.neural.configuration import ResolvedSettings
from fastac.algorithms.neural.exploration import ExplorationWeights
from fastac.algorithms.neural.policy_network import PolicyNetwork
from fastac.algorithms.neural.rollout_buffer import Minibatch, RolloutBuffer
from fastac.kernels.neural.distributions import ActionScores
from fastac.kernels.neural.losses import ADVANTAGE_EPSILON

DAMPING = 0.01
MAX_DIVERGENCE = 0.02  # nats for each step, from the policy that collected the rollout
_MAX_HALVINGS = 10
_MIN_RELATIVE_RESIDUAL = 1e-10  # of the squared norms


def _compute_dot(left: np.ndarray, right: np.ndarray) -> float:
    """BLAS would make the rounding depend on its number of threads."""
    return float((left * right).sum(dtype=float))


class NaturalGradientActor:
    """Fits w to minimize E(⟨∇log π, w⟩ - A)² + DAMPING ‖w‖², and then sets θ ← θ + ηw."""

    def __init__(
        self, policy: PolicyNetwork, buffer: RolloutBuffer, settings: ResolvedSettings
    ) -> None:
        self._policy, self._buffer, self._settings = policy, buffer, settings
        self.checkpoint_arrays = {"parameters": policy.network.parameters}

    def _evaluate_rollout(self) -> ActionScores:
        buffer = self._buffer
        inputs, hidden = buffer.policy_encoder.inputs, buffer.initial_hidden.copy()
        return self._policy.evaluate_actions(inputs, buffer.arrays, buffer.arrays.rows, hidden)

    def fit_natural_gradient(
        self, scores: np.ndarray, targets: np.ndarray
    ) -> Generator[None, None, tuple[np.ndarray, np.ndarray]]:
        """Solve the normal equations by conjugate gradients, yielding after each product.

        Args:
            scores: [row, output], the gradient of log π with respect to the last pass's outputs.
            targets: [row], the advantages.

        Returns:
            w in the layout of the parameters, and ⟨∇log π, w⟩ for each row.
        """
        network, row_count = self._policy.network, len(targets)

        def average_scores(weights: np.ndarray) -> np.ndarray:
            factors = (weights / row_count).astype(np.float32)[:, None]
            np.multiply(scores, factors, out=network.output_gradients[:row_count])
            return network.backward()

        residual = average_scores(targets).copy()
        direction, solution, fitted = residual.copy(), np.zeros_like(residual), np.zeros(row_count)
        squared_norm = initial_squared_norm = _compute_dot(residual, residual)
        for remaining_steps in reversed(range(self._settings.cg_steps)):
            if not squared_norm > _MIN_RELATIVE_RESIDUAL * initial_squared_norm:
                break
            yield
            products = np.einsum("ij,ij->i", scores, network.compute_tangents(direction))
            curvature = _compute_dot(products, products) / row_count
            step = squared_norm / (curvature + DAMPING * _compute_dot(direction, direction))
            solution += step * direction
            fitted += step * products
            if remaining_steps:
                residual -= step * (average_scores(products) + DAMPING * direction)
                previous_squared_norm, squared_norm = squared_norm, _compute_dot(residual, residual)
                direction = residual + squared_norm / previous_squared_norm * direction
        return solution, fitted

    def update(
        self,
        advantages: np.ndarray,
        minibatches: Sequence[Minibatch],
        decay: float,
        weights: ExplorationWeights,
    ) -> Generator[None, None, tuple[float, float, float]]:
        """Take one step on the entire rollout. Return the entropy, KL divergence and norm of w.

        `decay` multiplies the limit on the divergence.
        """
        parameters, row_count = self._policy.network.parameters, len(advantages)
        old_log_probabilities = self._buffer.arrays.log_probabilities
        evaluation = self._evaluate_rollout()
        entropy = float(evaluation.entropies[:row_count].mean())
        targets = (advantages - advantages.mean()) / (advantages.std() + ADVANTAGE_EPSILON)
        # E[∇log π (-log π - H)] is the gradient of the entropy H.
        surprisal = -old_log_probabilities - evaluation.entropies[:row_count]
        targets += weights.entropy * surprisal
        scores = evaluation.scores.reshape(-1, self._policy.network.output_width)[:row_count]
        gradient, fitted = yield from self.fit_natural_gradient(scores, targets)
        step, limit = self._settings.policy_rate, decay * MAX_DIVERGENCE
        curvature = _compute_dot(fitted, fitted) / row_count
        if step * step * curvature > limit:  # aims at half the limit, by the quadratic model
            step = math.sqrt(limit / curvature)
        old_parameters = parameters.copy()
        for _ in range(_MAX_HALVINGS):
            yield
            parameters[:] = old_parameters + step * gradient
            log_ratios = (
                self._evaluate_rollout().log_probabilities[:row_count] - old_log_probabilities
            )
            divergence = float((np.expm1(log_ratios) - log_ratios).mean())
            if divergence <= limit:
                break
            step /= 2
        return entropy, divergence, math.sqrt(_compute_dot(gradient, gradient))
