"""Multiply the conditional distributions of a Bayesian network into one sparse matrix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import numpy as np
from scipy import sparse

from fastac.errors import InputError
from fastac.formats.pomdpx.variables import Variable, count_values
from fastac.models.validation import MAX_ENTRIES
from fastac.utils.csr import expand_rows
from fastac.utils.validation import check_size


@dataclass(frozen=True, eq=False)
class Factor:
    """P(outputs | parents), as a matrix [joint value of parents, joint value of outputs]."""

    parents: Sequence[Variable]
    outputs: Sequence[Variable]
    matrix: sparse.csr_array


def compute_strides(variables: Sequence[Variable]) -> dict[Variable, int]:
    """Return each variable's stride in a joint index, in which the last one varies fastest."""
    return {
        variable: count_values(variables[axis + 1 :]) for axis, variable in enumerate(variables)
    }


def extract_values(
    joint_index: np.ndarray, variables: Sequence[Variable], variable: Variable
) -> np.ndarray:
    """Return the value of `variable` in each joint index of `variables`."""
    return joint_index // compute_strides(variables)[variable] % variable.size


def build_open_grid(variables: Sequence[Variable]) -> dict[Variable, np.ndarray]:
    """Return each variable's values, shaped to broadcast over all joint values of `variables`."""
    grid = np.indices([variable.size for variable in variables], sparse=True)
    return dict(zip(variables, grid, strict=True))


def multiply_factors(
    factors: Sequence[Factor], inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> sparse.csr_array:
    """Compute P(outputs | inputs), visiting only its non-zeros.

    Args:
        factors: Distributions that define each of `outputs` once. A parent is an input or an
            output.
        inputs: The conditioning variables.
        outputs: The distributed variables.

    Returns:
        A matrix [joint value of inputs, joint value of outputs].

    Raises:
        InputError: If the dependencies have a cycle, or the non-zeros exceed `MAX_ENTRIES`.
    """
    row_count, strides = count_values(inputs), compute_strides(outputs)
    row, column = np.arange(row_count), np.zeros(row_count, dtype=np.int64)
    probability = np.ones(row_count)
    for factor in _sort_factors(factors, inputs, row_count):
        factor_row = _project_index(inputs, compute_strides(factor.parents))[row]
        for parent, stride in compute_strides(factor.parents).items():
            if parent in strides:
                factor_row += extract_values(column, outputs, parent) * stride
        matrix = factor.matrix
        if matrix.nnz == matrix.shape[0]:  # deterministic, since no row is empty
            entry = factor_row
        else:
            entry_count = int(np.diff(matrix.indptr)[factor_row].sum())
            check_size(entry_count, MAX_ENTRIES, "non-zero probabilities")
            source, entry = expand_rows(matrix.indptr, factor_row)
            row, column = row[source], column[source]
            probability = probability[source] * matrix.data[entry]
        column += _project_index(factor.outputs, strides)[matrix.indices][entry]
    indptr = np.append(0, np.bincount(row, minlength=row_count).cumsum())
    return sparse.csr_array((probability, column, indptr), (row_count, count_values(outputs)))


def _project_index(variables: Sequence[Variable], strides: Mapping[Variable, int]) -> np.ndarray:
    """For each joint value of `variables`, the sum of value * stride over those in `strides`."""
    index = np.zeros(1, dtype=np.int64)
    for variable in reversed(variables):
        index = np.add.outer(np.arange(variable.size) * strides.get(variable, 0), index).ravel()
    return index


def _sort_factors(
    factors: Sequence[Factor], inputs: Sequence[Variable], row_count: int
) -> list[Factor]:
    """Order parents before their children, and refuse early a product that must be too large."""
    lower_bound = row_count
    for factor in factors:
        lower_bound *= int(np.diff(factor.matrix.indptr).min())
    check_size(lower_bound, MAX_ENTRIES, "non-zero probabilities")
    by_output = {output: factor for factor in factors for output in factor.outputs}
    graph = {
        factor: [by_output[parent] for parent in factor.parents if parent not in inputs]
        for factor in factors
    }
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle = " -> ".join(factor.outputs[0].name for factor in error.args[1])
        raise InputError(f"the parents form a cycle: {cycle}") from None
