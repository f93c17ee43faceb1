"""Weighted least squares on a feature matrix, with a constraint on the norm of the solution."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from itertools import pairwise

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import brentq
from scipy.sparse.linalg import splu

from fastac.errors import NumericalError
from fastac.exact.matrix_products import Matrix
from fastac.utils.validation import check_size

MAX_DENSE_FEATURES = 10_000
# A sparse Gram matrix of such a size and density fills in, so LAPACK factorizes it faster.
_DENSE_GRAM_SIZES, _MIN_GRAM_DENSITY = range(256, 2049), 0.02
_JITTER = 1e-13  # relative to the Gram diagonal; regularizes linearly dependent features
_RIDGES = np.exp(np.arange(-690.0, 691.0, 6.0))
_RIDGE_TOLERANCE = 1e-12  # relative

RidgeSolver = Callable[[np.ndarray], np.ndarray]


class Regression:
    """Minimizes Σ mass (table @ β - values)² + ridge |β|². A `table` of None is one-hot."""

    def __init__(self, table: Matrix | None, mass: np.ndarray) -> None:
        self.table, self.mass = table, mass

    def predict(self, weights: np.ndarray) -> np.ndarray:
        return weights if self.table is None else self.table @ weights

    def build_solver(self, ridge: float) -> RidgeSolver:
        """Return the linear map from values[row] to β."""
        table, mass = self.table, self.mass
        if table is None:
            return partial(np.multiply, mass / (mass + ridge) if ridge else 1.0)
        diagonal = self._gram.diagonal() + ridge
        # Features with negligible weight would overflow the scaling, so their β is 0.
        scale = np.where(diagonal > 1e-290, diagonal, np.inf) ** -0.5
        regularization = np.where(scale > 0, ridge * scale**2 + _JITTER, 1.0)
        if sparse.issparse(self._gram):
            scaling = sparse.diags_array(scale)
            system = (scaling @ self._gram @ scaling + sparse.diags_array(regularization)).tocsc()
            solve = splu(system, diag_pivot_thresh=0, options={"SymmetricMode": True}).solve
        else:
            system = scale[:, None] * self._gram
            system *= scale
            system[np.diag_indices_from(system)] += regularization
            solve = partial(linalg.lu_solve, linalg.lu_factor(system), check_finite=False)
        transposed = table.T
        return lambda values: scale * solve(scale * (transposed @ (mass * values)))

    def fit(self, values: np.ndarray, radius: float) -> np.ndarray:
        """Return the β of norm at most `radius` that fits `values` best."""
        return self.constrain_norm(lambda ridge: self.build_solver(ridge)(values), radius)

    def constrain_norm(self, solve: Callable[[float], np.ndarray], radius: float) -> np.ndarray:
        """Return `solve(ridge)` for the smallest ridge at which its norm is at most `radius`.

        Projected updates converge where the mean update is normal to the constraint's boundary,
        which is the stationarity condition of a ridge penalty.
        """
        unconstrained = solve(0.0)
        if (
            linalg.norm(unconstrained[self.mass > 0] if self.table is None else unconstrained)
            <= radius
        ):
            return unconstrained

        solve = lru_cache(maxsize=2)(solve)  # `brentq` repeats the ends of its interval

        def compute_slack(ridge: float) -> float:
            """The inverse norm is nearly linear in the ridge, so interpolation converges fast."""
            return radius / max(float(linalg.norm(solve(float(ridge)))), 1e-30 * radius) - 1

        middle = len(_RIDGES) // 2
        is_infeasible = compute_slack(_RIDGES[middle]) < 0
        ridges = _RIDGES[middle:] if is_infeasible else _RIDGES[middle::-1]
        for interval in pairwise(ridges):
            if (compute_slack(interval[1]) < 0) != is_infeasible:
                xtol = _RIDGE_TOLERANCE * min(interval)
                return solve(brentq(compute_slack, *interval, xtol=xtol, rtol=_RIDGE_TOLERANCE))
        if is_infeasible:
            raise NumericalError(f"no ridge penalty keeps the weights within radius {radius:g}")
        return solve(float(ridges[-1]))

    @cached_property
    def _gram(self) -> Matrix:
        table: Matrix = self.table
        if not sparse.issparse(table):
            check_size(table.shape[1], MAX_DENSE_FEATURES, "dense features in an exact fit")
        gram, size = table.T @ (sparse.diags_array(self.mass) @ table), table.shape[1]
        fills_in = size in _DENSE_GRAM_SIZES and gram.size >= _MIN_GRAM_DENSITY * size**2
        return gram.toarray() if fills_in and sparse.issparse(gram) else gram
