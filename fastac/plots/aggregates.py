"""Figures of an aggregate across models: statistics, performance profiles and improvements."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastac.errors import InputError, format_count, format_option
from fastac.plots import style
from fastac.plots.layout import LineStyle, assign_line_styles
from fastac.results import selection
from fastac.results.aggregation import STATISTIC_TITLES, Aggregate, aggregate_results
from fastac.results.stratified import compute_profile
from fastac.statistics import Summary, describe_intervals

type AggregateSource = Aggregate | selection.ResultsSource

_SCORE_LABEL = "Normalized final return"
_MAX_THRESHOLDS = 201
_MIN_THRESHOLD = -0.5  # one run far below the trivial return must not compress the rest


def plot_aggregate(
    aggregate: AggregateSource, ax: Axes | None = None, *, statistic: str = "iqm"
) -> Axes:
    """Plot one statistic of each method across models, with its interval.

    Args:
        aggregate: The result of `aggregate_results`, or results to aggregate.
        ax: The Axes to draw on. If None, a new figure is created.
        statistic: "iqm", "mean", "median" or "optimality_gap".

    Returns:
        The Axes.

    Raises:
        InputError: `statistic` is invalid, or the results cannot be aggregated.
    """
    statistic = style.parse_choice("statistic", statistic, STATISTIC_TITLES)
    aggregate, ax = _as_aggregate(aggregate), style.get_or_create_axes(ax)
    lines = _get_line_styles(aggregate).values()
    _draw_intervals(ax, [getattr(method, statistic) for method in aggregate.methods], list(lines))
    title = STATISTIC_TITLES[statistic]
    ax.set_title(title[0].upper() + title[1:], fontsize=10)
    style.label_axes(ax, _SCORE_LABEL, "", grid="x")
    return ax


def aggregate_figure(aggregate: AggregateSource, figure: Figure | None = None) -> Figure:
    """Draw `plot_aggregate` with a panel for the IQM, the mean, the median and the optimality gap.

    Args:
        aggregate: The result of `aggregate_results`, or results to aggregate.
        figure: An empty figure to draw on. If None, a new one is created.

    Returns:
        The figure.

    Raises:
        InputError: The results cannot be aggregated.
    """
    aggregate = _as_aggregate(aggregate)
    size = (2.0, 1.3 + 0.28 * len(aggregate.methods))
    figure, axes = style.create_panels(figure, len(STATISTIC_TITLES), size, len(STATISTIC_TITLES))
    for ax, statistic in zip(axes, STATISTIC_TITLES, strict=True):
        plot_aggregate(aggregate, ax, statistic=statistic)
        ax.tick_params(labelleft=ax is axes[0])
    label_length = min(max(len(method.label) for method in aggregate.methods), 80)
    figure.set_figwidth(figure.get_figwidth() + 0.07 * label_length)
    figure.supxlabel(_format_caption(aggregate), fontsize=8)
    return figure


def plot_profile(aggregate: AggregateSource, ax: Axes | None = None) -> Axes:
    """Plot performance profiles: the fraction of all runs whose score exceeds each threshold.

    Args:
        aggregate: The result of `aggregate_results`, or results to aggregate.
        ax: The Axes to draw on. If None, a new figure is created.

    Returns:
        The Axes.

    Raises:
        InputError: The results cannot be aggregated.
    """
    aggregate, ax = _as_aggregate(aggregate), style.get_or_create_axes(ax)
    scores = np.concatenate([method.scores.ravel() for method in aggregate.methods])
    limits = np.clip(scores.min(), _MIN_THRESHOLD, 0) - 0.02, max(scores.max(), 1) + 0.02
    thresholds = np.unique([*limits, *scores[scores > limits[0]]])  # where the profiles step
    if len(thresholds) > _MAX_THRESHOLDS:
        thresholds = np.union1d(np.linspace(*limits, _MAX_THRESHOLDS), [0, 1])
    for method, line in zip(aggregate.methods, _get_line_styles(aggregate).values(), strict=True):
        fractions, low, high = compute_profile(
            list(method.scores.T), aggregate.clusters, thresholds, aggregate.level
        )
        ax.step(thresholds, fractions, where="post", label=line.label, **line.properties)
        color = line.properties["color"]
        ax.fill_between(thresholds, low, high, step="post", color=color, alpha=0.2, linewidth=0)
    ax.set(xlim=limits, ylim=(-0.02, 1.02))
    style.label_axes(ax, f"{_SCORE_LABEL} τ", "Fraction of runs above τ")
    ax.legend(fontsize=9, title=_format_caption(aggregate), title_fontsize=8)
    return ax


def profile_figure(aggregate: AggregateSource, figure: Figure | None = None) -> Figure:
    """Draw `plot_profile` with its legend below the panel.

    Args:
        aggregate: The result of `aggregate_results`, or results to aggregate.
        figure: An empty figure to draw on. If None, a new one is created.

    Returns:
        The figure.

    Raises:
        InputError: The results cannot be aggregated.
    """
    aggregate = _as_aggregate(aggregate)
    figure, axes = style.create_panels(figure, 1)
    plot_profile(aggregate, axes[0])
    style.add_shared_legend(figure, axes, _format_caption(aggregate))
    return figure


def plot_improvement(aggregate: AggregateSource, ax: Axes | None = None) -> Axes:
    """Plot each method's probability of improvement over its baseline, with its adjusted p-value.

    Args:
        aggregate: The result of `aggregate_results`, or results to aggregate.
        ax: The Axes to draw on. If None, a new figure is created.

    Returns:
        The Axes.

    Raises:
        InputError: The results cannot be aggregated, or no method has a baseline.
    """
    aggregate = _as_aggregate(aggregate)
    if not (rows := aggregate.improvements):
        raise InputError(
            f"no method has a baseline: compare several, and choose {format_option('against')}"
        )
    ax, styles = style.get_or_create_axes(ax), _get_line_styles(aggregate)
    lines = [
        styles[row.method]._replace(
            label=f"{styles[row.method].label}\nagainst {styles[row.baseline].label}"
        )
        for row in rows
    ]
    _draw_intervals(ax, [row.probability for row in rows], lines)
    for index, row in enumerate(rows):
        coordinates = ax.get_yaxis_transform()
        ax.annotate(f"p = {row.p_value:.2g}", (1.02, index), None, coordinates, va="center", size=8)
    ax.axvline(0.5, color=style.GRAY, linewidth=0.8, zorder=0.9)
    ax.set_xlim(-0.02, 1.02)
    ax.set_xticks([0, 0.25, 0.5, 0.75, 1])
    style.label_axes(ax, "Probability of improvement", "", grid="x")
    return ax


def improvement_figure(aggregate: AggregateSource, figure: Figure | None = None) -> Figure:
    """Draw `plot_improvement` with a caption.

    Args:
        aggregate: The result of `aggregate_results`, or results to aggregate.
        figure: An empty figure to draw on. If None, a new one is created.

    Returns:
        The figure.

    Raises:
        InputError: The results cannot be aggregated, or no method has a baseline.
    """
    aggregate = _as_aggregate(aggregate)
    comparison_count = len(aggregate.improvements)
    figure, axes = style.create_panels(figure, 1, (6.4, 1.1 + 0.42 * comparison_count))
    plot_improvement(aggregate, axes[0])
    caption = _format_caption(aggregate)
    if comparison_count > 1:
        caption += f"; corrected for {comparison_count} comparisons"
    figure.supxlabel(caption, fontsize=8)
    return figure


def _as_aggregate(source: AggregateSource) -> Aggregate:
    return source if isinstance(source, Aggregate) else aggregate_results(source)


class _Method:
    """A method with the attributes that `assign_line_styles` reads."""

    def __init__(self, number: int, settings: dict[str, object]) -> None:
        self.number, self.model, self.settings = number, "", settings


def _get_line_styles(aggregate: Aggregate) -> dict[str, LineStyle]:
    """Return the style of each method by its label."""
    methods = [_Method(index, method.settings) for index, method in enumerate(aggregate.methods)]
    lines = assign_line_styles(methods, list(aggregate.methods[0].settings))
    return {
        method.label: lines[index]._replace(label=style.escape_text(method.label, 80))
        for index, method in enumerate(aggregate.methods)
    }


def _draw_intervals(ax: Axes, summaries: Sequence[Summary], lines: Sequence[LineStyle]) -> None:
    for row, ((value, low, high), line) in enumerate(zip(summaries, lines, strict=True)):
        color = line.properties["color"]
        if low is not None and high is not None:
            ax.hlines(row, low, high, color=color, linewidth=7, alpha=0.35)
        ax.plot(value, row, "D", color=color, markersize=4.5)
    ax.set_yticks(range(len(lines)), [line.label for line in lines])
    ax.set_ylim(len(lines) - 0.4, -0.6)
    ax.locator_params(axis="x", nbins=4)
    ax.ticklabel_format(axis="x", useOffset=False)


def _format_caption(aggregate: Aggregate) -> str:
    seed_counts = sorted({len(method.scores) for method in aggregate.methods})
    models = format_count(len(aggregate.models), "model")
    if seed_counts == [1]:
        return f"One seed on {models}, so no interval"
    seeds = " to ".join(map(str, dict.fromkeys([seed_counts[0], seed_counts[-1]])))
    kinds = [method.interval_kind for method in aggregate.methods]
    return f"{describe_intervals(kinds, aggregate.level).capitalize()} of {seeds} seeds on {models}"
