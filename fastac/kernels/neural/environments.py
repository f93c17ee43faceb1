"""Stepping a batch of environments in lock step, with a reset in the step that ends an episode.

Each environment has a float64 *frame*: its observation, the previous action, the agent's memory
and the state, in that order.
"""

from typing import Any, NamedTuple

import numpy as np

from fastac.jit.decorators import inlined, inner
from fastac.jit.intrinsics import call_c_function, call_entry_point
from fastac.kernels.neural.simd import slice_from
from fastac.kernels.rng.splitmix64 import draw_uniform
from fastac.kernels.simulator.frames import ALIVE, TERMINATED, TRUNCATED

FINITE, SIMULATOR, EXTERNAL = range(3)
_RESET = -1  # the action that begins an episode


class CallbackError(Exception):
    """The Python callback that steps external environments failed, and has stored the cause."""


class BatchArrays(NamedTuple):
    frames: np.ndarray  # [environment, column]; the first frame of the next episode after an ending
    final_frames: np.ndarray  # the last frame of an episode that was just truncated
    frame_size: int
    action_column: int
    memory_column: int
    state_column: int
    masks: np.ndarray  # uint8 [environment, logit]
    rewards: np.ndarray
    endings: np.ndarray  # ALIVE, TERMINATED or TRUNCATED
    step_counts: np.ndarray  # of the current episodes
    max_steps: int
    restart_probability: float  # of a truncation at each step
    stream: Any


class FiniteTables(NamedTuple):
    """A finite model. The distributions are the rows of one CSR matrix of cumulative sums.

    Its row blocks are: start; transition [s, a]; observation [a, s']; first observation [s];
    information [s]; and the next agent state for each of `memory_keys`.
    """

    indptr: np.ndarray
    indices: np.ndarray
    cumulative: np.ndarray
    action_count: int
    rewards: np.ndarray  # [s, a], or by outcome
    first_outcomes: np.ndarray  # [entry of the matrix]: its first outcome; empty for [s, a]
    is_terminal: np.ndarray  # [s]
    state_values: np.ndarray  # [s, state column]
    memory_keys: np.ndarray  # sorted carry * key_stride + observation; empty without a table
    key_stride: int
    carries: np.ndarray  # [agent state, choice]
    first_carry: int
    node_count: int
    reads_state: int


class Dynamics(NamedTuple):
    """All kinds of dynamics share this type, so that the rollout is compiled once."""

    kind: int
    tables: FiniteTables
    address: int  # of a simulator's entry point, or of the callback for external environments
    slots: np.ndarray  # a simulator's own frames, two for each environment
    trace: Any


@inner
def _count_not_above(values: np.ndarray, start: int, stop: int, limit: float) -> int:
    """Return the first index from `start` with a value above `limit`, or else `stop`."""
    while start < stop:
        middle = (start + stop) >> 1
        if values[middle] <= limit:
            start = middle + 1
        else:
            stop = middle
    return start


@inner
def _draw_entry(tables: FiniteTables, row: int, stream: Any) -> int:
    start, last = tables.indptr[row], tables.indptr[row + 1] - 1
    return _count_not_above(tables.cumulative, start, last, draw_uniform(stream))


@inlined
def _step_finite(batch: BatchArrays, tables: FiniteTables, index: int, action: int) -> int:
    frame, stream = slice_from(batch.frames, index * batch.frame_size), batch.stream
    state_count, state_size = len(tables.is_terminal), batch.frame_size - batch.state_column
    pair_count, model_action = state_count * tables.action_count, action // tables.node_count
    pair = int(frame[batch.state_column]) * tables.action_count + model_action
    transition = _draw_entry(tables, 0 if action == _RESET else 1 + pair, stream)
    state, first_row = tables.indices[transition], 1 + 2 * pair_count
    row = first_row + state
    if action != _RESET:
        row = 1 + pair_count + model_action * state_count + state
    emission = _draw_entry(tables, row, stream)
    observation = tables.indices[emission]
    if action != _RESET:
        if len(tables.first_outcomes):
            pair = tables.first_outcomes[transition] + emission - tables.indptr[row]
        batch.rewards[index] = tables.rewards[pair]
    if len(tables.memory_keys):
        carry = tables.first_carry
        if action != _RESET:
            carry = tables.carries[int(frame[0]) * tables.action_count * tables.node_count + action]
        key = carry * tables.key_stride + (state if tables.reads_state else observation)
        row = _count_not_above(tables.memory_keys, 0, len(tables.memory_keys), key - 0.5)
        observation = tables.indices[_draw_entry(tables, first_row + 2 * state_count + row, stream)]
    frame[0] = observation
    for j in range(state_size):
        frame[batch.state_column + j] = tables.state_values[state * state_size + j]
    information = _draw_entry(tables, first_row + state_count + state, stream)
    frame[batch.state_column + 1] = tables.indices[information]
    return TERMINATED if tables.is_terminal[state] else ALIVE


@inlined
def _step_simulator(batch: BatchArrays, dynamics: Dynamics, index: int, action: int) -> int:
    """A slot holds the reward, the state, the action and the observation."""
    frame, slots = slice_from(batch.frames, index * batch.frame_size), dynamics.slots
    state_size = batch.frame_size - batch.state_column
    action_size, slot_size = batch.memory_column - batch.action_column, 1 + state_size
    slot_size += batch.memory_column
    parity = batch.step_counts[index] & 1
    source, target = (2 * index + 1 - parity) * slot_size, (2 * index + parity) * slot_size
    for j in range(action_size):
        slots[source + 1 + state_size + j] = frame[batch.action_column + j]
    ending = call_entry_point(
        dynamics.address, (slots, source, target, action, batch.stream, dynamics.trace)
    )
    if action != _RESET:
        batch.rewards[index] = slots[target]
    for j in range(state_size):
        frame[batch.state_column + j] = slots[target + 1 + j]
    for j in range(batch.action_column):
        frame[j] = slots[target + 1 + state_size + action_size + j]
    return ending


@inner
def step_environments(
    batch: BatchArrays, dynamics: Dynamics, joint_actions: np.ndarray, is_reset: bool
) -> None:
    """Apply the action in each frame, or with `is_reset` begin every episode.

    `joint_actions` has each action's index, or 0 where actions have none.
    """
    if dynamics.kind == EXTERNAL and call_c_function(dynamics.address, int(is_reset), 0) < 0:
        raise CallbackError
    for index in range(len(batch.endings)):
        batch.step_counts[index] += 1
        if is_reset:
            batch.endings[index] = TERMINATED
        action = _RESET if is_reset else joint_actions[index]
        while dynamics.kind != EXTERNAL:
            if action == _RESET:
                batch.step_counts[index] = 0
            if dynamics.kind == FINITE:
                ending = _step_finite(batch, dynamics.tables, index, action)
            else:
                ending = _step_simulator(batch, dynamics, index, action)
            if action == _RESET:
                break
            if ending == ALIVE and (
                batch.step_counts[index] >= batch.max_steps
                or draw_uniform(batch.stream) < batch.restart_probability
            ):
                ending = TRUNCATED
            batch.endings[index] = ending
            if ending == ALIVE:
                break
            for j in range(index * batch.frame_size, (index + 1) * batch.frame_size):
                batch.final_frames[j] = batch.frames[j]
            action = _RESET
        if batch.endings[index] != ALIVE:
            batch.step_counts[index] = 0
