"""The fixed point within a radius, on systems too large for the dense solvers."""

import numpy as np
import pytest
from scipy import sparse

from fastac.agents.finite import build_finite_agent
from fastac.exact.critics import ExactCritic
from fastac.exact.policy_evaluation import PolicyEvaluation
from fastac.exact.regression import Regression
from fastac.problems.loading import load_model
from fastac.settings.training import Settings


@pytest.mark.parametrize("states, radius", [(20, 0.03), (400, 0.03), (400, 20.0)])
@pytest.mark.parametrize("critic_name", ["asymmetric", "state"])
def test_mean_update_is_normal_to_the_boundary(states, radius, critic_name):
    model = load_model(f"random:{states},3,4", discount=0.99)
    agent = build_finite_agent(model, Settings(critic=critic_name))[0]
    mdp = agent.mdp
    policy = np.random.default_rng(0).dirichlet(np.ones(3), mdp.agent_state_count)
    evaluation = PolicyEvaluation(mdp, policy)
    critic = ExactCritic(evaluation, agent.critic)
    weights = critic.solve_fixed_point(evaluation.scaled_q, radius)
    assert np.linalg.norm(weights) == pytest.approx(radius, rel=1e-10)
    values, reward = (
        critic.expand_to_pairs(weights),
        (mdp.reward - mdp.min_reward) / mdp.reward_span,
    )
    td_error = reward + 0.99 * evaluation.compute_lookahead(values, 1) - values
    update = critic.mass * critic.average_by_row(td_error)
    np.testing.assert_allclose(update / np.linalg.norm(update), weights / radius, atol=1e-9)


def test_fit_to_a_sparse_table_that_fills_in():
    rng = np.random.default_rng(0)
    table = sparse.random_array((900, 300), density=0.03, format="csr", rng=rng)
    mass, values = rng.random((2, 900))
    root = np.sqrt(mass)
    expected = np.linalg.lstsq(root[:, None] * table.toarray(), root * values)[0]
    np.testing.assert_allclose(Regression(table, mass).fit(values, np.inf), expected, atol=1e-9)
