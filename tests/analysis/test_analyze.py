"""`analyze` on degenerate models, stored runs and invalid input, and its command."""

import json
import math

import numpy as np
import pytest
from support.reference_theory import Theory, create_random_problem

import fastac
from fastac.analysis import replay
from fastac.analysis.result_types import convert_to_plain
from fastac.exact import linear_solver as linear_solver
from fastac.exact.bounds import compute_concentrability
from fastac.exact.policy_evaluation import PolicyEvaluation
from fastac.product_mdp import build_product_mdp

BEST = np.array([[0.5, 0.5], [0, 1], [1, 0]])


def iterate_numbers(plain):
    if isinstance(plain, dict | list):
        for part in plain.values() if isinstance(plain, dict) else plain:
            yield from iterate_numbers(part)
    elif isinstance(plain, float | np.ndarray):
        yield from np.ravel(plain)


@pytest.fixture(scope="module")
def results_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "paper.h5"
    steps = {"iterations": 6, "td_steps": 500, "npg_steps": 500, "snapshot_every": 1}
    critics = "asymmetric,symmetric"
    fastac.train("aliased-tiger", critic=critics, preset="paper", seeds=2, out=path, **steps)
    return str(path)


@pytest.mark.parametrize("discount", [0, 0.999, 0.99999])
@pytest.mark.parametrize("constant", [False, True])
def test_deterministic_policies_and_unreachable_states_at_any_discount(discount, constant):
    keywords, memory, policy = create_random_problem(5)
    keywords["start"] = np.eye(len(keywords["start"]))[0]
    keywords["transition"][..., 0] += keywords["transition"][..., -1]
    keywords["transition"][..., -1] = 0
    if constant:
        keywords["reward"][:] = 3
    model = fastac.Model(**keywords | {"discount": discount})
    policy = np.eye(model.actions)[policy.argmax(axis=1)]
    analysis, theory = (
        fastac.analyze(model, policy, memory=memory, effort=0.01),
        Theory(model, memory, policy),
    )

    assert np.isfinite(list(iterate_numbers(convert_to_plain(analysis, tables=True)))).all()
    assert analysis.expected_return == pytest.approx(theory.J, rel=1e-9)
    gap = theory.compute_norm(
        theory.solve_fixed_point(theory.build_one_hot("symmetric"), 1)
        - theory.average_over_belief(theory.q)
    )
    assert analysis.aliasing_gap == pytest.approx(gap, rel=1e-4, abs=analysis.rounding)
    assert analysis.aliasing_gap <= analysis.eps_alias + analysis.rounding
    if constant or not discount:
        assert analysis.diagnosis.confusions == analysis.diagnosis.misrankings == []


def test_monte_carlo_alias_term_samples_rare_agent_state(monkeypatch):
    """Only the first step is aliased, and it has a ten-thousandth of the visitation."""
    model = fastac.Model(
        start=[0.5, 0.5, 0, 0, 0],
        transition=np.eye(5)[[2, 3, 2, 4, 4], None],
        observation=np.eye(2)[[0, 0, 0, 0, 1]],
        reward=np.eye(5)[:, [2]],
        discount=0.9999,
    )
    exact = fastac.analyze(model)
    monkeypatch.setattr("fastac.exact.belief_terms._TREE_BUDGET", 0)
    simulated = fastac.analyze(model, effort=0.1).alias
    assert simulated.method == "monte-carlo" != exact.alias.method
    assert simulated.value == pytest.approx(exact.eps_alias, abs=4 * simulated.standard_error)
    assert simulated.standard_error < 0.2 * simulated.value


def test_unconverged_solver_raises_numerical_error(monkeypatch):
    monkeypatch.setattr(linear_solver, "_MAX_RESTARTS", 1)
    with pytest.raises(fastac.NumericalError, match="did not converge"):
        fastac.analyze("t-maze:2000", discount=0.9999)


def test_lemma_1_holds_on_corpus(corpus):
    for name in ("bulkhead.a", "line4-2goals", "aloha.10", "tag", "hallway"):
        analysis = fastac.analyze(corpus / "files" / f"{name}.pomdp", effort=0.01)
        assert 0 < analysis.aliasing_gap < analysis.eps_alias
        assert 0 < sum(confusion.share for confusion in analysis.diagnosis.confusions) < 1.1


def test_trained_policy_supplies_memory_and_discount(tmp_path):
    path = tmp_path / "run.h5"
    options = {"memory": "controller:2", "discount": 0.8, "iterations": 20, "td_steps": 1000}
    run = fastac.train("tiger", seeds=2, npg_steps=1000, out=path, **options)
    exported = tmp_path / "policy.npz"
    fastac.export_policy(run, exported, seed=1)
    for policy, seed in [(path, 1), (f"{path}:0", 1), (run, 1), (exported, None)]:
        analysis = fastac.analyze("tiger", policy, policy_seed=seed, effort=0.001)
        assert analysis.expected_return == pytest.approx(run.final_return[1])
        assert (analysis.memory, analysis.discount) == ("controller:2", 0.8)
    assert fastac.evaluate("tiger", path, td_steps=100).settings["memory"] == "controller:2"
    with pytest.raises(fastac.InputError, match="action names"):
        fastac.analyze("cheese", path)
    with pytest.raises(fastac.InputError, match="does not fit this memory"):
        fastac.analyze("tiger", path, memory="window:1")


def test_theorem_2_uses_all_policies_of_run(results_path):
    model = fastac.load_model("aliased-tiger")
    memory = np.broadcast_to(np.eye(3), (3, 3, 3, 3))
    best = Theory(model, memory, BEST)
    for analysis, run in zip(
        fastac.analyze(results_path, policy_seed=1, best=BEST),
        fastac.open_results(results_path),
        strict=True,
    ):
        assert (analysis.reproduced, analysis.partial, analysis.outside_assumptions) == (
            True,
            False,
            [],
        )
        policies = run.policy_snapshots[1, :6]
        theories = [Theory(model, memory, policy) for policy in policies]
        ratio = max((best.w[best.w > 0] / theory.w[best.w > 0]).max() for theory in theories)
        totals = [
            fastac.analyze(model, policy, td_steps=500, radius=run.settings["radius"])
            .bounds[analysis.critic]
            .total
            for policy in policies
        ]
        bound = analysis.bound
        assert bound.concentrability == pytest.approx(ratio)
        assert bound.left_side == pytest.approx(
            0.1 * (best.J - max(theory.J for theory in theories))
        )
        assert bound.eps_critic == pytest.approx(2 * ratio * 6**0.5 * np.mean(totals))
        assert bound.vacuous
        assert (bound.eps_inf > 4) == (analysis.critic == "symmetric")


def test_long_run_is_analyzed_partially(results_path, monkeypatch):
    analysis = fastac.analyze(f"{results_path}:0", policies=3)
    assert (analysis.partial, analysis.analysed_iterations.tolist()) == (True, [0, 2, 5])
    assert analysis.best_return == pytest.approx(6.775)
    monkeypatch.setattr(replay, "_REPLAY_SECONDS", 0)
    assert fastac.analyze(f"{results_path}:0", best=BEST).last_iteration == 0
    assert not fastac.analyze(f"{results_path}:0", best=BEST, policies="all").partial


@pytest.mark.parametrize(
    "settings, reason",
    [
        ({"preset": "practical"}, "preset"),
        ({"policy_rate": 3}, "policy_rate is not 0.5"),
        ({"sampler": "markov"}, "markov"),
        ({"sampler": "expected"}, "expected"),
        ({"entropy": 0.1, "features": "additive"}, "entropy"),
        ({"memory": "controller:2"}, "uniform policy"),
        ({"critic": "informed", "information": np.array([[0.5, 0.5], [1, 0]] * 2)}, "informed"),
    ],
)
def test_violated_assumption_is_reported(settings, reason, monkeypatch):
    monkeypatch.setattr(replay, "_ASCENT_SECONDS", 0)
    steps = {"preset": "paper", "iterations": 4, "td_steps": 100, "npg_steps": 100, "seeds": 1}
    analysis = fastac.analyze(fastac.train("aliased-tiger", **steps | settings))
    [violation] = analysis.outside_assumptions
    assert reason in violation
    assert analysis.reproduced
    assert analysis.bound.left_side >= 0


def test_concentrability_is_infinite_without_support():
    mdp = build_product_mdp(fastac.load_model("aliased-tiger"), "window:1")
    entering = PolicyEvaluation(mdp, np.array([[0.0, 1]] * 3))
    assert compute_concentrability(PolicyEvaluation(mdp, BEST), entering) == math.inf


def test_custom_features_apply_to_compatible_critics():
    features = np.random.default_rng(0).normal(size=(2, 3, 3, 4))
    assert list(fastac.analyze("tiger", critic_features=features).critics) == ["asymmetric"]
    with pytest.raises(fastac.InputError, match="does not see"):
        fastac.analyze("tiger", critic_features=features, critic="symmetric")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"policy": np.ones((2, 2)) / 2}, r"shape \(2, 2\), not \(3, 2\)"),
        ({"policy": np.ones((3, 2))}, "'Dark' sums to 2"),
        ({"policy": np.full((3, 2), np.nan)}, "not a probability"),
        ({"policy": np.ones((2, 3, 2)) / 2}, "stack of 2"),
        ({"policy": "absent.npy"}, "cannot read"),
        ({"policy_seed": 1}, "policy_seed=1"),
        ({"bootstap": 2}, "did you mean 'bootstrap'"),
        ({"bootstrap": 0}, "bootstrap"),
        ({"critic": "informed"}, "information"),
        ({"iterations": 5}, "iterations does not apply"),
    ],
)
@pytest.mark.parametrize("function", ["analyze", "evaluate"])
def test_invalid_option_raises_input_error(function, options, message):
    with pytest.raises(fastac.InputError, match=message):
        getattr(fastac, function)("aliased-tiger", **options)


def test_command_on_a_model(cli):
    analysis = json.loads(cli("analyze", "aliased-tiger", "--json", "--values").stdout)
    assert (
        analysis["bounds"]["symmetric"]["eps_alias"]
        == analysis["eps_alias"]
        == pytest.approx(24.792149)
    )
    assert analysis["symmetric_q"][1] == pytest.approx([2.285266, 9])
    assert "symmetric_q" not in json.loads(cli("analyze", "aliased-tiger", "--json").stdout)
    text = " ".join(cli("analyze", "aliased-tiger", "--values").stdout.split())
    for part in ("Treasure (0.5, 10), Tiger (0.5, 0)", "Enter Swap 5.0784", "guarantees nothing"):
        assert part in text
    table = cli("analyze", "aliased-tiger", "--memory", "window:1,state", "--bootstrap", "1,3")
    rows = [line.split() for line in table.stdout.splitlines()[4:8]]
    assert [row[4] for row in rows] == ["1.0045", "0.81421", "0", "0"]
    table = cli("analyze", "distractor:3", "--critic", "informed", "--information", "place,noise")
    assert [line.split()[2] for line in table.stdout.splitlines()[-2:]] == ["0", "1.0045"]


def test_command_on_results(cli, results_path):
    text = " ".join(cli("analyze", f"{results_path}:1", "--policies", "2").stdout.split())
    for part in ("Partial: 2 of", "not proven optimal", "guarantees nothing", "eps_inf 4.2"):
        assert part in text
    hint = "--policy FILE:CONFIG"
    assert hint in text
    assert hint in cli("analyze", results_path, "--policy", f"{results_path}:1", status=1).stderr
    assert (
        "does not apply to results"
        in cli("analyze", results_path, "--memory", "none", status=1).stderr
    )
    assert "has no seed 7" in cli("analyze", results_path, "--policy-seed", 7, status=1).stderr
    assert (
        "Choose one" in cli("analyze", "aliased-tiger", "--policy", results_path, status=1).stderr
    )


@pytest.mark.parametrize("function", ["analyze", "evaluate"])
def test_simulator_raises_input_error(function):
    with pytest.raises(fastac.InputError, match="needs the tables of a finite model"):
        getattr(fastac, function)("hidden-cartpole")


def test_failed_configuration_is_skipped(caplog):
    with pytest.raises(fastac.NumericalError) as failure:
        fastac.train("aliased-tiger", td_rate=[1e300, 0.1], iterations=2, seeds=1)
    assert fastac.analyze(failure.value.results).config == 1
    assert "no finished run: configuration 0" in caplog.text
