"""The Python side of the compiled loop: its arrays, short calls to it, and its checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from fastac.algorithms.nac import checkpoint
from fastac.errors import NumericalError, format_option
from fastac.kernels.nac.boundary_td import MIN_RADIUS, run_boundary_td_updates
from fastac.kernels.nac.features import DenseRows, FeatureRows, OneHotRows
from fastac.kernels.nac.loop import (
    LOOP_STATE_DTYPE,
    NOT_FINITE,
    RECORD_WIDTH,
    Hyperparameters,
    Learner,
    Sampler,
    run_iterations,
)
from fastac.kernels.nac.softmax import Score, create_gradient
from fastac.kernels.nac.updates import create_advantage_cache, create_batch
from fastac.kernels.nac.weights import compute_mean_iterate, create_weights
from fastac.schema import Arrays

MAX_ITERATIONS_PER_CALL = 1 << 15
_CALL_SECONDS = 0.04  # nominal, so that a much slower machine still handles Ctrl-C promptly


@dataclass(frozen=True)
class RewardScaling:
    """The kernels use the scaled reward (reward - min_reward) / span."""

    min_reward: float
    span: float
    discount: float

    def to_return(self, mean_reward: Any) -> Any:
        """Return the discounted sum, in the model's units, of this scaled reward at every step."""
        return (self.min_reward + self.span * mean_reward) / (1 - self.discount)


def create_learner(
    features: FeatureRows,
    score: Score,
    params: Hyperparameters,
    *,
    weight_count: int,
    input_count: int,
    radius: float,
    batch_size: int,
    row_entries: tuple[float, float],
) -> Learner:
    """Allocate the critic, the gradient and their workspace.

    Args:
        features: The critic's feature rows.
        score: The policy's score.
        params: The loop's settings.
        weight_count: The number of the critic's weights.
        input_count: The number of the critic's inputs.
        radius: The radius of the projection.
        batch_size: The samples in a batch.
        row_entries: The non-zeros in a feature row of the critic and of the policy.
    """
    policy = score.policy

    def should_track(rows: FeatureRows, touched_count: float, size: int) -> bool:
        return not isinstance(rows, DenseRows) and touched_count < size

    tracks_critic = should_track(features, 2 * params.td_steps * row_entries[0], weight_count)
    touched_count = params.npg_steps * row_entries[1] * policy.action_count / 2
    tracks_gradient = should_track(policy.features, touched_count, len(policy.theta))
    critic, batch = create_weights(weight_count, 1, radius, tracks_critic), create_batch(batch_size)
    loop_state, boundary_td_address = np.zeros(1, LOOP_STATE_DTYPE)[0], 0
    # That kernel rounds differently, and a stored training run must repeat bit for bit.
    if not params.npg_steps and isinstance(features, OneHotRows) and radius > MIN_RADIUS:
        arguments = critic, batch, 0, 0.0, 0.0, loop_state
        boundary_td_address = run_boundary_td_updates.get_address(*arguments)
    return Learner(
        features=features,
        critic=critic,
        score=score,
        gradient=create_gradient(score, radius, tracks_gradient),
        advantages=create_advantage_cache(input_count, policy.action_count),
        batch=batch,
        loop_state=loop_state,
        boundary_td_address=boundary_td_address,
    )


def create_divergence_error(iteration: int, **options: float) -> NumericalError:
    """Return the error for non-finite weights, which the given options may have caused."""
    values = ", ".join(format_option(name, value) for name, value in options.items())
    return NumericalError(
        f"the weights became NaN or infinite in iteration {iteration}: reduce one of {values}"
    )


class TrainingLoop:
    """One run's kernel arguments.

    `checkpoint_arrays` are the arrays and records that a checkpoint holds, by stored key.
    `sample_seconds` is the nominal time of one sample.
    """

    def __init__(
        self,
        sampler: Sampler,
        sampler_arrays: dict[str, Any],
        learner: Learner,
        params: Hyperparameters,
        scaling: RewardScaling,
        sample_seconds: float,
    ) -> None:
        self.sampler, self.learner = sampler, learner
        self.hyperparameters, self.scaling = params, scaling
        self.samples_per_call = max(1, int(_CALL_SECONDS / sample_seconds))
        self.checkpoint_arrays = sampler_arrays | checkpoint.collect_learner_state(learner)
        self._is_first_call = True

    @property
    def iteration(self) -> int:
        return int(self.learner.loop_state["iteration"])

    def advance(self, until: int) -> Arrays:
        """Make one short call that stops at iteration `until` or earlier, and return its records.

        Raises:
            NumericalError: The weights are no longer finite.
        """
        first_iteration, params = self.iteration, self.hyperparameters
        records = np.empty((min(until - first_iteration, MAX_ITERATIONS_PER_CALL), RECORD_WIDTH))
        status = run_iterations(
            self.sampler, self.learner, params, records.ravel(),
            first_iteration + len(records), self.samples_per_call, self._is_first_call,
        )  # fmt: skip
        self._is_first_call = False
        if status == NOT_FINITE:
            rates = {"td_rate": params.td_rate}
            if params.npg_steps:
                rates |= {"npg_rate": params.npg_rate, "policy_rate": params.policy_rate}
            raise create_divergence_error(
                self.iteration, **rates, radius=self.learner.critic.radius
            )
        mean_reward, td_error, gradient_norm = records[: self.iteration - first_iteration].T
        return {
            "sampled_return": self.scaling.to_return(mean_reward),
            "td_error": self.scaling.span * td_error,
            "gradient_norm": self.scaling.span * gradient_norm,
        }

    def get_critic_weights(self) -> tuple[np.ndarray, float]:
        """Return β̄ of the last TD phase, and the offset in Q = span * features @ β̄ + offset."""
        weights = compute_mean_iterate(self.learner.critic, self.hyperparameters.td_steps)
        return weights, float(self.scaling.to_return(self.learner.loop_state["reward_baseline"]))

    def get_checkpoint(self) -> Arrays:
        """Return a copy of `checkpoint_arrays`."""
        return checkpoint.encode_state(self.checkpoint_arrays)

    def restore(self, state: Arrays) -> None:
        """Continue from a result of `get_checkpoint`."""
        checkpoint.restore_state(self.checkpoint_arrays, state)

    def measure_iteration_seconds(
        self, advance: Callable[[int], object], iteration_count: int, time_limit: float
    ) -> float:
        """Run a new loop for about `time_limit` seconds, and extrapolate to one iteration.

        Args:
            advance: `self.advance`, or a function that wraps it.
            iteration_count: The length of the run, beyond which there is no need to measure.
            time_limit: The seconds to measure for, after the first batch.
        """
        advance(0)  # compiles
        max_samples_per_call, self.samples_per_call = self.samples_per_call, 1
        start_time = perf_counter()
        advance(1)
        first_batch_seconds, first_batch_size = perf_counter() - start_time, self._count_samples()
        start_time, elapsed = perf_counter(), 0.0
        while elapsed < time_limit and self.iteration <= iteration_count:
            advance(iteration_count + 1)
            elapsed = perf_counter() - start_time
            # Calls grow gradually, since a sample may take far longer than its nominal time.
            self.samples_per_call = min(self._count_samples(), max_samples_per_call)
        iteration_samples = self.hyperparameters.td_steps + self.hyperparameters.npg_steps
        seconds = elapsed * iteration_samples / (self._count_samples() - first_batch_size)
        # Only the first batch includes the start of an iteration, unless a second one began.
        return seconds if self.iteration else seconds + first_batch_seconds

    def _count_samples(self) -> int:
        state, params = self.learner.loop_state, self.hyperparameters
        unfinished_count = (
            state["pilot_steps_done"] + state["td_steps_done"] + state["npg_steps_done"]
        )
        return self.iteration * (params.td_steps + params.npg_steps) + int(unfinished_count)
