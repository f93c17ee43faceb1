"""Loops over the first `count` items of vectors, and the kernels' form of a sparse matrix."""

from typing import Any, NamedTuple

import numpy as np

from fastac.jit.decorators import inline_reassociating, inlined, inner


class CsrMatrix(NamedTuple):
    """Row i has the entries in range(indptr[i], indptr[i + 1])."""

    indptr: np.ndarray  # int32
    indices: np.ndarray  # int32
    data: np.ndarray


def convert_to_csr(matrix: Any) -> CsrMatrix:
    """Return the arrays of a SciPy CSR matrix, with 32-bit indices."""
    return CsrMatrix(matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data)


@inlined
def fill_vector(vector: np.ndarray, count: int, value: float) -> None:
    for i in range(count):
        vector[i] = value


@inlined
def copy_vector(source: np.ndarray, destination: np.ndarray, count: int) -> None:
    for i in range(count):
        destination[i] = source[i]


@inner
def gather_values(table: np.ndarray, indices: np.ndarray, out: np.ndarray, count: int) -> None:
    for i in range(count):
        out[i] = table[indices[i]]


@inner
def ravel_indices(
    rows: np.ndarray, column_count: int, columns: np.ndarray, out: np.ndarray, count: int
) -> None:
    """Set `out` to the flat indices of [rows, columns] in a row-major table."""
    for i in range(count):
        out[i] = rows[i] * column_count + columns[i]


@inline_reassociating
def sum_vector(vector: np.ndarray, count: int) -> float:
    result = 0.0
    for i in range(count):
        result += vector[i]
    return result


@inline_reassociating
def dot(left: np.ndarray, left_start: int, right: np.ndarray) -> float:
    """Return the dot product of `right` with the slice of `left` that begins at `left_start`."""
    result = 0.0
    for i in range(len(right)):
        result += left[left_start + i] * right[i]
    return result
