"""Error messages for a simulator's code: compilation errors, exceptions and invalid results."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.core.errors import NumbaError

from fastac.agents.vector import MaskedFeatureMap
from fastac.kernels.simulator.frames import (
    POLICY_FEATURES,
    STEP,
    UPDATE,
    DeclarationViolationError,
    FrameLayout,
)
from fastac.memory.vector import Memory
from fastac.models.simulator import GenerativeModel, Simulator
from fastac.spaces.variables import NO_ACTION
from fastac.user_code.introspection import describe_exception, format_user_location

_ROLE_NAMES = ("reset", "step", "the memory's update", "the policy's encode", "the critic's encode")
_MAX_REPLAYS = 200


def describe_compilation_error(error: NumbaError) -> str:
    """Return the first cause in numba's message, with the innermost line of user code."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    if return_type_error := re.search(r"on every path, step must return .*", text):
        return return_type_error[0]
    skipped_prefixes = ("Failed in ", "During:", "Pass ")
    lines = [line.strip() for line in text.partition("\nFile ")[0].splitlines()]
    causes = [line for line in lines if line and not line.startswith(skipped_prefixes)]
    cause = " ".join(causes[:2] if causes and causes[0].endswith(":") else causes[:1])
    location = format_user_location(re.findall(r'File "(.*)", line (\d+):', text)[::-1])
    hint = "Only numbers, NumPy arrays, math and plain functions can be used."
    if re.search(r"[gs]etitem\((readonly )?array\([^)]*\), (\S*\(?)float64", cause):
        hint = "An index must be an integer, and the arrays contain floats: write int(...)."
    elif "setitem(readonly" in cause:
        hint = "That array is read-only here."
    elif "unify return type" in cause:
        hint = "Every path must return the same type."
    elif "ScalarGenerator(" in cause:
        hint = "rng has random, uniform, integers and normal, each for one number at a time."
    return f"{location}numba cannot compile this: {cause}\n{hint}"


@dataclass(frozen=True)
class FailedCall:
    """The call of user code during which compiled code raised an exception.

    Attributes:
        role: Which function was called, as in `kernels.simulator.frames`.
        frame: The frame that the call was writing or encoding.
        previous_frame: The frame of the previous step; zeros after a reset and for a feature map.
        features_output: The `out` array of a feature map, or None for another role.
    """

    model: GenerativeModel
    memory: Memory
    feature_maps: Sequence[MaskedFeatureMap]
    layout: FrameLayout
    role: int
    action: int
    frame: np.ndarray
    previous_frame: np.ndarray
    features_output: np.ndarray | None

    def describe(self, error: Exception, callback_error: BaseException | None) -> str:
        """Explain `error`, or the `callback_error` that a Python environment raised."""
        call = _ROLE_NAMES[self.role]
        if self.role == STEP:
            is_continuous = self.model.component_actions
            action = self._get_action() if is_continuous else self.model.action_names[self.action]
            call += f" with action {action}"
            if len(state := self.previous_frame[self.layout.state]):
                call += f" in state {np.array2string(state, precision=4, threshold=20)}"
        if callback_error is not None:
            return f"{call} failed: {describe_exception(callback_error)}"
        if isinstance(error, DeclarationViolationError):
            return f"after {call}, {self._find_violation()}"
        return f"{call} failed: {describe_exception(self._reproduce_error(type(error)) or error)}"

    def _get_action(self) -> Any:
        """Return the argument of `step`. A continuous action is in the frame's memory entries."""
        return self.frame[self.layout.memory] if self.model.component_actions else self.action

    def _find_violation(self) -> str | None:
        frame, layout = self.frame, self.layout
        if self.features_output is not None:
            features = self.feature_maps[self.role - POLICY_FEATURES].features
            return features.find_violation(self.features_output)
        if self.role == UPDATE:
            return self.memory.entries.find_violation(frame[layout.memory], "memory")
        reward = None if self.action == NO_ACTION else frame[0]
        return self.model.find_violation(frame[layout.state], frame[layout.observation], reward)

    def _reproduce_error(self, error_type: type) -> Exception | None:
        """Repeat the call uncompiled, so that the exception has a line number and an index."""
        rng = np.random.default_rng(0)
        for _ in range(_MAX_REPLAYS):
            try:
                self._call_uncompiled(rng)
            except Exception as error:
                return error if isinstance(error, error_type) else None
        return None

    def _call_uncompiled(self, rng: np.random.Generator) -> None:
        layout, frame, previous_frame = self.layout, self.frame.copy(), self.previous_frame.copy()
        state, observation = previous_frame[layout.state], np.zeros(layout.observation_size)
        if self.role >= POLICY_FEATURES:
            masked = self.feature_maps[self.role - POLICY_FEATURES]
            state[masked.visible_indices] = frame[layout.state][masked.visible_indices]
            memory = frame[layout.memory] if masked.sees_memory else np.zeros(layout.memory_size)
            masked.features.encode(state, memory, masked.features.allocate_output())
        elif self.role == UPDATE:
            self.memory.update(
                previous_frame[layout.memory], self.action, frame[layout.observation]
            )
        elif isinstance(self.model, Simulator) and self.role == STEP:
            self.model.step(state, self._get_action(), observation, rng)
        elif isinstance(self.model, Simulator):
            self.model.reset(state, observation, rng)
