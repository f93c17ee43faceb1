"""One iteration of actor-critic on a rollout: advantages, the actor's update, the critic's."""

import math
from collections.abc import Generator

import numpy as np

from fastac.algorithms.neural.configuration import ResolvedSettings
from fastac.algorithms.neural.critic import Critic
from fastac.algorithms.neural.exploration import ExplorationSchedule
from fastac.algorithms.neural.npg import NaturalGradientActor
from fastac.algorithms.neural.policy_network import PolicyNetwork
from fastac.algorithms.neural.ppo import PpoActor
from fastac.algorithms.neural.rollout_buffer import RolloutBuffer
from fastac.schema import Arrays


def prefix_keys(prefix: str, arrays: Arrays) -> Arrays:
    """Return `arrays` with each key written as `prefix.key`."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


class ActorCriticLearner:
    """PPO or the natural actor-critic, as `settings.algorithm` selects."""

    def __init__(
        self,
        policy: PolicyNetwork,
        critic: Critic,
        buffer: RolloutBuffer,
        settings: ResolvedSettings,
    ) -> None:
        actor_class = PpoActor if settings.algorithm == "ppo" else NaturalGradientActor
        self._actor, self.critic = actor_class(policy, buffer, settings), critic
        self._buffer, self._settings = buffer, settings
        self._exploration = ExplorationSchedule(policy, settings)
        self.checkpoint_arrays = {"variance_sums": self._exploration.variance_sums}
        self.checkpoint_arrays |= prefix_keys("actor", self._actor.checkpoint_arrays)
        self.checkpoint_arrays |= prefix_keys("critic", critic.checkpoint_arrays)

    def update(
        self, rng: np.random.Generator, decay: float
    ) -> Generator[None, None, dict[str, float]]:
        """Learn from the buffer, yielding between steps. Return one row of each curve."""
        settings = self._settings
        advantages, td_errors = self.critic.estimate_advantages(
            settings.gae_lambda, settings.critic_lambda
        )
        minibatches = list(
            self._buffer.draw_minibatches(rng, settings.epochs, settings.minibatches)
        )
        weights = self._exploration.compute_weights(self._buffer.arrays, advantages, decay)
        entropy, divergence, norm = yield from self._actor.update(
            advantages, minibatches, decay, weights
        )
        for minibatch in minibatches:
            self.critic.fit_minibatch(minibatch, decay * settings.learning_rate)
            yield
        return {
            "td_error": math.sqrt(np.square(td_errors).mean()),
            "gradient_norm": norm,
            "policy_entropy": entropy,
            "kl_divergence": divergence,
        }

    def export_outcome(self) -> Arrays:
        """Return the final critic."""
        network, statistics = self.critic.network, self._buffer.privileged_encoder.statistics
        return {
            "critic_weights": np.append(network.export_vector(network.parameters), statistics),
            "critic_offset": np.array(self.critic.offset),
            "critic_output_scale": np.array(self.critic.scale),
        }
