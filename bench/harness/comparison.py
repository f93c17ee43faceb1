"""Time programs against one another, and check that they learn the same values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastac_bench.harness.equivalence import SEED_COUNT, SIGNIFICANCE_LEVEL, compute_p_value
from fastac_bench.harness.timing import Timing
from fastac_bench.output.measurements import BenchmarkReport, BenchmarkRow

# For `Comparison.sampler`: reported as "same" if `auto` selects rollouts, otherwise as "better".
AUTO_SAMPLER = "auto"
_MIN_REPORTED_SETUP_FRACTION = 0.2


class Measurement(NamedTuple):
    """The timing and results of one call."""

    timing: Timing
    update_count: int  # as performed, after rounding to complete iterations
    learned_values: dict[str, np.ndarray]
    selected_sampler: str = ""  # only with sampler="auto"

    @property
    def rate(self) -> float:
        """Updates per CPU second."""
        return self.update_count / self.timing.cpu


@dataclass(frozen=True, eq=False)
class Runner:
    """A program to time.

    Attributes:
        name: Its name in the report.
        update_count: The number of updates to time at scale 1.
        run: Performs a given number of updates with a given seed.
        run_trial: Performs a short run with a given seed, for the equivalence test.
    """

    name: str
    update_count: int
    run: Callable[[int, int], Measurement]
    run_trial: Callable[[int], Measurement] | None = None


@dataclass(frozen=True)
class Comparison:
    """One row: `candidate` against the fastest of `baselines`."""

    work: str
    candidate: Runner
    baselines: Sequence[Runner] = ()
    min_ratio: float | None = None
    sampler: str = ""
    check_equivalence: bool = False
    notes: tuple[str, ...] = ()
    baseline_label: str = ""  # replaces the baseline's own name

    @property
    def runners(self) -> tuple[Runner, ...]:
        return self.candidate, *self.baselines


@dataclass(frozen=True)
class Budget:
    """How much work a benchmark does."""

    repeats: int
    scale: float = 1.0  # multiplies the work; the targets do not apply below 1
    max_call_seconds: float = 5.0  # a slower call gets fewer updates

    def scale_count(self, count: float) -> int:
        """Return `count` times the scale, and at least 1."""
        return max(1, round(count * self.scale))


def run_comparisons(
    group: str,
    subject: str,
    comparisons: Sequence[Comparison],
    budget: Budget,
    report: BenchmarkReport,
) -> None:
    """Append a row to `report` for each comparison.

    The runners are interleaved, once per repeat, so that changes in machine load affect them all.
    """
    runners = dict.fromkeys(runner for comparison in comparisons for runner in comparison.runners)
    setup_seconds = {runner: _measure_setup_seconds(runner) for runner in runners}
    update_counts = {
        runner: _calibrate_update_count(runner, budget, setup_seconds[runner]) for runner in runners
    }
    best: dict[Runner, Measurement] = {}
    for _ in range(budget.repeats):
        for runner in runners:
            measurement = runner.run(update_counts[runner], 0)._replace(learned_values={})
            if runner not in best or measurement.timing < best[runner].timing:
                best[runner] = measurement
    trials: dict[Runner, list[Measurement]] = {}
    for comparison in comparisons:
        timing, update_count, _, selected_sampler = best[comparison.candidate]
        notes = [f"selected {selected_sampler}"] if selected_sampler else []
        notes += comparison.notes
        if setup_seconds[comparison.candidate] > _MIN_REPORTED_SETUP_FRACTION * timing.cpu:
            notes.append(f"{min(setup_seconds[comparison.candidate] / timing.cpu, 1):.0%} is setup")
        notes += [
            f"{runner.name} reduced to {best[runner].update_count:.1e} updates"
            for runner in comparison.runners
            if update_counts[runner] < budget.scale_count(runner.update_count)
        ]
        row = BenchmarkRow(
            group, subject, comparison.work, *timing, update_count, "updates", notes=tuple(notes)
        )
        if comparison.baselines:
            fastest = max(comparison.baselines, key=lambda runner: best[runner].rate)
            sampler = comparison.sampler
            if sampler == AUTO_SAMPLER:
                sampler = "same" if selected_sampler == "rollout" else "better"
            row = replace(
                row,
                baseline=comparison.baseline_label or fastest.name,
                baseline_rate=best[fastest].rate,
                min_ratio=comparison.min_ratio,
                sampler=sampler,
            )
            if comparison.check_equivalence:
                row = replace(row, p_value=_test_equivalence(comparison, subject, trials, report))
        report.rows.append(row)


def _measure_setup_seconds(runner: Runner) -> float:
    """Return the CPU time of a call with one update, after a warm-up call."""
    runner.run(1, 0)
    return runner.run(1, 0).timing.cpu


def _calibrate_update_count(runner: Runner, budget: Budget, setup_seconds: float) -> int:
    """Time increasing amounts of work to find how many updates fit in `max_call_seconds`."""
    update_count = budget.scale_count(runner.update_count)
    for divisor in (30_000, 1000, 30):
        measurement = runner.run(max(update_count // divisor, 1), 0)
        seconds = measurement.timing.cpu - 2 * setup_seconds
        if seconds > budget.max_call_seconds / 30:
            max_update_count = int(measurement.update_count * budget.max_call_seconds / seconds)
            return min(update_count, max(max_update_count, 1))
    return update_count


def _test_equivalence(
    comparison: Comparison,
    subject: str,
    trials: dict[Runner, list[Measurement]],
    report: BenchmarkReport,
) -> float:
    """Return the smallest p-value over baselines and learned values. `trials` is a cache."""

    def stack_values(runner: Runner, name: str) -> np.ndarray:
        return np.array([trial.learned_values[name] for trial in trials[runner]])

    for runner in comparison.runners:
        if runner not in trials:
            assert runner.run_trial
            trials[runner] = [runner.run_trial(seed) for seed in range(SEED_COUNT)]
    candidate, min_p_value = comparison.candidate, 1.0
    for baseline in comparison.baselines:
        for name in trials[baseline][0].learned_values:
            p_value = compute_p_value(stack_values(candidate, name), stack_values(baseline, name))
            min_p_value = min(min_p_value, p_value)
            if p_value < SIGNIFICANCE_LEVEL:
                report.failures.append(
                    f"{subject}, {comparison.work}: {candidate.name} and {baseline.name} do not "
                    f"learn the same {name} (p = {p_value:.1e})"
                )
    return min_p_value
