"""The compiled loop, paused after every batch, against a reference on the same samples."""

import numpy as np
import pytest
from scipy import sparse
from support import reference_learning as reference

from fastac import NumericalError, load_model
from fastac.algorithms.registry import create_trainer
from fastac.settings.training import Settings

SMALL_MODEL, LARGE_MODEL = "random:5,3,2,1", "random:60,3,4,2"


def create_test_trainer(model, features="tabular", **settings):
    model = load_model(model)
    if features != "tabular":
        rng = np.random.default_rng(0)
        shape = (
            model.states,
            model.observations + 1,
            model.actions,
            6 if features == "dense" else 400,
        )
        values = rng.normal(size=shape) * (rng.random(shape) < (1 if features == "dense" else 0.01))
        settings |= {"critic_features": values, "policy_features": values[0]}
    return create_trainer(model, Settings(**settings))


def to_dense_matrix(features):
    return features.matrix.toarray() if sparse.issparse(features.matrix) else features.matrix


def collect_phase_samples(run, counter, steps, *columns):
    """Return the samples of one phase, and the records of the call that ended it."""
    samples, learner = [], run.loop.learner
    while len(samples) < steps:
        records = run.advance()
        count = (learner.loop_state[counter] or steps) - len(samples)
        arrays = (getattr(learner.batch, column)[:count].tolist() for column in columns)
        samples += zip(*arrays, strict=True)
    return samples, records


def assert_matches_reference(trainer):
    """Return the fraction of TD steps that projected."""
    run, settings, mdp = trainer.start_run(3), trainer.settings, trainer.mdp
    run.loop.samples_per_call = 1
    is_practical, span = settings.preset == "practical", mdp.reward_span
    critic = to_dense_matrix(trainer.agent.critic)
    actor = to_dense_matrix(trainer.agent.actor).reshape(
        mdp.agent_state_count, mdp.action_count, -1
    )
    theta, beta = np.zeros(actor.shape[-1]), np.zeros(critic.shape[1])
    discount, fisher, total_projections = mdp.discount**settings.bootstrap, 0.0, 0
    while run.loop.learner.loop_state["pilot_steps_done"] < trainer.hyperparameters.pilot_steps:
        run.advance()
    for t in range(settings.iterations):
        policy = reference.softmax(actor @ theta)
        samples, _ = collect_phase_samples(
            run, "td_steps_done", settings.td_steps, "row", "next_row", "target"
        )
        mean, beta, errors, projection_count = reference.run_td(
            critic, samples, beta * is_practical, settings.td_rate, discount, settings.radius
        )
        total_projections += projection_count
        np.testing.assert_allclose(
            run.loop.get_critic_weights()[0], mean, rtol=1e-9, atol=1e-9 * abs(mean).max()
        )
        samples, records = collect_phase_samples(
            run, "npg_steps_done", settings.npg_steps, "critic_input", "agent_state", "action"
        )
        q = (critic @ mean).reshape(-1, mdp.action_count)
        w = reference.run_npg(
            actor, policy, q, samples, settings.npg_rate, settings.radius, settings.entropy / span
        )
        rate = settings.policy_rate
        if is_practical:
            logits = actor @ w
            logit_variance = (policy * (logits - (policy * logits).sum(1, keepdims=True)) ** 2).sum(
                1
            )
            fisher = 0.9 * fisher + 0.1 * np.mean(
                [logit_variance[z] for _, z, _ in samples[-1024:]]
            )
            norm = np.sqrt(fisher / (1 - 0.9 ** (t + 1)) * (1 + t / 200))
            rate /= max(norm, abs(w).max() / 10) or np.inf
        theta = theta + rate * w
        np.testing.assert_allclose(run.theta, theta, rtol=1e-9, atol=1e-9 * abs(theta).max())
        np.testing.assert_allclose(records["gradient_norm"], span * np.linalg.norm(w), rtol=1e-9)
        np.testing.assert_allclose(
            records["td_error"], span * np.sqrt(np.mean(errors**2)), rtol=1e-9
        )
    return total_projections / (settings.iterations * settings.td_steps)


@pytest.mark.parametrize("features", ["tabular", "sparse", "dense"])
@pytest.mark.parametrize("preset", ["paper", "practical"])
@pytest.mark.parametrize("model, steps", [(SMALL_MODEL, 1300), (LARGE_MODEL, 8)])
@pytest.mark.parametrize("bootstrap", [1, 3])
def test_updates_match_reference(features, preset, model, steps, bootstrap):
    settings = {"preset": preset, "bootstrap": bootstrap, "td_steps": steps, "npg_steps": steps}
    iterations = 2 if steps > 100 else 30
    assert_matches_reference(
        create_test_trainer(
            model, features, sampler="exact", iterations=iterations, npg_rate=0.1, **settings
        )
    )


@pytest.mark.parametrize("features", ["tabular", "sparse", "dense"])
@pytest.mark.parametrize("preset", ["paper", "practical"])
@pytest.mark.parametrize("model, steps", [(SMALL_MODEL, 1300), (LARGE_MODEL, 40)])
def test_updates_match_reference_when_most_steps_project(features, preset, model, steps):
    settings = {"preset": preset, "td_steps": steps, "npg_steps": steps, "iterations": 3}
    trainer = create_test_trainer(
        model, features, sampler="exact", radius=1e-4, td_rate=0.5, npg_rate=0.5, **settings
    )
    assert assert_matches_reference(trainer) > 0.9


@pytest.mark.parametrize("critic", ["symmetric", "state", "informed"])
@pytest.mark.parametrize("entropy", [0, 0.3])
def test_each_critic_and_entropy_match_reference(critic, entropy):
    channel = np.random.default_rng(0).dirichlet(np.ones(3), 5)
    settings = {"td_steps": 300, "npg_steps": 300, "iterations": 4, "entropy": entropy}
    assert_matches_reference(
        create_test_trainer(SMALL_MODEL, critic=critic, information=channel, **settings)
    )


def run_to_end(run, iterations):
    curves = {}
    while run.iteration < iterations:
        for name, rows in run.advance().items():
            curves.setdefault(name, []).extend(rows)
    return curves, run.get_outcome()


@pytest.mark.parametrize("sampler", ["exact", "rollout", "markov"])
@pytest.mark.parametrize("preset", ["paper", "practical"])
@pytest.mark.parametrize("steps", [7, 9000])
def test_resume_after_every_batch_gives_identical_results(sampler, preset, steps):
    settings = {"td_steps": steps, "npg_steps": steps, "iterations": 5, "preset": preset}
    trainer = create_test_trainer(
        LARGE_MODEL, sampler=sampler, eval_every=2, snapshot_every=2, **settings
    )
    run, curves = trainer.start_run(1), {}
    while run.iteration < 5:
        run.loop.samples_per_call = 1
        for name, rows in run.advance().items():
            curves.setdefault(name, []).extend(rows)
        run = trainer.start_run(1, run.get_checkpoint())
    np.testing.assert_equal((curves, run.get_outcome()), run_to_end(trainer.start_run(1), 5))
    assert len(curves["expected_return"]) == len(curves["policy_snapshots"]) == 3


@pytest.mark.parametrize(
    "settings",
    [{"td_rate": 1e200, "radius": 1e300}, {"npg_rate": 1e200, "radius": 1e300}, {"td_rate": 1e300}],
)
def test_divergence_raises_numerical_error(settings):
    trainer = create_test_trainer("tiger", td_steps=100, npg_steps=100, iterations=20, **settings)
    with pytest.raises(NumericalError, match=r"NaN or infinite in iteration \d+: .*td_rate="):
        run_to_end(trainer.start_run(0), 20)


@pytest.mark.parametrize("sampler", ["exact", "rollout", "markov"])
@pytest.mark.parametrize("steps", [10, 100_000])
def test_time_estimate_extrapolates_the_trial(sampler, steps, monkeypatch):
    """On a simulated clock, a sample takes a millisecond and nothing else takes any time."""
    loops = []
    trainer = create_test_trainer(
        SMALL_MODEL, sampler=sampler, td_steps=steps, npg_steps=steps, iterations=500
    )
    create_loop = trainer.create_loop

    def record_loop(*arguments):
        loop, finite_sampler = create_loop(*arguments)
        loops.append(loop)
        return loop, finite_sampler

    def read_clock():
        return 1e-3 * loops[0]._count_samples()

    monkeypatch.setattr(trainer, "create_loop", record_loop)
    monkeypatch.setattr("fastac.algorithms.nac.loop.perf_counter", read_clock)
    monkeypatch.setattr("fastac.algorithms.nac.finite.perf_counter", read_clock)
    assert trainer.measure_seconds(0.5) == pytest.approx(500 * 2 * steps * 1e-3, rel=0.05)
    assert read_clock() < 20
