"""Solve (I - discount * P) x = b, the system behind every value and visitation."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, bicgstab, gcrotmk, splu

from fastac.errors import NumericalError

MAX_DENSE_SIZE = 300
_MAX_DENSE_OPERATOR_SIZE = 40  # materializing an operator costs one product per column
_MAX_FALLBACK_OPERATOR_SIZE = 3000  # up to this size, it is the fallback for slow convergence
_LARGE_SYSTEM_SIZE = 20_000  # from this size on, fill-in can make a sparse factorization expensive
_MAX_RESTARTS = 300  # each takes 100 to 300 matrix-vector products
_MAX_RESIDUAL_RATIO = (
    1000  # the accepted multiple of the target residual, which rounding can prevent
)


def solve_discounted_system(
    matrix: np.ndarray | sparse.sparray | LinearOperator,
    discount: float,
    b: np.ndarray,
    guess: np.ndarray | None = None,
    system_class: type[LinearSystem] | None = None,
) -> np.ndarray:
    """Solve x = b + discount * matrix @ x. Pass `matrix.T` to solve for a distribution.

    Small systems are solved densely, and large ones by Krylov methods from `guess`. If those
    converge slowly, the matrix is factorized: slowly mixing chains have little fill-in.
    `system_class` replaces `LinearSystem`.

    Raises:
        NumericalError: The largest residual is not below 1e-11 (max|b| + max|x|).
    """
    b = np.asarray(b, dtype=np.float64)
    size, scale = len(b), abs(b).max(initial=0)
    if not np.isfinite(scale):
        raise NumericalError("the right-hand side of a linear system is not finite")
    if scale == 0:
        return np.zeros(size)
    # With b scaled, no norm overflows or underflows.
    system = (system_class or LinearSystem)(matrix, discount, b / scale)
    try:
        with np.errstate(all="ignore"):  # a method that breaks down fails the check below
            if size <= (_MAX_DENSE_OPERATOR_SIZE if system.is_operator else MAX_DENSE_SIZE):
                x = system.solve_dense()
            else:
                x = system.solve_iterative(np.zeros(size) if guess is None else guess / scale)
    except (np.linalg.LinAlgError, RuntimeError) as error:
        raise NumericalError(f"a linear system of {size:,} unknowns is singular") from error
    if not system.compute_residual_ratio(x) <= _MAX_RESIDUAL_RATIO or not np.isfinite(
        float(abs(x).max()) * float(scale)
    ):
        raise NumericalError(
            f"a linear system of {size:,} unknowns with discount {discount} did not converge "
            "to a finite solution"
        )
    return x * scale


class LinearSystem:
    """The system x = b + discount * matrix @ x, and the methods that solve it."""

    def __init__(self, matrix: Any, discount: float, b: np.ndarray) -> None:
        self.matrix, self.discount, self.b = matrix, discount, b
        self.is_operator = isinstance(matrix, LinearOperator)

    def apply_operator(self, x: np.ndarray) -> np.ndarray:
        return x - self.discount * (self.matrix @ x)

    def compute_residual_ratio(self, x: np.ndarray) -> float:
        """Return the residual as a multiple of the target residual."""
        target = min(1e-14 * (1 + abs(x).max()), 1e-6)  # capped, or a diverging x would pass
        return float(abs(self.b - self.apply_operator(x)).max() / target)

    def solve_dense(self) -> np.ndarray:
        identity = np.eye(len(self.b))
        dense = self.matrix.toarray() if sparse.issparse(self.matrix) else self.matrix
        dense = dense @ identity if self.is_operator else dense
        return np.linalg.solve(identity - self.discount * dense, self.b)

    def solve_iterative(self, x: np.ndarray) -> np.ndarray:
        """Use BiCGSTAB, which is fast but can break down, and switch to GCROT if it stalls."""
        size, error, use_gcrot = len(x), self.compute_residual_ratio(x), False
        for _ in range(_MAX_RESTARTS):
            if error <= 1:
                break
            candidate = x + self._solve_correction(x, error, use_gcrot)
            reduction = error / np.float64(
                candidate_error := self.compute_residual_ratio(candidate)
            )
            if reduction > 1 or (
                use_gcrot and np.isfinite(candidate_error) and error > _MAX_RESIDUAL_RATIO
            ):
                x, error = candidate, candidate_error
            if error <= _MAX_RESIDUAL_RATIO:
                if not reduction > 2:
                    break
            elif not reduction > (10 if size < _LARGE_SYSTEM_SIZE else 2):
                if use_gcrot and sparse.issparse(self.matrix):
                    system_matrix = sparse.eye_array(size) - self.discount * self.matrix
                    return splu(system_matrix.tocsc()).solve(self.b)
                if use_gcrot and size <= _MAX_FALLBACK_OPERATOR_SIZE:
                    return self.solve_dense()
                use_gcrot = True
        return x

    def _solve_correction(self, x: np.ndarray, error: float, use_gcrot: bool) -> np.ndarray:
        """Solve for the residual to a loose tolerance: at a tight one, both methods can diverge."""
        residual = self.b - self.apply_operator(x)
        scale, tolerance = abs(residual).max(), max(1e-9, 0.1 / error)
        if use_gcrot:
            operator = self._create_operator()
            return scale * gcrotmk(operator, residual / scale, rtol=tolerance, maxiter=10, m=15)[0]
        return scale * self.run_bicgstab(residual / scale, tolerance)

    def run_bicgstab(self, b: np.ndarray, tolerance: float) -> np.ndarray:
        """Approximate the solution for another `b`, to a relative `tolerance` if it converges."""
        return bicgstab(self._create_operator(), b, rtol=tolerance, maxiter=100)[0]

    def _create_operator(self) -> LinearOperator:
        return LinearOperator((len(self.b), len(self.b)), self.apply_operator, dtype=np.float64)
