"""The memory and the features that a configuration's settings give a simulator."""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from fastac.errors import InputError, format_option, suggest_name
from fastac.features.vector import (
    MAX_WEIGHTS,
    FeatureInputs,
    FeatureMap,
    build_named_features,
    choose_default_features,
)
from fastac.memory.vector import Memory, build_named_memory
from fastac.models.gym.model import GymnasiumModel
from fastac.models.simulator import GenerativeModel
from fastac.policies.loading import InitialPolicies
from fastac.policies.vector import VectorPolicy
from fastac.settings.parsers import normalize_information, resolve_variable_names
from fastac.settings.training import DEFAULT_MEMORY, Settings
from fastac.spaces.variables import NO_ACTION
from fastac.user_code.introspection import is_code_reference, load_object
from fastac.utils.arrays import hash_arrays
from fastac.utils.sources import CUSTOM_PREFIX, is_file_reference

_FEATURE_SETTINGS = ("critic_features", "policy_features")
_DEFAULTABLE_SETTINGS = (
    *(
        "memory",
        "features",
        *_FEATURE_SETTINGS,
        "information",
        "iterations",
        "td_steps",
        "npg_steps",
    ),
    *("radius", "td_rate", "npg_rate", "policy_rate", "eval_every", "eval_episodes"),
)
_RATE_SETTINGS = ("radius", "td_rate", "npg_rate", "policy_rate")


@dataclass(frozen=True)
class MaskedFeatureMap:
    """A feature map, and the inputs that are visible to it."""

    features: FeatureMap
    visible_indices: list[int]  # of the state's variables
    sees_memory: bool


@dataclass(frozen=True)
class VectorAgent:
    memory: Memory
    critic: MaskedFeatureMap
    actor: MaskedFeatureMap
    initial_weights: dict[int, np.ndarray]  # initial weights [feature, action], by seed


def build_vector_agent(
    model: GenerativeModel, requested: Settings
) -> tuple[VectorAgent, Settings, dict[str, str]]:
    """Return the agent, its resolved settings, and the hashes of the model and custom parts."""
    defaults = parse_model_defaults(model)
    names: dict[str, Any] = {}
    fingerprints = {"model": model.content_hash}

    resolve = partial(resolve_part, model, names, fingerprints)
    memory = resolve(
        "memory",
        _coalesce(requested.memory, defaults.memory, DEFAULT_MEMORY),
        Memory,
        defaults.memory,
    )
    default_memory = _coalesce(defaults.memory, DEFAULT_MEMORY)
    has_default_memory = memory is default_memory or _get_identity(memory) == _get_identity(
        default_memory
    )
    if isinstance(memory, str):
        memory = build_named_memory(memory, model.observation, model.actions)
    information = (
        _coalesce(requested.information, defaults.information)
        if requested.critic == "informed"
        else None
    )
    visible_inputs = [
        (
            list_visible_state_indices(model, requested.critic, information),
            requested.critic != "state",
        ),
        ([], True),
    ]
    feature_maps, get_default_features = [], cache(partial(_choose_default_features, model, memory))
    for setting, (visible_indices, sees_memory) in zip(
        _FEATURE_SETTINGS, visible_inputs, strict=True
    ):
        inputs = FeatureInputs.from_variables(
            model.state, visible_indices, memory.variables if sees_memory else None
        )
        default_value = (
            _coalesce(getattr(defaults, setting), defaults.features) if has_default_memory else None
        )
        value = _coalesce(getattr(requested, setting), requested.features, default_value)
        if setting == "policy_features" and value is None:
            value = _get_initial_features(requested.initial_policy)
        value = get_default_features()[setting] if value is None else value
        features = resolve(setting, value, FeatureMap, default_value)
        if isinstance(features, str):
            features = build_named_features(features, inputs, model.actions)
        if (weight_count := features.count * model.actions) > MAX_WEIGHTS:
            raise InputError(
                f"{format_option(setting, names[setting])} has {weight_count:,} weights; "
                f"the limit is {MAX_WEIGHTS:,}"
            )
        feature_maps.append(MaskedFeatureMap(features, visible_indices, sees_memory))

    initial_policy = requested.initial_policy
    initial_weights = (
        {}
        if initial_policy is None
        else _load_initial_weights(model, initial_policy, names, memory, feature_maps[1].features)
    )
    if initial_weights:
        fingerprints["initial_policy"] = hash_arrays(
            np.array(list(initial_weights)), *initial_weights.values()
        )
        names["initial_policy"] = (
            initial_policy.source or CUSTOM_PREFIX + fingerprints["initial_policy"][:12]
        )
    for name in _DEFAULTABLE_SETTINGS[_DEFAULTABLE_SETTINGS.index("iterations") :]:
        if requested.preset == "practical" or name not in _RATE_SETTINGS:
            names[name] = _coalesce(getattr(requested, name), getattr(defaults, name))
    settings = replace(
        requested,
        **names,
        features=None,
        information=normalize_information(information, model.state.names),
        discount=model.discount,
        first_observation=model.first_observation,
        rewards="sampled",
    )
    return (
        VectorAgent(memory, feature_maps[0], feature_maps[1], initial_weights),
        settings,
        fingerprints,
    )


def resolve_part(
    model: GenerativeModel,
    names: dict[str, Any],
    fingerprints: dict[str, str],
    setting: str,
    value: Any,
    kind: type,
    default_value: Any,
) -> Any:
    """Return a built-in's name or an instance of `kind`, and update `names` and `fingerprints`."""
    if isinstance(default_value, kind) and (value is default_value or _equals_name(value, "own")):
        names[setting] = "own"
        return default_value
    if isinstance(default_value, str) and _equals_name(value, "own"):
        value = default_value
    if _equals_name(value, "own"):
        option = format_option(setting, "own")
        raise InputError(f"{option}: {model.name} declares none for these settings")
    part = value
    if is_code_reference(value):
        part = load_object(value, kind, f"fastac.{kind.__name__}")[0]
    elif isinstance(value, str) and value.startswith(CUSTOM_PREFIX):
        raise InputError(f"{format_option(setting, value)} came from Python: pass it again there")
    elif isinstance(value, str) and not is_file_reference(value):
        names[setting] = value
        return value
    if not isinstance(part, Memory | FeatureMap) or not isinstance(part, kind):
        raise InputError(
            f"for a simulator, {format_option(setting)} takes a built-in's name, a "
            f"fastac.{kind.__name__}, or file.py:name for one"
        )
    fingerprints[setting] = part.content_hash
    names[setting] = value if isinstance(value, str) else CUSTOM_PREFIX + part.content_hash[:12]
    return part


def adapt_to_initial_policy(model: Any, initial_policy: Any) -> Any:
    """Return `model`, or for an environment a copy that is scaled as the policy's was."""
    policy = _get_vector_policy(initial_policy)
    if policy is None or not isinstance(model, GymnasiumModel):
        return model
    offset = policy.arrays.get("observation_offset", 0.0)
    return model.with_observation_scaling(policy.observation, offset)


def _get_vector_policy(initial_policy: Any) -> VectorPolicy | None:
    is_loaded = isinstance(initial_policy, InitialPolicies)
    policy = next(iter(initial_policy.policies.values())) if is_loaded else None
    return policy if isinstance(policy, VectorPolicy) else None


def _get_initial_features(initial_policy: Any) -> str | None:
    """Return the name of the initial policy's features, if they are built in."""
    policy = _get_vector_policy(initial_policy)
    if policy is None or not policy.is_named_part("policy_features"):
        return None
    return str(policy.about["settings"]["policy_features"])


def _choose_default_features(model: GenerativeModel, memory: Memory) -> dict[str, str]:
    """Return the default of each feature setting.

    The critic's is chosen for the state and the memory together, so all critics get the same kind.
    """
    state_size, samples = len(model.state), _replay_pilot(model, memory)
    defaults = {}
    for setting, first_index in zip(_FEATURE_SETTINGS, (0, state_size), strict=True):
        inputs = FeatureInputs.from_variables(
            model.state, list(range(first_index, state_size)), memory.variables
        )
        input_samples = None if samples is None else samples[:, first_index:]
        defaults[setting] = choose_default_features(inputs.variables, model.actions, input_samples)
    return defaults


def _replay_pilot(model: GenerativeModel, memory: Memory) -> np.ndarray | None:
    """Return the state and the memory's variables at each step of an environment's pilot run."""
    if not isinstance(model, GymnasiumModel) or model.pilot_samples is None:
        return None
    states, observations, actions = model.pilot_samples
    memories, vector = np.zeros((len(actions), memory.size)), np.zeros(memory.size)
    for row, action, observation in zip(memories, actions.tolist(), observations, strict=True):
        if action == NO_ACTION:
            vector[:] = 0
        try:
            if action != NO_ACTION or model.first_observation:
                memory.update(vector, action, observation.copy())
        except Exception:  # the compiled update reports the failure, with its line
            return None
        row[:] = vector
    samples = np.hstack([states, memories[:, : len(memory.variables)]])
    return samples if np.isfinite(samples).all() else None


def _coalesce(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def _get_identity(memory: Any) -> Any:
    return getattr(memory, "content_hash", memory)


def _equals_name(value: Any, name: Any) -> bool:
    return isinstance(value, str) and value == name


def parse_model_defaults(model: GenerativeModel) -> Settings:
    try:
        if unknown := sorted(map(str, model.defaults.keys() - set(_DEFAULTABLE_SETTINGS))):
            suggestion = suggest_name(unknown[0], _DEFAULTABLE_SETTINGS)
            raise InputError(f"{unknown[0]!r} cannot have a default: {suggestion}")
        return Settings(**model.defaults)
    except InputError as error:
        raise InputError(f"the defaults of {model.name}: {error}") from None


def list_visible_state_indices(model: GenerativeModel, critic: str, information: Any) -> list[int]:
    state_names = model.state.names
    if critic == "symmetric":
        return []
    if not state_names and isinstance(model, GymnasiumModel) and model.state_error:
        raise InputError(
            f'{model.name}: the {critic} critic cannot read info["state"]: {model.state_error}. '
            f"Use {format_option('critic', 'symmetric')}, or convert the state to numbers with "
            "fastac.from_gymnasium(env, state=function)"
        )
    if not state_names:
        raise InputError(
            f"{model.name} gives no state for the {critic} critic, so only "
            f"{format_option('critic', 'symmetric')} runs. An environment can supply one in "
            'info["state"], or through '
            "fastac.from_gymnasium(env, state=function)"
        )
    if critic != "informed":
        return list(range(len(state_names)))
    if not isinstance(information, str) or is_file_reference(information):
        raise InputError(
            f"for a simulator, the informed critic needs {format_option('information')} with "
            f"names of state variables joined by +: {model.name} has {', '.join(state_names)}"
        )
    return sorted(
        {state_names.index(name) for name in resolve_variable_names(information, state_names)}
    )


def _load_initial_weights(
    model: GenerativeModel,
    initial_policies: Any,
    names: dict[str, Any],
    memory: Memory,
    features: FeatureMap,
) -> dict[int, np.ndarray]:
    """Return the initial policies' weights by seed, if they mean the same for this agent."""
    option = format_option("initial_policy")
    first_policy = _get_vector_policy(initial_policies)
    if first_policy is None:
        raise InputError(
            f"{option}: {model.name} starts only from a policy that was trained on a "
            "simulator, as results or as an exported file"
        )
    if first_policy.kind != "vector":
        raise InputError(f"{option} is a network, but this run is linear")
    trained_settings = first_policy.about["settings"]
    if list(model.action_names) != first_policy.action_names:
        raise InputError(
            f"{option}: the policy has other actions: {', '.join(first_policy.action_names)}"
        )
    if model.observation != first_policy.observation:
        raise InputError(
            f"{option}: the policy has other observation variables: "
            f"{first_policy.observation.describe()}"
        )
    first_policy.supply_code(memory, features)
    for setting, part in (("memory", memory), ("policy_features", features)):
        has_same_name = (
            first_policy.is_named_part(setting) and trained_settings[setting] == names[setting]
        )
        if not has_same_name and not first_policy.was_trained_with(setting, part):
            raise InputError(
                f"{option}: the policy was trained with "
                f"{format_option(setting, trained_settings[setting])}, which "
                f"differs from this run's {names[setting]}"
            )
    if first_policy.weights.shape != (features.count, model.actions):
        raise InputError(
            f"{option}: the policy has weights for {len(first_policy.weights)} features, "
            f"but {names['policy_features']} has {features.count}"
        )
    return {
        seed: policy.arrays["policy_weights"] for seed, policy in initial_policies.policies.items()
    }
