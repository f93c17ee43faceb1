"""The `Trainer` of neural agents, and the datasets that it stores."""

from functools import cached_property

import numpy as np

from fastac.algorithms.nac import final_evaluation
from fastac.algorithms.neural.actor_critic import ActorCriticLearner
from fastac.algorithms.neural.configuration import NeuralConfiguration
from fastac.algorithms.neural.critic import Critic
from fastac.algorithms.neural.networks import draw_initial_weights
from fastac.algorithms.neural.policy_network import PolicyNetwork
from fastac.algorithms.neural.rollout_buffer import RolloutBuffer
from fastac.algorithms.neural.run import Learner, NeuralRun
from fastac.schema import Arrays, Quantity, Schedule, Schema

_ITERATION, _EVALUATION = ("iteration",), ("eval_iteration",)
_QUANTITIES = {
    "training_return": Quantity(
        _ITERATION,
        "reward",
        "Mean undiscounted return of the training episodes that ended in this iteration, or in "
        "the last one where any did",
    ),
    "expected_return": Quantity(
        _EVALUATION, "reward", "Estimate: the mean discounted return of the evaluation episodes"
    ),
    "expected_return_error": Quantity(_EVALUATION, "reward", "Standard error of expected_return"),
    "episode_return": Quantity(
        _EVALUATION, "reward", "Estimate: the mean undiscounted return of those episodes"
    ),
    "episode_length": Quantity(_EVALUATION, "steps", "Estimate: the mean length of those episodes"),
    "policy_weights": Quantity(
        ("policy_feature",), "1", "The final policy's parameters, then its input statistics"
    ),
    "simulator_steps": Quantity((), "steps", "Steps taken for training, without evaluations"),
}
_LEARNER_QUANTITIES = {
    "td_error": Quantity(
        _ITERATION, "reward", "Root mean square of the iteration's temporal differences"
    ),
    "gradient_norm": Quantity(
        _ITERATION, "1", "Norm of the natural gradient, or mean norm of PPO's unclipped gradients"
    ),
    "policy_entropy": Quantity(_ITERATION, "nat", "Mean entropy of the policy on the rollout"),
    "kl_divergence": Quantity(
        _ITERATION, "nat", "Estimated mean KL divergence from the policy that collected the rollout"
    ),
    "critic_weights": Quantity(
        ("critic_feature",), "1", "The final critic's parameters, then its input statistics"
    ),
    "critic_offset": Quantity((), "reward", "V = critic_output_scale * output + critic_offset"),
    "critic_output_scale": Quantity((), "reward", "See critic_offset"),
}
_SNAPSHOTS = Quantity(("snapshot_iteration", "policy_feature"), "1", "Earlier policy_weights")


class NeuralTrainer(NeuralConfiguration):
    """PPO or the natural actor-critic on networks.

    Another algorithm on the same rollouts overrides `create_learner`, `learner_quantities` and
    `get_default_settings`.
    """

    learner_quantities = _LEARNER_QUANTITIES

    @cached_property
    def schema(self) -> Schema:
        agent, settings = self.agent, self.settings
        axes: dict[str, Schedule | np.ndarray] = {
            "iteration": Schedule(settings.iterations),
            "eval_iteration": Schedule(settings.iterations, settings.eval_every, includes_end=True),
            "policy_feature": np.arange(agent.actor.snapshot_size),
        }
        quantities = _QUANTITIES | self.learner_quantities
        if "critic_weights" in quantities:
            axes["critic_feature"] = np.arange(agent.critic.snapshot_size)
        if settings.final_episodes:
            quantities |= final_evaluation.QUANTITIES
        if settings.snapshot_every:
            schedule = Schedule(settings.iterations, settings.snapshot_every, includes_end=True)
            axes["snapshot_iteration"], quantities["weight_snapshots"] = schedule, _SNAPSHOTS
        if agent.memory_table is not None:
            axes["agent_state"] = agent.memory_table.names
        attributes: dict[str, str | int | float] = {
            "returns": "estimated",
            "policy_kind": "neural",
            "step_samples": self.step_samples,
            "eval_horizon": self.horizon,
        }
        return Schema(axes, quantities, agent.list_constants(), attributes)

    def start_run(self, seed: int, state: Arrays | None = None) -> NeuralRun:
        return NeuralRun(self, self.create_learner, seed, state)

    def create_learner(
        self, policy: PolicyNetwork, buffer: RolloutBuffer, rng: np.random.Generator
    ) -> Learner:
        """Return what updates `policy` from `buffer`. `rng` draws its initial parameters."""
        critic = Critic(
            self.agent.critic, draw_initial_weights(self.agent.critic, rng, 0.0), buffer
        )
        return ActorCriticLearner(policy, critic, buffer, self.settings)
