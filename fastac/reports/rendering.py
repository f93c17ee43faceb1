"""Render figures and templates into a self-contained HTML file."""

import base64
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from fastac.errors import InputError

_DPI = 120


class RenderedFigure(NamedTuple):
    caption: str
    png: str = ""  # Base64-encoded
    width: int = 0  # in CSS pixels
    skip_reason: str = ""  # set if the figure was not drawn


def render_figure(caption: str, draw: Callable[..., Any], source: Any) -> RenderedFigure:
    """Draw `source` with a `*_figure` function, and encode the figure as PNG."""
    from matplotlib.figure import Figure

    try:
        figure = draw(source, Figure())
    except InputError as error:  # a figure that is too large must not fail the report
        return RenderedFigure(caption, skip_reason=str(error))
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=_DPI)
    width = int(figure.get_figwidth() * 96)
    return RenderedFigure(caption, base64.b64encode(png.getvalue()).decode(), width)


def write_page(path: Path, template: str, variables: dict[str, Any]) -> None:
    """Fill in `template` with `variables`, which are escaped, and write it to `path`."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fastac.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell"] = _format_cell
    page = environment.get_template(template).render(variables)
    path.write_text(page, encoding="utf-8", errors="replace")


def _format_cell(value: Any, tolerance: float = 0.0) -> str:
    if isinstance(value, float):
        return f"{value if abs(value) > tolerance else 0:.5g}"
    return "-" if value is None else str(value)
