"""Exported policies of finite models."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastac
from fastac import InputError

pytestmark = pytest.mark.usefixtures("in_tmp_path")

SHORT = {"iterations": 25, "td_steps": 2000, "npg_steps": 2000, "policy_rate": 0.2}


def simulate_returns(model, policy, episodes, rng):
    """Ending with probability 1 - discount makes each plain sum an unbiased return."""
    transition, observation_matrix = (
        matrix.toarray().cumsum(axis=1) for matrix in (model.transition, model.observation)
    )

    def sample_index(sums):
        return int(sums.searchsorted(rng.random() * sums[-1]))

    returns = np.zeros(episodes)
    for episode, steps in enumerate(rng.geometric(1 - model.discount, episodes)):
        s, o = sample_index(model.start.cumsum()), None
        if model.first_observation is not None:
            o = sample_index(model.first_observation.toarray()[s].cumsum())
        policy.reset()
        for _ in range(steps):
            a = policy.act(o)
            returns[episode] += model.reward[s, a]
            s = sample_index(transition[s * model.actions + a])
            o = sample_index(observation_matrix[a * model.states + s])
    return returns


def create_cycle_model(first):
    """Three states in a noisy cycle. Each rewards one action, so the return tests the memory."""
    cycle = [0.1 + 0.7 * np.roll(np.eye(3), shift, axis=1) for shift in (0, 1)]
    return fastac.Model(
        start=[0.7, 0.2, 0.1],
        transition=np.stack(cycle, axis=1),
        observation=0.05 + 0.85 * np.eye(3),
        reward=[[1, -1], [-1, 1], [-1, 1]],
        discount=0.6,
        first_observation=first,
    )


STOCHASTIC = np.random.default_rng(0).dirichlet([0.3] * 3, (3, 3, 3))
MEMORIES = ["none", "window:2", "history:2", "belief:6", "controller:2", STOCHASTIC]


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("memory", MEMORIES, ids=[*MEMORIES[:-1], "table"])
def test_a_simulation_agrees_with_the_stored_return(memory, first):
    model = create_cycle_model(first)
    agent_states = len(fastac.agent_states(model, memory))
    choices = 4 if memory is MEMORIES[-2] else 2
    rng = np.random.default_rng(1)
    peaked_policy = rng.dirichlet([0.2] * choices, agent_states)
    run = fastac.train(model, memory=memory, initial_policy=peaked_policy, seeds=1, iterations=1)
    fastac.export_policy(run, "policy.npz")

    returns = simulate_returns(model, fastac.load_policy("policy.npz", seed=0), 3000, rng)

    assert abs(returns.mean() - run.final_return[0]) < 4 * returns.std() / np.sqrt(len(returns))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "tiger.h5"
    return fastac.train("tiger", path, memory=["history:2", "state"], seeds=3, **SHORT)


@pytest.fixture
def exported(results):
    fastac.export_policy(results, "policy.npz", memory="history:2")
    return "policy.npz"


def test_the_agent_state_follows_the_history(exported):
    policy = fastac.load_policy(exported, seed=0, names=True)
    policy.reset()
    history, action = [], policy.act()
    assert policy.agent_state_names[policy.agent_state] == "(nothing seen)"
    for index in np.random.default_rng(0).integers(2, size=50):
        name = policy.observation_names[index]
        history.append(f"{action}>{name}")
        action = policy.act(name if len(history) % 2 else index)
        assert policy.agent_state_names[policy.agent_state] == " ".join(history[-2:])


def test_a_seed_fixes_the_actions(exported):
    def sample_actions(policy, **seed):
        policy.reset(**seed)
        return [policy.act()] + [policy.act(step // 3 % 2) for step in range(200)]

    first = sample_actions(fastac.load_policy(exported, seed=1))
    assert first == sample_actions(fastac.load_policy(exported), seed=1)
    assert first != sample_actions(fastac.load_policy(exported, seed=2))


def test_loading_needs_numpy_alone(exported):
    script = (
        "import sys, fastac; p = fastac.load_policy('policy.npz'); p.reset(); p.act(); p.act(0);"
        "print([name for name in ('scipy', 'numba', 'h5py', 'click') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_the_first_observation_goes_to_reset_or_act_or_both():
    policy = fastac.export_policy(fastac.train("aliased-tiger", memory="window:2", **SHORT))
    for to_reset, to_act in [("Left", None), (None, "Left"), (1, "Left")]:
        policy.reset(to_reset)
        policy.act(to_act)
        assert policy.agent_state_names[policy.agent_state] == "Left"
    with pytest.raises(InputError, match="never emits 'Left' after agent state 'Left'"):
        policy.act("Left")
    policy.reset()
    with pytest.raises(InputError, match="requires a first observation"):
        policy.act()
    policy.reset("Left")
    with pytest.raises(InputError, match="first observation differs"):
        policy.act("Right")


def test_invalid_observation_raises_input_error(exported):
    policy = fastac.load_policy(exported)
    with pytest.raises(InputError, match="without a first observation"):
        policy.reset("hear-left")
    policy.reset()
    policy.act()
    for observation, message in [
        ("hear-lft", "hear-left"),
        (2, "0 to 1"),
        (-1, "0 to 1"),
        (0.5, "0.5"),
    ]:
        with pytest.raises(InputError, match=message):
            policy.act(observation)
    with pytest.raises(InputError, match="observation is missing"):
        policy.act()


def test_the_command_takes_the_best_seed_or_the_given_one(results, cli):
    best = results[0].final_return.argmax()
    for seed, arguments in [
        (best, [f"{results.path}:0"]),
        (best, [results.path, "--where", "Memory = History:2"]),
        ((best + 1) % 3, [results.path, "--config", 0, "--seed", (best + 1) % 3]),
    ]:
        cli("export", *arguments, "-o", "p.npz", "--overwrite")
        policy = fastac.load_policy("p.npz")
        np.testing.assert_array_equal(policy.probabilities, results[0].policy[seed])
        assert policy.about["final_return"] == results[0].final_return[seed]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "1: tiger, memory=state"),
        (["--config", 1], "acts on the hidden state"),
        (["--config", 2], "no configuration has config=2"),
        (["--config", 0, "--seed", 3], "no seed 3, only 0 to 2"),
        (["--where", "memory"], "NAME=VALUE"),
        (["--where", "memroy=state"], "did you mean 'memory'"),
        (["--config", 0, "-o", "p.h5"], ".npz"),
    ],
)
def test_export_command_reports_errors(results, cli, arguments, message):
    assert message in cli("export", results.path, "-o", "p.npz", *arguments, status=1).output
    assert not list(Path().iterdir())


def test_a_file_is_replaced_only_on_request(results, cli):
    Path("p.npz").write_text("mine")
    assert "--overwrite" in cli("export", f"{results.path}:0", "-o", "p.npz", status=1).output
    assert Path("p.npz").read_text() == "mine"


def test_invalid_policy_file_raises_input_error(exported):
    arrays = dict(np.load(exported))
    newer = json.loads(arrays["fastac_policy"].item()) | {"format_version": 99}
    for changed, message in [
        ({"policy": arrays["policy"]}, "not an exported policy"),
        (arrays | {"policy": arrays["policy"][1:]}, "does not match"),
        (arrays | {"policy": arrays["policy"] * np.nan}, r"policy\[0\]"),
        (arrays | {"fastac_policy": json.dumps(newer)}, "newer fastac"),
        ({"fastac_policy": arrays["fastac_policy"]}, "incomplete"),
        (arrays | {"policy": np.array([{}])}, "plain numbers"),
    ]:
        np.savez("other.npz", **changed)
        with pytest.raises(InputError, match=message):
            fastac.load_policy("other.npz")
    Path("cut.npz").write_bytes(Path(exported).read_bytes()[:-100])
    with pytest.raises(InputError, match=r"cut\.npz"):
        fastac.load_policy("cut.npz")
