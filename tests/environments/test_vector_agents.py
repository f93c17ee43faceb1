"""Memories, features and exported policies."""

import subprocess
import sys

import numpy as np
import pytest

import fastac
from fastac.features.vector import FeatureInputs, build_named_features
from fastac.memory.vector import build_named_memory
from fastac.spaces.variables import Variables

SHORT = {"iterations": 3, "td_steps": 500, "npg_steps": 500, "seeds": 1, "eval_episodes": 10}
MIXED_VARIABLES = Variables.from_declaration({"x": (-1, 1), "door": 3, "y": (0, 10)}, "state")


def encode_values(name, values, variables=MIXED_VARIABLES):
    features = build_named_features(
        name, FeatureInputs.from_variables(variables, list(range(len(values))), None), 2
    )
    out = features.allocate_output()
    features.encode(np.array(values, float), np.zeros(0), out)
    assert features.find_violation(out) is None
    return out


@pytest.mark.parametrize(
    "name, expected",
    [
        ("none", [0]),
        ("window:2", [0.5, 1, 0.25, 2, 2]),
        ("history:4", [0.5, 1, 1, 0.25, 2, 2, 1, 0, 0, 0, 0, 0, 3]),
        ("change", [0.5, 1, 0.25, 2]),
    ],
)
def test_builtin_memory_updates(name, expected):
    memory = build_named_memory(
        name, Variables.from_declaration({"x": (0, 1), "door": 3}, "observation"), 2
    )
    vector = np.zeros(memory.size)
    for action, observation in [(-1, [1, 0]), (1, [0.25, 2]), (0, [0.5, 1])]:
        memory.update(vector, action, np.array(observation))
    assert vector.tolist() == expected


def test_shared_tile_count_decreases_with_distance():
    reference = encode_values("tiles:8", [0.013, 1, 5.01])
    shared = [
        (encode_values("tiles:8", [0.013 + dx, 1, 5.01]) == reference).sum()
        for dx in (0.05, 0.1, 0.2)
    ]
    assert shared == [6, 4, 0]  # a tile is 0.2 wide
    assert not (encode_values("tiles:8", [0.013, 2, 5.01]) == reference).any()
    encode_values("tiles:8", [1e300, 0, -1e300])


def test_fourier_features_approximate_a_gaussian_kernel():
    reference = encode_values("fourier:8000", [0, 1, 5])
    near, other = (
        encode_values("fourier:8000", [0.2, 1, 5]),
        encode_values("fourier:8000", [0, 2, 5]),
    )
    assert 2 * reference @ near == pytest.approx(np.exp(-((2 * np.pi * 0.1) ** 2)), abs=0.04)
    assert 2 * reference @ other == pytest.approx(0, abs=0.04)


def test_discrete_features_distinguish_values():
    variables = Variables.from_declaration({"a": 30, "b": 2, "c": 30}, "state")
    points = list(np.ndindex(30, 2, 30))
    assert [encode_values("tabular", point, variables)[0] for point in points] == list(range(1800))
    buckets = {encode_values("hashed:4000", point, variables)[0] for point in points}
    assert len(buckets) == pytest.approx(2000 * (1 - np.exp(-0.9)), rel=0.05)
    assert encode_values("additive", [-5, 2, 5]).tolist() == [0, 18, 27]


def test_builtin_feature_values_never_change():
    """Exported policies name their features, so these values must never change."""
    assert encode_values("tiles:2", [0.3, 1, 7]).tolist() == [2392, 6614]
    np.testing.assert_allclose(
        encode_values("fourier:3", [0.3, 1, 7]), [0.57735, -0.063926, -0.233281], atol=1e-6
    )
    np.testing.assert_allclose(encode_values("linear", [0.5, 1, 7.5]), [2 / 3, 0, 2 / 3, 1 / 3])


def estimate_return(env, policy, episodes, discount):
    returns = np.zeros(episodes)
    for episode in range(episodes):
        (observation, _), weight, done = env.reset(seed=episode), 1.0, False
        policy.reset(seed=episode)
        while not done:
            observation, reward, *ended, _ = env.step(policy.act(observation))
            returns[episode] += weight * reward
            weight, done = weight * discount, any(ended)
    return returns.mean(), returns.std() / np.sqrt(episodes)


@pytest.mark.parametrize(
    "source, options",
    [
        ("hidden-cartpole", {"iterations": 15}),
        ("hidden-cartpole", {"iterations": 12, "features": "tiles:8", "bootstrap": 4}),
        ("rocksample-sim:4,4", {"iterations": 40}),
    ],
)
def test_exported_policy_return_matches_training_estimate(source, options, tmp_path):
    pytest.importorskip("gymnasium")
    run = fastac.train(source, out=tmp_path / "run.h5", seeds=1, **options)
    fastac.export_policy(run, tmp_path / "policy.npz")
    policy = fastac.load_policy(tmp_path / "policy.npz")
    mean, error = estimate_return(
        fastac.to_gymnasium(source, 500), policy, 100, run.settings["discount"]
    )
    assert abs(mean - run.final_return[0]) < 4.5 * error
    assert mean - run.expected_return[0, 0] > 6 * error
    continued = fastac.train(source, initial_policy=tmp_path / "policy.npz", **options | SHORT)
    assert continued.expected_return[0, 0] > (run.expected_return[0, 0] + mean) / 2
    with pytest.raises(fastac.InputError, match="was trained with memory="):
        fastac.train(source, initial_policy=tmp_path / "run.h5", memory="window:2", **SHORT)


def test_policy_imports_only_numpy(tmp_path):
    fastac.export_policy(fastac.train("hidden-cartpole", **SHORT), tmp_path / "p.npz")
    code = (
        "import sys, fastac; policy = fastac.load_policy('p.npz'); policy.reset([0, 0]);"
        "assert policy.act() in (0, 1); assert not {'numba', 'scipy', 'h5py'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    policy = fastac.load_policy(tmp_path / "p.npz")
    for observation, message in [
        ([0, 0, 0, 0], "2 values"),
        ([0, np.nan], "angle"),
        (None, "missing"),
    ]:
        with pytest.raises(fastac.InputError, match=message):
            policy.act(observation)


def encode_signs(state, memory, out):
    out[0] = 4 * (state[0] > 0) + 2 * (state[1] > 0) + (memory[1] > 0)


@pytest.mark.parametrize(
    "critic, visited",
    [("asymmetric", {1, 3, 5, 7}), ("symmetric", {1}), ("state", {2, 4, 6}), ("informed", {1, 3})],
)
def test_hidden_feature_inputs_are_zero(critic, visited, tmp_path):
    features = fastac.FeatureMap(encode_signs, 8, active=1)
    run = fastac.train(
        "rocksample-sim:2,1", memory="window:1", features=features, critic=critic,
        information="y" if critic == "informed" else None, **SHORT | {"td_steps": 5000},
    )  # fmt: skip
    used = set(np.flatnonzero(run.critic_weights[0].any(axis=1)))
    first = {"asymmetric": 2, "informed": 2}.get(critic, 0)  # before any observation
    assert used == visited | {first}
    assert set(np.flatnonzero(run.policy_weights[0].any(axis=1))) <= {0, 1}

    fastac.export_policy(run, tmp_path / "p.npz")
    for code in [(), fastac.FeatureMap(encode_signs, 9, active=1)]:
        with pytest.raises(fastac.InputError, match="contains no code"):
            fastac.load_policy(tmp_path / "p.npz", code=code)
    assert fastac.load_policy(tmp_path / "p.npz", code=features).act() in range(6)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"sampler": "exact"}, "needs a finite model"),
        ({"sampler": "expected"}, "needs a finite model"),
        ({"memory": "state"}, "never read the state"),
        ({"memory": "belief:4"}, "needs a finite model"),
        ({"memory": "window:100000"}, "limit"),
        ({"memory": np.zeros((2, 2, 2))}, "fastac.Memory"),
        ({"memory": "none", "features": "own"}, "declares none"),
        ({"features": "tabular"}, "position is continuous"),
        ({"features": "fourier:1e6"}, "8,192"),
        ({"critic": "informed"}, "position, speed, angle, spin"),
        ({"critic": "informed", "information": "speed+spn"}, "did you mean 'spin'"),
        ({"initial_policy": np.ones((2, 2)) / 2}, "trained on a simulator"),
    ],
)
def test_invalid_settings_raise_input_error(options, message):
    with pytest.raises(fastac.InputError, match=message):
        fastac.train("hidden-cartpole", **options)


def test_options_for_the_other_model_kind_are_rejected():
    for options in ({"memory": "change"}, {"memory": "own"}, {"features": "linear"}):
        with pytest.raises(fastac.InputError, match="simulator"):
            fastac.train("tiger", **options)
    for function in (fastac.analyze, fastac.evaluate, fastac.agent_states):
        with pytest.raises(fastac.InputError, match="tables of a finite model"):
            function("hidden-cartpole")
