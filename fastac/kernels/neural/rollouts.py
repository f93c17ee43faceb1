"""Collecting experience: encode the frames, apply the policy, step the environments."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastac.jit.decorators import inlined, inner, kernel
from fastac.jit.intrinsics import call_entry_point, view_readonly, view_writable
from fastac.kernels.neural.distributions import Distribution, sample_action
from fastac.kernels.neural.environments import BatchArrays, Dynamics, step_environments
from fastac.kernels.neural.layers import NO_CATEGORY, Inputs, NetworkArrays, apply_network
from fastac.kernels.neural.simd import slice_from
from fastac.kernels.simulator.frames import ALIVE, TRUNCATED, UPDATE

_NO_ACTION = -1


class InvalidFrameError(Exception):
    """A frame has a value that its variable's declaration excludes."""


class EncoderArrays(NamedTuple):
    """How frames become one network's inputs, and the inputs of the current rollout."""

    real_columns: np.ndarray
    means: np.ndarray
    inverse_deviations: np.ndarray
    max_magnitude: float  # of a normalized input
    moments: np.ndarray  # [real input, (count, sum, sum of squares)], relative to `means`
    categories: np.ndarray  # [input, (column, value count, first embedding, embedding count)]
    undefined_start: int  # the columns that have no value in an episode's first frame
    undefined_stop: int
    inputs: Inputs
    final_row: int  # where the final frames of truncated episodes go; 0 to skip them


class MemoryUpdate(NamedTuple):
    address: int  # of the entry point; 0 without a memory vector
    has_first_observation: bool
    trace: Any


class ActorArrays(NamedTuple):
    network: NetworkArrays
    distribution: Distribution
    hidden: np.ndarray  # [environment, unit]
    action_transform: np.ndarray  # [factor, (offset, scale, low, high, stride of the joint index)]
    joint_actions: np.ndarray  # [environment]
    memory: MemoryUpdate


class RolloutArrays(NamedTuple):
    """Row `t * env_count + n` is step t of environment n."""

    rows: np.ndarray  # 0, 1, 2, …
    actions: np.ndarray  # float32 [row, factor], as drawn
    log_probabilities: np.ndarray
    masks: np.ndarray
    rewards: np.ndarray
    endings: np.ndarray
    episodes: np.ndarray  # [row, (discounted return, return, length, discount weight)] so far
    running_episodes: np.ndarray  # the same for each environment
    discount: float


@inner
def _encode_frame(
    encoder: EncoderArrays, frame: np.ndarray, is_first: bool, row: int, weight: float
) -> None:
    """`weight` is the frame's weight in the running moments."""
    real_count, category_count = len(encoder.real_columns), len(encoder.categories) // 4
    start, stop = encoder.undefined_start, encoder.undefined_stop if is_first else 0
    encoder.inputs.is_first[row] = is_first
    for j in range(real_count):
        column, value = encoder.real_columns[j], 0.0
        if not start <= column < stop:
            value = frame[column] - encoder.means[j]
            if value * 0.0 != 0.0:
                raise InvalidFrameError
            encoder.moments[3 * j] += weight
            encoder.moments[3 * j + 1] += weight * value
            encoder.moments[3 * j + 2] += weight * value * value
            value *= encoder.inverse_deviations[j]
            value = encoder.max_magnitude if value > encoder.max_magnitude else value
            value = -encoder.max_magnitude if value < -encoder.max_magnitude else value
        encoder.inputs.reals[row * real_count + j] = value
    for j in range(category_count):
        entry, embedding = slice_from(encoder.categories, 4 * j), NO_CATEGORY
        if not start <= entry[0] < stop:
            value = frame[entry[0]]
            if not (0 <= value < entry[1] and value == int(value)):
                raise InvalidFrameError
            embedding = entry[2] + (int(value) if value < entry[3] else int(value) % entry[3])
        encoder.inputs.categories[row * category_count + j] = embedding


def build_memory_entry(update: Callable[..., Any], input_size: int, memory_size: int) -> Any:
    """Return the entry point of a memory whose `update` reads the first `input_size` columns."""

    def update_memory(
        frames: np.ndarray, frame_index: int, memory_index: int, action: int, _: Any, trace: Any
    ) -> int:
        trace.role, trace.frame_offset, trace.action = UPDATE, frame_index, action
        memory = view_writable(frames, memory_index, memory_size)
        update(memory, action, view_readonly(frames, frame_index, input_size))
        trace.role = -1
        return 0

    return update_memory


@inlined
def _call_memory(
    batch: BatchArrays, memory: MemoryUpdate, frames: np.ndarray, start: int, action: int
) -> None:
    memory_start = start + batch.memory_column
    call_entry_point(
        memory.address, (frames, start, memory_start, action, batch.stream, memory.trace)
    )


@inner
def _step_and_remember(
    batch: BatchArrays, dynamics: Dynamics, actor: ActorArrays, is_reset: bool
) -> None:
    step_environments(batch, dynamics, actor.joint_actions, is_reset)
    for index in range(len(batch.endings)):
        start, action = index * batch.frame_size, actor.joint_actions[index]
        if batch.endings[index] != ALIVE:
            for j in range(start + batch.action_column, start + batch.state_column):
                batch.final_frames[j], batch.frames[j] = batch.frames[j], 0.0
            if actor.memory.address and batch.endings[index] == TRUNCATED:
                _call_memory(batch, actor.memory, batch.final_frames, start, action)
            action = _NO_ACTION
        if actor.memory.address and (action != _NO_ACTION or actor.memory.has_first_observation):
            _call_memory(batch, actor.memory, batch.frames, start, action)


@inlined
def _choose_action(
    batch: BatchArrays,
    actor: ActorArrays,
    rollout: RolloutArrays,
    outputs: np.ndarray,
    index: int,
    row: int,
) -> None:
    distribution = actor.distribution
    factor_count, mask_size = len(distribution.counts), distribution.mask_size
    action = slice_from(rollout.actions, row * factor_count)
    mask = slice_from(batch.masks, index * mask_size)
    for j in range(mask_size):
        rollout.masks[row * mask_size + j] = mask[j]
    logits = slice_from(outputs, index * distribution.output_stride)
    rollout.log_probabilities[row] = sample_action(distribution, logits, mask, batch.stream, action)
    joint_action = 0
    for j in range(factor_count):
        transform = slice_from(actor.action_transform, 5 * j)
        value = transform[0] + transform[1] * action[j]
        value = transform[2] if value < transform[2] else value
        value = transform[3] if value > transform[3] else value
        batch.frames[index * batch.frame_size + batch.action_column + j] = value
        joint_action += int(transform[4] * value) if transform[4] else 0
    actor.joint_actions[index] = joint_action


@inlined
def _record_step(batch: BatchArrays, rollout: RolloutArrays, index: int, row: int) -> None:
    reward, ending = batch.rewards[index], batch.endings[index]
    rollout.rewards[row], rollout.endings[row] = reward, ending
    episode = slice_from(rollout.running_episodes, 4 * index)
    episode[0] += episode[3] * reward
    episode[1] += reward
    episode[2] += 1.0
    episode[3] = episode[3] * rollout.discount if episode[3] > 1e-200 else 0.0
    if ending != ALIVE:
        for j in range(4):
            rollout.episodes[4 * row + j], episode[j] = episode[j], 1.0 if j == 3 else 0.0


@kernel
def collect_steps(
    batch: BatchArrays,
    dynamics: Dynamics,
    actor: ActorArrays,
    actor_encoder: EncoderArrays,
    critic_encoder: EncoderArrays,
    rollout: RolloutArrays,
    first_step: int,
    stop_step: int,
) -> None:
    """Fill the rollout's steps from `first_step` up to `stop_step`, and encode the next frames.

    A negative step count in `batch` requests a reset of every environment first.
    """
    env_count, frame_size = len(batch.endings), batch.frame_size
    if batch.step_counts[0] < 0:
        _step_and_remember(batch, dynamics, actor, True)
    for step in range(first_step, stop_step + 1):
        first_row, weight = step * env_count, 1.0 if step < stop_step else 0.0
        for index in range(env_count):
            frame = slice_from(batch.frames, index * frame_size)
            is_first = batch.step_counts[index] == 0
            _encode_frame(actor_encoder, frame, is_first, first_row + index, weight)
            _encode_frame(critic_encoder, frame, is_first, first_row + index, weight)
        if step == stop_step:
            return
        rows, inputs = slice_from(rollout.rows, first_row), actor_encoder.inputs
        outputs = apply_network(actor.network, inputs, rows, env_count, env_count, actor.hidden)
        for index in range(env_count):
            _choose_action(batch, actor, rollout, outputs, index, first_row + index)
        _step_and_remember(batch, dynamics, actor, False)
        for index in range(env_count):
            _record_step(batch, rollout, index, first_row + index)
            if batch.endings[index] == TRUNCATED and critic_encoder.final_row:
                frame = slice_from(batch.final_frames, index * frame_size)
                row = critic_encoder.final_row + first_row + index
                _encode_frame(critic_encoder, frame, False, row, 0.0)
