"""Initial policies. The first evaluated return identifies the policy that a run started from."""

import numpy as np
import pytest

import fastac
from fastac import InputError

pytestmark = pytest.mark.usefixtures("in_tmp_path")

SHORT = {"iterations": 8, "td_steps": 1000, "npg_steps": 1000, "policy_rate": 0.2}


def get_initial_returns(model, initial_policy, **settings):
    return fastac.train(model, initial_policy=initial_policy, **SHORT | settings).expected_return[
        :, 0
    ]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_seeds_use_own_policy_or_cycle():
    earlier = fastac.train("tiger", "a.h5", first_seed=1, seeds=3, **SHORT)
    assert len(set(earlier.final_return)) == 3
    for initial_policy in ["a.h5", "a.h5:0", earlier, earlier[0]]:
        assert_close(
            get_initial_returns("tiger", initial_policy, seeds=5),
            earlier.final_return[[0, 0, 1, 2, 1]],
        )


def test_exported_policies_and_arrays_start_runs():
    earlier = fastac.train("tiger", seeds=2, **SHORT)
    policy = fastac.export_policy(earlier, "policy.npz", seed=1)
    np.save("plain.npy", earlier.policy[1])
    for initial_policy in ["policy.npz", policy, "plain.npy", earlier.policy[1]]:
        assert_close(
            get_initial_returns("tiger", initial_policy, seeds=2), earlier.final_return[[1, 1]]
        )
    assert_close(get_initial_returns("tiger", earlier.policy, seeds=2), earlier.final_return)


STOCHASTIC = np.random.default_rng(0).dirichlet([1] * 3, (3, 3, 2))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("none", "window:1"),
        ("window:1", "window:3"),
        ("window:2", "history:2"),
        ("window:1", np.array([[2, 1]] * 4)),
        ("state", "state"),
        ("belief:5", "belief:5"),
        ("controller:2", "controller:2"),
        (STOCHASTIC, STOCHASTIC),
    ],
)
def test_policy_transfers_to_finer_memory(before, after):
    earlier = fastac.train("tiger", memory=before, seeds=2, **SHORT)
    assert_close(get_initial_returns("tiger", earlier, memory=after, seeds=2), earlier.final_return)


def test_actions_and_observations_are_matched_by_name():
    tiger = fastac.load_model("tiger")
    reordered = fastac.Model(
        start=tiger.start,
        transition=tiger.transition.toarray().reshape(2, 3, 2)[:, [1, 2, 0]],
        observation=tiger.observation.toarray().reshape(3, 2, 2)[[1, 2, 0], :, ::-1],
        reward=tiger.reward[:, [1, 2, 0]],
        discount=tiger.discount,
        action_names=["open-left", "open-right", "listen"],
        observation_names=["hear-right", "hear-left"],
    )
    earlier = fastac.train(tiger, memory="history:2", seeds=1, **SHORT)
    assert_close(
        get_initial_returns(reordered, earlier, memory="history:2", seeds=1), earlier.final_return
    )


def test_policy_transfers_to_features_that_represent_it():
    additive = {"memory": "history:2", "features": "additive", "seeds": 1}
    earlier = fastac.train("tiger", **additive, **SHORT)
    for initial_policy in [earlier, earlier.policy]:
        assert_close(get_initial_returns("tiger", initial_policy, **additive), earlier.final_return)
    tabular = fastac.train("tiger", memory="history:2", initial_policy=earlier, seeds=1, **SHORT)
    assert_close(tabular.expected_return[:, 0], earlier.final_return)
    with pytest.raises(InputError, match="cannot express it"):
        get_initial_returns("tiger", tabular, **additive)


@pytest.mark.parametrize(
    ("model", "initial_policy", "memory", "message"),
    [
        ("tiger", "a.h5", "window:2", "2 configurations match"),
        ("tiger", "a.h5:2", "window:2", "no configuration has config=2"),
        ("tiger", "a.h5:0", "window:1", "its memory distinguishes"),
        ("tiger", "a.h5:1", "window:1", "trained with memory='controller:2'"),
        ("aliased-tiger", "a.h5:0", "window:2", "its actions are listen"),
        ("tiger", "b.h5", "window:1", "no results at"),
        ("tiger", "b.npz", "window:1", "cannot read b.npz"),
        ("tiger", np.ones((2, 3)) / 3, "window:1", r"shape \(2, 3\), not \(3, 3\)"),
        ("tiger", np.diag([1, np.nan, 1]), "window:1", "entry 1 of .* 'hear-left' is nan"),
        ("tiger", np.diag([1, 1, 2]), "window:1", "'hear-right' sums to 2"),
    ],
)
def test_incompatible_initial_policy_raises_input_error(model, initial_policy, memory, message):
    fastac.train("tiger", "a.h5", memory=["window:2", "controller:2"], seeds=1, **SHORT)
    with pytest.raises(InputError, match=f"initial_policy: .*{message}"):
        get_initial_returns(model, initial_policy, memory=memory)


def test_unmatched_agent_state_raises_input_error():
    earlier = fastac.train("aliased-tiger", seeds=1, **SHORT)
    with pytest.raises(InputError, match=r"nothing leads to agent state '\(nothing seen\)'"):
        get_initial_returns("aliased-tiger", earlier, first_observation=False)
