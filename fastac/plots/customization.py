"""Adapt a finished figure to a paper: its size, fonts and labels."""

import math
import warnings
from collections.abc import Mapping, Sequence

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator

from fastac.errors import InputError, format_option, join_truncated
from fastac.plots import style
from fastac.settings.parsers import create_number_parser, parse_value

_BASE_FONT_SIZE = 9  # of axis labels and legends; other text keeps its ratio to them
_MAX_INCHES = 100


def customize_figure(
    figure: Figure,
    *,
    size: Sequence[float] | None = None,
    font: str | None = None,
    font_size: float | None = None,
    title: str | None = None,
    x_label: str | None = None,
    y_label: str | None = None,
    rename: Mapping[str, str] | None = None,
) -> Figure:
    """Change the size, fonts and labels of a figure in place.

    New labels may contain math between dollar signs, as in matplotlib.

    Args:
        figure: The result of a `*_figure` function.
        size: The width and the height of the entire figure, in inches.
        font: A font family, such as "serif", or the name of an installed font.
        font_size: The size of axis labels and legends in points; 9 by default. Other text scales.
        title: The title of a single panel, or one above several. "" removes the panels' titles.
        x_label: The label of every x axis.
        y_label: The label of every y axis.
        rename: New names for items of legends, titles and tick labels, such as
            {"asymmetric": "Ours"}.

    Returns:
        The figure.

    Raises:
        InputError: An option is invalid, a name in `rename` does not occur, or the labels do not
            fit the size.
    """
    scale = 1.0
    if font_size is not None:
        parser = create_number_parser("a number from 2 to 72", lambda points: 2 <= points <= 72)
        scale = parse_value("font_size", font_size, parser) / _BASE_FONT_SIZE
    if size is not None:
        figure.set_size_inches(*_parse_size(size))
    _rename_items(figure, rename or {})
    _set_labels(figure, title, x_label, y_label)
    legend = figure.legends[0] if figure.legends else None
    if legend:
        legend.remove()
    _scale_fonts(figure, scale)
    if legend:  # its column count depends on the width, the labels and the font size
        labels = [text.get_text() for text in legend.get_texts()]
        style.draw_legend(
            figure, legend.legend_handles, labels, legend.get_title().get_text(), scale
        )
    if font is not None:
        _set_font(figure, font)
    _check_layout(figure)
    return figure


def _parse_size(size: Sequence[float]) -> tuple[float, float]:
    try:
        width, height = map(float, size)
    except TypeError, ValueError:
        width = height = math.nan
    if not (0 < width <= _MAX_INCHES and 0 < height <= _MAX_INCHES):
        raise InputError(
            f"{format_option('size')} must be a width and a height of at most {_MAX_INCHES} "
            f"inches, got {size!r}"
        )
    return width, height


def _rename_items(figure: Figure, new_names: Mapping[str, str]) -> None:
    """Rename the comma-separated items of labels. Matching entire items leaves others intact."""
    replacements = {style.escape_text(old, 1000).strip(): new for old, new in new_names.items()}
    found_items: dict[str, None] = {}

    def rename_line(line: str) -> str:
        prefix = "against " if line.startswith("against ") else ""
        suffix = "," if line.endswith(",") else ""
        items = line.removeprefix(prefix).removesuffix(suffix).split(", ")
        found_items.update(dict.fromkeys(item.strip() for item in items if item))
        return prefix + ", ".join(replacements.get(item.strip(), item) for item in items) + suffix

    def rename_label(text: Text) -> str:
        return "\n".join(map(rename_line, text.get_text().split("\n")))

    if not replacements:
        return
    legends = [*figure.legends, *filter(None, (ax.get_legend() for ax in figure.axes))]
    for text in [text for legend in legends for text in legend.get_texts()]:
        text.set_text(rename_label(text))
    for ax in figure.axes:
        ax.title.set_text(rename_label(ax.title))
        for axis in (ax.xaxis, ax.yaxis):
            if isinstance(axis.get_major_locator(), FixedLocator) and axis.get_ticklabels():
                axis.set_ticklabels(list(map(rename_label, axis.get_ticklabels())))
    if missing := [old for old in replacements if old not in found_items]:
        raise InputError(
            f"{format_option('rename')}: the figure has no label {missing[0]!r}, only "
            f"{join_truncated([*map(repr, found_items)], ', ')}"
        )


def _set_labels(
    figure: Figure, title: str | None, x_label: str | None, y_label: str | None
) -> None:
    panels = [ax for ax in figure.axes if ax.get_label() != "<colorbar>"]
    for ax in panels:
        if x_label is not None:
            ax.xaxis.label.set_text(x_label)
        if y_label is not None:
            ax.yaxis.label.set_text(y_label)
        if title == "" or (title and len(panels) == 1):
            ax.title.set_text(title)
    if title and len(panels) > 1:
        figure.suptitle(title, fontsize=11)


def _scale_fonts(figure: Figure, scale: float) -> None:
    # Ticks are created while drawing, so their size is set on the axis.
    tick_sizes = [
        (axis, axis.get_major_ticks(1)[0].label1.get_fontsize())
        for ax in figure.axes
        for axis in (ax.xaxis, ax.yaxis)
    ]
    for text in set(figure.findobj(Text)):
        text.set_fontsize(float(text.get_fontsize()) * scale)
    for axis, font_size in tick_sizes:
        axis.set_tick_params(which="both", labelsize=float(font_size) * scale)


def _set_font(figure: Figure, font: str) -> None:
    try:
        font_manager.findfont(font_manager.FontProperties(family=[font]), fallback_to_default=False)
    except ValueError:
        raise InputError(
            f"{format_option('font', font)} is not installed: choose serif, sans-serif, monospace "
            "or the name of an installed font"
        ) from None
    for ax in figure.axes:
        ax.tick_params(which="both", labelfontfamily=font)
    for text in figure.findobj(Text):
        text.set_fontfamily(font)
        if font.lower() != "sans-serif":
            text.set_math_fontfamily("dejavuserif" if font.lower() == "serif" else "stix")


def _check_layout(figure: Figure) -> None:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "constrained_layout not applied")
            figure.draw_without_rendering()
    except ValueError as error:
        raise InputError(f"a label contains invalid math: {error}".strip()) from None
    except UserWarning:
        width, height = figure.get_size_inches()
        raise InputError(
            f"the labels leave no room for the panels in {width:g} by {height:g} inches: increase "
            f"{format_option('size')} or reduce {format_option('font_size')}"
        ) from None
