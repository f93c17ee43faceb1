"""The actor's update in proximal policy optimization (Schulman et al., 2017)."""

from collections.abc import Generator, Sequence

import numpy as np

from fastac.algorithms.neural.configuration import ResolvedSettings
from fastac.algorithms.neural.exploration import ExplorationWeights
from fastac.algorithms.neural.optimizers import Adam
from fastac.algorithms.neural.policy_network import PolicyNetwork
from fastac.algorithms.neural.rollout_buffer import Minibatch, RolloutBuffer
from fastac.kernels.neural.losses import compute_ppo_gradients


class PpoActor:
    """Takes one Adam step on the clipped surrogate objective for each minibatch."""

    def __init__(
        self, policy: PolicyNetwork, buffer: RolloutBuffer, settings: ResolvedSettings
    ) -> None:
        self._policy, self._buffer, self._settings = policy, buffer, settings
        self._optimizer = Adam(policy.network.parameters)
        self.checkpoint_arrays = self._optimizer.checkpoint_arrays

    def update(
        self,
        advantages: np.ndarray,
        minibatches: Sequence[Minibatch],
        decay: float,
        weights: ExplorationWeights,
    ) -> Generator[None, None, tuple[float, float, float]]:
        """Yield after each step. Return the mean entropy, KL divergence and gradient norm.

        `decay` multiplies the learning rate.
        """
        network, buffer, settings = self._policy.network, self._buffer, self._settings
        statistics = []
        for rows, sequences in minibatches:
            inputs, hidden = buffer.policy_encoder.inputs, buffer.initial_hidden[sequences]
            entropy, divergence = compute_ppo_gradients(
                self._policy.evaluate_actions(inputs, buffer.arrays, rows, hidden),
                buffer.arrays.log_probabilities,
                advantages,
                rows,
                settings.clip_range,
                weights.entropy,
                weights.barrier,
                network.output_width,
                network.output_gradients.ravel(),
            )
            norm = self._optimizer.apply_gradient(
                network.backward(), decay * settings.learning_rate
            )
            statistics.append((entropy, divergence, norm))
            yield
        return tuple(np.mean(statistics, axis=0).tolist())
