"""The discounted visitation d(s, z), by the kernel that the exact sampler uses."""

from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from fastac.errors import NumericalError
from fastac.kernels.finite.bicgstab import SparseSystem, create_bicgstab_workspace
from fastac.kernels.finite.visitation import ChainFactors, VisitationSolver, solve_visitation
from fastac.kernels.vectors import CsrMatrix, convert_to_csr
from fastac.product_mdp import ProductMdp
from fastac.utils.validation import check_size

MAX_CHAIN_ENTRIES = 100_000_000
NOT_CONVERGED_MESSAGE = (
    "the solver for the policy's visitation did not converge: reduce the discount"
)

_structure_cache: WeakKeyDictionary[ProductMdp, tuple[ChainFactors, CsrMatrix, CsrMatrix]] = (
    WeakKeyDictionary()
)


def compute_visitation(mdp: ProductMdp, policy: np.ndarray) -> np.ndarray:
    """Return d[pair] under policy[agent state, action], accurate to 1e-10 in the 1-norm."""
    return run_visitation_solver(create_visitation_solver(mdp), policy).visitation


def compute_return(mdp: ProductMdp, policy: np.ndarray, visitation: np.ndarray) -> float:
    """Return the expected discounted return of `policy`, given its visitation d[pair]."""
    mean_reward = (visitation[:, None] * policy[mdp.agent_state] * mdp.reward).sum()
    return float(mean_reward / (1 - mdp.discount))


def run_visitation_solver(solver: VisitationSolver, policy: np.ndarray) -> VisitationSolver:
    """Solve in place for `policy` and return `solver`, or raise `NumericalError`."""
    if not solve_visitation(solver, np.ascontiguousarray(policy, float).ravel()):
        raise NumericalError(NOT_CONVERGED_MESSAGE)
    return solver


def create_visitation_solver(mdp: ProductMdp) -> VisitationSolver:
    """Allocate a solver whose initial guess is the distribution of the first arrival."""
    factors, outgoing, incoming = get_chain_structure(mdp)
    arrival_count = len(mdp.initial_distribution)
    incoming = incoming._replace(data=np.zeros(len(incoming.indices) + arrival_count))
    inverse_diagonal, lower_sums = np.zeros((2, arrival_count))
    return VisitationSolver(
        factors,
        outgoing._replace(data=np.zeros(len(outgoing.indices))),
        SparseSystem(
            incoming, factors.upper_start, inverse_diagonal, mdp.initial_distribution, lower_sums
        ),
        solution=mdp.initial_distribution.copy(),
        visitation=np.zeros(mdp.pair_count),
        afterstate_weight=np.zeros(len(mdp.model_row)),
        row_accumulator=np.zeros(arrival_count),
        best_solution=np.zeros(arrival_count),
        workspace=create_bicgstab_workspace(arrival_count),
    )


def get_chain_structure(mdp: ProductMdp) -> tuple[ChainFactors, CsrMatrix, CsrMatrix]:
    """Return the chain's factors, and the sparsity patterns of its matrix and the transpose."""
    if mdp not in _structure_cache:
        _structure_cache[mdp] = _build_chain_structure(mdp)
    return _structure_cache[mdp]


def _build_chain_structure(mdp: ProductMdp) -> tuple[ChainFactors, CsrMatrix, CsrMatrix]:
    indptr = np.arange(mdp.pair_count + 1) * mdp.action_count
    pair_to_afterstate = (np.ones(mdp.afterstate.size, bool), mdp.afterstate.ravel(), indptr)
    arrival_to_afterstate = _get_sparsity_pattern(mdp.emission) @ sparse.csr_array(
        pair_to_afterstate
    )
    max_entries = np.minimum(
        arrival_to_afterstate @ np.diff(mdp.transition.indptr), len(mdp.initial_distribution)
    ).sum()
    check_size(max_entries, MAX_CHAIN_ENTRIES, "transitions of the model with this memory")
    outgoing = arrival_to_afterstate @ _get_sparsity_pattern(mdp.transition)
    outgoing.data = np.arange(outgoing.nnz, dtype=np.int32)
    incoming = outgoing.tocsc()
    target = np.arange(len(mdp.initial_distribution), dtype=np.int32).repeat(
        np.diff(incoming.indptr)
    )
    is_diagonal = incoming.indices == target
    transposed_index = np.empty(outgoing.nnz, np.int32)
    off_diagonal_count = np.append(0, np.cumsum(~is_diagonal, dtype=np.int32)).astype(np.int32)
    transposed_index[incoming.data] = np.where(
        is_diagonal, off_diagonal_count[-1] + target, off_diagonal_count[:-1]
    )
    lower_counts = np.bincount(target[incoming.indices < target], minlength=outgoing.shape[0])
    incoming_indptr = off_diagonal_count[incoming.indptr]
    factors = ChainFactors(
        mdp.discount,
        mdp.action_count,
        mdp.agent_state.astype(np.uint32),
        mdp.afterstate.astype(np.uint32).ravel(),
        convert_to_csr(mdp.transition),
        convert_to_csr(mdp.emission),
        transposed_index,
        (incoming_indptr[:-1] + lower_counts).astype(np.int32),
    )
    return (
        factors,
        convert_to_csr(outgoing)._replace(data=np.empty(0)),
        CsrMatrix(incoming_indptr, incoming.indices[~is_diagonal].astype(np.int32), np.empty(0)),
    )


def _get_sparsity_pattern(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array(
        (np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape
    )
