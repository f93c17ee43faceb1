"""A stored sweep continues with its own scaling and features where the defaults have changed."""

import logging
from dataclasses import replace
from typing import Any

from fastac.errors import InputError
from fastac.models.gym.model import GymnasiumModel
from fastac.models.simulator import GenerativeModel
from fastac.storage.config_record import ConfigRecord
from fastac.storage.fingerprints import has_same_arrays
from fastac.storage.sweep_state import StoredModel, SweepState
from fastac.sweeps.preparation import PreparedSweep, rebuild_config
from fastac.utils.sources import is_custom_reference

log = logging.getLogger("fastac")


def inherit_stored_defaults(requested: PreparedSweep, stored: SweepState) -> PreparedSweep:
    """Prepare `requested` again with the variables, features and TD rate of the stored runs.

    A new configuration inherits from the stored ones with its model and memory, so that they stay
    comparable. A setting that the user or the model gives is never replaced.
    """
    models, configs = dict(requested.state.models), []
    trainers, factories = dict(requested.trainers), dict(requested.factories)
    requested_hashes = {model.content_hash for model in models.values()}
    variants: dict[str, GymnasiumModel | None] = {}
    for config in requested.state.configs:
        model, group = getattr(trainers[config.number], "model", None), config.model_group
        related = [other for other in stored.configs if other.model == config.model]
        linear = [other for other in related if other.settings["td_steps"] is not None]
        if group not in variants:
            unmatched = [
                other for other in related if other.fingerprints["model"] not in requested_hashes
            ]
            variants[group] = _find_legacy_variant(model, stored, unmatched)
        changes: dict[str, Any] = {}
        if variant := variants[group]:
            changes["model"] = variant
            models[group] = StoredModel(variant.content_hash, variant.to_arrays, dict)
        model = changes.get("model", model)
        if (
            isinstance(model, GenerativeModel)
            and model.max_steps is None
            and config.settings["td_steps"]
            and any(map(_is_truncated, linear))
        ):
            changes["model"] = model.replace(truncates_evaluation=True)
        if config.settings["td_steps"] is not None:
            changes |= _list_inherited_settings(config, linear, getattr(model, "defaults", {}))
        if any(value != config.settings.get(name) for name, value in changes.items()):
            factory = factories[config.number] = _bind_changes(factories[config.number], changes)
            trainer = trainers[config.number] = factory({})
            config = replace(rebuild_config(config, trainer), fingerprints=trainer.fingerprints)
        configs.append(config)
    state = replace(requested.state, models=models, configs=configs)
    return replace(requested, state=state, trainers=trainers, factories=factories)


def _is_truncated(config: ConfigRecord) -> bool:
    """Whether a stored configuration's evaluation episodes stop at the horizon, as in 0.1.0."""
    is_implied = "final_episodes" not in config.explicit_settings
    is_legacy = is_implied and config.settings["final_episodes"] == 0
    return is_legacy or "episode_truncation" in config.schema.attributes


def _bind_changes(factory: Any, changes: dict[str, Any]) -> Any:
    return lambda further_changes: factory(changes | further_changes)


def _find_legacy_variant(
    model: Any, stored: SweepState, configs: list[ConfigRecord]
) -> GymnasiumModel | None:
    """Return the environment as fastac 0.1.0 declared it, if only that matches a stored one."""

    def is_stored(candidate: GymnasiumModel) -> bool:
        arrays = candidate.to_arrays()
        return any(
            stored.models[group].arrays.keys() == arrays.keys()
            and has_same_arrays(stored, group, arrays)
            for group in {config.model_group for config in configs}
        )

    if not configs or not isinstance(model, GymnasiumModel):
        return None
    if is_stored(model) and not model.generator_names:  # 0.1.0 did not seed those generators
        return None
    try:
        variant = model.build_legacy_variant()
        ungrouped = (
            model.build_legacy_variant(privileged_keys=()) if model.privileged_keys else None
        )
    except InputError:  # for example, it fails on a masked action, so 0.1.0 never ran it
        return None
    if ungrouped is not None and is_stored(ungrouped):
        raise InputError(
            f"the stored policies of {model.name} read the observation keys "
            f"{model.privileged_keys}, which now go to the critic only. To resume them, use "
            "from_gymnasium(env, privileged_keys=()); otherwise choose another output file"
        )
    if not is_stored(variant):
        return None
    log.info("%s keeps the scaling and the unmasked actions of its stored runs", model.name)
    return variant


def _list_inherited_settings(
    config: ConfigRecord, related: list[ConfigRecord], model_defaults: dict[str, Any]
) -> dict[str, Any]:
    """Return the stored values of the settings that `config` and the stored runs left unset."""

    def has_equal(other: ConfigRecord, *names: str) -> bool:
        return all(other.settings[name] == config.settings[name] for name in names)

    same_memory = [other for other in related if has_equal(other, "memory")]
    same_critic = [other for other in same_memory if has_equal(other, "critic", "information")]
    # The asymmetric critic's features accept the inputs of every other critic.
    asymmetric = [other for other in same_memory if other.settings["critic"] == "asymmetric"]
    # In 0.1.0, the default TD rate of additive and custom features depended on the critic.
    features, rate_sources = config.settings["critic_features"], []
    if config.settings["preset"] == "practical":
        same_features = [
            other for other in same_memory if has_equal(other, "critic_features", "preset")
        ]
        if features == "additive" or is_custom_reference(features):
            rate_sources = [
                other for other in same_features if has_equal(other, "critic", "information")
            ]
        if is_custom_reference(features):
            rate_sources = rate_sources or same_features
    inherited = {}
    for name, synonyms, sources in (
        ("policy_features", {"features"}, same_memory),
        ("critic_features", {"features"}, same_critic or asymmetric),
        ("td_rate", set(), rate_sources),
    ):
        names = {name, *synonyms}
        values = [
            other.settings[name] for other in sources if names.isdisjoint(other.explicit_settings)
        ]
        if values and names.isdisjoint([*config.explicit_settings, *model_defaults]):
            inherited[name] = (
                config.settings[name] if config.settings[name] in values else values[0]
            )
    return inherited
