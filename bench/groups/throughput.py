"""Updates per second on one core, against tuned C and tuned JAX."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

from fastac.models.finite import Model
from fastac_bench.baselines.c_driver import CBaseline
from fastac_bench.baselines.model_tables import BaselineTables, UnavailableError
from fastac_bench.groups.runners import (
    LoopSize,
    create_c_loop_runner,
    create_c_td_runner,
    create_fastac_loop_runner,
    create_fastac_td_runner,
    create_jax_td_runner,
)
from fastac_bench.groups.update_limit import create_update_only_runner
from fastac_bench.harness.comparison import (
    AUTO_SAMPLER,
    Budget,
    Comparison,
    Runner,
    run_comparisons,
)
from fastac_bench.harness.worker import Worker
from fastac_bench.output.measurements import BenchmarkReport

LONG_LOOP = LoopSize(40, 100_000)
SHORT_LOOP = LoopSize(20_000, 10)
SWEEP_SEED_COUNT = 16
SMALL_RADIUS = 0.03
MIN_OVERHEAD_RATIO = 1 / 1.25  # allows 25% more time than the baseline

log = logging.getLogger("fastac")


def run_throughput_groups(
    models: Sequence[Model], groups: Sequence[str], budget: Budget, report: BenchmarkReport
) -> None:
    """Run the named throughput groups on each model."""
    with Worker() as jax_worker:
        for model in models:
            log.info("Timing %s", model.name)
            builder = _ComparisonBuilder(model, jax_worker, report)
            comparisons = [
                comparison
                for group in groups
                for comparison in getattr(builder, f"build_{group}_group")()
            ]
            run_comparisons("speed", model.name, comparisons, budget, report)


def create_if_available(
    report: BenchmarkReport, description: str, create_runner: Callable[..., Runner], *arguments: Any
) -> list[Runner]:
    """Return a list with the baseline's runner, or an empty one after recording the reason."""
    try:
        return [create_runner(*arguments)]
    except UnavailableError as error:
        report.record_skip(f"No {description}: {error}.")
        return []


class _ComparisonBuilder:
    """Builds each group's comparisons. Runners are cached, so that shared ones are timed once."""

    def __init__(self, model: Model, jax_worker: Worker, report: BenchmarkReport) -> None:
        self._model, self._tables = model, BaselineTables(model)
        self._jax_worker, self._report = jax_worker, report
        self._get_c_td = cache(partial(self._create_c_baseline, create_c_td_runner, self._tables))
        self._get_c_loop = cache(
            partial(self._create_c_baseline, create_c_loop_runner, self._tables)
        )
        self._get_td = cache(partial(create_fastac_td_runner, model))
        self._get_loop = cache(partial(create_fastac_loop_runner, model))

    def build_td_group(self) -> Iterator[Comparison]:
        baselines = self._get_c_td(False) + self._create_jax_baseline(rollouts=False)
        yield _compare_equivalent("TD, exact", self._get_td(sampler="exact"), baselines, 2)
        candidate = self._get_td(sampler="rollout")
        if baselines := self._create_jax_baseline(rollouts=True):
            yield _compare_equivalent("TD, rollout", candidate, baselines, 2)
        else:
            yield _compare_equivalent("TD, rollout", candidate, self._get_c_td(True, 3_000_000))

    def build_loop_group(self) -> Iterator[Comparison]:
        baselines, get_loop = self._get_c_loop(LONG_LOOP), partial(self._get_loop, LONG_LOOP)
        yield _compare_equivalent("Loop, rollout", get_loop(sampler="rollout"), baselines, 10)
        yield _compare_equivalent("Loop, default", get_loop(), baselines, 20, AUTO_SAMPLER)
        yield Comparison("Loop, markov", get_loop(sampler="markov"), baselines, 20, "correlated")

    def build_short_group(self) -> Iterator[Comparison]:
        candidate, baselines = self._get_loop(SHORT_LOOP), self._get_c_loop(SHORT_LOOP)
        yield _compare_equivalent("Loop, K = N = 10", candidate, baselines, 2, AUTO_SAMPLER)

    def build_radius_group(self) -> Iterator[Comparison]:
        """Only rewarded steps trigger a projection, so sparse rewards are negated."""
        model, tables, notes = self._model, self._tables, []
        if tables.uniform_visitation @ tables.reward[tables.mdp.state].mean(axis=1) < 0.25:
            names = ("start", "transition", "observation", "first_observation", "discount", "name")
            model = Model(reward=-model.reward, **{name: getattr(model, name) for name in names})
            tables, notes = BaselineTables(model), ["rewards negated"]
        steps, radius = 5_000_000, SMALL_RADIUS
        if baselines := self._create_c_baseline(create_c_td_runner, tables, False, steps, radius):
            counter = CBaseline(tables, rollouts=False, count_projections=True)
            counter.run(1, LONG_LOOP.steps, 0, 0, radius)
            projected_fraction = counter.pop_projection_count() / LONG_LOOP.steps
            notes.append(f"{projected_fraction:.0%} of TD steps project")
        candidate = create_fastac_td_runner(model, steps, sampler="exact", radius=radius)
        yield _compare_equivalent(f"TD, exact, B = {radius}", candidate, baselines, 2, notes=notes)
        loop = LoopSize(5, LONG_LOOP.steps)
        candidate = create_fastac_loop_runner(model, loop, sampler="rollout", radius=radius)
        baselines = self._create_c_baseline(create_c_loop_runner, tables, loop, radius)
        yield _compare_equivalent(f"Loop, rollout, B = {radius}", candidate, baselines, notes=notes)

    def build_variants_group(self) -> Iterator[Comparison]:
        runner_factories: dict[str, Callable[..., Runner]] = {
            "TD, exact": partial(self._get_td, sampler="exact"),
            "Loop, rollout": partial(self._get_loop, LONG_LOOP, sampler="rollout"),
            "Loop, default": partial(self._get_loop, LONG_LOOP),
            "Loop, K = N = 10": partial(self._get_loop, SHORT_LOOP),
        }
        for setting, value in (("preset", "practical"), ("critic", "symmetric")):
            for work, get_runner in runner_factories.items():
                candidate, baseline = get_runner(**{setting: value}), get_runner()
                yield Comparison(
                    f"{work}, {value}",
                    candidate,
                    [baseline],
                    MIN_OVERHEAD_RATIO,
                    baseline_label=work,
                )

    def build_limit_group(self) -> Iterator[Comparison]:
        candidate = create_update_only_runner(self._tables)
        yield Comparison("TD, updates alone", candidate, self._get_c_td(False), sampler="none")

    def build_seeds_group(self) -> Iterator[Comparison]:
        """Compare a sweep over seeds with JAX under `vmap` and with JAX seed by seed."""
        for sampler, rollouts in (("exact", False), ("rollout", True)):
            sequential = self._create_jax_baseline(rollouts)
            vectorized = self._create_jax_baseline(rollouts, SWEEP_SEED_COUNT)
            candidate = self._get_td(sampler=sampler, seeds=SWEEP_SEED_COUNT)
            work = f"TD, {sampler}, {SWEEP_SEED_COUNT} seeds"
            yield _compare_equivalent(work, candidate, vectorized)
            yield Comparison(f"{work}, best JAX", candidate, sequential + vectorized, 2, "same")

    def _create_c_baseline(self, create: Callable[..., Runner], *arguments: Any) -> list[Runner]:
        description = f"C baseline for {self._model.name}"
        return create_if_available(self._report, description, create, *arguments)

    def _create_jax_baseline(self, rollouts: bool, seed_count: int = 1) -> list[Runner]:
        description = f"JAX baseline for {self._model.name}"
        arguments = self._tables, rollouts, self._jax_worker, seed_count
        return create_if_available(self._report, description, create_jax_td_runner, *arguments)


def _compare_equivalent(
    work: str,
    candidate: Runner,
    baselines: Sequence[Runner],
    min_ratio: float | None = None,
    sampler: str = "same",
    notes: Sequence[str] = (),
) -> Comparison:
    """Return a comparison of programs that must learn the same values."""
    return Comparison(
        work, candidate, baselines, min_ratio, sampler, check_equivalence=True, notes=tuple(notes)
    )
