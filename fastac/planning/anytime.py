"""Runs the solver until a limit is reached, and records its bounds over time."""

import functools
import math
import time
from collections.abc import Callable

import numpy as np

from fastac.exact.baselines import mdp_return, uniform_return
from fastac.models.finite import Model
from fastac.planning.allocation import MAX_MEMORY_BYTES
from fastac.planning.block_model import build_planning_problem
from fastac.planning.controller import FiniteStateController
from fastac.planning.point_based import PointBasedSolver
from fastac.planning.runner import KernelRunner
from fastac.planning.solution import HISTORY_DTYPE, Solution, StopReason

DEFAULT_RELATIVE_PRECISION = 1e-4  # of mdp_return - uniform_return
_MAX_STALLED_ROUNDS = 12  # without a new belief or a narrower interval


@functools.cache
def compile_kernels() -> None:
    """Compile or load the solver's kernels, by initializing it for a one-state model."""
    model = Model(start=[1], transition=[[[1]]], observation=[[1]], reward=[[0]], discount=0.5)
    PointBasedSolver(KernelRunner(build_planning_problem(model), memory_bytes=0))


class AnytimeRun:
    """One run of the solver. The arguments are those of `solve_pomdp`, already validated.

    Args:
        max_work: A deterministic limit, in nanoseconds estimated from operation counts. Reaching it
            counts as reaching `max_backups`.
        memory_bytes: The total size of the arenas.
        is_interrupted: Polled every few milliseconds; True stops the run.
        report: Called with each new row of the history.
        clock: The source of seconds for `timeout` and the history.
    """

    def __init__(
        self,
        model: Model,
        *,
        timeout: float = math.inf,
        precision: float | None = None,
        max_backups: float = math.inf,
        max_work: float = math.inf,
        jobs: int = 1,
        memory_bytes: int = MAX_MEMORY_BYTES,
        is_interrupted: Callable[[], bool] = lambda: False,
        report: Callable[[float, int, float, float], None] = lambda *_: None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        compile_kernels()
        self._model, self._precision, self._timeout = model, precision, timeout
        self._is_interrupted, self._report = is_interrupted, report
        start_time = clock()
        self._get_seconds = lambda: clock() - start_time
        self._history: list[tuple[float, int, float, float]] = []
        runner = KernelRunner(
            build_planning_problem(model),
            memory_bytes,
            jobs,
            should_stop=lambda: is_interrupted() or clock() - start_time >= timeout,
        )
        runner.search["max_backups"], runner.search["max_work"] = max_backups, max_work
        self.solver = PointBasedSolver(runner)

    def solve(self) -> Solution:
        """Run until the first limit, and return the result."""
        solver, stalled_rounds = self.solver, 0
        self._record_bounds()
        while (reason := self._find_stop_reason(stalled_rounds)) is None:
            progress = len(solver.runner.nodes), self._history[-1][2:]
            for _ in solver.run_round(self.get_precision() - 3 * solver.get_rounding_margin()):
                self._record_bounds()
            has_stalled = progress == (len(solver.runner.nodes), self._history[-1][2:])
            stalled_rounds = stalled_rounds + 1 if has_stalled else 0
        return Solution(
            self._model,
            np.array(self._history, HISTORY_DTYPE).view(np.recarray),
            reason,
            len(solver.runner.nodes) - solver.runner.graph.corner_count,
            FiniteStateController.from_solver(solver),
        )

    def _get_gap(self) -> float:
        return self._history[-1][3] - self._history[-1][2]

    def _record_bounds(self) -> None:
        lower, upper = self.solver.get_bounds()
        if self._history:  # the rounding margin can change by more than a bound does
            lower, upper = max(lower, self._history[-1][2]), min(upper, self._history[-1][3])
        self._history.append((self._get_seconds(), self.solver.backup_count, lower, upper))
        self._report(*self._history[-1])

    def get_precision(self) -> float:
        """Return the requested precision, or a larger value while the gap exceeds that too."""
        model, floor = self._model, 10 * self.solver.get_rounding_margin()
        if self._precision is None:
            # The two returns take seconds for a large model, whose gap seldom gets this small.
            ceiling = (
                DEFAULT_RELATIVE_PRECISION * float(np.ptp(model.reward)) / (1 - model.discount)
            )
            if self._get_gap() > max(ceiling, floor):
                return max(ceiling, floor)
            self._precision = DEFAULT_RELATIVE_PRECISION * (
                mdp_return(model) - uniform_return(model)
            )
        return max(self._precision, floor)

    def _find_stop_reason(self, stalled_rounds: int) -> StopReason | None:
        if self._is_interrupted():
            return "interrupt"
        if self._get_gap() <= self.get_precision():
            return "precision"
        if self._get_seconds() >= self._timeout:
            return "timeout"
        if self.solver.is_exhausted:
            return "max_backups"
        if self.solver.runner.is_full:
            return "memory"
        return "stalled" if stalled_rounds >= _MAX_STALLED_ROUNDS else None
