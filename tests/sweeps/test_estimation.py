"""Time estimates on a simulated clock, which counts the work done."""

import gymnasium
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

import fastac
from fastac.settings.grids import SweepSpec
from fastac.sweeps.api import prepare_dry_run
from fastac.sweeps.estimation import estimate_run_seconds


def estimate_seconds(**options):
    return estimate_run_seconds(prepare_dry_run(SweepSpec.from_source({}, options)))


def test_trainer_without_its_own_trial_is_timed_by_iterations(fake_trainer, monkeypatch):
    monkeypatch.delattr(fake_trainer, "measure_seconds")
    monkeypatch.setattr(
        "fastac.sweeps.estimation.perf_counter", lambda: 0.01 * fake_trainer.iteration_count
    )
    estimates = estimate_seconds(model="tiger", iterations=5000, td_rate=[0.1, 0.2, 0.3])
    assert estimates == pytest.approx({0: 50, 1: 50, 2: 50})
    assert fake_trainer.iteration_count < 100  # one short trial serves all three


def test_estimate_for_a_slow_environment_is_within_a_factor_of_two(monkeypatch):
    elapsed_seconds, step = 0.0, CartPoleEnv.step

    def step_slowly(env, action):
        nonlocal elapsed_seconds
        elapsed_seconds += 0.002
        return step(env, action)

    monkeypatch.setattr(CartPoleEnv, "step", step_slowly)
    for module in ("algorithms.nac.loop", "environments.evaluation"):
        monkeypatch.setattr(f"fastac.{module}.perf_counter", lambda: elapsed_seconds)
    model = fastac.from_gymnasium(gymnasium.make("CartPole-v1"))
    options = {"model": model, "critic": "symmetric", "iterations": 3, "eval_episodes": 50}
    (estimate,) = estimate_seconds(**options).values()
    trial_seconds = elapsed_seconds
    fastac.train(**options, seeds=1, jobs=1)
    run_seconds = elapsed_seconds - trial_seconds
    assert 0.5 < estimate / run_seconds < 2
    assert trial_seconds < run_seconds
