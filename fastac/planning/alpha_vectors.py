"""Global operations on the lower bound: initialization, policy iteration and pruning."""

import numpy as np

from fastac.kernels.planning import search as operations
from fastac.planning.runner import CALL_WORK, KernelRunner


def evaluate_alphas(
    runner: KernelRunner,
    first_alpha: int,
    tolerance: float,
    work_limit: float,
    min_sweeps: float = 0,
) -> None:
    """Replace the vectors from `first_alpha` on with lower bounds on their nodes' true values.

    Their current values are the first iterate. The other arguments are those of `solve_sweeps`.
    """
    alpha_set, tables = runner.alpha_set, runner.tables
    alphas = np.arange(first_alpha, alpha_set.counters["alphas"])[::-1]
    first_entry = alpha_set.alphas["offset"][first_alpha]
    values = alpha_set.values[first_entry : alpha_set.counters["alpha_entries"]]

    def sweep(iterate: np.ndarray, repeat_count: int) -> None:
        values[:] = iterate
        runner.apply(operations.SWEEP_ALPHA, alphas, repeat_count)
        iterate[:] = values

    values[:] = runner.solve_sweeps(
        sweep,
        values,
        np.full(len(values), tables.reward.min() / (1 - tables.discount)),
        is_upper=False,
        tolerance=tolerance,
        work_limit=work_limit,
        min_sweeps=min_sweeps,
    )


def index_alphas(runner: KernelRunner, alphas: np.ndarray) -> None:
    """Make `alphas`, in ascending order, the vectors among which a belief selects."""
    blocks, counters = runner.alpha_set.blocks, runner.alpha_set.counters
    blocks["newest_tile"], blocks["default_sum"] = -1, -np.inf
    counters["tiles"] = counters["tile_entries"] = 0
    runner.apply(operations.INDEX_ALPHA, alphas)


def evaluate_constant_actions(
    runner: KernelRunner, tolerance: float, work_limit: float
) -> np.ndarray:
    """Evaluate the initial controller nodes.

    Returns:
        Lower bounds [state, action] on the return of repeating the action forever.
    """
    tables, blocks = runner.tables, runner.alpha_set.blocks[runner.tables.state_blocks]
    states = np.arange(tables.state_count)
    first_indices = states + blocks["start"] * np.int64(tables.action_count - 1)
    indices = first_indices[:, None] + blocks["size"][:, None] * np.arange(tables.action_count)
    # The first iterate is exact for absorbing states, which otherwise converge slowest.
    next_states = tables.transition_states[tables.transition_indptr[:-1]]
    is_loop = np.diff(tables.transition_indptr) == 1
    is_loop &= next_states == states.repeat(tables.action_count)
    runner.alpha_set.values[indices.ravel()] = tables.reward / (1 - tables.discount * is_loop)
    evaluate_alphas(runner, 0, tolerance, work_limit)
    return runner.alpha_set.values[indices]


def prune_alphas(runner: KernelRunner) -> None:
    """Drop the vectors that are best at no node. Their controller nodes remain as link targets."""
    alpha_set, counters = runner.alpha_set, runner.alpha_set.counters
    runner.apply_in_batches(operations.SELECT_ALPHA, np.arange(len(runner.nodes)), is_parallel=True)
    alphas = alpha_set.alphas[: counters["alphas"]]
    is_kept = np.arange(len(alphas)) < len(alpha_set.blocks) * runner.tables.action_count
    is_kept[runner.nodes["alpha"]] = is_kept[alpha_set.blocks["default_alpha"]] = True
    kept = np.flatnonzero(is_kept)
    sizes = alpha_set.blocks["size"][alphas["block"][kept]].astype(np.int64)
    offsets = sizes.cumsum() - sizes
    shifts = (alphas["offset"][kept] - offsets).repeat(sizes)
    moved = np.flatnonzero(shifts)
    alpha_set.values[moved] = alpha_set.values[moved + shifts[moved]]
    alphas["offset"] = -1
    alphas["offset"][kept] = offsets
    counters["alpha_entries"] = len(shifts)
    runner.add_work(5 * CALL_WORK + 5 * len(shifts))
    index_alphas(runner, kept)
    # A row whose `alpha_count` is current is trusted not to refer to a pruned vector.
    _limit_alpha_counts(runner, len(alphas) - 1)


def improve_controller(
    runner: KernelRunner, tolerance: float, work_limit: float, min_sweeps: float
) -> None:
    """Take a step of policy iteration: link copies of the best vectors to each other, and evaluate.

    A backup extends a policy by only one step, which is slow at high discounts. The originals
    remain, so the bound cannot get worse. The arguments are those of `solve_sweeps`.
    """
    prune_alphas(runner)
    alpha_set, counters, nodes = runner.alpha_set, runner.alpha_set.counters, runner.nodes
    # Each vector is backed up at the most visited belief where it is the best.
    visited = np.flatnonzero(nodes["visit_count"])
    visited = visited[np.argsort(-nodes["visit_count"][visited], kind="stable")]
    originals, first_indices = np.unique(nodes["alpha"][visited], return_index=True)
    first_copy, first_link = int(counters["alphas"]), int(counters["links"])
    runner.apply_in_batches(operations.APPEND_ALPHA, visited[first_indices], is_parallel=False)
    copies = np.arange(first_copy, counters["alphas"])
    if not len(copies):
        return
    _limit_alpha_counts(runner, first_copy)  # the copies were not yet in any tile
    replacements = np.arange(first_copy)
    replacements[originals[: len(copies)]] = copies
    links = alpha_set.links[first_link : counters["links"]]
    links[:] = replacements[links]
    evaluate_alphas(runner, first_copy, tolerance, work_limit, min_sweeps)
    runner.apply(operations.INDEX_ALPHA, copies)
    prune_alphas(runner)


def _limit_alpha_counts(runner: KernelRunner, alpha_count: int) -> None:
    counts = runner.rows["alpha_count"]
    np.minimum(counts, alpha_count, out=counts)
