"""Verify that a sweep of fastac 0.1.0 was computed with the code that is given now.

That release stored hashes of bytecode. If they can be recomputed and match, they prove it.
Otherwise the stored runs are replayed: code that reproduces them would have stored the same.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fastac.errors import FastacError
from fastac.settings.training import IMPLIED_VALUES
from fastac.storage.config_record import PREVIOUS_FINGERPRINTS, ConfigRecord
from fastac.storage.fingerprints import (
    has_same_arrays,
    serialize_fingerprints,
    upgrade_builtin_fingerprints,
)
from fastac.storage.sweep_state import SweepState
from fastac.user_code.hashing import is_legacy_fingerprint
from fastac.user_code.legacy_hashing import check_legacy_hash, matches_unrepeatable_environment

log = logging.getLogger("fastac")

_CODE_SETTINGS = ("model", "memory", "critic_features", "policy_features")
_TOLERANCE = 1e-6  # another CPU may round differently


def upgrade_fingerprints(
    stored: SweepState, requested: SweepState, trainers: Mapping[int, Any]
) -> None:
    """Give stored configurations the fingerprints of the requested ones that have their code.

    Args:
        stored: The stored sweep. Configurations that cannot be verified keep their fingerprints.
        requested: The sweep to run.
        trainers: The trainer of each requested configuration, by its number.
    """
    current_hashes = {model.content_hash for model in requested.models.values()}
    upgrade_builtin_fingerprints(stored, current_hashes)
    groups: dict[str, list[ConfigRecord]] = {}
    for config in stored.configs:
        if "memory/hash" in config.schema.constants and _list_legacy_settings(config):
            groups.setdefault(serialize_fingerprints(config), []).append(config)
    upgraded: dict[int, ConfigRecord] = {}
    for key, configs in groups.items():
        if match := _find_same_code(stored, configs, requested, trainers):
            for config in configs:
                config.schema.attributes[PREVIOUS_FINGERPRINTS] = key
                upgraded[config.number] = replace(config, fingerprints=match.fingerprints)
    stored.configs = [upgraded.get(config.number, config) for config in stored.configs]


def copy_previous_fingerprints(stored: SweepState, requested: SweepState) -> None:
    """Record in requested configurations which fingerprints of fastac 0.1.0 theirs replace."""
    previous = {
        serialize_fingerprints(config): config.schema.attributes[PREVIOUS_FINGERPRINTS]
        for config in stored.configs
        if PREVIOUS_FINGERPRINTS in config.schema.attributes
    }
    for config in requested.configs:
        if (key := serialize_fingerprints(config)) in previous:
            config.schema.attributes[PREVIOUS_FINGERPRINTS] = previous[key]


def _list_legacy_settings(config: ConfigRecord) -> list[str]:
    settings = [setting for setting in _CODE_SETTINGS if setting in config.fingerprints]
    return [setting for setting in settings if is_legacy_fingerprint(config.fingerprints[setting])]


def _find_same_code(
    stored: SweepState,
    configs: list[ConfigRecord],
    requested: SweepState,
    trainers: Mapping[int, Any],
) -> ConfigRecord | None:
    """Return a requested configuration with the code that `configs` share."""
    first, settings = configs[0], _list_legacy_settings(configs[0])
    python = stored.provenance.get("python_version", "").rpartition(".")[0]
    continuations = [_find_continuations(config, requested) for config in configs]
    unverified = []
    for key, candidate in continuations[0].items():
        trainer = trainers[candidate.number]
        if all(key in options for options in continuations) and has_same_arrays(
            stored, first.model_group, trainer.model.to_arrays()
        ):
            agent = trainer.agent
            parts = trainer.model, agent.memory, agent.critic.features, agent.actor.features
            outcomes = {
                _check_stored_hash(part, first.fingerprints[setting], python)
                for setting, part in zip(_CODE_SETTINGS, parts, strict=True)
                if setting in settings
            }
            if outcomes == {True}:
                return candidate
            unverified.append((key, candidate))
    for key, candidate in unverified:
        pairs = list(zip(configs, (options[key] for options in continuations), strict=True))
        seconds = sum(
            trainers[new.number].estimated_seconds
            * stored.get_latest_record(old, seed).iteration
            / new.iterations
            for old, new in pairs
            for seed in old.shard_seeds
        )
        log.info(
            "Replaying the stored runs of %s once, in about %.0f s, since the hash that fastac "
            "0.1.0 stored under Python %s does not prove that its code is the same",
            *(first.model, seconds, python),
        )
        # An edit may matter only in the states that a trained policy reaches, so replay it all.
        if all(
            _replay_run(stored, old, seed, trainers[new.number])
            for old, new in pairs
            for seed in old.shard_seeds
        ):
            return candidate
    return None


def _check_stored_hash(part: Any, stored_hash: str, python: str) -> bool | None:
    """Like `check_legacy_hash`, but also accepts an environment whose runs cannot be replayed."""
    if not matches_unrepeatable_environment(part, stored_hash, python):
        return check_legacy_hash(part, stored_hash, python)
    log.warning(
        "The stored runs of %s are from fastac 0.1.0 and cannot be replayed, since it ignores the "
        "seed of reset. Its code is unchanged, but its attributes cannot be verified.",
        part.name,
    )
    return True


def _find_continuations(config: ConfigRecord, requested: SweepState) -> dict[str, ConfigRecord]:
    """Return the configurations that continue `config` if they have its code, by fingerprints."""
    settings = _list_legacy_settings(config)
    continuations: dict[str, ConfigRecord] = {}
    ranked = sorted(
        requested.configs,
        key=lambda other: (other.model != config.model, other.settings != config.settings),
    )
    for other in ranked:
        if other.fingerprints.keys() == config.fingerprints.keys() and other.is_continuation_of(
            config
        ):
            code = {setting: other.fingerprints[setting] for setting in settings}
            # Settings that came after the stored runs are inherited once the code is known.
            later_settings = {name: other.settings[name] for name in IMPLIED_VALUES}
            assumed = replace(
                config,
                fingerprints=config.fingerprints | code,
                settings=config.settings | later_settings,
            )
            if assumed.get_identity_key(without="iterations") == other.get_identity_key(
                without="iterations"
            ):
                continuations.setdefault(serialize_fingerprints(other), other)
    return continuations


def _replay_run(stored: SweepState, config: ConfigRecord, seed: int, trainer: Any) -> bool:
    """Whether `trainer` reproduces a stored run's training curves."""
    iterations = stored.get_latest_record(config, seed).iteration
    names = [
        name for name in config.curves if config.schema.quantities[name].axes == ("iteration",)
    ]
    expected = {name: np.empty(iterations) for name in names}
    with stored.open_files():
        for name, rows in expected.items():
            stored.read_rows(rows, config, seed, name, 0)
    run = trainer.start_run(seed)
    try:
        while (start := run.iteration) < iterations:
            for name, rows in run.advance().items():
                if name in expected:
                    reference = expected[name][start : start + len(rows)]
                    actual = rows[: len(reference)]
                    if not np.allclose(actual, reference, _TOLERANCE, 1e-12, equal_nan=True):
                        return False
    except FastacError:
        return False
    return True
