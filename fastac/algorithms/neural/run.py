"""One seed of a neural agent: the loop over evaluations, rollouts and updates."""

import math
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

import numpy as np

from fastac.algorithms.base import worker_process_count
from fastac.algorithms.nac.checkpoint import encode_state, restore_state
from fastac.algorithms.nac.final_evaluation import FinalEvaluator
from fastac.algorithms.neural.actor_critic import prefix_keys
from fastac.algorithms.neural.configuration import NeuralConfiguration
from fastac.algorithms.neural.evaluation import PolicyEvaluator
from fastac.algorithms.neural.networks import draw_initial_weights
from fastac.algorithms.neural.policy_network import PolicyNetwork
from fastac.algorithms.neural.rollout_buffer import RolloutBuffer, create_input_statistics
from fastac.environments.batched import EnvironmentBatch
from fastac.errors import NumericalError, format_option
from fastac.kernels.rng.splitmix64 import create_stream
from fastac.schema import Arrays
from fastac.utils.arrays import select_for_seed

_POLICY_HEAD_GAIN = 0.01  # the first policy is almost uniform
_INITIAL_DEVIATION = 0.5  # of a continuous action, whose bounds are -1 and 1
_ADVANCE_SECONDS = 0.05
# Purposes of NumPy generators. Stream 0 is for training, and stream 1 + t evaluates iteration t.
_INITIALIZATION, _SHUFFLING = 1 << 41, (1 << 41) + 1


class Learner(Protocol):
    """Updates a policy from each rollout."""

    checkpoint_arrays: Arrays  # all that changes between iterations, the policy's parameters too

    def update(
        self, rng: np.random.Generator, decay: float
    ) -> Generator[None, None, dict[str, float]]:
        """Learn from the buffer, yielding between steps. Return one row of each curve.

        With annealing, `decay` falls from 1 to 0 over the run. Otherwise it is 1.
        """

    def export_outcome(self) -> Arrays:
        """Return the quantities that are not curves."""


def _play_episodes(
    evaluator: PolicyEvaluator,
    seed: int,
    snapshot: np.ndarray,
    episode_count: int,
    stream_index: int,
    is_final: bool,
) -> dict[str, float]:
    steps = evaluator.evaluate(snapshot, episode_count, create_stream(seed, stream_index), is_final)
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            return stop.value


class NeuralRun:
    """A `Run` that can pause inside an iteration. Its checkpoint is that iteration's start."""

    def __init__(
        self,
        config: NeuralConfiguration,
        create_learner: Callable[[PolicyNetwork, RolloutBuffer, np.random.Generator], Learner],
        seed: int,
        state: Arrays | None,
    ) -> None:
        self._config, self._seed, self._settings = config, seed, config.settings
        rng, self._workers = np.random.default_rng([seed, _INITIALIZATION]), self._start_workers()
        with self._stop_workers_on_error():
            self.policy = self._create_policy(rng)
            self.buffer = self._create_buffer()
            self.learner = create_learner(self.policy, self.buffer, rng)
            self._evaluator = PolicyEvaluator(config, self._workers)
        self._snapshot = self.policy.export_snapshot()
        play = partial(_play_episodes, self._evaluator, seed)
        self._final_evaluator = FinalEvaluator(config.settings, self._snapshot, play)
        self._iteration, self._training_return = np.zeros(1, np.int64), np.full(1, math.nan)
        self._checkpoint_arrays = {
            "iteration": self._iteration,
            "training_return": self._training_return,
            "input_statistics": self.policy.statistics,
            **prefix_keys("rollout", self.buffer.checkpoint_arrays),
            **self.learner.checkpoint_arrays,
            **self._final_evaluator.checkpoint_arrays,
        }
        self._pending: tuple[Arrays, Generator[None, None, Arrays]] | None = None
        if state is not None:
            restore_state(self._checkpoint_arrays, state)
            if config.batched_model.is_external:  # the running episodes are lost
                self.buffer.request_reset(config.max_steps)

    def _start_workers(self) -> Any:
        if not self._config.batched_model.is_external:
            return None
        from fastac.environments.gymnasium_workers import EnvironmentWorkers

        process_count = worker_process_count.get()
        return EnvironmentWorkers(self._config.model, self._settings.num_envs, process_count)

    @contextmanager
    def _stop_workers_on_error(self) -> Iterator[None]:
        """A sweep keeps a failed run's exception, whose traceback would keep the workers alive."""
        try:
            yield
        except BaseException:
            if self._workers is not None:
                self._workers.stop()
            raise

    def _create_policy(self, rng: np.random.Generator) -> PolicyNetwork:
        config, agent = self._config, self._config.agent
        weights = draw_initial_weights(agent.actor, rng, _POLICY_HEAD_GAIN)
        weights[len(weights) - len(agent.head.lows) :] = math.log(_INITIAL_DEVIATION)
        policy = PolicyNetwork(
            agent.actor,
            agent.head,
            weights,
            create_input_statistics(agent.actor, agent.frame),
            config.batched_model.mask_size,
            config.step_samples,
            self._settings.num_envs,
        )
        if snapshots := agent.initial_snapshots:
            policy.import_snapshot(select_for_seed(snapshots, self._seed))
        return policy

    def _create_buffer(self) -> RolloutBuffer:
        config, critic, frame = self._config, self._config.agent.critic, self._config.agent.frame
        batch = EnvironmentBatch(
            config.batched_model,
            self._settings.num_envs,
            config.restart_probability,
            self._workers,
            reads_state=frame.is_state_read_by(critic),
        )
        privileged = critic, create_input_statistics(critic, frame)
        buffer = RolloutBuffer(batch, self.policy, self._settings.rollout_steps, privileged)
        buffer.request_reset(config.max_steps, create_stream(self._seed))
        return buffer

    @property
    def iteration(self) -> int:
        return self._iteration.item()

    def advance(self) -> Arrays:
        if self._pending is None:
            # A reference cycle would keep the workers of an interrupted run alive.
            self._pending = self.get_checkpoint(), NeuralRun._run_iteration(weakref.proxy(self))
        deadline = time.monotonic() + _ADVANCE_SECONDS
        # Divergence is reported after the iteration.
        with self._stop_workers_on_error(), np.errstate(all="ignore"):
            try:
                next(self._pending[1])
                while time.monotonic() < deadline:
                    next(self._pending[1])
            except StopIteration as stop:
                self._pending = None
                return stop.value
        return {}

    def get_checkpoint(self) -> Arrays:
        return encode_state(self._pending[0] if self._pending else self._checkpoint_arrays)

    def get_outcome(self) -> Arrays:
        self._snapshot[:] = self.policy.export_snapshot()
        with self._stop_workers_on_error():
            outcome = self._final_evaluator.evaluate(self.iteration)
        outcome |= self.learner.export_outcome() | {
            "policy_weights": self._snapshot.copy(),
            "simulator_steps": np.array(self.iteration * self._config.step_samples),
        }
        if self._settings.snapshot_every:
            outcome["weight_snapshots"] = self._snapshot[None].copy()
        return outcome

    def _run_iteration(self) -> Generator[None, None, Arrays]:
        settings, buffer, iteration = self._settings, self.buffer, self.iteration
        row: dict[str, float | np.ndarray] = {}
        if settings.snapshot_every and iteration % settings.snapshot_every == 0:
            row["weight_snapshots"] = self.policy.export_snapshot()
        if iteration % settings.eval_every == 0:
            self._snapshot[:] = self.policy.export_snapshot()
            stream = create_stream(self._seed, 1 + iteration)
            count = settings.eval_episodes
            summary = yield from self._evaluator.evaluate(self._snapshot, count, stream, False)
            self._final_evaluator.record(iteration, summary["expected_return"])
            row |= summary
        # The statistics stay fixed from here to the next rollout, so that updates see the
        # inputs that the policy acted on.
        buffer.policy_encoder.update_statistics()
        buffer.privileged_encoder.update_statistics()
        yield from buffer.collect(self._config.steps_per_call)
        if len(episodes := buffer.list_episodes()[1]):
            self._training_return[0] = episodes[:, 1].mean()
        rng = np.random.default_rng([self._seed, _SHUFFLING, iteration])
        decay = 1 - iteration / settings.iterations if settings.anneal else 1.0
        curves = yield from self.learner.update(rng, decay)
        self._check_finite(curves)
        self._iteration += 1
        row |= curves | {"training_return": self._training_return.item()}
        return {name: np.array([value]) for name, value in row.items()}

    def _check_finite(self, curves: dict[str, float]) -> None:
        values: dict[str, Any] = {**curves, **self.learner.checkpoint_arrays}
        names = [name for name, value in values.items() if not np.isfinite(value).all()]
        if names:
            raise NumericalError(
                f"training diverged in iteration {self.iteration}, where {names[0]} became NaN or "
                f"infinite: reduce {format_option('learning_rate', self._settings.learning_rate)}"
            )
