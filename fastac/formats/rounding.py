"""Renormalize distributions whose sum differs from 1 because a file prints few decimals."""

import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import sparse

from fastac.utils.csr import SUM_TOLERANCE

MAX_ROUNDING_ERROR = 0.02
_EPSILON = 1e-9
_MAX_DECIMALS = 300  # keeps 10**-decimals a normal float
_MIN_SIGNIFICANT_DIGITS = 2

_log = logging.getLogger("fastac")


def count_decimals(words: list[str]) -> np.ndarray:
    """Count the decimal positions of each number: 3 for `0.250` and `2.50e-1`, 0 for `1`.

    Args:
        words: Finite numbers, as printed.

    Returns:
        One count for each word.
    """
    counts = {}
    for word in set(words):
        mantissa, _, exponent = word.lower().partition("e")
        count = len(mantissa.partition(".")[2]) - float(exponent or 0)
        counts[word] = min(max(count, 0.0), _MAX_DECIMALS)
    return np.array([counts[word] for word in words])


def renormalize_rounded_rows(
    matrix: sparse.csr_array, get_decimals: Callable[[], sparse.csr_array]
) -> list[float]:
    """Renormalize, in place, the rows beyond `SUM_TOLERANCE` whose error rounding explains.

    Args:
        matrix: Non-negative probabilities, as printed.
        get_decimals: Returns the printed decimals of each cell of `matrix`, with 0 for an exact
            value. It is called only if a row needs it.

    Returns:
        The absolute error of each renormalized row. Other rows are unchanged.
    """
    sums = matrix.sum(axis=1)
    errors = abs(sums - 1)
    rows = np.flatnonzero((errors > SUM_TOLERANCE) & (errors <= MAX_ROUNDING_ERROR + _EPSILON))
    if not len(rows):
        return []
    bounds = _compute_error_bounds(matrix[rows], get_decimals()[rows], sums[rows] < 1)
    rows = rows[errors[rows] <= bounds + _EPSILON]
    divisors = np.ones(len(sums))
    divisors[rows] = sums[rows]
    matrix.data /= divisors.repeat(np.diff(matrix.indptr))
    return errors[rows].tolist()


def log_renormalization(path: Path, errors: list[float]) -> None:
    """Log one notice for all the rows of a file that `renormalize_rounded_rows` changed.

    Args:
        path: The model file.
        errors: The absolute error of each renormalized row.
    """
    if errors:
        _log.warning(
            "%s: renormalized %d distribution(s) with rounded probabilities, whose sums differ "
            "from 1 by up to %.3g",
            path,
            len(errors),
            max(errors),
        )


def _compute_error_bounds(
    matrix: sparse.csr_array, decimals: sparse.csr_array, is_deficit: np.ndarray
) -> np.ndarray:
    """The largest error in each row's sum that rounding to the row's precision can cause.

    Writers drop trailing zeros, so the precision is that of the row's longest number, in decimals
    or in significant digits.
    """
    decimals.eliminate_zeros()
    if not decimals.nnz:
        return np.zeros(len(is_deficit))
    cells = decimals.tocoo()
    row, values = cells.row, matrix[cells.row, cells.col]
    is_fraction = (values > 0) & (values < 1)
    leading_zeros = -np.floor(np.log10(np.where(is_fraction, values, 0.1))) - 1
    row_decimals = decimals.max(axis=1).toarray().ravel()[row]
    row_digits = np.full(len(is_deficit), float(_MIN_SIGNIFICANT_DIGITS))
    np.maximum.at(row_digits, row[is_fraction], (cells.data - leading_zeros)[is_fraction])
    # A zero printed at the row's precision may have been rounded down, but never up.
    is_rounded_zero = (values == 0) & (cells.data == row_decimals) & is_deficit[row]
    precision = np.where(
        is_fraction, np.minimum(row_decimals, row_digits[row] + leading_zeros), row_decimals
    )
    half_units = 0.5 * 10.0**-precision * (is_fraction | is_rounded_zero)
    return np.bincount(row, half_units, len(is_deficit))
