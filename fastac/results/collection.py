"""A sequence of configurations with its summary, which the export modules read."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from fastac.results.configuration import Configuration
from fastac.results.filtering import get_setting_values
from fastac.settings.training import Settings
from fastac.storage.config_record import ConfigRecord
from fastac.storage.sweep_state import SweepState


class ConfigurationList:
    """All or some of the configurations of a sweep.

    Attributes:
        path: The results file, or None for results in memory.
    """

    def __init__(
        self, state: SweepState, path: Path | None = None, configs: list[ConfigRecord] | None = None
    ) -> None:
        self._state, self.path = state, path
        self._swept_configs = state.configs if configs is None else configs
        if configs is None:  # a shard has no runs of some configurations
            configs = [config for config in state.configs if config.shard_seeds]
        self._configs = configs
        self._configurations = [Configuration(state, config, path) for config in configs]

    def __len__(self) -> int:
        return len(self._configs)

    def __iter__(self) -> Iterator[Configuration]:
        return iter(self._configurations)

    @cached_property
    def varying(self) -> list[str]:
        """The names, among "model" and the settings, whose values differ."""
        return [
            name
            for name in ["model", *Settings.get_field_names()]
            if len({get_setting_values(config, [name]) for config in self._configs}) > 1
        ]

    @property
    def distinguishing(self) -> list[str]:
        """`varying`, without the defaults that depend on other settings, such as the radius."""
        explicit_names = {"model"}.union(*(config.explicit_settings for config in self._configs))
        return [name for name in self.varying if name in explicit_names]

    @property
    def headline_settings(self) -> list[str]:
        """The settings that a table of these results has columns for."""
        return list(dict.fromkeys(["model", "memory", "critic", *self.distinguishing]))[1:]

    @cached_property
    def summary(self) -> dict[str, np.ndarray]:
        """Columns with one row for each configuration and seed."""
        return self._state.build_summary(self._configs)

    @property
    def complete(self) -> bool:
        """Whether every run is finished."""
        return all(configuration.finished.all() for configuration in self)

    @property
    def provenance(self) -> dict[str, str]:
        """The command, the versions, and the shard if this is one."""
        return self._state.provenance | {"shard": self._state.shard}
