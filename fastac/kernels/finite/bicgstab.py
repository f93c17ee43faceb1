"""BiCGSTAB (van der Vorst, 1992), preconditioned with symmetric Gauss-Seidel sweeps."""

import math
from typing import NamedTuple

import numpy as np

from fastac.jit.decorators import StructKernel, inlined, inner
from fastac.jit.intrinsics import disable_unrolling
from fastac.kernels.vectors import CsrMatrix, copy_vector, dot

_MAX_STEPS = 150  # after these, the caller recomputes the true residual


class SparseSystem(NamedTuple):
    """The system x = b_weight * b + A x. Each function takes `b_weight` as an argument."""

    off_diagonal: CsrMatrix  # of A
    upper_start: np.ndarray  # [row]: the row's entries before this one are left of the diagonal
    inverse_diagonal: np.ndarray  # 1 / (1 - A[i, i])
    b: np.ndarray
    lower_sums: np.ndarray  # workspace: over the entries before `upper_start`


class BicgstabWorkspace(NamedTuple):
    residual: np.ndarray
    shadow_residual: np.ndarray
    direction: np.ndarray
    operator_direction: np.ndarray  # the preconditioned operator applied to `direction`
    operator_residual: np.ndarray  # the same for `residual`


def create_bicgstab_workspace(size: int) -> BicgstabWorkspace:
    """Allocate for a system of `size` unknowns."""
    return BicgstabWorkspace(*np.zeros((len(BicgstabWorkspace._fields), size)))


@inlined
def add_products(matrix: CsrMatrix, x: np.ndarray, start: int, stop: int, total: float) -> float:
    """Add the products of `x` with the entries of `matrix` in range(start, stop) to `total`."""
    for j in range(start, stop):
        total += matrix.data[j] * x[matrix.indices[j]]
    return total


@inner
def run_gauss_seidel_sweep(system: SparseSystem, x: np.ndarray, b_weight: float) -> None:
    """Update `x` by a forward and a backward sweep.

    Between the two updates of x[i], no earlier entry changes, so their sum is reused.
    """
    disable_unrolling()
    matrix, lower_sums = system.off_diagonal, system.lower_sums
    for i in range(len(x)):
        lower_sums[i] = add_products(matrix, x, matrix.indptr[i], system.upper_start[i], 0.0)
        _update_entry(system, x, i, b_weight)
    for i in range(len(x) - 2, -1, -1):
        _update_entry(system, x, i, b_weight)


@inlined
def _update_entry(system: SparseSystem, x: np.ndarray, i: int, b_weight: float) -> None:
    start, stop = system.upper_start[i], system.off_diagonal.indptr[i + 1]
    total = add_products(system.off_diagonal, x, start, stop, system.lower_sums[i])
    x[i] = (b_weight * system.b[i] + total) * system.inverse_diagonal[i]


@inner
def _apply_preconditioned_operator(
    system: SparseSystem, vector: np.ndarray, out: np.ndarray, b_weight: float
) -> None:
    """Set `out` to `vector` minus its sweep. With `b_weight` 0, that is linear."""
    copy_vector(vector, out, len(vector))
    run_gauss_seidel_sweep(system, out, b_weight)
    for i in range(len(vector)):
        out[i] = vector[i] - out[i]


@inner
def _step_solution(
    x: np.ndarray,
    residual: np.ndarray,
    step: float,
    direction: np.ndarray,
    operator_direction: np.ndarray,
) -> float:
    """Update the solution and the residual, and return the residual's 1-norm."""
    norm = 0.0
    for i in range(len(x)):
        x[i] -= step * direction[i]
        residual[i] -= step * operator_direction[i]
        norm += abs(residual[i])
    return norm


@inner
def run_bicgstab(
    system: SparseSystem,
    x: np.ndarray,
    b_weight: float,
    workspace: BicgstabWorkspace,
    tolerance: float,
) -> None:
    """Improve `x` until the preconditioned residual's 1-norm is at most `tolerance`.

    The method may also break down or reach its step limit, so the caller must check the result.
    """
    residual, shadow, direction, operator_direction, operator_residual = workspace
    _apply_preconditioned_operator(system, x, residual, b_weight)
    copy_vector(residual, shadow, len(shadow))
    copy_vector(residual, direction, len(direction))
    rho = dot(shadow, 0, residual)
    for _ in range(_MAX_STEPS):
        _apply_preconditioned_operator(system, direction, operator_direction, 0.0)
        alpha = rho / dot(shadow, 0, operator_direction)
        if not math.isfinite(alpha):
            return
        if _step_solution(x, residual, alpha, direction, operator_direction) <= tolerance:
            return
        _apply_preconditioned_operator(system, residual, operator_residual, 0.0)
        omega = dot(operator_residual, 0, residual) / dot(operator_residual, 0, operator_residual)
        if not math.isfinite(omega):
            return
        if _step_solution(x, residual, omega, residual, operator_residual) <= tolerance:
            return
        previous_rho, rho = rho, dot(shadow, 0, residual)
        beta = rho / previous_rho * alpha / omega
        for i in range(len(direction)):
            direction[i] = residual[i] + beta * (direction[i] - omega * operator_direction[i])


bicgstab_kernel = StructKernel(run_bicgstab)
