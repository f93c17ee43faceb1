"""Any finite memory as arrays, as a product MDP uses it and a results file stores it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastac.errors import InputError
from fastac.memory.rules import MemoryOutcomes
from fastac.schema import Constant
from fastac.utils.csr import expand_rows

_KEY_STRIDE = 2**31  # above any number of observations or states


@dataclass(frozen=True, eq=False)
class MemoryTable:
    """A `MemoryRule` with codes 0, 1, 2, … `updates` is sorted by carry, then by observation."""

    carries: np.ndarray  # [agent state, choice]
    first_carry: int
    updates: np.ndarray  # [entry, (carry, observation, next agent state)]
    probability: np.ndarray  # [entry]
    parts: np.ndarray  # [agent state, slot]
    build_names: Callable[[], np.ndarray]  # lazy, since a million labels take seconds
    node_count: int = 1
    reads_state: bool = False

    @cached_property
    def names(self) -> np.ndarray:
        """A readable label for each agent state."""
        return self.build_names()

    @cached_property
    def _keys(self) -> np.ndarray:
        return self.updates[:, 0] * _KEY_STRIDE + self.updates[:, 1]

    def compute_carry(self, agent_state: np.ndarray, choice: np.ndarray) -> np.ndarray:
        return self.carries[agent_state, choice]

    def update(self, carry: np.ndarray, observation: np.ndarray) -> MemoryOutcomes:
        source_index, entry = self.find_entries(carry, observation)
        if not np.bincount(source_index, minlength=len(carry)).all():
            raise InputError("the memory has no update for an observation that the model gives")
        return source_index, self.updates[entry, 2], self.probability[entry]

    def find_entries(
        self, carry: np.ndarray, observation: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the rows of `updates` for each carry, with its observation or with any.

        Returns:
            The index of each match's carry, and its row, like `expand_rows`.
        """
        keys, span = (
            (carry * _KEY_STRIDE, _KEY_STRIDE)
            if observation is None
            else (carry * _KEY_STRIDE + observation, 1)
        )
        indptr = np.searchsorted(self._keys, np.stack([keys, keys + span], axis=1).ravel())
        return expand_rows(indptr, np.arange(len(keys)) * 2)

    def list_agent_states(self, reachable: np.ndarray) -> np.ndarray:
        return np.arange(len(self.carries))

    def get_slots(self, agent_state: np.ndarray) -> np.ndarray:
        return self.parts[agent_state]

    def get_labels(self, agent_state: np.ndarray) -> np.ndarray:
        return self.names[agent_state]

    def to_constants(self) -> dict[str, Constant]:
        """Return the arrays that a results file and an exported policy store."""
        arrays = {
            "carry": (self.carries, "What [agent state, action] passes on to the next update"),
            "first_carry": ([self.first_carry], "The carry of the first update"),
            "update": (
                self.updates,
                "Rows of carry, observation and next agent state; an observation equal to the "
                "number of observations means that nothing was seen",
            ),
            "probability": (self.probability, "The probability of each row of update"),
            "slots": (self.parts, "The parts of each agent state"),
            "nodes": (
                [self.node_count],
                "A controller's nodes: action column = action * nodes + node",
            ),
            "reads_state": ([int(self.reads_state)], "1 if updates read the hidden state"),
        }
        return {
            f"memory/{name}": Constant(np.asarray(values), "1", description)
            for name, (values, description) in arrays.items()
        }

    @classmethod
    def from_constants(cls, stored: Mapping[str, Any], names: np.ndarray) -> Self:
        """Restore the table from the values of `to_constants`, and the agent states' labels."""

        def get_array(name: str) -> np.ndarray:
            return np.asarray(stored[f"memory/{name}"])

        return cls(
            get_array("carry"),
            get_array("first_carry").item(),
            get_array("update"),
            get_array("probability"),
            get_array("slots"),
            lambda: names,
            get_array("nodes").item(),
            bool(get_array("reads_state").item()),
        )
