"""Matches the requested configurations with the stored ones, to find the remaining work."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import fastac
from fastac.errors import InputError, format_option
from fastac.storage.config_record import (
    ConfigRecord,
    describe_differences,
    describe_runs,
)
from fastac.storage.sweep_state import SweepState, find_unused_name, register_model
from fastac.sweeps.inheritance import inherit_implied_values
from fastac.sweeps.legacy_code import copy_previous_fingerprints, upgrade_fingerprints
from fastac.sweeps.preparation import PreparedSweep
from fastac.sweeps.sharding import assign_shards
from fastac.sweeps.stored_defaults import inherit_stored_defaults


def merge_with_stored(
    requested: PreparedSweep, stored: SweepState | None, shard: str | None, path: Path | None
) -> PreparedSweep:
    """Combine the `requested` configurations with the runs stored at `path`.

    Returns:
        The shard's part of `requested`, numbered as stored, with the stored runs.

    Raises:
        InputError: A stored run is neither a requested run nor the beginning of one.
    """
    old = stored or SweepState(requested.state.provenance, {}, [])
    requested = inherit_stored_defaults(requested, old)
    upgrade_fingerprints(old, requested.state, requested.trainers)
    requested = inherit_implied_values(requested, old.configs)
    copy_previous_fingerprints(old, requested.state)
    try:
        matches = _match_configs(requested.state.configs, old, shard)
    except InputError as error:
        raise InputError(
            f"{path} holds other results: {error}. Choose another name, "
            f"or use {format_option('overwrite', True)}"
        ) from None
    names = {
        config.model: matches[config.number].model
        for config in requested.state.configs
        if config.number in matches
    }
    stored_names = {config.model for config in old.configs}
    state = SweepState(requested.state.provenance, {}, [], shard or "", old.run_records, old.files)
    merged = PreparedSweep(state, {})
    last_number = max((config.number for config in old.configs), default=-1)
    for config in requested.state.configs:
        stored_config = matches.get(config.number)
        last_number += stored_config is None
        if config.model not in names:
            names[config.model] = find_unused_name(config.model, [*stored_names, *names.values()])
        number = stored_config.number if stored_config else last_number
        state.configs.append(replace(config, number=number, model=names[config.model]))
        merged.trainers[number] = requested.trainers[config.number]
    state.configs.sort(key=lambda config: config.number)
    for config in state.configs:
        model = requested.state.models[config.model_group]
        config.model_group = register_model(state.models, config.model, model)
    if shard:
        index, shard_count = map(int, shard.split("/"))
        seeds_by_number = {config.number: set(config.shard_seeds) for config in old.configs}
        for config, seed in assign_shards(merged, shard_count)[index]:
            seeds_by_number.setdefault(config.number, set()).add(seed)
        for config in state.configs:
            config.shard_seeds = sorted(seeds_by_number.get(config.number, ()))
    return merged


def _match_configs(
    requested: list[ConfigRecord], stored: SweepState, shard: str | None
) -> dict[int, ConfigRecord]:
    """Return the stored configuration that each requested one continues, by its number."""
    if stored.configs and shard and shard != stored.shard:
        description = f"shard {stored.shard}" if stored.shard else "a whole sweep"
        raise InputError(f"it holds {description}, not shard {shard}")
    matches: dict[int, ConfigRecord] = {}
    remaining = sorted(stored.configs, key=lambda config: -config.iterations)
    # The same configuration is the best match; then one under a new name; then a longer one.
    for without, named in [("", True), ("", False), ("iterations", True), ("iterations", False)]:
        candidates_by_key: dict[tuple[Any, ...], list[ConfigRecord]] = {}
        for config in sorted(requested if remaining else [], key=lambda config: config.iterations):
            if config.number not in matches:
                candidates_by_key.setdefault(config.get_identity_key(named, without), []).append(
                    config
                )
        unmatched = []
        for stored_config in remaining:
            candidates = candidates_by_key.get(stored_config.get_identity_key(named, without))
            if candidates and candidates[-1].is_continuation_of(stored_config):
                matches[candidates.pop().number] = stored_config
            else:
                unmatched.append(stored_config)
        remaining = unmatched
    if remaining:
        others = [config for config in requested if config.number not in matches]
        raise InputError(_describe_mismatch(remaining[0], others))
    omitted_runs = [
        (matches[config.number], seed)
        for config in requested
        if config.number in matches
        for seed in sorted(set(matches[config.number].seeds) - set(config.seeds))
    ]
    if omitted_runs:
        raise InputError(f"these seeds omit the stored {describe_runs(omitted_runs)}")
    return matches


def _describe_mismatch(stored_config: ConfigRecord, candidates: Iterable[ConfigRecord]) -> str:
    name = stored_config.label
    nearest = min(
        candidates,
        key=lambda config: len(describe_differences(stored_config, config)),
        default=None,
    )
    if nearest is None:
        settings_text = (
            f"memory {stored_config.settings['memory']}, critic {stored_config.settings['critic']}"
        )
        return f"this command omits {name}, with {settings_text}"
    reason = f"in {name}, {'; '.join(describe_differences(stored_config, nearest))}"
    if nearest.iterations > stored_config.iterations and not stored_config.extendable:
        reason += (
            " (these runs cannot be extended, since their rates depend on "
            f"{format_option('iterations')})"
        )
        if stored_config.settings["anneal"]:
            reason += (
                f". Start new runs from them with {format_option('initial_policy')}, or train "
                f"extendable ones with {format_option('anneal', False)}"
            )
    return reason


def apply_numerics_versions(state: SweepState, stored: SweepState, path: Path) -> None:
    """Give each configuration that has stored runs the numerics version of those runs.

    Raises:
        InputError: Runs of this release would be added to those of another numerics version.
    """
    unfinished = {config.number for config, _ in state.list_unfinished_runs()}
    started = {
        config.number: config
        for config, seed in stored.iterate_runs()
        if stored.get_latest_record(config, seed).iteration
    }
    for config in state.configs:
        version = started.get(config.number, config).numerics_version
        if version != config.numerics_version and config.number in unfinished:
            raise InputError(
                f"{config.label} of {path} has numerics version "
                f"{version}, and fastac {fastac.__version__} computes version "
                f"{config.numerics_version}, whose numbers differ. The file still opens. To add "
                "runs, use the release that computed it, or choose another name"
            )
        config.numerics_version = version
