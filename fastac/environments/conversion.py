"""`to_gymnasium`, which can be imported without Gymnasium."""

import os
from typing import TYPE_CHECKING, Any

from fastac.errors import InputError
from fastac.models.finite import Model
from fastac.models.simulator import MAX_EPISODE_STEPS, Simulator
from fastac.problems.loading import load_model
from fastac.utils.validation import validate_count

if TYPE_CHECKING:
    from gymnasium import Env

type Environment = Env[Any, Any]  # evaluated lazily, so Gymnasium need not be installed


def to_gymnasium(
    model: str | os.PathLike[str] | Model | Simulator, max_steps: int | None = None
) -> Environment:
    """Convert a finite model or a simulator to a Gymnasium environment.

    Args:
        model: A built-in name, a path, a `Model` or a `Simulator`.
        max_steps: The step count at which episodes are truncated. Default: a simulator's limit.

    Returns:
        A `gymnasium.Env` with the hidden state in `info["state"]`, and its space as `state_space`.

    Raises:
        InputError: Gymnasium is not installed, or `model` or `max_steps` is invalid.
    """
    from fastac.environments.gymnasium_env import SimulatorEnv, TableEnv, gymnasium

    loaded = load_model(model)
    if not isinstance(loaded, Model | Simulator):
        raise InputError(f"{loaded.name} is already a Gymnasium environment")
    if max_steps is not None:
        max_steps = validate_count(max_steps, "max_steps", MAX_EPISODE_STEPS)
    elif isinstance(loaded, Simulator):
        max_steps = loaded.max_steps
    env_class: Any = TableEnv if isinstance(loaded, Model) else SimulatorEnv
    spec = gymnasium.envs.registration.EnvSpec(
        f"fastac/{env_class.__name__}", env_class, max_episode_steps=max_steps, order_enforce=False
    )
    env = env_class(loaded, max_steps)
    spec.kwargs = {"model": loaded, "max_steps": max_steps}
    env.spec = spec
    return env
