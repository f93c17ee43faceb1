"""The solver's data structures, against dense computations."""

import numpy as np
import pytest
from support.pomdp_reference import compute_joint_probabilities, create_random_model

import fastac
from fastac.planning.alpha_vectors import prune_alphas
from fastac.planning.anytime import AnytimeRun
from fastac.planning.block_model import build_planning_problem
from fastac.planning.fixed_point import bound_fixed_point


def get_belief(runner, node_index):
    graph, belief = runner.graph, np.zeros(runner.tables.state_count)
    span = slice(graph.nodes["start"][node_index], graph.nodes["end"][node_index])
    belief[graph.belief_states[span]] = graph.belief_probabilities[span]
    return belief


def get_vector(runner, alpha_index):
    alpha, vector = runner.alpha_set.alphas[alpha_index], np.zeros(runner.tables.state_count)
    block = runner.alpha_set.blocks[alpha["block"]]
    values = runner.alpha_set.values[alpha["offset"] :][: block["size"]]
    vector[block["start"] :][: block["size"]] = values
    return vector


@pytest.fixture(scope="module")
def runner():
    model = create_random_model(2, 0.95, (9, 3, 3), 0.5, first_observation=True)
    run = AnytimeRun(model, precision=0, max_backups=1500)
    run.solve()
    return run.solver.runner


def test_edge_weights_reproduce_bayes_rule(runner):
    graph, states = runner.graph, runner.problem.original_states
    joint = compute_joint_probabilities(runner.problem.model)[:, :, states][..., states]
    beliefs = np.array([get_belief(runner, index) for index in range(len(runner.nodes))])
    for row_index in np.flatnonzero(runner.rows["edge_end"]):
        (node_index, action), row = divmod(row_index, 3), runner.rows[row_index]
        actual = np.zeros((3, len(states)))
        for edge in graph.edges[row["edge_start"] : row["edge_end"]]:
            span = slice(edge["start"], edge["end"])
            assert (graph.weights[span] > 0).all()
            combination = graph.weights[span] @ beliefs[graph.weight_nodes[span]]
            observation = runner.tables.outcomes["observation"][edge["outcome"]]
            actual[observation] = edge["probability"] * combination
        np.testing.assert_allclose(actual, beliefs[node_index] @ joint[action], atol=1e-14)
    assert graph.edges["point_count"][: graph.counters["edges"]].max() > 2


def test_nodes_select_best_vector_after_pruning(runner):
    prune_alphas(runner)

    alphas = runner.alpha_set.alphas[: runner.graph.counters["alphas"]]
    kept = np.flatnonzero(alphas["offset"] >= 0)
    vectors = np.array([get_vector(runner, index) for index in kept])
    assert len(kept) > 32  # more than one tile
    for index, node in enumerate(runner.nodes):
        values = (vectors @ get_belief(runner, index))[alphas["block"][kept] == node["block"]]
        assert node["lower"] == pytest.approx(values.max(), abs=1e-6)
        expected = get_vector(runner, node["alpha"]) @ get_belief(runner, index)
        assert node["lower"] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("action_count", [2, 7, 11])
def test_initial_upper_bound_is_fast_informed_bound(action_count):
    model = create_random_model(action_count, 0.9, (6, action_count, 3), first_observation=True)
    joint, expected = compute_joint_probabilities(model), np.zeros((6, action_count))
    for _ in range(400):
        expected = model.reward + 0.9 * (joint @ expected).max(axis=3).sum(axis=1).T

    runner = AnytimeRun(model).solver.runner

    q = runner.graph.corner_q.reshape(runner.tables.state_count, -1)[:, :action_count]
    excess = q - expected[runner.problem.original_states] / runner.problem.reward_scale
    assert -1e-12 <= excess.min() <= excess.max() <= 1e-5


@pytest.mark.parametrize("seed", range(10))
def test_successors_stay_in_one_block(seed):
    model = create_random_model(seed, 0.9, (12, 2, 6), 0.95, first_observation=True)

    problem = build_planning_problem(model)

    blocks = np.full(model.states, -1)
    blocks[problem.original_states] = problem.tables.state_blocks
    joint = compute_joint_probabilities(model)
    for block in range(blocks.max() + 1):
        for is_reached in joint[:, :, blocks == block].any(axis=2).reshape(-1, model.states):
            assert len(set(blocks[is_reached])) <= 1
            assert (blocks[is_reached] >= 0).all()


def test_known_position_splits_rocksample_into_blocks():
    problem = build_planning_problem(fastac.load_model("rocksample:4,4"))

    assert np.diff(problem.block_indptr).max() == 2**4


def test_unfinished_partition_falls_back_to_one_block(monkeypatch):
    monkeypatch.setattr("fastac.planning.block_model._MAX_VISITS_PER_STATE", 0)

    solution = fastac.solve_pomdp("tiger", None, precision=1e-3)

    assert len(build_planning_problem(solution.model).block_indptr) == 2
    assert solution.lower_bound == pytest.approx(19.3714, abs=2e-3)


@pytest.mark.parametrize("is_upper", [False, True])
@pytest.mark.parametrize("iteration_count", [1, 3, 200])
def test_fixed_point_bound_is_valid_at_any_iteration(is_upper, iteration_count):
    rng, sign, iterations = np.random.default_rng(0), 2 * is_upper - 1, iter(range(iteration_count))
    chain, rewards = rng.dirichlet(np.full(30, 0.1), 30), rng.normal(size=30)
    expected = np.linalg.solve(np.eye(30) - 0.999 * chain, rewards)

    def apply_operator(values):
        values[:] = rewards + 0.999 * chain @ values

    bound = bound_fixed_point(
        apply_operator,
        0.999,
        rng.normal(size=30),
        np.full(30, sign * 1e6),
        is_upper=is_upper,
        tolerance=1e-6,
        should_stop=lambda: next(iterations, None) is None,
    )

    excess = sign * (bound - expected)
    assert excess.min() >= -1e-9
    assert excess.max() < (1e-5 if iteration_count == 200 else 1e5)
