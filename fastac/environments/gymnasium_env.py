"""fastac's models as Gymnasium environments."""

from typing import Any

import numpy as np
from scipy import sparse

from fastac.environments.finite_tables import find_terminal_states, list_first_outcomes
from fastac.errors import InputError
from fastac.models.finite import Model
from fastac.models.gym.spaces import import_gymnasium
from fastac.models.simulator import Simulator
from fastac.spaces.variables import Variables

gymnasium = import_gymnasium()


class _ModelEnv(gymnasium.Env):  # type: ignore[name-defined]
    def __init__(self, model: Any, max_steps: int | None) -> None:
        self.model, self.max_steps = model, max_steps
        self.action_space = gymnasium.spaces.Discrete(model.actions)
        self._components = getattr(model, "component_actions", None)
        if self._components:
            bounds = np.array([self._components.lows, self._components.highs])
            self.action_space = gymnasium.spaces.Box(*bounds, dtype=np.float64)
        self._step_count: int | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._step_count = 0
        state, observation = self._reset_model()
        return observation, {"state": state}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._step_count is None:
            raise gymnasium.error.ResetNeeded("call reset before step, and after a termination")
        if self._components:
            action = np.reshape(action, -1).clip(self._components.lows, self._components.highs)
        elif not 0 <= action < self.model.actions or action != int(action):
            raise InputError(f"action must be from 0 to {self.model.actions - 1}, got {action!r}")
        state, observation, reward, terminated, truncated = self._step_model(
            action if self._components else int(action)
        )
        self._step_count += 1
        truncated = bool(truncated) or self._step_count >= (self.max_steps or np.inf)
        self._step_count = None if terminated else self._step_count
        return observation, float(reward), bool(terminated), truncated, {"state": state}


class TableEnv(_ModelEnv):
    """A finite model, whose states and observations are indices.

    Without a first observation, reset returns an extra index.
    An absorbing state with zero reward terminates the episode.
    """

    def __init__(self, model: Model, max_steps: int | None = None) -> None:
        super().__init__(model, max_steps)
        has_null_observation = model.first_observation is None
        self.observation_space = gymnasium.spaces.Discrete(
            model.observations + has_null_observation
        )
        self.state_space = gymnasium.spaces.Discrete(model.states)
        self._start = sparse.csr_array(model.start[None])
        self._first_outcome = list_first_outcomes(model)
        self._is_terminal = find_terminal_states(model)

    def _sample_row(self, distributions: sparse.csr_array, row: int) -> tuple[int, int]:
        """Sample a column of `row`. Return it and its position among the row's stored entries."""
        cumulative = distributions.data[
            distributions.indptr[row] : distributions.indptr[row + 1]
        ].cumsum()
        position = int(
            cumulative.searchsorted(self.np_random.random() * cumulative[-1], side="right")
        )
        return int(distributions.indices[distributions.indptr[row] + position]), position

    def _reset_model(self) -> tuple[int, int]:
        first_distribution, self._state = (
            self.model.first_observation,
            self._sample_row(self._start, 0)[0],
        )
        observation = (
            self.model.observations
            if first_distribution is None
            else self._sample_row(first_distribution, self._state)[0]
        )
        return self._state, observation

    def _step_model(self, action: int) -> tuple[int, int, float, bool, bool]:
        model = self.model
        row, reward = self._state * model.actions + action, model.reward[self._state, action]
        self._state, transition_position = self._sample_row(model.transition, row)
        observation, observation_position = self._sample_row(
            model.observation, action * model.states + self._state
        )
        if model.outcome_reward is not None:
            outcome = (
                self._first_outcome[model.transition.indptr[row] + transition_position]
                + observation_position
            )
            reward = model.outcome_reward[outcome]
        return self._state, observation, reward, self._is_terminal[self._state], False


class SimulatorEnv(_ModelEnv):
    """Runs the simulator's functions uncompiled, with the environment's generator as `rng`."""

    def __init__(self, model: Simulator, max_steps: int | None = None) -> None:
        super().__init__(model, max_steps)
        self.observation_space, self.state_space = (
            _build_space(model.observation),
            _build_space(model.state),
        )

    def _reset_model(self) -> tuple[np.ndarray, np.ndarray]:
        self._state, observation = (
            np.zeros(len(self.model.state)),
            np.zeros(len(self.model.observation)),
        )
        self.model.reset(self._state, observation, self.np_random)
        return self._convert_outputs(
            observation if self.model.first_observation else 0 * observation, None, False
        )

    def _step_model(self, action: int) -> tuple[np.ndarray, np.ndarray, float, bool, bool]:
        observation = np.zeros(len(self.model.observation))
        result = self.model.step(self._state, action, observation, self.np_random)
        outcome = (*result, False, False) if isinstance(result, tuple) else (result, False, False)
        reward, terminated, truncated = outcome[:3]
        return (
            *self._convert_outputs(observation, reward, terminated),
            reward,
            terminated,
            truncated,
        )

    def _convert_outputs(
        self, raw_observation: np.ndarray, reward: Any, is_terminal: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Validate the state and the observation. Terminal ones are clipped to their spaces."""
        state, observation = (
            np.clip(values, *_get_bounds(variables)) if is_terminal else values
            for values, variables in (
                (self._state, self.model.state),
                (raw_observation, self.model.observation),
            )
        )
        if violation := self.model.find_violation(state, observation, reward):
            raise InputError(f"{self.model.name}: {violation}")
        return state.astype(self.state_space.dtype), observation.astype(
            self.observation_space.dtype
        )


def _get_bounds(variables: Variables) -> np.ndarray:
    """Continuous variables are unbounded, since they may exceed their declared range."""
    max_float = float(np.finfo(np.float32).max)
    return np.where(variables.levels > 0, variables.ranges, [[-max_float], [max_float]])


def _build_space(variables: Variables) -> Any:
    if variables.levels.all():
        return gymnasium.spaces.MultiDiscrete(variables.levels)
    return gymnasium.spaces.Box(*_get_bounds(variables), dtype=np.float64)
