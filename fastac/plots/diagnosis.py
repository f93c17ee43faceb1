"""Each result of a diagnosis, and the losses between it and the best known return."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastac.diagnosis.result_types import CriticDiagnosis, Findings, MemoryDiagnosis
from fastac.errors import InputError, format_option
from fastac.plots import style

_LOSS_COLORS = {
    "sampling": "#56B4E9",
    "critic's bias": "#D55E00",
    "local optimum": "#E69F00",
    "memory's limit": "#B3B3B3",
}
_UNSPLIT_LABEL, _UNSPLIT_COLOR = "loss, not split", "#E4E4E4"
_MAX_HEADROOMS = 3  # distances between the trivial and the best known return
_BAR_HEIGHT, _GROUP_GAP = 0.7, 0.6


def plot_diagnosis(diagnosis: Findings, ax: Axes | None = None) -> Axes:
    """Draw each mean final return, with a bar of its losses up to the best known return.

    Args:
        diagnosis: What `fastac.diagnose_model` returned.
        ax: The Axes to draw on. By default, a new figure's.

    Returns:
        The Axes.

    Raises:
        InputError: No run of the diagnosis finished.
    """
    if not diagnosis.has_runs:
        raise InputError(f"no run of this diagnosis finished: raise {format_option('timeout')}")
    ax = style.get_or_create_axes(ax)
    ax.use_sticky_edges = False
    positions: list[float] = []
    labels, final_returns = [], []
    for group_index, memory in enumerate(diagnosis.memories):
        for name, critic in memory.critics.items():
            positions.append(len(positions) + _GROUP_GAP * group_index)
            labels.append(f"{style.escape_text(memory.memory)}, {name}")
            final_returns.append(critic.final_return)
            _draw_losses(ax, positions[-1], diagnosis.best_known_return, memory, critic)
    ax.plot(final_returns, positions, "o", color="black", markersize=5, label="mean final return")
    ax.axvline(diagnosis.best_known_return, color="black", linewidth=1, label="best known return")
    _limit_range(ax, diagnosis, positions, final_returns)
    ax.set_yticks(positions, labels)
    ax.set_ylim(positions[-1] + _BAR_HEIGHT, -_BAR_HEIGHT)

    estimated = "" if diagnosis.upper_bound is not None else "estimated "
    style.label_axes(ax, f"{estimated}return ({style.REWARD_UNITS})", "", grid="x")
    ax.set_title(f"{style.escape_text(diagnosis.model)}: what limits each result", fontsize=10)
    handles, names = ax.get_legend_handles_labels()
    ax.legend(dict(zip(names, handles, strict=True)).values(), dict.fromkeys(names), fontsize=8)
    return ax


def diagnosis_figure(diagnosis: Findings, figure: Figure | None = None) -> Figure:
    """Lay out `plot_diagnosis` with its legend, on `figure` or on a new one of pyplot's.

    Args:
        diagnosis: The result of `fastac.diagnose_model`.
        figure: An empty figure to draw on. If None, a new one is created.

    Returns:
        The figure.
    """
    row_count = sum(len(memory.critics) + _GROUP_GAP for memory in diagnosis.memories)
    figure, axes = style.create_panels(figure, 1, (7.0, 0.9 + 0.26 * row_count))
    plot_diagnosis(diagnosis, axes[0])
    style.add_shared_legend(figure, axes)
    return figure


def _limit_range(
    ax: Axes, diagnosis: Findings, positions: list[float], final_returns: list[float]
) -> None:
    """Cut off results far below the trivial return, which would hide the others, and label them."""
    best_return = diagnosis.best_known_return
    cutoff = best_return - _MAX_HEADROOMS * (best_return - diagnosis.trivial_return)
    visible_returns = [value for value in final_returns if value >= cutoff]
    if not visible_returns or len(visible_returns) == len(final_returns) or cutoff >= best_return:
        return
    span = best_return - min(*visible_returns, diagnosis.trivial_return)
    left = best_return - 1.1 * span
    ax.set_xlim(left, best_return + 0.04 * span)
    for position, value in zip(positions, final_returns, strict=True):
        if value < left:
            ax.text(left, position, f" ← {value:.4g}", va="center", fontsize=8)


def _draw_losses(
    ax: Axes, position: float, best_return: float, memory: MemoryDiagnosis, critic: CriticDiagnosis
) -> None:
    """Stack the losses leftwards from `best_return`. A negative one overlaps, and is hatched."""
    losses = [critic.sampling_loss, critic.bias_loss, critic.local_optimum_loss, memory.memory_loss]
    segments = list(zip(_LOSS_COLORS, _LOSS_COLORS.values(), losses, strict=True))
    if None in losses:
        unsplit_loss = best_return - (memory.memory_loss or 0.0) - critic.final_return
        segments = [(_UNSPLIT_LABEL, _UNSPLIT_COLOR, unsplit_loss), segments[-1]]
    right = best_return
    for label, color, loss in reversed(segments):
        if loss is None:
            continue
        appearance: dict[str, Any] = {"color": color, "label": label}
        if loss < 0:
            appearance = {"edgecolor": color, "fill": False, "hatch": "////", "linewidth": 0}
        ax.barh(position, -loss, _BAR_HEIGHT, right, **appearance)
        right -= loss
