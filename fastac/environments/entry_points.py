"""Entry points: a simulator's functions, compiled separately and called by address from the loop.

One cached loop therefore serves every simulator, while each entry point has its sizes as constants
and checks its indices and results. Its exceptions propagate through the loop to Python.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload
from numpy import uint64

from fastac.errors import InputError
from fastac.features.vector import FeatureMap
from fastac.jit.decorators import inlined
from fastac.jit.intrinsics import (
    allocate_stack_zeros,
    call_c_function,
    copy_within,
    float_to_bits,
    view_readonly,
    view_writable,
)
from fastac.jit.user_functions import compile_entry_point
from fastac.kernels.rng.generator import ScalarGenerator
from fastac.kernels.rng.splitmix64 import STREAM_DTYPE
from fastac.kernels.simulator.frames import (
    ALIVE,
    RESET,
    STEP,
    TERMINATED,
    TRACE_DTYPE,
    UPDATE,
    DeclarationViolationError,
    FrameLayout,
    encode_episode_status,
)
from fastac.memory.vector import Memory
from fastac.spaces.variables import NO_ACTION, Variables

BOUNDS_CHECKS = False  # the indices here are derived from the frame layout
_MAX_UNROLLED_COPY = 16  # smaller frames are copied by element, so that they stay in registers


def _unpack_step_result(result: Any) -> tuple[float, int]:
    """Return the reward and the episode status, from any form of `step`'s result."""
    raise NotImplementedError


@overload(_unpack_step_result, strict=False, jit_options={"forceinline": True})
def _overload_unpack_step_result(result: Any) -> Any:
    reward, *flags = result if isinstance(result, types.BaseTuple) else [result]
    is_numeric = isinstance(reward, types.Integer | types.Float | types.Boolean)
    if (
        not is_numeric
        or len(flags) > 2
        or not all(isinstance(flag, types.Boolean) for flag in flags)
    ):
        raise InputError(
            "on every path, step must return a reward, (reward, terminated) or (reward, "
            f"terminated, truncated), with True or False as flags; it returns {result}"
        )
    if len(flags) == 2:
        return lambda result: (result[0] * 1.0, encode_episode_status(result[1], result[2]))
    if flags:
        return lambda result: (result[0] * 1.0, encode_episode_status(result[1], False))
    return lambda result: (result * 1.0, ALIVE)


def _build_validator(variables: Variables) -> Callable[..., None]:
    """Build a check of `variables` from bit operations, which cost half as much as branches."""
    discrete_indices, continuous_indices = (
        np.flatnonzero(variables.levels),
        np.flatnonzero(variables.levels == 0),
    )
    max_value = variables.ranges[1, discrete_indices]

    def validate(frames: np.ndarray, start: int) -> None:
        violation_bits = uint64(0)  # the bits of numbers that are zero for valid entries
        for j in range(len(continuous_indices)):
            violation_bits |= float_to_bits(frames[start + continuous_indices[j]] * 0.0)
        for j in range(len(discrete_indices)):
            x = frames[start + discrete_indices[j]]
            violation_bits |= float_to_bits(
                x * x - x if max_value[j] == 1 else x - np.floor(_clip(x, max_value[j]))
            )
        if violation_bits << uint64(1):  # -0.0 is zero too
            raise DeclarationViolationError

    return validate


@inlined
def _clip(x: float, max_value: float) -> float:
    x = x if x < max_value else max_value
    return x if x > 0 else 0.0


def build_compiled_dynamics(
    layout: FrameLayout, reset: Any, step: Any, rewards: tuple[float, float], is_continuous: bool
) -> Any:
    """Build a function that resets or steps the frame at `offset` with a simulator's functions.

    A continuous action is read from the frame's memory entries.
    """
    action_start, action_size = layout.memory.start, layout.memory_size
    state_size, observation_size, observation_start = (
        layout.state_size,
        layout.observation_size,
        layout.observation.start,
    )
    min_reward, max_reward = rewards

    def dynamics(frames: np.ndarray, offset: int, action: int, stream: Any, trace: Any) -> int:
        state = view_writable(frames, offset + 1, state_size)
        observation = view_writable(frames, offset + observation_start, observation_size)
        if action == NO_ACTION:
            reset(state, observation, ScalarGenerator(stream))
            return ALIVE
        if is_continuous:  # a constant, so numba compiles only one branch
            components = view_readonly(frames, offset + action_start, action_size)
            result = step(state, components, observation, ScalarGenerator(stream))
        else:
            result = step(state, action, observation, ScalarGenerator(stream))
        reward, status = _unpack_step_result(result)
        frames[offset] = reward
        if not min_reward <= reward <= max_reward:
            raise DeclarationViolationError
        return status

    return dynamics


@inlined
def call_python_dynamics(
    frames: np.ndarray, offset: int, action: int, stream: Any, trace: Any
) -> int:
    """Reset or step through a Python callback, which receives a seed and returns -1 on failure."""
    status = call_c_function(trace.callback, action, ScalarGenerator(stream).integers(2**32 - 1))
    if status < 0:
        raise DeclarationViolationError
    return status


def compile_step_entry(
    layout: FrameLayout,
    dynamics: Any,
    state: Variables,
    observation: Variables,
    memory: Memory,
    first_observation: bool,
) -> int:
    """Compile a function that steps from the frame at `source_offset` to the frame at `offset`.

    With `NO_ACTION` that function starts an episode. It returns the episode status.

    Returns:
        The function's address.
    """
    size, observation_size, memory_size = layout.size, layout.observation_size, layout.memory_size
    memory_start, observation_start, update = (
        layout.memory.start,
        layout.observation.start,
        memory.update,
    )
    check_state, check_observation, check_memory = map(
        _build_validator, (state, observation, memory.entries)
    )

    def step_frame(
        frames: np.ndarray, source_offset: int, offset: int, action: int, stream: Any, trace: Any
    ) -> int:
        trace.source_offset, trace.frame_offset, trace.action = source_offset, offset, action
        trace.role = RESET if action == NO_ACTION else STEP
        if action == NO_ACTION:
            for i in range(observation_start):
                frames[offset + i] = 0.0
        elif observation_start <= _MAX_UNROLLED_COPY:
            for i in range(1, observation_start):
                frames[offset + i] = frames[source_offset + i]
        else:
            copy_within(frames, source_offset + 1, offset + 1, observation_start - 1)
        for i in range(observation_start, size):
            frames[offset + i] = 0.0
        status = dynamics(frames, offset, action, stream, trace)
        if status == TERMINATED:  # a terminal state is never read, so it may be out of range
            return status
        check_state(frames, offset + 1)
        check_observation(frames, offset + observation_start)
        if first_observation or action != NO_ACTION:
            trace.role = UPDATE
            observation_view = view_readonly(frames, offset + observation_start, observation_size)
            update(
                view_writable(frames, offset + memory_start, memory_size), action, observation_view
            )
            check_memory(frames, offset + memory_start)
        return status

    stream, trace = np.zeros(1, STREAM_DTYPE)[0], np.zeros(1, TRACE_DTYPE)[0]
    return compile_entry_point(step_frame, np.zeros(0), 0, 0, 0, stream, trace)


def compile_feature_entry(
    layout: FrameLayout,
    features: FeatureMap,
    visible_indices: list[int],
    sees_memory: bool,
    role: int,
) -> int:
    """Compile a function that writes the features of the frame at `offset` to row `input_index`.

    The feature map receives the state variables at `visible_indices`, and zeros for the others.
    The function returns `input_index`, or for one-hot features the index of the active feature.

    Returns:
        The function's address.
    """
    state_size, memory_size, memory_start = (
        layout.state_size,
        layout.memory_size,
        layout.memory.start,
    )
    encode, count, width, active = features.encode, features.count, features.width, features.active
    sees_all, copied_indices = (
        len(visible_indices) == state_size,
        np.array(visible_indices, np.int64),
    )

    def is_valid(out: np.ndarray) -> bool:
        if active:
            is_in_range = True
            for j in range(width):
                is_in_range &= (out[j] >= 0) & (out[j] < count)
            return is_in_range
        squared_norm = 0.0
        for j in range(width):
            squared_norm += out[j] * out[j]
        return squared_norm <= 1 + 2e-9

    def encode_frame(
        frames: np.ndarray,
        offset: int,
        masked_input: np.ndarray,
        rows: np.ndarray,
        input_index: int,
        trace: Any,
    ) -> int:
        trace.role, trace.frame_offset, trace.input_index = role, offset, input_index
        if sees_all:
            state = view_readonly(frames, offset + 1, state_size)
        else:
            for i in copied_indices:
                masked_input[i] = frames[offset + 1 + i]
            state = view_readonly(masked_input, 0, state_size)
        memory = view_readonly(frames, offset + memory_start, memory_size)
        out = allocate_stack_zeros(rows, width)
        encode(
            state,
            memory if sees_memory else view_readonly(masked_input, state_size, memory_size),
            out,
        )
        for j in range(width):
            rows[input_index * width + j] = out[j]
        if not is_valid(out):
            raise DeclarationViolationError
        return int(out[0]) if active == 1 else input_index

    trace = np.zeros(1, TRACE_DTYPE)[0]
    return compile_entry_point(
        encode_frame, np.zeros(0), 0, np.zeros(0), features.allocate_output(), 0, trace
    )
