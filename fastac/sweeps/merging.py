"""Joins shards, or separate sweeps, into one file."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from fastac.errors import InputError, format_option
from fastac.results.sweep import Results, open_results
from fastac.storage.additions import Additions
from fastac.storage.config_record import (
    ConfigRecord,
    describe_differences,
    describe_runs,
    map_previous_model_hashes,
)
from fastac.storage.fingerprints import align_fingerprints
from fastac.storage.journal import generate_file_id
from fastac.storage.locking import (
    get_parts_directory,
    lock_new_output,
    resolve_new_results_path,
    resolve_results_path,
)
from fastac.storage.provenance import collect_provenance
from fastac.storage.reader import (
    StoredSweep,
    read_finished_file,
    read_stored_sweep,
    require_stored_sweep,
)
from fastac.storage.sweep_state import SweepState, register_model
from fastac.storage.writer import write_results
from fastac.utils.files import check_not_input
from fastac.utils.interruption import SIGNALS, InterruptHandler

log = logging.getLogger("fastac")
StrPath = str | os.PathLike[str]


def merge(
    inputs: Iterable[StrPath],
    out: StrPath,
    *,
    partial: bool = False,
    update: bool = False,
    overwrite: bool = False,
    gzip: bool = False,
) -> Results:
    """Join shards or separate sweeps into one file. The inputs are not changed.

    Configurations keep their numbers. Those of a separate sweep get new ones if theirs are in use.

    Args:
        inputs: The paths of the results to join.
        out: The path of the merged HDF5 file.
        partial: Whether to accept missing or unfinished runs. Running the sweep on `out` then
            finishes them.
        update: Whether to replace an existing `out`, provided that this loses no run or result.
        overwrite: Whether to replace an existing `out` unconditionally.
        gzip: Whether to compress the file.

    Returns:
        The merged results.

    Raises:
        InputError: The inputs conflict or are incomplete, or `out` cannot be replaced.
    """
    input_paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    paths = list(dict.fromkeys(map(resolve_results_path, input_paths)))
    if not paths:
        raise InputError("there is nothing to merge")
    if resolve_new_results_path(out) in paths:
        raise InputError(f"{out} is one of the inputs, which merging never replaces")
    check_not_input(out, paths)
    # A KeyboardInterrupt raised inside one of h5py's finalizers would be ignored.
    with (
        InterruptHandler(SIGNALS, f"{out} was not written.") as interruption,
        lock_new_output(out, overwrite or update) as output,
    ):
        absent = [
            path for path in paths if not (path.exists() or get_parts_directory(path).exists())
        ]
        present = [path for path in paths if path not in absent] or paths
        sources = {path: require_stored_sweep(path, verify=True) for path in present}
        merged = _join_sweeps({path: stored.state for path, stored in sources.items()})
        problems = [f"{path} does not exist" for path in absent]
        if missing := [
            run for run in merged.list_unfinished_runs() if not merged.get_latest_record(*run).error
        ]:
            problems.append(f"runs are missing or unfinished: {describe_runs(missing)}")
        if problems and not partial:
            raise InputError(
                f"{'; '.join(problems)}. "
                f"Use {format_option('partial', True)} to merge the available runs"
            )
        existing = read_stored_sweep(output.path) if update and not overwrite else None
        if existing:
            _check_nothing_lost(output.path, existing, merged)
        additions = _collect_additions(
            sources | ({output.path: existing} if existing else {}), merged
        )
        for problem in problems:
            log.warning("%s", problem)
        write_results(
            output, merged, generate_file_id(), gzip, interruption.raise_if_interrupted, additions
        )
    interruption.raise_if_interrupted(f"{out} is written.")
    return open_results(output.path)


def _check_nothing_lost(path: Path, stored: StoredSweep, merged: SweepState) -> None:
    """Raise `InputError` if replacing `stored` with `merged` would lose iterations or results."""
    finished = read_finished_file(path, stored) if stored.journal else None
    for state in [stored.state] + ([finished.state] if finished else []):
        align_fingerprints([state, merged])
        if runs := state.find_runs_ahead_of(merged):
            raise InputError(f"{path} holds runs that the inputs do not: {describe_runs(runs)}")
        if runs := state.find_runs_unfinished_in(merged):
            raise InputError(
                f"{path} holds the final results of runs whose extension failed or is unfinished: "
                f"{describe_runs(runs)}. Merge into another file"
            )


def _collect_additions(sources: dict[Path, StoredSweep], merged: SweepState) -> Additions:
    """Map a configuration's additions to the same configuration, or else to its extension."""
    additions = Additions(merged)
    for path, stored in sources.items():
        if finished := read_finished_file(path, stored):
            numbers: dict[int, int] = {}
            for named, without in [(False, "iterations"), (False, ""), (True, "")]:
                by_key = {
                    config.get_identity_key(named, without): config.number
                    for config in merged.configs
                }
                numbers |= {
                    config.number: by_key[key]
                    for config in stored.state.configs
                    if (key := config.get_identity_key(named, without)) in by_key
                }
            additions.collect(path, finished.state, numbers)
    return additions


def _join_sweeps(inputs: dict[Path, SweepState]) -> SweepState:
    first = next(iter(inputs.values()))
    align_fingerprints(list(inputs.values()))
    merged = SweepState(first.provenance | {"command": collect_provenance()["command"]}, {}, [])
    configs_by_key: dict[tuple[object, ...], ConfigRecord] = {}
    shard_path = next((path for path, state in inputs.items() if state.shard), None)
    current_hashes = map_previous_model_hashes(
        config for state in inputs.values() for config in state.configs
    )
    # Shards come first, so that it is never their configurations that are renumbered.
    for path, state in sorted(inputs.items(), key=lambda item: not item[1].shard):
        if shard_path and state.shard:
            _check_same_sweep(shard_path, inputs[shard_path], path, state)
        _check_same_models(merged, path, state, current_hashes)
        merged.files += state.files
        numbers = {config.number for config in merged.configs}
        for config in state.configs:
            key = config.get_identity_key(named=True)
            if key not in configs_by_key:
                number = max(numbers) + 1 if config.number in numbers else config.number
                if number != config.number:
                    log.info("Configuration %d of %s becomes %d", config.number, path, number)
                numbers.add(number)
                group = register_model(
                    merged.models, config.model, state.models[config.model_group]
                )
                configs_by_key[key] = replace(config, number=number, model_group=group)
                merged.configs.append(configs_by_key[key])
            _merge_runs(merged, configs_by_key[key], path, state, config)
    merged.configs.sort(key=lambda config: config.number)
    return merged


def _check_same_sweep(first_path: Path, first: SweepState, path: Path, state: SweepState) -> None:
    for first_config, config in zip(first.configs, state.configs, strict=False):
        if differences := describe_differences(first_config, config):
            raise InputError(
                f"conflict: {first_path} (there) and {path} (here) are shards of different "
                f"sweeps. In configuration {first_config.number}, {'; '.join(differences)}"
            )


def _check_same_models(
    merged: SweepState, path: Path, state: SweepState, current_hashes: dict[str, str]
) -> None:
    def get_model_key(config: ConfigRecord) -> tuple[object, ...]:
        return config.model, config.settings["discount"], config.settings["first_observation"]

    def get_model_hash(config: ConfigRecord) -> str:
        return current_hashes.get(config.fingerprints["model"], config.fingerprints["model"])

    merged_hashes = {get_model_key(config): get_model_hash(config) for config in merged.configs}
    for config in state.configs:
        if merged_hashes.get(get_model_key(config)) not in (None, get_model_hash(config)):
            raise InputError(
                f"conflict: the model {config.model} in {path} differs from the others'"
            )


def _merge_runs(
    merged: SweepState, target: ConfigRecord, path: Path, state: SweepState, config: ConfigRecord
) -> None:
    """Add the runs of `config` to `target`. Of two copies, keep the one with more iterations."""
    if any(state.get_latest_record(config, seed).iteration for seed in config.shard_seeds):
        has_runs = any(
            merged.get_latest_record(target, seed).iteration for seed in target.shard_seeds
        )
        if has_runs and target.numerics_version != config.numerics_version:
            raise InputError(
                f"conflict: {config.label} has numerics version "
                f"{config.numerics_version} in {path}, but {target.numerics_version} in an earlier "
                "input. Compute all its runs with one release"
            )
        target.numerics_version = config.numerics_version
    target.seeds = target.shard_seeds = sorted({*target.seeds, *config.seeds})
    for seed in config.shard_seeds:
        old, new = merged.get_latest_record(target, seed), state.get_latest_record(config, seed)
        if merged.is_finished(target, seed):
            if state.is_finished(config, seed) and not all(
                np.array_equal(values, (new.outcome or {})[name], equal_nan=True)
                for name, values in (old.outcome or {}).items()
            ):
                raise InputError(
                    f"conflict: {describe_runs([(config, seed)])} has other results in {path} "
                    "than in an earlier input. Were they computed on different kinds of CPU?"
                )
        elif new.iteration >= old.iteration:
            history = state.run_records.get(new.key, [])
            merged.run_records[old.key] = [
                replace(record, config=target.number) for record in history
            ]
