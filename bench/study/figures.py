"""The study's figures that `fastac.plots` does not provide."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastac.plots import plot_error, style
from fastac.plots.curves import format_return_label
from fastac.results.configuration import Configuration
from fastac.results.selection import format_label, group_configurations
from fastac.results.sweep import Results
from fastac.settings.training import NO_CRITIC
from fastac.statistics import Summary, describe_intervals, get_interval_kind, summarize

_MARKERS = {
    "asymmetric": "o",
    "symmetric": "s",
    "state": "^",
    "informed": "D",
    "belief-weighted": "v",
    NO_CRITIC: "X",
}


def describe_seed_intervals(seed_count: int) -> str:
    return f"{describe_intervals([get_interval_kind(seed_count)])} of {seed_count} seeds"


def draw_memory_figure(results: Results) -> Figure:
    """Draw a column for each model: returns by memory on top, and by bootstrap below."""
    models = [model for (model,) in group_configurations(results, ["model"])]
    first_settings = results[0].settings
    figure, axes = style.create_panels(Figure(), 2 * len(models), (2.9, 2.7), len(models))
    for model, top, bottom in zip(models, axes, axes[len(models) :], strict=False):
        configs = results.select(model=model)
        by_memory = configs.select(bootstrap=first_settings["bootstrap"])
        _plot_returns(
            top, by_memory, [config.settings["memory"] for config in by_memory], joined=False
        )
        top.tick_params(axis="x", labelrotation=20)
        style.label_axes(
            top,
            f"Memory, with m = {first_settings['bootstrap']}",
            format_return_label(configs, "final return"),
        )
        by_steps = configs.select(memory=first_settings["memory"])
        _plot_returns(bottom, by_steps, [config.settings["bootstrap"] for config in by_steps])
        style.label_axes(
            bottom,
            f"m (steps), with {first_settings['memory']}",
            format_return_label(configs, "final return"),
        )
        for ax in (top, bottom):
            ax.set_title(style.format_title(model, 28), fontsize=10)
        style.share_y_axis([top, bottom])
    style.add_shared_legend(
        figure, axes, f"Mean and {describe_seed_intervals(len(results[0].seeds))}"
    )
    return figure


def draw_distractor_figure(results: Results, evaluations: Sequence[Any]) -> Figure:
    """Draw final returns against the distractor's size for each preset, and the TD errors."""
    presets = group_configurations(results, ["preset"])
    figure, (*axes, error_ax) = style.create_panels(Figure(), len(presets) + 1, (3.6, 3))
    for ax, ((preset,), configs) in zip(axes, presets.items(), strict=True):
        _plot_returns(ax, configs, [config.model.partition(":")[2] for config in configs])
        ax.set_title(f"Training, preset {preset}", fontsize=10)
        style.label_axes(
            ax, "Values of the irrelevant variable", format_return_label(configs, "final return")
        )
    style.share_y_axis(axes)
    plot_error(evaluations, error_ax)
    error_ax.set_title(
        f"TD alone, {evaluations[0].model}, preset {evaluations[0].settings['preset']}", fontsize=10
    )
    style.add_shared_legend(figure, [error_ax, *axes])
    return figure


def draw_alternatives_figure(results: Results) -> Figure:
    """Draw a panel for each model: every method's return by memory, and the solver's."""
    models = group_configurations(results, ["model"])
    figure, axes = style.create_panels(Figure(), len(models), (2.6, 2.5), min(len(models), 4))
    for ax, ((model,), configs) in zip(axes, models.items(), strict=True):
        _plot_returns(ax, configs, [config.settings["memory"] for config in configs], joined=False)
        optimum = configs[0].attributes["optimum_lower_bound"]
        ax.axhline(optimum, color=style.GRAY, linewidth=0.8, linestyle="--", label="solver")
        ax.set_title(style.format_title(model, 28), fontsize=10)
        style.label_axes(ax, "Memory", format_return_label(configs, "final return"))
    style.add_shared_legend(
        figure, axes, f"Mean and {describe_seed_intervals(len(results[0].seeds))}"
    )
    return figure


def draw_gain_figure(points: list[dict[str, Any]], gap_titles: dict[str, str]) -> Figure:
    """Draw the gain against each gap. `gap_titles` maps keys of `points` to panel titles."""
    figure, axes = style.create_panels(Figure(), len(gap_titles), (4.6, 3.6))
    named_models = [point["model"] for point in points if not point["model"].startswith("random:")]
    shades = dict(zip(named_models, style.create_shades(len(named_models)), strict=True))
    for ax, (gap, title) in zip(axes, gap_titles.items(), strict=True):
        for index, point in enumerate(points):
            is_named, gain = point["model"] in shades, Summary(**point["relative gain"])
            line_style = {
                "color": shades.get(point["model"], "#999999"),
                "marker": "osD^vP*Xph"[index % 10] if is_named else ".",
                "label": style.escape_text(point["model"]) if is_named else "random models",
            }
            ax.plot(point[gap], gain.value, linestyle="", markersize=7, **line_style)
            _plot_interval(ax, point[gap], gain, line_style["color"])
        ax.set_xscale("symlog", linthresh=0.001, linscale=0.5)
        ax.set_xlim(left=-0.0004)
        ax.axhline(0, color=style.GRAY, linewidth=0.8, zorder=0.9)
        ax.set_title(title, fontsize=10)
        style.label_axes(ax, "Aliasing gap (share of the headroom)", "Gain (share of the headroom)")
    style.add_shared_legend(
        figure, axes, "Headroom: the fully observed optimum minus the uniform return"
    )
    return figure


def _plot_returns(
    ax: Axes, configurations: Sequence[Configuration], values: list[Any], joined: bool = True
) -> None:
    """Plot final returns by critic, with a tick for each of the configurations' `values`."""
    ticks = list(dict.fromkeys(values))
    tick_indices = {
        config.number: ticks.index(value)
        for config, value in zip(configurations, values, strict=True)
    }
    critics = group_configurations(configurations, ["critic"])
    for index, ((critic,), configs) in enumerate(critics.items()):
        x = [
            tick_indices[config.number] + 0.13 * (index - (len(critics) - 1) / 2)
            for config in configs
        ]
        summaries = [summarize(config.final_return) for config in configs]
        color = style.CRITIC_COLOURS[critic]
        ax.plot(
            x,
            [summary.value for summary in summaries],
            color=color,
            label=format_label(configs[0], ["critic"]),
            linestyle=style.CRITIC_DASHES[critic] if joined else "",
            marker=_MARKERS[critic],
            markersize=4.5,
        )
        for position, summary in zip(x, summaries, strict=True):
            _plot_interval(ax, position, summary, color)
    ax.set_xticks(range(len(ticks)), map(str, ticks))


def _plot_interval(ax: Axes, x: float, summary: Summary, color: Any) -> None:
    if summary.low is not None and summary.high is not None:
        ax.plot([x, x], [summary.low, summary.high], color=color, linewidth=1)
