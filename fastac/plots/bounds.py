"""Bar charts of the terms of Theorem 1 or Theorem 2."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastac.analysis.evaluation_results import Evaluation
from fastac.analysis.result_types import Analysis, RunAnalysis
from fastac.errors import InputError
from fastac.exact.result_types import ActorBound, CriticBound
from fastac.plots import style
from fastac.results import selection
from fastac.settings.training import Settings

type BoundSource = Analysis | RunAnalysis | Evaluation


@dataclass
class _Panel:
    number: int
    model: str
    settings: dict[str, Any]
    title: str
    bounds: Mapping[str, CriticBound | ActorBound]  # by critic
    vacuous_total: float  # a bound above this value guarantees nothing


def plot_bound(analysis: BoundSource, ax: Axes | None = None) -> Axes:
    """Plot the terms of a finite-time bound as bars.

    Args:
        analysis: A model's analysis or an evaluation, for Theorem 1, or a run's analysis, for
            Theorem 2.
        ax: The Axes to draw on. If None, a new figure is created.

    Returns:
        The Axes.

    Raises:
        InputError: Theorem 1 does not apply to `analysis`.
    """
    panel, ax = _build_panel(0, analysis), style.get_or_create_axes(ax)
    _draw_panel(ax, panel, [])
    ax.legend(fontsize=9)
    return ax


def bound_figure(
    analyses: BoundSource | Sequence[BoundSource], figure: Figure | None = None
) -> Figure:
    """Draw `plot_bound` with one panel for each analysis.

    Args:
        analyses: Analyses or evaluations. Evaluations without a bound are omitted.
        figure: An empty figure to draw on. If None, a new one is created.

    Returns:
        The figure.

    Raises:
        InputError: Theorem 1 applies to none of `analyses`, or there are too many panels.
    """
    sources = analyses if isinstance(analyses, Sequence) else [analyses]
    bounded = [source for source in sources if not isinstance(source, Evaluation) or source.bounds]
    panels = [_build_panel(number, source) for number, source in enumerate(bounded or sources)]
    figure, axes = style.create_panels(figure, len(panels))
    names = selection.find_distinguishing_settings(panels)
    for ax, panel in zip(axes, panels, strict=True):
        _draw_panel(ax, panel, names)
    style.add_shared_legend(figure, axes)
    return figure


def _build_panel(number: int, source: BoundSource) -> _Panel:
    setting_names = Settings.get_field_names()
    settings = {name: value for name, value in vars(source).items() if name in setting_names}
    if isinstance(source, RunAnalysis):
        title = f"Theorem 2, seed {source.seed}"
        if source.partial:
            title += ", a subset of its policies"
        if source.outside_assumptions:
            title += "\n(the run violates its assumptions)"
        bound = {source.critic: source.bound}
        return _Panel(source.config, source.model, settings, title, bound, source.reward_range)
    if not source.bounds:
        reasons = getattr(source, "outside_assumptions", ["it does not cover these critics"])
        raise InputError(f"Theorem 1 does not apply: {'; '.join(reasons)}")
    if isinstance(source, Evaluation):
        settings, bounds = source.settings, {source.settings["critic"]: source.bounds[-1]}
    else:
        bounds = source.bounds
    title = f"Theorem 1 at {settings['td_steps']:,} TD steps"
    return _Panel(number, source.model, settings, title, bounds, source.value_range)


def _draw_panel(ax: Axes, panel: _Panel, names: list[str]) -> None:
    thickness = 0.8 / len(panel.bounds)
    for index, (critic, bound) in enumerate(panel.bounds.items()):
        terms = [field.name for field in fields(bound) if field.name.startswith("eps_")]
        sizes = [getattr(bound, name) for name in (*terms, "total")]
        sizes = [0 if size < 1e-9 * panel.vacuous_total else size for size in sizes]
        bars = ax.barh(
            [row - 0.4 + (index + 0.5) * thickness for row in range(len(sizes))],
            [size if math.isfinite(size) else 0 for size in sizes],
            thickness,
            color=style.CRITIC_COLOURS[critic],
            label=critic,
        )
        labels = [f"{size:.4g}" if math.isfinite(size) else "infinite" for size in sizes]
        background = {"facecolor": "white", "linewidth": 0, "pad": 0.5}
        ax.bar_label(bars, labels, padding=3, fontsize=7, bbox=background)
    label = "a total above this guarantees nothing"
    ax.axvline(panel.vacuous_total, color="black", linewidth=0.8, linestyle="--", label=label)
    symbols = [rf"$\varepsilon_\mathrm{{{name.removeprefix('eps_')}}}$" for name in terms]
    ax.set_yticks(range(len(sizes)), [*symbols, "total"])
    ax.set(ylim=(len(sizes) - 0.5, -0.5), xlim=(0, 1.25 * ax.dataLim.x1 or 1))
    ax.locator_params(axis="x", nbins=4)
    label = selection.format_label(panel, list(dict.fromkeys(["model", *names])))
    ax.set_title(f"{style.format_title(label)}\n{panel.title}", fontsize=9)
    style.label_axes(ax, f"Size ({style.REWARD_UNITS})", "", grid="x")
