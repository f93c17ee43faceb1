import json
import subprocess
import sys

import numpy as np
import pytest
from support.reference_theory import Theory, create_random_problem

import fastac


def compute_rms(errors):
    return np.sqrt((errors**2).mean(axis=0))


def test_only_symmetric_error_converges_to_aliasing_gap():
    asymmetric, symmetric = fastac.evaluate("aliased-tiger", critic="asymmetric,symmetric")
    assert (np.diff(compute_rms(asymmetric.errors)) < 0).all()
    assert asymmetric.error.max() < 0.01
    assert symmetric.floor == pytest.approx(1.004543, abs=1e-6)
    assert symmetric.errors[:, -3:] == pytest.approx(1.004543, abs=0.01)
    assert symmetric.fixed_point_error.max() < 0.02
    assert (symmetric.bounds, symmetric.outside_assumptions) == ([], ["its preset is not paper"])


@pytest.mark.parametrize("seed", range(6))
def test_error_matches_definition_and_theorem_1(seed):
    keywords, memory, policy = create_random_problem(seed)
    model, critic = fastac.Model(**keywords), ["asymmetric", "symmetric"][seed % 2]
    options = {"memory": memory, "critic": critic, "bootstrap": 1 + seed % 3, "effort": 0.01}
    evaluation = fastac.evaluate(model, policy, preset="paper", td_steps=10**4, seeds=8, **options)
    analysis, theory = fastac.analyze(model, policy, **options), Theory(model, memory, policy)
    assert (compute_rms(evaluation.errors) < [bound.total for bound in evaluation.bounds]).all()
    assert evaluation.bounds[-1] == analysis.bounds[critic]

    inputs, values = analysis.critics[critic], np.zeros(theory.shape)
    values[slice(None) if inputs.hidden is None else inputs.hidden, inputs.agent_state] = (
        evaluation.values[0]
    )
    true_q = theory.q if critic == "asymmetric" else theory.average_over_belief(theory.q)
    assert evaluation.error[0] == pytest.approx(theory.compute_norm(values.ravel() - true_q))


def test_paper_rate_is_inverse_sqrt_of_step_count():
    """With 1/K the error would be 1.573908, above the bound."""
    model = fastac.Model(
        start=[1, 0],
        transition=np.eye(2)[:, None],
        observation=np.ones((2, 1)),
        reward=[[1], [0]],
        discount=0.5,
    )
    options = {"memory": "none", "preset": "paper", "radius": 2, "seeds": 1}
    evaluation = fastac.evaluate(model, td_steps=10**6, **options)
    index = evaluation.steps.tolist().index(10**4)
    assert (evaluation.errors[0, index], evaluation.bounds[index].total) == pytest.approx(
        (0.04, 0.721110), abs=1e-6
    )
    slow = fastac.evaluate(model, td_steps=10**4, td_rate=1e-4, **options)
    assert slow.error == pytest.approx(1.573908, abs=1e-6)
    assert (slow.bounds, slow.outside_assumptions) == ([], ["td_rate is not 0.01"])


@pytest.mark.parametrize("preset, radius", [("practical", 100), ("paper", 100), ("paper", 0.3)])
def test_td_with_random_features_converges_to_the_projected_fixed_point(preset, radius):
    model = fastac.load_model("random:8,2,3,0", discount=0.7)
    features = np.random.default_rng(0).random(size=(8, 4, 2, 5))
    options = {"critic_features": features, "preset": preset, "radius": radius, "seeds": 2}
    evaluation = fastac.evaluate(model, td_steps=4e6, td_rate=0.01, points=3, **options)
    assert evaluation.fixed_point_error.max() < 0.03 * evaluation.floor
    assert evaluation.error == pytest.approx(evaluation.floor, rel=0.03)
    limit = fastac.evaluate(model, sampler="expected", **options)
    assert limit.errors == pytest.approx(evaluation.floor)


def test_state_critic_error_converges_to_bias():
    policy = np.random.default_rng(0).dirichlet([0.3] * 3, 7)
    options = {"memory": "window:2", "critic": "state", "effort": 0.001}
    evaluation = fastac.evaluate("tiger", policy, seeds=2, td_steps=4e7, points=1, **options)
    bias = fastac.analyze("tiger", policy, **options).critics["state"].bias
    assert bias > 1
    assert evaluation.floor == pytest.approx(bias)
    assert evaluation.error == pytest.approx(bias, rel=0.05)


def test_results_are_independent_of_jobs_and_other_seeds():
    three = fastac.evaluate("tiger", td_steps=1e4, seeds=3, jobs=3)
    last = fastac.evaluate("tiger", td_steps=1e4, seeds=1, first_seed=2, jobs=1)
    np.testing.assert_equal(three.errors[2], last.errors[0])
    assert three.error[0] != three.error[1]


def test_file_round_trip_without_numba(tmp_path):
    path = tmp_path / "td.h5"
    options = {"critic": "symmetric,state", "preset": "paper", "td_steps": 1000, "out": path}
    evaluations = fastac.evaluate("tiger", **options)
    for stored, evaluation in zip(fastac.open_evaluation(path), evaluations, strict=True):
        np.testing.assert_equal(stored.as_plain(True), evaluation.as_plain(True))
    with pytest.raises(fastac.InputError, match="overwrite"):
        fastac.evaluate("tiger", **options)
    code = (
        "import fastac, sys; fastac.open_evaluation(sys.argv[1]); assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)
    with pytest.raises(fastac.InputError, match="evaluation results"):
        fastac.analyze(path)


def test_command(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ("evaluate", "aliased-tiger", "--critic", "symmetric", "--td-steps", "1e4")
    text = cli(*command, "--preset", "paper").stdout
    assert all(part in text for part in ("73.14", "is 1.0045", "guarantees nothing"))
    [path] = tmp_path.glob("aliased-tiger-*.h5")
    printed = json.loads(cli(*command, "--preset", "paper", "--json", "-o", "again.h5").stdout)
    assert printed["error"] == fastac.open_evaluation(path).error.tolist()
    assert "does not exist" in cli(*command, "-o", "absent/td.h5", status=1).stderr


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_info_prints_stored_evaluation(cli, tmp_path, flags):
    arguments = ["aliased-tiger", "--critic", "asymmetric,symmetric", "--preset", "paper", *flags]
    first = cli("evaluate", *arguments, "--td-steps", 100, "-o", tmp_path / "td.h5").stdout
    second = cli("info", tmp_path / "td.h5", *flags).stdout
    assert json.loads(second) == json.loads(first) if flags else second == first
