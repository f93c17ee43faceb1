"""Matches the agent states of a new memory to those of a stored policy's memory."""

import numpy as np

from fastac.errors import InputError
from fastac.memory.table import MemoryTable
from fastac.utils.keys import sort_unique


def match_agent_states(
    new: MemoryTable, old: MemoryTable, action_map: np.ndarray, observation_map: np.ndarray
) -> np.ndarray:
    """Return the old agent state of each new one, or -1 where the old memory has none.

    Both memories are updated with the same histories, so the new one may distinguish more of them,
    but not fewer. `action_map` and `observation_map` give the old index of each new one, or -1.
    """
    if _are_identical(new, old, action_map, observation_map):
        return np.arange(len(new.carries))
    matches = np.full(len(new.carries), -1)
    width = max(int(old.carries.max()), old.first_carry) + 1
    carries = np.array([new.first_carry * width + old.first_carry])
    while len(carries):
        new_carry, old_carry = np.divmod(carries, width)
        source_index, entry = new.find_entries(new_carry)
        matched, old_entry = old.find_entries(
            old_carry[source_index], observation_map[new.updates[entry, 1]]
        )
        z, old_z = new.updates[entry[matched], 2], old.updates[old_entry, 2]
        is_new = matches[z] < 0
        matches[z[is_new]] = old_z[is_new]
        if len(conflicts := np.flatnonzero(matches[z] != old_z)):
            index = conflicts[0]
            raise InputError(
                f"its memory distinguishes {old.names[old_z[index]]!r} from "
                f"{old.names[matches[z[index]]]!r}, but here both are {new.names[z[index]]!r}: "
                "use the same memory, or one that remembers more"
            )
        z = sort_unique(z[is_new])
        carries = sort_unique(new.carries[z] * width + old.carries[matches[z]][:, action_map])
    return matches


def _are_identical(
    new: MemoryTable, old: MemoryTable, action_map: np.ndarray, observation_map: np.ndarray
) -> bool:
    """Compare the tables, since even equal stochastic memories can diverge on one history."""
    return (
        all(
            np.array_equal(indices, np.arange(len(indices)))
            for indices in (action_map, observation_map)
        )
        and new.first_carry == old.first_carry
        and all(
            np.array_equal(getattr(new, name), getattr(old, name))
            for name in ("carries", "updates", "probability")
        )
    )
