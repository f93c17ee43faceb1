"""Vectorized operations on the rows of CSR matrices."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastac.errors import InputError
from fastac.utils.arrays import make_read_only

SUM_TOLERANCE = 1e-3 + 1e-9  # 0.333 three times passes
_ROUNDING_TOLERANCE = 1e-12  # rows this close to 1 stay unchanged, so normalizing is idempotent


def convert_to_floats(values: Any, description: str) -> np.ndarray:
    """Return a float64 copy of `values`. `description` names them in the error message."""
    try:
        array = values.toarray() if sparse.issparse(values) else np.asarray(values)
        if array.dtype.kind in "biufO":
            return np.array(array, dtype=np.float64, order="C")
    except TypeError, ValueError:
        pass
    raise InputError(f"{description} must be a rectangular array of real numbers")


def normalize_rows(
    matrix: sparse.csr_array, describe_row: Callable[[int], str], rank: np.ndarray | None = None
) -> sparse.csr_array:
    """Make `matrix` canonical and read-only in place, with rows that sum to 1.

    `describe_row` names a row in errors. Of several invalid sums, the lowest `rank` is reported.
    """
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    is_valid = np.isfinite(matrix.data) & (matrix.data > 0)
    if not is_valid.all():
        entry = is_valid.argmin()
        row = int(np.searchsorted(matrix.indptr, entry, side="right")) - 1
        raise InputError(
            f"entry {matrix.indices[entry]} of {describe_row(row)} is {matrix.data[entry]:g}, "
            "which is not a probability"
        )
    sums = matrix.sum(axis=1)
    invalid_rows = np.flatnonzero(abs(sums - 1) > SUM_TOLERANCE)
    if len(invalid_rows):
        row = invalid_rows[0 if rank is None else rank[invalid_rows].argmin()]
        raise InputError(f"{describe_row(row)} sums to {sums[row]:.6g}, not 1")
    sums[abs(sums - 1) <= _ROUNDING_TOLERANCE] = 1
    matrix.data /= np.repeat(sums, np.diff(matrix.indptr))
    matrix.indices = make_read_only(matrix.indices.astype(np.int64, copy=False))
    matrix.indptr = make_read_only(matrix.indptr.astype(np.int64, copy=False))
    make_read_only(matrix.data)
    return matrix


def build_one_hot_rows(columns: ArrayLike, width: int) -> sparse.csr_array:
    """Return a matrix with a 1 in column `columns[row]` of each row."""
    columns = np.ravel(columns)
    row_count = len(columns)
    return sparse.csr_array(
        (np.ones(row_count), columns, np.arange(row_count + 1)), shape=(row_count, width)
    )


def expand_rows(indptr: np.ndarray, rows: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Enumerate the entries of the given rows, in order. Rows may repeat.

    Returns:
        Each entry's index in `rows`, and its index in the matrix's data.
    """
    rows = np.asarray(rows, dtype=np.int64)
    starts = indptr[rows].astype(np.int64)
    counts = indptr[rows + 1] - starts
    source_index = np.repeat(np.arange(len(rows)), counts)
    return source_index, np.arange(len(source_index)) + (starts - (np.cumsum(counts) - counts))[
        source_index
    ]


class RowSampler:
    """Samples a column from each of the given rows of a stochastic matrix."""

    def __init__(self, distributions: sparse.csr_array, rng: np.random.Generator) -> None:
        self._distributions, self._rng = distributions, rng
        self._cumulative = distributions.data.cumsum()  # row r occupies [r, r + 1)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        entry = self._cumulative.searchsorted(rows + self._rng.random(len(rows)), side="right")
        first, end = self._distributions.indptr[rows], self._distributions.indptr[rows + 1]
        return self._distributions.indices[np.clip(entry, first, end - 1)]
