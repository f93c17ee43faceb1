"""Time the solver until its interval is as narrow as the one that SARSOP ends with."""

import time
from collections.abc import Sequence
from dataclasses import replace

from fastac.errors import FastacError
from fastac.exact.baselines import mdp_return, uniform_return
from fastac.models.finite import Model
from fastac.planning.anytime import DEFAULT_RELATIVE_PRECISION, AnytimeRun, compile_kernels
from fastac.planning.solution import Solution
from fastac_bench.baselines.sarsop_driver import SarsopResult, find_sarsop, run_sarsop
from fastac_bench.harness.comparison import Budget
from fastac_bench.harness.timing import measure_time
from fastac_bench.output.measurements import BenchmarkReport, BenchmarkRow

_TIMEOUT = 10.0
_MIN_RATIO = 2  # where SARSOP reaches its timeout
_ALLOWANCE = 0.05  # seconds beyond SARSOP's, where it reaches its precision
_PRINTED_ERROR = 1e-5  # relative, of SARSOP's six digits


def run_solve_group(models: Sequence[Model], budget: Budget, report: BenchmarkReport) -> None:
    """Solve each model on one core, beside SARSOP if `pomdpsol` is on PATH."""
    program, timeout = find_sarsop(), _TIMEOUT * budget.scale
    if program is None:
        report.record_skip("No comparison with SARSOP: pomdpsol is not on PATH.")
    compile_kernels()
    for model in models:
        precision = DEFAULT_RELATIVE_PRECISION * (mdp_return(model) - uniform_return(model))
        baseline = None
        if program is not None:
            try:
                baseline = run_sarsop(program, model, timeout, max(precision, 1e-9))
            except FastacError as error:
                report.record_skip(f"No SARSOP result for {model.name}: {error}.")
        if baseline is None:
            report.rows.append(_time_solver(model, "default precision", timeout, precision, 1)[0])
        else:
            report.rows.append(_compare(model, baseline, timeout, precision, budget, report))


def _time_solver(
    model: Model, work: str, timeout: float, precision: float, repeats: int
) -> tuple[BenchmarkRow, Solution]:
    def solve() -> Solution:
        run = AnytimeRun(model, timeout=timeout, precision=precision, clock=time.process_time)
        return run.solve()

    timing, solution = min((measure_time(solve) for _ in range(repeats)), key=lambda pair: pair[0])
    notes = (f"[{solution.lower_bound:.6g}, {solution.upper_bound:.6g}]",)
    if solution.stop_reason != "precision":
        notes = (f"{notes[0]}, stopped by {solution.stop_reason}",)
    return BenchmarkRow("solve", model.name, work, timing.cpu, timing.wall, notes=notes), solution


def _compare(
    model: Model,
    baseline: SarsopResult,
    timeout: float,
    precision: float,
    budget: Budget,
    report: BenchmarkReport,
) -> BenchmarkRow:
    is_open = baseline.width > precision and baseline.seconds >= timeout
    width = baseline.width if is_open else precision
    work = "SARSOP's width" if is_open else "default precision"
    row, solution = _time_solver(model, work, max(timeout, baseline.seconds), width, budget.repeats)
    tolerance = _PRINTED_ERROR * max(abs(baseline.lower_bound), abs(baseline.upper_bound))
    overlap = min(solution.upper_bound, baseline.upper_bound)
    overlap -= max(solution.lower_bound, baseline.lower_bound)
    interval = f"SARSOP [{baseline.lower_bound:.6g}, {baseline.upper_bound:.6g}]"
    if overlap < -tolerance:
        report.failures.append(f"{model.name}: {row.notes[0]} does not overlap {interval}")
    row = replace(row, notes=(*row.notes, interval))
    if not is_open:
        row = replace(row, max_seconds=baseline.seconds + _ALLOWANCE)
    if baseline.seconds == 0:  # it reports hundredths of a second
        return row
    min_ratio = _MIN_RATIO if is_open else None
    return row.with_baseline(replace(row, seconds=baseline.seconds), "SARSOP", min_ratio)
