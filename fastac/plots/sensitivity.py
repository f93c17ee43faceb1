"""The final return as a function of one setting."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastac.errors import InputError, format_option
from fastac.plots import style
from fastac.plots.curves import format_return_label, format_seed_caption
from fastac.plots.layout import LineStyle, arrange_panels, assign_line_styles
from fastac.plots.optimum import draw_optimum
from fastac.results import selection
from fastac.results.configuration import Configuration
from fastac.results.filtering import get_setting_values, parse_setting_name
from fastac.results.rounding import zero_rounding_errors
from fastac.results.sweep import Results
from fastac.statistics import STATISTICS, summarize

_MIN_LOG_RATIO = 8  # of the highest to the lowest value, for a logarithmic axis by default
_MAX_LABELED_VALUES = 8


class _SettingAxis:
    """The position of each value of a setting: the value itself, or else its index."""

    def __init__(self, results: Results, setting: str | None, log_x: bool | None) -> None:
        varying = [name for name in results.distinguishing if name != "model"]
        self.name = parse_setting_name(setting) if setting else "".join(varying[-1:])
        if self.name not in varying:
            raise InputError(
                f"{format_option('x', setting)} must name a setting that varies in these results. "
                f"Apart from the model, they vary: {', '.join(varying) or 'nothing'}"
            )
        values = [value for (value,) in selection.group_configurations(results, [self.name])]
        self.values = [value for value in values if value is not None]
        self.is_numeric = all(type(value) in (int, float) for value in self.values)
        is_positive = self.is_numeric and min(self.values) > 0
        if log_x and not is_positive:
            raise InputError(f"{format_option('log_x')} needs positive values of {self.name}")
        if log_x is None:
            log_x = is_positive and max(self.values) >= _MIN_LOG_RATIO * min(self.values)
        self.is_log = log_x
        self.x_settings = [self.name, "information"] if self.name == "critic" else [self.name]
        self.line_settings = [
            name for name in results.distinguishing if name not in self.x_settings
        ]
        if self.name == "critic" and len(
            selection.group_configurations(results, self.x_settings)
        ) > len(values):
            self.x_settings.pop()  # the informed critic has several signals
            self.line_settings.append("information")

    def get_position(self, configuration: Configuration) -> float:
        value = configuration.settings[self.name]
        return float(value if self.is_numeric else self.values.index(value))

    def apply(self, ax: Axes) -> None:
        """Set the scale and the ticks of the x axis."""
        if self.is_log:
            ax.set_xscale("log")
        if not self.is_numeric:
            labels = [style.escape_text(value, 24) for value in self.values]
            rotation: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
            ax.set_xticks(range(len(labels)), labels, **rotation if len(labels) > 3 else {})
            ax.set_xlim(-0.4, len(labels) - 0.6)
        elif len(self.values) <= _MAX_LABELED_VALUES and self._is_evenly_spread():
            ax.set_xticks(self.values, [f"{value:g}" for value in self.values])
            ax.set_xticks([], minor=True)

    def _is_evenly_spread(self) -> bool:
        gaps = np.diff(np.sort(np.log(self.values) if self.is_log else self.values))
        return not gaps.size or bool(gaps.min() >= 0.1 * gaps.sum())


def plot_sensitivity(
    results: selection.ResultsSource,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    statistic: str = "mean",
    log_x: bool | None = None,
) -> Axes:
    """Plot the final return against a setting, with one line for each value of the others.

    Args:
        results: Results, or the path of a results file.
        ax: The Axes to draw on. If None, a new figure is created.
        x: The setting, such as "policy_rate". Default: the last one that varies.
        statistic: The statistic over seeds, "mean" or "iqm".
        log_x: Whether the x axis is logarithmic. Default: if the values span a factor of 8.

    Returns:
        The Axes.

    Raises:
        InputError: `x` does not vary in `results`, or an option is invalid.
    """
    results = selection.as_results(results)
    axis = _SettingAxis(results, x, log_x)
    statistic = style.parse_choice("statistic", statistic, STATISTICS)
    ax = style.get_or_create_axes(ax)
    lines = assign_line_styles(results, axis.line_settings)
    seed_counts = _draw_panel(ax, results, lines, axis, statistic)
    draw_optimum([ax], results, "y", max_growth=1.0)
    ax.legend(fontsize=9, title=format_seed_caption(seed_counts, statistic), title_fontsize=8)
    return ax


def sensitivity_figure(
    results: selection.ResultsSource,
    figure: Figure | None = None,
    *,
    x: str | None = None,
    statistic: str = "mean",
    log_x: bool | None = None,
    group: str | Sequence[str] | None = None,
) -> Figure:
    """Draw `plot_sensitivity` in panels.

    Args:
        results: Results, or the path of a results file.
        figure: An empty figure to draw on. If None, a new one is created.
        x: The setting, such as "policy_rate". Default: the last one that varies.
        statistic: The statistic over seeds, "mean" or "iqm".
        log_x: Whether the x axis is logarithmic. Default: if the values span a factor of 8.
        group: The settings that vary between a panel's lines; the others define the panels.

    Returns:
        The figure.

    Raises:
        InputError: `x` does not vary, an option is invalid, or there are too many panels.
    """
    results = selection.as_results(results)
    axis = _SettingAxis(results, x, log_x)
    statistic = style.parse_choice("statistic", statistic, STATISTICS)
    layout = arrange_panels(results, group, axis.x_settings)
    figure, axes = style.create_panels(figure, len(layout.panels), columns=layout.columns)
    seed_counts: set[int] = set()
    axes_by_models: dict[frozenset[Any], list[Axes]] = {}
    for ax, (title, configurations) in zip(axes, layout.panels.items(), strict=True):
        seed_counts |= _draw_panel(ax, configurations, layout.lines, axis, statistic)
        ax.set_title(style.format_title(title), fontsize=10)
        models = frozenset(configuration.problem_key for configuration in configurations)
        axes_by_models.setdefault(models, []).append(ax)
    for models, shared_axes in axes_by_models.items():
        style.share_y_axis(shared_axes)
        runs = [run for run in results if run.problem_key in models]
        draw_optimum(shared_axes, runs, "y", max_growth=1.0)
    style.add_shared_legend(figure, axes, format_seed_caption(seed_counts, statistic))
    return figure


def _draw_panel(
    ax: Axes,
    configurations: Sequence[Configuration],
    lines: dict[int, LineStyle],
    axis: _SettingAxis,
    statistic: str,
) -> set[int]:
    """Draw one line for each value of the other settings, and return the points' seed counts."""
    for group in selection.group_configurations(configurations, axis.line_settings).values():
        label, properties = lines[group[0].number]
        if axis.name == "critic" and label == group[0].settings["critic"]:  # the only line
            label, properties = "final return", {"color": "black"}
        if get_setting_values(group[0], [axis.name]) == (None,):  # this method lacks the setting
            ax.axhline(_summarize_final_return(group[0], statistic)[0], label=label, **properties)
            continue
        group.sort(key=axis.get_position)
        x = [axis.get_position(run) for run in group]
        value, low, high = np.transpose([_summarize_final_return(run, statistic) for run in group])
        if not axis.is_numeric:
            properties = properties | {"linewidth": 0.8}
        ax.plot(x, value, marker="o", markersize=4, label=label, **properties)
        ax.vlines(x, low, high, color=properties["color"], linewidth=3, alpha=0.35)
    axis.apply(ax)
    style.label_axes(ax, axis.name, format_return_label(configurations, "final return"))
    ax.ticklabel_format(axis="y", useOffset=False)
    return {int(run.finished.sum()) for run in configurations}


def _summarize_final_return(configuration: Configuration, statistic: str) -> np.ndarray:
    """Return the statistic and the ends of its interval, with NaN for what is missing."""
    returns = zero_rounding_errors(configuration.final_return, configuration.attributes)
    if not configuration.finished.any():
        return np.full(3, np.nan)
    return np.array(summarize(returns[configuration.finished], STATISTICS[statistic]), float)
