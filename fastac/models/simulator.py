"""Generative models: POMDPs that can be sampled, but have no probability tables."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from numbers import Real
from typing import Any, Self, SupportsIndex

import numpy as np

from fastac.errors import InputError
from fastac.spaces.actions import ComponentActionEncoder
from fastac.spaces.variables import Variables
from fastac.user_code.hashing import compute_fingerprint, declare_fingerprint, get_revision
from fastac.user_code.introspection import validate_function
from fastac.utils.validation import (
    validate_count,
    validate_discount,
    validate_names,
    validate_range,
)

MAX_SIMULATOR_ACTIONS = 4096
MAX_EPISODE_STEPS = 10**9

type VariableDeclarations = Mapping[str, int | tuple[float, float]] | Variables


class GenerativeModel:
    """The declarations shared by simulators and Gymnasium environments. See `Simulator`."""

    component_actions: ComponentActionEncoder | None = None  # if actions are vectors, not indices
    # Whether evaluation episodes stop at the discount's horizon, as they did in fastac 0.1.0.
    truncates_evaluation = False

    def __init__(
        self,
        *,
        state: VariableDeclarations,
        observation: VariableDeclarations,
        actions: int | Iterable[str],
        discount: float,
        rewards: tuple[float, float],
        max_steps: int | None = None,
        first_observation: bool = True,
        defaults: Mapping[str, Any] | None = None,
        name: str = "simulator",
    ) -> None:
        self.state = Variables.from_declaration(state, "state")
        self.observation = Variables.from_declaration(observation, "observation")
        if isinstance(actions, Mapping) and any(map(np.ndim, actions.values())):
            ranges = [validate_range(value, f"actions[{key!r}]") for key, value in actions.items()]
            self.component_actions = ComponentActionEncoder.from_bounds(*np.transpose(ranges))
        names: Any = actions
        if isinstance(actions, Real) or not isinstance(actions, Iterable):
            names = range(validate_count(actions, "actions", MAX_SIMULATOR_ACTIONS))
        names = names if isinstance(names, str) else list(names)
        self.actions = validate_count(len(names), "the number of actions", MAX_SIMULATOR_ACTIONS)
        self.action_names = validate_names(names, self.actions, "actions") or ()
        self.discount = validate_discount(discount)
        self.rewards = validate_range(rewards, "rewards")
        self.max_steps = (
            None if max_steps is None else validate_count(max_steps, "max_steps", MAX_EPISODE_STEPS)
        )
        self.first_observation = bool(first_observation)
        if not isinstance(defaults, Mapping | None):
            raise InputError(f"defaults must map settings to their values, not {defaults!r}")
        self.defaults = dict(defaults or {})
        self.name, self.source, self.file_hash = str(name), "", ""
        self.nonce = uuid.uuid4().hex  # identifies it if its functions use unhashable values

    @property
    def behaviour(self) -> Any:
        """The code and data that determine the dynamics, for `content_hash`."""
        raise NotImplementedError

    @property
    def identity_parts(self) -> tuple[Any, ...]:
        """The dynamics, the declarations, and any memory or feature map in `defaults`."""
        arrays = sorted(self.to_arrays().items())
        declarations = {
            key: array.tolist() for key, array in arrays if key not in ("name", "source")
        }
        code = {key: part for key, part in self.defaults.items() if hasattr(part, "content_hash")}
        return self.behaviour, declarations, sorted(code.items())

    @property
    def content_hash(self) -> str:
        """The model's hash. It is not cached, since a global that its functions use may change."""
        return compute_fingerprint(*self.identity_parts, nonce=self.nonce)

    def find_violation(
        self, state: np.ndarray, observation: np.ndarray, reward: float | None
    ) -> str | None:
        """Describe how the result of a reset or a step violates the declarations, if it does."""
        min_reward, max_reward = self.reward_limits
        if reward is not None and not min_reward <= reward <= max_reward:
            return "the reward is {:g}, outside rewards=({:g}, {:g})".format(reward, *self.rewards)
        return self.state.find_violation(state, "state") or self.observation.find_violation(
            observation, "observation"
        )

    @property
    def reward_limits(self) -> tuple[float, float]:
        """The declared reward range, widened by a rounding tolerance."""
        margin = 1e-9 * max(map(abs, self.rewards))
        return self.rewards[0] - margin, self.rewards[1] + margin

    def replace(self, **changes: Any) -> Self:
        """Copy with another `discount`, `first_observation`, `name`, `source` or `file_hash`.

        It has a new `nonce`: an unhashable value may have changed since the original was made.
        """
        changes = {key: value for key, value in changes.items() if value is not None}
        if "discount" in changes:
            changes["discount"] = validate_discount(changes["discount"])
        model = object.__new__(type(self))
        vars(model).update(vars(self), **changes, nonce=uuid.uuid4().hex)
        return model

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the declarations as arrays for storage. Code is never stored."""
        encoder = self.component_actions
        return ({} if encoder is None else {"action_space": np.array([encoder.to_json()])}) | {
            "name": np.array([self.name]),
            "source": np.array([self.source]),
            "declared_state": np.array([self.state.to_json()]),
            "declared_observation": np.array([self.observation.to_json()]),
            "action_names": np.array(self.action_names),
            "discount": np.array([self.discount]),
            "reward_range": np.array(self.rewards),
            "max_steps": np.array([self.max_steps or 0]),
            "has_first_observation": np.array([int(self.first_observation)]),
        }

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {self.name}: {len(self.state)} state variables, "
            f"{len(self.observation)} observed, {self.actions} actions, discount {self.discount}>"
        )


class Simulator(GenerativeModel):
    """A POMDP given by two functions, which fastac compiles with numba.

    The functions' `rng` has `random()`, `uniform(low, high)`, `integers(n)`, `integers(low, high)`
    and `normal(mean, deviation)`.

    Args:
        reset: A function `reset(state, observation, rng)` that fills both zero-initialized arrays.
        step: A function `step(state, action, observation, rng)` that changes `state` in place and
            fills the zero-initialized `observation`. It returns `reward`, `(reward, terminated)`
            or `(reward, terminated, truncated)`.
        state: Maps each state variable's name to a count n, for the integers below n, or to
            `(low, high)`, for a continuous variable that mostly stays in that range.
        observation: The same for the observation.
        actions: The number of actions, or their names. For continuous actions, a mapping from each
            component's name to `(low, high)`; `step` then receives an array.
        discount: The discount factor.
        rewards: The lowest and the highest reward.
        max_steps: The step count at which episodes are truncated.
        first_observation: Whether the agent receives the observation that `reset` writes.
        defaults: Default values of settings, such as `memory` and `features`.
        name: The model's name in results.

    Raises:
        InputError: A function has another signature, or a declaration is invalid.
    """

    def __init__(
        self,
        *,
        reset: Callable[..., Any],
        step: Callable[..., Any],
        state: VariableDeclarations,
        observation: VariableDeclarations,
        actions: int | Iterable[str],
        discount: float,
        rewards: tuple[float, float],
        max_steps: int | None = None,
        first_observation: bool = True,
        defaults: Mapping[str, Any] | None = None,
        name: str = "simulator",
    ) -> None:
        self.reset = validate_function(reset, "reset", "state", "observation", "rng")
        self.step = validate_function(step, "step", "state", "action", "observation", "rng")
        self._factory: Callable[[], Simulator] | None = None
        super().__init__(
            state=state, observation=observation, actions=actions, discount=discount,
            rewards=rewards, max_steps=max_steps, first_observation=first_observation,
            defaults=defaults, name=name,
        )  # fmt: skip

    @property
    def behaviour(self) -> Any:
        return self.reset, self.step

    def declare_builtin(self, name: str, factory: partial[Any], revision: int) -> Self:
        """Give a built-in's functions declared fingerprints, and make it picklable.

        Args:
            name: A name that never changes.
            factory: The call that builds it, with all parameters as positional arguments.
            revision: As for `declare_fingerprint`.

        Returns:
            This simulator.
        """
        self._factory = factory
        functions = {"reset": self.reset, "step": self.step}
        functions |= {key: _get_function(part) for key, part in self.defaults.items()}
        for role, function in functions.items():
            if function:
                declare_fingerprint(function, f"{name} {role}", factory.args, revision)
        return self

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Pickle a built-in by its factory, since pickle cannot serialize its closures."""
        if self._factory is None:
            return super().__reduce_ex__(protocol)
        state = {key: value for key, value in vars(self).items() if not get_revision(value)}
        state["defaults"] = {
            key: ... if get_revision(_get_function(part)) else part
            for key, part in self.defaults.items()
        }
        return _rebuild_builtin, (self._factory, state)


def _get_function(part: Any) -> Any:
    """The function of a memory or a feature map, or None for another default."""
    return part.identity_parts[0] if hasattr(part, "identity_parts") else None


def _rebuild_builtin(factory: Callable[[], Simulator], state: dict[str, Any]) -> Simulator:
    simulator = factory()
    defaults = {
        key: simulator.defaults[key] if part is ... else part
        for key, part in state["defaults"].items()
    }
    vars(simulator).update(state, defaults=defaults)
    return simulator
