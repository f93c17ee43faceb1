"""The `belief:n` memory and its clustering."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import fastac
from fastac.memory.clustering import run_kmeans
from fastac.product_mdp import build_product_mdp


def compute_best_return(mdp, iteration_count=300):
    """Natural policy gradient with exact, dense values."""
    kernel = (mdp.transition @ mdp.emission).toarray()[mdp.afterstate]
    agent_state_indicator = np.eye(mdp.agent_state_count)[mdp.agent_state]
    logits = np.zeros((mdp.agent_state_count, mdp.action_count))
    for _ in range(iteration_count):
        policy = np.exp(logits - logits.max(axis=1, keepdims=True))
        policy = agent_state_indicator @ (policy / policy.sum(axis=1, keepdims=True))
        system = np.eye(mdp.pair_count) - mdp.discount * np.einsum("pa,paq->pq", policy, kernel)
        values = np.linalg.solve(system, (policy * mdp.reward).sum(axis=1))
        weight = agent_state_indicator.T * (np.linalg.solve(system.T, mdp.start) + 1e-12)
        q = mdp.reward + mdp.discount * kernel @ values
        logits += weight @ q / (weight.sum(axis=1, keepdims=True) + 1e-300) * 10 / mdp.reward_span
    return mdp.start @ values


def test_five_beliefs_solve_the_tiger():
    for memory in ("belief:5", "belief:64"):
        mdp = build_product_mdp(fastac.load_model("tiger"), memory)
        assert compute_best_return(mdp) == pytest.approx(19.371368, abs=1e-3)


@pytest.mark.parametrize("first", [False, True])
def test_enough_beliefs_follow_bayes_rule(first):
    model = fastac.load_model("cheese", first_observation=first)
    mdp = build_product_mdp(model, "belief:64")
    transition = model.transition.toarray().reshape(model.states, model.actions, -1)
    observation_matrix = model.observation.toarray().reshape(model.actions, model.states, -1)
    memory, rng = mdp.memory, np.random.default_rng(0)
    for _ in range(30):
        carry, belief, likelihood = (
            memory.first_carry,
            model.start,
            observation_matrix[0] if first else None,
        )
        for _ in range(5):
            observation = model.observations
            if likelihood is not None:
                observation = rng.choice(model.observations, p=belief @ likelihood)
                belief = belief * likelihood[:, observation] / (belief @ likelihood[:, observation])
            z = memory.update(np.array([carry]), np.array([observation]))[1].item()
            for term in memory.names[z].split()[1:]:
                name, value = term.split("=")
                assert belief[model.state_names.index(name)] == pytest.approx(
                    float(value), abs=1e-3
                )
            action = rng.integers(model.actions)
            carry, belief = memory.carries[z, action], belief @ transition[:, action]
            likelihood = observation_matrix[action]


@pytest.mark.parametrize("max_beliefs", [1, 2, 7])
@pytest.mark.parametrize("name", ["heaven-hell", "aliased-tiger", "random:30,3,9", "random:1,1,1"])
def test_small_memory_has_update_for_every_observation(name, max_beliefs):
    mdp = build_product_mdp(fastac.load_model(name), f"belief:{max_beliefs}")
    assert mdp.agent_state_count == len(set(mdp.memory.names)) <= max_beliefs
    np.testing.assert_allclose(mdp.emission.sum(axis=1), 1)


def test_the_beliefs_depend_on_the_model_alone():
    script = "import fastac; print(fastac.agent_states('random:40,3,5', 'belief:24'))"
    for number in "12":
        environment = os.environ | {"OPENBLAS_NUM_THREADS": number, "PYTHONHASHSEED": number}
        output = subprocess.check_output([sys.executable, "-c", script], text=True, env=environment)
        assert output == f"{fastac.agent_states('random:40,3,5', 'belief:24')}\n"


def test_clusters_are_the_weighted_means_of_separate_groups():
    rng = np.random.default_rng(0)
    group = np.arange(90) % 3
    points, weights = 10 * np.eye(3)[group] + rng.random((90, 3)), rng.random(90) + 3 - group
    centers = run_kmeans(sparse.csr_array(points), weights, 3, rng) @ points
    expected = [np.average(points[group == g], 0, weights[group == g]) for g in range(3)]
    np.testing.assert_allclose(centers, expected)


def test_beliefs_preserve_observed_position_in_tag(corpus):
    """A clustering that merges beliefs across observations performs worse than window:1."""
    memory = build_product_mdp(fastac.load_model(corpus / "files/tag.pomdp"), "belief:64").memory
    _, observation, successor = memory.updates[memory.updates[:, 1] < 30].T
    counts = np.zeros((64, 30))
    np.add.at(counts, (successor, observation), 1)
    assert counts.max(axis=1).sum() > 0.9 * counts.sum()
