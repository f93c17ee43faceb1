import shutil
from importlib.util import find_spec

import numpy as np
import pytest

import fastac
from fastac.exact.policy_evaluation import compute_exact_values
from fastac_bench.baselines.c_driver import CBaseline
from fastac_bench.baselines.jax_driver import JaxBaseline
from fastac_bench.baselines.model_tables import BaselineTables, UnavailableError
from fastac_bench.harness.worker import Worker

requires_c = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
requires_jax = pytest.mark.skipif(not find_spec("jax"), reason="no JAX")
MODELS = [("random:4,2,3", 0.5, None), ("random:4,2,3", 0.5, True), ("random:4,2,3", 0.0, True)]


def compute_scaled_q(tables):
    mdp = tables.mdp
    q = compute_exact_values(
        mdp, np.full((mdp.agent_state_count, mdp.action_count), 0.5)
    ).asymmetric_q
    return (q - mdp.min_reward / (1 - mdp.discount)) / mdp.reward_span


def assert_true_critic(tables, critic):
    is_frequent = tables.uniform_visitation > 0.03
    assert is_frequent.sum() > 3
    np.testing.assert_allclose(
        tables.select_reachable(critic)[is_frequent],
        compute_scaled_q(tables)[is_frequent],
        rtol=0.12,
    )
    assert np.count_nonzero(critic) == np.count_nonzero(tables.select_reachable(critic))


@requires_c
@pytest.mark.parametrize("rollouts", [False, True])
@pytest.mark.parametrize("source", MODELS)
def test_c_learns_the_true_critic(source, rollouts):
    tables = BaselineTables(fastac.load_model(*source))
    assert_true_critic(tables, CBaseline(tables, rollouts).run(1, 4_000_000, 0, 0, 1e3)[1])


@requires_jax
def test_jax_learns_the_true_critic():
    with Worker() as worker:
        for source, rollouts in zip(MODELS, (False, True, True), strict=True):
            tables = BaselineTables(fastac.load_model(*source))
            assert_true_critic(
                tables, JaxBaseline(worker, tables, rollouts, 1e3).run(4_000_000, 0)[1]
            )


@requires_c
@pytest.mark.parametrize("radius", [1e3, 0.1])
def test_dense_td_on_one_hot_rows_equals_tabular_td(radius):
    tables = BaselineTables(fastac.load_model("tiger"))
    program, rows = CBaseline(tables, rollouts=True), np.eye(18).reshape(*tables.shape, 18)
    tabular = program.run(1, 5000, 0, 3, radius)[1]
    np.testing.assert_allclose(rows @ program.run_dense_td(rows, 5000, 3, radius), tabular, 1e-8)


@requires_c
def test_projections_are_counted():
    program = CBaseline(
        BaselineTables(fastac.load_model("tiger")), rollouts=False, count_projections=True
    )
    program.run(1, 10_000, 0, 0, 0.03)
    assert 5000 < program.pop_projection_count() <= 10_000
    program.run(1, 10_000, 0, 0, 1e3)
    assert program.pop_projection_count() == 0


def test_c_rejects_too_many_observations():
    with pytest.raises(UnavailableError, match="1,024 observations"):
        CBaseline(BaselineTables(fastac.load_model("random:3,2,1024")), rollouts=True)


@requires_jax
def test_jax_rejects_too_long_rollouts():
    with pytest.raises(UnavailableError, match="rollout lengths"):
        JaxBaseline(Worker(), BaselineTables(fastac.load_model("tiger", 0.99999)), True, 1e3)
