"""A critic's error against its TD steps, with Theorem 1's bound and the fixed-point error."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastac.analysis.evaluation_results import Evaluation, read_evaluations
from fastac.plots import style
from fastac.plots.layout import LineStyle, arrange_panels, assign_line_styles
from fastac.results import selection
from fastac.results.filtering import filter_configurations

EvaluationSource = Evaluation | Sequence[Evaluation] | str | os.PathLike[str]
_CAPTION = "Root mean square and range over seeds"
_RELATIVE_TOLERANCE = 1e-9  # of `value_range`; smaller errors are rounding errors
_FLOOR_STYLE: dict[str, Any] = {"linewidth": 4, "alpha": 0.3, "solid_capstyle": "butt"}
_BOUND_STYLE: dict[str, Any] = {"linewidth": 0.8, "marker": "v", "markersize": 3.5}


@dataclass
class LabeledEvaluation:
    number: int
    model: str
    settings: dict[str, Any]
    evaluation: Evaluation


def select_evaluations(
    source: EvaluationSource, filters: Mapping[str, list[Any]] | None = None
) -> list[LabeledEvaluation]:
    """Return the evaluations of `source` that have one of the `filters` values of each setting."""
    if isinstance(source, str | os.PathLike):
        source = read_evaluations(source)
    evaluations = [source] if isinstance(source, Evaluation) else source
    labeled = [
        LabeledEvaluation(number, evaluation.model, evaluation.settings, evaluation)
        for number, evaluation in enumerate(evaluations)
    ]
    return filter_configurations(labeled, filters or {})


def plot_error(evaluations: EvaluationSource, ax: Axes | None = None) -> Axes:
    """Plot the critic's error against TD steps, with one line for each evaluation.

    Args:
        evaluations: The result of `fastac.evaluate`, or the path of its output file.
        ax: The Axes to draw on. If None, a new figure is created.

    Returns:
        The Axes.

    Raises:
        InputError: The file does not contain evaluations.
    """
    labeled, ax = select_evaluations(evaluations), style.get_or_create_axes(ax)
    _draw_panel(
        ax, labeled, assign_line_styles(labeled, selection.find_distinguishing_settings(labeled))
    )
    ax.legend(fontsize=9, title=_CAPTION, title_fontsize=8)
    return ax


def error_figure(
    evaluations: EvaluationSource,
    figure: Figure | None = None,
    *,
    group: str | Sequence[str] | None = None,
) -> Figure:
    """Draw `plot_error` in panels.

    Args:
        evaluations: The result of `fastac.evaluate`, or the path of its output file.
        figure: An empty figure to draw on. If None, a new one is created.
        group: The settings that vary within a panel; the others define the panels.

    Returns:
        The figure.

    Raises:
        InputError: The file does not contain evaluations, or there are too many panels.
    """
    layout = arrange_panels(select_evaluations(evaluations), group)
    figure, axes = style.create_panels(figure, len(layout.panels), columns=layout.columns)
    for ax, (title, labeled) in zip(axes, layout.panels.items(), strict=True):
        _draw_panel(ax, labeled, layout.lines)
        ax.set_title(style.format_title(title), fontsize=10)
    if len({item.model for labeled in layout.panels.values() for item in labeled}) == 1:
        style.share_y_axis(axes)
    style.add_shared_legend(figure, axes, _CAPTION)
    return figure


def _draw_panel(
    ax: Axes, labeled: Sequence[LabeledEvaluation], lines: dict[int, LineStyle]
) -> None:
    reference_lines = {}
    for item in labeled:
        evaluation, (label, properties) = item.evaluation, lines[item.number]
        errors, color = evaluation.errors, properties["color"]
        ax.plot(
            evaluation.steps,
            np.sqrt((errors**2).mean(axis=0)),
            marker=".",
            label=label,
            **properties,
        )
        ends = errors.min(axis=0), errors.max(axis=0)
        ax.fill_between(evaluation.steps, *ends, color=color, alpha=0.2, linewidth=0)
        if evaluation.floor > _RELATIVE_TOLERANCE * evaluation.value_range:
            ax.axhline(evaluation.floor, color=color, zorder=1, **_FLOOR_STYLE)
            reference_lines["floor: the fixed point's exact error"] = _FLOOR_STYLE
        if evaluation.bounds:
            ax.plot(
                evaluation.steps,
                [bound.total for bound in evaluation.bounds],
                color=color,
                **_BOUND_STYLE,
            )
            reference_lines["Theorem 1's bound"] = _BOUND_STYLE
    for label, properties in reference_lines.items():
        ax.plot([], [], color=style.GRAY, label=label, **properties)
    has_positive_error = any(item.evaluation.errors.any() for item in labeled)
    ax.set(xscale="log", yscale="log" if has_positive_error else "linear")
    style.label_axes(ax, "TD steps", f"Critic's error ({style.REWARD_UNITS})")
