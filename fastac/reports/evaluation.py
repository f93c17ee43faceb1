"""The contents of a report on the results of `fastac.evaluate`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastac import plots
from fastac.plots.td_error import LabeledEvaluation
from fastac.reports.rendering import RenderedFigure, render_figure
from fastac.results import selection
from fastac.results.filtering import get_setting_values

_RELATIVE_TOLERANCE = 1e-12  # of `value_range`; smaller errors are rounding errors


def collect_evaluation_contents(items: Sequence[LabeledEvaluation]) -> dict[str, Any]:
    """Return the variables of the template evaluation.html."""
    label_names = selection.find_distinguishing_settings(items) or ["model", "critic"]
    varying = ["model"] + [
        name for name in items[0].settings if len(selection.group_configurations(items, [name])) > 1
    ]
    return {
        "errors": [_tabulate_errors(item, label_names) for item in items],
        "notes": list(_list_notes(items)),
        "figures": list(_render_figures(items)),
        "varying": varying,
        "settings": [
            [item.number, *get_setting_values(item, varying), item.evaluation.policy_source]
            for item in items
        ],
        "shared": {
            name: value
            for name, value in items[0].settings.items()
            if name not in varying and value is not None
        },
    }


def _tabulate_errors(item: LabeledEvaluation, label_names: list[str]) -> list[Any]:
    evaluation = item.evaluation
    error, distance = np.sqrt(
        np.mean(np.square([evaluation.error, evaluation.fixed_point_error]), axis=1)
    )
    values = np.array([error, *np.sort(evaluation.error)[[0, -1]], evaluation.floor, distance])
    values[values <= _RELATIVE_TOLERANCE * evaluation.value_range] = 0
    error, low, high, floor, distance = values.tolist()
    return [
        item.number,
        selection.format_label(item, label_names),
        f"{evaluation.steps[-1]:,}",
        len(evaluation.seeds),
        error,
        f"{low:.5g} to {high:.5g}" if len(evaluation.seeds) > 1 else None,
        floor,
        distance,
        evaluation.bounds[-1].total if evaluation.bounds else None,
    ]


def _list_notes(items: Sequence[LabeledEvaluation]) -> Iterator[str]:
    numbers_by_note: dict[str, list[str]] = {}
    for item in items:
        if not item.evaluation.bounds:
            note = f"Theorem 1 does not apply ({'; '.join(item.evaluation.outside_assumptions)})"
        elif item.evaluation.bounds[-1].vacuous:
            note = "Theorem 1's bound exceeds the range of values, so it guarantees nothing"
        else:
            continue
        numbers_by_note.setdefault(note, []).append(str(item.number))
    for note, numbers in numbers_by_note.items():
        yield f"{note}: configuration {', '.join(numbers)}."


def _render_figures(items: Sequence[LabeledEvaluation]) -> Iterator[RenderedFigure]:
    for (model,), group in selection.group_configurations(items, ["model"]).items():
        evaluations = [item.evaluation for item in group]
        yield render_figure(f"{model}: the critic's error", plots.error_figure, evaluations)
        if any(evaluation.bounds for evaluation in evaluations):
            yield render_figure(f"{model}: the terms of Theorem 1", plots.bound_figure, evaluations)
