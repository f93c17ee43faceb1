"""Which learning method a configuration selects, and which settings that method uses."""

from collections.abc import Iterable
from dataclasses import Field, fields, replace
from typing import Any

from fastac.errors import InputError, format_option
from fastac.settings.training import (
    LINEAR_DISTILL,
    LINEAR_NAC,
    NETWORK_DISTILL,
    NETWORK_NAC,
    NO_CRITIC,
    PPO,
    Settings,
)

FEATURE_SETTINGS = ("features", "critic_features", "policy_features")


def is_recurrent(memory: Any) -> bool:
    """Whether a value of `memory` is `gru:n`."""
    return isinstance(memory, str) and memory.startswith("gru:")


def is_feed_forward(features: Any) -> bool:
    """Whether a value of a feature setting is `mlp:sizes`."""
    return isinstance(features, str) and features.startswith("mlp:")


def apply_network_defaults(settings: Settings, model: Any) -> Settings:
    """Fill in a simulator's `defaults` if they name a network and the user chose nothing else.

    Defaults that were declared for a linear agent never apply to a network.
    """
    defaults = getattr(model, "defaults", {})
    if is_recurrent(settings.memory) or any(
        getattr(settings, name) is not None for name in FEATURE_SETTINGS
    ):
        return settings
    changes = {
        name: defaults[name] for name in FEATURE_SETTINGS if is_feed_forward(defaults.get(name))
    }
    if is_recurrent(defaults.get("memory")) and str(settings.memory) in ("None", "own"):
        changes = {"memory": defaults["memory"]}
    if not changes:  # `replace` parses every setting again
        return settings
    names = ["eval_every", "eval_episodes", *([] if settings.total_steps else ["iterations"])]
    changes |= {name: defaults.get(name) for name in names if getattr(settings, name) is None}
    return replace(settings, **changes)


def select_method(settings: Settings, model: Any) -> str:
    """Return `LINEAR_NAC`, `NETWORK_NAC`, `PPO`, `LINEAR_DISTILL` or `NETWORK_DISTILL`."""
    settings = apply_network_defaults(settings, model)
    uses_networks = (
        is_recurrent(settings.memory)
        or any(is_feed_forward(getattr(settings, name)) for name in FEATURE_SETTINGS)
        or getattr(model, "component_actions", None) is not None
    )
    if settings.algorithm == "distill":
        return NETWORK_DISTILL if uses_networks else LINEAR_DISTILL
    if settings.algorithm == "nac":
        return NETWORK_NAC if uses_networks else LINEAR_NAC
    return PPO if uses_networks or settings.algorithm == "ppo" else LINEAR_NAC


def _is_finite(model: Any) -> bool:
    return hasattr(model, "transition")


def check_critic(settings: Settings, method: str, model: Any) -> None:
    """Raise `InputError` if the critic does not exist for this method and model."""
    option = format_option("critic", settings.critic)
    if settings.critic == NO_CRITIC and settings.algorithm != "distill":
        raise InputError(f"{option} needs {format_option('algorithm', 'distill')}")
    if settings.critic == "belief-weighted" and not (method == LINEAR_NAC and _is_finite(model)):
        raise InputError(
            f"{option} counts the states of each agent state, so it needs a finite model, a finite "
            f"memory and linear features: use {format_option('critic', 'asymmetric')} here"
        )


def _list_given_fields(settings: Settings) -> list[Field[Any]]:
    return [
        field
        for field in fields(settings)
        if (value := getattr(settings, field.name)) is not None
        and (field.default is None or value != field.default)
    ]


def list_unused_settings(settings: Settings, model: Any) -> list[str]:
    """Return the settings that were given, but that have no effect on this configuration."""
    method, has_gru = select_method(settings, model), is_recurrent(settings.memory)
    trains_expert = settings.expert is None and not _is_finite(model)
    return [
        field.name
        for field in _list_given_fields(settings)
        if not (field.name == "critic" and settings.critic == NO_CRITIC)
        and (
            method not in (field.metadata["used_by"] or [method])
            or (has_gru and field.name in FEATURE_SETTINGS)
            or (field.name == "expert_steps" and not trains_expert)
        )
    ]


def clear_unused_settings(settings: Settings, model: Any) -> Settings:
    """Return `settings` with the defaults in place of `list_unused_settings`."""
    defaults: dict[str, Any] = dict.fromkeys(list_unused_settings(settings, model))
    return replace(settings, **defaults) if defaults else settings


def check_settings_used(configurations: Iterable[tuple[Settings, Any]]) -> None:
    """Check a sweep's pairs of settings and model. A mixed grid may ignore a setting in some.

    Raises:
        InputError: No configuration uses a setting that was given.
    """
    unused: dict[str, str] = {}
    used: set[str] = set()
    for settings, model in configurations:
        names = list_unused_settings(settings, model)
        used |= {field.name for field in _list_given_fields(settings)}.difference(names)
        unused |= dict.fromkeys(names, select_method(settings, model))
    for field in fields(Settings):
        if field.name in unused and field.name not in used:
            option = format_option(field.name)
            methods = field.metadata["used_by"] or [unused[field.name]]
            if field.name == "expert_steps" and unused[field.name] in (
                LINEAR_DISTILL,
                NETWORK_DISTILL,
            ):
                raise InputError(
                    f"{option} trains a simulator's expert, and this run trains none: omit it"
                )
            if field.name in FEATURE_SETTINGS and unused[field.name] in methods:
                raise InputError(f"{option} does not apply to gru:n, which learns its own: omit it")
            remedy = "omit it"
            if field.name.startswith("expert") and "distill" not in unused[field.name]:
                remedy += f", or choose {format_option('algorithm', 'distill')}"
            elif unused[field.name] == LINEAR_NAC:
                remedy += f", or choose a network, as in {format_option('memory', 'gru:64')}"
            raise InputError(
                f"{option} applies to {' and '.join(methods)}, not to "
                f"{unused[field.name]}: {remedy}"
            )
