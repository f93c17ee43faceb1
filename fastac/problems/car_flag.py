"""Car-flag, as in Baisero and Amato (2022). Raise the revision when its results change."""

from functools import partial
from typing import Any

import numpy as np

from fastac.models.simulator import Simulator

_ACTION_NAMES = ("left-3", "left-2", "left-1", "coast", "right-1", "right-2", "right-3")
_COAST = 3
_MAX_ACCELERATION, _MAX_SPEED = 0.0015, 0.07
_MAX_START_POSITION, _FLAG_POSITION, _MAX_POSITION = 0.2, 1.0, 1.1
_CUE_START, _CUE_END = 0.3, 0.7


def build_car_flag() -> Simulator:
    """Build car-flag: drive to the flag that a cue, visible on part of the track, indicates.

    Returns:
        A simulator. The state variable `heaven` is 0 for the left flag and 1 for the right one.
        The observed `cue` is 0 away from the cue, and `1 + heaven` near it.
    """

    def reset(state: np.ndarray, observation: np.ndarray, rng: Any) -> None:
        state[0] = observation[0] = rng.uniform(-_MAX_START_POSITION, _MAX_START_POSITION)
        state[2] = rng.integers(2)

    def step(state: np.ndarray, action: int, observation: np.ndarray, rng: Any) -> Any:
        acceleration = _MAX_ACCELERATION * (action - _COAST) / _COAST
        velocity = min(max(state[1] + acceleration, -_MAX_SPEED), _MAX_SPEED)
        position = state[0] + velocity
        state[0] = observation[0] = position
        state[1] = observation[1] = velocity
        if _CUE_START <= position <= _CUE_END:
            observation[2] = 1 + state[2]
        if abs(position) < _FLAG_POSITION:
            return 0.0, False
        return (1.0 if (position > 0) == (state[2] == 1) else -1.0), True

    motion = {"position": (-_MAX_POSITION, _MAX_POSITION), "velocity": (-_MAX_SPEED, _MAX_SPEED)}
    return Simulator(
        reset=reset,
        step=step,
        state={**motion, "heaven": 2},
        observation={**motion, "cue": 3},
        actions=_ACTION_NAMES,
        discount=0.99,
        rewards=(-1, 1),
        max_steps=160,
    ).declare_builtin("car-flag", partial(build_car_flag), revision=1)
