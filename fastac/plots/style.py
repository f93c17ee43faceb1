"""Colors, text, panel grids and output files shared by all figures."""

import math
import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fastac.errors import InputError, format_option
from fastac.results.output_files import write_derived_file

# The Okabe-Ito palette, which is distinguishable under every kind of color blindness.
CRITIC_COLOURS = {
    "asymmetric": "#0072B2",
    "symmetric": "#D55E00",
    "state": "#009E73",
    "informed": "#CC79A7",
    "belief-weighted": "#E69F00",
    "none": "#56B4E9",  # distillation
}
# Curves of different critics often coincide, and dashes keep the lower one visible.
CRITIC_DASHES: dict[str, Any] = {
    "asymmetric": "-",
    "symmetric": "--",
    "state": ":",
    "informed": "-.",
    "belief-weighted": (0, (1, 1, 1, 3)),
    "none": (0, (6, 2)),
}
GRAY = "#666666"
REWARD_UNITS = "reward units"
MAX_PANELS = 60
FORMATS = (".png", ".pdf", ".svg")
_MAX_TITLE_LINES = 4


def escape_text(text: Any, max_length: int = 40) -> str:
    """Shorten user-supplied text to one line, and escape it so that it is not parsed as math."""
    text = " ".join(str(text).split())
    if len(text) > max_length:
        text = f"{text[: max_length // 2]}…{text[len(text) - (max_length - 1) // 2 :]}"
    text = text.replace("$", r"\$")
    # Legends omit labels that start with an underscore.
    return f" {text}" if text.startswith("_") else text


def format_title(label: str, width: int = 38) -> str:
    """Wrap a label at its commas only, so that each setting stays on one line with its value."""
    first, *items = label.split(", ")
    lines = [first]
    for item in items:
        if len(lines[-1]) + len(item) + 2 <= width:
            lines[-1] += f", {item}"
        else:
            lines[-1] += ","
            lines.append(item)
    if len(lines) > _MAX_TITLE_LINES:
        lines = [*lines[: _MAX_TITLE_LINES - 1], "…"]
    return "\n".join(escape_text(line, width + 1) for line in lines)


def create_shades(count: int) -> list[Any]:
    """Return `count` ordered colors, for lines that differ in a setting other than the critic."""
    colormap = matplotlib.colormaps["inferno"]
    return [colormap(0.05 + 0.72 * index / max(count - 1, 1)) for index in range(count)]


def get_dash_pattern(index: int) -> Any:
    """Return a distinct line style: solid, dashed, dotted, then dashes with more and more dots."""
    return ["-", "--", ":"][index] if index < 3 else (0, (5, 1.5, *(1, 1.5) * (index - 2)))


def get_or_create_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the Axes of a new pyplot figure if it is None."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def label_axes(
    ax: Axes, x_label: str, y_label: str, grid: Literal["both", "x", "y"] = "both"
) -> None:
    """Set the axis labels, and apply the shared style of ticks, spines and grid lines."""
    ax.set_xlabel(x_label, fontsize=9)
    ax.set_ylabel(y_label, fontsize=9)
    ax.tick_params(labelsize=9, which="both")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis=grid, alpha=0.25, linewidth=0.6)
    ax.set_axisbelow(True)


def create_panels(
    figure: Figure | None,
    count: int,
    size: tuple[float, float] | None = None,
    columns: int | None = None,
) -> tuple[Figure, list[Axes]]:
    """Add a grid of `count` Axes of `size` inches each to `figure`, or to a new pyplot figure."""
    if count > MAX_PANELS:
        raise InputError(
            f"this figure would have {count} panels, and the limit is {MAX_PANELS}: select fewer "
            "configurations"
        )
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    if columns is None or not 2 <= columns <= 6:
        columns = count if count <= 3 else min(math.ceil(math.sqrt(count)), 6)
    rows = math.ceil(count / columns)
    size = size or ((6.4, 3.8) if count == 1 else (3.6, 2.9))
    figure.set_layout_engine("constrained")
    figure.set_size_inches(size[0] * columns, size[1] * rows)
    grid = figure.add_gridspec(rows, columns)
    return figure, [figure.add_subplot(grid[index]) for index in range(count)]


def share_y_axis(axes: Sequence[Axes]) -> None:
    """Give all `axes` the same y limits."""
    for ax in axes[1:]:
        ax.sharey(axes[0])
    axes[0].autoscale(axis="y")


def add_shared_legend(figure: Figure, axes: Iterable[Axes], title: str = "") -> None:
    """Replace the legends of `axes` by one below all panels, and enlarge `figure` to fit it."""
    handles_by_label: dict[str, Any] = {}
    for ax in axes:
        handles, labels = ax.get_legend_handles_labels()
        handles_by_label |= dict(zip(labels, handles, strict=True))
        if legend := ax.get_legend():
            legend.remove()
    if not handles_by_label:
        return
    labels = sorted(handles_by_label, key=lambda label: _is_reference_line(handles_by_label[label]))
    row_count = draw_legend(figure, [handles_by_label[label] for label in labels], labels, title)
    figure.set_figheight(figure.get_figheight() + 0.2 * (row_count + bool(title)) + 0.1)


def draw_legend(
    figure: Figure, handles: Sequence[Any], labels: Sequence[str], title: str, scale: float = 1.0
) -> int:
    """Draw a legend below the panels, with fonts multiplied by `scale`. Return its row count."""
    column_width = scale * (0.6 + 0.066 * max(map(len, labels)))
    max_columns = max(1, int((figure.get_figwidth() - 0.2) / column_width))
    row_count = math.ceil(len(labels) / max_columns)
    figure.legend(
        handles,
        labels,
        loc="outside lower center",
        ncols=math.ceil(len(labels) / row_count),
        frameon=False,
        fontsize=9 * scale,
        columnspacing=1.4,
        title=title or None,
        title_fontsize=8 * scale,
    )
    return row_count


def _is_reference_line(handle: Any) -> bool:
    """Whether a legend handle is a reference line, which is listed after the configurations."""
    return isinstance(handle, Line2D) and handle.get_color() in (GRAY, "black")


def parse_choice(name: str, value: str, choices: Iterable[str]) -> str:
    """Return `value` of the option `name` in lower case, if it is one of `choices`."""
    if (choice := str(value).strip().lower()) not in (choices := list(choices)):
        raise InputError(f"{format_option(name, value)}: choose from {', '.join(choices)}")
    return choice


def save(figure: Figure, out: str | os.PathLike[str], dpi: float = 150) -> None:
    """Write a figure to a file. PDF files embed TrueType fonts, which journals require.

    Args:
        figure: The figure to write.
        out: A path that ends in `.png`, `.pdf` or `.svg`. An existing figure is replaced.
        dpi: The resolution of a PNG file, in dots per inch.

    Raises:
        InputError: `out` has another suffix, contains results, or cannot be written.
    """
    with write_derived_file(out, *FORMATS) as path, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(path, dpi=dpi)
