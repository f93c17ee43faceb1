"""Compile a generative model with its memory and feature maps, and step the compiled code."""

import ctypes
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba.core.errors import NumbaError

from fastac.agents.vector import MaskedFeatureMap
from fastac.environments.diagnostics import FailedCall, describe_compilation_error
from fastac.environments.entry_points import (
    build_compiled_dynamics,
    call_python_dynamics,
    compile_feature_entry,
    compile_step_entry,
)
from fastac.errors import InputError
from fastac.features.vector import FeatureMap
from fastac.jit.decorators import CompileTimeInt
from fastac.kernels.nac.features import BinaryBlockRows, DenseBlockRows, OneHotRows
from fastac.kernels.nac.softmax import Score, create_score
from fastac.kernels.simulator.frames import (
    POLICY_FEATURES,
    TRACE_DTYPE,
    FrameLayout,
    encode_episode_status,
)
from fastac.kernels.simulator.sampler import (
    COUNTERS_DTYPE,
    ChainCursors,
    FeatureEncoder,
    SimulatorState,
    create_frame_metadata,
)
from fastac.memory.vector import Memory
from fastac.models.gym.model import GymnasiumModel
from fastac.models.simulator import GenerativeModel, Simulator
from fastac.spaces.variables import NO_ACTION

_CALLBACK_TYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_NO_ROLE = -1  # in a trace, until user code has been called


class CompiledSimulator:
    """The compiled entry points of a model, a memory and its feature maps. Runs share them."""

    def __init__(
        self, model: GenerativeModel, memory: Memory, *feature_maps: MaskedFeatureMap
    ) -> None:
        """`feature_maps` are the policy's, then the critic's if there is one."""
        self.model, self.memory, self.feature_maps = model, memory, feature_maps
        self.has_warned = False  # about truncated evaluation episodes
        mask_size = model.actions if isinstance(model, GymnasiumModel) and model.has_masks else 0
        layout = FrameLayout(len(model.state), len(model.observation), memory.size, mask_size)
        self.frame_layout = layout
        dynamics = call_python_dynamics
        if isinstance(model, Simulator):
            dynamics = build_compiled_dynamics(
                layout, model.reset, model.step, model.reward_limits, bool(model.component_actions)
            )
        try:
            self.address = compile_step_entry(
                layout, dynamics, model.state, model.observation, memory, model.first_observation
            )
            self._feature_addresses = [
                compile_feature_entry(
                    layout, masked.features, masked.visible_indices, masked.sees_memory, role
                )
                for role, masked in enumerate(feature_maps, POLICY_FEATURES)
            ]
        except NumbaError as error:
            raise InputError(f"{model.name}: {describe_compilation_error(error)}") from error
        except InputError as error:
            raise InputError(f"{model.name}: {error}") from None

    def create_encoder(self, map_index: int, input_count: int) -> tuple[FeatureEncoder, Any]:
        """Return an encoder with buffers for `input_count` inputs, and the rows that it fills."""
        features, address = (
            self.feature_maps[map_index].features,
            self._feature_addresses[map_index],
        )
        action_count = CompileTimeInt(self.model.actions)
        masked_input = np.zeros(self.frame_layout.size)
        # A one-hot policy caches its probabilities for each feature, but masks vary between steps.
        if features.active == 1 and not (map_index == 0 and self.frame_layout.mask_size):
            out = features.allocate_output()
            encoder = FeatureEncoder(
                address, masked_input, out, CompileTimeInt(0), features.count, 0
            )
            return encoder, OneHotRows()
        rows, width = np.tile(features.allocate_output(), input_count + 2), features.width
        encoder = FeatureEncoder(
            address, masked_input, rows, CompileTimeInt(1), input_count + 1, input_count
        )
        if not features.active:
            return encoder, DenseBlockRows(rows, CompileTimeInt(width), action_count)
        rows[-width:] = features.count
        feature_value = 1 / math.sqrt(width)
        return encoder, BinaryBlockRows(rows, CompileTimeInt(width), feature_value, action_count)

    def create_actor(self, theta: np.ndarray, input_count: int) -> tuple[FeatureEncoder, Score]:
        """Return the policy's encoder, and its score function for the weights `theta`."""
        encoder, rows = self.create_encoder(0, input_count)
        # With a run-time action count, all one-hot policies share one compiled loop.
        action_count = rows.action_count if encoder.is_block_local else self.model.actions
        return encoder, create_score(rows, theta, encoder.terminal_input + 1, action_count)


def count_weights(features: FeatureMap, action_count: int) -> int:
    """Return the weight count. Binary features have an extra feature for the terminal state."""
    return (features.count + bool(features.active)) * action_count


def view_weight_table(weights: np.ndarray, features: FeatureMap) -> np.ndarray:
    """Return a view [feature, action] of weights that are in the kernels' order."""
    if features.active:
        return weights.reshape(features.count + 1, -1)[:-1]
    return weights.reshape(-1, features.count).T


class SimulatorRunner:
    """The frame buffers of one run. For an environment, compiled code calls back `stepper`."""

    def __init__(
        self,
        simulator: CompiledSimulator,
        actor: Any,
        stream: Any,
        stepper: Any,
        *,
        max_steps: int,
        lookahead_steps: int = 1,
        chain_count: int = 1,
        entropy_weight: float = 0.0,
    ) -> None:
        """Each of `chain_count` ring buffers has more than `lookahead_steps` frames."""
        self.compiled_simulator, self.encoders, self._stepper = simulator, [actor], stepper
        layout, ring_size = simulator.frame_layout, 1 << lookahead_steps.bit_length()
        frame_count = chain_count * ring_size
        self.simulator_state = SimulatorState(
            simulator.address, np.zeros(frame_count * layout.size), layout.size, ring_size,
            create_frame_metadata(frame_count), max_steps, layout.mask_size > 0, actor,
            entropy_weight, ChainCursors(*np.zeros((4, chain_count), np.int64)),
            np.zeros(1, COUNTERS_DTYPE)[0], stream, np.zeros(1, TRACE_DTYPE)[0],
        )  # fmt: skip
        self._callback_error: BaseException | None = None
        if stepper is not None:
            self._callback = _CALLBACK_TYPE(self._step_environment)
            address = ctypes.cast(self._callback, ctypes.c_void_p).value
            self.simulator_state.trace["callback"] = address

    def _step_environment(self, action: int, seed: int) -> int:
        try:
            layout = self.compiled_simulator.frame_layout
            frame = self._get_traced_frame("frame_offset")
            outputs = frame[layout.state], frame[layout.observation], frame[layout.mask]
            frame[0], terminated, truncated = self._stepper(action, seed, *outputs)
        except BaseException as error:  # ctypes would print the exception and continue
            self._callback_error = error
            return -1
        return encode_episode_status(terminated, truncated)

    def _get_traced_frame(self, field: str) -> np.ndarray:
        start = self.simulator_state.trace[field]
        return self.simulator_state.frames[start : start + self.simulator_state.frame_size]

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert an exception from user code into an `InputError` that describes the call."""
        self.simulator_state.trace["role"] = _NO_ROLE
        try:
            yield
        except Exception as error:
            callback_error = self._callback_error
            if callback_error is not None and not isinstance(callback_error, Exception):
                raise callback_error from None
            if self.simulator_state.trace["role"] == _NO_ROLE:
                raise
            description = self._get_failed_call().describe(error, callback_error)
            message = f"{self.compiled_simulator.model.name}: {description}"
            raise InputError(message) from callback_error or error

    def _get_failed_call(self) -> FailedCall:
        simulator, trace = self.compiled_simulator, self.simulator_state.trace
        role, action, layout = int(trace["role"]), int(trace["action"]), simulator.frame_layout
        previous_frame, features_output = np.zeros(layout.size), None
        if role >= POLICY_FEATURES:
            width = simulator.feature_maps[role - POLICY_FEATURES].features.width
            rows = self.encoders[role - POLICY_FEATURES].rows.reshape(-1, width)
            features_output = rows[trace["input_index"]]
        elif action != NO_ACTION:
            previous_frame = self._get_traced_frame("source_offset")
        return FailedCall(
            simulator.model, simulator.memory, simulator.feature_maps, layout, role, action,
            self._get_traced_frame("frame_offset"), previous_frame, features_output,
        )  # fmt: skip
