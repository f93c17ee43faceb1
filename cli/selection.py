"""Load the results that the options of compare, plot and report select."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import fastac
from fastac.errors import InputError

if TYPE_CHECKING:
    from fastac.analysis.evaluation_results import Evaluation
    from fastac.results.sweep import Results


def load_results(
    source: str, where: Sequence[str], tune: str | None, selection_seeds: Any
) -> Results:
    """Open the configurations that satisfy `where`, and apply --tune to them."""
    from fastac.results.selection import select_results

    if tune is None and selection_seeds is not None:
        raise InputError("--selection-seeds needs --tune")
    results = select_results(source, where)
    return (
        results if tune is None else fastac.select_hyperparameters(results, tune, selection_seeds)
    )


def load_evaluations(source: str, where: Sequence[str]) -> list[Evaluation]:
    """Read the evaluations of `FILE` or `FILE:CONFIG` that satisfy `where`."""
    from fastac.plots.td_error import select_evaluations
    from fastac.results.selection import parse_conditions
    from fastac.utils.sources import split_config_suffix

    path, number = split_config_suffix(source)
    conditions = where if number is None else [*where, f"config={number}"]
    return [item.evaluation for item in select_evaluations(path, parse_conditions(conditions))]


def parse_baseline(against: Sequence[str]) -> dict[str, Any] | None:
    """Convert the values of --against to the `against` of `fastac.compare`."""
    from fastac.results.selection import parse_conditions

    conditions = (f"config={text}" if text.strip().isdecimal() else text for text in against)
    return parse_conditions(conditions) or None


def parse_references(references: Sequence[str]) -> dict[str, Any]:
    """Convert the values of --reference to the `reference` of `fastac.aggregate_results`."""
    bounds_by_model = {}
    for text in references:
        model, separator, bounds = text.rpartition("=")
        if not separator:
            raise InputError(f"--reference {text}: write MODEL=LOW:HIGH, such as tiger=-20:19.37")
        bounds_by_model[model.strip()] = bounds.split(":")
    return bounds_by_model
