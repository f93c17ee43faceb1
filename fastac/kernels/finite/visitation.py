"""The policy's Markov chain P on arrivals, and its discounted visitation.

    x = (1 - γ) initial_distribution + γ x P

is solved by BiCGSTAB, warm-started from the previous solution.
"""

import math
from typing import NamedTuple

import numpy as np

from fastac.jit.decorators import StructKernel, inlined, inner
from fastac.jit.intrinsics import disable_unrolling
from fastac.kernels.finite.bicgstab import (
    BicgstabWorkspace,
    SparseSystem,
    add_products,
    run_bicgstab,
    run_gauss_seidel_sweep,
)
from fastac.kernels.vectors import CsrMatrix, copy_vector, fill_vector, sum_vector

TOLERANCE = 1e-10  # on Σ|x - x*|, which is at most the residual over 1 - γ
# A residual that stops decreasing is accepted if it is at rounding level and bounds the error.
_ROUNDING_RESIDUAL, _MAX_ACCEPTED_ERROR = 1e-13, 1e-7
_MAX_STALLS = 40

# The modes of `update_solver`. Each sets `outgoing`; the last two also set `visitation`.
MARGINALIZE_ONLY, REUSE_SOLUTION, SOLVE = range(3)


class ChainFactors(NamedTuple):
    """A product MDP and the sparsity structure of P, which do not depend on the policy."""

    discount: float
    action_count: int
    agent_state: np.ndarray  # [pair]
    afterstate: np.ndarray  # [pair * action_count + action]
    transition: CsrMatrix  # [afterstate, arrival]
    emission: CsrMatrix  # [arrival, pair]
    transpose_index: np.ndarray  # [entry of P]: its index in the data of the solver's `system`
    upper_start: np.ndarray  # [arrival]: that field of the solver's `system`


class VisitationSolver(NamedTuple):
    factors: ChainFactors
    outgoing: CsrMatrix  # P
    system: SparseSystem  # of γ Pᵀ, whose diagonal values are at the end of the matrix's `data`
    solution: np.ndarray  # x[arrival]
    visitation: np.ndarray  # d[pair]
    afterstate_weight: np.ndarray  # zero between calls
    row_accumulator: np.ndarray  # [arrival]: zero between calls
    best_solution: np.ndarray
    workspace: BicgstabWorkspace


def solve_visitation(solver: VisitationSolver, probability: np.ndarray) -> bool:
    """Set `solver.visitation` for probability[z * action_count + a]. Returns if it converged."""
    return bool(update_solver(solver, probability, SOLVE))


@StructKernel
def update_solver(solver: VisitationSolver, probability: np.ndarray, mode: int) -> int:
    """Update `solver` for a policy, as far as `mode` requires. Returns 0 if it did not converge."""
    _marginalize_policy(solver, probability)
    if mode == MARGINALIZE_ONLY:
        return 1
    has_converged = True
    if mode == SOLVE:
        _transpose_chain(solver)
        has_converged = _solve_arrival_visitation(solver)
    _compute_pair_visitation(solver)
    return 1 if has_converged else 0


@inner
def compute_mean_reward(
    solver: VisitationSolver, probability: np.ndarray, afterstate_reward: np.ndarray
) -> float:
    """Return Σ d(s, z) π(a | z) r(s, a), which is the expected return times 1 - γ."""
    disable_unrolling()
    factors, action_count, mean_reward = solver.factors, solver.factors.action_count, 0.0
    for pair in range(len(solver.visitation)):
        pair_reward = 0.0
        for a in range(action_count):
            action_probability = probability[factors.agent_state[pair] * action_count + a]
            reward = afterstate_reward[factors.afterstate[pair * action_count + a]]
            pair_reward += action_probability * reward
        mean_reward += solver.visitation[pair] * pair_reward
    return mean_reward


@inner
def _marginalize_policy(solver: VisitationSolver, probability: np.ndarray) -> None:
    """Set P, by summing over the observation and the action that follow each arrival."""
    disable_unrolling()
    _, action_count, agent_state, afterstate, transition, emission, _, _ = solver.factors
    outgoing, weights = solver.outgoing, solver.afterstate_weight
    row_values = solver.row_accumulator
    for arrival in range(len(row_values)):
        emission_entries = range(emission.indptr[arrival], emission.indptr[arrival + 1])
        for entry in emission_entries:
            pair = emission.indices[entry]
            for a in range(action_count):
                action_probability = probability[agent_state[pair] * action_count + a]
                row = afterstate[pair * action_count + a]
                weights[row] += emission.data[entry] * action_probability
        for entry in emission_entries:
            for a in range(action_count):
                row = afterstate[emission.indices[entry] * action_count + a]
                weight, weights[row] = weights[row], 0.0  # so a shared afterstate is added once
                for j in range(transition.indptr[row], transition.indptr[row + 1] if weight else 0):
                    row_values[transition.indices[j]] += weight * transition.data[j]
        for j in range(outgoing.indptr[arrival], outgoing.indptr[arrival + 1]):
            column = outgoing.indices[j]
            outgoing.data[j], row_values[column] = row_values[column], 0.0


@inlined
def _transpose_chain(solver: VisitationSolver) -> None:
    """Set `system` from P."""
    factors, incoming = solver.factors, solver.system.off_diagonal
    for j in range(len(solver.outgoing.data)):
        incoming.data[factors.transpose_index[j]] = factors.discount * solver.outgoing.data[j]
    diagonal_start = incoming.indptr[len(solver.solution)]
    for i in range(len(solver.solution)):
        solver.system.inverse_diagonal[i] = 1 / (1 - incoming.data[diagonal_start + i])


@inner
def _solve_arrival_visitation(solver: VisitationSolver) -> bool:
    """Update `solution` for P. Returns whether it converged."""
    x, best_x, discount = solver.solution, solver.best_solution, solver.factors.discount
    tolerance, best_residual, stall_count = TOLERANCE * (1 - discount), math.inf, 0
    while stall_count < _MAX_STALLS:
        residual = _normalize_solution(solver)
        if residual <= tolerance:
            return True
        has_improved = residual < 0.5 * best_residual
        if residual < best_residual:
            best_residual = residual
            copy_vector(x, best_x, len(x))
        if not has_improved:
            copy_vector(best_x, x, len(x))
            if best_residual <= min(_ROUNDING_RESIDUAL, _MAX_ACCEPTED_ERROR * (1 - discount)):
                return True
            stall_count += 1
            for _ in range(20 * stall_count):  # Gauss-Seidel is slow, but always converges
                run_gauss_seidel_sweep(solver.system, x, 1 - discount)
        run_bicgstab(solver.system, x, 1 - discount, solver.workspace, tolerance / 2)
    return False


@inner
def _compute_pair_visitation(solver: VisitationSolver) -> None:
    """Set `visitation` from `solution`."""
    disable_unrolling()
    indptr, pairs, probabilities = solver.factors.emission
    fill_vector(solver.visitation, len(solver.visitation), 0.0)
    for arrival in range(len(solver.solution)):
        for entry in range(indptr[arrival], indptr[arrival + 1]):
            solver.visitation[pairs[entry]] += solver.solution[arrival] * probabilities[entry]


@inner
def _normalize_solution(solver: VisitationSolver) -> float:
    """Clip and scale `solution` to a distribution, and return the 1-norm of its residual."""
    x, factors, matrix, residual = solver.solution, solver.factors, solver.system.off_diagonal, 0.0
    for i in range(len(x)):
        x[i] = max(x[i], 0.0)
    scale = 1 / sum_vector(x, len(x))
    for i in range(len(x)):
        x[i] *= scale
    for i in range(len(x)):
        initial_mass = (1 - factors.discount) * solver.system.b[i]
        inflow = initial_mass + add_products(matrix, x, matrix.indptr[i], matrix.indptr[i + 1], 0.0)
        residual += abs(inflow - x[i] / solver.system.inverse_diagonal[i])
    return residual
