"""Reported returns come from episodes that selected neither the seed nor the iteration."""

import numpy as np
import pytest

import fastac
from fastac.algorithms.registry import create_trainer
from fastac.environments.evaluation import get_episode_cap
from fastac.settings.training import Settings

# The policy stays uniform, so every estimate has the same expectation.
FROZEN = {"policy_rate": 1e-12, "td_steps": 50, "npg_steps": 50, "eval_every": 1}
UNIFORM_RETURN = (-1 - 45 - 45) / 3 / (1 - 0.95)


def test_best_return_is_unbiased(tiger):
    run = fastac.train(tiger, iterations=20, eval_episodes=4, seeds=60, **FROZEN)
    standard_error = run.best_return.std(ddof=1) / np.sqrt(60)
    assert run.best_return.mean() == pytest.approx(UNIFORM_RETURN, abs=3.5 * standard_error)
    assert run.expected_return.max(axis=1).mean() > UNIFORM_RETURN + 7 * standard_error
    np.testing.assert_array_equal(run.best_return, run.held_out_return)
    candidates = run.expected_return[:, :-1].argmax(axis=1)
    assert ((run.best_iteration == candidates) | (run.best_iteration == 20)).all()


@pytest.mark.parametrize("final_episodes", [0, 8])
def test_export_selects_the_seed_on_other_episodes(tiger, cli, tmp_path, final_episodes):
    path = tmp_path / "a.h5"
    options = {"iterations": 2, "eval_episodes": 4, "final_episodes": final_episodes}
    run = fastac.train(tiger, path, seeds=30, **options, **FROZEN)
    scores = run.selection_return if final_episodes else run.expected_return[:, -2]
    seed = scores.argmax()
    assert seed != run.final_return.argmax()
    output = cli("export", path, "-o", tmp_path / "a.npz").stderr
    about = fastac.export_policy(run).about
    assert (about["seed"], about["final_return"]) == (seed, run.final_return[seed])
    assert about["final_return_error"] == run.expected_return_error[seed, -1]
    assert f"standard error {about['final_return_error']:.2g}" in output


def test_final_policy_is_evaluated_on_more_episodes_by_default(tiger):
    assert create_trainer(tiger, Settings()).settings.final_episodes == 10_000
    run = fastac.train(tiger, iterations=1, seeds=1, **FROZEN)
    first_error, final_error = run.expected_return_error[0]
    assert first_error / final_error == pytest.approx(np.sqrt(10_000 / 500), rel=0.15)


def test_cap_is_reduced_after_an_endless_episode_and_restored_periodically(tiger):
    caps = [get_episode_cap(tiger, False, endless_count) for endless_count in range(100)]
    assert caps == ([200_000] + [2700] * 49) * 2


def test_reduced_cap_persists_when_a_run_is_extended(tiger, tmp_path, monkeypatch):
    caps = []

    def record_cap(*arguments):
        caps.append(get_episode_cap(*arguments))
        return caps[-1]

    monkeypatch.setattr("fastac.environments.evaluation.get_episode_cap", record_cap)
    options = FROZEN | {"eval_episodes": 2, "final_episodes": 0, "seeds": 1}
    for iterations in (2, 4):
        results = fastac.train(tiger, tmp_path / "run.h5", iterations=iterations, **options)
    assert caps == [200_000, 2700, 2_000_000, 2700, 2700, 2_000_000]
    assert np.isnan(results.episode_length).all() and np.isfinite(results.expected_return).all()
