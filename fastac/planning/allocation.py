"""Allocation of the solver's arenas and buffers, and their initial contents.

Arenas are allocated once at full size. The operating system backs only the pages that are written.
"""

import mmap
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastac.kernels.planning import structures
from fastac.kernels.planning.structures import (
    MAX_COLUMNS,
    TILE_WIDTH,
    AlphaSet,
    BeliefGraph,
    Workspace,
)
from fastac.planning.block_model import PlanningProblem

MAX_MEMORY_BYTES = 4 << 30  # of the arenas, beyond what the initial bounds need
MAX_CORNER_NODES = 4096  # with more states, the corners keep their initial upper bounds
_BUCKET_COUNT = 1 << 18


def create_record(dtype: np.dtype) -> Any:
    """Return a zeroed record that kernels can modify."""
    return np.zeros(1, dtype)[0]


def _reserve(count: int, dtype: Any = np.float64) -> np.ndarray:
    """Return zeros in an anonymous mapping. NumPy's huge pages take long to clear."""
    try:
        buffer = mmap.mmap(-1, max(count * np.dtype(dtype).itemsize, 1), access=mmap.ACCESS_COPY)
    except OSError:
        raise MemoryError("The solver cannot reserve its address space: check ulimit -v") from None
    return np.frombuffer(buffer, dtype, count)


def allocate_bounds(
    problem: PlanningProblem, memory_bytes: int
) -> tuple[BeliefGraph, AlphaSet, Any]:
    """Allocate both bounds, with the corner and root nodes and the constant-action controllers.

    Returns:
        The belief graph, the alpha set, and the counters below which one more backup fits.
    """
    tables = problem.tables
    state_count, action_count, stride = (
        tables.state_count,
        tables.action_count,
        tables.action_stride,
    )
    corner_count = state_count if state_count <= MAX_CORNER_NODES else 0
    block_sizes = np.diff(problem.block_indptr)
    max_block_size = int(block_sizes.max())
    max_outcomes = int(np.diff(tables.outcome_indptr[::action_count]).max())
    node_bytes = structures.NODE_DTYPE.itemsize + structures.ROW_DTYPE.itemsize * action_count
    constant_count = 0 if corner_count else stride
    # Share of `memory_bytes`, bytes per item, initial items, and most items of one backup.
    arenas = {
        "nodes": (0.10, node_bytes + 8 * stride + 60, corner_count + problem.roots.shape[0], 1),
        "belief_entries": (0.10, 12, corner_count + problem.roots.nnz, max_block_size),
        "edges": (0.16, structures.EDGE_DTYPE.itemsize + 8 * constant_count, 0, max_outcomes),
        "weights": (0.34, 12, 0, 2 * int(problem.successor_sizes.sum(axis=1).max())),
        "alphas": (0.01, structures.ALPHA_DTYPE.itemsize + 5, len(block_sizes) * action_count, 1),
        "links": (0.04, 4, len(tables.outcomes), max_outcomes),
        "alpha_entries": (0.25, 12, state_count * action_count, max_block_size),
    }
    limits, sizes = create_record(structures.COUNTERS_DTYPE), {}
    for name, (share, item_bytes, initial_count, step_count) in arenas.items():
        limits[name] = initial_count + 1 + int(share * memory_bytes / item_bytes)
        sizes[name] = int(limits[name]) + step_count + 8
    alpha_set = allocate_alpha_set(problem, sizes)
    q = _reserve(sizes["nodes"] * stride)
    graph = BeliefGraph(
        corner_count=corner_count,
        root_probabilities=problem.root_probabilities,
        counters=alpha_set.counters,
        nodes=_reserve(sizes["nodes"], structures.NODE_DTYPE),
        rows=_reserve(sizes["nodes"] * action_count, structures.ROW_DTYPE),
        edges=_reserve(sizes["edges"], structures.EDGE_DTYPE),
        q=q,
        corner_q=q[: state_count * stride] if corner_count else np.zeros(state_count * stride),
        corner_values=np.zeros(state_count),
        belief_states=_reserve(sizes["belief_entries"], np.int32),
        belief_probabilities=_reserve(sizes["belief_entries"]),
        weight_nodes=_reserve(sizes["weights"], np.int32),
        weights=_reserve(sizes["weights"]),
        edge_constants=_reserve(sizes["edges"] * constant_count),
        buckets=_reserve(_BUCKET_COUNT, np.int32),
        point_lists=np.zeros(state_count, structures.POINT_LIST_DTYPE),
        point_nodes=_reserve(5 * sizes["nodes"], np.int32),
        point_keys=_reserve(5 * sizes["nodes"]),
    )
    _add_initial_nodes(problem, graph)
    _add_constant_action_alphas(problem, alpha_set)
    return graph, alpha_set, limits


def allocate_alpha_set(problem: PlanningProblem, sizes: Mapping[str, int]) -> AlphaSet:
    """Allocate an empty alpha set for the given numbers of `alphas`, `links` and `alpha_entries`.

    The tiles suffice for all of these vectors, with one partly filled tile in every block.
    """
    state_count, block_sizes = problem.tables.state_count, np.diff(problem.block_indptr)
    tile_capacity = sizes["alphas"] // TILE_WIDTH + len(block_sizes)
    alpha_set = AlphaSet(
        counters=create_record(structures.COUNTERS_DTYPE),
        alphas=_reserve(sizes["alphas"], structures.ALPHA_DTYPE),
        links=_reserve(sizes["links"], np.int32),
        values=_reserve(sizes["alpha_entries"]),
        blocks=np.zeros(len(block_sizes), structures.BLOCK_DTYPE),
        tiles=_reserve(tile_capacity, structures.TILE_DTYPE),
        tile_alphas=_reserve(tile_capacity * TILE_WIDTH, np.int32),
        tile_values=_reserve(sizes["alpha_entries"] + state_count * TILE_WIDTH, np.float32),
        reference=np.zeros(state_count),
    )
    alpha_set.blocks["start"], alpha_set.blocks["size"] = problem.block_indptr[:-1], block_sizes
    return alpha_set


def _add_initial_nodes(problem: PlanningProblem, graph: BeliefGraph) -> None:
    corners, roots = np.arange(graph.corner_count), problem.roots
    indptr = np.append(corners, graph.corner_count + roots.indptr)
    graph.counters["nodes"], graph.counters["belief_entries"] = len(indptr) - 1, indptr[-1]
    graph.belief_states[: indptr[-1]] = np.append(corners, roots.indices)
    graph.belief_probabilities[: indptr[-1]] = np.append(np.ones(len(corners)), roots.data)
    nodes = graph.nodes[: len(indptr) - 1]
    nodes["start"], nodes["end"], nodes["slot"] = indptr[:-1], indptr[1:], -1
    nodes["block"] = problem.tables.state_blocks[graph.belief_states[indptr[:-1]]]


def _add_constant_action_alphas(problem: PlanningProblem, alpha_set: AlphaSet) -> None:
    """Add a controller node for each block and action, which repeats that action forever."""
    tables, counters = problem.tables, alpha_set.counters
    alphas = alpha_set.alphas[: len(alpha_set.blocks) * tables.action_count]
    alphas["block"], alphas["action"] = np.divmod(np.arange(len(alphas)), tables.action_count)
    sizes = alpha_set.blocks["size"][alphas["block"]]
    alphas["link_start"], alphas["offset"] = tables.outcome_indptr[:-1], sizes.cumsum() - sizes
    actions = alphas["action"].repeat(np.diff(tables.outcome_indptr))
    alpha_set.links[: len(actions)] = tables.outcomes["block"] * tables.action_count + actions
    counters["alphas"], counters["links"] = len(alphas), len(actions)
    counters["alpha_entries"] = sizes.sum()


def allocate_workspace(problem: PlanningProblem) -> Workspace:
    """Allocate the buffers of one thread."""
    state_count, successor_count = problem.tables.state_count, int(problem.successor_sizes.max())
    max_block_size = int(np.diff(problem.block_indptr).max())
    return Workspace(
        meter=create_record(structures.WORK_DTYPE),
        predicted=np.zeros(state_count),
        touched=np.zeros(state_count + 1, np.int32),
        cursors=np.zeros(problem.model.observations, np.int64),
        successor_states=np.zeros(successor_count, np.int32),
        successor_probabilities=np.zeros(successor_count),
        reciprocals=np.full(state_count, np.inf),
        positions=np.zeros(state_count, np.int32),
        tableau=np.zeros((MAX_COLUMNS + 1) * max_block_size),
        candidates=np.zeros(MAX_COLUMNS, np.int32),
        costs=np.zeros(MAX_COLUMNS + 1),
        scales=np.zeros(MAX_COLUMNS),
        column_labels=np.zeros(MAX_COLUMNS, np.int32),
        row_labels=np.zeros(max_block_size, np.int32),
        q=np.zeros(problem.tables.action_stride),
        scores=np.zeros(TILE_WIDTH, np.float32),
        next_values=np.zeros(state_count),
    )
