"""The weights of the terms that keep a policy exploring, and their schedule over a run."""

import math
from typing import NamedTuple

import numpy as np

from fastac.algorithms.neural.configuration import ResolvedSettings
from fastac.algorithms.neural.policy_network import PolicyNetwork
from fastac.kernels.neural.rollouts import RolloutArrays

_MAX_ENTROPY_GAIN, _MAX_ENTROPY_PENALTY = 100.0, 0.1
_FINAL_PHASE = 0.2  # the fraction of an annealed run that does not explore


class ExplorationWeights(NamedTuple):
    """Weights in the policy's objective, relative to one rollout's standardized advantages."""

    entropy: float
    barrier: float  # of the mean log-probability of all valid actions


class ExplorationSchedule:
    """Computes the `ExplorationWeights` of each rollout."""

    def __init__(self, policy: PolicyNetwork, settings: ResolvedSettings) -> None:
        self._head, self._settings = policy.head, settings
        self._is_recurrent = policy.architecture.is_recurrent
        self.variance_sums = np.zeros(2)  # the rollout count, and their advantages' variances

    def compute_weights(
        self, rollout: RolloutArrays, advantages: np.ndarray, decay: float
    ) -> ExplorationWeights:
        """Return the weights for a new rollout. `decay` is the learning rate's factor."""
        coefficient, gain = self._settings.entropy_coefficient, self._update_gain(advantages.var())
        if decay <= _FINAL_PHASE:
            # With the entire history, a deterministic policy is optimal, but the policy gradient
            # approaches one slowly. With a limited memory, the optimum may be stochastic.
            penalty = min(coefficient, _MAX_ENTROPY_PENALTY) if self._is_recurrent else 0.0
            return ExplorationWeights(-penalty * (1 - decay / _FINAL_PHASE), 0.0)
        fraction = (decay - _FINAL_PHASE) / (1 - _FINAL_PHASE)
        shortfall = self._measure_shortfall(rollout, fraction * self._settings.entropy_floor)
        barrier = fraction * (self._settings.barrier_coefficient or 0.0)
        return ExplorationWeights(fraction**2 * coefficient * gain + shortfall, barrier)

    def _update_gain(self, variance: float) -> float:
        """Return the advantages' spread over all rollouts, relative to this rollout's.

        Standardization amplifies the noise in advantages that have become small, until it drives
        the policy more than the entropy does.
        """
        self.variance_sums += 1, variance
        mean_variance = self.variance_sums[1] / self.variance_sums[0]
        gain = math.sqrt(mean_variance / variance) if 0 < variance < mean_variance else 1.0
        return min(gain, _MAX_ENTROPY_GAIN)

    def _measure_shortfall(self, rollout: RolloutArrays, fraction: float) -> float:
        """Return how far the entropy is below `fraction` of its maximum, from 0 to 1."""
        counts = self._head.counts
        if self._head.is_continuous or not fraction:
            return 0.0
        valid_counts = np.array([counts])
        if len(rollout.masks):
            masks, starts = rollout.masks.reshape(-1, sum(counts)), np.cumsum(counts) - counts
            valid_counts = np.add.reduceat(masks, starts, axis=1, dtype=np.int64)
        floor = fraction * np.log(valid_counts).sum(axis=1).mean()
        entropy = -rollout.log_probabilities.mean()
        return float(1 - entropy / floor) if entropy < floor else 0.0
