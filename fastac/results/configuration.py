"""The runs of one configuration."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fastac.errors import InputError, suggest_name
from fastac.results.arrays import StoredArrays
from fastac.results.dataset import Dataset
from fastac.results.rounding import zero_rounding_errors
from fastac.schema import Schedule
from fastac.storage.config_record import ConfigRecord
from fastac.storage.reader import read_sweep_state
from fastac.storage.sweep_state import SweepState

if TYPE_CHECKING:
    from fastac.memory.table import MemoryTable
    from fastac.models.finite import Model


class Configuration(StoredArrays):
    """The runs of one model with one choice of settings, for all seeds.

    `configuration["td_error"]` is a lazy `Dataset`, and `configuration.td_error` is its full array.
    Axes such as `iteration`, and summary columns such as `final_return`, are arrays too.

    Attributes:
        number: The configuration's number in its sweep.
        model: The model's name.
        settings: The value of every setting, with defaults resolved.
        seeds: The seed of each run.
    """

    def __init__(self, state: SweepState, config: ConfigRecord, path: Path | None) -> None:
        self._state, self._config, self._path = state, config, path
        self.number, self.model, self.settings = config.number, config.model, dict(config.settings)
        self.seeds = np.array(config.shard_seeds, np.int64)

    @property
    def attributes(self) -> dict[str, Any]:
        """Scalars such as `returns` ("exact" or "estimated"), `uniform_return` and `mdp_return`."""
        return self._state.get_attributes(self._config)

    @property
    def fingerprints(self) -> dict[str, str]:
        """The content hashes of the model, and of settings given as files, arrays or functions."""
        return dict(self._config.fingerprints)

    @property
    def model_source(self) -> str:
        """The path or built-in name that the model was loaded from; empty for a Python object."""
        return self._config.source

    @property
    def explicit_settings(self) -> list[str]:
        """The names of the settings that were given, rather than left to their defaults."""
        return list(self._config.explicit_settings)

    @property
    def model_identity(self) -> str:
        """A hash that is equal for the same model in one sweep, whichever release stored it."""
        stored_hash = self._config.fingerprints["model"]
        return self._state.current_model_hashes.get(stored_hash, stored_hash)

    @property
    def problem_key(self) -> tuple[str, int | None]:
        """`model_identity` and the step limit. Returns are comparable if these are equal."""
        return self.model_identity, self.settings.get("max_episode_steps")

    @property
    def finished(self) -> np.ndarray:
        """[seed]. Whether each run is complete."""
        return np.array(
            [self._state.is_finished(self._config, seed) for seed in self._config.shard_seeds]
        )

    @property
    def curves(self) -> dict[str, Schedule]:
        """The iterations of the rows of each dataset that is a curve."""
        return dict(self._config.curves)

    @property
    def step_samples(self) -> int | None:
        """The number of samples in one iteration, or None for the expected sampler."""
        if "step_samples" in self._config.schema.attributes:
            return int(self._config.schema.attributes["step_samples"])
        sample_count = self.settings["td_steps"] + self.settings["npg_steps"]
        return None if self.settings["sampler"] == "expected" else sample_count

    @property
    def datasets(self) -> dict[str, Dataset]:
        """Every lazy dataset, by name."""
        return {name: self[name] for name in self._config.schema.quantities}

    @property
    def constants(self) -> dict[str, np.ndarray]:
        """The arrays that all seeds share, such as the memory's tables, by path."""
        return self._read(
            lambda state: {
                path: np.asarray(constant.values)
                for path, constant in self._find_config(state).schema.constants.items()
            }
        )

    @property
    def model_arrays(self) -> dict[str, np.ndarray]:
        """The model's arrays, which `Model.from_arrays` takes."""

        def read(state: SweepState) -> dict[str, np.ndarray]:
            model = state.models[self._find_config(state).model_group]
            return {name: np.asarray(values) for name, values in model.arrays.items()}

        return self._read(read)

    @property
    def action_names(self) -> tuple[str, ...]:
        """The names of the model's actions."""

        def read(state: SweepState) -> tuple[str, ...]:
            model = state.models[self._find_config(state).model_group]
            return tuple(np.asarray(model.arrays["action_names"]).tolist())

        return self._read(read)

    def model_and_memory(self) -> tuple[Model, MemoryTable]:
        """Return the finite model and the memory table of these runs."""
        from fastac.memory.table import MemoryTable
        from fastac.models.finite import Model

        memory = MemoryTable.from_constants(self.constants, self.axis("agent_state"))
        return Model.from_arrays(self.model_arrays), memory

    def axis(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        """Read the values along an axis.

        Args:
            name: The axis, such as "seed", "iteration" or "action".
            rows: The part of the axis to read.

        Returns:
            Seeds, iterations, indices or labels.

        Raises:
            KeyError: There is no such axis.
        """
        if name == "seed":
            return self.seeds[rows]
        if isinstance(axis := self._config.schema.axes[name], Schedule):
            return axis[rows]
        return self._read(
            lambda state: np.asarray(self._find_config(state).schema.axes[name])[rows]
        )

    def __contains__(self, name: str) -> bool:
        return name in self._config.schema.quantities

    def __getitem__(self, name: str) -> Dataset:
        if name not in self:
            names = self._config.schema.quantities
            raise KeyError(f"no dataset {name!r}: {suggest_name(str(name), names)}")
        return Dataset(self._config, name, self._read)

    if not TYPE_CHECKING:  # type checkers use `StoredArrays`, and so reject a misspelled name

        def __getattr__(self, name: str) -> np.ndarray:
            if name.startswith("_"):
                raise AttributeError(name)
            if name in self:
                return self[name][:]
            if name in self._config.schema.axes:
                return self.axis(name)
            if name in (progress := self._state.get_progress(self._config)):
                return progress[name]
            raise AttributeError(f"results have no {name!r}: {suggest_name(name, dir(self))}")

    def __dir__(self) -> list[str]:
        schema, progress = self._config.schema, self._state.get_progress(self._config)
        names = [*super().__dir__(), *schema.quantities, *schema.axes, *progress]
        return [name for name in names if not name.startswith("_")]

    def describe(self, names: Iterable[str] = ("memory", "critic")) -> str:
        """Summarize the configuration in one line.

        Args:
            names: The settings to show.

        Returns:
            The number, the model, those settings, the finished seeds and their mean final return.
        """
        parts = [self.model, *(f"{name}={self.settings[name]}" for name in names)]
        returns = zero_rounding_errors(self.final_return[self.finished], self.attributes)
        mean = f", mean final return {returns.mean():.6g}" if returns.size else ""
        return f"{self.number}: {', '.join(parts)}; {returns.size} of {self.seeds.size} seeds{mean}"

    def __repr__(self) -> str:
        return f"<Configuration {self.describe()}>"

    def _find_config(self, state: SweepState) -> ConfigRecord:
        """Return this configuration's record in a later version of its sweep."""
        if state is self._state:
            return self._config
        for config in state.configs:
            is_same = (config.number, config.identity) == (self.number, self._config.identity)
            if is_same and set(self._config.shard_seeds) <= set(config.shard_seeds):
                return config
        raise InputError(f"{self._path} has changed since it was opened: open it again")

    def _read[T](self, read: Callable[[SweepState], T]) -> T:
        """Call `read` with the files open, and reopen the sweep if they have been replaced."""
        try:
            with self._state.open_files():
                return read(self._state)
        except FileNotFoundError:  # the writer has merged the checkpoints since they were opened
            assert self._path is not None
            state = read_sweep_state(self._path)
            self._config = replace(self._find_config(state), shard_seeds=self._config.shard_seeds)
            self._state = state
            with state.open_files():
                return read(state)
