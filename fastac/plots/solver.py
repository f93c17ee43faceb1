"""The solver's bounds on the optimal return over time."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastac.plots import style
from fastac.utils.bounds import format_interval

if TYPE_CHECKING:  # importing the solver would import numba
    from fastac.planning.solution import Solution

_LOWER_COLOR, _UPPER_COLOR = "#0072B2", "#D55E00"


def plot_solver_bounds(solution: Solution, ax: Axes | None = None) -> Axes:
    """Draw the lower and upper bound against seconds, on a logarithmic time axis.

    Args:
        solution: The result of `solve_pomdp`.
        ax: The axes to draw on. Default: those of a new figure.

    Returns:
        The axes.
    """
    ax, history = style.get_or_create_axes(ax), solution.history
    lower, upper = history.lower_bound, history.upper_bound
    for label, bounds, color in (
        ("upper bound", upper, _UPPER_COLOR),
        ("lower bound (the policy's guaranteed return)", lower, _LOWER_COLOR),
    ):
        ax.step(
            history.seconds, bounds, ".-", where="post", markevery=[-1], color=color, label=label
        )
    ax.fill_between(history.seconds, lower, upper, step="post", color=style.GRAY, alpha=0.12, lw=0)
    ax.set_xscale("log")
    ax.ticklabel_format(axis="y", useOffset=False)
    style.label_axes(ax, "seconds", "optimal return (reward units)")
    ax.legend(frameon=False, fontsize=9)
    return ax


def solver_figure(solution: Solution, figure: Figure | None = None) -> Figure:
    """Draw `plot_solver_bounds` beside the interval's width, on logarithmic axes.

    Args:
        solution: The result of `solve_pomdp`.
        figure: The figure to draw on. Default: a new one.

    Returns:
        The figure.
    """
    figure, (bounds_ax, width_ax) = style.create_panels(figure, 2)
    plot_solver_bounds(solution, bounds_ax)
    seconds, widths = (
        solution.history.seconds,
        solution.history.upper_bound - solution.history.lower_bound,
    )
    width_ax.step(seconds, widths, ".-", where="post", markevery=[-1], color="black")
    width_ax.set(xscale="log", yscale="log" if np.all(widths > 0) else "linear")
    style.label_axes(width_ax, "seconds", "upper less lower bound")
    interval = format_interval(solution.lower_bound, solution.upper_bound)
    figure.suptitle(
        f"{style.escape_text(solution.model.name)}: optimal return in {interval}", fontsize=10
    )
    style.add_shared_legend(figure, [bounds_ax])
    return figure
