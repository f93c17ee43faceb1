"""Natural actor-critic: the loop over iterations, for any sampler and any features.

An iteration runs `td_steps` TD updates, then `npg_steps` NPG updates, then one policy step. The
loop can pause after any batch, since all its state is in the arrays and records of its arguments.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastac.jit.decorators import StructKernel, inlined, inner
from fastac.jit.intrinsics import call_entry_point, disable_unrolling
from fastac.kernels.nac.boundary_td import BOUNDARY_FRACTION
from fastac.kernels.nac.features import FeatureRows
from fastac.kernels.nac.softmax import (
    ALL_AGENT_STATES,
    Score,
    SoftmaxPolicy,
    compute_normalized_rate,
    compute_squared_fisher_norm,
)
from fastac.kernels.nac.updates import (
    BATCH_SIZE,
    AdvantageCache,
    SampleBatch,
    fill_advantages,
    run_npg_updates,
    run_td_updates,
)
from fastac.kernels.nac.weights import ProjectedWeights, compute_mean_entry, reset_weights

RUNNING, NOT_FINITE, SAMPLER_FAILED = range(3)
RECORD_WIDTH = 3  # values of an iteration: the mean reward, the root mean square of δ, and ‖w̄‖

LOOP_STATE_DTYPE = np.dtype(
    [
        ("iteration", np.int64),
        ("pilot_steps_done", np.int64),
        ("td_steps_done", np.int64),  # in this iteration
        ("npg_steps_done", np.int64),
        ("advantage_epoch", np.int64),  # increases when cached advantages become stale
        ("reward_sum", float),  # over this iteration's TD samples
        ("regularized_reward_sum", float),  # the same, with the entropy bonus
        ("squared_error_sum", float),
        ("fisher_ema", float),  # exponential moving average of the squared Fisher norm of w̄
        ("fisher_ema_weight", float),  # its total weight, for bias correction
        ("reward_baseline", float),  # subtracted from the rewards that the critic has learned
        ("next_reward_baseline", float),
    ]
)


class Sampler(Protocol):
    """A named tuple with compiled methods, which samples the policy's discounted visitation.

    `remaining_samples` counts the samples that the current policy has yet to provide, including
    the requested ones.
    """

    def update_policy(
        self, policy: SoftmaxPolicy, changed_states: np.ndarray, changed_count: int
    ) -> None:
        """θ has changed in `changed_states[:changed_count]`, or in `ALL_AGENT_STATES`."""

    def begin_iteration(self, policy: SoftmaxPolicy, iteration: int) -> None:
        """Called when an iteration begins, and again if it is resumed from a checkpoint."""

    def sample_td_batch(
        self,
        policy: SoftmaxPolicy,
        batch: SampleBatch,
        count: int,
        reward_baseline: float,
        remaining_samples: int,
    ) -> tuple[float, float]:
        """Fill `row`, `next_row` and `target`, subtracting the baseline from each scaled reward.

        Returns the sum of the samples' first rewards, without and with the entropy bonus.
        """

    def sample_actor_batch(
        self, policy: SoftmaxPolicy, batch: SampleBatch, count: int, remaining_samples: int
    ) -> None:
        """Fill `critic_input`, `agent_state` and `action`."""

    def has_failed(self) -> bool: ...


class Hyperparameters(NamedTuple):
    """The settings that the loop reads, for rewards scaled to [0, 1]."""

    td_steps: int
    npg_steps: int  # 0 stops after TD, which a larger `td_steps` can then continue
    pilot_steps: int  # samples that estimate the first reward baseline
    bootstrap_discount: float  # γ^m
    td_rate: float
    npg_rate: float
    policy_rate: float
    entropy_weight: float
    is_practical: bool  # center the rewards, warm-start the critic and normalize the policy step
    is_block_local: bool  # whether a batch's feature rows are valid only within that batch


class Learner(NamedTuple):
    features: FeatureRows  # the critic's
    critic: ProjectedWeights
    score: Score
    gradient: ProjectedWeights
    advantages: AdvantageCache
    batch: SampleBatch
    loop_state: Any  # a record of LOOP_STATE_DTYPE
    boundary_td_address: int  # of `run_boundary_td_updates`, or 0 if it is not used


@StructKernel
def run_iterations(
    sampler: Sampler,
    learner: Learner,
    params: Hyperparameters,
    records: np.ndarray,
    stop_iteration: int,
    sample_budget: int,
    is_first_call: bool,
) -> int:
    """Run until `stop_iteration`, or for about `sample_budget` samples, and return a status.

    Each finished iteration appends a row to `records`.
    """
    features, critic, score, gradient, advantages, batch, state, boundary_td_address = learner
    policy, first_iteration, batch_size = score.policy, state.iteration, len(batch.row)
    changed_count, policy_changed, needs_begin = ALL_AGENT_STATES, is_first_call, is_first_call
    while True:
        if policy_changed:
            sampler.update_policy(policy, gradient.touched_groups, changed_count)
            policy_changed = False
        needs_begin |= state.td_steps_done == 0
        if sampler.has_failed() or state.iteration >= stop_iteration or sample_budget <= 0:
            return SAMPLER_FAILED if sampler.has_failed() else RUNNING
        if needs_begin:
            sampler.begin_iteration(policy, state.iteration)
            needs_begin = False

        pilot_left = params.pilot_steps - state.pilot_steps_done
        td_left = params.td_steps - state.td_steps_done
        npg_left = params.npg_steps - state.npg_steps_done
        phase_left = pilot_left or td_left or npg_left
        remaining_samples = pilot_left + td_left + npg_left
        if not phase_left:
            is_finite = math.isfinite(state.squared_error_sum + critic.state.squared_norm)
            return RUNNING if is_finite else NOT_FINITE
        # The partial batch comes first, since the last batch also estimates the Fisher norm.
        count = (phase_left - 1) % batch_size + 1
        sample_budget -= count

        if pilot_left or td_left:
            reward_sum, regularized_reward_sum = sampler.sample_td_batch(
                policy, batch, count, state.next_reward_baseline, remaining_samples
            )
            state.regularized_reward_sum += regularized_reward_sum
            if pilot_left:
                state.pilot_steps_done += count
                if count == pilot_left:
                    state.next_reward_baseline = state.regularized_reward_sum / params.pilot_steps
                    state.regularized_reward_sum = 0.0
                continue
            if not state.td_steps_done:
                reset_weights(critic, params.is_practical and state.iteration > 0)
                state.reward_baseline = state.next_reward_baseline
            state.reward_sum += reward_sum
            start, td_rate, discount = 0, params.td_rate, params.bootstrap_discount
            min_squared_norm = BOUNDARY_FRACTION * critic.state.max_squared_norm
            if boundary_td_address and critic.state.squared_norm > min_squared_norm:
                arguments = critic, batch, count, td_rate, discount, state
                start = call_entry_point(boundary_td_address, arguments)
            state.squared_error_sum += run_td_updates(
                features, critic, batch, start, count, td_rate, discount
            )
            state.td_steps_done += count
            continue

        if not state.npg_steps_done:
            reset_weights(gradient, False)
        state.advantage_epoch += params.is_block_local or not state.npg_steps_done
        sampler.sample_actor_batch(policy, batch, count, remaining_samples)
        fill_advantages(
            features, critic, params.td_steps, policy, params.entropy_weight,
            advantages, state.advantage_epoch, batch, count,
        )  # fmt: skip
        run_npg_updates(score, gradient, batch, count, params.npg_rate)
        state.npg_steps_done += count
        if count == npg_left:
            record_start = (state.iteration - first_iteration) * RECORD_WIDTH
            if not _finish_iteration(learner, params, count, records, record_start):
                return NOT_FINITE
            changed_count, policy_changed = score.count_changed_rows(gradient), True


@inlined
def _finish_iteration(
    learner: Learner,
    params: Hyperparameters,
    sample_count: int,
    records: np.ndarray,
    record_start: int,
) -> bool:
    """Step the policy and record the iteration. Returns whether all values are finite."""
    _, critic, score, gradient, _, batch, state, _ = learner
    squared_norm, max_entry = _average_gradient(score, gradient, params.npg_steps)
    step_size = params.policy_rate
    if params.is_practical:
        squared_fisher_norm = compute_squared_fisher_norm(
            score.policy, gradient.unscaled, batch.agent_state, min(sample_count, BATCH_SIZE)
        )
        step_size = compute_normalized_rate(step_size, state, squared_fisher_norm, max_entry)
        state.next_reward_baseline = state.regularized_reward_sum / params.td_steps
    theta_norm = _step_policy(score.policy.theta, gradient, step_size)
    magnitude = theta_norm + squared_norm + state.squared_error_sum
    if not math.isfinite(magnitude + critic.state.squared_norm + gradient.state.squared_norm):
        return False
    records[record_start] = state.reward_sum / params.td_steps
    records[record_start + 1] = math.sqrt(state.squared_error_sum / params.td_steps)
    records[record_start + 2] = math.sqrt(squared_norm)
    state.reward_sum = state.regularized_reward_sum = state.squared_error_sum = 0.0
    state.td_steps_done = state.npg_steps_done = 0
    state.iteration += 1
    return True


@inner
def _average_gradient(
    score: Score, gradient: ProjectedWeights, step_count: int
) -> tuple[float, float]:
    """Store w̄ in `gradient.unscaled`. Returns its squared norm and its infinity norm."""
    disable_unrolling()
    values, squared_norm, max_entry = gradient.unscaled, 0.0, 0.0
    for j in range(gradient.state.touched_count):
        group = gradient.touched_groups[j]
        indices = range(group * gradient.group_size, (group + 1) * gradient.group_size)
        for i in indices:
            values[i] = compute_mean_entry(gradient, values[i], gradient.sum_offset[i], step_count)
        score.finalize_gradient(gradient, group)
        for i in indices:
            squared_norm += values[i] * values[i]
            max_entry = max(max_entry, abs(values[i]))
    return squared_norm, max_entry


@inner
def _step_policy(theta: np.ndarray, gradient: ProjectedWeights, step_size: float) -> float:
    """θ ← θ + η w̄. Returns the 1-norm of the updated entries."""
    disable_unrolling()
    norm = 0.0
    for j in range(gradient.state.touched_count):
        group = gradient.touched_groups[j]
        for i in range(group * gradient.group_size, (group + 1) * gradient.group_size):
            theta[i] += step_size * gradient.unscaled[i]
            norm += abs(theta[i])
    return norm
