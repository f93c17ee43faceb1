"""Each sampler's batches against the exact distribution."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support import reference_learning as reference

from fastac import InputError, Model, load_model, train
from fastac.algorithms.nac import finite_sampler
from fastac.algorithms.registry import create_trainer
from fastac.exact.visitation import compute_visitation
from fastac.kernels.finite.sampler import BY_ACTION, BY_ARRIVAL, EXACT, MARKOV
from fastac.product_mdp import build_product_mdp
from fastac.settings.training import Settings

INDEPENDENT_METHODS = [EXACT, BY_ARRIVAL, BY_ACTION]


def draw_random_policy(mdp, seed=0):
    return np.random.default_rng(seed).dirichlet(np.ones(mdp.action_count), mdp.agent_state_count)


def collect_samples(model, method, steps=200_000, iterations=1, **settings):
    """Return the TD samples and the NPG rows of a fixed random policy."""
    fixed_policy = {"preset": "paper", "policy_rate": 1e-300, "iterations": iterations}
    trainer = create_trainer(
        model, Settings(td_steps=steps, npg_steps=steps, **fixed_policy, **settings)
    )
    trainer.costs = replace(trainer.costs, method=method)
    run, policy = trainer.start_run(0), draw_random_policy(trainer.mdp)
    run.theta[:], run.loop.samples_per_call = np.log(policy).ravel(), 1
    batch, loop_state, td_samples, actor_rows = (
        run.loop.learner.batch,
        run.loop.learner.loop_state,
        [],
        [],
    )
    while run.iteration < iterations:
        td_done, npg_done = loop_state["td_steps_done"], loop_state["npg_steps_done"]
        run.advance()
        if td_done < steps:
            td_samples.append(
                np.stack([batch.row, batch.next_row, batch.target])[
                    :, : loop_state["td_steps_done"] - td_done
                ]
            )
        else:
            rows = batch.critic_input * trainer.mdp.action_count + batch.action
            actor_rows.append(rows[: (loop_state["npg_steps_done"] or steps) - npg_done])
    row, next_row, target = np.concatenate(td_samples, axis=1)
    return (
        trainer,
        policy,
        row.astype(int),
        next_row.astype(int),
        target,
        np.concatenate(actor_rows),
    )


def assert_distribution(values, distribution):
    observed, expected = (
        np.bincount(values, minlength=distribution.size),
        len(values) * distribution.ravel(),
    )
    assert not observed[expected < 1e-12].any()
    is_rare = expected < 8
    observed, expected = (np.append(x[~is_rare], x[is_rare].sum()) for x in (observed, expected))
    is_possible = expected > 1e-9
    assert stats.chisquare(observed[is_possible], expected[is_possible]).pvalue > 1e-4


@pytest.mark.parametrize("method", INDEPENDENT_METHODS)
@pytest.mark.parametrize(
    "discount, memory, bootstrap",
    [(0.9, "window:1", 1), (0.5, "history:1", 3), (0.0, "window:1", 1), (0.99, "controller:2", 2)],
)
def test_independent_samples_follow_the_visitation(method, discount, memory, bootstrap):
    model = load_model("random:4,2,2,3", discount=discount)
    trainer, policy, row, next_row, target, actor_rows = collect_samples(
        model, method, memory=memory, bootstrap=bootstrap
    )
    d, chain = reference.solve_visitation(trainer.mdp, policy)
    assert_distribution(
        row * len(d) + next_row, d[:, None] * np.linalg.matrix_power(chain, bootstrap)
    )
    assert_distribution(actor_rows, d)
    assert_distribution(row[::2] * len(d) + row[1::2], np.outer(d, d))
    reward = (trainer.mdp.reward.ravel() - model.reward.min()) / np.ptp(model.reward)
    expected = sum(np.linalg.matrix_power(discount * chain, i) @ reward for i in range(bootstrap))
    residual = target - expected[row]
    assert abs(residual.mean()) <= 4 * residual.std() / np.sqrt(len(row)) + 1e-12


@pytest.mark.parametrize("method", [BY_ARRIVAL, BY_ACTION])
def test_rollouts_have_geometric_lengths_beyond_their_table(method, monkeypatch):
    monkeypatch.setattr(finite_sampler, "_MAX_TABULATED_LENGTH", 5)
    shift_matrix = np.eye(60, k=1)
    shift_matrix[-1, -1] = 1
    model = Model(
        start=np.eye(60)[0], transition=shift_matrix[:, None], observation=np.ones((60, 1)),
        reward=np.zeros((60, 1)), discount=0.9,
    )  # fmt: skip
    _, _, row, *_ = collect_samples(model, method, memory="none")
    assert_distribution(row, np.append(0.1 * 0.9 ** np.arange(59), 0.9**59))


@pytest.mark.parametrize("method", [BY_ARRIVAL, BY_ACTION, MARKOV])
def test_short_iterations_follow_the_visitation(method):
    trainer, policy, row, _, _, actor_rows = collect_samples(
        load_model("random:3,2,2,0"), method, 2, 2500
    )
    d = reference.solve_visitation(trainer.mdp, policy)[0]
    assert_distribution(row[::2], d)
    assert_distribution(actor_rows[1::2], d)


@pytest.mark.parametrize(
    "discount, steps, iterations",
    [(0.0, 50_000, 1), (0.8, 200_000, 1), (0.99, 200_000, 1), (0.6, 3, 2500)],
)
def test_markov_chain_restarts_or_follows_the_transitions(discount, steps, iterations):
    model = load_model("random:4,2,2,3", discount=discount)
    trainer, policy, row, next_row, _, actor_rows = collect_samples(
        model, MARKOV, steps, iterations
    )
    mdp, (d, chain) = trainer.mdp, reference.solve_visitation(trainer.mdp, policy)
    start = (mdp.start[:, None] * policy[mdp.agent_state]).ravel()
    samples = np.hstack([row.reshape(iterations, -1), actor_rows.reshape(iterations, -1)])
    before, after = samples[:, :-1].ravel(), samples[:, 1:].ravel()
    frequency = np.bincount(before, minlength=len(d))[:, None] / len(before)
    assert_distribution(
        before * len(d) + after, frequency * (discount * chain + (1 - discount) * start)
    )
    assert_distribution(
        row * len(d) + next_row, np.bincount(row, minlength=len(d))[:, None] / len(row) * chain
    )
    if iterations == 1:  # no transition leads back to a start pair
        is_transition = mdp.start[row[1:] // mdp.action_count] == 0
        assert (next_row[:-1] // mdp.action_count == row[1:] // mdp.action_count)[
            is_transition
        ].all()


def test_two_stage_transitions_follow_the_distribution(monkeypatch):
    monkeypatch.setattr(finite_sampler, "_MAX_JOINT_ENTRIES", 0)
    trainer, policy, row, next_row, *_ = collect_samples(load_model("random:4,2,4,5"), BY_ACTION)
    assert len(trainer.start_run(0).sampler.dynamics.second_stage.slots)
    d, chain = reference.solve_visitation(trainer.mdp, policy)
    assert_distribution(row * len(d) + next_row, d[:, None] * chain)


@pytest.mark.parametrize("method", [EXACT, MARKOV])
def test_sampled_rewards_are_those_of_the_outcome_drawn(method):
    rng = np.random.default_rng(0)
    reward = rng.normal(size=(3, 2, 3, 2))
    model = Model(
        start=[1, 0, 0], transition=rng.dirichlet(np.ones(3), (3, 2)),
        observation=rng.dirichlet(np.ones(2), (2, 3)), reward=reward, discount=0.8,
    )  # fmt: skip
    trainer, _, row, next_row, target, _ = collect_samples(model, method, 5000, rewards="sampled")
    mdp, after = trainer.mdp, next_row // 2
    sampled_reward = reward[
        mdp.state[row // 2], row % 2, mdp.state[after], mdp.agent_state[after] - 1
    ]
    np.testing.assert_allclose(mdp.min_reward + mdp.reward_span * target, sampled_reward)


def test_noisy_channel_and_entropy_bonus_match_their_distributions():
    model, channel = load_model("random:4,2,2,3"), np.random.default_rng(0).dirichlet([1, 1], 4)
    trainer, policy, row, _, target, actor_rows = collect_samples(
        model, EXACT, critic="informed", information=channel, entropy=0.5
    )
    mdp, view = trainer.mdp, trainer.agent.critic.view
    d = reference.solve_visitation(mdp, policy)[0].reshape(mdp.pair_count, -1)
    assert_distribution(row, view.input_distribution.T @ d)
    assert_distribution(actor_rows, view.input_distribution.T @ d)
    bonus = 0.5 * stats.entropy(policy, axis=1)[view.agent_state[row // 2]]
    sampled_reward = mdp.min_reward + mdp.reward_span * target - bonus
    assert np.isin(sampled_reward.round(9), model.reward.round(9)).all()


@pytest.mark.parametrize("discount", [0, 0.5, 0.95, 0.99999])
@pytest.mark.parametrize("model", ["random:12,3,3,0", "t-maze:40", "heaven-hell", "load-unload"])
@pytest.mark.parametrize("exponent", [1, 40, np.inf])
def test_the_visitation_equals_a_dense_solve(model, discount, exponent):
    mdp = build_product_mdp(load_model(model, discount=discount), "window:1")
    policy = draw_random_policy(mdp)
    policy = (policy / policy.max(axis=1, keepdims=True)) ** exponent
    policy /= policy.sum(axis=1, keepdims=True)
    expected = reference.solve_visitation(mdp, policy)[0].reshape(mdp.pair_count, -1).sum(axis=1)
    assert abs(compute_visitation(mdp, policy) - expected).sum() < 1e-9


def build_episodic_model():
    """Inspecting costs 1 and reveals which final action gains 10, and which costs 20."""
    transition = np.zeros((3, 3, 3))
    transition[:, 0], transition[:, 1:, 2] = np.eye(3), 1
    return Model(
        start=np.array([0.5, 0.5, 0]),
        transition=transition,
        observation=np.eye(3),
        reward=np.array([[-1, 10, -20], [-1, -20, 10], [0, 0, 0]]),
        discount=0.99999,
    )


@pytest.mark.parametrize("critic", ["asymmetric", "symmetric", "state"])
def test_strata_are_tempered_and_keep_their_conditional_distributions(critic):
    model = load_model("random:4,2,2,3", discount=0.9)
    trainer, policy, rows, _, _, actor_rows = collect_samples(
        model, EXACT, critic=critic, visitation_exponent=0.3
    )
    mdp, view = trainer.mdp, trainer.agent.critic.view
    pair_visitation = compute_visitation(mdp, policy)
    joint = pair_visitation[:, None] * policy[mdp.agent_state]
    for samples, stratum in [
        (rows, view.input_distribution.indices),
        (actor_rows, mdp.agent_state),
    ]:
        mass = np.bincount(stratum, pair_visitation)
        expected = view.input_distribution.T @ (joint * (mass**0.3 / mass)[stratum, None])
        assert_distribution(samples, expected / expected.sum())


def test_default_learns_a_short_episode_under_a_long_horizon():
    counts = {"iterations": 150, "td_steps": 20_000, "npg_steps": 20_000, "eval_every": 1}
    run = train(build_episodic_model(), seeds=2, **counts)
    assert run.settings["visitation_exponent"] == 0.5
    np.testing.assert_allclose(run.final_return, 9, atol=0.2)
    bias = (run.sampled_return - run.expected_return[:, :-1]).mean()
    assert abs(bias) < 0.3


def test_exponent_needs_the_exact_sampler():
    model = load_model("tiger")
    assert create_trainer(model, Settings()).settings.visitation_exponent is None
    assert (
        create_trainer(model, Settings(visitation_exponent=0.5, td_steps=1)).settings.sampler
        == "exact"
    )
    with pytest.raises(InputError, match="needs sampler='exact'"):
        create_trainer(model, Settings(visitation_exponent=0.5, sampler="markov"))
