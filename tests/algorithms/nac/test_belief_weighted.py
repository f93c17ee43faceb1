"""The belief-weighted critic: the asymmetric critic, averaged over the sampled states."""

import numpy as np
import pytest
from support.models import HIDDEN_CUE
from support.resuming import assert_resumes_identically

import fastac
from fastac.algorithms.registry import create_trainer
from fastac.settings.training import Settings

MODEL = "random:12,3,2,1"


def create(**settings):
    return create_trainer(fastac.load_model(MODEL), Settings(critic="belief-weighted", **settings))


@pytest.mark.parametrize("visitation_exponent", [1, 0.5])
def test_targets_match_reference(visitation_exponent):
    """The actor's last batch has 1,024 of its 1,500 samples. Stratified TD samples do not count."""
    steps = {"iterations": 2, "td_steps": 700, "npg_steps": 1500, "sampler": "exact"}
    trainer = create(memory="window:2", visitation_exponent=visitation_exponent, **steps)
    run, mdp = trainer.start_run(0), trainer.mdp
    run.advance(1)
    policy = run.get_policy()[mdp.agent_state]
    run.advance(2)
    q = run.loop.get_critic_weights()[0].reshape(policy.shape)
    advantages = q - (policy * q).sum(axis=1, keepdims=True)

    batch = run.loop.learner.batch
    counts = np.bincount(batch.critic_input, minlength=mdp.pair_count) * 1500 / 1024
    if visitation_exponent == 1:
        td_counts = run.get_checkpoint()["belief_counts"]
        assert td_counts.sum() == 700
        counts += td_counts
    expected = [
        np.average(advantages[:, action], weights=counts * (mdp.agent_state == z))
        for z, action in zip(batch.agent_state, batch.action, strict=True)
    ]
    np.testing.assert_allclose(batch.target, expected, atol=1e-12)
    assert abs(batch.target - advantages[batch.critic_input, batch.action]).max() > 0.1


@pytest.mark.parametrize("sampler", ["exact", "rollout"])
def test_gradient_has_same_mean_and_lower_variance(sampler):
    """Under the paper preset with a policy rate of 1, the first step's weights are the gradient."""
    settings = {"preset": "paper", "policy_rate": 1, "npg_rate": 0.05, "td_rate": 0.1}
    settings |= {"iterations": 1, "td_steps": 20_000, "npg_steps": 400, "sampler": sampler}
    asymmetric, weighted = fastac.train(
        MODEL, critic="asymmetric,belief-weighted", discount=0.7, seeds=300, jobs=1, **settings
    )
    np.testing.assert_array_equal(weighted.critic_weights, asymmetric.critic_weights)

    differences = weighted.policy_weights - asymmetric.policy_weights
    standard_errors = differences.std(axis=0) / np.sqrt(len(differences))
    assert (abs(differences.mean(axis=0)) < 4 * standard_errors).all()
    assert abs(asymmetric.policy_weights.mean(axis=0)).max() > 20 * standard_errors.max()
    variances = [run.policy_weights.var(axis=0).sum() for run in (weighted, asymmetric)]
    assert variances[0] < 0.25 * variances[1]


def test_infinite_sample_limit_equals_asymmetric():
    asymmetric, weighted = fastac.train(
        MODEL, critic="asymmetric,belief-weighted", sampler="expected", iterations=5, seeds=1
    )
    np.testing.assert_array_equal(weighted.policy, asymmetric.policy)


def test_return_equals_uniform_when_only_state_has_cue():
    settings = {"critic": "belief-weighted", "iterations": 100, "seeds": 1}
    blind, observing = fastac.train(HIDDEN_CUE, memory="history:2,state", **settings)
    assert blind.final_return == pytest.approx(1)
    assert observing.final_return == pytest.approx(2, abs=0.01)


def test_resume_between_any_batches_is_bit_identical(monkeypatch):
    monkeypatch.setattr("fastac.algorithms.nac.loop._CALL_SECONDS", 0)
    assert_resumes_identically(create(iterations=3, td_steps=2500, npg_steps=2500), 18)


@pytest.mark.parametrize(
    ("model", "settings"), [("hidden-cartpole", {}), ("tiger", {"memory": "gru:8"})]
)
def test_infinite_memory_raises_input_error(model, settings):
    with pytest.raises(fastac.InputError, match="needs a finite model, a finite memory"):
        fastac.train(model, critic="belief-weighted", **settings)
