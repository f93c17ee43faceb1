"""The bounds enclose the optimum at every moment, and the policy attains the lower one."""

import json

import numpy as np
import pytest
from support.pomdp_reference import (
    bracket_optimal_return,
    compute_policy_return,
    create_random_model,
)

import fastac
from fastac.exact.baselines import mdp_return, uniform_return
from fastac.planning.anytime import AnytimeRun


@pytest.fixture(params=["corner nodes", "constant corners"])
def corner_mode(request, monkeypatch):
    """Also use the representation of the upper bound that large models get."""
    if request.param == "constant corners":
        monkeypatch.setattr("fastac.planning.allocation.MAX_CORNER_NODES", 0)


def assert_policy_within_bounds(solution):
    model = solution.model
    tolerance = 1e-11 * abs(model.reward).max() / (1 - model.discount)
    expected_return = compute_policy_return(model, solution.policy)
    assert solution.lower_bound - tolerance <= expected_return <= solution.upper_bound + tolerance


@pytest.mark.parametrize("seed", range(8))
def test_bounds_enclose_exhaustive_search(seed, corner_mode):
    model = create_random_model(seed, 0.25, first_observation=seed % 2)
    expected_low, expected_high = bracket_optimal_return(model, depth=9)
    precision = 1e-6 * np.ptp(model.reward)

    solution = fastac.solve_pomdp(model, timeout=None, precision=precision)

    assert solution.stop_reason == "precision"
    assert solution.upper_bound - solution.lower_bound <= precision
    assert (solution.history.lower_bound <= expected_high).all()
    assert (solution.history.upper_bound >= expected_low).all()
    assert_policy_within_bounds(solution)


@pytest.mark.parametrize("discount", [0.9, 0.99, 0.9999])
@pytest.mark.parametrize("seed", range(4))
def test_early_bounds_enclose_later_policy(seed, discount, corner_mode):
    model = create_random_model(seed, discount, (6, 5, 3), 0.7, first_observation=seed % 2)

    solutions = [fastac.solve_pomdp(model, None, 0, backups) for backups in (0, 7, 60, 400)]

    best_return = compute_policy_return(model, solutions[-1].policy)
    for solution in solutions:
        assert_policy_within_bounds(solution)
        assert solution.upper_bound >= best_return - 1e-10 * abs(best_return)
        assert (np.diff(solution.history.lower_bound) >= 0).all()
        assert (np.diff(solution.history.upper_bound) <= 0).all()


@pytest.mark.parametrize("poll_count", [0, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89])
def test_bounds_are_valid_after_interrupt_at_any_poll(poll_count):
    model, polls = create_random_model(3, 0.99, (8, 3, 3), 0.5), iter(range(poll_count))
    reference = fastac.solve_pomdp(model, None, max_backups=300)

    run = AnytimeRun(model, precision=0, is_interrupted=lambda: next(polls, None) is None)
    solution = run.solve()

    assert solution.stop_reason == "interrupt"
    assert solution.upper_bound >= reference.lower_bound
    assert_policy_within_bounds(solution)


def test_tiger_has_published_value(corner_mode):
    solution = fastac.solve_pomdp("tiger", None, precision=1e-4)

    assert solution.lower_bound == pytest.approx(19.3714, abs=2e-4)
    assert solution.upper_bound == pytest.approx(19.3714, abs=2e-4)


@pytest.mark.parametrize("discount", [0, 0.5, 0.99999])
def test_fully_observed_model_has_mdp_value(discount):
    base = create_random_model(1, discount, (7, 3, 2))
    model = fastac.Model(
        start=base.start,
        transition=base.transition,
        observation=np.eye(7),
        first_observation=np.eye(7),
        reward=base.reward,
        discount=discount,
    )

    solution = fastac.solve_pomdp(model, None)

    precision = 1e-4 * (mdp_return(model) - uniform_return(model))
    assert solution.stop_reason == "precision"
    assert solution.lower_bound == pytest.approx(mdp_return(model), abs=precision)
    assert solution.upper_bound == pytest.approx(mdp_return(model), abs=precision)


@pytest.mark.parametrize("reward", [0.0, -3.0, 1e-200, 1e200])
def test_constant_reward_is_solved_at_once(reward):
    base = create_random_model(0, 0.9, (3, 1, 1))
    model = fastac.Model(
        start=base.start,
        transition=base.transition,
        observation=base.observation,
        reward=np.full((3, 1), reward),
        discount=0.9,
    )

    solution = fastac.solve_pomdp(model, None)

    assert solution.stop_reason == "precision"
    assert solution.lower_bound <= 10 * reward <= solution.upper_bound
    assert solution.lower_bound == pytest.approx(10 * reward, rel=1e-9, abs=0)


def test_unreachable_precision_terminates():
    solution = fastac.solve_pomdp("tiger", None, precision=0)

    assert solution.stop_reason in ("precision", "stalled")
    assert solution.upper_bound - solution.lower_bound < 1e-8


@pytest.mark.parametrize("memory_bytes", [0, 3_000, 200_000])
def test_full_memory_stops_with_valid_bounds(memory_bytes, corner_mode):
    model = create_random_model(5, 0.95, (12, 3, 4), 0.2)

    solution = AnytimeRun(model, precision=0, memory_bytes=memory_bytes).solve()

    assert solution.stop_reason == "memory"
    assert solution.upper_bound >= fastac.solve_pomdp(model, None, max_backups=200).lower_bound
    assert_policy_within_bounds(solution)


def test_result_is_independent_of_thread_count():
    solutions = [fastac.solve_pomdp("rocksample:4,4", None, 0, 3000, jobs) for jobs in (1, 3)]

    for name in ("backups", "lower_bound", "upper_bound"):
        np.testing.assert_array_equal(solutions[0].history[name], solutions[1].history[name])
    np.testing.assert_array_equal(solutions[0].controller.links, solutions[1].controller.links)
    assert solutions[0].belief_count > 64
    assert solutions[0].backups <= 3000


def test_intervals_overlap_those_of_sarsop(corpus):
    for name, expected in json.loads((corpus / "optimal.json").read_text())["files"].items():
        model = fastac.load_model(corpus / "files" / name, discount=expected["discount"])

        solution = AnytimeRun(model, max_work=3e7).solve()

        tolerance = 1e-5 * abs(expected["upper_bound"])  # they have six digits
        assert solution.lower_bound <= expected["upper_bound"] + tolerance, name
        assert solution.upper_bound >= expected["lower_bound"] - tolerance, name
