"""Distillation on simulators and environments, with trained and with given experts."""

import gymnasium
import numpy as np
import pytest
from support.resuming import assert_resumes_identically

import fastac
from fastac.algorithms.registry import create_trainer
from fastac.settings.training import Settings

LINEAR = {"iterations": 4, "expert_queries": 600}
NEURAL = {"features": "mlp:16", "total_steps": 3e4, "rollout_steps": 16}


def create_cue_simulator(observation_name, accuracy):
    """An episode has one step, which rewards the action that equals the state."""

    def reset(state, observation, rng):
        state[0] = rng.integers(2)
        observation[0] = state[0] if rng.random() < accuracy else 1 - state[0]

    def step(state, action, observation, rng):
        return (1.0 if action == state[0] else 0.0), True

    return fastac.Simulator(
        reset=reset,
        step=step,
        state={"cue": 2},
        observation={observation_name: 2},
        actions=2,
        discount=0.9,
        rewards=(0, 1),
    )


OBSERVED, HIDDEN = create_cue_simulator("cue", 1.0), create_cue_simulator("noise", 0.5)


def distill(model, **settings):
    defaults = {
        "seeds": 1,
        "eval_episodes": 2000,
        "expert_steps": None if "expert" in settings else 6e4,
    }
    return fastac.train(model, algorithm="distill", **defaults | settings)


@pytest.mark.parametrize("student", [LINEAR, NEURAL])
def test_student_matches_trained_expert_only_if_cue_is_observed(student):
    observed, hidden = distill([OBSERVED, HIDDEN], **student)
    assert min(observed.expert_return, hidden.expert_return) > 0.97
    assert observed.final_return > 0.95
    assert hidden.final_return == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("expert_student", [LINEAR, NEURAL])
def test_given_expert_is_imitated(expert_student, tmp_path):
    """The expert's actions are reversed, so that they cannot be learned from the rewards."""
    expert = fastac.export_policy(distill(OBSERVED, **expert_student))
    weights = expert.arrays["policy_weights"]
    head = weights if weights.ndim == 2 else expert.network.matrices[-1]
    head[:] = head[:, ::-1].copy()
    with (tmp_path / "expert.npz").open("wb") as file:
        expert.write(file)
    for student in (LINEAR, NEURAL):
        assert distill(OBSERVED, expert=tmp_path / "expert.npz", **student).final_return < 0.08


def test_expert_on_other_variables_raises_input_error():
    with pytest.raises(fastac.InputError, match=r"expert: it observes .*noise"):
        distill(HIDDEN, expert=distill(HIDDEN, expert_steps=1, **LINEAR))
    with pytest.raises(fastac.InputError, match="not the results or the exported policy"):
        distill(HIDDEN, expert=np.eye(2))


@pytest.mark.parametrize("student", [{"expert_queries": 600}, {"features": "mlp:16"}])
def test_resume_during_expert_and_student_training_is_bit_identical(student, monkeypatch):
    for module in ("neural.run", "distillation.simulator"):
        monkeypatch.setattr(f"fastac.algorithms.{module}._ADVANCE_SECONDS", 0)
    settings = Settings(
        algorithm="distill", iterations=3, expert_steps=8000, eval_episodes=9, **student
    )
    assert_resumes_identically(create_trainer(HIDDEN, settings), 70, 11)


def test_continuous_student_matches_expert():
    def reset(state, observation, rng):
        state[0] = observation[0] = rng.uniform(-1.0, 1.0)

    def step(state, action, observation, rng):
        return -abs(action[0] - state[0]), True

    variables = {"target": (-1.0, 1.0)}
    model = fastac.Simulator(
        reset=reset,
        step=step,
        state=variables,
        observation=variables,
        actions={"position": (-1.0, 1.0)},
        discount=0.9,
        rewards=(-2, 0),
    )
    run = distill(model, expert_steps=2e5, **NEURAL | {"total_steps": 1e5})
    assert run.expected_return[0, 0] < -0.5 < -0.2 < run.expert_return
    assert run.final_return == pytest.approx(run.expert_return, abs=0.03)


class MaskedCueEnv(gymnasium.Env):
    """The state is the better one of actions 0 and 1. Action 2 is masked, and must not be taken."""

    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.cue, self._get_info()

    def step(self, action):
        if action == 2:
            raise ValueError("the action is masked")
        return self.cue, float(action == self.cue), True, False, self._get_info()

    def _get_info(self):
        return {"state": np.array([float(self.cue)]), "action_mask": np.array([1, 1, 0], np.int8)}


@pytest.mark.parametrize("student", [LINEAR, NEURAL | {"total_steps": 1e4}])
def test_environment_with_masks(student):
    run = distill(MaskedCueEnv(), expert_steps=2e4, eval_episodes=200, jobs=1, **student)
    assert min(run.expert_return, run.final_return) > 0.8


def test_environment_without_state_raises_input_error():
    with pytest.raises(fastac.InputError, match="gives no state"):
        distill("gym:CartPole-v1")
