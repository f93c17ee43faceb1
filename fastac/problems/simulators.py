"""The built-in simulators. Increment a simulator's revision when its results change.

They keep their bounds checks, since users can reuse their functions in simulators of other sizes.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from fastac.features.vector import FeatureMap
from fastac.memory.vector import Memory
from fastac.models.simulator import Simulator
from fastac.problems import rocksample
from fastac.problems.mazes import COMPASS
from fastac.spaces.variables import NO_ACTION
from fastac.utils.validation import check_size

_GRAVITY, _FORCE, _TIME_STEP = 9.8, 10.0, 0.02
_POLE_MASS, _TOTAL_MASS, _POLE_HALF_LENGTH = 0.1, 1.1, 0.5
_MAX_POSITION, _MAX_ANGLE = 2.4, math.radians(12)

_MAX_SIZE = 256
_NOTHING, _GOOD, _BAD = range(3)
_CERTAINTY_THRESHOLD = 0.8  # the belief from which a rock counts as known


def _compute_sin_cos(x: float) -> tuple[float, float]:
    """Evaluate Taylor series that are exact in double precision within the pole's angle limit."""
    y = x * x
    z = y * y
    sine = (
        1 - y * (1 / 6) + z * (1 / 120 - y * (1 / 5040)) + z * z * (1 / 362880 - y * (1 / 39916800))
    )
    cosine = (
        1 - y * (1 / 2) + z * (1 / 24 - y * (1 / 720)) + z * z * (1 / 40320 - y * (1 / 3628800))
    )
    return x * sine, cosine


def build_hidden_cartpole() -> Simulator:
    """Build Barto, Sutton and Anderson's (1983) task, with the dynamics of CartPole-v1."""

    def reset(state: np.ndarray, observation: np.ndarray, rng: Any) -> None:
        for i in range(4):
            state[i] = rng.uniform(-0.05, 0.05)
        observation[0], observation[1] = state[0], state[2]

    def step(state: np.ndarray, action: int, observation: np.ndarray, rng: Any) -> Any:
        velocity, angular_velocity = state[1], state[3]
        sine, cosine = _compute_sin_cos(state[2])
        force_per_mass = (
            _FORCE * (2 * action - 1)
            + _POLE_MASS * _POLE_HALF_LENGTH * angular_velocity * angular_velocity * sine
        )
        force_per_mass *= 1 / _TOTAL_MASS
        inertia = _POLE_HALF_LENGTH * (4 / 3 - _POLE_MASS / _TOTAL_MASS * cosine * cosine)
        angular_acceleration = (_GRAVITY * sine - cosine * force_per_mass) / inertia
        state[0] += _TIME_STEP * velocity
        state[1] += _TIME_STEP * (
            force_per_mass
            - _POLE_MASS * _POLE_HALF_LENGTH / _TOTAL_MASS * angular_acceleration * cosine
        )
        state[2] += _TIME_STEP * angular_velocity
        state[3] += _TIME_STEP * angular_acceleration
        observation[0], observation[1] = state[0], state[2]
        return 1.0, abs(state[0]) > _MAX_POSITION or abs(state[2]) > _MAX_ANGLE

    position, angle = (-_MAX_POSITION, _MAX_POSITION), (-_MAX_ANGLE, _MAX_ANGLE)
    return Simulator(
        reset=reset,
        step=step,
        state={"position": position, "speed": (-3, 3), "angle": angle, "spin": (-3, 3)},
        observation={"position": position, "angle": angle},
        actions=["left", "right"],
        discount=0.99,
        rewards=(0, 1),
        max_steps=500,
        defaults={
            "memory": "change",
            "policy_features": "linear",
            "iterations": 300,
            "td_rate": 0.02,
            "policy_rate": 0.025,
        },
    ).declare_builtin("hidden-cartpole", partial(build_hidden_cartpole), revision=1)


def build_rocksample_simulator(size: int, rocks: int) -> Simulator:
    """Build RockSample as a simulator. The state is x, y and whether each rock is good.

    The default memory tracks the rover's position and a belief for each rock, from actions and
    observations alone. The default features are one-hot in the position, the belief about the
    nearest rock and, for a critic that receives the state, the true quality of the two nearest.
    """
    check_size(size, _MAX_SIZE, "cells per side")
    layout = rocksample.get_rock_layout(size, rocks)
    accuracy = rocksample.compute_sensor_accuracy(size, layout).reshape(size * size, rocks)
    by_distance = np.argsort(-accuracy, axis=1, kind="stable")
    nearest, second = by_distance[:, 0].copy(), by_distance[:, min(1, rocks - 1)].copy()
    rock_at = np.full(size * size, -1)
    rock_at[layout @ [size, 1]] = np.arange(rocks)
    offsets, (start_x, start_y) = (
        np.array(list(COMPASS.values())),
        rocksample.get_start_position(size),
    )

    def move_rover(rover: np.ndarray, action: int) -> None:
        rover[0] = min(max(rover[0] + offsets[action, 0], 0), size - 1)
        rover[1] = min(max(rover[1] + offsets[action, 1], 0), size - 1)

    def reset(state: np.ndarray, observation: np.ndarray, rng: Any) -> None:
        state[0], state[1] = start_x, start_y
        for rock in range(rocks):
            state[2 + rock] = rng.integers(2)

    def step(state: np.ndarray, action: int, observation: np.ndarray, rng: Any) -> Any:
        cell = int(state[0] * size + state[1])
        if action >= rocksample.FIRST_CHECK:
            rock = action - rocksample.FIRST_CHECK
            is_correct = rng.random() < accuracy[cell, rock]
            observation[0] = _GOOD if is_correct == (state[2 + rock] == 1) else _BAD
        elif action == rocksample.EAST and state[0] == size - 1:
            return rocksample.PRIZE, True
        elif action != rocksample.SAMPLE:
            move_rover(state, action)
        elif rock_at[cell] >= 0:
            good, state[2 + rock_at[cell]] = state[2 + rock_at[cell]], 0
            return rocksample.PRIZE * (2 * good - 1), False
        return 0.0, False

    def update(memory: np.ndarray, action: int, observation: np.ndarray) -> None:
        """memory[3 + rock] is the probability that the rock is good."""
        cell = int(memory[0] * size + memory[1])
        if action == NO_ACTION or not memory[2]:
            memory[0], memory[1], cell = start_x, start_y, start_x * size + start_y
            for rock in range(rocks):
                memory[3 + rock] = 0.5
        if action >= rocksample.FIRST_CHECK:
            rock = action - rocksample.FIRST_CHECK
            good_likelihood = (
                accuracy[cell, rock] if observation[0] == _GOOD else 1 - accuracy[cell, rock]
            )
            good, bad = (
                memory[3 + rock] * good_likelihood,
                (1 - memory[3 + rock]) * (1 - good_likelihood),
            )
            memory[3 + rock] = good / (good + bad) if good + bad else good_likelihood
        elif action == rocksample.SAMPLE:
            if rock_at[cell] >= 0:
                memory[3 + rock_at[cell]] = 0
        elif action != NO_ACTION:
            move_rover(memory, action)
        belief = memory[3 + nearest[int(memory[0] * size + memory[1])]]
        memory[2] = 1 + (belief > 1 - _CERTAINTY_THRESHOLD) + (belief >= _CERTAINTY_THRESHOLD)

    def encode(state: np.ndarray, memory: np.ndarray, out: np.ndarray) -> None:
        # An input that the critic or the policy does not receive is zero.
        cell = int(max(state[0] * size + state[1], memory[0] * size + memory[1]))
        qualities = state[2 + nearest[cell]] * 2 + state[2 + second[cell]]
        out[0] = (cell * 4 + int(memory[2])) * 4 + int(qualities)

    return Simulator(
        reset=reset,
        step=step,
        state={"x": size, "y": size, **{f"rock{rock}": 2 for rock in range(rocks)}},
        observation={"check": len(rocksample.OBSERVATIONS)},
        actions=rocksample.list_action_names(rocks),
        discount=rocksample.DISCOUNT,
        rewards=(-rocksample.PRIZE, rocksample.PRIZE),
        first_observation=False,
        defaults={
            "memory": Memory(update, {"x": size, "y": size, "nearest": 4}, scratch=rocks),
            "features": FeatureMap(encode, size * size * 16, active=1),
        },
    ).declare_builtin(
        "rocksample-sim", partial(build_rocksample_simulator, size, rocks), revision=1
    )
