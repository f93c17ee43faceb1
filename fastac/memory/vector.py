"""Vector-valued memories, for simulators and environments."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastac.errors import InputError
from fastac.spaces.variables import MAX_VARIABLES, NO_ACTION, VariableDomain, Variables
from fastac.user_code.hashing import compute_fingerprint, declare_fingerprint
from fastac.user_code.introspection import validate_function
from fastac.utils.validation import validate_count

BOUNDS_CHECKS = False  # a built-in memory's indices are derived from the declared sizes
_REVISION = 1  # increment when a built-in memory's results change
_CHANGE_FRACTION = 1 / 16  # a continuous variable's assumed change per step, over its range


class Memory:
    """A custom memory for a simulator or an environment: a vector that starts at zero.

    Args:
        update: A function `update(memory, action, observation)` that changes `memory` in place.
            With an episode's first observation, `action` is -1.
        variables: Maps each entry's name to a category count or to a range `(low, high)`.
        scratch: The number of further entries, which may contain any finite values. The built-in
            feature maps ignore them.

    Raises:
        InputError: `update` has another signature, or `variables` or `scratch` is invalid.
    """

    def __init__(self, update: Callable[..., Any], variables: Any, scratch: int = 0) -> None:
        self.update = validate_function(update, "update", "memory", "action", "observation")
        self.variables = Variables.from_declaration(variables, "memory")
        self.size = len(self.variables) + validate_count(scratch, "scratch", MAX_VARIABLES, 0)

    @property
    def identity_parts(self) -> tuple[Any, ...]:
        """The values that determine the memory's results."""
        return self.update, self.variables.to_json(), self.size

    @property
    def content_hash(self) -> str:
        """The hash of `update` and the declarations."""
        return compute_fingerprint(*self.identity_parts)

    @property
    def entries(self) -> Variables:
        """The variables, followed by the scratch entries as continuous variables."""
        scratch = self.size - len(self.variables)
        return Variables(
            self.variables.names + ("scratch",) * scratch,
            self.variables.kinds + ((0.0, 1.0),) * scratch,
        )


def build_named_memory(name: str, observation: Variables, action_count: int) -> Memory:
    """Build the built-in memory `name`, such as "window:2"."""
    memory = _build_memory(name, observation, action_count)
    declare_fingerprint(
        memory.update, f"memory {name}", (observation.to_json(), action_count), _REVISION
    )
    return memory


def _build_memory(name: str, observation: Variables, action_count: int) -> Memory:
    kind, _, count = name.partition(":")
    if kind == "change":
        return _build_change_memory(observation)
    if kind in ("none", "window", "history"):
        return _build_window_memory(
            observation, int(count or 0), action_count if kind == "history" else 0
        )
    reason = "its policy can never read the state" if kind == "state" else "it needs a finite model"
    raise InputError(
        f"a simulator has no memory {name}, since {reason}: choose none, window:k, history:k, "
        "change, or a fastac.Memory"
    )


def _build_window_memory(observation: Variables, length: int, action_count: int) -> Memory:
    """Slots of an observation and its previous action + 1, newest first; then the filled count."""
    observation_size = len(observation)
    slot: list[tuple[str, VariableDomain]] = list(observation.items())
    if action_count:
        slot.append(("action", action_count + 1))
    slot_size = len(slot)
    filled_index = length * slot_size
    if filled_index >= MAX_VARIABLES:
        raise InputError(
            f"a memory of {length:,} steps has {filled_index + 1:,} variables; "
            f"the limit is {MAX_VARIABLES:,}"
        )

    def update(memory: np.ndarray, action: int, observation: np.ndarray) -> None:
        if length:
            for i in range(filled_index - 1, slot_size - 1, -1):
                memory[i] = memory[i - slot_size]
            for i in range(observation_size):
                memory[i] = observation[i]
            if action_count:
                memory[observation_size] = action + 1
            memory[filled_index] = min(memory[filled_index] + 1, length)

    entries = [(f"{name}[{-age}]", kind) for age in range(length) for name, kind in slot]
    names, kinds = zip(*entries, ("filled", length + 1), strict=True)
    return Memory(update, Variables(names, kinds))


def _build_change_memory(observation: Variables) -> Memory:
    """The last observation, then each continuous variable's change or discrete one's last value."""
    observation_size, levels = len(observation), observation.levels

    def update(memory: np.ndarray, action: int, observation: np.ndarray) -> None:
        for i in range(observation_size):
            previous = observation[i] if action == NO_ACTION else memory[i]
            memory[observation_size + i] = previous if levels[i] else observation[i] - previous
            memory[i] = observation[i]

    entries = list(observation.items())
    for name, kind in observation.items():
        if isinstance(kind, int):
            entries.append((f"{name}[-1]", kind))
        else:
            max_change = _CHANGE_FRACTION * (kind[1] - kind[0]) / 2
            entries.append((f"{name}[change]", (-max_change, max_change)))
    return Memory(update, Variables(*zip(*entries, strict=True)))
