"""The T, O or R entries of a `.pomdp` file, stored as written and resolved only where needed."""

from array import array
from collections.abc import Sequence
from functools import cached_property
from math import prod

import numpy as np
from scipy import sparse

from fastac.models.validation import MAX_ENTRIES
from fastac.utils.validation import check_size

# Negative indices cover a whole axis. The last two occur only on the last axis of T.
ANY, IDENTITY, RESET = -1, -2, -3

_BATCH_SIZE = 1 << 20


class EntryTable:
    """A table given as a list of (index, value), in which later entries override earlier ones."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        check_size(prod(shape), np.iinfo(np.int64).max, "cells in one table")
        self.shape = shape
        self._indices = array("i", [ANY] * len(shape))  # the default value is 0
        self._values = array("d", [0.0])

    def add(self, index: Sequence[int], value: float) -> None:
        self._indices.extend(index)
        self._values.append(value)

    def add_block(
        self, prefix: Sequence[int], values: np.ndarray, axes: Sequence[int] | None = None
    ) -> None:
        """Set a block over `axes`, by default those after `prefix`. Only nonzeros are stored."""
        index = [*prefix, *[ANY] * (len(self.shape) - len(prefix))]
        self.add(index, 0.0)
        cells = np.nonzero(values)
        indices = np.tile(np.array(index, dtype=np.intc), (len(cells[0]), 1))
        indices[:, slice(len(prefix), None) if axes is None else axes] = np.transpose(cells)
        self._indices.frombytes(indices.tobytes())
        self._values.frombytes(values[cells].tobytes())

    @cached_property
    def indices(self) -> np.ndarray:
        """The array [entry, axis]. No entry can be added after it is read."""
        return np.frombuffer(self._indices, dtype=np.intc).reshape(-1, len(self.shape))

    def get_values(self, *cells: np.ndarray) -> np.ndarray:
        """Return the values at the given cells, with one index array per leading axis."""
        return np.frombuffer(self._values)[self._find_last_entries(cells)]

    def to_matrix(self, start: np.ndarray, description: str) -> sparse.csr_array:
        """Return a table [action, state, column] with its first two axes merged into rows."""
        action_count, state_count, width = self.shape
        keys = self._find_candidate_cells(start, description)
        values = np.empty(len(keys))
        for offset in range(0, len(keys), _BATCH_SIZE):
            batch = slice(offset, offset + _BATCH_SIZE)
            cells = _, state, column = np.unravel_index(keys[batch], self.shape)
            last_entries = self._find_last_entries(cells)
            kind, value = self.indices[last_entries, 2], np.frombuffer(self._values)[last_entries]
            value[(kind == IDENTITY) & (state != column)] = 0
            value[kind == RESET] = start[column[kind == RESET]]
            values[batch] = value
        indptr = np.searchsorted(keys, np.arange(action_count * state_count + 1) * width)
        return sparse.csr_array(
            (values, keys % width, indptr), shape=(action_count * state_count, width)
        )

    @cached_property
    def _groups(self) -> list[tuple[list[int], np.ndarray, np.ndarray]]:
        """For each set of fixed axes: the axes, the sorted keys and each key's last entry."""
        patterns = (self.indices >= 0) @ (1 << np.arange(len(self.shape)))
        groups = []
        for pattern in np.unique(patterns):
            axes = [axis for axis in range(len(self.shape)) if pattern >> axis & 1]
            latest_first = np.flatnonzero(patterns == pattern)[::-1]
            keys = self._compute_keys(self.indices[latest_first].T, axes)
            keys, first_indices = np.unique(keys, return_index=True)
            groups.append((axes, keys, latest_first[first_indices]))
        return groups

    def _compute_keys(
        self, cells: Sequence[np.ndarray] | np.ndarray, axes: list[int]
    ) -> np.ndarray:
        keys = np.zeros(len(cells[0]), dtype=np.int64)
        for axis in axes:
            keys = keys * self.shape[axis] + cells[axis]
        return keys

    def _find_last_entries(self, cells: Sequence[np.ndarray]) -> np.ndarray:
        """Return the last entry that covers each cell, and all of the axes that `cells` omits."""
        last_entries = np.zeros(len(cells[0]), dtype=np.int64)
        for axes, keys, entries in self._groups:
            if all(axis < len(cells) for axis in axes):
                query_keys = self._compute_keys(cells, axes)
                positions = np.searchsorted(keys, query_keys).clip(max=len(keys) - 1)
                np.maximum(
                    last_entries,
                    entries[positions],
                    out=last_entries,
                    where=keys[positions] == query_keys,
                )
        return last_entries

    def _find_candidate_cells(self, start: np.ndarray, description: str) -> np.ndarray:
        """Return the sorted flat indices of possibly nonzero cells, after checking their count."""
        action_count, state_count, width = self.shape
        is_nonzero = np.frombuffer(self._values) != 0
        last_row_entry = np.zeros(
            (action_count, state_count), dtype=np.int32
        )  # the last entry to set a whole row
        for axes, _, entries in self._groups:
            if 2 not in axes:
                rows = tuple(
                    self.indices[entries, axis] if axis in axes else slice(None) for axis in (0, 1)
                )
                last_row_entry[rows] = np.maximum(
                    last_row_entry[rows], entries[:, None] if axes == [0] else entries
                )

        # An entry for one column applies unless later entries overwrite all of its rows.
        column_entries = []
        for axes, _, entries in self._groups:
            if 2 in axes:
                free_axes = tuple(axis for axis in (0, 1) if axis not in axes)
                action, state, _ = self.indices[entries].clip(min=0).T
                oldest = last_row_entry.min(axis=free_axes, keepdims=True)[action, state]
                spans = [self.shape[axis] if axis in free_axes else 1 for axis in (0, 1)]
                column_entries.append((entries[is_nonzero[entries] & (entries > oldest)], spans))

        kinds = np.where(is_nonzero, self.indices[:, 2], 0)[last_row_entry.ravel()]
        columns = {ANY: np.arange(width), RESET: np.flatnonzero(start)}
        count = np.count_nonzero(kinds == IDENTITY)
        count += sum(np.count_nonzero(kinds == kind) * len(row) for kind, row in columns.items())
        count += sum(len(entries) * prod(spans) for entries, spans in column_entries)
        check_size(int(count), MAX_ENTRIES, f"non-zero {description} probabilities")

        diagonal = np.flatnonzero(kinds == IDENTITY)
        parts = [diagonal * width + diagonal % state_count]
        for kind, row in columns.items():
            parts.append(np.add.outer(np.flatnonzero(kinds == kind) * width, row).ravel())
        for entries, spans in column_entries:
            base_keys = self._compute_keys(self.indices[entries].clip(min=0).T, [0, 1, 2])
            offsets = np.add.outer(np.arange(spans[0]) * state_count, np.arange(spans[1])) * width
            parts.append(np.add.outer(base_keys, offsets).ravel())
        keys = np.sort(np.concatenate(parts))
        return keys[np.diff(keys, prepend=-1) != 0]
