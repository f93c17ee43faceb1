"""DAgger for a student with linear features on a simulator or an environment.

One-hot features are fitted to all labels so far. Other features take an AdaGrad step on each batch
of new labels.
"""

import time
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fastac.algorithms.base import Run
from fastac.algorithms.distillation import base
from fastac.algorithms.distillation.experts import Expert, Queries
from fastac.algorithms.distillation.simulator_experts import SimulatorExperts
from fastac.algorithms.nac.checkpoint import collect_simulator_state, encode_state, restore_state
from fastac.algorithms.nac.simulator import SimulatorRun, SimulatorTrainer
from fastac.environments.compiled import SimulatorRunner, view_weight_table
from fastac.features.vector import FeatureMap
from fastac.kernels.nac.updates import create_batch
from fastac.kernels.rng.splitmix64 import create_stream
from fastac.kernels.simulator.sampler import sample_frames
from fastac.models.simulator import MAX_EPISODE_STEPS, GenerativeModel, Simulator
from fastac.schema import CURVES, Arrays, Schema
from fastac.settings.training import Settings
from fastac.utils.keys import factorize_keys

_DEFAULT_QUERIES, _DEFAULT_ENVIRONMENT_QUERIES = 10_240, 2048
_BATCH_SIZE = 256
_ADAGRAD_RATE, _ADAGRAD_EPSILON = 1.0, 1e-2
_QUERY_SECONDS = 1e-6  # nominal, for the expert and the update
_ADVANCE_SECONDS = 0.05
_LABELING = 1 << 42  # the purpose of a NumPy generator
_NAC_SETTINGS = ("td_steps", "npg_steps", "radius", "td_rate", "npg_rate", "policy_rate")


def _encode_constant(state: np.ndarray, memory: np.ndarray, out: np.ndarray) -> None:
    out[0] = 0


class SimulatorDistillationTrainer:
    """A `Trainer` whose student has the memory, features and evaluation of the linear actor.

    Raises:
        InputError: The model has no state, or a setting or the expert does not suit it.
    """

    extendable = True

    def __init__(self, model: GenerativeModel, given: Settings) -> None:
        self._experts = SimulatorExperts(model, given)
        is_compiled = isinstance(model, Simulator)
        default_count = _DEFAULT_QUERIES if is_compiled else _DEFAULT_ENVIRONMENT_QUERIES
        self.query_count = given.expert_queries or default_count
        # This trainer is never run, so it gets the smallest critic.
        nac_settings = replace(
            given,
            critic="symmetric",
            critic_features=FeatureMap(_encode_constant, 1, active=1),
            iterations=given.iterations or base.DEFAULT_ITERATIONS,
            td_steps=self.query_count,
            npg_steps=1,
            eval_every=given.eval_every or 5,
        )
        nac = self.nac_trainer = SimulatorTrainer(model, nac_settings)
        settings, self.fingerprints = base.record_expert(
            nac.settings, base.omit_critic(nac.fingerprints), self._experts.content_hash
        )
        unused: dict[str, Any] = dict.fromkeys(_NAC_SETTINGS)
        self.settings = replace(
            settings,
            **unused,
            expert_queries=self.query_count,
            expert_steps=self._experts.training_steps,
        )
        self.head, self.memory_bytes = self._experts.head, nac.memory_bytes
        labeling_seconds = nac.resolved.iterations * self.query_count * _QUERY_SECONDS
        self.estimated_seconds = (
            self._experts.estimated_seconds + nac.estimated_seconds + labeling_seconds
        )

    @cached_property
    def schema(self) -> Schema:
        schema = self.nac_trainer.schema
        quantities = {
            name: value for name, value in schema.quantities.items() if name not in CURVES
        }
        return Schema(
            base.omit_critic(schema.axes),
            base.omit_critic(quantities) | base.QUANTITIES,
            schema.constants,
            base.omit_critic(schema.attributes) | {"step_samples": self.query_count},
        )

    def start_run(self, seed: int, state: Arrays | None = None) -> Run:
        return self._experts.start_run(self._start_student, seed, state)

    def _start_student(
        self, expert: Expert, expert_return: float, seed: int, state: Arrays | None
    ) -> Run:
        return _StudentRun(self, expert, expert_return, seed, state)


class _StudentRun(SimulatorRun):
    """Evaluates like a run of the natural actor-critic, but trains with an `ImitationLoop`."""

    def __init__(
        self,
        trainer: SimulatorDistillationTrainer,
        expert: Expert,
        expert_return: float,
        seed: int,
        state: Arrays | None,
    ) -> None:
        self._student_trainer, self._expert, self._expert_return = trainer, expert, expert_return
        super().__init__(trainer.nac_trainer, seed, state)

    def reads_state(self) -> bool:
        return True

    def create_loop(self) -> tuple[Any, SimulatorRunner]:
        loop = ImitationLoop(
            self._student_trainer, self._expert, self.seed, self.theta, self.stepper
        )
        return loop, loop.runner

    def export_outcome(self) -> Arrays:
        return {"expert_return": np.array(self._expert_return)}


class ImitationLoop:
    """Samples the student's visitation in batches, and updates `theta` in place from the labels."""

    def __init__(
        self,
        trainer: SimulatorDistillationTrainer,
        expert: Expert,
        seed: int,
        theta: np.ndarray,
        stepper: Any,
    ) -> None:
        self._trainer, self._expert, self._seed = trainer, expert, seed
        simulator = trainer.nac_trainer.compiled_simulator
        self._model, self._layout = simulator.model, simulator.frame_layout
        self._features = trainer.nac_trainer.agent.actor.features
        self._encoder, score = simulator.create_actor(theta, _BATCH_SIZE)
        self._policy, self._batch = score.policy, create_batch(_BATCH_SIZE)
        max_steps = self._model.max_steps or MAX_EPISODE_STEPS**2
        self.runner = SimulatorRunner(
            simulator, self._encoder, create_stream(seed), stepper, max_steps=max_steps
        )
        self._frames = np.zeros((_BATCH_SIZE, self._layout.size))
        self._weights = view_weight_table(theta, self._features)
        # For one-hot features the label counts, and otherwise the sums of squared gradients.
        self._sums = np.zeros(self._weights.shape)
        self._progress = np.zeros(2, np.int64)  # the iteration, and its finished queries
        self._loss_sum = np.zeros(1)
        self.checkpoint_arrays = collect_simulator_state(self.runner.simulator_state) | {
            "theta": theta,
            "sums": self._sums,
            "progress": self._progress,
            "loss_sum": self._loss_sum,
        }

    @property
    def iteration(self) -> int:
        return int(self._progress[0])

    def advance(self, until: int) -> Arrays:
        """Work for a short time, up to iteration `until`, and return the new rows of the curves."""
        query_count, losses = self._trainer.query_count, []
        deadline = time.monotonic() + _ADVANCE_SECONDS
        while self.iteration < until:
            count = min(_BATCH_SIZE, query_count - int(self._progress[1]))
            self._learn_from_batch(count)
            self._progress[1] += count
            if self._progress[1] == query_count:
                losses.append(self._loss_sum[0] / query_count)
                self._progress[:], self._loss_sum[0] = (self.iteration + 1, 0), 0
            if time.monotonic() >= deadline:
                break
        return {"imitation_loss": np.array(losses)}

    def get_checkpoint(self) -> Arrays:
        return encode_state(self.checkpoint_arrays)

    def restore(self, state: Arrays) -> None:
        restore_state(self.checkpoint_arrays, state)

    def _learn_from_batch(self, count: int) -> None:
        model, layout, frames = self._model, self._layout, self._frames[:count]
        is_markov = self._trainer.settings.sampler == "markov"
        sample_frames(
            self.runner.simulator_state, self._policy, model.discount, is_markov,
            self._batch, count, self._frames.ravel(),
        )  # fmt: skip
        masks = frames[:, layout.mask] if layout.mask_size else None
        queries = Queries(frames[:, layout.state], frames[:, layout.observation], masks)
        rng = np.random.default_rng([self._seed, _LABELING, *self._progress])
        actions = self._expert.sample_actions(queries, rng) @ self._trainer.head.joint_strides
        inputs = self._batch.agent_state[:count]
        probabilities = self._policy.probability.reshape(-1, model.actions)[inputs]
        likelihoods = probabilities[np.arange(count), actions]
        self._loss_sum -= np.log(np.maximum(likelihoods, base.MIN_PROBABILITY)).sum()
        if self._encoder.is_block_local:
            probabilities[np.arange(count), actions] -= 1
            self._apply_gradient(probabilities)
        else:
            np.add.at(self._sums, (inputs, actions), 1)
            changed = np.unique(inputs)
            self._weights[changed] = base.compute_frequency_logits(self._sums[changed])
            self._policy.squared_probability_sum[changed] = 0  # marks the probabilities as stale

    def _apply_gradient(self, logit_gradients: np.ndarray) -> None:
        """Take an AdaGrad step, given the loss's gradient [sample, action] by each logit."""
        count, width = len(logit_gradients), self._features.width
        rows = self._encoder.rows.reshape(-1, width)[:count]
        if self._features.active:
            changed, indices = factorize_keys(rows)
            gradient = np.zeros((len(changed), logit_gradients.shape[1]))
            np.add.at(gradient, indices, logit_gradients[:, None] / np.sqrt(width))
        else:
            changed, gradient = np.arange(width), np.einsum("nf,na->fa", rows, logit_gradients)
        self._sums[changed] += gradient**2
        self._weights[changed] -= (
            _ADAGRAD_RATE * gradient / np.sqrt(self._sums[changed] + _ADAGRAD_EPSILON)
        )
