"""Validates and tabulates a custom memory: a table, a stochastic table or a function."""

from collections.abc import Callable, Mapping
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from fastac.errors import InputError
from fastac.memory.table import MemoryTable
from fastac.models.finite import Model
from fastac.utils.arrays import call_user_function, load_array
from fastac.utils.csr import convert_to_floats, normalize_rows
from fastac.utils.validation import check_size

MAX_MEMORY_CALLS = 5_000_000


def build_custom_memory(model: Model, memory: Any) -> MemoryTable:
    """Tabulate `memory`. It starts in agent state 0; a first observation has the action None."""
    if callable(memory):
        return tabulate_memory(model, _tabulate_function(model, memory))
    array = convert_to_floats(
        load_array(memory, "memory") if isinstance(memory, str) else memory, "memory"
    )
    return tabulate_memory(model, _convert_table(model, array))


def tabulate_memory(
    model: Model, distributions: sparse.csr_array, names: np.ndarray | None = None
) -> MemoryTable:
    """Build a table from P(z' | z, a, o), in which the last value of a stands for no action."""
    agent_state_count, observation_count = distributions.shape[1], model.observations
    rows = distributions.reshape((agent_state_count * (model.actions + 1), -1)).tocsr()
    spans = zip(rows.indptr, rows.indptr[1:], strict=False)
    contents = [rows.indices[i:j].tobytes() + rows.data[i:j].tobytes() for i, j in spans]
    first_row_by_content: dict[bytes, int] = {}
    canonical_rows = [
        first_row_by_content.setdefault(content, row) for row, content in enumerate(contents)
    ]
    unique_rows, carries = np.unique(canonical_rows, return_inverse=True)
    carries = carries.reshape(agent_state_count, -1)
    entries = rows[unique_rows].tocoo()
    observation, next_agent_state = np.divmod(entries.col.astype(np.int64), agent_state_count)
    first_carry = int(carries[0, -1])
    updates = np.vstack(
        [
            np.stack([entries.row, observation, next_agent_state], 1),
            [first_carry, observation_count, 0],
        ]
    )
    order = np.lexsort(updates.T[::-1])
    indices = np.arange(agent_state_count)
    return MemoryTable(
        carries[:, :-1],
        first_carry,
        updates[order],
        np.append(entries.data, 1.0)[order],
        indices[:, None],
        lambda: indices.astype(str).astype(object) if names is None else names,
    )


def _convert_table(model: Model, table: np.ndarray) -> sparse.csr_array:
    """Validate a custom table, and convert it to the matrix that `tabulate_memory` takes."""
    action_count, observation_count = model.actions, model.observations
    shape = table.shape
    if table.ndim == 2:
        table = np.repeat(table[:, None], action_count, axis=1)
    if not (
        table.size
        and table.shape[1:3]
        in ((action_count, observation_count), (action_count + 1, observation_count))
        and table.shape[3:] in ((), shape[:1])
    ):
        raise InputError(
            f"a memory table has shape (Z, {action_count}, {observation_count}) and holds the "
            f"next agent state, or (Z, {action_count}, {observation_count}, Z) and holds its "
            f"distribution; not {shape}"
        )
    if table.shape[1] == action_count:
        # NaN is reported below.
        is_equal = np.isclose(table[0], table[0, 0], 0, 0, equal_nan=True)
        if model.first_observation is not None and not is_equal.all():
            raise InputError(
                "the first observation follows no action, but memory[0] depends on the action: "
                f"add a row memory[:, {action_count}] for it"
            )
        table = np.concatenate([table, table[:, :1]], axis=1)
    if table.ndim == 4:
        return normalize_rows(
            sparse.csr_array(table.reshape(-1, len(table))),
            lambda row: f"memory{[int(i) for i in np.unravel_index(row, table.shape[:3])]}",
        )
    is_valid = (table >= 0) & (table < len(table)) & (table == table.round())
    if not is_valid.all():
        z, a, o = np.argwhere(~is_valid)[0]
        raise InputError(
            f"memory[{z}, {'' if len(shape) == 2 else f'{a}, '}{o}] is {table[z, a, o]:g}, "
            f"not an agent state from 0 to {len(table) - 1}"
        )
    entries = (np.ones(table.size), table.ravel().astype(np.int64), np.arange(table.size + 1))
    return sparse.csr_array(entries, shape=(table.size, len(table)))


def _tabulate_function(model: Model, update: Callable[..., Any]) -> sparse.csr_array:
    """Call `update` for every agent state from 0 up to the largest that it returns."""
    first_action = (
        None if model.first_observation is not None else 0
    )  # the row is unused without one
    calls = list(product([*range(model.actions), first_action], range(model.observations)))
    entries: list[tuple[int, int, float]] = []
    z, agent_state_count = 0, 1

    def describe_row(row: int) -> str:
        return f"memory{(int(row) // len(calls), *calls[row % len(calls)])}"

    while z < agent_state_count:
        check_size(agent_state_count * len(calls), MAX_MEMORY_CALLS, "calls of the memory function")
        for row, (a, o) in enumerate(calls, z * len(calls)):
            result = call_user_function(update, (z, 0 if a is None and z else a, o), "memory")
            for next_agent_state, p in (
                result.items() if isinstance(result, Mapping) else [(result, 1)]
            ):
                if not isinstance(next_agent_state, Integral) or int(next_agent_state) < 0:
                    raise InputError(
                        f"{describe_row(row)} returned {next_agent_state!r}, not an integer ≥ 0"
                    )
                entries.append((row, int(next_agent_state), p))
                agent_state_count = max(agent_state_count, int(next_agent_state) + 1)
        z += 1
    rows, columns, data = convert_to_floats(entries, "the memory's probabilities").reshape(-1, 3).T
    coordinates = (rows.astype(np.int64), columns.astype(np.int64))
    return normalize_rows(sparse.csr_array((data, coordinates), (z * len(calls), z)), describe_row)
