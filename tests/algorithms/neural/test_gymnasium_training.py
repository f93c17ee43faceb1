"""Neural agents on Gymnasium environments: action spaces, masks, truncation and workers."""

import gc
import logging
import math
import os
import random
import subprocess

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import fastac
from fastac.algorithms.base import worker_process_count
from fastac.algorithms.registry import create_trainer
from fastac.errors import InputError, NumericalError
from fastac.kernels.simulator.frames import TERMINATED
from fastac.settings.training import Settings

OPTIONS = {
    "memory": "gru:16",
    "num_envs": 16,
    "rollout_steps": 16,
    "iterations": 25,
    "eval_every": 100,
    "eval_episodes": 50,
    "seeds": 1,
    "jobs": 1,
}


def define_cue_env(action_space, targets, mask=None):
    """One-step episodes that reward an action near `targets[cue]`. The class pickles by value."""

    class CueEnv(gym.Env):
        observation_space = spaces.Discrete(2, start=5)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.cue = int(self.np_random.integers(2))
            info = {} if mask is None else {"action_mask": mask[self.cue]}
            return 5 + self.cue, info | {"state": self.cue}

        def step(self, action):
            is_masked = mask is not None and np.ravel(action)[0] == 1 - self.cue
            if is_masked or not action_space.contains(action):
                raise ValueError(f"action {action} is invalid")
            error = np.abs(np.asarray(action, float) - targets[self.cue]).mean()
            return 5, -float(error), True, False, {}

    CueEnv.action_space = action_space
    return CueEnv


@pytest.mark.parametrize(
    ("space", "targets", "mask"),
    [
        (spaces.Discrete(3, start=-1), [-1, 1], None),
        (spaces.MultiDiscrete([2, 3], start=[1, 0]), [[1, 2], [2, 0]], None),
        (spaces.MultiBinary(14), [[0, 1] * 7, [1, 0] * 7], None),
        (spaces.Box(2, 4, (1, 2)), [[2, 4], [4, 2]], None),
        (spaces.Discrete(3), [0, 1], [[1, 0, 1], [0, 1, 1]]),
        (spaces.MultiDiscrete([3, 2]), [[0, 1], [1, 0]], [[1, 0, 1, 1, 1], [0, 1, 1, 1, 1]]),
        (spaces.MultiDiscrete([3] * 8), [[0] * 8, [1] * 8], [[1, 0] + [1] * 22, [0] + [1] * 23]),
    ],
)
def test_action_space_is_learned_and_exported(space, targets, mask, tmp_path):
    env = define_cue_env(space, targets, mask)()
    run = fastac.train(env, **OPTIONS)
    assert run.episode_return[0, 0] < -0.3
    assert run.episode_return[0, -1] > -0.15
    fastac.export_policy(run, tmp_path / "policy.npz")
    policy, rewards = fastac.load_policy(tmp_path / "policy.npz", seed=0), []
    for seed in range(100):
        observation, info = env.reset(seed=seed)
        policy.reset()
        rewards.append(env.step(policy.act(observation, info.get("action_mask")))[1])
    assert np.mean(rewards) > -0.2


def test_continuous_actions_default_to_a_network():
    options = {"critic": "symmetric", "iterations": 1, "rollout_steps": 4, "eval_episodes": 2}
    run = fastac.train("gym:Pendulum-v1", seeds=1, jobs=1, **options)
    assert (run.settings["algorithm"], run.settings["policy_features"]) == ("ppo", "mlp:64x64")
    assert run.episode_length[0, -1] == 200


class EndingEnv(gym.Env):
    """Both actions end the episode. Only the truncation, which has the lower reward, bootstraps."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, 1.0 if action else 0.8, bool(action), not action, {}


def test_truncation_bootstraps_and_termination_does_not():
    options = OPTIONS | {"memory": "none", "features": "mlp:8", "critic": "symmetric"}
    assert fastac.train(EndingEnv(), **options).episode_return[0, -1] < 0.83


def test_worker_processes_change_no_number(tmp_path, caplog):
    class RecordingEnv(define_cue_env(spaces.Discrete(2), [0, 1])):
        def close(self):
            (tmp_path / str(os.getpid())).touch()

    options = OPTIONS | {"iterations": 3}
    expected = fastac.train(RecordingEnv(), **options)
    assert len(list(tmp_path.iterdir())) == 1
    actual = fastac.train(RecordingEnv(), **options | {"jobs": 2})
    assert "worker process" not in caplog.text
    assert len(list(tmp_path.iterdir())) == 3
    np.testing.assert_array_equal(actual.policy_weights, expected.policy_weights)
    np.testing.assert_array_equal(actual.expected_return, expected.expected_return)


@pytest.mark.parametrize("seeds_itself", [False, True])
def test_global_generators_change_no_number_with_jobs(seeds_itself, caplog):
    class GlobalNoiseEnv(gym.Env):
        observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            if seeds_itself:
                np.random.seed(seed)  # noqa: NPY002
                random.seed(seed)
            return 0, {}

        def step(self, action):
            return 0, action + np.random.randn(), random.random() < 0.3, False, {}  # noqa: NPY002

    options = OPTIONS | {"iterations": 2, "critic": "symmetric"}
    expected = fastac.train(GlobalNoiseEnv(), **options)
    actual = fastac.train(GlobalNoiseEnv(), **options | {"jobs": 2})
    assert not caplog.text
    assert actual.model_identity == expected.model_identity
    np.testing.assert_array_equal(actual.policy_weights, expected.policy_weights)
    np.testing.assert_array_equal(actual.expected_return, expected.expected_return)


def test_environment_that_differs_in_a_worker_runs_in_this_process(caplog):
    parent_id = os.getpid()

    class ProcessDependentEnv(define_cue_env(spaces.Discrete(2), [0, 1])):
        def step(self, action):
            return 5, float(os.getpid() == parent_id), True, False, {}

    with caplog.at_level(logging.WARNING, "fastac"):
        run = fastac.train(ProcessDependentEnv(), **OPTIONS | {"iterations": 1, "jobs": 2})
    assert run.final_return[0] == 1
    assert "cannot run in a worker process" in caplog.text


@pytest.mark.parametrize(
    ("observation", "message"), [(9, r"observation\[0\].* is 9"), (None, "ZeroDivisionError")]
)
def test_failure_after_the_pilot_names_its_cause(observation, message):
    class FailingEnv(EndingEnv):
        step_count = 0

        def step(self, action):
            self.step_count += 1
            if self.step_count > 2100:
                return observation or 1 // 0, 0.0, False, False, {}
            return super().step(action)

    options = OPTIONS | {"critic": "symmetric", "num_envs": 1, "rollout_steps": 2200}
    with pytest.raises(InputError, match=message):
        fastac.train(FailingEnv(), **options)


class TrapEnv(gym.Env):
    """The first action gives its index as the reward. The episode then continues without any."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_trapped = False
        return 0, {}

    def step(self, action):
        reward, self.is_trapped = 0.0 if self.is_trapped else float(action), True
        return 1, reward, False, False, {}


def test_endless_environment_restarts_with_probability_one_minus_discount():
    settings = Settings(features="mlp:8", critic="symmetric", num_envs=16, rollout_steps=256)
    trainer = create_trainer(fastac.from_gymnasium(TrapEnv(), discount=0.75), settings)
    buffer = trainer.start_run(0).buffer
    list(buffer.collect(256))
    lengths = buffer.list_episodes()[1][:, 2]
    assert len(lengths) == pytest.approx(4096 / 4, abs=4 * math.sqrt(4096 * 3 / 16))
    assert (lengths == 1).mean() == pytest.approx(1 / 4, abs=0.06)
    assert not (buffer.arrays.endings == TERMINATED).any()


@pytest.fixture
def worker_processes(monkeypatch):
    """Start one worker for each run, record it, and disable the collection of reference cycles."""
    processes, start_process = [], subprocess.Popen

    def record_process(*arguments, **options):
        processes.append(start_process(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", record_process)
    gc.disable()
    with worker_process_count.set(1):
        yield processes
    gc.enable()


@pytest.mark.parametrize("learning_rate", [1e-3, 1e30])
def test_worker_exits_with_a_paused_or_failed_run(learning_rate, worker_processes, monkeypatch):
    monkeypatch.setattr("fastac.algorithms.neural.run._ADVANCE_SECONDS", 0)
    model = fastac.from_gymnasium(define_cue_env(spaces.Discrete(2), [0, 1])())
    settings = Settings(memory="gru:16", num_envs=8, rollout_steps=4, learning_rate=learning_rate)
    run = create_trainer(model, settings).start_run(0)
    run.advance()
    assert worker_processes[-1].poll() is None
    if learning_rate < 1:
        del run
    else:  # a sweep keeps the exception, whose traceback refers to the run
        with pytest.raises(NumericalError):
            while run.iteration < 5:
                run.advance()
    assert worker_processes[-1].poll() == 0
