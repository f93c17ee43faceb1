"""Products of sparse factors, materialized only where that is cheap."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

Matrix = Any  # an array, a sparse array or a LinearOperator

_DENSE_BUDGET = 1_000_000
_SPARSE_BUDGET = 4_000_000
_BUDGET_PER_ENTRY = 3  # a product may cost this many applications of its factors


def multiply_factors(factors: Sequence[Matrix]) -> Matrix:
    """Return the product as a dense or sparse array if that is cheap, and else as an operator."""
    if not any(isinstance(factor, LinearOperator) for factor in factors):
        column_count = factors[-1].shape[1]
        if column_count * sum(factor.size for factor in factors) <= _DENSE_BUDGET:
            return apply_factors(factors, np.eye(column_count))
        if (result := _multiply_sparse(factors)) is not None:
            return result
    return LinearOperator(
        (factors[0].shape[0], factors[-1].shape[1]),
        lambda x: apply_factors(factors, x.ravel()),
        lambda x: propagate_distribution(x.ravel(), factors),
        dtype=np.float64,
    )


def apply_factors(factors: Sequence[Matrix], values: np.ndarray) -> np.ndarray:
    """Return factors[0] @ … @ factors[-1] @ values."""
    for factor in reversed(factors):
        values = factor @ values
    return values


def propagate_distribution(distribution: np.ndarray, factors: Sequence[Matrix]) -> np.ndarray:
    """Return distribution @ factors[0] @ … @ factors[-1]."""
    for factor in factors:
        distribution = factor.T @ distribution
    return distribution


def _multiply_sparse(factors: Sequence[Matrix]) -> sparse.csr_array | None:
    """Return the sparse product, or None if computing it exceeds the budget."""
    budget = max(_SPARSE_BUDGET, _BUDGET_PER_ENTRY * max(factor.size for factor in factors))
    result = sparse.csr_array(factors[0])
    for factor in map(sparse.csr_array, factors[1:]):
        budget -= np.diff(factor.indptr)[result.indices].sum()
        if budget < 0:
            return None
        result = result @ factor
    return result
