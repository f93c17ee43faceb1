"""Final returns: one dot for each seed, with the mean or IQM and its interval."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastac.errors import InputError
from fastac.plots import style
from fastac.plots.curves import format_return_label
from fastac.plots.optimum import draw_optimum
from fastac.results import selection
from fastac.results.configuration import Configuration
from fastac.results.rounding import zero_rounding_errors
from fastac.statistics import (
    STATISTIC_LABELS,
    STATISTICS,
    describe_intervals,
    get_interval_kind,
    summarize,
)

_MAX_ROWS = 200


def plot_returns(
    results: selection.ResultsSource, ax: Axes | None = None, *, statistic: str = "mean"
) -> Axes:
    """Plot the final returns, with one row for each configuration.

    Args:
        results: Results, a configuration, or the path of a results file.
        ax: The Axes to draw on. If None, a new figure is created.
        statistic: The statistic over seeds, "mean" or "iqm".

    Returns:
        The Axes.

    Raises:
        InputError: `statistic` is invalid, or there are more than 200 configurations.
    """
    results = selection.as_results(results)
    ax = style.get_or_create_axes(ax)
    _draw_panel(
        ax,
        results,
        selection.find_distinguishing_settings(results),
        statistic,
        _find_interval_kinds(results),
    )
    ax.set_title(_build_caption(results, statistic), fontsize=8)
    return ax


def returns_figure(
    results: selection.ResultsSource, figure: Figure | None = None, *, statistic: str = "mean"
) -> Figure:
    """Draw `plot_returns` with one panel for each model, discount and step limit.

    Args:
        results: Results, a configuration, or the path of a results file.
        figure: An empty figure to draw on. If None, a new one is created.
        statistic: The statistic over seeds, "mean" or "iqm".

    Returns:
        The figure.

    Raises:
        InputError: `statistic` is invalid, or there are too many panels or rows.
    """
    results = selection.as_results(results)
    names = [
        name
        for name in selection.find_distinguishing_settings(results)
        if name not in selection.MODEL_SETTINGS
    ] or ["critic"]
    groups = selection.group_by_problem(results)
    label_length = min(max(len(selection.format_label(row, names)) for row in results), 80)
    size = (3.6 + 0.07 * label_length, 1.3 + 0.24 * max(map(len, groups.values())))
    figure, axes = style.create_panels(figure, len(groups), size)
    for ax, (title, group) in zip(axes, groups.items(), strict=True):
        _draw_panel(ax, group, names, statistic, _find_interval_kinds(results))
        ax.set_title(style.format_title(title), fontsize=10)
    figure.supxlabel(_build_caption(results, statistic), fontsize=8)
    return figure


def _find_interval_kinds(rows: Sequence[Configuration]) -> set[str | None]:
    return {get_interval_kind(row.finished.sum()) for row in rows}


def _build_caption(rows: Sequence[Configuration], statistic: str) -> str:
    name = STATISTIC_LABELS[style.parse_choice("statistic", statistic, STATISTICS)]
    return f"{name}, {describe_intervals(_find_interval_kinds(rows))}, and each seed"


def _draw_panel(
    ax: Axes,
    rows: Sequence[Configuration],
    names: list[str],
    statistic: str,
    kinds: set[str | None],
) -> None:
    """Draw `rows`. Ranges are marked if the figure's interval `kinds` include "confidence"."""
    statistic = style.parse_choice("statistic", statistic, list(STATISTICS))
    if len(rows) > _MAX_ROWS:
        raise InputError(f"{len(rows)} configurations exceed the limit of {_MAX_ROWS} in a panel")
    labels = []
    for index, configuration in enumerate(rows):
        returns = configuration.final_return[configuration.finished]
        returns = zero_rounding_errors(returns, configuration.attributes)
        color = style.CRITIC_COLOURS[configuration.settings["critic"]]
        note = {0: " (unfinished)", 1: " (one seed)"}.get(len(returns), "")
        if get_interval_kind(len(returns)) == "range" and "confidence" in kinds:
            note = " (range)"
        labels.append(
            style.escape_text(selection.format_label(configuration, names or ["critic"]), 80) + note
        )
        if not returns.size:
            continue
        dot_positions = index + np.linspace(0.15, 0.4, len(returns))
        ax.plot(
            returns, dot_positions, ".", color=color, alpha=0.5, markersize=4, markeredgewidth=0
        )
        value, low, high = summarize(returns, STATISTICS[statistic])
        ax.plot(value, index, "D", color=color, markersize=4.5)
        if low is not None and high is not None:
            ax.plot([low, high], [index, index], color=color, linewidth=1.8)
    ax.set_yticks(range(len(rows)), labels)
    ax.set_ylim(len(rows) - 0.3, -0.6)
    draw_optimum([ax], rows, "x", max_growth=1.0)
    ax.locator_params(axis="x", nbins=4)
    ax.ticklabel_format(axis="x", useOffset=False)
    style.label_axes(ax, format_return_label(rows, "final return"), "")
