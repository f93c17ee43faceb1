"""Feature matrices as the updates use them. Row input * action_count + action is a feature vector.

Each class has three methods. `dot` returns a row's product with a vector. `add` adds `factor` times
a row to the unscaled weights, and returns the change of their squared norm. `touch` marks the
row's entries as changed.

The block-local classes hold the features that a simulator's sampler encoded for one batch. Each
action has its own copy of the weights. Their sizes are compile-time constants, so that short loops
unroll and no row costs a division.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import int64, uint64

from fastac.jit.decorators import CompileTimeInt, compile_methods, inline_reassociating, inlined
from fastac.kernels.nac.weights import (
    ProjectedWeights,
    add_to_all_weights,
    add_to_weight,
    touch_group,
)
from fastac.kernels.vectors import CsrMatrix, convert_to_csr, dot

# Narrower rows gain too little for a kernel of their own, and wider ones are not unrolled.
_UNROLLED_WIDTHS = range(4, 17)


@compile_methods
class OneHotRows(NamedTuple):
    """The identity matrix: row i is feature i."""

    placeholder: int = 0  # numba cannot call a method of an empty tuple

    def dot(self, vector: np.ndarray, row: int) -> float:
        return vector[row]

    def add(self, weights: ProjectedWeights, row: int, factor: float, scale_sum: float) -> float:
        return add_to_weight(weights, row, factor, scale_sum)

    def touch(self, weights: ProjectedWeights, row: int) -> None:
        touch_group(weights, row)


@compile_methods
class SparseRows(NamedTuple):
    """A CSR matrix. A row may be empty, and may contain a feature twice."""

    matrix: CsrMatrix

    def dot(self, vector: np.ndarray, row: int) -> float:
        indptr, indices, data = self.matrix
        result = 0.0
        for j in range(indptr[row], indptr[row + 1]):
            result += data[j] * vector[indices[j]]
        return result

    def add(self, weights: ProjectedWeights, row: int, factor: float, scale_sum: float) -> float:
        indptr, indices, data = self.matrix
        squared_norm_change = 0.0
        for j in range(indptr[row], indptr[row + 1]):
            squared_norm_change += add_to_weight(weights, indices[j], factor * data[j], scale_sum)
        return squared_norm_change

    def touch(self, weights: ProjectedWeights, row: int) -> None:
        for j in range(self.matrix.indptr[row], self.matrix.indptr[row + 1]):
            touch_group(weights, self.matrix.indices[j])


@compile_methods
class FixedWidthRows(NamedTuple):
    """A CSR matrix with `width` entries in every row. Its results equal those of `SparseRows`."""

    indices: np.ndarray
    data: np.ndarray
    width: CompileTimeInt
    shares_data: CompileTimeInt  # whether all rows have the values of row 0, which stay in cache

    def dot(self, vector: np.ndarray, row: int) -> float:
        result = 0.0
        for j in range(self.width):
            entry = row * self.width + j
            value = self.data[j if self.shares_data else entry]
            result += value * vector[self.indices[entry]]
        return result

    def add(self, weights: ProjectedWeights, row: int, factor: float, scale_sum: float) -> float:
        squared_norm_change = 0.0
        for j in range(self.width):
            entry = row * self.width + j
            change = factor * self.data[j if self.shares_data else entry]
            squared_norm_change += add_to_weight(weights, self.indices[entry], change, scale_sum)
        return squared_norm_change

    def touch(self, weights: ProjectedWeights, row: int) -> None:
        for j in range(self.width):
            touch_group(weights, self.indices[row * self.width + j])


@compile_methods
class BinaryRows(NamedTuple):
    """Each row has `width` distinct features equal to `feature_value`.

    The change of the squared norm follows from the row's sum, so it rounds unlike `SparseRows`.
    """

    indices: np.ndarray
    width: CompileTimeInt
    feature_value: float

    def dot(self, vector: np.ndarray, row: int) -> float:
        return _sum_row_weights(self, vector, row) * self.feature_value

    def add(self, weights: ProjectedWeights, row: int, factor: float, scale_sum: float) -> float:
        change, row_sum = factor * self.feature_value, _sum_row_weights(self, weights.unscaled, row)
        for j in range(self.width):
            weights.unscaled[self.indices[row * self.width + j]] += change
        for j in range(self.width):
            weights.sum_offset[self.indices[row * self.width + j]] += change * scale_sum
        return change * (2 * row_sum + self.width * change)

    def touch(self, weights: ProjectedWeights, row: int) -> None:
        for j in range(self.width):
            touch_group(weights, self.indices[row * self.width + j])


@inlined
def _sum_row_weights(rows: BinaryRows, vector: np.ndarray, row: int) -> float:
    result = -0.0
    for j in range(rows.width):
        result += vector[rows.indices[row * rows.width + j]]
    return result


@compile_methods
class DenseRows(NamedTuple):
    """A flattened row-major matrix. Its weights do not track touched entries."""

    values: np.ndarray

    def dot(self, vector: np.ndarray, row: int) -> float:
        return dot(self.values, row * len(vector), vector)

    def add(self, weights: ProjectedWeights, row: int, factor: float, scale_sum: float) -> float:
        start = row * len(weights.unscaled)
        return add_to_all_weights(weights, self.values, start, factor, scale_sum)

    def touch(self, weights: ProjectedWeights, row: int) -> None:
        pass


FeatureRows = OneHotRows | SparseRows | FixedWidthRows | BinaryRows | DenseRows


def create_feature_rows(matrix: Any, preserves_rounding: bool = True) -> FeatureRows:
    """Convert a two-dimensional array, a SciPy CSR matrix, or None for one-hot features.

    With `preserves_rounding`, sparse rows give exactly the results of `SparseRows`.
    """
    if matrix is None:
        return OneHotRows()
    if isinstance(matrix, np.ndarray):
        return DenseRows(matrix.ravel())
    csr, row_sizes = convert_to_csr(matrix), np.diff(matrix.indptr)
    width = int(row_sizes[0])
    if width not in _UNROLLED_WIDTHS or (row_sizes != width).any():
        return SparseRows(csr)
    if not preserves_rounding and (csr.data == csr.data[0]).all():
        has_distinct_features = np.diff(np.sort(csr.indices.reshape(-1, width))).all()
        if has_distinct_features:
            return BinaryRows(csr.indices, CompileTimeInt(width), float(csr.data[0]))
    shares_data = CompileTimeInt((csr.data.reshape(-1, width) == csr.data[:width]).all())
    return FixedWidthRows(csr.indices, csr.data, CompileTimeInt(width), shares_data)


@inlined
def _split_row(rows: Any, row: int) -> tuple[Any, Any]:
    """Return a row's input and action. Unsigned division needs fewer instructions than Python's."""
    input_index = int64(uint64(row) // uint64(rows.action_count))
    return input_index, row - input_index * rows.action_count


@compile_methods
class BinaryBlockRows(NamedTuple):
    """Each input has `width` features equal to `feature_value`. Weights are [feature, action]."""

    active_indices: np.ndarray
    width: CompileTimeInt
    feature_value: float
    action_count: CompileTimeInt

    def dot(self, vector: np.ndarray, row: int) -> float:
        return _sum_active_weights(self, vector, row) * self.feature_value

    def add(self, weights: ProjectedWeights, row: int, factor: float, scale_sum: float) -> float:
        input_index, action = _split_row(self, row)
        squared_norm_change = 0.0
        for j in range(self.width):
            index = self.active_indices[input_index * self.width + j] * self.action_count + action
            change = factor * self.feature_value
            squared_norm_change += add_to_weight(weights, index, change, scale_sum)
        return squared_norm_change

    def touch(self, weights: ProjectedWeights, row: int) -> None:
        input_index, action = _split_row(self, row)
        for j in range(self.width):
            feature = self.active_indices[input_index * self.width + j]
            touch_group(weights, feature * self.action_count + action)


@inline_reassociating
def _sum_active_weights(rows: BinaryBlockRows, vector: np.ndarray, row: int) -> float:
    input_index, action = _split_row(rows, row)
    result = -0.0
    for j in range(rows.width):
        result += vector[
            rows.active_indices[input_index * rows.width + j] * rows.action_count + action
        ]
    return result


@compile_methods
class DenseBlockRows(NamedTuple):
    """Each input has `width` values. Weights are [action, feature], and none is tracked."""

    values: np.ndarray
    width: CompileTimeInt
    action_count: CompileTimeInt

    def dot(self, vector: np.ndarray, row: int) -> float:
        return _dot_dense_row(self, vector, row)

    def add(self, weights: ProjectedWeights, row: int, factor: float, scale_sum: float) -> float:
        return _add_dense_row(self, weights, row, factor, scale_sum)

    def touch(self, weights: ProjectedWeights, row: int) -> None:
        pass


@inline_reassociating
def _dot_dense_row(rows: DenseBlockRows, vector: np.ndarray, row: int) -> float:
    input_index, action = _split_row(rows, row)
    result = -0.0
    for j in range(rows.width):
        result += rows.values[input_index * rows.width + j] * vector[action * rows.width + j]
    return result


@inline_reassociating
def _add_dense_row(
    rows: DenseBlockRows, weights: ProjectedWeights, row: int, factor: float, scale_sum: float
) -> float:
    input_index, action = _split_row(rows, row)
    squared_norm_change = -0.0
    for j in range(rows.width):
        change = factor * rows.values[input_index * rows.width + j]
        squared_norm_change += add_to_weight(weights, action * rows.width + j, change, scale_sum)
    return squared_norm_change
