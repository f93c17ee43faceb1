"""The TD and natural policy gradient (NPG) updates, on a batch of samples from any sampler."""

import math
from typing import NamedTuple

import numpy as np

from fastac.jit.decorators import inlined, inner
from fastac.jit.intrinsics import unlikely
from fastac.kernels.nac.features import FeatureRows
from fastac.kernels.nac.softmax import Score, SoftmaxPolicy
from fastac.kernels.nac.weights import (
    ProjectedWeights,
    compute_mean_entry,
    load_scale_state,
    project_weights,
    store_scale_state,
)

BATCH_SIZE = 1024  # samples; all the arrays of a batch then fit the first-level cache


class SampleBatch(NamedTuple):
    """The output of a sampler. TD reads the first three arrays, and NPG the last four."""

    row: np.ndarray  # the critic's feature row of (s_0, z_0, a_0)
    next_row: np.ndarray  # the same for (s_m, z_m, a_m)
    target: np.ndarray  # for TD the discounted sum of m rewards, and for NPG the advantage
    critic_input: np.ndarray
    agent_state: np.ndarray  # the policy's input
    action: np.ndarray


class AdvantageCache(NamedTuple):
    """The averaged critic's advantages, computed for an input when it is first sampled."""

    advantage: np.ndarray  # [input * action_count + action]
    tag: np.ndarray  # [input]: encodes the epoch and the agent state for which they are valid


def create_batch(size: int) -> SampleBatch:
    """Allocate a batch of `size` samples."""
    row, next_row, critic_input, agent_state, action = np.zeros((5, size), np.uint32)
    return SampleBatch(row, next_row, np.zeros(size), critic_input, agent_state, action)


def create_advantage_cache(input_count: int, action_count: int) -> AdvantageCache:
    """Allocate a cache with no valid entry."""
    return AdvantageCache(np.zeros(input_count * action_count), np.full(input_count, -1))


@inner
def run_td_updates(
    features: FeatureRows,
    critic: ProjectedWeights,
    batch: SampleBatch,
    start: int,
    sample_count: int,
    step_size: float,
    discount: float,
) -> float:
    """β ← Proj(β + α δ φ) for each sample in turn, where δ = target + discount ⟨β, φ'⟩ - ⟨β, φ⟩.

    Samples before `start` have been applied, and are only marked as touched. Returns the sum of δ².
    """
    state, squared_error_sum = load_scale_state(critic), 0.0
    for i in range(start, sample_count):
        row = batch.row[i]
        # β is state.scale * critic.unscaled, so these values are divided by state.scale.
        next_q = features.dot(critic.unscaled, batch.next_row[i])
        td_error = discount * next_q + (
            batch.target[i] * state.inverse_scale - features.dot(critic.unscaled, row)
        )
        squared_error_sum += (td_error * state.scale) * (td_error * state.scale)
        squared_norm_change = features.add(critic, row, step_size * td_error, state.scale_sum)
        state = project_weights(critic, state, squared_norm_change)
    store_scale_state(critic, state)
    for i in range(sample_count if len(critic.is_touched) else 0):
        features.touch(critic, batch.row[i])
    return squared_error_sum


@inner
def run_npg_updates(
    score: Score,
    gradient: ProjectedWeights,
    batch: SampleBatch,
    sample_count: int,
    step_size: float,
) -> None:
    """w ← Proj(w - 2 ζ (⟨g, w⟩ - advantage) g) for each sample in turn, where g is its score."""
    state = load_scale_state(gradient)
    for i in range(sample_count):
        z, a = batch.agent_state[i], batch.action[i]
        prediction = score.dot_score(gradient.unscaled, z, a)
        factor = -2 * step_size * prediction + 2 * step_size * state.inverse_scale * batch.target[i]
        squared_norm_change = score.add_score(gradient, z, a, factor, state.scale_sum, prediction)
        state = project_weights(gradient, state, squared_norm_change)
    store_scale_state(gradient, state)
    for i in range(sample_count if len(gradient.is_touched) else 0):
        score.touch_score(gradient, batch.agent_state[i])


@inlined
def get_cache_tag(policy: SoftmaxPolicy, epoch: int, z: int) -> int:
    """Return the tag of advantages that are valid in `epoch` for agent state z."""
    return epoch * len(policy.squared_probability_sum) + z


@inner
def fill_advantages(
    features: FeatureRows,
    critic: ProjectedWeights,
    td_steps: int,
    policy: SoftmaxPolicy,
    entropy_weight: float,
    cache: AdvantageCache,
    epoch: int,
    batch: SampleBatch,
    sample_count: int,
) -> None:
    """Set each target to Q̄(a) - Σ_b π(b) Q̄(b), where Q̄ is the mean of the critic's iterates.

    Cached advantages of an earlier `epoch` are stale.
    """
    first_tag = get_cache_tag(policy, epoch, 0)
    for i in range(sample_count):
        critic_input, z = batch.critic_input[i], batch.agent_state[i]
        if unlikely(cache.tag[critic_input] != first_tag + z):
            cache.tag[critic_input] = first_tag + z
            compute_input_advantages(
                features, critic, td_steps, policy, entropy_weight, cache.advantage, critic_input, z
            )
        batch.target[i] = cache.advantage[critic_input * policy.action_count + batch.action[i]]


@inlined
def compute_input_advantages(
    features: FeatureRows,
    critic: ProjectedWeights,
    td_steps: int,
    policy: SoftmaxPolicy,
    entropy_weight: float,
    advantage: np.ndarray,
    critic_input: int,
    z: int,
) -> None:
    """Set `advantage` for every action of one input, whose agent state is z."""
    action_count, state_value = policy.action_count, 0.0
    for b in range(action_count):
        row, probability = critic_input * action_count + b, policy.probability[z * action_count + b]
        unscaled_q = features.dot(critic.unscaled, row)
        q = compute_mean_entry(critic, unscaled_q, features.dot(critic.sum_offset, row), td_steps)
        if entropy_weight and probability:
            q -= entropy_weight * math.log(probability)
        advantage[row] = q
        state_value += probability * q
    for row in range(critic_input * action_count, (critic_input + 1) * action_count):
        advantage[row] -= state_value
