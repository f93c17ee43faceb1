from itertools import product

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import fastac
from fastac import Model, NumericalError, load_model
from fastac.exact.baselines import mdp_return, uniform_return
from fastac.exact.compiled_solver import solve_compiled_system
from fastac.exact.linear_solver import solve_discounted_system
from fastac.exact.truncation import truncate_baselines
from fastac.planning.baselines import compute_baselines


def build_cycle(size):
    return sparse.csr_array(np.roll(np.eye(size), 1, axis=1))


@pytest.mark.parametrize("size", [1, 30, 400])
@pytest.mark.parametrize("discount", [0, 0.9, 0.99999])
@pytest.mark.parametrize("form", [lambda p: p, lambda p: p.T, aslinearoperator])
def test_solve_equals_a_dense_solve(size, discount, form):
    matrix = form(load_model(f"random:{size},1,1,3").transition)
    b = np.random.default_rng(0).normal(size=size) * 1e-200
    expected = np.linalg.solve(np.eye(size) - discount * (matrix @ np.eye(size)), b)
    for guess in (None, expected * 1.1):
        assert (
            abs(solve_discounted_system(matrix, discount, b, guess) - expected).max()
            < 1e-7 * abs(expected).max()
        )


@pytest.mark.parametrize("form, discount", [(lambda p: p, 0.99999), (aslinearoperator, 0.99)])
def test_solve_on_a_chain_that_never_mixes(form, discount):
    x = solve_discounted_system(form(build_cycle(1000)), discount, np.eye(1000)[-1])
    assert x == pytest.approx(discount ** np.arange(999, -1, -1) / (1 - discount**1000), abs=1e-8)


@pytest.mark.parametrize("discount", [0.0, 0.9, 0.99999])
@pytest.mark.parametrize("is_cycle", [False, True])
def test_compiled_solve_equals_a_dense_solve(discount, is_cycle):
    matrix = build_cycle(400) if is_cycle else load_model("random:400,1,1,3").transition
    b = np.random.default_rng(0).normal(size=400)
    for form in (matrix, matrix.T):
        expected = np.linalg.solve(np.eye(400) - discount * form.toarray(), b)
        x = solve_compiled_system(form, discount, b)
        np.testing.assert_allclose(x, expected, atol=1e-9 * abs(expected).max())
    with pytest.raises(NumericalError):
        solve_compiled_system(build_cycle(400), 1.0, np.eye(400)[0])


@pytest.mark.parametrize("size", [3, 301])
@pytest.mark.parametrize("form", [lambda p: p, aslinearoperator])
def test_a_system_without_a_solution_raises(size, form):
    with pytest.raises(NumericalError):
        solve_discounted_system(form(build_cycle(size)), 1.0, np.eye(size)[0])
    with pytest.raises(NumericalError):
        solve_discounted_system(form(build_cycle(size)), 0.99, np.full(size, 1e308))


@pytest.mark.parametrize("seed", range(12))
def test_returns_against_every_deterministic_policy(seed):
    model = load_model(f"random:5,3,1,{seed}", discount=[0, 0.9, 0.99999][seed % 3])
    transition = model.transition.toarray().reshape(5, 3, 5)

    def compute_return(policy):
        system = np.eye(5) - model.discount * np.einsum("sa,sat->st", policy, transition)
        return model.start @ np.linalg.solve(system, (policy * model.reward).sum(axis=1))

    best = max(compute_return(np.eye(3)[list(choice)]) for choice in product(range(3), repeat=5))
    assert mdp_return(model) == pytest.approx(best, rel=1e-9)
    assert uniform_return(model) == pytest.approx(compute_return(np.full((5, 3), 1 / 3)), rel=1e-9)


def test_a_distant_reward_is_found():
    model = load_model("t-maze:10000", discount=0.9999)
    assert mdp_return(model) == pytest.approx(4 * 0.9999**10000, rel=1e-9)


def test_a_huge_penalty_does_not_hide_small_gains():
    maze = load_model("t-maze:300", discount=0.999)
    reward = np.where(maze.reward < 0, -1e12, maze.reward)
    parts = {key: getattr(maze, key) for key in ("start", "transition", "observation", "discount")}
    assert mdp_return(Model(reward=reward, **parts)) == pytest.approx(4 * 0.999**300, rel=1e-9)


@pytest.mark.parametrize("step_count", [1, 3, 40, 150, 10**9])
def test_truncated_baselines_of_tiger(step_count):
    """The optimum is by dynamic programming over the difference of the two hints' counts."""
    model, horizon = fastac.load_model("tiger"), min(step_count, 700)
    beliefs = 1 / (1 + (0.15 / 0.85) ** np.arange(-30.0, 31))
    hint_probability, values = 0.85 * beliefs + 0.15 * (1 - beliefs), np.zeros(61)
    for _ in range(horizon):
        listening = hint_probability * np.roll(values, -1) + (1 - hint_probability) * np.roll(
            values, 1
        )
        opening = 10 - 110 * np.minimum(beliefs, 1 - beliefs)
        values = np.maximum(-1 + 0.95 * listening, opening + 0.95 * values[30])
    baselines = truncate_baselines(model, step_count, compute_baselines(model))
    weight = (1 - 0.95**horizon) / 0.05
    assert baselines["uniform_return"] == pytest.approx(-91 / 3 * weight)
    assert baselines["trivial_return"] == pytest.approx(-weight)
    assert baselines["mdp_return"] == pytest.approx(10 * weight)
    lower, upper = baselines["optimum_lower_bound"], baselines["optimum_upper_bound"]
    assert lower - 1e-9 <= values[30] <= upper + 1e-9
    assert step_count < 150 or upper - lower < 0.11
