import os
import shutil

import numpy as np
import pytest

import fastac
from fastac_bench.baselines.model_tables import BaselineTables
from fastac_bench.groups.runners import (
    LoopSize,
    create_c_loop_runner,
    create_c_td_runner,
    create_fastac_loop_runner,
    create_fastac_td_runner,
)
from fastac_bench.harness import equivalence
from fastac_bench.harness.comparison import Budget, Comparison, Measurement, Runner, run_comparisons
from fastac_bench.harness.isolation import measure_in_subprocess
from fastac_bench.harness.timing import Timing
from fastac_bench.harness.worker import Worker, WorkerError, get_peak_mb
from fastac_bench.output.measurements import BenchmarkReport, BenchmarkRow

requires_c = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")


def run_comparison(comparison, budget=None):
    report = BenchmarkReport()
    run_comparisons("speed", "model", [comparison], budget or Budget(1), report)
    return report


def create_fake_runner(name, rate, update_count=10**6, setup_seconds=0.0):
    """Return a runner that reports computed timings."""

    def run(update_count, seed):
        return Measurement(Timing(setup_seconds + update_count / rate, 0.0), update_count, {})

    return Runner(name, update_count, run)


def test_ratio_uses_fastest_baseline():
    baselines = [create_fake_runner("slow", 1e6), create_fake_runner("fast", 2e6, 10**5)]
    (row,) = run_comparison(
        Comparison("work", create_fake_runner("fastac", 3e6), baselines, min_ratio=2)
    ).rows
    assert (row.baseline, row.ratio, row.meets_targets) == ("fast", pytest.approx(1.5), False)


def test_slow_updates_reduce_work_but_slow_setup_does_not():
    (row,) = run_comparison(
        Comparison(
            "work",
            create_fake_runner("fastac", 1e6, setup_seconds=3),
            [create_fake_runner("C", 1e4)],
        )
    ).rows
    assert (row.count, row.seconds, row.baseline_rate) == (10**6, 4, pytest.approx(1e4))
    assert row.notes == ("75% is setup", "C reduced to 5.0e+04 updates")


def test_row_must_meet_every_target():
    def check_targets(**targets):
        return BenchmarkRow(
            "group", "model", "work", 2.0, 2.0, count=10, peak_mb=100, **targets
        ).meets_targets

    assert check_targets() is check_targets(min_ratio=2) is None
    assert check_targets(max_seconds=2, max_mb=100, min_rate=5) is True
    assert (
        check_targets(max_seconds=1.9)
        is check_targets(max_seconds=3, max_mb=99)
        is check_targets(min_rate=6)
        is False
    )


def test_p_values_are_uniform_for_equal_programs():
    rng = np.random.default_rng(0)
    p_values = np.array(
        [equivalence.compute_p_value(*rng.normal(size=(2, 6, 20))) for _ in range(400)]
    )
    assert np.abs(np.sort(p_values) - np.linspace(0, 1, 400)).max() < 0.08


def test_p_value_detects_shift_scale_and_nan():
    candidate, baseline = np.random.default_rng(0).normal(size=(2, equivalence.SEED_COUNT, 200))
    for different in (baseline + 0.5, 3 * baseline, baseline * np.nan):
        assert equivalence.compute_p_value(candidate, different) < equivalence.SIGNIFICANCE_LEVEL
    assert equivalence.compute_p_value(0 * candidate, 0 * baseline) == 1


@requires_c
@pytest.mark.parametrize(
    ("overrides", "is_equivalent"),
    [({}, True), ({"discount": 0.94}, False), ({"bootstrap": 2}, False), ({"radius": 5}, False)],
)
def test_different_critic_fails_equivalence_test(overrides, is_equivalent):
    model = fastac.load_model("random:20,4,5")
    candidate = create_fastac_td_runner(
        model.replace(discount=overrides.get("discount")), 100, sampler="exact", **overrides
    )
    report = run_comparison(
        Comparison(
            "TD",
            candidate,
            [create_c_td_runner(BaselineTables(model), True, 100)],
            check_equivalence=True,
        )
    )
    assert (
        (not report.failures)
        == (report.rows[0].p_value > equivalence.SIGNIFICANCE_LEVEL)
        == is_equivalent
    )


@requires_c
def test_different_policy_fails_equivalence_test():
    model, loop = fastac.load_model("tiger"), LoopSize(1, 10_000)
    candidate = create_fastac_loop_runner(model, loop, policy_rate=1.3)
    report = run_comparison(
        Comparison(
            "Loop",
            candidate,
            [create_c_loop_runner(BaselineTables(model), loop)],
            check_equivalence=True,
        )
    )
    assert any("same policy" in failure for failure in report.failures)


def test_worker_reports_exceptions_and_exit_status():
    with Worker() as worker:
        assert worker.call(print, "not a response") is None
        with pytest.raises(WorkerError, match="ZeroDivisionError"):
            worker.call(divmod, 1, 0)
        assert worker.call(divmod, 7, 2) == (3, 1)
        for _ in range(2):
            with pytest.raises(WorkerError, match="status 3"):
                worker.call(os._exit, 3)


def test_subprocess_peak_memory_excludes_parent():
    large_array = np.ones(25_000_000)
    assert (
        get_peak_mb()
        > large_array.nbytes / 1e6
        > measure_in_subprocess(1, os.getenv, "", str).peak_mb
        > 1
    )
