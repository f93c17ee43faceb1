"""`solve_discounted_system` with a compiled BiCGSTAB, for callers that may import numba."""

from functools import cached_property

import numpy as np
from scipy import sparse

from fastac.exact.linear_solver import LinearSystem, solve_discounted_system
from fastac.exact.matrix_products import Matrix
from fastac.kernels.finite.bicgstab import SparseSystem, bicgstab_kernel, create_bicgstab_workspace
from fastac.kernels.vectors import convert_to_csr


def solve_compiled_system(matrix: Matrix, discount: float, b: np.ndarray) -> np.ndarray:
    """Return `solve_discounted_system(matrix, discount, b)`, faster for a large sparse matrix."""
    system_class = _CompiledSystem if sparse.issparse(matrix) else LinearSystem
    return solve_discounted_system(matrix, discount, b, system_class=system_class)


class _CompiledSystem(LinearSystem):
    def run_bicgstab(self, b: np.ndarray, tolerance: float) -> np.ndarray:
        x, system = np.zeros(len(b)), self._kernel_system._replace(b=b)
        workspace = create_bicgstab_workspace(len(b))
        bicgstab_kernel(system, x, 1.0, workspace, float(tolerance * abs(b).sum()))
        return x

    @cached_property
    def _kernel_system(self) -> SparseSystem:
        matrix, size = self.matrix.tocsr(), len(self.b)
        rows = np.arange(size).repeat(np.diff(matrix.indptr))
        data = np.where(matrix.indices == rows, 0.0, self.discount * matrix.data)
        off_diagonal = convert_to_csr(matrix)._replace(data=data)
        upper_start = off_diagonal.indptr[:-1]  # since the rows may be unsorted
        inverse_diagonal = 1 / (1 - self.discount * matrix.diagonal())
        return SparseSystem(off_diagonal, upper_start, inverse_diagonal, self.b, np.zeros(size))
