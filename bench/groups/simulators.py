"""Simulator steps per second during training, against a Python loop over Gymnasium."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import fastac
from fastac_bench.harness.comparison import Budget
from fastac_bench.harness.timing import measure_time
from fastac_bench.output.measurements import BenchmarkReport, BenchmarkRow

_GROUP, _UNIT = "simulators", "steps"
_LOOP_STEPS = 100_000
_ROLLOUT_SAMPLES = 2000  # each takes about a hundred steps


class _Case(NamedTuple):
    model: str
    sampler: str
    iterations: int
    min_rate: float | None = None
    min_ratio: float | None = None


_CASES = [
    _Case("rocksample-sim:11,11", "markov", 300, min_rate=1e7),
    _Case("hidden-cartpole", "markov", 300, min_ratio=150),
    _Case("hidden-cartpole", "rollout", 100, min_ratio=100),
]


def run_simulators_group(models: Sequence[Any], budget: Budget, report: BenchmarkReport) -> None:
    """Interleave the workloads, so that changes in machine load affect them all."""
    workloads = [
        partial(_time_training, case.model, case.sampler, budget.scale_count(case.iterations))
        for case in _CASES
    ]
    if find_spec("gymnasium"):
        workloads.append(partial(_time_python_loop, budget.scale_count(_LOOP_STEPS)))
    else:
        report.record_skip("No Python loop over CartPole-v1: pip install gymnasium")
    for case in _CASES:
        _time_training(case.model, case.sampler, 1)  # compiles
    rows_by_repeat = [[workload() for workload in workloads] for _ in range(budget.repeats)]
    best = [max(rows, key=lambda row: row.rate) for rows in zip(*rows_by_repeat, strict=True)]
    for case, row in zip(_CASES, best, strict=False):
        row = replace(row, min_rate=case.min_rate)
        for baseline in best[len(_CASES) :]:
            row = row.with_baseline(baseline, baseline.work, case.min_ratio)
        report.rows.append(row)


def _time_training(model: str, sampler: str, iterations: int) -> BenchmarkRow:
    """Time `fastac.train`. The steps of evaluation episodes are not counted."""
    samples = _ROLLOUT_SAMPLES if sampler == "rollout" else None
    options: dict[str, Any] = {
        "td_steps": samples,
        "npg_steps": samples,
        "eval_episodes": 2,
        "seeds": 1,
        "jobs": 1,
    }
    timing, results = measure_time(
        lambda: fastac.train(model, sampler=sampler, iterations=iterations, **options)
    )
    return BenchmarkRow(
        _GROUP, model, f"training, {sampler}", *timing, float(results.simulator_steps[0]), _UNIT
    )


def _time_python_loop(steps: int) -> BenchmarkRow:
    """Time random actions without learning, as in Gymnasium's introductory example."""
    import gymnasium

    env = gymnasium.make("CartPole-v1")
    env.reset(seed=0)
    env.action_space.seed(0)

    def step_environment() -> None:
        for _ in range(steps):
            _, _, terminated, truncated, _ = env.step(env.action_space.sample())
            if terminated or truncated:
                env.reset()

    return BenchmarkRow(
        _GROUP,
        "CartPole-v1",
        "Python loop over CartPole-v1",
        *measure_time(step_environment)[0],
        steps,
        _UNIT,
    )
