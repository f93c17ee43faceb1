"""Gradients of the losses with respect to a network's outputs, each averaged over `rows`."""

import math

import numpy as np

from fastac.jit.decorators import kernel
from fastac.kernels.neural.distributions import ActionScores
from fastac.kernels.neural.simd import LANE_COUNT, load_vector, store_vector

ADVANTAGE_EPSILON = 1e-8
_MAX_LOG_RATIO = 20.0  # keeps the gradient's squared norm within float32


@kernel
def compute_ppo_gradients(
    scores: ActionScores,
    old_log_probabilities: np.ndarray,
    advantages: np.ndarray,
    rows: np.ndarray,
    clip_range: float,
    entropy_coefficient: float,
    barrier_coefficient: float,
    stride: int,
    out: np.ndarray,
) -> tuple[float, float]:
    """Differentiate -E[min(ρA, clip(ρ)A) + entropy_coefficient * H + barrier_coefficient * B].

    The advantages A are standardized over `rows`. The log barrier B is the mean log-probability of
    the valid actions (Agarwal et al., 2021). Unlike the entropy H, it has a gradient for an action
    that the policy has stopped taking. Returns the mean of H, and the estimate E[ρ - 1 - log ρ] of
    the KL divergence from the old policy.
    """
    row_count, mean, variance, entropy, divergence = len(rows), 0.0, 0.0, 0.0, 0.0
    for i in range(row_count):
        mean += advantages[rows[i]]
    mean /= row_count
    for i in range(row_count):
        variance += (advantages[rows[i]] - mean) * (advantages[rows[i]] - mean)
    scale = 1 / (math.sqrt(variance / row_count) + ADVANTAGE_EPSILON)
    step, entropy_weight = -1 / row_count, -entropy_coefficient / row_count
    barrier_weight = -barrier_coefficient / row_count
    for i in range(row_count):
        advantage = (advantages[rows[i]] - mean) * scale
        log_ratio = scores.log_probabilities[i] - old_log_probabilities[rows[i]]
        ratio = math.exp(_MAX_LOG_RATIO if log_ratio > _MAX_LOG_RATIO else log_ratio)
        is_clipped = (ratio - 1 if advantage > 0 else 1 - ratio) > clip_range
        weight = 0.0 if is_clipped else step * ratio * advantage
        for j in range(i * stride, (i + 1) * stride, LANE_COUNT):
            total = weight * load_vector(scores.scores, j)
            total = total + entropy_weight * load_vector(scores.entropy_gradients, j)
            store_vector(out, j, total + barrier_weight * load_vector(scores.barrier_gradients, j))
        entropy += scores.entropies[i]
        divergence += ratio - 1 - log_ratio
    return entropy / row_count, divergence / row_count
