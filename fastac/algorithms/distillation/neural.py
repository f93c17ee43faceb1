"""Online DAgger for a neural student: gradient steps on the expert's labels of each rollout.

A rollout records the expert's inputs where an actor-critic records its critic's. The student's
inputs are recorded separately, and never include them.
"""

from collections.abc import Generator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastac.agents.neural import NeuralAgent
from fastac.algorithms.base import Run
from fastac.algorithms.distillation import base
from fastac.algorithms.distillation.experts import MAX_QUERY_ROWS, Expert, Queries, TableExpert
from fastac.algorithms.distillation.simulator_experts import SimulatorExperts
from fastac.algorithms.distillation.table_experts import TableExperts
from fastac.algorithms.neural.actor_critic import prefix_keys
from fastac.algorithms.neural.optimizers import Adam
from fastac.algorithms.neural.policy_network import PolicyNetwork
from fastac.algorithms.neural.rollout_buffer import RolloutBuffer
from fastac.algorithms.neural.run import NeuralRun
from fastac.algorithms.neural.trainer import NeuralTrainer
from fastac.errors import InputError
from fastac.models.finite import Model
from fastac.models.simulator import Simulator
from fastac.policies.architecture import Architecture
from fastac.schema import Arrays, Quantity, Schema
from fastac.settings.training import Settings

_STUDENT_SETTINGS = ("num_envs", "rollout_steps", "epochs", "anneal", "learning_rate")
_LEARNER_QUANTITIES = base.QUANTITIES | {
    "gradient_norm": Quantity(("iteration",), "1", "Mean norm of the unclipped gradients"),
    "policy_entropy": Quantity(("iteration",), "nat", "Mean entropy of the policy on the rollout"),
}
# Recorded inputs are normalized, clipped and stored as float32. With these statistics (count,
# mean, variance), the normalization is an exact division that keeps them within the clipping range.
_RAW_SCALE = 2.0**40
_RAW_STATISTICS = (1.0, 0.0, _RAW_SCALE**2)
_MAX_EXACT_INTEGER = 1 << 24


class NeuralDistillationTrainer(NeuralTrainer):
    """A `Trainer` whose student is a network. `agent.critic` only lists the expert's inputs.

    Raises:
        InputError: The model has no state, or the memory or the expert does not suit it.
    """

    learner_quantities = _LEARNER_QUANTITIES

    def __init__(self, model: Any, given: Settings) -> None:
        self._experts = (
            TableExperts(model, given.expert)
            if isinstance(model, Model)
            else SimulatorExperts(model, given)
        )
        super().__init__(model, given)
        if isinstance(self._experts, SimulatorExperts):
            self.settings = replace(self.settings, expert_steps=self._experts.training_steps)
            self.estimated_seconds += self._experts.estimated_seconds

    def build_agent(
        self, model: Any, given: Settings
    ) -> tuple[NeuralAgent, Settings, dict[str, str]]:
        agent, settings, fingerprints = super().build_agent(
            model, replace(given, critic="symmetric")
        )
        if agent.memory_table is not None:
            base.check_memory(agent.memory_table.node_count, settings)
        columns = agent.frame.list_columns("state")
        if isinstance(model, Model):
            columns = columns[:1]
        elif not isinstance(model, Simulator):
            columns = agent.frame.list_columns("observation") + columns
        if (level_count := agent.frame.variables.levels[columns].max()) > _MAX_EXACT_INTEGER:
            raise InputError(
                f"a variable of {model.name} has {level_count:,} values, and a neural student's "
                f"expert reads at most {_MAX_EXACT_INTEGER:,}: split it into several variables"
            )
        inputs = Architecture(tuple(columns), (), (), (0, 0), (1,), False, 1)
        settings, fingerprints = base.record_expert(
            settings, fingerprints, self._experts.content_hash
        )
        return replace(agent, critic=inputs), settings, fingerprints

    def get_default_settings(self, given: Settings) -> dict[str, Any]:
        defaults = super().get_default_settings(replace(given, algorithm="ppo"))
        return {name: defaults[name] for name in _STUDENT_SETTINGS}

    @cached_property
    def schema(self) -> Schema:
        schema = super().schema
        return replace(schema, constants=base.omit_critic(schema.constants))

    def start_run(self, seed: int, state: Arrays | None = None) -> Run:  # type: ignore[override]
        experts = self._experts
        if isinstance(experts, SimulatorExperts):
            return experts.start_run(self._start_student, seed, state)
        expert = TableExpert(experts.get_table(seed))
        return self._start_student(expert, experts.compute_return(seed), seed, state)

    def _start_student(
        self, expert: Expert, expert_return: float, seed: int, state: Arrays | None
    ) -> Run:
        return NeuralRun(self, partial(ImitationLearner, self, expert, expert_return), seed, state)


class ImitationLearner:
    """Takes an Adam step on -log π(expert's action) for each minibatch of the latest rollout."""

    def __init__(
        self,
        trainer: NeuralDistillationTrainer,
        expert: Expert,
        expert_return: float,
        policy: PolicyNetwork,
        buffer: RolloutBuffer,
        rng: np.random.Generator,
    ) -> None:
        self._expert, self._expert_return, self._settings = expert, expert_return, trainer.settings
        self._policy, self._buffer = policy, buffer
        state_start = trainer.agent.frame.slices["state"].start
        self._observation_size = sum(
            column < state_start for column in trainer.agent.critic.real_columns
        )
        self._optimizer = Adam(policy.network.parameters)
        self.checkpoint_arrays = prefix_keys("actor", self._optimizer.checkpoint_arrays)
        buffer.privileged_encoder.statistics[:] = _RAW_STATISTICS

    def update(
        self, rng: np.random.Generator, decay: float
    ) -> Generator[None, None, dict[str, float]]:
        """Label the rollout and learn from it, yielding between steps."""
        buffer, network, settings = self._buffer, self._policy.network, self._settings
        buffer.privileged_encoder.moments[:] = 0  # so that its statistics do not change
        labels = []
        for start in range(0, buffer.row_count, MAX_QUERY_ROWS):
            queries = self._get_queries(buffer.arrays.rows[start : start + MAX_QUERY_ROWS])
            labels.append(self._expert.sample_actions(queries, rng))
            yield
        labeled = buffer.arrays._replace(actions=np.concatenate(labels, dtype=np.float32).ravel())
        statistics = []
        for rows, sequences in buffer.draw_minibatches(rng, settings.epochs, settings.minibatches):
            inputs, hidden = buffer.policy_encoder.inputs, buffer.initial_hidden[sequences]
            scores, count = self._policy.evaluate_actions(inputs, labeled, rows, hidden), len(rows)
            gradients = scores.scores.reshape(-1, network.output_width)[:count]
            np.multiply(gradients, -1 / count, out=network.output_gradients[:count])
            norm = self._optimizer.apply_gradient(
                network.backward(), decay * settings.learning_rate
            )
            loss = -scores.log_probabilities[:count].mean()
            statistics.append((loss, scores.entropies[:count].mean(), norm))
            yield
        losses, entropies, norms = np.transpose(statistics)
        return {
            "imitation_loss": losses[: settings.minibatches].mean(),  # the first epoch
            "policy_entropy": entropies.mean(),
            "gradient_norm": norms.mean(),
        }

    def _get_queries(self, rows: np.ndarray) -> Queries:
        buffer, encoder = self._buffer, self._buffer.privileged_encoder
        values = encoder.inputs.reals.reshape(-1, len(encoder.statistics))[rows].astype(float)
        observations, states = np.split(_RAW_SCALE * values, [self._observation_size], axis=1)
        masks = buffer.arrays.masks.reshape(buffer.row_count, -1)[rows]
        return Queries(states, observations, masks if masks.size else None)

    def export_outcome(self) -> Arrays:
        return {"expert_return": np.array(self._expert_return)}
