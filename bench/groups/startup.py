"""Startup latency, and the speedup from several cores."""

import tempfile
from collections.abc import Sequence

from fastac.models.finite import Model
from fastac.settings.execution import Execution
from fastac_bench.groups.workloads import prepare_imports, prepare_training
from fastac_bench.harness.comparison import Budget
from fastac_bench.harness.isolation import ResourceUsage, measure_command, measure_in_subprocess
from fastac_bench.output.measurements import BenchmarkReport

_MODEL = "aliased-tiger"
_MIN_EFFICIENCY = 0.9  # the speedup divided by the number of cores


def run_start_group(_: Sequence[Model], budget: Budget, report: BenchmarkReport) -> None:
    """Time `--help`, and a run with an empty and with a filled compilation cache."""
    help_usage = measure_command(3 * budget.repeats, "--help")
    with tempfile.TemporaryDirectory() as cache_directory:
        cold = measure_command(
            1, "run", _MODEL, NUMBA_CACHE_DIR=cache_directory, expected_stderr="Compiling"
        )
        warm = measure_command(budget.repeats, "run", _MODEL, NUMBA_CACHE_DIR=cache_directory)
    api_usage = measure_in_subprocess(budget.repeats, prepare_training, _MODEL, stored=True)
    imports = measure_in_subprocess(3 * budget.repeats, prepare_imports).to_row(
        "start", "", "imports"
    )
    baseline_name = "import numba, scipy.sparse, h5py"
    compiling = ResourceUsage(cold.seconds - warm.seconds, cold.peak_mb)
    report.rows += [
        help_usage.to_row("start", "", "fastac --help", max_seconds=0.15),
        cold.to_row("start", _MODEL, "fastac run, first ever").with_baseline(
            imports, baseline_name, 1 / 14
        ),
        compiling.to_row("start", _MODEL, "of which compiling"),
        warm.to_row("start", _MODEL, "fastac run, warm").with_baseline(
            imports, baseline_name, 1 / 3
        ),
        api_usage.to_row("start", _MODEL, "fastac.train, kernels loaded"),
    ]


def run_cores_group(_: Sequence[Model], budget: Budget, report: BenchmarkReport) -> None:
    """Time training on one core and on all cores."""
    core_count = Execution().thread_count
    if core_count == 1:
        report.record_skip("No cores group: only one core may be used.")
        return
    iterations = budget.scale_count(2000)

    def measure_api(jobs: int) -> ResourceUsage:
        options = {"jobs": jobs, "seeds": 2 * jobs, "iterations": iterations}
        return measure_in_subprocess(budget.repeats, prepare_training, "tiger", True, **options)

    def measure_cli(jobs: int) -> ResourceUsage:
        options = "--jobs", jobs, "--seeds", 2 * jobs, "--iterations", iterations
        return measure_command(1, "run", "tiger", *options)

    # The constant startup time inflates the command's ratio, so that row has no target.
    for work, measure, min_ratio in (
        ("fastac.train", measure_api, _MIN_EFFICIENCY * core_count),
        ("fastac run", measure_cli, None),
    ):
        serial, parallel = (
            measure(jobs).to_row("cores", "tiger", f"{work}, {name}", count=2 * jobs, unit="runs")
            for jobs, name in ((1, "one core"), (core_count, "all cores"))
        )
        report.rows += [serial, parallel.with_baseline(serial, "one core", min_ratio)]
