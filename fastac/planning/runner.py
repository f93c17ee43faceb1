"""Calls the solver's kernel, in batches or on threads, and accounts for its work.

Work is measured in nanoseconds as estimated from operation counts. Every scheduling decision
depends on it, and never on a clock or on the thread count.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from fastac.kernels.planning import structures
from fastac.kernels.planning.search import apply_operation
from fastac.kernels.rng.splitmix64 import create_stream
from fastac.planning.allocation import allocate_bounds, allocate_workspace, create_record
from fastac.planning.block_model import PlanningProblem
from fastac.planning.fixed_point import bound_fixed_point

CALL_WORK = 30e3  # of one kernel call and the NumPy calls around it
PAUSE_WORK = 10e6  # between two checks of the caller's stopping condition
_MIN_BATCH_SIZE = 16
_MAX_SWEEPS_PER_CALL = 64
_NO_ITERATE = np.zeros(0)


class KernelRunner:
    """Owns the solver's arrays, and applies the operations of `apply_operation` to them.

    Args:
        problem: The model in the solver's form.
        memory_bytes: The total size of the arenas.
        jobs: The number of threads.
        should_stop: Polled every few milliseconds; True ends the current step early.
    """

    def __init__(
        self,
        problem: PlanningProblem,
        memory_bytes: int,
        jobs: int = 1,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        self.problem, self.tables, self.should_stop = problem, problem.tables, should_stop
        self.graph, self.alpha_set, self._limits = allocate_bounds(problem, memory_bytes)
        self.workspace = allocate_workspace(problem)
        self.search = create_record(structures.SEARCH_DTYPE)
        self.search["node"] = -1
        self.search["max_work"] = self.search["max_backups"] = math.inf
        self._jobs, self._thread_workspaces = jobs, list[structures.Workspace]()
        self._path = np.zeros(structures.MAX_TRIAL_STEPS, structures.PATH_DTYPE)
        self._rng = create_stream(0)

    @property
    def work(self) -> float:
        return float(self.workspace.meter["work"])

    @property
    def nodes(self) -> np.ndarray:
        return self.graph.nodes[: self.graph.counters["nodes"]]

    @property
    def rows(self) -> np.ndarray:
        return self.graph.rows[: len(self.nodes) * self.tables.action_count]

    @property
    def is_full(self) -> bool:
        """Whether an arena has no room for another backup."""
        pairs = zip(self.graph.counters.item(), self._limits.item(), strict=True)
        return any(0 < limit <= count for count, limit in pairs)

    def add_work(self, work: float) -> None:
        self.workspace.meter["work"] += int(work)

    def apply(
        self,
        operation: int,
        items: np.ndarray,
        repeat_count: int = 1,
        iterate: np.ndarray = _NO_ITERATE,
    ) -> None:
        """Apply `operation` to each of `items`, `repeat_count` times, in one call."""
        self.add_work(CALL_WORK)
        self._call_kernel(self.workspace, operation, items, repeat_count, iterate)

    def apply_in_batches(self, operation: int, nodes: np.ndarray, *, is_parallel: bool) -> None:
        """Apply `operation` to `nodes` in order, until `should_stop` or the limit on work."""
        start, batch_size = 0, _MIN_BATCH_SIZE
        while start < len(nodes) and self.work < self.search["max_work"] and not self.should_stop():
            batch, start_work = nodes[start : start + batch_size], self.work
            if is_parallel:
                self._apply_on_threads(operation, batch)
            else:
                self.apply(operation, batch)
            start += batch_size
            batch_size *= 4 if self.work - start_work < 2 * PAUSE_WORK else 1

    def solve_sweeps(
        self,
        sweep: Callable[[np.ndarray, int], None],
        guess: np.ndarray,
        bound: np.ndarray,
        *,
        is_upper: bool,
        tolerance: float,
        work_limit: float,
        min_sweeps: float = 0,
    ) -> np.ndarray:
        """Tighten `bound` on the fixed point of Gauss-Seidel sweeps, as `bound_fixed_point` does.

        Args:
            sweep: Called with an iterate to update in place, and the number of sweeps.
            guess: The first iterate.
            bound: A valid bound.
            is_upper: Whether the bounds are upper bounds.
            tolerance: The distance from the fixed point at which to stop.
            work_limit: The work at which to stop, once `min_sweeps` are done.
            min_sweeps: See `work_limit`.
        """
        guess, start_work = guess.copy(), self.work
        sweep(guess, 1)
        sweep_work = max(self.work - start_work - CALL_WORK, 1.0)
        overhead = 2 * CALL_WORK + 20 * len(guess)  # of one extrapolation
        repeat_count = min(math.ceil(1.5 * overhead / sweep_work), _MAX_SWEEPS_PER_CALL)
        end_work = start_work + max(work_limit, min_sweeps * sweep_work)
        end_work = min(end_work, self.search["max_work"])

        def apply_operator(iterate: np.ndarray) -> None:
            self.add_work(overhead)
            sweep(iterate, repeat_count)

        return bound_fixed_point(
            apply_operator,
            self.tables.discount**repeat_count,
            guess,
            bound,
            is_upper=is_upper,
            tolerance=tolerance,
            should_stop=lambda: self.work >= end_work or self.should_stop(),
        )

    def _apply_on_threads(self, operation: int, nodes: np.ndarray) -> None:
        # Starting a thread costs as much as backing up a few nodes.
        thread_count = min(self._jobs, len(nodes) // _MIN_BATCH_SIZE)
        if thread_count <= 1:
            self.apply(operation, nodes)
            return
        workspaces = self._thread_workspaces
        workspaces += [
            allocate_workspace(self.problem) for _ in range(len(workspaces), thread_count)
        ]

        def run_share(thread: int) -> Any:
            workspace = workspaces[thread]
            workspace.meter["work"] = 0
            self._call_kernel(workspace, operation, nodes[thread::thread_count], 1, _NO_ITERATE)
            return workspace.meter["work"]

        with ThreadPoolExecutor(thread_count) as executor:
            self.add_work(CALL_WORK + sum(executor.map(run_share, range(thread_count))))

    def _call_kernel(
        self,
        workspace: structures.Workspace,
        operation: int,
        items: np.ndarray,
        repeat_count: int,
        iterate: np.ndarray,
    ) -> None:
        apply_operation(
            operation,
            np.ascontiguousarray(items, np.int64),
            repeat_count,
            iterate,
            self.tables,
            self.graph,
            self.alpha_set,
            workspace,
            self.search,
            self._rng,
            self._path,
            self._limits,
        )
