"""The cost of an update under each setting, and whether `auto` selects the faster sampler."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

import fastac
from fastac.algorithms.registry import create_trainer
from fastac.errors import format_flag
from fastac.models.finite import Model
from fastac.settings.training import Settings
from fastac_bench.baselines.c_driver import CBaseline
from fastac_bench.baselines.model_tables import BaselineTables
from fastac_bench.groups.runners import (
    RADIUS,
    TD_STEPS,
    LoopSize,
    create_c_loop_runner,
    create_fastac_loop_runner,
    create_fastac_td_runner,
    create_td_runner,
)
from fastac_bench.groups.throughput import LONG_LOOP, MIN_OVERHEAD_RATIO, create_if_available
from fastac_bench.harness.comparison import (
    AUTO_SAMPLER,
    Budget,
    Comparison,
    Measurement,
    Runner,
    run_comparisons,
)
from fastac_bench.harness.timing import measure_time
from fastac_bench.output.measurements import BenchmarkReport

REFERENCE_MODEL = "random:60,5,21"
_LOOP = LoopSize(20, 100_000)
_OPTION_VARIANTS: list[dict[str, Any]] = [
    *({"sampler": sampler} for sampler in ("exact", "rollout", "markov")),
    *({"critic": critic} for critic in ("symmetric", "state")),
    {"critic": "informed", "information": "state"},
    *({"memory": memory} for memory in ("none", "window:2", "history:2", "state")),
    *({"memory": memory} for memory in ("belief:16", "controller:2")),
    *({"features": features} for features in ("additive", "hashed:256")),
    {"preset": "practical"},
    {"bootstrap": 8},
    {"bootstrap": 8, "sampler": "rollout"},
    {"rewards": "sampled"},
    {"entropy": 0.01},
]
_STEP_COUNTS = (10, 1000, 100_000)
_TARGET_SECONDS = 0.1


def run_settings_group(_: Sequence[Model], budget: Budget, report: BenchmarkReport) -> None:
    """Time the training loop with each option, against the loop without it."""
    model = fastac.load_model(REFERENCE_MODEL)
    baseline = create_fastac_loop_runner(model, _LOOP, "no option")
    comparisons = [
        Comparison(
            " ".join(f"{format_flag(name)} {value}" for name, value in options.items()),
            create_fastac_loop_runner(model, _LOOP, **options),
            [baseline],
        )
        for options in _OPTION_VARIANTS
    ]
    run_comparisons(
        "settings", model.name, comparisons, replace(budget, max_call_seconds=1), report
    )


def run_features_group(_: Sequence[Model], budget: Budget, report: BenchmarkReport) -> None:
    """Time sparse and dense features. Rows have norm 1, so fastac and C take equal steps."""
    model, rng = fastac.load_model(REFERENCE_MODEL), np.random.default_rng(0)
    tables, steps = BaselineTables(model), TD_STEPS
    row_count = model.states * tables.mdp.agent_state_count * model.actions
    columns = rng.integers(128, size=(row_count, 8)) + 128 * np.arange(8)
    csr_arrays = np.full(8 * row_count, 8**-0.5), columns.ravel(), 8 * np.arange(row_count + 1)
    sparse_options = {
        "sampler": "exact",
        "critic_features": sparse.csr_array(csr_arrays, (row_count, 1024)),
    }
    tabular_td, loop = create_fastac_td_runner(model, steps, "tabular", sampler="exact"), LONG_LOOP
    tabular_loop = create_fastac_loop_runner(model, loop, "tabular", sampler="exact")
    comparisons = [
        Comparison(
            "TD, 8 non-zeros",
            create_fastac_td_runner(model, steps, **sparse_options),
            [tabular_td],
            0.3,
        ),
        Comparison(
            "Loop, 8 non-zeros",
            create_fastac_loop_runner(model, loop, **sparse_options),
            [tabular_loop],
            0.25,
        ),
    ]
    for width in (16, 64, 256):
        dense = rng.normal(size=(*tables.shape, width))
        dense /= np.linalg.norm(dense, axis=-1, keepdims=True)
        critic_features = dense[:, tables.agent_state]
        candidate = create_fastac_td_runner(
            model, 16 * steps // width, sampler="exact", critic_features=critic_features
        )
        c_runners = create_if_available(
            report,
            "C baseline for dense features",
            _create_c_dense_runner,
            tables,
            dense,
            candidate.update_count,
        )
        comparisons.append(
            Comparison(
                f"TD, {width} dense", candidate, c_runners, 1, "same", check_equivalence=True
            )
        )
    run_comparisons("features", model.name, comparisons, budget, report)


def _create_c_dense_runner(tables: BaselineTables, dense: np.ndarray, steps: int) -> Runner:
    program = CBaseline(tables, rollouts=False)

    def run(steps: int, seed: int) -> Measurement:
        timing, weights = measure_time(lambda: program.run_dense_td(dense, steps, seed, RADIUS))
        return Measurement(
            timing, steps, {"critic": tables.select_reachable(dense @ weights).ravel()}
        )

    return create_td_runner("C, plain loop", tables.model, steps, run)


def run_auto_group(models: Sequence[Model], budget: Budget, report: BenchmarkReport) -> None:
    """Compare `auto` with the faster explicit sampler and with C, on models of many shapes."""
    interleaved = BenchmarkReport(skipped=report.skipped, failures=report.failures)
    for model, subject, step_counts in _iterate_models(models):
        tables = BaselineTables(model)
        for steps in step_counts:
            options = Settings.from_keywords(
                preset="paper", iterations=1, td_steps=steps, npg_steps=steps
            )
            loop = LoopSize(
                max(round(_TARGET_SECONDS / create_trainer(model, options).estimated_seconds), 1),
                steps,
            )
            candidate, work = create_fastac_loop_runner(model, loop), f"K = N = {steps:,}"
            explicit_runners = [
                create_fastac_loop_runner(model, loop, name, sampler=name)
                for name in ("exact", "rollout")
            ]
            c_runners = create_if_available(
                report, f"C baseline for {model.name}", create_c_loop_runner, tables, loop
            )
            comparisons = [
                Comparison(work, candidate, explicit_runners, MIN_OVERHEAD_RATIO),
                Comparison(work, candidate, c_runners, sampler=AUTO_SAMPLER),
            ]
            run_comparisons(
                "auto", subject, comparisons, replace(budget, max_call_seconds=0.3), interleaved
            )
    report.rows += interleaved.rows[::2] + [
        replace(row, group="shapes") for row in interleaved.rows[1::2]
    ]


def _iterate_models(models: Sequence[Model]) -> Iterator[tuple[Model, str, Sequence[int]]]:
    for discount in (0.9, 0.99, 0.999):
        yield (
            fastac.load_model(REFERENCE_MODEL, discount),
            f"{REFERENCE_MODEL}, γ = {discount}",
            _STEP_COUNTS,
        )
    for name in ("random:60,2,21", "random:60,64,21", "random:1,2,1", "random:5000,4,21"):
        yield fastac.load_model(name), name, _STEP_COUNTS
    for index, model in enumerate(models):
        yield model, model.name, (*_STEP_COUNTS, 10**7) if index == 0 else _STEP_COUNTS
