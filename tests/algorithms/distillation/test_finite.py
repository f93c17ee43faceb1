"""Distillation into tabular, log-linear and neural students on finite models."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from support.models import HIDDEN_CUE
from support.reference_theory import Theory, create_random_problem
from support.resuming import assert_resumes_identically

import fastac
from fastac.algorithms.distillation.finite import fit_policy
from fastac.algorithms.distillation.table_experts import compute_optimal_policy
from fastac.algorithms.registry import create_trainer
from fastac.features.finite import FeatureMatrix
from fastac.settings.training import Settings

pytestmark = pytest.mark.usefixtures("in_tmp_path")

T_MAZE_OPTIMUM = 4 * 0.98**3
SMALL_NETWORK = {"memory": "gru:16", "total_steps": 1.5e5, "final_episodes": 2000}


def distill(model, out=None, **settings):
    return fastac.train(model, out, algorithm="distill", **{"seeds": 1} | settings)


@pytest.mark.parametrize(
    "settings", [{}, {"sampler": "expected"}, {"features": "additive", "iterations": 30}]
)
def test_t_maze_is_solved_only_with_enough_history(settings):
    short, long = distill("t-maze:3", memory="window:3,window:4", **settings)
    assert long.expert_return == pytest.approx(T_MAZE_OPTIMUM)
    assert long.final_return == pytest.approx(T_MAZE_OPTIMUM, abs=0.01)
    assert short.final_return == pytest.approx((4 - 0.1) / 2 * 0.98**3, abs=0.01)


def test_tiger_student_never_listens():
    for run in distill("tiger", memory="window:1,history:3"):
        assert run.expert_return == pytest.approx(200)
        assert run.final_return == pytest.approx(-900)


def test_recurrent_student_solves_t_maze_and_fails_on_tiger():
    maze, tiger = distill(["t-maze:3", "tiger"], **SMALL_NETWORK)
    assert maze.final_return == pytest.approx(T_MAZE_OPTIMUM, abs=0.1)
    assert tiger.final_return == pytest.approx(-900, abs=25)
    assert tiger.imitation_loss[0, -1] == pytest.approx(np.log(2), abs=0.01)


@pytest.mark.parametrize("settings", [{"memory": "history:2"}, SMALL_NETWORK])
def test_return_equals_uniform_when_only_state_has_cue(settings):
    run = distill(HIDDEN_CUE, **settings)
    assert run.expert_return == pytest.approx(2)
    assert run.final_return == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("seed", [1, 2, 5])
def test_iterations_match_dense_dagger(seed):
    keywords, memory, policy = create_random_problem(seed)
    model, rng = fastac.Model(**keywords), np.random.default_rng(seed)
    expert = rng.dirichlet([1] * model.actions, model.states)
    settings = {"memory": memory, "expert": expert, "iterations": 4}
    limit = distill(model, sampler="expected", **settings)

    policy, labels = np.full_like(policy, 1 / model.actions), np.zeros_like(policy)
    for iteration in range(4):
        theory = Theory(model, memory, policy)
        new_labels = theory.d.T @ expert
        assert limit.expected_return[0, iteration] == pytest.approx(theory.J)
        loss = -(new_labels * np.log(policy)).sum()
        assert limit.imitation_loss[0, iteration] == pytest.approx(loss)
        labels += new_labels
        is_labeled = labels.any(axis=1)
        policy[is_labeled] = labels[is_labeled] / labels[is_labeled].sum(axis=1, keepdims=True)
    np.testing.assert_allclose(limit.policy[0], policy, atol=1e-8)
    sampled = distill(model, expert_queries=1e6, **settings)
    assert 0 < abs(sampled.policy - limit.policy).max() < 0.01


def test_log_linear_fit_matches_feature_expectations():
    rng = np.random.default_rng(0)
    table, labels, theta = rng.normal(size=(15, 4)), rng.random((5, 3)), np.zeros(4)
    features = FeatureMatrix(None, 3, sparse.csr_array(table))
    for _ in range(3):
        theta = fit_policy(features, labels, theta)
    predicted = labels.sum(axis=1, keepdims=True) * features.compute_policy(theta)
    np.testing.assert_allclose(predicted.ravel() @ table, labels.ravel() @ table, atol=1e-5)


def test_optimal_expert_is_uniform_over_ties():
    expert = compute_optimal_policy(fastac.load_model("aliased-tiger"))
    np.testing.assert_array_equal(expert, [[0.5, 0.5], [0.5, 0.5], [0, 1], [1, 0]])


def test_expert_is_read_from_results_and_arrays():
    trained = fastac.train("tiger", "expert.h5", memory="state", iterations=3, seeds=2)
    np.save("expert.npy", trained.policy)
    for expert in ("expert.h5", trained, "expert.npy", trained.policy):
        run = distill("tiger", memory="state", expert=expert, seeds=2, iterations=2)
        np.testing.assert_allclose(run.expert_return, trained.final_return)
        np.testing.assert_allclose(run.policy, trained.policy)


def test_sweep_extends_only_with_same_expert():
    np.save("expert.npy", [[0.5, 0, 0.5], [0.2, 0.8, 0]])
    distill("tiger", "a.h5", expert="expert.npy", iterations=3, snapshot_every=2)
    settings = {"expert": "expert.npy", "iterations": 7, "seeds": 2, "snapshot_every": 2}
    extended, expected = distill("tiger", "a.h5", **settings), distill("tiger", jobs=2, **settings)
    for name in expected[0].datasets:
        np.testing.assert_array_equal(extended[0][name][:], expected[0][name][:], name)
    np.save("expert.npy", np.eye(3)[:2])
    with pytest.raises(fastac.InputError, match="expert"):
        distill("tiger", "a.h5", **settings)


def test_neural_resume_is_bit_identical(monkeypatch):
    monkeypatch.setattr("fastac.algorithms.neural.run._ADVANCE_SECONDS", 0)
    settings = Settings(algorithm="distill", memory="gru:8", iterations=3, eval_episodes=4)
    assert_resumes_identically(create_trainer(fastac.load_model("t-maze:2"), settings), 30, 17)


def test_commands_read_sweep_with_distillation_and_critics(cli):
    arguments = ["--algorithm", "nac,distill", "--critic", "asymmetric,symmetric", "--seeds", 2]
    cli("run", "aliased-tiger", *arguments, "--iterations", 30, "--td-steps", 2000, "-o", "a.h5")
    results = fastac.open_results("a.h5")
    assert [run.settings["critic"] for run in results] == ["asymmetric", "none", "symmetric"]
    row = fastac.compare(results).rows[1]
    assert (row.label, row.difference.baseline) == ("distill", 2)

    cli("plot", "a.h5", "-o", "a.png")
    cli("report", "a.h5", "-o", "a.html")
    cli("export", "a.h5:1", "-o", "policy.npz")
    assert fastac.analyze("aliased-tiger", "policy.npz").expected_return == pytest.approx(6.775)
    assert "these are distilled" in cli("analyze", "a.h5:1", status=1).stderr
    assert results.to_pandas().final_return.notna().all()
    Path("again.toml").write_text(results.to_toml())
    np.testing.assert_array_equal(fastac.sweep("again.toml")[1].policy, results[1].policy)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"memory": "controller:2"}, "expert gives no labels"),
        ({"memory": "controller:2", "features": "mlp:8"}, "expert gives no labels"),
        ({"sampler": "markov"}, "choose auto, exact or expected"),
        ({"critic": "symmetric"}, "critic applies to .* not to distill"),
        ({"critic_features": "additive"}, "critic_features applies to .* not to distill"),
        ({"td_steps": 100}, "td_steps applies to .* not to distill"),
        ({"expert_steps": 100}, "this run trains none"),
        ({"expert": np.eye(3)}, r"expert: the array has shape \(3, 3\), not \(2, 3\)"),
        ({"expert": "absent.h5"}, "expert: .*absent.h5"),
        ({"algorithm": "nac", "expert": np.eye(3)[:2]}, "choose algorithm='distill'"),
        ({"algorithm": "nac", "critic": "none"}, "needs algorithm='distill'"),
    ],
)
def test_invalid_setting_raises_input_error(settings, message):
    with pytest.raises(fastac.InputError, match=message):
        fastac.train("tiger", **{"algorithm": "distill"} | settings)


def test_expert_without_state_raises_input_error():
    with pytest.raises(fastac.InputError, match="train it with memory='state'"):
        distill("tiger", expert=distill("tiger", iterations=1))
