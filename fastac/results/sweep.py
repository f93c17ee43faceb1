"""`Results` and `open_results`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

import numpy as np

from fastac.errors import InputError, format_count
from fastac.results import dataframes
from fastac.results.arrays import StoredArrays
from fastac.results.collection import ConfigurationList
from fastac.results.configuration import Configuration
from fastac.results.csv_export import write_csv
from fastac.results.dataset import Dataset
from fastac.results.filtering import filter_configurations
from fastac.schema import Schedule
from fastac.settings.option_types import Filters
from fastac.storage.config_record import ConfigRecord
from fastac.storage.locking import resolve_results_path
from fastac.storage.reader import read_sweep_state, read_usable_state

if TYPE_CHECKING:
    import pandas
    import xarray

# These aliases are evaluated lazily, so the extras need not be installed.
type DataFrame = pandas.DataFrame
type XarrayDataset = xarray.Dataset
_MAX_REPR_ROWS = 24


class Results(ConfigurationList, StoredArrays, Sequence[Configuration]):
    """The configurations of a sweep, which `train`, `sweep` and `open_results` return.

    `results[i]` is a `Configuration`, and a slice is a `Results`. If there is exactly one
    configuration, its attributes and datasets are also available on this object.
    """

    # `__getattr__` forwards these to the only configuration.
    number: int
    model: str
    settings: dict[str, Any]
    seeds: np.ndarray
    attributes: dict[str, Any]
    fingerprints: dict[str, str]
    model_identity: str
    problem_key: tuple[str, int | None]
    model_source: str
    action_names: tuple[str, ...]
    explicit_settings: list[str]
    finished: np.ndarray
    curves: dict[str, Schedule]
    step_samples: int | None
    datasets: dict[str, Dataset]
    constants: dict[str, np.ndarray]
    model_arrays: dict[str, np.ndarray]
    axis: Callable[..., np.ndarray]
    describe: Callable[..., str]
    model_and_memory: Callable[[], tuple[Any, Any]]

    @classmethod
    def from_configuration(cls, configuration: Configuration) -> Self:
        """Wrap one configuration.

        Args:
            configuration: An element of some results.

        Returns:
            Results that contain only `configuration`.
        """
        return cls(configuration._state, configuration._path, [configuration._config])

    @overload
    def __getitem__(self, key: int) -> Configuration: ...
    @overload
    def __getitem__(self, key: slice) -> Results: ...
    @overload
    def __getitem__(self, key: str) -> Dataset: ...
    def __getitem__(self, key: int | slice | str) -> Configuration | Results | Dataset:
        if isinstance(key, str):
            return self.one()[key]
        if isinstance(key, slice):
            return self._create_subset(self._configs[key])
        return self._configurations[key]

    def one(self) -> Configuration:
        """Return the only configuration.

        Raises:
            InputError: There is not exactly one.
        """
        if len(self) != 1:
            raise _AmbiguousConfigurationError(
                f"these results hold {len(self)} configurations, which differ in "
                f"{', '.join(self.varying) or 'nothing'}: select one with select(...) or an index"
            )
        return self._configurations[0]

    if not TYPE_CHECKING:  # type checkers use the annotations, and so reject a misspelled name

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(name)
            return getattr(self.one(), name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(dir(self.one()) if len(self) == 1 else ())]

    def select(self, **filters: Unpack[Filters]) -> Results:
        """Select configurations by their number, model or settings.

        Args:
            **filters: The required value of `config`, `model` or a setting. A list allows any of
                its values.

        Returns:
            The configurations that match every filter.

        Raises:
            InputError: A name is unknown, or no configuration matches.
        """
        return self._create_subset(filter_configurations(self._configs, filters))

    def get_entire_sweep(self) -> Results:
        """Return all configurations and seeds of the sweep that these were selected from."""
        return Results(self._state, self.path)

    def _create_subset(self, configs: list[ConfigRecord]) -> Results:
        return Results(self._state, self.path, configs)

    def to_toml(self) -> str:
        """Return a sweep file that reproduces these results. A shard gives its full sweep."""
        from fastac.results.toml_export import format_sweep_toml

        return format_sweep_toml(self._state, self._swept_configs, self.path)

    def to_pandas(self) -> DataFrame:
        """Return the summary as a `pandas.DataFrame`, with one row for each run.

        Raises:
            ImportError: pandas is not installed.
        """
        return dataframes.to_pandas(self)

    def to_xarray(self, *names: str, every: int = 1) -> XarrayDataset:
        """Convert datasets to xarray.

        Args:
            *names: The datasets. Default: the curves, and the policies if their labels are equal.
            every: Keep only the iterations that are multiples of this, and the final evaluation.

        Returns:
            An `xarray.Dataset` over config, seed and each dataset's own axes.

        Raises:
            InputError: A name is unknown, the axes' labels differ, or a variable exceeds 8 GB.
            ImportError: xarray is not installed.
        """
        return dataframes.to_xarray(self, names, every)

    def to_csv(
        self,
        out: str | os.PathLike[str],
        *,
        curves: bool = False,
        every: int | str = 1,
        overwrite: bool = False,
    ) -> None:
        """Write the summary or the curves as CSV.

        Args:
            out: The path of a .csv file.
            curves: Whether to write a row for each run and iteration, instead of for each run.
            every: With `curves`, keep only the iterations that are multiples of this.
            overwrite: Whether to replace an existing file.

        Raises:
            InputError: `every` is invalid, or `out` cannot be written.
        """
        write_csv(self, out, curves, every, overwrite)

    def _repr_html_(self) -> str:
        from fastac.results.html_table import format_html  # it imports tabulate and SciPy

        return format_html(self)

    def __repr__(self) -> str:
        names = [name for name in self.distinguishing if name != "model"] or ["memory", "critic"]
        lines = [
            f"<Results in {self.path or 'memory'}: {format_count(len(self), 'configuration')}>"
        ]
        lines += [f"  {configuration.describe(names)}" for configuration in self[:_MAX_REPR_ROWS]]
        if len(self) > _MAX_REPR_ROWS:
            lines.append(f"  and {len(self) - _MAX_REPR_ROWS} more")
        return "\n".join(lines)


class _AmbiguousConfigurationError(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr` and notebooks can probe a `Results`."""


def open_results(path: str | os.PathLike[str]) -> Results:
    """Open a finished, running or interrupted sweep. Rows not yet computed are NaN.

    Args:
        path: The results file. While it is being extended to more iterations, this gives its
            finished results, and `FILE.parts` gives the extension up to its last checkpoint.

    Returns:
        The results, whose datasets are read when they are indexed.

    Raises:
        InputError: There are no results at `path`, or they cannot be read.
    """
    is_parts_directory = Path(path).suffix == ".parts"
    path = resolve_results_path(path)
    read_state = read_sweep_state if is_parts_directory else read_usable_state
    return Results(read_state(path), path)
