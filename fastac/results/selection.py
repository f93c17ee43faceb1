"""Selects and groups configurations, and finds the settings that distinguish them."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fastac.errors import InputError
from fastac.results.configuration import Configuration
from fastac.results.filtering import HasSettings, get_setting_values, parse_setting_name
from fastac.results.sweep import Results, open_results
from fastac.settings.training import NO_CRITIC, Settings
from fastac.utils.sources import split_config_suffix

ResultsSource = Results | Configuration | str | os.PathLike[str]

# Together, they define the problem: returns are comparable only if all of them are equal.
MODEL_SETTINGS = ("model", "discount", "first_observation", "max_episode_steps")
_DERIVED_SETTINGS = ("sampler", "radius", "td_rate")  # usually derived from other settings


def as_results(source: ResultsSource) -> Results:
    """Return `source` as nonempty results. A path may end in `:CONFIG`."""
    if isinstance(source, Configuration):
        return Results.from_configuration(source)
    if isinstance(source, Results):
        results = source
    else:
        path, number = split_config_suffix(os.fspath(source))
        results = open_results(path) if number is None else open_results(path).select(config=number)
    if not len(results):
        raise InputError(f"there are no runs in {results.path or 'these results'}")
    return results


def parse_conditions(conditions: Iterable[str]) -> dict[str, list[Any]]:
    """Parse conditions such as "critic=state,symmetric" into filters for `Results.select`."""
    filters: dict[str, list[Any]] = {}
    for condition in conditions:
        name, separator, text = condition.partition("=")
        if not separator:
            raise InputError(
                f"{condition!r} is not a condition: write NAME=VALUE, such as critic=symmetric"
            )
        name = parse_setting_name(name)
        if name in filters:
            raise InputError(f"{name} is given twice: list its values with commas between them")
        if name == "model":  # a name may contain commas, as in rocksample:4,4
            values = [value.strip() for value in re.split(r",(?!\s*\d+(?:,|$))", text)]
            filters[name] = list(dict.fromkeys([*values, text.strip()]))
        else:
            values = [value.strip() for value in text.split(",")]
            filters[name] = [
                int(value) if name == "config" and value.isdecimal() else value for value in values
            ]
    return filters


def select_results(source: ResultsSource, conditions: Iterable[str]) -> Results:
    """Return the configurations of `source` that satisfy conditions of the form NAME=VALUE."""
    filters = parse_conditions(conditions)
    return as_results(source).select(**filters)


def group_configurations[D: HasSettings](
    configurations: Iterable[D], names: Sequence[str]
) -> dict[tuple[Any, ...], list[D]]:
    """Group configurations by their values of the settings `names`."""
    groups: dict[tuple[Any, ...], list[D]] = {}
    for configuration in configurations:
        groups.setdefault(get_setting_values(configuration, names), []).append(configuration)
    return groups


def group_by_problem[D: HasSettings](configurations: Iterable[D]) -> dict[str, list[D]]:
    """Group by `MODEL_SETTINGS`. Each label has the model, and the settings that split a model."""
    rows = list(configurations)
    names = ["model", *list_splitting_settings(rows, MODEL_SETTINGS[1:], [])]
    groups = group_configurations(rows, MODEL_SETTINGS).values()
    return {format_label(group[0], names): group for group in groups}


def list_splitting_settings(
    runs: Sequence[HasSettings], candidates: Sequence[str], fixed_names: Sequence[str]
) -> list[str]:
    """Return the `candidates` that distinguish runs of one model with equal `fixed_names`."""
    names, known = [], ["model", *fixed_names]
    for name in candidates:
        if len(group_configurations(runs, [*known, name])) > len(group_configurations(runs, known)):
            names.append(name)
            known.append(name)
    return names


def find_distinguishing_settings(results: Sequence[HasSettings]) -> list[str]:
    """Return names whose values distinguish all the configurations."""
    if isinstance(results, Results):
        names = results.distinguishing
    else:  # the explicit settings are unknown, so use each setting that splits a group
        names = []
        for name in sorted(
            ["model", *Settings.get_field_names()], key=_DERIVED_SETTINGS.__contains__
        ):
            group_count = len(group_configurations(results, names))
            if len(group_configurations(results, [*names, name])) > group_count:
                names.append(name)
    return (
        names if len(group_configurations(results, names)) == len(results) else [*names, "config"]
    )


def add_dependent_settings(results: Sequence[HasSettings], names: Sequence[str]) -> list[str]:
    """Return `names` and the settings that depend on them, as `information` does on `critic`."""
    count = len(group_configurations(results, names))
    excluded = MODEL_SETTINGS if set(names).isdisjoint(MODEL_SETTINGS) else ["model"]
    return list(names) + [
        name
        for name in find_distinguishing_settings(results)
        if name not in (*names, *excluded)
        and (
            len(group_configurations(results, [*names, name])) == count
            or (name == "information" and "critic" in names)
        )
    ]


def format_label(configuration: HasSettings, names: Sequence[str]) -> str:
    """Return a label such as "symmetric, window:2, bootstrap 4"."""
    values = dict(zip(names, get_setting_values(configuration, names), strict=True))
    if values.get("critic") == NO_CRITIC:  # the algorithm's name replaces the critic's
        values |= {"critic": "distill", "algorithm": None}
    parts = [
        str(value)
        if name in ("model", "critic") or (name == "memory" and ":" in str(value))
        else f"{name} {value:.12g}"
        if isinstance(value, float)
        else f"{name} {value}"
        for name, value in values.items()
        if value is not None
    ]
    return ", ".join(parts)


def find_best_seed(configuration: Configuration) -> int:
    """Return the finished seed with the best final policy.

    The highest of several estimates is biased upwards, so estimated final returns never decide:
    the selection episodes do, or in results without any, the evaluation before the final one.
    """
    if not is_estimated(configuration):
        scores = configuration.final_return
    elif "selection_return" in configuration:
        scores = configuration.selection_return
    else:
        scores = configuration["expected_return"][:, -2]
    scores = np.where(configuration.finished, scores, -np.inf)
    return int(configuration.seeds[scores.argmax()])


def find_best_return(configuration: Configuration) -> float:
    """Return the highest exact return of a finished run, at any evaluation.

    If returns are estimates, it is the final return of `find_best_seed`, or the mean final return
    if that is higher. The highest estimate would grow with the number of seeds.
    """
    if not is_estimated(configuration):
        return float(configuration.best_return[configuration.finished].max())
    returns = configuration.final_return
    [selected_return] = returns[configuration.seeds == find_best_seed(configuration)]
    return float(max(selected_return, returns[configuration.finished].mean()))


def is_estimated(configuration: Configuration) -> bool:
    """Whether the configuration's returns are estimates from episodes."""
    return configuration.attributes["returns"] == "estimated"
