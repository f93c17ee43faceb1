"""Runners for fastac and for each baseline, on one model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import fastac
from fastac.models.finite import Model
from fastac_bench.baselines.c_driver import CBaseline
from fastac_bench.baselines.jax_driver import JaxBaseline
from fastac_bench.baselines.model_tables import BaselineTables
from fastac_bench.harness.comparison import Measurement, Runner
from fastac_bench.harness.timing import measure_time
from fastac_bench.harness.worker import Worker

RADIUS = 1e3
TD_STEPS = 30_000_000
PAPER_RATES: dict[str, Any] = {"npg_rate": 0.01, "policy_rate": 1.0}
_BASE_OPTIONS: dict[str, Any] = {"preset": "paper", "radius": RADIUS, "seeds": 1, "jobs": 1}


@dataclass(frozen=True)
class LoopSize:
    """The size of a training run, with K = N = `steps`."""

    iterations: int
    steps: int

    @property
    def update_count(self) -> int:
        return 2 * self.iterations * self.steps

    def resize(self, update_count: int) -> LoopSize:
        """Reduce the iterations before the steps, since the cost of an update depends on K."""
        steps = min(self.steps, max(update_count // 2, 1))
        return LoopSize(max(round(update_count / (2 * steps)), 1), steps)

    def resize_for_trial(self, model: Model) -> LoopSize:
        """Return the size of the short runs that the equivalence test compares."""
        steps = min(self.steps, _compute_trial_steps(model) // 6)
        return LoopSize(min(_compute_trial_steps(model) // (2 * steps), 50), steps)


def _compute_trial_steps(model: Model) -> int:
    """Return the number of updates in a trial, which is lower where rollouts are long."""
    return int(np.clip(1e6 * (1 - model.discount), 60, 50_000))


def create_td_runner(
    name: str, model: Model, steps: int, run: Callable[[int, int], Measurement]
) -> Runner:
    return Runner(name, steps, run, lambda seed: run(_compute_trial_steps(model), seed))


def _create_loop_runner(
    name: str, model: Model, loop: LoopSize, run: Callable[[LoopSize, int], Measurement]
) -> Runner:
    return Runner(
        name,
        loop.update_count,
        lambda update_count, seed: run(loop.resize(update_count), seed),
        lambda seed: run(loop.resize_for_trial(model), seed),
    )


def create_fastac_td_runner(
    model: Model, steps: int = TD_STEPS, name: str = "fastac", **overrides: Any
) -> Runner:
    # A curve would repeat the run for each point.
    options: dict[str, Any] = {**_BASE_OPTIONS, "points": 1, **overrides}

    def run(steps: int, seed: int) -> Measurement:
        seed_count = options["seeds"]
        td_steps, first_seed = max(steps // seed_count, 1), seed * seed_count
        timing, evaluation = measure_time(
            lambda: fastac.evaluate(model, td_steps=td_steps, first_seed=first_seed, **options)
        )
        min_value = model.reward.min() / (1 - model.discount)
        reward_span = np.ptp(model.reward) or 1
        return Measurement(
            timing,
            td_steps * seed_count,
            {"critic": ((evaluation.values[0] - min_value) / reward_span).ravel()},
        )

    return create_td_runner(name, model, steps, run)


def create_fastac_loop_runner(
    model: Model, loop: LoopSize, name: str = "fastac", **overrides: Any
) -> Runner:
    """Time `fastac.train`. The practical preset keeps its default rates, whose units differ."""
    options = _BASE_OPTIONS | overrides
    options = (PAPER_RATES if options["preset"] == "paper" else {}) | options

    def run(loop: LoopSize, seed: int) -> Measurement:
        sizes: dict[str, Any] = {
            "iterations": loop.iterations,
            "td_steps": loop.steps,
            "npg_steps": loop.steps,
        }
        timing, results = measure_time(
            lambda: fastac.train(model, first_seed=seed, **sizes, **options)
        )
        learned_values = {"critic": results.critic_weights[0], "policy": results.policy[0]}
        selected_sampler = "" if "sampler" in options else results.settings["sampler"]
        return Measurement(timing, loop.update_count, learned_values, selected_sampler)

    return _create_loop_runner(name, model, loop, run)


def create_c_td_runner(
    tables: BaselineTables, rollouts: bool, steps: int = TD_STEPS, radius: float = RADIUS
) -> Runner:
    program = CBaseline(tables, rollouts)

    def run(steps: int, seed: int) -> Measurement:
        timing, (_, critic) = measure_time(lambda: program.run(1, steps, 0, seed, radius))
        return Measurement(timing, steps, {"critic": tables.select_reachable(critic).ravel()})

    return create_td_runner("C, rollouts" if rollouts else "C, given d", tables.model, steps, run)


def create_c_loop_runner(tables: BaselineTables, loop: LoopSize, radius: float = RADIUS) -> Runner:
    program = CBaseline(tables, rollouts=True)

    def run(loop: LoopSize, seed: int) -> Measurement:
        sizes = loop.iterations, loop.steps, loop.steps
        timing, (theta, critic) = measure_time(
            lambda: program.run(*sizes, seed, radius, **PAPER_RATES)
        )
        learned_values = {
            "critic": tables.select_reachable(critic).ravel(),
            "policy": tables.compute_policy(theta),
        }
        return Measurement(timing, loop.update_count, learned_values)

    return _create_loop_runner("C, rollouts", tables.model, loop, run)


def create_jax_td_runner(
    tables: BaselineTables, rollouts: bool, worker: Worker, seed_count: int = 1
) -> Runner:
    """Time TD in JAX. Several seeds divide the steps among them, and run under `vmap`."""
    program = JaxBaseline(worker, tables, rollouts, RADIUS, seed_count)

    def run(steps: int, seed: int) -> Measurement:
        td_steps = max(steps // seed_count, 1)
        timing, critic = program.run(td_steps, seed)
        return Measurement(
            timing, td_steps * seed_count, {"critic": tables.select_reachable(critic).ravel()}
        )

    name = "JAX, rollouts" if rollouts else "JAX, given d"
    return create_td_runner(
        name if seed_count == 1 else f"{name}, vmap", tables.model, TD_STEPS, run
    )
