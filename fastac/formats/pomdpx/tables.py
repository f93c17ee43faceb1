"""Tabulate one `<CondProb>` or `<Func>`. The last entry that covers a cell sets its value."""

from array import array
from collections.abc import Iterator, Sequence
from math import prod, sumprod
from typing import Any

import numpy as np
from scipy import sparse

from fastac.errors import InputError
from fastac.formats.pomdp.entries import ANY, EntryTable
from fastac.formats.pomdp.lexer import parse_number, parse_numbers
from fastac.formats.pomdpx.document import Element
from fastac.formats.pomdpx.factors import compute_strides
from fastac.formats.pomdpx.variables import Variable, count_values
from fastac.formats.rounding import count_decimals
from fastac.models.validation import MAX_ENTRIES
from fastac.utils.validation import check_size

_ENUMERATED = -2  # `-`: the entry lists one number for each value, where `*` repeats one number
_WILDCARDS = {"*": ANY, "-": _ENUMERATED}


def tabulate_rewards(function: Element, parents: Sequence[Variable]) -> EntryTable:
    """Read a `<Func>` without expanding its `*` wildcards.

    Args:
        function: The `<Func>` element.
        parents: The variables of its `<Parent>`.

    Returns:
        A table with one axis for each parent.

    Raises:
        InputError: If an entry is invalid.
    """
    with function.locate_errors():
        table = EntryTable(tuple(parent.size for parent in parents))
    for indices, numbers in _iterate_entries(function, parents):
        with numbers.locate_errors():
            values = _parse_values(numbers.text, indices, parents)
        if isinstance(values, float):
            table.add(indices, values)
        else:
            axes = [axis for axis, index in enumerate(indices) if index == _ENUMERATED]
            block = values.reshape([parents[axis].size for axis in axes])
            table.add_block([max(index, ANY) for index in indices], block, axes)
    return table


def tabulate_probabilities(
    function: Element,
    parents: Sequence[Variable],
    outputs: Sequence[Variable],
    reads_decimals: bool = False,
) -> sparse.csr_array:
    """Read a `<CondProb>`, in memory proportional to its rows and non-zeros.

    Args:
        function: The `<CondProb>` element.
        parents: The variables of its `<Parent>`.
        outputs: The variables of its `<Var>`.
        reads_decimals: Whether to tabulate each number's printed decimals instead of its value.

    Returns:
        A matrix [joint value of the parents, joint value of the outputs].

    Raises:
        InputError: If an entry is invalid or the table exceeds a size limit.
    """
    with function.locate_errors():
        table = _ProbabilityTable(parents, outputs, reads_decimals)
    for indices, numbers in _iterate_entries(function, table.variables):
        with numbers.locate_errors():
            table.add_entry(indices, numbers.text)
    with function.locate_errors():
        return table.build_matrix()


def _iterate_entries(
    function: Element, variables: Sequence[Variable]
) -> Iterator[tuple[list[int], Element]]:
    """Each entry's index or wildcard for each variable, and the element with its numbers."""
    for entry in function.find_one("Parameter").children:
        instance = entry.find_one("Instance")
        words = instance.text.split()
        with instance.locate_errors():
            if len(words) != len(variables):
                names = " ".join(variable.name for variable in variables)
                raise InputError(f"expected {len(variables)} values ({names}), found {len(words)}")
            indices = [
                _WILDCARDS.get(word) or variable.get_index(word)
                for word, variable in zip(words, variables, strict=True)
            ]
        yield indices, entry.find_one("ProbTable", "ValueTable")


def _parse_values(
    text: str, indices: list[int], variables: Sequence[Variable]
) -> float | np.ndarray:
    """The numbers with one axis for each variable, of length 1 unless it is enumerated.

    An entry that enumerates no variable gives a float, since NumPy's overhead would dominate.
    """
    if _ENUMERATED not in indices and len(text.split(maxsplit=1)) == 1:
        return parse_number(text)
    shape = [
        variable.size if index == _ENUMERATED else 1
        for index, variable in zip(indices, variables, strict=True)
    ]
    values = parse_numbers(text)
    if len(values) != prod(shape):
        raise InputError(f"expected {prod(shape)} numbers, found {len(values)}")
    return values.reshape(shape)


class _ProbabilityTable:
    """Entries that set complete rows share them through `row_sources`; others list their cells."""

    def __init__(
        self, parents: Sequence[Variable], outputs: Sequence[Variable], reads_decimals: bool
    ) -> None:
        check_size(count_values(parents), MAX_ENTRIES, "joint values of the parents")
        self.variables = [*parents, *outputs]
        self.shape = [variable.size for variable in self.variables]
        self.parent_count, self.width = len(parents), count_values(outputs)
        self.reads_decimals = reads_decimals
        # Source rows are numbered in the file's order. Row 0 is empty.
        self.row_sources = np.zeros(self.shape[: len(parents)], dtype=np.int32)
        self.source_indptr, self.source_columns = array("i", [0, 0]), array("i")
        self.source_values = array("d")
        self.cell_keys, self.cell_values = array("q"), array("d")
        self.cell_source_counts = array("i")  # `source_count` when each was added
        self.strides = list(compute_strides(self.variables).values())
        self.stored_count = 0

    @property
    def source_count(self) -> int:
        return len(self.source_indptr) - 1

    def add_entry(self, indices: list[int], text: str) -> None:
        keyword = text.lower() if len(text) <= len("identity") else ""
        if keyword == "identity":
            self._add_identity(indices)
            return
        sets_rows = max(indices[self.parent_count :]) < 0
        values: float | np.ndarray
        if keyword == "uniform":
            values = 0.0 if self.reads_decimals else 1 / self.width
        else:
            values = _parse_values(text, indices, self.variables)
            if (minimum := values if isinstance(values, float) else values.min()) < 0:
                raise InputError(f"the probability {minimum:g} is negative")
            # A single zero for complete rows clears them, and is exact.
            if self.reads_decimals and not (sets_rows and np.size(values) == 1 and minimum == 0):
                decimals = count_decimals(text.split())
                values = (
                    decimals.item() if isinstance(values, float) else decimals.reshape(values.shape)
                )
        if sets_rows:
            self._add_rows(indices, values)
        else:
            self._add_cells(indices, values)

    def build_matrix(self) -> sparse.csr_array:
        parts = self.source_values, self.source_columns, self.source_indptr
        sources = sparse.csr_array(tuple(map(np.asarray, parts)), (self.source_count, self.width))
        row_sources = self.row_sources.ravel()
        entry_count = int(np.diff(sources.indptr)[row_sources].sum())
        check_size(entry_count, MAX_ENTRIES, "non-zero probabilities")
        matrix = sources[row_sources]
        if not self.cell_keys:
            return matrix
        keys, values = np.asarray(self.cell_keys), np.asarray(self.cell_values)
        is_after_row = row_sources[keys // self.width] < np.asarray(self.cell_source_counts)
        cells = matrix.tocoo()
        keys = np.append(cells.row.astype(np.int64) * self.width + cells.col, keys[is_after_row])
        values = np.append(cells.data, values[is_after_row])
        keys, last = np.unique(keys[::-1], return_index=True)
        matrix = sparse.csr_array((values[::-1][last], np.divmod(keys, self.width)), matrix.shape)
        matrix.eliminate_zeros()
        return matrix

    def _reserve(self, count: int) -> None:
        self.stored_count += count
        check_size(self.stored_count, MAX_ENTRIES, "probabilities in one table")

    def _add_identity(self, indices: list[int]) -> None:
        axes = [axis for axis, index in enumerate(indices) if index == _ENUMERATED]
        parent_axes = [axis for axis in axes if axis < self.parent_count]
        parent_sizes = [self.shape[axis] for axis in parent_axes]
        if parent_sizes != self.shape[self.parent_count :] or len(axes) != 2 * len(parent_axes):
            raise InputError(
                "identity needs - for the variable and for one parent with as many values"
            )
        self._reserve(self.width)
        shape = [self.shape[axis] if axis in axes else 1 for axis in range(self.parent_count)]
        diagonal, value = np.arange(self.width), 0.0 if self.reads_decimals else 1.0
        self._assign_rows(indices, shape, diagonal + 1, diagonal, np.full(self.width, value))

    def _add_rows(self, indices: list[int], values: float | np.ndarray) -> None:
        values = np.array(values, copy=None, ndmin=len(self.shape))
        shape = values.shape[: self.parent_count]
        row_count, full_shape = prod(shape), (*shape, *self.shape[self.parent_count :])
        if np.count_nonzero(values):
            self._reserve(row_count * self.width)
            values = values if values.shape == full_shape else np.broadcast_to(values, full_shape)
        values = values.ravel()
        [keys] = values.nonzero()
        row_ends = keys.searchsorted(
            np.arange(self.width, (row_count + 1) * self.width, self.width)
        )
        self._assign_rows(indices, shape, row_ends, keys % self.width, values[keys])

    def _assign_rows(
        self,
        indices: list[int],
        shape: Sequence[int],
        row_ends: np.ndarray,
        columns: np.ndarray,
        values: np.ndarray,
    ) -> None:
        """Append source rows in CSR form, and use them in the region that `indices` selects."""
        region = tuple(
            slice(None) if index < 0 else slice(index, index + 1)
            for index in indices[: self.parent_count]
        )
        first_source = self.source_count
        self.row_sources[region] = np.arange(first_source, first_source + len(row_ends)).reshape(
            shape
        )
        _extend_buffer(self.source_indptr, row_ends + len(self.source_values))
        _extend_buffer(self.source_columns, columns)
        _extend_buffer(self.source_values, values)

    def _add_cells(self, indices: list[int], values: float | np.ndarray) -> None:
        if min(indices) >= 0:
            self._reserve(1)
            self.cell_keys.append(int(sumprod(indices, self.strides)))
            self.cell_values.append(float(values))
            self.cell_source_counts.append(self.source_count)
            return
        sizes = [size if index < 0 else 1 for index, size in zip(indices, self.shape, strict=True)]
        self._reserve(prod(sizes))
        keys = np.array([sumprod([max(index, 0) for index in indices], self.strides)])
        for size, stride in zip(sizes, self.strides, strict=True):
            if size > 1:
                keys = np.add.outer(keys, np.arange(0, size * stride, stride)).ravel()
        _extend_buffer(self.cell_keys, keys)
        _extend_buffer(self.cell_values, np.full(sizes, values))
        self.cell_source_counts += array("i", [self.source_count]) * len(keys)


def _extend_buffer(buffer: array[Any], values: np.ndarray) -> None:
    buffer.frombytes(values.astype(buffer.typecode, copy=False).tobytes())
