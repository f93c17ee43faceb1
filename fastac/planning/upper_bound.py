"""Global operations on the upper bound: initialization and propagation over the belief graph."""

import numpy as np

from fastac.kernels.planning import search as operations
from fastac.planning.runner import KernelRunner


def compute_informed_bound(
    runner: KernelRunner, initial_q: np.ndarray, tolerance: float, work_limit: float
) -> None:
    """Set the Q-values of the corners and the roots to the fast informed bound.

    `initial_q` [state, action] is the first iterate. The limits are those of `solve_sweeps`.
    """
    tables, graph = runner.tables, runner.graph
    shape, horizon = (tables.state_count, tables.action_stride), 1 / (1 - tables.discount)
    states = np.arange(tables.state_count)[::-1]
    # The padding is below every true value, so it is never the maximum of a valid bound.
    guess, bound = np.full((2, *shape), tables.reward.min() * horizon - 1)
    guess[:, : tables.action_count] = initial_q
    bound[:, : tables.action_count] = tables.reward.max() * horizon

    def sweep(iterate: np.ndarray, repeat_count: int) -> None:
        iterate.reshape(shape).max(axis=1, out=graph.corner_values)
        runner.apply(operations.SWEEP_CORNER, states, repeat_count, iterate)

    graph.corner_q[:] = runner.solve_sweeps(
        sweep,
        guess.ravel(),
        bound.ravel(),
        is_upper=True,
        tolerance=tolerance,
        work_limit=work_limit,
    )
    corner_q = graph.corner_q.reshape(shape)
    corner_q.max(axis=1, out=graph.corner_values)
    root_q = (runner.problem.roots @ corner_q).ravel()
    graph.q[graph.corner_count * tables.action_stride :][: len(root_q)] = root_q
    runner.apply(operations.UPDATE_POINT, np.arange(len(runner.nodes)))


def propagate_upper_bound(
    runner: KernelRunner, tolerance: float, work_limit: float, min_sweeps: float
) -> None:
    """Solve the belief graph's Bellman equation for its current weights, as `solve_sweeps` does."""
    nodes = np.flatnonzero(runner.nodes["visit_count"])[::-1]
    q = runner.graph.q[: len(runner.nodes) * runner.tables.action_stride]
    q[:] = runner.solve_sweeps(
        lambda iterate, count: runner.apply(operations.SWEEP_NODE, nodes, count, iterate),
        q,
        q,
        is_upper=True,
        tolerance=tolerance,
        work_limit=work_limit,
        min_sweeps=min_sweeps,
    )
    runner.apply(operations.UPDATE_POINT, np.arange(len(runner.nodes)))
