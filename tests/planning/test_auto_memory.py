"""`memory="auto"`, and runs that start from a solved policy."""

import itertools

import numpy as np
import pytest
from support.pomdp_reference import create_random_model

import fastac
from fastac.exact.baselines import compute_trivial_return
from fastac.exact.policy_evaluation import compute_exact_values
from fastac.planning import auto_memory
from fastac.product_mdp import build_product_mdp

TIGER_OPTIMUM = 19.3714
SHORT_RUN = {"iterations": 2, "td_steps": 100, "npg_steps": 100, "seeds": 1}


@pytest.fixture(autouse=True)
def small_solver_budget(monkeypatch):
    monkeypatch.setattr(auto_memory, "_BASE_WORK", 5e7)
    monkeypatch.setattr(auto_memory, "_MIN_EXPLORATION_WORK", 2e7)


@pytest.mark.parametrize("model", ["tiger", "heaven-hell"])
def test_training_from_uniform_policy_reaches_optimum(model):
    configuration = fastac.train(model, memory="auto", iterations=400, seeds=1).one()

    attributes = configuration.attributes
    gain = attributes["optimum_upper_bound"] - attributes["trivial_return"]
    assert configuration.expected_return[0, 0] == pytest.approx(attributes["uniform_return"])
    assert configuration.final_return[0] >= attributes["optimum_upper_bound"] - 0.05 * gain
    assert len(configuration.agent_state) < 40


@pytest.mark.parametrize("seed", range(4))
def test_memory_of_random_model_is_deterministic_and_sufficient(seed):
    model = create_random_model(seed, 0.9, (6, 3, 3), 0.7, first_observation=seed % 2)

    first, second = (auto_memory.build_auto_memory(model) for _ in range(2))
    results = fastac.train(model, memory=first, iterations=400, seeds=1)

    np.testing.assert_array_equal(first.updates, second.updates)
    np.testing.assert_array_equal(first.carries, second.carries)
    assert (first.probability == 1).all()
    solution, trivial = fastac.solve_pomdp(model, None, None, 1000), compute_trivial_return(model)
    tolerance = 0.05 * (solution.lower_bound - trivial) + 1e-3 * abs(model.reward).max()
    assert results.one().final_return[0] >= solution.lower_bound - tolerance


def test_model_without_rewards_gets_an_update_for_every_history():
    base = create_random_model(0, 0.0, (5, 2, 4), 0.8)
    arrays = {name: getattr(base, name) for name in ("start", "transition", "observation")}
    model = fastac.Model(**arrays, reward=np.zeros((5, 2)), discount=0)

    mdp = build_product_mdp(model, auto_memory.build_auto_memory(model))

    np.testing.assert_allclose(mdp.emission.sum(axis=1), 1)


def test_vector_ranking_matches_naive_greedy_selection():
    values = np.random.default_rng(0).normal(size=(30, 12))

    savings = auto_memory.rank_vectors(values, min_saving=0)

    chosen = [values.sum(axis=0).argmax()]
    totals = [values[:, chosen].sum()]
    for _ in range(5):
        candidates = [values[:, [*chosen, column]].max(axis=1).sum() for column in range(12)]
        chosen.append(np.argmax(candidates))
        totals.append(max(candidates))
    np.testing.assert_allclose(savings[chosen], [np.inf, *np.diff(totals)])


def test_memory_counts_steps_without_observations():
    """A machine wears out unseen. Vectors for successive ages are close, and merge into a loop."""
    ages = np.arange(12)
    transition = np.zeros((12, 2, 12))
    np.add.at(transition, (ages, 0, ages), 0.9)
    np.add.at(transition, (ages, 0, np.minimum(ages + 1, 11)), 0.1)
    transition[:, 1, 0] = 1
    reward = np.stack([1 - (ages / 11) ** 2, np.full(12, -3.0)], axis=1)
    model = fastac.Model(
        start=np.eye(12)[0],
        transition=transition,
        observation=np.ones((12, 1)),
        reward=reward,
        discount=0.99,
    )

    mdp = build_product_mdp(model, auto_memory.build_auto_memory(model))

    # Replacing is optimal after a fixed number of steps, so try each agent state as the trigger.
    policies = np.eye(2)[np.eye(mdp.agent_state_count, dtype=int)]
    best = max(compute_exact_values(mdp, policy).expected_return for policy in policies)
    solution, trivial = fastac.solve_pomdp(model, None), compute_trivial_return(model)
    assert best >= solution.lower_bound - 0.02 * (solution.lower_bound - trivial)


def test_sweep_builds_memory_once_and_resumes_with_stored_table(monkeypatch, tmp_path):
    build, calls, path = auto_memory.build_auto_memory, itertools.count(), tmp_path / "auto.h5"
    monkeypatch.setattr(
        auto_memory, "build_auto_memory", lambda model, _: (next(calls), build(model))[1]
    )
    options = SHORT_RUN | {"memory": "auto", "critic": ["asymmetric", "symmetric", "state"]}

    fastac.train("tiger", path, **options)
    results = fastac.train("tiger", path, **options | {"seeds": 2})

    assert next(calls) == 1
    assert [row.settings["memory"] for row in results] == ["auto"] * 3
    assert all(row.finished.tolist() == [True, True] for row in results)
    assert results[0].agent_state.tolist() == fastac.agent_states("tiger", "auto")


def test_analyze_accepts_auto_memory_and_solved_policy():
    policy = fastac.solve_pomdp("tiger", None, precision=1e-4).policy

    uniform = fastac.analyze("tiger", memory="auto", effort=0.001)
    solved = fastac.analyze("tiger", policy=policy, effort=0.001)

    assert (uniform.memory, solved.memory) == ("auto", "solver")
    assert solved.expected_return == pytest.approx(TIGER_OPTIMUM, abs=2e-4)


@pytest.mark.parametrize(("memory", "tolerance"), [(None, 2e-4), ("auto", 1.0), ("file", 2e-4)])
def test_run_starts_from_solved_policy(tmp_path, memory, tolerance):
    path = tmp_path / "solved.npz"
    fastac.solve_pomdp("tiger", None, precision=1e-4, out=path)
    memory = path if memory == "file" else memory

    results = fastac.train("tiger", initial_policy=path, memory=memory, **SHORT_RUN)

    assert results.one().expected_return[0, 0] == pytest.approx(TIGER_OPTIMUM, abs=tolerance)


def test_solved_policy_of_another_model_is_refused():
    policy = fastac.solve_pomdp("tiger", None).policy

    with pytest.raises(fastac.InputError, match="does not fit heaven-hell"):
        fastac.train("heaven-hell", initial_policy=policy, **SHORT_RUN)


def test_simulator_is_refused():
    with pytest.raises(fastac.InputError, match="memory"):
        fastac.train("hidden-cartpole", memory="auto", **SHORT_RUN)


def test_memory_that_cannot_represent_the_solved_policy_is_reported(monkeypatch, caplog):
    model = fastac.load_model("tiger")
    auto_memory.build_auto_memory(model)
    assert "too small" not in caplog.text
    monkeypatch.setattr(auto_memory, "_MAX_AGENT_STATES", 0)
    auto_memory.build_auto_memory(model)
    assert "too small for tiger" in caplog.text


def test_memory_shrinks_until_its_chain_fits_the_limit(monkeypatch):
    model = fastac.load_model("tiger")
    full_size = len(auto_memory.build_auto_memory(model).carries)
    monkeypatch.setattr(auto_memory, "MAX_CHAIN_ENTRIES", 60)
    assert 2 < len(auto_memory.build_auto_memory(model).carries) < full_size
    monkeypatch.setattr(auto_memory, "MAX_CHAIN_ENTRIES", 0)
    assert len(auto_memory.build_auto_memory(model).carries) == 2  # one for each block
