"""A Gymnasium environment as a model. Gymnasium is imported only when a function needs it."""

import logging
import sys
import weakref
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from fastac.errors import InputError
from fastac.models.gym import adapter
from fastac.models.gym.copying import copy_environment
from fastac.models.gym.global_generators import (
    GENERATOR_LOCK,
    PrivateGenerators,
    monitor_generators,
)
from fastac.models.gym.identity import collect_identity
from fastac.models.gym.spaces import (
    Encoding,
    build_action_encoder,
    build_encoding,
    find_privileged_keys,
    import_gymnasium,
    name_variables,
)
from fastac.models.gym.stationarity import (
    check_normalization_frozen,
    check_statistics_not_shared,
    check_wrappers_stationary,
)
from fastac.models.simulator import MAX_EPISODE_STEPS, GenerativeModel
from fastac.spaces.actions import ComponentActionEncoder
from fastac.spaces.encoders import Field, concatenate_fields, serialize_fields
from fastac.spaces.variables import Variables
from fastac.user_code.hashing import hash_value
from fastac.user_code.introspection import describe_exception, is_user_defined, iterate_references

DEFAULT_DISCOUNT = 0.99
_PILOT_STEPS = 2000
_REPLAY_STEPS = 200

log = logging.getLogger("fastac")

# (action, seed, state, observation, mask) -> (reward, terminated, truncated)
Stepper = Callable[[int, int, np.ndarray, np.ndarray, np.ndarray], tuple[float, bool, bool]]


def is_environment(value: Any) -> bool:
    return "gymnasium" in sys.modules and isinstance(value, sys.modules["gymnasium"].Env)


@dataclass(frozen=True)
class EnvironmentSource:
    """How to create and read an environment: the arguments of `from_gymnasium`."""

    origin: Any  # an id, a function, or a private copy of an environment
    read_state: Callable[[Any], Any] | None
    state_space: Any
    privileged_keys: Any
    uses_masks: bool
    declared: dict[str, Any]
    is_legacy: bool = False  # whether to declare the variables and seed as fastac 0.1.0 did

    def make_env(self) -> Any:
        """Return a new environment."""
        with GENERATOR_LOCK:  # a constructor may seed a global generator
            if isinstance(self.origin, str):
                return import_gymnasium().make(self.origin, disable_env_checker=True)
            if is_environment(self.origin):
                return copy_environment(self.origin)
            env = self.origin() if callable(self.origin) else self.origin
        if not is_environment(env):
            raise InputError(f"expected a gymnasium.Env, not {env!r}")
        return env


class GymnasiumModel(GenerativeModel):
    """A Gymnasium environment as a model. A random pilot run gives the ranges of its variables.

    Attributes:
        action_encoder: Converts action indices to actions, and masks to flags.
        observation_encoder: Converts the policy's part of an observation to a vector.
        has_masks: Whether the environment masks actions.
        has_episode_end: Whether an episode of the pilot run ended.
        generator_names: The global generators that it draws from. Each copy gets its own states.
        state_error: Why `info["state"]` cannot be used, or "".
        pilot_samples: The pilot's states, observations and previous actions, if they repeat.
    """

    def __init__(self, source: EnvironmentSource) -> None:
        self._source = source
        with closing(source.make_env()) as env:
            self.action_encoder = build_action_encoder(env.action_space)
            if isinstance(self.action_encoder, ComponentActionEncoder):
                self.component_actions = self.action_encoder
            check_normalization_frozen(env)
            pilot = self._run_pilot(env, _PILOT_STEPS)
            observation = self._build_observation_encoding(env, pilot)
            states = self._build_state_encodings(env, pilot)
            is_repeatable = self._check_repeatability(env, pilot)
            spec = env.spec
            self.spec_id = spec.id if spec else None
            defaults: dict[str, Any] = {
                "name": f"gym:{spec.id}" if spec else type(env.unwrapped).__name__,
                "discount": DEFAULT_DISCOUNT,
                "rewards": (min(pilot.rewards), max(pilot.rewards)),
                "max_steps": _find_step_limit(env, source.is_legacy),
            }
        self.has_masks, self.has_episode_end = pilot.has_masks, pilot.has_episode_end
        self.generator_names = pilot.generator_names
        self._default_mask = np.zeros(self.action_encoder.count, np.int64)
        if pilot.has_masks and (np.array(pilot.masks) == pilot.masks[0]).all():
            self._default_mask[:] = pilot.masks[0]
        self.pilot_samples: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
        if is_repeatable:
            columns = [observation.samples[:, :0], *(state.samples for state in states)]
            actions = np.array(pilot.previous_actions)
            self.pilot_samples = np.hstack(columns), observation.samples, actions
        self._identity = collect_identity(source.origin, source.make_env)
        super().__init__(
            state=name_variables(variable for state in states for variable in state.variables),
            observation=name_variables(observation.variables),
            actions=self.action_encoder.list_names(),
            **defaults | source.declared,
        )

    @property
    def behaviour(self) -> Any:
        """The pilot's samples add what the environment reads from outside, such as files."""
        source = self._source
        identity: Any = self._identity
        if isinstance(source.origin, str):
            digest, unhashable, _ = hash_value(identity)
            identity = identity if unhashable else digest
        parts = identity, source.read_state, self.privileged_keys, self.pilot_samples
        # A resumed sweep selects the legacy variant only if its hash differs.
        return (*parts, "unseeded resets") if source.is_legacy and self.generator_names else parts

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = super().to_arrays() | {
            "first_action": np.array([self.action_encoder.starts[0]]),
            "observation_offset": self.observation_encoder.offset,
        }
        if self.action_encoder.shape:
            arrays["action_space"] = np.array([self.action_encoder.to_json()])
        if self.observation_encoder.fields != (Field(()),):
            fields = serialize_fields(self.observation_encoder.fields)
            arrays["observation_fields"] = np.array([fields])
        if self.has_masks:  # all zeros if the masks vary, so that a policy must be given one
            arrays["default_action_mask"] = self._default_mask
        return arrays

    def find_violation(
        self, state: np.ndarray, observation: np.ndarray, reward: float | None
    ) -> str | None:
        return super().find_violation(state, observation, None)  # its reward range is only a scale

    def make_env(self) -> Any:
        """Return a new Gymnasium environment, or raise `InputError`."""
        return _call_with_input_errors(self._source.make_env)

    def encode_state(self, env: Any, observation: Any, info: dict[str, Any]) -> np.ndarray:
        """Return the critic's state: that of `state(env)` or `info`, then the privileged groups."""
        parts = [np.zeros(0)]
        if self._state_encoder is not None:
            read_state = self._source.read_state
            value = read_state(env) if read_state else adapter.read_info_state(info)
            parts.append(self._state_encoder.encode(value))
        if self._privileged_encoder is not None:
            parts.append(self._privileged_encoder.encode(observation))
        return np.concatenate(parts)

    def create_stepper(self, reads_state: bool = True) -> Stepper:
        """Return a function that steps a new environment and fills the arrays that it is given.

        Action -1 resets the environment. Without `reads_state`, the state is left unchanged.
        """
        generators = PrivateGenerators(self.generator_names) if self.generator_names else None
        # Without seeded resets, the private state must be the one that a constructor seeds.
        with generators if generators and self._source.is_legacy else nullcontext():
            env, action_encoder = self.make_env(), self.action_encoder
        reads_state = reads_state and len(self.state) > 0

        def stepper(
            action: Any, seed: int, state: np.ndarray, observation: np.ndarray, mask: np.ndarray
        ) -> tuple[float, bool, bool]:
            if isinstance(action, int) and action < 0:
                if generators and not self._source.is_legacy:
                    generators.seed(seed)
                value, info = env.reset(seed=seed)
                reward, terminated, truncated = 0.0, False, False
            else:
                value, reward, terminated, truncated, info = env.step(action_encoder.decode(action))
                reward = adapter.convert_reward(reward)
            if terminated:
                return reward, True, False
            self.observation_encoder.encode_into(value, observation)
            if reads_state:
                state[:] = self.encode_state(env, value, info)
            if self.has_masks:
                mask[:] = adapter.read_action_mask(env, info, action_encoder)
                if truncated and not mask.any():  # the TD target still needs a next action
                    mask[:] = 1
                adapter.check_any_valid(mask)
            return reward, False, bool(truncated)

        weakref.finalize(stepper, env.close)
        return stepper if generators is None else generators(stepper)

    def sample_trajectory(self, step_count: int) -> np.ndarray:
        """Return the observations, states and rewards of seeded random steps, as one vector."""
        with closing(self.make_env()) as env:
            pilot = self._run_pilot(env, step_count)
        values = [self.observation_encoder.encode(value) for value in pilot.observations]
        if self._state_encoder is not None:
            values += [self._state_encoder.encode(state) for state in pilot.states]
        return np.concatenate([*values, pilot.rewards])

    def build_legacy_variant(self, privileged_keys: Any = None) -> GymnasiumModel:
        """Return this environment as fastac 0.1.0 declared it: by its bounds, without masks."""
        source = replace(self._source, is_legacy=True, uses_masks=False)
        if privileged_keys is not None:
            source = replace(source, privileged_keys=privileged_keys)
        variant: GymnasiumModel = _call_with_input_errors(partial(GymnasiumModel, source))
        attributes = ("discount", "first_observation", "name", "source", "file_hash")
        variant.generator_names = self.generator_names
        return variant.replace(**{name: getattr(self, name) for name in attributes})

    def collect_legacy_identity(self) -> tuple[Any, ...]:
        """Return what fastac 0.1.0 hashed of the environment, other than its pilot run."""
        with closing(self.make_env()) as env:
            layers = [
                (type(layer), [item for item in vars(layer).values() if hasattr(item, "__code__")])
                for layer in adapter.list_layers(env)
            ]
            return layers, env.spec and env.spec.kwargs, self._source.read_state

    def with_observation_scaling(self, variables: Variables, offset: np.ndarray) -> GymnasiumModel:
        """Return a copy with the ranges and offsets that a policy was trained with.

        If the names or the category counts of `variables` differ, this model is returned.
        """
        levels = self.observation.levels, variables.levels
        if variables == self.observation or variables.names != self.observation.names:
            return self
        if ((levels[0] > 0) & (levels[1] > 0) & (levels[0] != levels[1])).any():
            return self
        offset = np.where(levels[0] == levels[1], self.observation_encoder.offset, offset)
        model = self.replace(observation=variables)
        model.observation_encoder = replace(self.observation_encoder, offset=offset)
        if self.pilot_samples is not None:
            states, observations, actions = self.pilot_samples
            shift = self.observation_encoder.offset - offset
            model.pilot_samples = states, observations + shift, actions
        return model

    def _run_pilot(self, env: Any, step_count: int) -> adapter.Pilot:
        source = self._source
        arguments = env, step_count, self.action_encoder, source.read_state, source.uses_masks
        if source.is_legacy:  # restoring the global states would make unseeded draws repeat
            return adapter.run_pilot(*arguments, None)
        with monitor_generators() as monitor:
            pilot = adapter.run_pilot(*arguments, monitor.seed)
        return replace(pilot, generator_names=frozenset(monitor.used_names))

    def _run_short_pilot(self) -> None:
        with closing(self._source.make_env()) as env:
            self._run_pilot(env, _REPLAY_STEPS)

    def _build_observation_encoding(self, env: Any, pilot: adapter.Pilot) -> Encoding:
        space, requested = env.observation_space, self._source.privileged_keys
        self.privileged_keys = find_privileged_keys(space, requested)
        policy_keys = None
        if self.privileged_keys:
            policy_keys = [key for key in space if key not in self.privileged_keys]
        if requested is None:
            _check_groups_not_flattened(env)
        if requested is None and self.privileged_keys and not self._source.is_legacy:
            log.warning(
                "The observation keys %s are privileged: only the critic reads them, and the "
                "policy reads %s. To choose the keys, pass privileged_keys to from_gymnasium.",
                *(self.privileged_keys, policy_keys),
            )
        encoding = self._build_encoding(space, pilot.observations, "observation", policy_keys)
        self.observation_encoder = encoding.encoder
        return encoding

    def _build_state_encodings(self, env: Any, pilot: adapter.Pilot) -> list[Encoding]:
        space, read_state = self._source.state_space, self._source.read_state
        if space is None and read_state is None and env.has_wrapper_attr("state_space"):
            attribute = env.get_wrapper_attr("state_space")
            space = attribute if isinstance(attribute, import_gymnasium().Space) else None
        state = privileged = None
        self.state_error = pilot.state_error
        try:
            state = self._build_encoding(space, pilot.states, "state") if pilot.states else None
        except InputError as error:
            if read_state or self._source.state_space is not None:
                raise
            self.state_error = str(error)
        if self.privileged_keys:
            privileged = self._build_encoding(
                env.observation_space, pilot.observations, "observation", self.privileged_keys
            )
            if self.state_error:
                log.warning('The critic does not read info["state"]: %s', self.state_error)
        self._state_encoder = None if state is None else state.encoder
        self._privileged_encoder = None if privileged is None else privileged.encoder
        return [encoding for encoding in (state, privileged) if encoding is not None]

    def _build_encoding(
        self, space: Any, samples: list[Any], label: str, keys: list[Any] | None = None
    ) -> Encoding:
        return build_encoding(space, samples, label, keys, trusts_bounds=self._source.is_legacy)

    def _check_repeatability(self, env: Any, pilot: adapter.Pilot) -> bool:
        """Return whether a new environment repeats the pilot, and check the wrappers if so."""
        flatten = partial(
            concatenate_fields, fields=self.observation_encoder.fields, label="observation"
        )

        def compare_with_pilot(other_env: Any) -> tuple[bool, bool]:
            """Return whether `other_env` repeats the pilot's observations, and its rewards."""
            replay = self._run_pilot(other_env, _REPLAY_STEPS)
            has_same_observations = all(
                np.array_equal(flatten(first), flatten(second))
                for first, second in zip(pilot.observations, replay.observations, strict=False)
            )
            return has_same_observations, replay.rewards == pilot.rewards[: len(replay.rewards)]

        with closing(self._source.make_env()) as second_env:
            if second_env.unwrapped is env.unwrapped:
                raise InputError("the function must make a new environment at each call")
            is_repeatable, has_repeatable_rewards = compare_with_pilot(second_env)

        def repeats_pilot(other_env: Any) -> bool:
            has_same_observations, has_same_rewards = compare_with_pilot(other_env)
            return has_same_observations and (has_same_rewards or not has_repeatable_rewards)

        if is_repeatable:
            check_wrappers_stationary(env, self._source.make_env, repeats_pilot)
        elif not self._source.is_legacy:
            check_statistics_not_shared(env, self._run_short_pilot)
            log.warning(
                "This environment ignores the seed of reset, so its runs cannot be repeated. They "
                "resume only if its spaces and from_gymnasium(rewards=...) give every range."
            )
        return is_repeatable


def from_gymnasium(
    env: Any,
    state: Callable[[Any], Any] | None = None,
    *,
    state_space: Any = None,
    privileged_keys: Any = None,
    action_masks: bool = True,
    discount: float | None = None,
    rewards: tuple[float, float] | None = None,
    defaults: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> GymnasiumModel:
    """Create a model from a Gymnasium environment.

    Args:
        env: An environment, its id, or a function that makes one. An environment is copied as it
            is now, and each run steps its own copy.
        state: A function of the environment that returns the critic's state: numbers, or arrays,
            tuples and dicts of them. By default the state is `info["state"]`.
        state_space: The space of that state. Defaults to the environment's `state_space`.
        privileged_keys: The keys of a `Dict` observation that only the critic reads, as part of
            the state. By default, those with the word `critic`, `privileged` or `priv`.
        action_masks: Whether `info["action_mask"]` or `action_masks()` restricts the actions.
        discount: The discount factor, 0.99 by default.
        rewards: The lowest and the highest reward, which set their scale.
        defaults: Default values of settings, such as `memory` and `features`.
        name: The model's name in results.

    Returns:
        A model for `fastac.train`.

    Raises:
        InputError: The environment fails, cannot be copied, has an unsupported space, or has a
            wrapper whose observation or reward statistics keep changing.
    """
    import_gymnasium()
    if state is not None and not callable(state):
        raise InputError(f"state must be a function of the environment, not {state!r}")
    functions: list[Any] = [state, *(_list_functions(env) if is_environment(env) else ())]
    for function in filter(is_user_defined, functions):
        for path, value in iterate_references(function):
            if is_environment(value):
                raise InputError(
                    f"{function.__name__} reads the environment {path[-1]}, but each run steps a "
                    "copy: use the argument of state(env), or give from_gymnasium a function that "
                    "makes it"
                )
    options = {"discount": discount, "rewards": rewards, "defaults": defaults, "name": name}
    declared = {key: value for key, value in options.items() if value is not None}
    try:
        origin = copy_environment(env, logs_rebuilt=True) if is_environment(env) else env
        source = EnvironmentSource(
            origin, state, state_space, privileged_keys, bool(action_masks), declared
        )
        return _call_with_input_errors(partial(GymnasiumModel, source))
    except InputError as error:
        label = name or (f"gym:{env}" if isinstance(env, str) else "the environment")
        raise InputError(f"{label}: {error}") from error.__cause__


def _call_with_input_errors(function: Callable[[], Any]) -> Any:
    """Call `function`, and convert any exception to an `InputError`."""
    try:
        return function()
    except InputError:
        raise
    except import_gymnasium().error.Error as error:
        raise InputError(str(error)) from error
    except Exception as error:
        raise InputError(describe_exception(error)) from error


def _list_functions(env: Any) -> list[Any]:
    """Return the functions that an environment and its wrappers hold as attributes.

    Gymnasium's own are left out: they read only the spaces of the wrapped environment.
    """
    attributes = [value for layer in adapter.list_layers(env) for value in vars(layer).values()]
    functions = [value for value in attributes if isinstance(value, FunctionType)]
    return [value for value in functions if not str(value.__module__).startswith("gymnasium.")]


def _find_step_limit(env: Any, is_legacy: bool) -> int | None:
    """Return the limit in the spec, or else that of an outermost `TimeLimit`.

    An inner `TimeLimit` may count other steps than the wrappers around it.
    """
    limit = env.spec.max_episode_steps if env.spec else None
    if limit is None and not is_legacy and isinstance(env, import_gymnasium().wrappers.TimeLimit):
        limit = min(env._max_episode_steps, MAX_EPISODE_STEPS)
    return limit


def _check_groups_not_flattened(env: Any) -> None:
    for layer in adapter.list_layers(env):
        if not isinstance(layer, import_gymnasium().wrappers.FlattenObservation):
            continue
        if keys := find_privileged_keys(layer.env.observation_space):
            raise InputError(
                f"FlattenObservation merges the privileged observation keys {keys} into the "
                "policy's input: remove that wrapper, or pass privileged_keys=() to from_gymnasium"
            )
