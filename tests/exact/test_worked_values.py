"""The Aliased Tiger and the classic Tiger, whose values are known in closed form."""

import numpy as np
import pytest

import fastac
from fastac.exact.bounds import compute_actor_bound
from fastac.exact.policy_ascent import find_best_policy
from fastac.exact.policy_evaluation import PolicyEvaluation
from fastac.features.finite import build_features
from fastac.features.views import build_critic_view, build_policy_view
from fastac.product_mdp import build_product_mdp

ENTER = [[0, 1]] * 3
BEST = np.array([[0.5, 0.5], [0, 1], [1, 0]])
RADII = {"asymmetric": 10 * 24**0.5, "symmetric": 10 * 6**0.5}


def approx_all(*values):
    return pytest.approx(values, abs=1e-6)


def test_returns():
    returns = [
        fastac.analyze("aliased-tiger", policy).expected_return for policy in (None, ENTER, BEST)
    ]
    assert returns == approx_all(50 / 11, 4.75, 6.775)
    for first, best in [(True, 6.775), (False, 6.3475)]:
        mdp = build_product_mdp(fastac.load_model("aliased-tiger", None, first), "window:1")
        actual = find_best_policy(mdp, [np.full((mdp.agent_state_count, 2), 0.5)], 100)
        assert (actual.expected_return,) == approx_all(best)


def test_values():
    one, three = fastac.analyze("aliased-tiger", bootstrap="1,3")
    assert one.agent_state_names == ["Dark", "Left", "Right"]
    assert one.visitation == approx_all(0.454545, 0.454545, 0.045455, 0.045455)
    assert one.symmetric_q.ravel() == approx_all(5, 5, 2.285266, 9, 5.078370, 0)
    assert one.asymmetric_q.ravel() == approx_all(10, 10, 0, 0, 2.285266, 9, 5.078370, 0)
    assert one.symmetric_fixed_point.ravel() == approx_all(5, 5, 3.681818, 4.5, 3.681818, 4.5)
    assert three.symmetric_fixed_point.ravel() == approx_all(5, 5, 3.424825, 5.355, 3.938812, 3.645)
    assert (one.aliasing_gap, one.eps_alias) == approx_all(1.004543, 24.792149)
    assert (three.aliasing_gap, three.eps_alias) == approx_all(0.814210, 7.814317)
    entering = fastac.analyze("aliased-tiger", ENTER)
    assert (entering.aliasing_gap, entering.eps_alias) == approx_all(1.006231, 20.124612)
    evaluation = PolicyEvaluation(
        build_product_mdp(fastac.load_model("aliased-tiger"), "window:1"), one.policy
    )
    assert (
        evaluation.compute_distribution_shift(1),
        evaluation.compute_distribution_shift(3),
    ) == approx_all(0.045455, 0.079545)


def test_diagnosis():
    one, three = fastac.analyze("aliased-tiger", bootstrap="1,3")
    [dark], [right] = one.diagnosis.confusions, one.diagnosis.misrankings
    assert (dark.agent_state, dark.share) == ("Dark", pytest.approx(1))
    assert [state.state for state in dark.states] == ["Treasure", "Tiger"]
    assert [x for state in dark.states for x in (state.belief, state.value)] == approx_all(
        0.5, 10, 0.5, 0
    )
    assert (right.agent_state, right.preferred, right.best) == ("Right", "Enter", "Swap")
    assert (right.loss,) == approx_all(5.078370)
    assert three.diagnosis.misrankings == []


@pytest.mark.parametrize(
    "critic, terms",
    [
        ("asymmetric", (32.603368, 0, 53.358277, 0)),
        ("symmetric", (17.146131, 0, 31.201809, 24.792149)),
    ],
)
def test_theorem_1(critic, terms):
    bound = fastac.analyze("aliased-tiger", td_steps=10**4, radius=RADII[critic]).bounds[critic]
    assert (bound.eps_td, bound.eps_app, bound.eps_shift, bound.eps_alias) == approx_all(*terms)
    assert bound.total == pytest.approx(sum(terms))
    assert bound.vacuous


@pytest.mark.parametrize(
    "critic, terms",
    [
        ("asymmetric", (1200.693147, 4.851717, 0, 0, 880.149860)),
        ("symmetric", (300.693147, 3.430682, 0, 4.275, 748.871643)),
    ],
)
def test_theorem_2(critic, terms):
    mdp = build_product_mdp(fastac.load_model("aliased-tiger"), "window:1")
    bound = compute_actor_bound(
        PolicyEvaluation(mdp, BEST),
        [np.full((3, 2), 0.5)],
        critic=build_features(mdp, build_critic_view(mdp, critic), "tabular"),
        actor=build_features(mdp, build_policy_view(mdp), "tabular"),
        iterations=1,
        td_steps=10**4,
        npg_steps=10**4,
        bootstrap=1,
        radius=RADII[critic],
    )
    assert (bound.concentrability, bound.left_side) == approx_all(2.09, 0.222955)
    actual = (bound.eps_nac, bound.eps_actor, bound.eps_grad, bound.eps_inf, bound.eps_critic)
    assert actual == approx_all(*terms)


def test_classic_tiger():
    analysis = fastac.analyze("tiger")
    assert (analysis.expected_return, analysis.aliasing_gap) == approx_all(-606.666667, 0)
    assert (analysis.eps_alias / 110, analysis.alias.tail / 110) == approx_all(124.720495, 0)
    assert analysis.alias.method == "exact"


def test_approximate_belief_uses_discounted_visitation():
    """With the time-dependent distribution instead, ε_alias would be 0, and Lemma 1 false."""
    model = fastac.Model(
        start=[1, 0],
        transition=[[[0, 1]], [[0, 1]]],
        observation=[[1], [1]],
        reward=[[1], [0]],
        discount=0.9,
    )
    analysis = fastac.analyze(model, memory="none")
    assert (analysis.symmetric_q.item(), analysis.symmetric_fixed_point.item()) == approx_all(
        0.1, 1
    )
    assert analysis.eps_alias >= analysis.aliasing_gap
