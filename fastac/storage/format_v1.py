"""The keys of format version 1.

Every string here is part of the format and never changes, whatever the Python field is called.
The names of settings are public, and are stored as they are. The keys of a run's checkpoint are
in `fastac.algorithms.nac.checkpoint`.
"""

from collections.abc import Mapping
from typing import Any

from fastac.schema import Constant, Quantity, Schedule, Schema
from fastac.settings.training import IMPLIED_VALUES
from fastac.storage.config_record import DEFAULT_SETTINGS, ConfigRecord
from fastac.storage.sweep_state import RunRecord, StoredModel, SweepState

FORMAT_VERSION = 1

# In each table, the stored key comes first and the Python field second.
_CONFIG_KEYS = {
    "number": "number",
    "model": "model",
    "model_group": "model_group",
    "source": "source",
    "folder": "base_directory",
    "settings": "settings",
    "given": "explicit_settings",
    "fingerprints": "fingerprints",
    "extendable": "extendable",
    "seeds": "seeds",
    "held": "shard_seeds",
}
_RUN_RECORD_KEYS = {
    "config": "config",
    "seed": "seed",
    "iteration": "iteration",
    "seconds": "seconds",
    "best_return": "best_return",
    "last_return": "last_return",
    "final_return": "final_return",
    "error": "error",
    "first": "first_rows",
    "rows": "rows",
    "outcome": "outcome",
    "state": "state",
}
_SCHEDULE_KEYS = {"iterations": "iterations", "every": "every", "closed": "includes_end"}
EVALUATION_ATTRIBUTE_KEYS = {
    "model": "model",
    "model_hash": "model_hash",
    "policy_source": "policy_source",
    "value_range": "value_range",
    "floor": "floor",
}
EVALUATION_DATASET_KEYS = {
    "seed": "seeds",
    "steps": "steps",
    "errors": "errors",
    "fixed_point_errors": "fixed_point_errors",
    "policy": "policy",
    "values": "values",
}
ALIAS_ESTIMATE_KEYS = {
    "alias_value": "value",
    "alias_method": "method",
    "alias_standard_error": "standard_error",
    "alias_tail": "tail",
    "alias_samples": "samples",
}
CRITIC_BOUND_KEYS = {
    "eps_td": "eps_td",
    "eps_app": "eps_app",
    "eps_shift": "eps_shift",
    "eps_alias": "eps_alias",
    "total": "total",
}


def encode_fields(instance: Any, keys: Mapping[str, str]) -> dict[str, Any]:
    """Return the fields of `instance` that the table `keys` lists, by stored key."""
    return {key: getattr(instance, field) for key, field in keys.items()}


def decode_fields(tree: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    """Return the values of `tree` that the table `keys` lists, by field name."""
    return {field: tree[key] for key, field in keys.items()}


def get_group_name(config: ConfigRecord) -> str:
    """Return the path of a configuration's HDF5 group."""
    return f"configs/{config.number:04}"


def encode_run_record(record: RunRecord) -> dict[str, Any]:
    """Return a run's record as a tree of stored keys."""
    return encode_fields(record, _RUN_RECORD_KEYS)


def decode_run_record(tree: Mapping[str, Any]) -> RunRecord:
    """Invert `encode_run_record`."""
    return RunRecord(**decode_fields(tree, _RUN_RECORD_KEYS))


def encode_plan(state: SweepState) -> dict[str, Any]:
    """Return everything but the run records of a sweep as a tree of stored keys."""
    return {
        "provenance": state.provenance,
        "shard": state.shard,
        "entries": [_encode_config(config) for config in state.configs],
        "models": [
            [group, model.content_hash, model.arrays, model.baselines]
            for group, model in state.models.items()
        ],
    }


def decode_plan(tree: Mapping[str, Any]) -> SweepState:
    """Invert `encode_plan`. A setting that the file lacks gets its implied value or default."""
    return SweepState(
        provenance=tree["provenance"],
        models={
            group: StoredModel(content_hash, arrays.copy, baselines.copy)
            for group, content_hash, arrays, baselines in tree["models"]
        },
        configs=[_decode_config(config) for config in tree["entries"]],
        shard=tree["shard"],
        unstored_names=_list_unstored_names(tree["entries"]),
    )


def _list_unstored_names(config_trees: list[Mapping[str, Any]]) -> frozenset[str]:
    """Return the attributes and summary columns that were introduced after a file was written."""
    names = DEFAULT_SETTINGS.keys() - {name for tree in config_trees for name in tree["settings"]}
    if "final_episodes" in names:  # the file is of release 0.1.0, which stored neither
        names.add("numerics_version")
    return frozenset(names)


def _encode_config(config: ConfigRecord) -> dict[str, Any]:
    tree = encode_fields(config, _CONFIG_KEYS) | {"layout": _encode_schema(config.schema)}
    if config.numerics_version != 1:
        tree["numerics_version"] = config.numerics_version
    return tree


def _decode_config(tree: Mapping[str, Any]) -> ConfigRecord:
    implied_settings = DEFAULT_SETTINGS | IMPLIED_VALUES | {"algorithm": "nac"}
    completed = {**tree, "settings": implied_settings | tree["settings"]}
    return ConfigRecord(
        **decode_fields(completed, _CONFIG_KEYS),
        schema=_decode_schema(tree["layout"]),
        numerics_version=tree.get("numerics_version", 1),
    )


def _encode_schema(schema: Schema) -> list[Any]:
    axes = {
        name: encode_fields(axis, _SCHEDULE_KEYS) if isinstance(axis, Schedule) else axis
        for name, axis in schema.axes.items()
    }
    quantities = {
        name: [quantity.axes, quantity.units, quantity.description]
        for name, quantity in schema.quantities.items()
    }
    constants = {
        path: [constant.values, constant.units, constant.description]
        for path, constant in schema.constants.items()
    }
    return [axes, quantities, constants, schema.attributes]


def _decode_schema(tree: list[Any]) -> Schema:
    axes, quantities, constants, attributes = tree
    return Schema(
        axes={
            name: Schedule(**decode_fields(axis, _SCHEDULE_KEYS))
            if isinstance(axis, dict)
            else axis
            for name, axis in axes.items()
        },
        quantities={
            name: Quantity(axes=tuple(axis_names), units=units, description=description)
            for name, (axis_names, units, description) in quantities.items()
        },
        constants={
            path: Constant(values=values, units=units, description=description)
            for path, (values, units, description) in constants.items()
        },
        attributes=attributes,
    )
