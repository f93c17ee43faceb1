"""Conversions to and from Gymnasium environments."""

import importlib
import random
import sys

import numpy as np
import pytest

import fastac
from fastac.algorithms.registry import create_trainer
from fastac.settings.training import Settings
from fastac.user_code.legacy_hashing import matches_unrepeatable_environment

gym = pytest.importorskip("gymnasium")
SHORT = {"iterations": 2, "td_steps": 200, "npg_steps": 200, "seeds": 1, "eval_episodes": 5}


class DoorsEnv(gym.Env):
    """A noisy hint, then one choice. Its spaces are nested and do not start at 0."""

    action_space = gym.spaces.Discrete(2, start=5)
    observation_space = gym.spaces.Dict(
        {"hint": gym.spaces.Discrete(2, start=-1), "rest": gym.spaces.MultiBinary(2)}
    )

    def __init__(self, steps_until_failure=10**9):
        self.steps_until_failure = steps_until_failure

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.door = int(self.np_random.integers(2))
        return self.sample_observation(), {"state": {"door": self.door}}

    def sample_observation(self):
        hint = self.door if self.np_random.random() < 0.9 else 1 - self.door
        return {"rest": np.array([0, 1], np.int8), "hint": hint - 1}

    def step(self, action):
        self.steps_until_failure -= 1
        if self.steps_until_failure < 0:
            raise RuntimeError("step failed")
        return self.sample_observation(), 2.0 * (action - 5 == self.door), True, False, {}


class TextActionEnv(DoorsEnv):
    action_space = gym.spaces.Text(4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "source", ["tiger", "aliased-tiger", "rocksample:3,2", "rocksample-sim:5,3", "hidden-cartpole"]
)
def test_the_wrapper_passes_check_env(source):
    from gymnasium.utils.env_checker import check_env

    env = fastac.to_gymnasium(source, max_steps=20)
    check_env(env)
    assert env.reset(seed=0)[1]["state"] in env.state_space


def test_converted_finite_model_has_the_exact_return():
    run = fastac.train("rocksample:2,1", seeds=1, iterations=5)
    env, policy, returns = fastac.to_gymnasium("rocksample:2,1"), fastac.export_policy(run), []
    for episode in range(1000):
        (observation, _), rewards, terminated = env.reset(seed=episode), [], False
        policy.reset(seed=10**6 + episode)
        while not terminated:
            observation, reward, terminated, _, _ = env.step(policy.act(observation))
            rewards.append(reward)
        returns.append(rewards @ 0.95 ** np.arange(len(rewards)))
    assert abs(np.mean(returns) - run.final_return[0]) < 4 * np.std(returns) / 1000**0.5


def test_hidden_cartpole_matches_gymnasium_dynamics():
    actual_env, reference_env = fastac.to_gymnasium("hidden-cartpole"), gym.make("CartPole-v1")
    for seed in range(20):
        reference_env.reset()
        reference_env.unwrapped.state, ended = actual_env.reset(seed=seed)[1]["state"], False
        while not ended:
            action = int(actual_env.np_random.integers(2))
            observation, *outcome, info = actual_env.step(action)
            assert outcome == list(reference_env.step(action)[1:4])
            np.testing.assert_allclose(
                info["state"], reference_env.unwrapped.state, rtol=0, atol=1e-12
            )
            np.testing.assert_array_equal(observation, info["state"][[0, 2]])
            ended = outcome[1]


def test_training_on_an_environment():
    options = {"discount": 0.5, "iterations": 40, "seeds": 2, "eval_episodes": 400}
    run = fastac.train(DoorsEnv(), **SHORT | options)
    np.testing.assert_allclose(run.final_return, 1.8, atol=0.15)
    repeated = fastac.train(DoorsEnv(), **SHORT | options | {"seeds": 1, "first_seed": 1})
    np.testing.assert_array_equal(repeated.policy_weights[0], run.policy_weights[1])
    policy = fastac.export_policy(run)
    policy.reset({"hint": 0, "rest": [0, 1]}, seed=0)
    assert policy.act() == 6


def test_an_environment_resumes_in_a_new_episode():
    trainer = create_trainer(fastac.load_model("gym:CartPole-v1"), Settings(critic="symmetric"))
    assert (trainer.settings.discount, trainer.settings.policy_features) == (0.99, "tiles:8")
    run = trainer.start_run(0)
    while not run.loop.learner.loop_state["td_steps_done"]:
        run.advance()
    resumed = trainer.start_run(0, run.get_checkpoint())
    while not resumed.iteration:
        resumed.advance()  # Gymnasium refuses a step before a reset
    assert resumed.get_outcome()["policy_weights"].any()


def test_privileged_critic_requires_a_state():
    with pytest.raises(fastac.InputError, match="only critic='symmetric' runs"):
        fastac.train("gym:CartPole-v1")
    model = fastac.from_gymnasium("CartPole-v1", state=lambda env: env.unwrapped.state)
    assert fastac.train(model, critic="informed", information="state1", **SHORT).complete


@pytest.mark.parametrize(
    "source, message",
    [
        (TextActionEnv(), "must be Discrete, MultiDiscrete, MultiBinary or a Box"),
        ("gym:CartPol-v1", "Did you mean"),
        (
            DoorsEnv(steps_until_failure=10),
            r"test_gymnasium.py, line \d+: RuntimeError: step failed",
        ),
        (
            DoorsEnv(steps_until_failure=3000),
            r"step with action \d .* line \d+: RuntimeError: step failed",
        ),
    ],
)
def test_environment_errors_name_the_cause(source, message):
    with pytest.raises(fastac.InputError, match=message):
        fastac.train(source, **SHORT | {"discount": 0, "td_steps": 4000})


def test_runs_never_share_an_environment():
    env = DoorsEnv()
    with pytest.raises(fastac.InputError, match="a new environment at each call"):
        fastac.from_gymnasium(lambda: env)
    with pytest.raises(fastac.InputError, match="each run steps a copy"):
        fastac.from_gymnasium(env, state=lambda _: env.door)


def test_interleaved_copies_each_draw_the_global_sequence_of_their_seed():
    class GlobalNoiseEnv(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, np.random.randn() + random.random(), False, False, {}  # noqa: NPY002

    def draw_rewards(seed):
        numpy_rng, python_rng = np.random.RandomState(seed), random.Random(seed)
        return [numpy_rng.randn() + python_rng.random() for _ in range(5)]

    np.random.seed(7)  # noqa: NPY002
    random.seed(7)
    model, outputs = fastac.from_gymnasium(GlobalNoiseEnv), np.zeros((3, 1))
    steppers = [model.create_stepper() for _ in range(2)]
    for seed, stepper in enumerate(steppers):
        stepper(-1, seed, *outputs)
    rewards = [[stepper(0, 0, *outputs)[0] for stepper in steppers] for _ in range(5)]
    assert np.transpose(rewards).tolist() == [draw_rewards(0), draw_rewards(1)]
    assert np.random.randn() + random.random() == draw_rewards(7)[0]  # noqa: NPY002


def test_only_stored_sweeps_keep_the_sequence_that_a_constructor_seeds():
    class SeededOnceEnv(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

        def __init__(self):
            random.seed(3)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, random.random(), False, False, {}

    model, outputs = fastac.from_gymnasium(SeededOnceEnv), np.zeros((3, 1))
    for variant, expected_seed in [(model, 8), (model.build_legacy_variant(), 3)]:
        stepper = variant.create_stepper()
        stepper(-1, 8, *outputs)
        assert stepper(0, 0, *outputs)[0] == random.Random(expected_seed).random()


class GlobalCoinEnv(gym.Env):
    """Its rewards are an offset, which the constructor draws, plus a fair coin's value."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def __init__(self, draws_offset=False):
        self.offset = random.random() if draws_offset else 0.0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.offset + random.randrange(2), False, False, {}


def test_legacy_seeding_changes_the_hash_even_if_the_pilot_is_equal():
    model = fastac.from_gymnasium(GlobalCoinEnv)  # its observation is constant
    variant = model.build_legacy_variant()
    np.testing.assert_equal(variant.to_arrays(), model.to_arrays())
    assert variant.pilot_samples is not None and model.content_hash != variant.content_hash


def test_constructor_draws_from_the_global_generator_of_the_caller():
    model, outputs = fastac.from_gymnasium(lambda: GlobalCoinEnv(True)), np.zeros((3, 1))
    random.seed(5)
    stepper = model.create_stepper()
    stepper(-1, 0, *outputs)
    assert stepper(0, 0, *outputs)[0] % 1 == pytest.approx(random.Random(5).random())


NOISY_SOURCE = """\
import random, gymnasium
class Noisy(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None): return 0, {}
    def step(self, action): return random.randrange(2), float(action), False, False, {}
"""
NOISY_RELEASED_HASH = "00a2187175b914f8c5d080225b6770182e2d7004a8d6edfadce975cb1ee9c4c5"


@pytest.mark.parametrize("is_edited", [False, True])
def test_released_hash_identifies_an_unrepeatable_environment(is_edited, tmp_path, monkeypatch):
    source = NOISY_SOURCE.replace("return 0", "return 1") if is_edited else NOISY_SOURCE
    (tmp_path / "noisy_env.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("noisy_env")
    del sys.modules["noisy_env"]
    monkeypatch.setitem(sys.modules, "noisy_env", module)
    model = fastac.from_gymnasium(module.Noisy)
    variant = model.build_legacy_variant()
    assert matches_unrepeatable_environment(variant, NOISY_RELEASED_HASH, "3.11") != is_edited
    expected = variant.content_hash
    random.seed(1)
    assert model.build_legacy_variant().content_hash == expected
