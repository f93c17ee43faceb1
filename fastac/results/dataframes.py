"""Converts results to pandas and xarray."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from fastac.errors import InputError, require_extra, suggest_name
from fastac.results.collection import ConfigurationList
from fastac.results.configuration import Configuration
from fastac.schema import Schedule
from fastac.settings.parsers import create_integer_parser, parse_value

_MAX_VARIABLE_BYTES = 8 * 10**9


def to_pandas(results: ConfigurationList) -> Any:
    """Implement `Results.to_pandas`."""
    require_extra("to_pandas", "pandas")
    import pandas

    return pandas.DataFrame(build_run_columns(results))


def build_run_columns(results: ConfigurationList) -> dict[str, np.ndarray]:
    """Return the summary, with a column for whether each run's returns are exact or estimated."""
    returns = [
        configuration.attributes["returns"]
        for configuration in results
        for _ in configuration.seeds
    ]
    return results.summary | {"returns": np.array(returns, object)}


def to_xarray(results: ConfigurationList, names: Sequence[str], every: int) -> Any:
    """Implement `Results.to_xarray`."""
    require_extra("to_xarray", "xarray")
    import xarray

    every = parse_value("every", every, create_integer_parser(1, 10**10))
    seeds = np.unique(results.summary["seed"])
    shared_axes: dict[str, Any] = {}
    variables = {}
    for name in names or _iterate_default_names(results):
        sources = [configuration for configuration in results if name in configuration]
        if not sources:
            stored_names = {
                key: None for configuration in results for key in configuration.datasets
            }
            raise InputError(f"no dataset {name!r}: {suggest_name(name, stored_names)}")
        first = sources[0][name]
        for axis in first.axes[1:]:
            if axis not in shared_axes:
                shared_axes[axis] = _build_shared_axis(results, axis, every)
        shape = (len(results), len(seeds), *(len(shared_axes[axis]) for axis in first.axes[1:]))
        if 8 * math.prod(shape) > _MAX_VARIABLE_BYTES:
            raise InputError(
                f"{name} would take {8 * math.prod(shape) / 1e9:.0f} GB, and the limit is "
                f"{_MAX_VARIABLE_BYTES / 1e9:.0f}: select fewer configurations, "
                "or downsample with every=..."
            )
        table = np.full(shape, np.nan)
        for values, configuration in zip(table, results, strict=True):
            if name in configuration:
                _copy_dataset(
                    values,
                    configuration,
                    name,
                    seeds,
                    shared_axes[first.axes[1]] if values.ndim > 1 else None,
                    every,
                )
        descriptions = dict.fromkeys(configuration[name].description for configuration in sources)
        attributes = {"units": first.units, "description": "; or: ".join(descriptions)}
        variables[name] = (("config", *first.axes), table, attributes)

    summary = results.summary
    first_rows = np.cumsum([0, *(len(configuration.seeds) for configuration in results)])[:-1]
    final_returns = np.full((len(results), len(seeds)), np.nan)
    for row, configuration in zip(final_returns, results, strict=True):
        row[np.searchsorted(seeds, configuration.seeds)] = configuration.final_return
    variables["final_return"] = (("config", "seed"), final_returns, {"units": "reward"})
    by_config = {
        name: summary[name][first_rows]
        for name in ("config", "model", *next(iter(results)).settings)
    }
    by_config["returns"] = np.array(
        [configuration.attributes["returns"] for configuration in results], object
    )
    by_config["step_samples"] = np.array(
        [configuration.step_samples for configuration in results], float
    )
    coordinates = {name: ("config", column) for name, column in by_config.items()}
    return xarray.Dataset(
        variables, coordinates | shared_axes | {"seed": seeds}, results.provenance
    )


def select_rows(
    schedule: Schedule, every: int, start: int = 0, stop: int | None = None
) -> np.ndarray:
    """Return the rows from `start` to `stop` at multiples of `every` or at the last iteration."""
    iterations = schedule[start:stop]
    return start + np.flatnonzero((iterations % every == 0) | (iterations == schedule.iterations))


def _iterate_default_names(results: ConfigurationList) -> Iterator[str]:
    yield from {
        name: None
        for configuration in results
        for name in configuration.curves
        if configuration[name].ndim == 2
    }
    if all("policy" in configuration for configuration in results):
        labels = {
            (*configuration.axis("agent_state"), None, *configuration.axis("action"))
            for configuration in results
        }
        if len(labels) == 1:
            yield "policy"


def _build_shared_axis(results: ConfigurationList, axis: str, every: int) -> np.ndarray:
    """Return the union of the configurations' iterations, or the labels that they all have."""
    users = [
        (configuration, name)
        for configuration in results
        for name, dataset in configuration.datasets.items()
        if axis in dataset.axes
    ]
    schedules = {
        configuration.curves[name]
        for configuration, name in users
        if name in configuration.curves and configuration[name].axes[1] == axis
    }
    if schedules:
        return reduce(
            np.union1d, (schedule[:][select_rows(schedule, every)] for schedule in schedules)
        )
    labels = users[0][0].axis(axis)
    if not all(np.array_equal(configuration.axis(axis), labels) for configuration, _ in users):
        raise InputError(f"these configurations differ in their {axis} axis: select fewer")
    return labels


def _copy_dataset(
    values: np.ndarray,
    configuration: Configuration,
    name: str,
    seeds: np.ndarray,
    axis: Any,
    every: int,
) -> None:
    """Copy a dataset into `values[seed, ...]`, whose second axis may have more iterations."""
    seed_indices = np.searchsorted(seeds, configuration.seeds)
    if (schedule := configuration.curves.get(name)) is None:
        values[seed_indices] = configuration[name][:]
    else:
        rows = select_rows(schedule, every)
        values[np.ix_(seed_indices, np.searchsorted(axis, schedule[:][rows]))] = configuration[
            name
        ][:, rows]
