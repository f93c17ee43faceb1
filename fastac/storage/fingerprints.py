"""Replace the fingerprints that fastac 0.1.0 stored with this release's, where no code is needed.

Those of built-in simulators were hashes of bytecode, and a built-in table could differ between
CPUs in the last bits of its probabilities.
"""

import json
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fastac.errors import InputError
from fastac.storage.config_record import PREVIOUS_FINGERPRINTS, ConfigRecord
from fastac.storage.sweep_state import StoredModel, SweepState
from fastac.user_code.hashing import get_revision, is_legacy_fingerprint

_ROUNDING_TOLERANCE = 1e-14


def upgrade_builtin_fingerprints(state: SweepState, current_hashes: Container[str]) -> None:
    """Give each stored built-in model the hash that it has now, if it is the same model.

    Args:
        state: A sweep, which is changed in place.
        current_hashes: The hashes of models that need no upgrade.
    """
    for group, config in {config.model_group: config for config in state.configs}.items():
        stored = state.models[group]
        if stored.content_hash in current_hashes or not (model := _load_builtin(config)):
            continue
        if hasattr(model, "step") and not (
            is_legacy_fingerprint(stored.content_hash) and get_revision(model.step) == 1
        ):
            continue
        if has_same_arrays(state, group, model.to_arrays()):
            content_hash = model.content_hash
            state.models[group] = StoredModel(content_hash, model.to_arrays, stored.baselines.copy)
            state.configs = [
                replace(other, fingerprints=other.fingerprints | {"model": content_hash})
                if other.model_group == group
                else other
                for other in state.configs
            ]


def align_fingerprints(sweeps: list[SweepState]) -> None:
    """Upgrade fingerprints in place, so that sweeps of either release agree on the same code.

    A user's code is verified when a sweep resumes. Its record then serves the shards that had
    already finished.
    """
    hashes = [{model.content_hash for model in sweep.models.values()} for sweep in sweeps]
    upgrades = {
        config.schema.attributes[PREVIOUS_FINGERPRINTS]: config.fingerprints
        for sweep in sweeps
        for config in sweep.configs
        if PREVIOUS_FINGERPRINTS in config.schema.attributes
    }
    for sweep in sweeps:
        upgrade_builtin_fingerprints(sweep, set.intersection(*hashes))
        for index, config in enumerate(sweep.configs):
            if fingerprints := upgrades.get(serialize_fingerprints(config)):
                sweep.configs[index] = replace(config, fingerprints=fingerprints)
                sweep.models[config.model_group].content_hash = fingerprints["model"]


def serialize_fingerprints(config: ConfigRecord) -> str:
    """Return the value of `PREVIOUS_FINGERPRINTS` that identifies a configuration's code."""
    return json.dumps(config.fingerprints, sort_keys=True)


def has_same_arrays(state: SweepState, group: str, arrays: Mapping[str, np.ndarray]) -> bool:
    """Whether a stored model's arrays, except name and source, equal `arrays` up to rounding."""
    with state.open_files():
        for key, values in state.models[group].arrays.items():
            if key in ("name", "source"):
                continue
            stored = np.asarray(values)
            if key not in arrays or stored.shape != arrays[key].shape:
                return False
            if stored.dtype.kind == "f":
                if not np.allclose(
                    stored, arrays[key], rtol=_ROUNDING_TOLERANCE, atol=_ROUNDING_TOLERANCE
                ):
                    return False
            elif not np.array_equal(stored, arrays[key]):
                return False
    return True


def _load_builtin(config: ConfigRecord) -> Any:
    from fastac.problems.registry import BUILTINS

    name, _, parameters = config.source.partition(":")
    if name not in BUILTINS:
        return None
    overrides = {key: config.settings[key] for key in ("discount", "first_observation")}
    try:
        return BUILTINS[name].load(parameters).replace(**overrides)
    except InputError:
        return None
