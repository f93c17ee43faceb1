"""A stored sweep keeps the behavior that it had before a setting was introduced."""

from dataclasses import replace

from fastac.settings.training import IMPLIED_VALUES
from fastac.storage.config_record import ConfigRecord
from fastac.sweeps.preparation import PreparedSweep, rebuild_config


def inherit_implied_values(requested: PreparedSweep, stored: list[ConfigRecord]) -> PreparedSweep:
    """Prepare `requested` again where a default differs from what the stored runs imply.

    A new configuration inherits from the stored ones of its model, so that they stay comparable.
    A setting that the user gives is never replaced.
    """
    implied_names: dict[str, set[str]] = {}
    for config in stored:
        implied_names.setdefault(config.fingerprints["model"], set()).update(
            name
            for name, value in IMPLIED_VALUES.items()
            if config.settings[name] == value and name not in config.explicit_settings
        )
    stored_keys = {config.get_identity_key(without="iterations") for config in stored}
    configs, trainers = [], dict(requested.trainers)
    for config in requested.state.configs:
        changes = {
            name: IMPLIED_VALUES[name]
            for name in implied_names.get(config.fingerprints["model"], ())
            if name not in config.explicit_settings and config.identity[name] is not None
        }
        if changes and config.get_identity_key(without="iterations") not in stored_keys:
            trainer = trainers[config.number] = requested.factories[config.number](changes)
            config = rebuild_config(config, trainer)
        configs.append(config)
    state = replace(requested.state, configs=configs)
    return replace(requested, state=state, trainers=trainers)
