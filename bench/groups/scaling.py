"""How time and memory scale with problem size, up to a million reachable pairs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import fastac
from fastac.models.finite import Model
from fastac.product_mdp import build_product_mdp
from fastac_bench.groups.settings import REFERENCE_MODEL
from fastac_bench.groups.throughput import MIN_OVERHEAD_RATIO
from fastac_bench.groups.workloads import prepare_analysis, prepare_training
from fastac_bench.harness.comparison import Budget
from fastac_bench.harness.isolation import measure_in_subprocess
from fastac_bench.harness.timing import measure_time
from fastac_bench.output.measurements import BenchmarkReport, BenchmarkRow

MIN_SCALING_RATIO = 10 / 12  # ten times the work may take twelve times as long
_LARGE_STATE_COUNT = 250_000  # each state has three observations and one initial pair


def _format_random_model(states: int) -> str:
    return f"random:{states},4,21"


def _measure_training(
    group: str, model: str, work: str, repeats: int, **overrides: Any
) -> BenchmarkRow:
    options: dict[str, Any] = {"seeds": 1, "jobs": 1} | overrides
    update_count = options["seeds"] * options["iterations"] * 2 * options["td_steps"]
    usage = measure_in_subprocess(
        repeats, prepare_training, model, npg_steps=options["td_steps"], **options
    )
    return usage.to_row(group, model, work, count=update_count, unit="updates")


def run_scaling_group(_: Sequence[Model], budget: Budget, report: BenchmarkReport) -> None:
    """Multiply the steps, seeds, iterations and non-zeros by ten, one at a time."""
    sizes = {"td_steps": budget.scale_count(30_000), "seeds": 1, "iterations": 100}
    baseline = _measure_training("scaling", REFERENCE_MODEL, "once", budget.repeats, **sizes)
    report.rows.append(baseline)
    for name, work in zip(sizes, ("steps", "seeds", "iterations"), strict=True):
        scaled_sizes = sizes | {name: 10 * sizes[name]}
        row = _measure_training(
            "scaling", REFERENCE_MODEL, f"10× the {work}", budget.repeats, **scaled_sizes
        )
        report.rows.append(row.with_baseline(baseline, "once", MIN_SCALING_RATIO))
    rows = []
    for states, work in (
        (budget.scale_count(2000), "once"),
        (10 * budget.scale_count(2000), "10× the non-zeros"),
    ):
        model = _format_random_model(states)
        options = {"seeds": 1, "jobs": 1, "iterations": 10, "td_steps": 1000, "npg_steps": 1000}
        usage = measure_in_subprocess(
            budget.repeats, prepare_training, model, sampler="exact", **options
        )
        count = fastac.load_model(model).transition.nnz
        rows.append(usage.to_row("scaling", model, work, count=count, unit="non-zeros"))
    report.rows += [rows[0], rows[1].with_baseline(rows[0], "once", MIN_SCALING_RATIO)]


def run_sizes_group(models: Sequence[Model], budget: Budget, report: BenchmarkReport) -> None:
    """Measure the memory of a default run, and each sampler on a million pairs."""
    for model in models:
        usage = measure_in_subprocess(
            1, prepare_training, model.source, seeds=1, iterations=budget.scale_count(100)
        )
        work = f"defaults, {budget.scale_count(100)} iterations"
        report.rows.append(usage.to_row("sizes", model.name, work, max_mb=500))
    large_model = _format_random_model(budget.scale_count(_LARGE_STATE_COUNT))
    pair_count = build_product_mdp(fastac.load_model(large_model), "window:1").pair_count
    options = {"iterations": 10, "td_steps": budget.scale_count(10**6)}
    auto_row, *explicit_rows = (
        _measure_training(
            "sizes", large_model, f"{pair_count:,} pairs, {sampler}", 1, sampler=sampler, **options
        )
        for sampler in ("auto", "exact", "rollout")
    )
    fastest = min(explicit_rows, key=lambda row: row.seconds)
    auto_row = replace(auto_row, min_rate=9e6)
    report.rows += [
        *explicit_rows,
        auto_row.with_baseline(fastest, "faster sampler", MIN_OVERHEAD_RATIO),
    ]


def run_analyze_group(models: Sequence[Model], budget: Budget, report: BenchmarkReport) -> None:
    """Measure `fastac.analyze` on each model and on a million pairs."""
    limits = {model.source: (model.name, 10, 1000) for model in models}
    large_model = _format_random_model(budget.scale_count(_LARGE_STATE_COUNT))
    for source, (name, seconds, size) in (limits | {large_model: (large_model, 16, 4000)}).items():
        usage = measure_in_subprocess(1, prepare_analysis, source)
        row = usage.to_row("analyze", name, "analyze", max_seconds=seconds, max_mb=size)
        report.rows.append(row)


def run_beliefs_group(models: Sequence[Model], budget: Budget, report: BenchmarkReport) -> None:
    """Build `belief:64` and train one seed with the default settings."""
    fastac.train("tiger", iterations=1, seeds=1)  # loads the kernels
    for model in models:
        options: dict[str, Any] = {
            "memory": "belief:64",
            "iterations": budget.scale_count(1000),
            "seeds": 1,
            "jobs": 1,
        }
        timing, results = measure_time(partial(fastac.train, model, **options))
        notes = (f"return {results.final_return[0]:.4g}",)
        row = BenchmarkRow("beliefs", model.name, "belief:64, one seed", *timing, notes=notes)
        report.rows.append(replace(row, max_seconds=7))
