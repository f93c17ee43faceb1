"""The attribution of the symmetric critic's bias to agent states."""

import numpy as np
import pytest

import fastac
from fastac.exact.bias_location import locate_bias
from fastac.exact.policy_ascent import find_best_policy
from fastac.exact.policy_evaluation import PolicyEvaluation
from fastac.product_mdp import build_product_mdp


def find_policies(model, memory):
    """Return the product MDP, its uniform policy, and the best of a few exact ascents."""
    mdp = build_product_mdp(fastac.load_model(model), memory)
    starts = np.random.default_rng(0).dirichlet(
        np.ones(mdp.action_count), (3, mdp.agent_state_count)
    )
    uniform = np.full_like(starts[0], 1 / mdp.action_count)
    return mdp, uniform, find_best_policy(mdp, starts, 100).policy


def test_slope_is_the_derivative_of_the_return_along_the_mixture():
    mdp, uniform, best = find_policies("cheese", "window:1")
    location = locate_bias(mdp, uniform, best)
    lower, upper = (
        PolicyEvaluation(mdp, uniform + fraction * (best - uniform)).expected_return
        for fraction in location.mixture_fraction + np.array([-1e-5, 1e-5])
    )
    assert location.slope == pytest.approx((upper - lower) / 2e-5, rel=1e-5)
    assert location.perceived_slope < location.slope


def test_dark_rooms_hide_the_entire_gain_of_swapping():
    mdp = build_product_mdp(fastac.load_model("aliased-tiger"), "window:1")
    always_enter, optimal = np.eye(2)[[1, 1, 1]], np.eye(2)[[1, 1, 0]]
    location = locate_bias(mdp, always_enter, optimal)
    assert location.perceived_slope < 0 < location.slope
    assert [(item.agent_state, item.share) for item in location.confusions] == [
        ("Dark", pytest.approx(1))
    ]
    assert "'Treasure' (value 10) and 'Tiger' (0)" in location.describe()


def test_no_bias_is_located_if_the_agent_state_is_the_state():
    assert locate_bias(*find_policies("cheese", "state")) is None


def test_analysis_finds_the_bias_that_the_uniform_policy_does_not_show():
    analysis = fastac.analyze("heaven-hell", effort=1e-3)
    assert analysis.aliasing_gap <= analysis.rounding
    assert analysis.learning_bias.better_return > 0.3 > 1e-3 > analysis.learning_bias.stalled_return
    assert analysis.conclusion.startswith(
        "Learning with the symmetric critic stalls at a return of 0,"
    )


def test_analysis_finds_no_bias_where_both_critics_learn_the_same():
    analysis = fastac.analyze("tiger", effort=1e-3)
    assert analysis.learning_bias is None
    assert "the symmetric critic is unbiased" in analysis.conclusion
