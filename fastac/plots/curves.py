"""Learning curves with bands over seeds."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from fastac.errors import InputError, format_option, suggest_name
from fastac.plots import style
from fastac.plots.downsampling import downsample_curve
from fastac.plots.layout import LineStyle, arrange_panels, assign_line_styles
from fastac.plots.optimum import draw_optimum
from fastac.results import selection
from fastac.results.configuration import Configuration
from fastac.settings.parsers import create_integer_parser, parse_value
from fastac.settings.training import Settings
from fastac.statistics import (
    MIN_INTERVAL_SEEDS,
    STATISTIC_LABELS,
    STATISTICS,
    compute_band,
    describe_intervals,
    get_interval_kind,
)

log = logging.getLogger("fastac")
_MAX_AXIS_GROWTH = 3.0  # to include the lower bound on the optimum
_BAND_LABELS = {"interval": "interval", "range": "range", "seeds": "single runs", "none": ""}
_QUANTITY_LABELS = {"sampled_return": "Sampled return", "td_error": "RMS temporal difference"}
_MAX_MARKED_POINTS = 25  # markers show that the lines between points are interpolated


class CurveKeywords(TypedDict, total=False):
    """The options of `plot_curves` and `curves_figure`."""

    quantity: str
    x: Literal["iterations", "samples"]
    statistic: Literal["mean", "iqm"]
    band: Literal["interval", "range", "seeds", "none"]
    log_x: bool
    y_min: float | None
    smooth: int


@dataclass
class _CurveOptions:
    quantity: str = "expected_return"
    x: str = "iterations"
    statistic: str = "mean"
    band: str = "interval"
    log_x: bool = False
    y_min: float | None = None
    smooth: int = 1

    def __post_init__(self) -> None:
        self.quantity = self.quantity.strip().lower().replace("-", "_")
        self.smooth = parse_value("smooth", self.smooth, create_integer_parser(1, 10**7))
        x_name = str(self.x).strip().lower().replace("-", "_")
        if x_name != "iterations" and x_name in Settings.get_field_names():
            raise InputError(
                f"{format_option('x', self.x)} is a setting: draw a sensitivity plot instead"
            )
        self.x = style.parse_choice("x", self.x, ["iterations", "samples"])
        self.statistic = style.parse_choice("statistic", self.statistic, list(STATISTICS))
        self.band = style.parse_choice("band", self.band, list(_BAND_LABELS))

    def format_caption(self, seed_counts: set[int]) -> str:
        """Describe the lines and bands, given the seed counts of the lines."""
        return format_seed_caption(seed_counts, self.statistic, self.band, self.smooth)


def format_seed_caption(
    seed_counts: set[int], statistic: str, band: str = "interval", smooth: int = 1
) -> str:
    """Return a legend title such as "Mean and range of 4 seeds"."""
    if not (seed_counts := seed_counts - {0}):
        return ""
    min_count, max_count = min(seed_counts), max(seed_counts)
    smoothing = f"; means of {smooth:,} points" if smooth > 1 else ""
    if max_count == 1:
        return f"One seed, so no interval{smoothing}"
    count = f"{min_count} to {max_count}" if min_count < max_count else max_count
    band_label = _BAND_LABELS[band]
    if band == "interval":
        band_label = describe_intervals(map(get_interval_kind, seed_counts))
        if band_label.endswith("or range"):
            band_label += f" (below {MIN_INTERVAL_SEEDS})"
    contents = " and ".join(filter(None, [STATISTIC_LABELS[statistic], band_label]))
    return f"{contents} of {count} seeds{smoothing}"


def plot_curves(
    results: selection.ResultsSource, ax: Axes | None = None, **keywords: Unpack[CurveKeywords]
) -> Axes:
    """Plot one learning curve for each configuration.

    Args:
        results: Results, a configuration, or the path of a results file.
        ax: The Axes to draw on. If None, a new figure is created.
        **keywords: Any of the following.
            quantity: The curve to plot. Default: "expected_return".
            x: "iterations" (default) or "samples".
            log_x: Whether the x axis is logarithmic.
            statistic: The statistic over seeds, "mean" (default) or "iqm".
            band: "interval" (default; as `statistics.summarize`), "range", "seeds" or "none".
            y_min: The lower limit of the y axis.
            smooth: The number of recorded points to average into one.

    Returns:
        The Axes.

    Raises:
        InputError: An option is invalid, or a configuration lacks the requested curve.
    """
    results, options = selection.as_results(results), _CurveOptions(**keywords)
    ax = style.get_or_create_axes(ax)
    lines = assign_line_styles(results, selection.find_distinguishing_settings(results))
    seed_counts = _draw_panel(ax, results, lines, options)
    _adjust_y_axis([ax], set(map(_get_mdp_return, results)), options)
    if options.quantity == "expected_return":
        draw_optimum([ax], results, "y", _MAX_AXIS_GROWTH)
    ax.legend(fontsize=9, title=options.format_caption(seed_counts), title_fontsize=8)
    return ax


def curves_figure(
    results: selection.ResultsSource,
    figure: Figure | None = None,
    *,
    group: str | Sequence[str] | None = None,
    **keywords: Unpack[CurveKeywords],
) -> Figure:
    """Draw `plot_curves` in panels.

    Args:
        results: Results, a configuration, or the path of a results file.
        figure: An empty figure to draw on. If None, a new one is created.
        group: The settings that vary within a panel; the others define the panels. Default: the
            critic if it varies, and otherwise the last setting that varies.
        **keywords: The options of `plot_curves`.

    Returns:
        The figure.

    Raises:
        InputError: An option is invalid, a curve is missing, or there are too many panels.
    """
    results, options = selection.as_results(results), _CurveOptions(**keywords)
    layout = arrange_panels(results, group)
    figure, axes = style.create_panels(figure, len(layout.panels), columns=layout.columns)
    seed_counts: set[int] = set()
    axes_by_models: dict[Any, list[Axes]] = {}
    for ax, (title, configurations) in zip(axes, layout.panels.items(), strict=True):
        seed_counts |= _draw_panel(ax, configurations, layout.lines, options)
        ax.set_title(style.format_title(title), fontsize=10)
        models = frozenset(
            (configuration.problem_key, _get_mdp_return(configuration))
            for configuration in configurations
        )
        axes_by_models.setdefault(models, []).append(ax)
    for models, shared_axes in axes_by_models.items():
        style.share_y_axis(shared_axes)
        _adjust_y_axis(shared_axes, {optimum for _, optimum in models}, options)
        if options.quantity == "expected_return":
            keys = {key for key, _ in models}
            shown = [row for row in results if row.problem_key in keys]
            draw_optimum(shared_axes, shown, "y", _MAX_AXIS_GROWTH)
    style.add_shared_legend(figure, axes, options.format_caption(seed_counts))
    return figure


def format_return_label(configurations: Sequence[Configuration], noun: str = "return") -> str:
    """Return an axis label that states whether the returns are exact or estimated."""
    kinds = set(map(selection.is_estimated, configurations))
    kind = "Exact" if kinds == {False} else "Estimated" if kinds == {True} else "Exact or estimated"
    return f"{kind} {noun} ({style.REWARD_UNITS})"


def _draw_panel(
    ax: Axes,
    configurations: Sequence[Configuration],
    lines: dict[int, LineStyle],
    options: _CurveOptions,
) -> set[int]:
    """Draw one curve for each configuration, and return the curves' seed counts."""
    seed_counts = {
        _draw_line(ax, configuration, lines[configuration.number], options)
        for configuration in configurations
    }
    if options.quantity == "expected_return":
        label = format_return_label(configurations)
    else:
        name = _QUANTITY_LABELS.get(
            options.quantity, options.quantity.replace("_", " ").capitalize()
        )
        units = configurations[0][options.quantity].units.replace("reward", style.REWARD_UNITS)
        label = f"{name} ({units})"
    if options.log_x:
        ax.set_xscale("log")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    style.label_axes(ax, options.x.capitalize(), label)
    return seed_counts


def _draw_line(
    ax: Axes, configuration: Configuration, line: LineStyle, options: _CurveOptions
) -> int:
    number, statistic = configuration.number, STATISTICS[options.statistic]
    curve_names = [name for name in configuration.curves if configuration[name].ndim == 2]
    if options.quantity not in curve_names:
        raise InputError(
            f"no curve {options.quantity!r}: {suggest_name(options.quantity, curve_names)}"
        )
    is_episodic = options.quantity.startswith("episode_") and configuration.finished.any()
    if is_episodic and np.isnan(configuration[options.quantity][:]).all():
        raise InputError(
            f"configuration {number} has no {options.quantity}, since its episodes are endless: "
            "plot expected_return, or train with a step limit"
        )
    x_scale = configuration.step_samples if options.x == "samples" else 1
    if x_scale is None:
        raise InputError(
            f"configuration {number} uses the sampler 'expected', which draws no samples: plot "
            "against iterations, or exclude it"
        )
    iterations, values = downsample_curve(
        configuration, options.quantity, statistic, options.log_x, options.smooth
    )
    if len(values) < len(configuration.seeds):
        log.warning(
            "Configuration %d is unfinished: its curve has %d of %d seeds.",
            *(number, len(values), len(configuration.seeds)),
        )
    if not len(values):
        return 0
    is_visible = iterations >= options.log_x
    x, values, color = (
        iterations[is_visible] * float(x_scale),
        values[:, is_visible],
        line.properties["color"],
    )
    marker = "." if len(x) <= _MAX_MARKED_POINTS else ""
    ax.plot(
        x,
        statistic(values, axis=0),
        label=line.label,
        linewidth=1.6,
        marker=marker,
        **line.properties,
    )
    if len(values) == 1 or options.band == "none" or not len(x):
        return len(values)
    if options.band == "seeds":
        ax.plot(x, values.T, color=color, linewidth=0.5, alpha=0.35, zorder=1)
    else:
        ax.fill_between(x, *_compute_band(values, options), color=color, alpha=0.2, linewidth=0)
    return len(values)


def _compute_band(values: np.ndarray, options: _CurveOptions) -> tuple[np.ndarray, np.ndarray]:
    if options.band == "range":
        return values.min(axis=0), values.max(axis=0)
    return compute_band(values, STATISTICS[options.statistic])


def _get_mdp_return(configuration: Configuration) -> float | None:
    return configuration.attributes.get("mdp_return")


def _adjust_y_axis(axes: list[Axes], optima: set[float | None], options: _CurveOptions) -> None:
    """Apply `y_min`, and mark the optimum unless including it would flatten the curves."""
    low, high = min(ax.dataLim.y0 for ax in axes), max(ax.dataLim.y1 for ax in axes)
    lower_limit = (
        options.y_min if options.y_min is not None and low < options.y_min < high else None
    )
    low = low if lower_limit is None else lower_limit
    optimum = optima.pop() if len(optima) == 1 and options.quantity == "expected_return" else None
    if optimum is not None and optimum <= high + 0.25 * (high - low):
        high, label = max(high, optimum), "fully observed optimum"
        for ax in axes:
            ax.axhline(optimum, color=style.GRAY, linewidth=0.8, zorder=0.9, label=label)
    if lower_limit is not None:
        axes[0].set_ylim(lower_limit, high + 0.05 * (high - lower_limit))
