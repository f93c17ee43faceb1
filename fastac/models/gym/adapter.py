"""Reading rewards, states and action masks from a Gymnasium environment, and its pilot run."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastac.errors import InputError
from fastac.spaces.encoders import ActionEncoder
from fastac.spaces.variables import NO_ACTION, flatten_value


def list_layers(env: Any) -> list[Any]:
    """Return the wrappers of `env` from the outermost inward, then the base environment."""
    layers = [env]
    while layers[-1] is not env.unwrapped and hasattr(layers[-1], "env"):
        layers.append(layers[-1].env)
    return layers


def convert_reward(reward: Any) -> float:
    """Return a number, or an array with one element, as a finite float.

    Raises:
        InputError: The reward is anything else.
    """
    if type(reward) is float and math.isfinite(reward):
        return reward
    try:
        value = np.asarray(reward, float).item()
    except TypeError, ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"the reward is {reward!r}, but step must return one finite number")
    return value


def find_action_mask(env: Any, info: dict[str, Any]) -> Any:
    """Return `info["action_mask"]`, or else the result of `action_masks()`, or else None."""
    if (mask := info.get("action_mask")) is not None:
        return mask
    if not env.has_wrapper_attr("action_masks"):
        return None
    source = env.get_wrapper_attr("action_masks")
    return source() if callable(source) else source


def read_action_mask(env: Any, info: dict[str, Any], encoder: ActionEncoder) -> np.ndarray:
    """Return whether each joint action is valid. Without a mask, all of them are.

    Raises:
        InputError: The mask does not match the action space.
    """
    mask = find_action_mask(env, info)
    return np.ones(encoder.count, bool) if mask is None else encoder.encode_mask(mask)


def check_any_valid(mask: np.ndarray) -> None:
    """Raise `InputError` if `mask` allows no action."""
    if not mask.any():
        raise InputError(
            "the action mask excludes every action: allow at least one, or end the episode"
        )


def read_info_state(info: dict[str, Any]) -> Any:
    """Return `info["state"]`, or raise `InputError`."""
    if "state" not in info:
        raise InputError('info["state"] is missing, although the first reset returned it')
    return info["state"]


@dataclass
class Pilot:
    """What a uniformly random policy observed. Terminal steps contribute only their reward."""

    observations: list[Any] = field(default_factory=list)
    previous_actions: list[int] = field(default_factory=list)  # NO_ACTION after a reset
    states: list[Any] = field(default_factory=list)
    masks: list[np.ndarray] = field(default_factory=list)
    rewards: list[float] = field(default_factory=lambda: [0.0])
    has_masks: bool = False
    has_episode_end: bool = False
    state_error: str = ""  # why info["state"] cannot be used
    generator_names: frozenset[str] = frozenset()  # the global generators that it drew from


def run_pilot(
    env: Any,
    step_count: int,
    action_encoder: ActionEncoder,
    read_state: Callable[[Any], Any] | None,
    uses_masks: bool,
    seed_generators: Callable[[int], None] | None,
) -> Pilot:
    """Step `env` with seeded random actions.

    Args:
        env: The environment, which is reset first.
        step_count: The number of calls to `reset` and `step`.
        action_encoder: The encoder of its action space.
        read_state: A function of `env` that returns the state. None reads `info["state"]`.
        uses_masks: Whether action masks restrict the actions.
        seed_generators: Called with the seed of each reset, before it.

    Raises:
        InputError: A reward or an action mask is invalid.
    """
    rng, pilot = np.random.default_rng(0), Pilot()
    terminated, truncated, has_info_state = False, True, False
    mask = np.ones(action_encoder.count, bool)
    for step in range(step_count):
        if terminated or truncated:
            if seed_generators:
                seed_generators(step)
            (observation, info), action = env.reset(seed=step), NO_ACTION
            terminated = truncated = False
        else:
            action = action_encoder.sample(rng, mask)
            result = env.step(action_encoder.decode(action))
            observation, reward, terminated, truncated, info = result
            pilot.rewards.append(convert_reward(reward))
            pilot.has_episode_end |= bool(terminated or truncated)
        if terminated:
            continue
        pilot.observations.append(copy.deepcopy(observation))
        pilot.previous_actions.append(action if isinstance(action, int) else 0)
        if uses_masks and not truncated:
            pilot.has_masks = pilot.has_masks or find_action_mask(env, info) is not None
            pilot.masks.append(read_action_mask(env, info, action_encoder))
            check_any_valid(pilot.masks[-1])
            mask = pilot.masks[-1]
        has_info_state = has_info_state or (step == 0 and "state" in info)
        if read_state:
            pilot.states.append(copy.deepcopy(read_state(env)))
        elif has_info_state and not pilot.state_error:
            try:
                flatten_value(read_info_state(info))
                pilot.states.append(copy.deepcopy(info["state"]))
            except InputError as error:
                pilot.states, pilot.state_error = [], str(error)
    return pilot
