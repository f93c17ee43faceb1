"""The sparse code against the dense definitions, on seeded random problems."""

import numpy as np
import pytest
from scipy import sparse
from support.reference_theory import Theory, create_random_problem

import fastac
from fastac.exact import belief_terms, matrix_products
from fastac.exact.critics import ExactCritic
from fastac.exact.policy_evaluation import PolicyEvaluation, compute_exact_values
from fastac.exact.policy_gradient import compute_natural_gradient
from fastac.features.finite import build_features
from fastac.features.views import build_critic_view, build_policy_view
from fastac.product_mdp import build_product_mdp

approx = pytest.approx


def create_problem(seed, **changes):
    keywords, memory, policy = create_random_problem(seed, stochastic=seed % 4 == 3)
    model = fastac.Model(**keywords | changes)
    return model, memory, policy, Theory(model, memory, policy)


def select_visited(analysis, theory, name, values):
    """The fixed point of a critic and the reference's, on the triples that are visited."""
    critic = analysis.critics[name]
    s = slice(None) if critic.hidden is None else critic.hidden
    z = slice(None) if critic.agent_state is None else critic.agent_state
    full = np.zeros(theory.shape)
    full[s, z] = critic.fixed_point[:, None] if name == "state" else critic.fixed_point
    return full.ravel()[theory.w > 0], values[theory.w > 0]


@pytest.fixture(params=["dense", "sparse", "operator"])
def product_format(request, monkeypatch):
    if request.param != "dense":
        monkeypatch.setattr(matrix_products, "_DENSE_BUDGET", 0)
    if request.param == "operator":
        monkeypatch.setattr(matrix_products, "_multiply_sparse", lambda _: None)


@pytest.mark.parametrize("seed", range(8))
def test_analysis_equals_the_definitions(seed, product_format):
    model, memory, policy, theory = create_problem(seed)
    m = 1 + seed % 3
    analysis = fastac.analyze(model, policy, memory=memory, bootstrap=m, effort=0.01)

    assert analysis.expected_return == approx(theory.J)
    assert analysis.visitation == approx(theory.d[analysis.state, analysis.agent_state], abs=1e-11)
    q = theory.q.reshape(theory.shape)
    assert analysis.asymmetric_q == approx(q[analysis.state, analysis.agent_state])
    is_visited = theory.d.sum(axis=0) > 0
    symmetric = theory.average_over_belief(theory.q)
    assert analysis.symmetric_q[is_visited] == approx(
        symmetric.reshape(theory.shape)[0, is_visited]
    )
    for name, true_q in [("asymmetric", theory.q), ("state", theory.q), ("symmetric", symmetric)]:
        fixed = theory.solve_fixed_point(theory.build_one_hot(name), m)
        np.testing.assert_allclose(*select_visited(analysis, theory, name, fixed), atol=1e-8)
        assert analysis.critics[name].bias == approx(theory.compute_norm(fixed - true_q), abs=1e-8)
        advantage_error = theory.compute_norm(
            theory.compute_advantage(theory.average_over_belief(fixed - theory.q))
        )
        assert analysis.critics[name].advantage_error == approx(advantage_error, abs=1e-8)
    assert analysis.aliasing_gap == approx(theory.compute_norm(fixed - symmetric), abs=1e-8)
    assert analysis.aliasing_gap <= analysis.eps_alias + 1e-9  # Lemma 1
    bound, decay = analysis.bounds["symmetric"], model.discount**m
    shift = (bound.radius + 1 / (1 - model.discount)) ** 2 * 2 * decay / (1 - decay)
    assert (bound.eps_shift / theory.span) ** 2 == approx(shift * theory.compute_shift(m), abs=1e-7)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["dense", "sparse", "dependent", "one-hot"])
def test_fixed_point_with_active_and_inactive_norm_constraint(seed, kind):
    model, memory, policy, theory = create_problem(seed, discount=0.7)
    rng, (_, agent_states, actions) = np.random.default_rng(seed), theory.shape
    table = rng.normal(size=(len(theory.q), 3))
    if kind == "sparse":
        table = np.eye(12)[rng.integers(12, size=(2, len(table)))].sum(axis=0)
    elif kind == "dependent":
        table = np.hstack([table, table[:, :1] - table[:, 1:2], 0 * table])
    elif kind == "one-hot":
        table = np.eye(len(table))
    psi = rng.normal(size=(agent_states, actions, 2))
    psi /= np.linalg.norm(psi, axis=2).max()
    mdp = build_product_mdp(model, memory)
    rows = table.reshape(*theory.shape, -1)[mdp.state, mdp.agent_state]
    table /= np.linalg.norm(rows, axis=2).max()

    for radius in (1e6, 0.8):
        analysis = fastac.analyze(
            model,
            policy,
            memory=memory,
            critic="asymmetric",
            critic_features="tabular" if kind == "one-hot" else sparse.csr_array(table),
            policy_features=psi,
            radius=radius,
            bootstrap=2,
            effort=0.001,
        )
        fixed = theory.solve_fixed_point(table, 2, None if radius > 1 else radius)
        np.testing.assert_allclose(
            *select_visited(analysis, theory, "asymmetric", fixed), atol=1e-6
        )
        fit_error = theory.span * theory.compute_fit_error(table, theory.scaled_q, radius)
        assert analysis.bounds["asymmetric"].eps_app == approx(1.49 / 0.51 * fit_error, abs=1e-3)
        fit_error = theory.compute_fit_error(
            theory.compute_scores(psi), theory.compute_advantage(theory.scaled_q), radius
        )
        assert analysis.critics["asymmetric"].eps_grad == approx(
            2 * theory.span * fit_error, abs=1e-5
        )


@pytest.mark.parametrize("seed", range(4))
def test_noisy_channel_is_sampled_independently_at_both_steps(seed):
    model, memory, policy, theory = create_problem(seed)
    channel = np.random.default_rng(seed).dirichlet([0.5] * 3, model.states)
    options = {"memory": memory, "critic": "informed", "effort": 0.001}
    critic = fastac.analyze(model, policy, information=channel, **options).critics["informed"]

    mean = np.kron(channel, np.eye(policy.size))  # of the one-hot features of (i, z, a)
    mass = theory.w @ mean
    A, b = theory.build_td_system(mean, 1, theory.r, gram=np.diag(mass))
    index = (critic.hidden, critic.agent_state)
    fixed, mass = (x.reshape(3, *policy.shape)[index] for x in (np.linalg.pinv(A) @ b, mass))
    assert critic.fixed_point[mass > 0] == approx(fixed[mass > 0])
    for information, same in [(np.arange, "asymmetric"), (np.ones, "symmetric")]:
        options |= {"information": information(model.states), "critic": f"informed,{same}"}
        critics = fastac.analyze(model, policy, **options).critics
        assert critics["informed"].fixed_point == approx(critics[same].fixed_point)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("method", ["exact", "monte-carlo"])
def test_belief_terms_equal_a_sum_over_every_history(seed, method, monkeypatch):
    model, memory, policy, theory = create_problem(seed, discount=0.1)
    m, depth = 1 + seed % 2, 4 if seed % 4 == 3 else 6
    monkeypatch.setattr(belief_terms, "_TREE_BUDGET", 2e6 if method == "exact" else 0)
    monkeypatch.setattr(belief_terms, "_MAX_RELATIVE_ERROR", np.inf)
    mdp, learner = build_product_mdp(model, memory), np.full_like(policy, 1 / model.actions)
    evaluation = PolicyEvaluation(mdp, policy)
    beliefs = np.stack([evaluation.belief, PolicyEvaluation(mdp, learner).belief], axis=1)
    learners = [theory, Theory(model, memory, learner)]

    for estimate, expected in [
        (belief_terms.estimate_alias_term(evaluation, m, 0.2), theory.compute_eps_alias(m, depth)),
        (
            belief_terms.estimate_inference_term(evaluation, beliefs, 0.2),
            max(theory.compute_eps_inf(x, depth) for x in learners),
        ),
    ]:
        margin = estimate.tail + 4 * estimate.standard_error + 3 * 0.1**depth
        assert estimate.value == approx(expected / theory.span, abs=margin)
        assert margin < 0.03 * estimate.value + 1e-3
        assert estimate.method == method or expected < 1e-9


@pytest.mark.parametrize("name, m", [("tiger", 1), ("aliased-tiger", 3), ("t-maze:3", 2)])
def test_simulation_agrees_with_enumeration_over_long_horizons(name, m, monkeypatch):
    mdp = build_product_mdp(fastac.load_model(name), "window:1")
    policy = np.random.default_rng(0).dirichlet([3] * mdp.action_count, mdp.agent_state_count)
    evaluation = PolicyEvaluation(mdp, policy)
    exact = belief_terms.estimate_alias_term(evaluation, m)
    monkeypatch.setattr(belief_terms, "_TREE_BUDGET", 0)
    runs = [belief_terms.estimate_alias_term(evaluation, m, 0.01, seed) for seed in range(40)]
    scores = np.array([(run.value - exact.value) / run.standard_error for run in runs])
    assert (exact.method, runs[0].method) == ("exact", "monte-carlo")
    assert abs(scores.mean()) < 0.6
    assert 0.65 < scores.std() < 1.4

    monkeypatch.setattr(belief_terms, "_SIMULATION_BUDGET", 200)  # truncates the paths
    truncated = belief_terms.estimate_alias_term(evaluation, m)
    assert truncated.value - truncated.tail < exact.value < truncated.value


def test_observation_masks_do_not_change_the_simulated_filter(monkeypatch):
    """A step selects more than one chunk, and some of the observations share a bit."""
    rng, state_count, observation_count = np.random.default_rng(0), 45, 40
    observation = rng.random((state_count, observation_count))
    observation[observation < 0.4] = 0
    model = fastac.Model(
        start=np.full(state_count, 1 / state_count),
        transition=rng.dirichlet(np.ones(state_count), (state_count, 2)),
        observation=observation / observation.sum(axis=1, keepdims=True),
        reward=rng.random((state_count, 2)),
        discount=0.7,
    )
    mdp = build_product_mdp(model, "window:1")
    evaluation = PolicyEvaluation(mdp, np.full((mdp.agent_state_count, 2), 0.5))
    monkeypatch.setattr(belief_terms, "_TREE_BUDGET", 0)
    expected = belief_terms.estimate_alias_term(evaluation, 1, effort=1e-4)
    monkeypatch.setattr(belief_terms, "_MIN_MASKED_ARRIVALS", 0)
    masked = belief_terms.estimate_alias_term(evaluation, 1, effort=1e-4)
    assert masked.samples == expected.samples
    assert masked.value == approx(expected.value, rel=1e-12) and expected.value > 0


@pytest.mark.parametrize("seed", [1, 2, 4, 7])
def test_both_q_functions_give_the_gradient_of_the_return(seed):
    model, memory, policy, _ = create_problem(seed)
    mdp, policy = build_product_mdp(model, memory), (policy + 0.1) / (1 + 0.1 * model.actions)
    values, z = compute_exact_values(mdp, policy), mdp.agent_state
    direction = np.random.default_rng(seed).normal(size=policy.shape)
    score = direction - (policy * direction).sum(axis=1, keepdims=True)
    weights = values.visitation[:, None] * (policy * score)[z] / (1 - model.discount)

    def compute_perturbed_return(step):
        tilted = policy * np.exp(step * direction)
        return Theory(model, memory, tilted / tilted.sum(axis=1, keepdims=True)).J

    slope = (compute_perturbed_return(1e-5) - compute_perturbed_return(-1e-5)) / 2e-5
    assert (weights * values.asymmetric_q).sum() == approx(slope, rel=1e-6)
    assert (weights * values.symmetric_q[z]).sum() == approx(slope, rel=1e-6)


@pytest.mark.parametrize("features", ["tabular", "hashed:4"])
@pytest.mark.parametrize("radius", [1e6, 0.05])
def test_natural_gradient_is_fixed_point_of_projected_descent(features, radius):
    model, memory, policy, theory = create_problem(4)
    evaluation = PolicyEvaluation(build_product_mdp(model, memory), policy)
    actor = build_features(evaluation.mdp, build_policy_view(evaluation.mdp), features)
    w = compute_natural_gradient(
        evaluation, actor, evaluation.average_over_belief(evaluation.scaled_q), radius
    )
    scores = theory.compute_scores(
        sparse.csr_array(actor.matrix).toarray().reshape(*policy.shape, -1)
    )
    moved = w - scores.T @ (theory.w * (scores @ w - theory.compute_advantage(theory.scaled_q)))
    assert w.any()
    assert moved * min(1, radius / np.linalg.norm(moved)) == approx(w, abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_the_gap_vanishes_with_the_state_and_with_long_targets(seed):
    model = fastac.load_model(f"random:6,2,2,{seed}", discount=0.8)
    analysis = fastac.analyze(model, memory="state")
    assert (analysis.aliasing_gap, analysis.eps_alias, analysis.diagnosis.confusions) == (0, 0, [])
    short, long = fastac.analyze(model, bootstrap=[1, 100], effort=0.01)
    assert short.aliasing_gap > 1e-5
    assert long.aliasing_gap <= long.eps_alias < 1e-8


def test_gap_attribution_matches_dense_decomposition():
    model, memory, policy, theory = create_problem(5)
    evaluation = PolicyEvaluation(build_product_mdp(model, memory), policy)
    view = build_critic_view(evaluation.mdp, "symmetric")
    critic = ExactCritic(evaluation, build_features(evaluation.mdp, view, "tabular"), 2)
    contributions = evaluation.sum_by_agent_state(
        critic.attribute_gap(
            evaluation.q,
            critic.solve_fixed_point(evaluation.q) - critic.average_by_row(evaluation.q),
        )
    )

    average = np.stack([theory.average_over_belief(row) for row in np.eye(len(theory.q))], axis=1)
    bootstrap_matrix = theory.gamma**2 * average @ theory.H @ theory.H
    resolvent = np.linalg.solve(np.eye(len(bootstrap_matrix)) - bootstrap_matrix, bootstrap_matrix)
    residual, z = average @ theory.q - theory.q, np.indices(theory.shape)[1].ravel()
    parts = np.array(
        [resolvent @ (residual * (z == agent_state)) for agent_state in range(len(policy))]
    )
    assert len(parts) > 1
    assert contributions == approx(parts @ (theory.w * parts.sum(axis=0)))


def test_small_visitations_have_small_relative_error(product_format):
    size, step = 700, 0.5
    forward = np.eye(size, k=1) + np.diag(np.arange(size) == size - 1)
    model = fastac.Model(
        start=np.eye(size)[0],
        transition=np.stack([forward, np.tile(np.eye(size)[0], (size, 1))], axis=1),
        observation=np.ones((size, 1)),
        reward=np.zeros((size, 2)),
        discount=0.9,
    )
    d = PolicyEvaluation(build_product_mdp(model, "none"), np.array([[step, 1 - step]])).visitation
    assert d[:-1] / (0.9 * step) ** np.arange(size - 1) == approx(1 - 0.9 * step, rel=1e-5)
