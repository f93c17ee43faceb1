"""Reading models, and storing, merging, opening and plotting results."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import fastac
from fastac.models.finite import Model
from fastac_bench.baselines.model_tables import BaselineTables
from fastac_bench.groups.runners import create_c_loop_runner
from fastac_bench.groups.scaling import MIN_SCALING_RATIO
from fastac_bench.groups.throughput import SHORT_LOOP, create_if_available
from fastac_bench.groups.workloads import (
    prepare_model_loading,
    prepare_results_loading,
    prepare_training,
)
from fastac_bench.harness.comparison import Budget
from fastac_bench.harness.isolation import measure_command, measure_in_subprocess
from fastac_bench.output.measurements import BenchmarkReport, BenchmarkRow

_MINIMAL_OPTIONS: dict[str, Any] = {"td_steps": 10, "npg_steps": 10, "jobs": 1}
_MAX_RECORD_BYTES = 32  # for one iteration of one seed


def run_reading_group(models: Sequence[Model], budget: Budget, report: BenchmarkReport) -> None:
    """Time reading the given model files and two generated ones."""

    def measure_reading(name: str, path: Path) -> BenchmarkRow:
        usage = measure_in_subprocess(budget.repeats, prepare_model_loading, path)
        size = path.stat().st_size / 1e6
        row = usage.to_row("reading", name, "read", count=size, unit="MB")
        return replace(row, notes=(f"{size:.2g} MB of text",))

    rows = [
        measure_reading(model.name, Path(model.source))
        for model in models
        if Path(model.source).is_file()
    ]
    with tempfile.TemporaryDirectory() as directory:
        for states in (budget.scale_count(3500), 10 * budget.scale_count(3500)):
            name, path = f"random:{states},4,21", Path(directory, f"{states}.pomdp")
            fastac.write_pomdp(fastac.load_model(name), path)
            rows.append(measure_reading(name, path))
    report.rows += [replace(row, max_seconds=1, max_mb=150) for row in rows[:-1]]
    report.rows.append(rows[-1].with_baseline(rows[-2], "a tenth of the size", MIN_SCALING_RATIO))


def run_storing_group(_: Sequence[Model], budget: Budget, report: BenchmarkReport) -> None:
    """Time the storage overhead of a default run, of long runs and of many short runs."""

    def measure_training(
        work: str, count: int, unit: str, repeats: int = 1, **options: Any
    ) -> BenchmarkRow:
        usage = measure_in_subprocess(
            repeats, prepare_training, "tiger", **{"stored": True} | options
        )
        return usage.to_row("storing", "tiger", work, count=count, unit=unit)

    stored, in_memory = (
        measure_training("default run", 1, "", budget.repeats, stored=stored, jobs=1)
        for stored in (True, False)
    )
    report.rows.append(stored.with_baseline(in_memory, "without a file", 0.9))
    short, long = (
        measure_training(
            f"{count:.0e} iterations",
            count,
            "iterations",
            iterations=count,
            seeds=1,
            **_MINIMAL_OPTIONS,
        )
        for count in (budget.scale_count(10**6), budget.scale_count(10**7))
    )
    assert short.peak_mb
    long = replace(long, max_mb=1.2 * short.peak_mb)
    tables = BaselineTables(fastac.load_model("tiger"))
    for runner in create_if_available(
        report, "C baseline for tiger", create_c_loop_runner, tables, SHORT_LOOP
    ):
        seconds = min(runner.run(runner.update_count, 0).timing.wall for _ in range(budget.repeats))
        long = long.with_baseline(
            replace(long, count=SHORT_LOOP.iterations, seconds=seconds), runner.name, 6.6
        )
    report.rows += [short, long]
    for config_count, seeds in ((1, budget.scale_count(10_000)), (budget.scale_count(200), 50)):
        rates = [1 / (100 + step) for step in range(config_count)]
        options: dict[str, Any] = _MINIMAL_OPTIONS | {
            "iterations": 10,
            "td_rate": rates,
            "seeds": seeds,
        }
        row = measure_training(
            f"{config_count} × {seeds} seeds", len(rates) * seeds, "runs", **options
        )
        report.rows.append(replace(row, min_rate=500))  # 2 ms each, including the training


def run_export_group(_: Sequence[Model], budget: Budget, report: BenchmarkReport) -> None:
    """Write the curves of 2,000 runs of 1,000 iterations as CSV."""
    td_rates, seed_count = [1 / (10 + i) for i in range(40)], budget.scale_count(50)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "sweep.h5")
        fastac.train(
            "tiger", path, td_rate=td_rates, seeds=seed_count, eval_every=1, **_MINIMAL_OPTIONS
        )
        usage = measure_command(budget.repeats, "export", path, "--curves", "-o", "curves.csv")
    row = usage.to_row("export", "tiger", "fastac export --curves", max_seconds=6.4)
    report.rows.append(replace(row, count=len(td_rates) * seed_count, unit="runs"))


def run_results_group(_: Sequence[Model], budget: Budget, report: BenchmarkReport) -> None:
    """Time merging two shards into a large file, and opening and plotting it."""
    iterations, seeds = budget.scale_count(10**7), 8
    subject = f"{iterations:.0e} iterations × {seeds}"
    required_bytes = iterations * seeds * _MAX_RECORD_BYTES
    if shutil.disk_usage(tempfile.gettempdir()).free < 2.1 * required_bytes:
        report.record_skip(
            f"No results group: it needs {2.1 * required_bytes / 1e9:.1f} GB in TMPDIR."
        )
        return
    options: dict[str, Any] = {
        "iterations": iterations,
        "td_steps": 1,
        "npg_steps": 1,
        "seeds": seeds,
    }
    with tempfile.TemporaryDirectory() as directory:
        shards = [Path(directory, f"{i}.h5") for i in range(2)]
        merged = Path(directory, "merged.h5")
        for index, path in enumerate(shards):
            fastac.train("tiger", path, shard=f"{index}/2", preset="paper", **options)
        usage = measure_command(1, "merge", *shards, "-o", merged)
        size = merged.stat().st_size / 1e6
        rows = [usage.to_row("results", subject, "fastac merge", count=size, unit="MB")]
        usage = measure_in_subprocess(budget.repeats, prepare_results_loading, merged)
        report.rows += [
            *rows,
            usage.to_row("results", subject, "open, summary", max_seconds=1),
        ]
        if not find_spec("matplotlib"):
            report.record_skip("No plot: matplotlib is not installed.")
            return
        usage = measure_command(1, "plot", merged, "-o", "plot.png")
        row = usage.to_row("results", subject, "fastac plot", max_seconds=10, max_mb=1000)
        report.rows.append(row)
