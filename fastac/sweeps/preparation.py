"""Validates every configuration of a sweep, and creates its trainer."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from fastac.agents.memory import is_auto_memory, set_auto_memory
from fastac.agents.vector import adapt_to_initial_policy
from fastac.algorithms.base import Trainer
from fastac.algorithms.numerics import get_numerics_version
from fastac.algorithms.registry import create_trainer
from fastac.errors import InputError
from fastac.exact.truncation import truncate_baselines
from fastac.models.finite import Model
from fastac.problems.loading import load_model
from fastac.results.initial_policies import read_initial_policies
from fastac.results.stored_models import resolve_stored_model
from fastac.settings.grids import SweepSpec
from fastac.settings.methods import check_settings_used, clear_unused_settings
from fastac.settings.training import Settings, check_information
from fastac.storage.config_record import (
    DEFAULT_SETTINGS,
    ConfigRecord,
)
from fastac.storage.provenance import collect_provenance
from fastac.storage.sweep_state import StoredModel, SweepState, find_unused_name, register_model
from fastac.sweeps.stored_memories import read_auto_memories
from fastac.utils.files import check_not_input
from fastac.utils.sources import POLICY_SETTINGS, resolve_relative_path


@dataclass
class PreparedSweep:
    """A sweep's state, with a trainer for each configuration."""

    state: SweepState
    trainers: dict[int, Trainer]  # by the configuration's number
    # Each prepares its configuration again, with some settings changed.
    factories: dict[int, Callable[[dict[str, Any]], Trainer]] = field(default_factory=dict)

    def estimate_remaining_seconds(self, config: ConfigRecord, seed: int) -> float:
        """Estimate the time of the iterations after a run's last checkpoint."""
        fraction_done = self.state.get_checkpoint(config, seed).iteration / config.iterations
        return self.trainers[config.number].estimated_seconds * (1 - fraction_done)


def prepare_sweep(sweep: SweepSpec) -> PreparedSweep:
    """Prepare every configuration, ignoring stored runs and shards."""
    if sweep.out is not None and sweep.execution.overwrite:
        check_not_input(sweep.out, sweep.list_inputs())
    points = list(sweep.iterate_points())
    check_information((point.critic for _, point in points), (point for _, point in points))
    prepared = PreparedSweep(SweepState(collect_provenance(), {}, []), {})
    names: dict[Any, str] = {}  # different models that share a name become name, name~2, …
    names_by_content: dict[tuple[str, str], str] = {}
    models: dict[Any, Any] = {}
    loaded_policies: dict[int, Any] = {}
    truncated_baselines: dict[tuple[str, int], dict[str, float]] = {}
    identity_keys, configurations = set(), []
    cwd, seeds = str(Path.cwd()), sweep.execution.seed_list
    stored_memories = {}
    uses_auto_memory = any(is_auto_memory(settings.memory) for _, settings in points)
    if uses_auto_memory and sweep.out is not None and not sweep.execution.overwrite:
        stored_memories = read_auto_memories(sweep.out)
    for source, settings in points:
        source_key = os.fspath(source) if isinstance(source, str | os.PathLike) else id(source)
        model_key = source_key, settings.discount, settings.first_observation
        if model_key not in models:
            models[model_key] = load_source_model(source, settings)
            if stored_memories and (table := stored_memories.get(models[model_key].content_hash)):
                set_auto_memory(models[model_key], table)
        model = models[model_key]
        configurations.append((settings, model))
        if source_key not in names:
            # A file name that is not UTF-8 has surrogates, which HDF5 and figures reject.
            unused_name = find_unused_name(
                os.fsencode(model.name).decode(errors="replace"), names.values()
            )
            names[source_key] = names_by_content.setdefault(
                (model.name, model.content_hash), unused_name
            )
        try:
            policies = {}
            for name in POLICY_SETTINGS:
                value = getattr(settings, name)
                if id(value) not in loaded_policies:
                    loaded_policies[id(value)] = read_initial_policies(value, name)
                policies[name] = loaded_policies[id(value)]
            model = adapt_to_initial_policy(model, policies["initial_policy"])
            factory = partial(_prepare_trainer, model, replace(settings, **policies))
            trainer = factory({})
        except InputError as error:
            if len(points) == 1:
                raise
            raise InputError(f"{_describe_point(model, settings)}: {error}") from None
        explicit_names = _list_non_default_settings(clear_unused_settings(settings, model))
        resolved = dict(vars(trainer.settings))
        if "total_steps" in explicit_names:  # equal budgets may need different iterations
            resolved["total_steps"] = settings.total_steps
        sources = {"model": model.source} | resolved
        has_relative_path = any(
            resolve_relative_path(name, value, cwd) != value for name, value in sources.items()
        )
        stored = StoredModel(
            model.content_hash, model.to_arrays, partial(_compute_baselines, model)
        )
        group = register_model(prepared.state.models, names[source_key], stored)
        schema = trainer.schema
        if (step_limit := resolved["max_episode_steps"]) and isinstance(model, Model):
            if (group, step_limit) not in truncated_baselines:
                baselines = prepared.state.models[group].baselines
                truncated_baselines[group, step_limit] = truncate_baselines(
                    model, step_limit, baselines
                )
            schema = replace(
                schema, attributes=schema.attributes | truncated_baselines[group, step_limit]
            )
        config = ConfigRecord(
            number=len(prepared.trainers),
            model=names[source_key],
            model_group=group,
            source=model.source,
            base_directory=cwd if has_relative_path else "",
            settings=resolved,
            explicit_settings=explicit_names,
            fingerprints=trainer.fingerprints,
            extendable=trainer.extendable,
            schema=schema,
            seeds=seeds,
            shard_seeds=seeds,
            numerics_version=get_numerics_version(model, trainer.settings),
        )
        if (key := config.get_identity_key(named=True)) not in identity_keys:
            identity_keys.add(key)
            prepared.state.configs.append(config)
            prepared.trainers[config.number], prepared.factories[config.number] = trainer, factory
    check_settings_used(configurations)
    return prepared


def _prepare_trainer(model: Any, settings: Settings, changes: dict[str, Any]) -> Trainer:
    """`changes` has settings, and may have another "model"."""
    setting_changes = {name: value for name, value in changes.items() if name != "model"}
    return create_trainer(changes.get("model", model), replace(settings, **setting_changes))


def rebuild_config(config: ConfigRecord, trainer: Trainer) -> ConfigRecord:
    """Return `config` with another trainer's settings and schema.

    It keeps what `prepare_sweep` adds to them: `total_steps`, and the baselines of a step limit.
    """
    settings = vars(trainer.settings) | {"total_steps": config.settings["total_steps"]}
    schema = trainer.schema
    if settings["max_episode_steps"]:
        schema = replace(schema, attributes=config.schema.attributes | schema.attributes)
    return replace(config, settings=settings, schema=schema)


def load_source_model(source: Any, settings: Settings) -> Any:
    """Like `load_model`, but `results.h5:name` also loads a model stored with results."""
    return load_model(resolve_stored_model(source), settings.discount, settings.first_observation)


def _compute_baselines(model: Any) -> dict[str, float]:
    if not isinstance(model, Model):
        return {}
    from fastac.planning.baselines import compute_baselines

    return compute_baselines(model)


def _list_non_default_settings(settings: Settings) -> list[str]:
    return [
        name
        for name, value in vars(settings).items()
        if value is not None and (DEFAULT_SETTINGS[name] is None or value != DEFAULT_SETTINGS[name])
    ]


def _describe_point(model: Any, settings: Settings) -> str:
    values = {name: getattr(settings, name) for name in _list_non_default_settings(settings)}
    parts = [
        f"{name}={value}" for name, value in values.items() if isinstance(value, str | int | float)
    ]
    return ", ".join([model.name, *parts])
