"""The band that contains the optimal return, on figures of results."""

from collections.abc import Iterable, Sequence

from matplotlib.axes import Axes

from fastac.plots import style
from fastac.results.configuration import Configuration
from fastac.results.optimum import find_optimum_bounds

_COLOR = "#E69F00"


def draw_optimum(
    axes: Sequence[Axes], configurations: Iterable[Configuration], axis: str, max_growth: float
) -> None:
    """Mark the bounds on the optimum, if the configurations all have the same ones.

    Args:
        axes: Panels that share the return axis.
        configurations: What they show.
        axis: The return axis, "x" or "y".
        max_growth: The multiple of its length by which that axis may grow to include the lower
            bound. Beyond that, the bounds appear only as text.
    """
    rows = list(configurations)
    bounds = find_optimum_bounds(rows)
    if len(bounds) < len(rows) or len(intervals := set(bounds.values())) != 1:
        return
    lower, upper = interval = intervals.pop()
    start, end = getattr(axes[0], f"get_{axis}lim")()
    if lower <= end + max_growth * (end - start):
        end = max(end, lower + 0.05 * (lower - start))
        end = max(end, min(upper + 0.05 * (upper - start), end + 0.25 * (end - start)))
    if axis == "y":
        end += 0.06 * (end - start)  # room for the text
    for ax in axes:
        draw_span, draw_line = (ax.axvspan, ax.axvline) if axis == "x" else (ax.axhspan, ax.axhline)
        draw_span(lower, upper, color=_COLOR, alpha=0.2, linewidth=0, zorder=0.8)
        draw_line(lower, color=_COLOR, linewidth=1, zorder=0.9)
        getattr(ax, f"set_{axis}lim")(start, end)
        ax.annotate(
            f"optimum {interval}",
            (1, 1),
            xycoords="axes fraction",
            ha="right",
            va="top",
            fontsize=8,
            color=style.GRAY,
        )
