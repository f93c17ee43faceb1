"""`--sampler expected`: the loop's limit with infinitely many samples."""

import numpy as np
import pytest
from scipy.special import softmax
from support.reference_theory import Theory, create_random_problem

import fastac
from fastac.algorithms.registry import create_trainer
from fastac.settings.training import Settings

EXACT_NAC = {"sampler": "expected", "preset": "paper", "seeds": 1}


def compute_final_returns(model, **settings):
    return [run.final_return.item() for run in fastac.train(model, **EXACT_NAC, **settings)]


def approx_all(*values):
    return pytest.approx(values, abs=1e-6)


def test_aliased_tiger():
    both = {"critic": "asymmetric,symmetric"}
    assert compute_final_returns("aliased-tiger", iterations=4, **both) == approx_all(
        6.773407, 4.694105
    )
    long = {"iterations": 1000, "policy_rate": 10}
    assert compute_final_returns("aliased-tiger", **long, **both) == approx_all(6.775, 4.75)
    assert compute_final_returns(
        "aliased-tiger", **long, critic="symmetric", bootstrap=3
    ) == approx_all(6.775)


@pytest.mark.parametrize(
    "critic, returns",
    [
        ("asymmetric", (-20, -14.164312, -9.964986, 12.044059)),
        ("symmetric", (-20, -20, -14.837700, 12.044059)),
        ("state", (-20, -14.291703, -10.052791, 12.044059)),
    ],
)
def test_classic_tiger(critic, returns):
    memory = "window:1,window:2,window:3,history:2"
    actual = compute_final_returns(
        "tiger", critic=critic, memory=memory, iterations=1000, policy_rate=10, jobs=1
    )
    assert actual == approx_all(*returns)


@pytest.mark.parametrize("critic", ["asymmetric", "symmetric", "state"])
def test_steps_equal_the_dense_definition(critic):
    keywords, memory, policy = create_random_problem(5)
    model, theta = fastac.Model(**keywords), np.zeros_like(policy)
    run = fastac.train(model, memory=memory, critic=critic, iterations=3, bootstrap=2, **EXACT_NAC)
    for t in range(3):
        theory = Theory(model, memory, softmax(theta, axis=1))
        fixed = theory.solve_fixed_point(theory.build_one_hot(critic), 2)
        x = theory.average_over_belief(theory.compute_advantage(fixed)).reshape(theory.shape)[0]
        x -= x.mean(axis=1, keepdims=True)
        theta += x / theory.span / 3**0.5
        assert run.expected_return[0, t] == pytest.approx(theory.J)
        assert run.gradient_norm[0, t] == pytest.approx(np.linalg.norm(x))
    assert run.policy[0] == pytest.approx(softmax(theta, axis=1))


@pytest.mark.parametrize(
    "settings",
    [
        {"critic": "symmetric", "bootstrap": 2},
        # More entropy would bring the gradient to 0, where a relative tolerance means nothing.
        {"critic": "state", "entropy": 0.05, "memory": "controller:2"},
        {"critic": "informed", "information": np.array([[0.9, 0.1], [0.2, 0.8]] * 3)},
        {"features": "hashed:5"},
        {"preset": "paper", "radius": 0.4, "policy_rate": 5},
    ],
)
def test_sampled_run_converges_to_expected_run(settings):
    model = fastac.load_model("random:6,2,2,1", discount=0.6)
    shared = {"iterations": 3, "seeds": 1, "policy_rate": 0.3, **settings}
    sample_options = {"td_steps": 2e6, "npg_steps": 2e6, "td_rate": 0.005, "npg_rate": 0.005}
    limit = fastac.train(model, sampler="expected", **shared)
    sampled = fastac.train(model, sampler="exact", **shared, **sample_options)
    assert abs(limit.expected_return[0, -1] - limit.expected_return[0, 0]) > 0.01
    assert sampled.policy == pytest.approx(limit.policy, abs=0.01)
    for name in ("sampled_return", "td_error", "gradient_norm", "critic_offset"):
        assert getattr(sampled, name) == pytest.approx(getattr(limit, name), rel=0.04), name


def test_resume_is_bit_identical():
    settings = Settings(sampler="expected", iterations=9, memory="controller:2", snapshot_every=2)
    trainer = create_trainer(fastac.load_model("tiger"), settings)
    uninterrupted, first = trainer.start_run(3), trainer.start_run(3)
    rows, before = uninterrupted.advance(), first.advance(5)
    resumed = trainer.start_run(3, first.get_checkpoint())
    after = resumed.advance()
    assert (uninterrupted.iteration, len(rows["policy_snapshots"])) == (9, 5)
    np.testing.assert_equal({key: np.concatenate([before[key], after[key]]) for key in rows}, rows)
    np.testing.assert_equal(resumed.get_outcome(), uninterrupted.get_outcome())


def test_practical_preset_has_same_limits():
    runs = fastac.train("aliased-tiger", critic="asymmetric,symmetric", sampler="expected", seeds=1)
    assert [run.final_return.item() for run in runs] == approx_all(6.775, 4.75)
    assert runs[0].settings["sampler"] == "expected"


@pytest.mark.parametrize(
    "name, uniform, reference",
    [("4x4.95", 0.4306, 3.1561), ("network", -243.6376, 179.3613), ("hallway", 0.0439, 0.5853)],
)
def test_reaches_known_returns_of_public_models(corpus, name, uniform, reference):
    run = fastac.train(
        corpus / "files" / f"{name}.pomdp", sampler="expected", iterations=300, seeds=1
    )
    assert (run.final_return[0] - uniform) / (reference - uniform) > 0.98
