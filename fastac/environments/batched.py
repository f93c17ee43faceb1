"""Batches of finite models, compiled simulators and Gymnasium environments, for rollout kernels."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
from numba.core.errors import NumbaError
from scipy import sparse

from fastac.agents.neural import NeuralAgent, describe_finite_state
from fastac.environments.compiled import CompiledSimulator, SimulatorRunner
from fastac.environments.diagnostics import describe_compilation_error
from fastac.environments.finite_tables import find_terminal_states, list_first_outcomes
from fastac.errors import InputError
from fastac.jit.user_functions import compile_entry_point
from fastac.kernels.neural import environments as kernels
from fastac.kernels.neural.environments import BatchArrays, Dynamics, FiniteTables
from fastac.kernels.neural.rollouts import InvalidFrameError, MemoryUpdate, build_memory_entry
from fastac.kernels.rng.splitmix64 import STREAM_DTYPE
from fastac.kernels.simulator.frames import TERMINATED, TRACE_DTYPE, TRUNCATED, UPDATE
from fastac.memory.vector import Memory
from fastac.models.finite import Model
from fastac.models.simulator import Simulator
from fastac.user_code.introspection import describe_exception
from fastac.utils.csr import build_one_hot_rows

NO_STEP_LIMIT = 1 << 62
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_NO_INDICES, _NO_VALUES = np.zeros(0, np.int64), np.zeros(0)
_NO_TABLES = FiniteTables(
    _NO_INDICES, _NO_INDICES, _NO_VALUES, 0, _NO_VALUES, _NO_INDICES, np.zeros(0, np.uint8),
    _NO_VALUES, _NO_VALUES, 0, _NO_INDICES, 0, 1, 0,
)  # fmt: skip


class BatchedModel:
    """What the batches of one configuration share: a model's tables, or its compiled code.

    Raises:
        InputError: numba cannot compile the simulator or the memory.
    """

    def __init__(self, model: Any, agent: NeuralAgent, has_sampled_rewards: bool = False) -> None:
        self.model, self.agent, self._has_sampled_rewards = model, agent, has_sampled_rewards
        self.is_external = not isinstance(model, Model | Simulator)
        self.mask_size = sum(agent.head.counts) if getattr(model, "has_masks", False) else 0
        self.simulator = None
        if isinstance(model, Simulator):
            # The simulator reads a continuous action from its frame's memory entries.
            action_storage = Memory(_keep_memory, {}, scratch=len(agent.head.counts))
            self.simulator = CompiledSimulator(model, action_storage)
        self.memory_address = 0 if agent.memory is None else self._compile_memory(agent.memory)

    def _compile_memory(self, memory: Memory) -> int:
        entry = build_memory_entry(memory.update, self.agent.memory_input_size, memory.size)
        records = np.zeros(1, STREAM_DTYPE)[0], np.zeros(1, TRACE_DTYPE)[0]
        try:
            return compile_entry_point(entry, _NO_VALUES, 0, 0, 0, *records)
        except NumbaError as error:
            raise InputError(f"the memory's update: {describe_compilation_error(error)}") from error

    @cached_property
    def tables(self) -> FiniteTables:
        if not isinstance(self.model, Model):
            return _NO_TABLES
        return _build_tables(self.model, self.agent, self._has_sampled_rewards)


def _keep_memory(memory: np.ndarray, action: int, observation: np.ndarray) -> None:
    pass


def _build_tables(model: Model, agent: NeuralAgent, has_sampled_rewards: bool) -> FiniteTables:
    state_count, table = model.states, agent.memory_table
    first_observation, information = model.first_observation, agent.information
    if first_observation is None:
        first_observation = build_one_hot_rows(
            np.full(state_count, model.observations), model.observations + 1
        )
    if information is None:
        information = build_one_hot_rows(np.zeros(state_count, np.int64), 1)
    start = sparse.csr_array(model.start[None])
    blocks = [start, model.transition, model.observation, first_observation, information]
    tables = _NO_TABLES
    if table is not None:
        key_stride = max(state_count, model.observations + 1)
        keys, first_rows = np.unique(table.updates[:, :2] @ [key_stride, 1], return_index=True)
        indptr = np.append(first_rows, len(table.updates))
        blocks.append(sparse.csr_array((table.probability, table.updates[:, 2], indptr)))
        tables = tables._replace(
            memory_keys=keys.astype(float),
            key_stride=key_stride,
            carries=table.carries.astype(np.int64).ravel(),
            first_carry=int(table.first_carry),
            node_count=int(table.node_count),
            reads_state=int(table.reads_state),
        )
    rewards, first_outcomes = model.reward.ravel(), _NO_INDICES
    if has_sampled_rewards and model.outcome_reward is not None:
        first_outcomes = np.append(np.zeros(start.nnz, np.int64), list_first_outcomes(model))
        rewards = model.outcome_reward
    lengths = np.concatenate([np.diff(block.indptr) for block in blocks]).astype(np.int64)
    indptr = np.append(0, lengths.cumsum())
    # Subtracting 1 at each row's end keeps the running sum small, and so accurate.
    probabilities = np.concatenate([block.data for block in blocks]).astype(float)
    probabilities[indptr[1:] - 1] -= 1
    cumulative = probabilities.cumsum()
    cumulative -= np.append(0, cumulative[indptr[1:-1] - 1]).repeat(lengths)
    return tables._replace(
        indptr=indptr,
        indices=np.concatenate([block.indices for block in blocks]).astype(np.int64),
        cumulative=cumulative,
        action_count=model.actions,
        rewards=rewards,
        first_outcomes=first_outcomes,
        is_terminal=find_terminal_states(model).astype(np.uint8),
        state_values=describe_finite_state(model, None)[1].astype(float).ravel(),
    )


class EnvironmentBatch:
    """`env_count` copies of a model. Each is reset in the step that ends its episode.

    Args:
        batched_model: The model.
        env_count: The number of copies.
        restart_probability: The probability of truncating an episode at each step.
        workers: For a Gymnasium environment, the `EnvironmentWorkers` that step the copies.
        reads_state: Whether a Gymnasium environment's state is read.
    """

    def __init__(
        self,
        batched_model: BatchedModel,
        env_count: int,
        restart_probability: float = 0.0,
        workers: Any = None,
        reads_state: bool = True,
    ) -> None:
        self.batched_model, self.env_count = batched_model, env_count
        self._frame = frame = batched_model.agent.frame
        self._frames, self._final_frames = np.zeros((2, env_count, len(frame.variables)))
        self._streams, trace = np.zeros(1, STREAM_DTYPE), np.zeros(1, TRACE_DTYPE)[0]
        self.arrays = BatchArrays(
            self._frames.ravel(),
            self._final_frames.ravel(),
            len(frame.variables),
            action_column=frame.slices["action"].start,
            memory_column=frame.slices["memory"].start,
            state_column=frame.slices["state"].start,
            masks=np.zeros(env_count * batched_model.mask_size, np.uint8),
            rewards=np.zeros(env_count),
            endings=np.zeros(env_count, np.int64),
            step_counts=np.zeros(env_count, np.int64),
            max_steps=NO_STEP_LIMIT,
            restart_probability=float(restart_probability),
            stream=self._streams[0],
        )
        self.dynamics = Dynamics(kernels.FINITE, batched_model.tables, 0, _NO_VALUES, trace)
        self._runner: SimulatorRunner | None = None
        self._callback_error: BaseException | None = None
        if batched_model.simulator is not None:
            self._runner = SimulatorRunner(
                batched_model.simulator,
                None,
                self._streams[0],
                None,
                max_steps=0,
                chain_count=env_count,
            )
            world = self._runner.simulator_state
            self.dynamics = Dynamics(
                kernels.SIMULATOR, _NO_TABLES, world.address, world.frames, world.trace
            )
        elif batched_model.is_external:
            self._group = workers.create_group(
                env_count, batched_model.mask_size, reads_state, restart_probability
            )
            self.dynamics = self.dynamics._replace(kind=kernels.EXTERNAL)
        self.memory = MemoryUpdate(
            batched_model.memory_address, frame.has_first_observation, np.zeros(1, TRACE_DTYPE)[0]
        )
        self.checkpoint_arrays = {
            "frames": self._frames,
            "step_counts": self.arrays.step_counts,
            "slots": self.dynamics.slots,
            "stream": self._streams.view(np.uint64),
        }

    def request_reset(self, max_steps: int | None, stream: Any = None) -> None:
        """Make the next kernel call begin new episodes of at most `max_steps` steps.

        `stream` replaces the random stream.
        """
        self.arrays = self.arrays._replace(max_steps=max_steps or NO_STEP_LIMIT)
        self.arrays.step_counts[:] = -1
        if stream is not None:
            self._streams[0] = stream

    @contextmanager
    def prepare_dynamics(self) -> Iterator[Dynamics]:
        """Yield the dynamics for one kernel call, and turn its failures into `InputError`."""
        dynamics, name = self.dynamics, self.batched_model.model.name
        if self.batched_model.is_external:
            # An attribute or `ctypes.cast` would keep the workers alive in a reference cycle.
            callback = _CALLBACK(self._step_external)
            dynamics = dynamics._replace(address=ctypes.c_size_t.from_buffer(callback).value)
        self.memory.trace["role"], message = -1, None
        with self._runner.translate_errors() if self._runner else nullcontext():
            try:
                yield dynamics
            except kernels.CallbackError:
                if not isinstance(self._callback_error, InputError):
                    raise self._callback_error from None  # type: ignore[misc]
                message = str(self._callback_error)
            except InvalidFrameError:
                message = self._find_invalid_value()
            except Exception as error:
                if self.memory.trace["role"] != UPDATE:
                    raise
                cause = describe_exception(self._replay_update() or error)
                message = f"the memory's update failed: {cause}"
        if message is not None:
            raise InputError(f"{name}: {message}") from self._callback_error

    def _find_invalid_value(self) -> str | None:
        is_truncated = self.arrays.endings == TRUNCATED
        violations = (
            getattr(self._frame, part).find_violation(values[columns], part)
            for values in np.vstack([self._frames, self._final_frames[is_truncated]])
            for part, columns in self._frame.slices.items()
            if part != "action"
        )
        return next(filter(None, violations), "the previous action is not a finite number")

    def _replay_update(self) -> Exception | None:
        """Return the exception of the uncompiled update, which has a line number."""
        agent, trace = self.batched_model.agent, self.memory.trace
        values = self._frames[trace["frame_offset"] // self.arrays.frame_size].copy()
        memory, observation = (
            values[self._frame.slices["memory"]],
            values[: agent.memory_input_size],
        )
        try:
            agent.memory.update(memory, int(trace["action"]), observation)  # type: ignore[union-attr]
        except Exception as error:
            return error
        return None

    def _step_external(self, is_reset: int, _: int) -> int:
        arrays, slices = self.arrays, self._frame.slices
        try:
            if is_reset:
                sequence = np.random.SeedSequence(int(arrays.stream["counter"]))
                result = self._group.reset(
                    sequence.generate_state(self.env_count), arrays.max_steps
                )
            else:
                actions = self._frames[:, slices["action"]]
                if self.batched_model.model.component_actions is None:
                    actions = actions.astype(np.int64) @ self.batched_model.agent.head.joint_strides
                result = self._group.step(actions)
        except BaseException as error:  # ctypes would print it and continue
            self._callback_error = error
            return -1
        values, final_values, arrays.rewards[:], terminated, truncated = result
        arrays.endings[:] = TERMINATED * terminated + TRUNCATED * truncated
        state_start = len(self._frame.observation)
        state_stop = state_start + len(self._frame.state)
        for frames, source in ((self._frames, values), (self._final_frames, final_values)):
            frames[:, slices["observation"]] = source[:, :state_start]
            frames[:, slices["state"]] = source[:, state_start:state_stop]
        if len(arrays.masks):
            arrays.masks[:] = values[:, state_stop:].ravel()
        return 0
