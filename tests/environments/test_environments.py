"""Identity, copies, spaces and episodes of Gymnasium environments."""

import ctypes
import json
import runpy
import shutil
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest

import fastac
from fastac.agents.vector import build_vector_agent
from fastac.algorithms.registry import create_trainer
from fastac.models.gym.spaces import find_privileged_keys
from fastac.settings.training import Settings

gym = pytest.importorskip("gymnasium")
spaces = gym.spaces
SHORT = {"critic": "symmetric", "iterations": 2, "td_steps": 50, "npg_steps": 50, "seeds": 1}
SHORT |= {"eval_episodes": 4, "eval_every": 1000, "jobs": 1}
LEARNING = SHORT | {"iterations": 60, "td_steps": 200, "npg_steps": 200, "discount": 0.5}
LEARNING |= {"eval_episodes": 300}
BIT = spaces.Discrete(2)
RELEASED_DATA = Path(__file__).parents[1] / "data" / "format_v1"


class CueEnv(gym.Env):
    """One-step episodes in which the action that equals a random cue has reward 1."""

    action_space = BIT

    def __init__(self, observation_space=BIT, observe=int, get_info=lambda cue: {}):
        self.observation_space, self.observe, self.get_info = observation_space, observe, get_info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.observe(self.cue), self.get_info(self.cue)

    def step(self, action):
        return self.observe(self.cue), self.compute_reward(action), True, False, {}

    def compute_reward(self, action):
        return float(action == self.cue)


class CounterEnv(gym.Env):
    """Each step has reward 1, and the last of `length` steps has `last_reward`."""

    observation_space = action_space = BIT

    def __init__(self, length=None, last_reward=1.0):
        self.length, self.last_reward = length, last_reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        is_last = self.step_count == self.length
        return 0, self.last_reward if is_last else 1.0, is_last, False, {}


def compute_hash(env):
    return fastac.from_gymnasium(env).content_hash


def set_attributes(target, **attributes):
    vars(target).update(attributes)
    return target


@pytest.mark.parametrize(
    "build",
    [
        lambda value: CounterEnv(3000, value),
        lambda value: lambda: CounterEnv(3000, value),
        lambda value: lambda: set_attributes(CounterEnv(3000, value), lock=threading.Lock()),
        lambda value: gym.wrappers.RecordEpisodeStatistics(CounterEnv(3000, value)),
        lambda value: gym.wrappers.TimeLimit(CounterEnv(), 3000 + int(value)),
        lambda value: gym.wrappers.ClipReward(CounterEnv(3000, 99.0), 0, value),
        lambda value: lambda: gym.make("CartPole-v1", max_episode_steps=500 + int(value)),
    ],
)
def test_hash_covers_values_that_the_pilot_never_reaches(build):
    assert compute_hash(build(1.0)) == compute_hash(build(1.0)) != compute_hash(build(50.0))


@pytest.mark.parametrize("wrapper", ["FlattenObservation", "TimeAwareObservation"])
def test_wrapper_that_uses_singledispatch_has_a_repeatable_hash(wrapper):
    def compute_hash(step_limit):
        env = getattr(gym.wrappers, wrapper)(gym.make("CartPole-v1", max_episode_steps=step_limit))
        return fastac.from_gymnasium(env).content_hash

    assert compute_hash(400) == compute_hash(400) != compute_hash(500)


def test_hash_ignores_earlier_episodes():
    env = gym.make("CartPole-v1")
    before = compute_hash(env)
    env.reset()
    env.step(env.action_space.sample())
    assert compute_hash(env) == before


def test_registered_environment_has_the_same_hash_in_another_process():
    code = "import fastac; print(fastac.load_model('gym:FrozenLake-v1').content_hash)"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.strip() == fastac.load_model("gym:FrozenLake-v1").content_hash


class LockedEnv(CounterEnv):
    """Its last reward comes from `source`, in an attribute that cannot be hashed."""

    def __init__(self, source):
        super().__init__(2100)
        self.handle = threading.Lock(), source

    def step(self, action):
        self.last_reward = self.handle[1]()
        return super().step(action)


@pytest.fixture
def register(monkeypatch):
    def register_entry_point(entry_point, **kwargs):
        spec = gym.envs.registration.EnvSpec("Registered-v0", entry_point, kwargs=kwargs)
        monkeypatch.setitem(gym.registry, spec.id, spec)
        return f"gym:{spec.id}"

    return register_entry_point


def test_registered_environment_is_identified_by_its_arguments_and_code(register, monkeypatch):
    def compute_factory_hash(reward):
        monkeypatch.setitem(globals(), "create_env", lambda: LockedEnv(lambda: reward))
        return fastac.load_model(register(f"{__name__}:create_env")).content_hash

    def compute_argument_hash(reward):
        return fastac.load_model(register(LockedEnv, source=lambda: reward)).content_hash

    for compute in (compute_factory_hash, compute_argument_hash):
        assert compute(1.0) == compute(1.0) != compute(50.0)


def test_registered_environment_with_unhashable_code_is_never_finished(register, tmp_path):
    def register_with_reward(reward):
        read_reward = ctypes.CFUNCTYPE(ctypes.c_double)(lambda: reward)
        return register(LockedEnv, source=lambda: read_reward())

    fastac.train(register_with_reward(1.0), tmp_path / "results.h5", **SHORT)
    with pytest.raises(fastac.InputError, match="has changed"):
        fastac.train(register_with_reward(50.0), tmp_path / "results.h5", **SHORT)


def test_sweep_keeps_different_environments_apart(tmp_path):
    results = fastac.train([CounterEnv(2100, reward) for reward in (1.0, 2.0, 3.0)], **SHORT)
    assert [run.episode_return[0, -1] for run in results] == [2100, 2101, 2102]
    for _ in range(2):
        fastac.train(CounterEnv(2100, 1.0), tmp_path / "results.h5", **SHORT)
    with pytest.raises(fastac.InputError, match="model CounterEnv has changed"):
        fastac.train(CounterEnv(2100, 2.0), tmp_path / "results.h5", **SHORT)


class EzPickleEnv(CounterEnv, gym.utils.EzPickle):
    def __init__(self, has_lock=False):
        CounterEnv.__init__(self, 1)
        gym.utils.EzPickle.__init__(self, has_lock)
        self.engine = {"lock": threading.Lock() if has_lock else None, "scale": 1.0}

    def step(self, action):
        return 0, self.last_reward * self.engine["scale"], True, False, {}


@pytest.mark.parametrize("has_lock", [False, True])
@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: gym.wrappers.TimeLimit(env, 5)])
def test_copy_keeps_attributes_of_ezpickle_environment(has_lock, wrap):
    env = EzPickleEnv(has_lock)
    env.last_reward, env.engine["scale"] = 7.0, 2.0
    assert fastac.train(wrap(env), **SHORT).final_return[0] == 14
    is_hashable = compute_hash(wrap(env)) == compute_hash(wrap(env))
    assert is_hashable != has_lock


@pytest.mark.parametrize(
    "env, expected",
    [
        (gym.wrappers.TimeLimit(CounterEnv(), 200), 200),
        (gym.Wrapper(gym.wrappers.TimeLimit(CounterEnv(), 300)), 300),
        (CounterEnv(2500), 2500),
        (CounterEnv(), np.nan),
    ],
)
def test_evaluation_plays_episodes_to_their_end(env, expected, monkeypatch):
    monkeypatch.setattr("fastac.environments.evaluation._ENVIRONMENT_EPISODE_CAP", 3000)
    run = fastac.train(env, **SHORT | {"discount": 0.9, "eval_episodes": 2})
    np.testing.assert_equal([run.episode_return[0, -1], run.episode_length[0, -1]], [expected] * 2)
    assert run.final_return[0] == pytest.approx(10, abs=1e-4)


def reset_counter(state, observation, rng):
    pass


def step_counter(state, action, observation, rng):
    state[0] += 1
    return 1.0, state[0] == 5000


def test_simulator_episodes_play_to_their_end(tiger):
    counter = fastac.Simulator(
        reset=reset_counter, step=step_counter, state={"time": 5001}, observation={"none": 1},
        actions=2, discount=0.9, rewards=(0, 1),
    )  # fmt: skip
    assert fastac.train(counter, **SHORT).episode_return.tolist() == [[5000, 5000]]
    endless = fastac.train(tiger, **SHORT)
    assert np.isnan(endless.episode_return).all() and np.isfinite(endless.expected_return).all()
    with pytest.raises(fastac.InputError, match="its episodes are endless"):
        pytest.importorskip("fastac.plots").plot_curves(endless, quantity="episode_return")


@pytest.mark.parametrize(
    "policy_key, critic_key, options",
    [
        ("policy", "critic", {}),
        ("state", "privileged_state", {}),
        ("sensor", "truth", {"privileged_keys": ["truth"]}),
    ],
)
def test_only_the_critic_reads_the_privileged_group(policy_key, critic_key, options, caplog):
    space = spaces.Dict({policy_key: BIT, critic_key: BIT})
    env = CueEnv(space, lambda cue: {policy_key: 0, critic_key: cue})
    model = fastac.from_gymnasium(env, **options)
    assert (model.observation.names, model.state.names) == ((policy_key,), (critic_key,))
    assert ("only the critic reads" in caplog.text) == (not options)
    run = fastac.train(model, **LEARNING | {"critic": "asymmetric"})
    assert run.final_return[0] == pytest.approx(0.5, abs=0.12)
    policy = fastac.export_policy(run)
    for observation in ({policy_key: 1, critic_key: 0}, {policy_key: 1}, 1):
        policy.reset(observation)
        assert policy.agent_state.tolist() == [1, 1]


def test_privileged_keys_are_validated():
    env = CueEnv(spaces.Dict(policy=BIT, critic=BIT), lambda cue: {"policy": 0, "critic": cue})
    assert len(fastac.from_gymnasium(env, privileged_keys=()).observation) == 2
    with pytest.raises(fastac.InputError, match="did you mean 'critic'"):
        fastac.from_gymnasium(env, privileged_keys="critik")
    with pytest.raises(fastac.InputError, match="FlattenObservation merges"):
        fastac.from_gymnasium(gym.wrappers.FlattenObservation(env))


@pytest.mark.parametrize(
    "key, is_privileged",
    [
        *[(key, True) for key in ("obs_critic", "criticObs", "STATE_PRIVILEGED", "priv_info")],
        *[(key, False) for key in ("critical", "non_privileged", "unprivileged")],
    ],
)
def test_privileged_word_may_be_anywhere_in_a_key(key, is_privileged):
    assert find_privileged_keys(spaces.Dict({"obs": BIT, key: BIT})) == [key] * is_privileged


def test_nested_privileged_group_is_refused():
    groups = spaces.Dict(policy=BIT, critic=BIT)
    for space in (spaces.Dict(obs=groups), spaces.Tuple([groups])):
        with pytest.raises(fastac.InputError, match=r"\['critic'\] has a privileged name"):
            find_privileged_keys(space)
        assert find_privileged_keys(space, ()) == []
    assert find_privileged_keys(spaces.Dict(obs=BIT, privileged=groups)) == ["privileged"]


def build_box_env(low=0, high=9, dtype=np.float32, shape=(1,)):
    return CueEnv(spaces.Box(low, high, shape, dtype), lambda cue: np.full(shape, 4 + cue, dtype))


class RunningMean(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.mean, self.count = 0.0, 0

    def observation(self, observation):
        self.count += 1
        self.mean += (observation - self.mean) / self.count
        return observation - self.mean


class SeededNoise(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.rng, self.noise = np.random.default_rng(0), 0.0

    def observation(self, observation):
        self.noise = self.rng.normal()
        return observation + self.noise


def test_changing_observation_statistics_are_refused():
    normalized = gym.wrappers.NormalizeObservation(build_box_env())
    with pytest.raises(fastac.InputError, match="update_running_mean = False"):
        fastac.from_gymnasium(gym.wrappers.TimeLimit(normalized, 5))
    with pytest.raises(fastac.InputError, match=r"RunningMean keeps changing .* \(mean\)"):
        fastac.from_gymnasium(RunningMean(build_box_env()))
    normalized.update_running_mean, normalized.obs_rms.mean = False, np.array([4.0])
    assert fastac.from_gymnasium(normalized).observation.ranges.ravel() == pytest.approx([0, 1])
    assert len(fastac.from_gymnasium(SeededNoise(build_box_env())).observation) == 1


class Average:
    value = None

    def subtract(self, observation):
        self.value = observation if self.value is None else 0.99 * self.value + 0.01 * observation
        return observation - self.value


def normalize_by_method():
    return gym.wrappers.TransformObservation(build_box_env(), Average().subtract, None)


class LazyAverage(gym.ObservationWrapper):
    average = None

    def observation(self, observation):
        self.average = self.average or Average()
        return self.average.subtract(observation)


def normalize_lazily():
    return LazyAverage(build_box_env())


def normalize_by_closure():
    mean = 0.0

    def subtract_mean(observation):
        nonlocal mean
        mean += 0.01 * (observation - mean)
        return observation - mean

    return gym.wrappers.TransformObservation(build_box_env(), subtract_mean, None)


@pytest.mark.parametrize("make_env", [normalize_by_method, normalize_lazily, normalize_by_closure])
@pytest.mark.parametrize("is_instance", [False, True])
def test_changing_statistics_in_functions_and_new_attributes_are_refused(make_env, is_instance):
    with pytest.raises(fastac.InputError, match="keeps changing its statistics"):
        fastac.from_gymnasium(make_env() if is_instance else make_env)


class RunningRewardScale(gym.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.total = 1.0

    def reward(self, reward):
        self.total += reward
        return reward / self.total


def test_changing_reward_statistics_are_refused():
    normalized = gym.wrappers.NormalizeReward(CounterEnv(3))
    with pytest.raises(fastac.InputError, match="Remove NormalizeReward"):
        fastac.from_gymnasium(normalized)
    with pytest.raises(fastac.InputError, match=r"RunningRewardScale keeps changing .* \(total\)"):
        fastac.from_gymnasium(RunningRewardScale(CounterEnv(3)))
    normalized.update_running_mean, normalized.return_rms.var = False, np.array(4.0)
    assert fastac.train(normalized, **SHORT).episode_return[0, -1] == pytest.approx(1.5)
    assert (
        fastac.from_gymnasium(gym.wrappers.RecordEpisodeStatistics(CounterEnv(3))).rewards[1] == 1
    )


@pytest.mark.parametrize(
    "low, high, dtype, expected",
    [
        (0, 255, np.uint8, 256),
        (-1000, 1000, np.int32, 2001),
        (-1000, 1000, np.float32, (4, 5)),
        (3, 6, np.float32, (3, 6)),
    ],
)
def test_loose_box_bounds_are_replaced(low, high, dtype, expected):
    env = build_box_env(low, high, dtype, (2,))
    model = fastac.from_gymnasium(
        env, lambda env: env.observe(env.cue), state_space=env.observation_space
    )
    assert model.observation.kinds == model.state.kinds == (expected, expected)


class ArrayRewardEnv(CueEnv):
    def compute_reward(self, action):
        return np.array([float(action == self.cue)])


@pytest.mark.parametrize(
    "env",
    [
        build_box_env(0, 255, np.uint8, (3, 3, 3)),
        CueEnv(spaces.Dict(cue=BIT, task=spaces.Text(8)), lambda cue: {"cue": cue, "task": "go"}),
        CueEnv(spaces.Dict(task=spaces.Text(8)), lambda cue: {"task": ["left", "right"][cue]}),
        CueEnv(spaces.Dict({10: BIT, 2: BIT}), lambda cue: {10: cue, 2: 0}),
        CueEnv(get_info=lambda cue: {"state": "running"}),
        CueEnv(get_info=lambda cue: {"state": [0] * cue}),
        ArrayRewardEnv(),
    ],
)
def test_exported_policy_matches_the_cue(env):
    policy = fastac.export_policy(fastac.train(env, **LEARNING))
    for cue in (0, 1):
        policy.reset(env.observe(cue))
        assert policy.probabilities[cue] > 0.9


def test_unusable_state_is_reported_to_a_critic_that_needs_it():
    with pytest.raises(fastac.InputError, match=r"cannot read .* not 'running'. Use critic='symm"):
        fastac.train(CueEnv(get_info=lambda cue: {"state": "running"}))


class RecallEnv(gym.Env):
    """Random symbols. The state has the last three, and two continuous distractors."""

    observation_space = action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.symbols = [0, 0, 0]
        return self.step(0)[::4]

    def step(self, action):
        reward = float(action == self.symbols[0])
        self.symbols = [*self.symbols[1:], int(self.np_random.integers(4))]
        state = np.array(self.symbols), self.np_random.random(2)
        return self.symbols[-1], reward, False, False, {"state": state}


def test_compared_critics_get_equal_features_and_rates():
    model = fastac.from_gymnasium(RecallEnv())
    critics = ("asymmetric", "symmetric", "state")
    resolved = [build_vector_agent(model, Settings(critic=critic))[1] for critic in critics]
    assert len({(settings.critic_features, settings.policy_features) for settings in resolved}) == 1
    tiger = fastac.load_model("tiger")
    trainers = [
        create_trainer(tiger, Settings(critic=critic, features="additive")) for critic in critics
    ]
    assert {trainer.settings.td_rate for trainer in trainers} == {0.1}


def test_default_features_generalize_over_a_long_window():
    env = gym.wrappers.TimeLimit(RecallEnv(), 100)
    options = {"memory": "window:12", "td_steps": 500, "npg_steps": 500, "eval_episodes": 10}
    run = fastac.train(env, **LEARNING | options | {"discount": 0.95, "iterations": 100})
    assert run.settings["policy_features"] == "factored"
    assert run.episode_return[0, -1] > 85  # 25 for the uniform policy


class FactoredActionEnv(CueEnv):
    def __init__(self, action_space, suffix):
        super().__init__()
        self.action_space, self.suffix = action_space, suffix

    def compute_reward(self, action):
        if action not in self.action_space:
            raise ValueError(action)
        return float(action.ravel().tolist() == [self.cue, self.suffix])


@pytest.mark.parametrize(
    "space, suffix",
    [(spaces.MultiDiscrete([2, 3], start=[0, 5]), 7), (spaces.MultiBinary([1, 2]), 1)],
)
def test_factored_actions(space, suffix, tmp_path):
    run = fastac.train(FactoredActionEnv(space, suffix), tmp_path / "results.h5", **LEARNING)
    assert run.final_return[0] > 0.9
    fastac.export_policy(run, tmp_path / "policy.npz")
    action = fastac.load_policy(tmp_path / "policy.npz", seed=0).act(1)
    assert action in space and action.ravel().tolist() == [1, suffix]


class MaskedEnv(CueEnv):
    """The reward is the action's index. Action 2 is valid only with the unobserved cue 1."""

    action_space = spaces.Discrete(3)

    def __init__(self):
        super().__init__(observe=lambda cue: 0)

    def action_masks(self):
        return np.array([True, True, self.cue == 1])

    def compute_reward(self, action):
        if not self.action_masks()[action]:
            raise ValueError(action)
        return float(action)


def test_masked_policy_takes_the_best_valid_action(tmp_path):
    run = fastac.train(MaskedEnv(), tmp_path / "results.h5", **LEARNING | {"eval_episodes": 2000})
    np.testing.assert_allclose(run.expected_return[0], [0.75, 1.5], atol=0.07)
    fastac.export_policy(run, tmp_path / "policy.npz")
    policy = fastac.load_policy(tmp_path / "policy.npz", seed=0)
    assert [policy.act(0, action_mask=mask) for mask in ([1, 1, 0], [1, 1, 1])] == [1, 2]
    with pytest.raises(fastac.InputError, match="action_mask is missing"):
        policy.act(0)


@pytest.mark.parametrize(
    "space, mask, expected",
    [
        (spaces.MultiDiscrete([2, 3]), [0, 1, 1, 0, 1], ["1_0", "1_2"]),
        (spaces.MultiDiscrete([2, 3]), ([1, 0], [0, 1, 1]), ["0_1", "0_2"]),
        (spaces.MultiDiscrete([2, 3]), [1, 0, 0, 0, 0, 1], ["0_0", "1_2"]),
        (spaces.MultiBinary(3), [0, 1, 2], ["0_1_0", "0_1_1"]),
        (spaces.MultiBinary(2), [0, 1, 1, 1], ["1_0", "1_1"]),
    ],
)
def test_mask_formats(space, mask, expected):
    env = set_attributes(FactoredActionEnv(space, 0), get_info=lambda cue: {"action_mask": mask})
    model = fastac.from_gymnasium(env)
    is_valid = model.to_arrays()["default_action_mask"] > 0
    assert np.array(model.action_names)[is_valid].tolist() == expected


def test_help_works_without_gymnasium():
    code = (
        "import sys; sys.modules['gymnasium'] = None; import fastac; fastac.to_gymnasium('tiger')"
    )
    code = code.replace("fastac.to_gymnasium", "help(fastac); fastac.to_gymnasium")
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "to_gymnasium" in result.stdout
    assert "InputError: this needs Gymnasium: pip install gymnasium" in result.stderr


def test_initial_policy_keeps_its_scaling():
    space = spaces.Box(-1000, 1000, (1,))
    first, second = (
        CueEnv(space, lambda cue, scale=scale: np.array([scale * cue], np.float32))
        for scale in (1, 2)
    )
    trained = fastac.train(first, **SHORT)
    continued = fastac.train(second, initial_policy=trained, **SHORT)
    assert fastac.export_policy(continued).observation.kinds == ((0, 1),)


def test_stored_sweep_keeps_its_default_features(tmp_path, monkeypatch):
    env, options = gym.wrappers.TimeLimit(RecallEnv(), 20), SHORT | {"memory": "window:12"}
    with monkeypatch.context() as patch:
        patch.setattr(
            "fastac.agents.vector.choose_default_features", lambda *arguments: "hashed:64"
        )
        fastac.train(env, tmp_path / "results.h5", **options)
    extended = fastac.train(env, tmp_path / "results.h5", **options | {"iterations": 3})
    assert extended.complete
    assert (
        extended.settings["critic_features"] == extended.settings["policy_features"] == "hashed:64"
    )


@pytest.mark.parametrize("name", ["gym-discrete", "gym-box"])
def test_released_sweep_extends_with_its_own_scaling(name, tmp_path):
    shutil.copy(RELEASED_DATA / "gym-discrete.h5", tmp_path)
    with tarfile.open(RELEASED_DATA / "tiles.tar.xz") as archive:
        archive.extract("gym-box.h5", tmp_path)
    options = json.loads((RELEASED_DATA / "manifest.json").read_text())["sweeps"][name]
    path = tmp_path / f"{name}.h5"
    released = fastac.export_policy(path).observation
    for iterations in (7, 8):
        results = fastac.train(out=path, jobs=1, **options | {"iterations": iterations})
        assert results.complete and fastac.export_policy(results).observation == released


def test_released_sweep_that_read_a_privileged_group(tmp_path, caplog):
    script = runpy.run_path(RELEASED_DATA / "generate_privileged.py")
    env, options = script["PrivilegedEnv"](), script["OPTIONS"]
    path = shutil.copy(RELEASED_DATA / "privileged.h5", tmp_path)
    released_returns = fastac.open_results(path).expected_return
    with pytest.raises(fastac.InputError, match=r"\['critic'\].*privileged_keys=\(\)"):
        fastac.train(env, path, iterations=6, **options)
    model = fastac.from_gymnasium(env, privileged_keys=())
    for iterations, extra in [(6, {}), (8, {"final_episodes": 0}), (10, {"final_episodes": 0})]:
        results = fastac.train(model, path, iterations=iterations, **options | extra)
        # The episodes are endless, and the entire curve keeps the release's truncation.
        assert results.episode_length.tolist() == [[20] * (iterations // 2 + 1)]
    np.testing.assert_array_equal(results.expected_return[:, :3], released_returns)
    assert fastac.export_policy(results).observation.names == ("critic", "policy")
    assert results.attributes["episode_truncation"] == 20 and "first 20 steps" in caplog.text
