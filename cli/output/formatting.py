"""Formatting of tables, JSON and numbers, shared by all commands."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import click


def _convert_to_builtin(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return _convert_to_builtin(value.tolist())
    if hasattr(value, "_asdict"):
        return _convert_to_builtin(value._asdict())
    if isinstance(value, dict):
        return {key: _convert_to_builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_builtin(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    """Print `value` as JSON, with NumPy values converted and non-finite numbers as null."""
    click.echo(json.dumps(_convert_to_builtin(value), indent=2, default=str))


def format_value(value: Any) -> str:
    """Return a table cell: five significant digits for a float, and a dash for a missing value."""
    if (value := _convert_to_builtin(value)) is None:
        return "-"
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def print_table(rows: Iterable[Sequence[Any]], headers: Sequence[str] = ()) -> None:
    """Print `rows` in aligned columns."""
    from tabulate import tabulate

    cells = [[format_value(value) for value in row] for row in rows]
    style = "simple" if headers else "plain"
    click.echo(tabulate(cells, headers, tablefmt=style, disable_numparse=True))


def format_duration(seconds: float) -> str:
    """Return `seconds` in the largest unit that gives at least 2."""
    for unit, unit_seconds in [("days", 86400), ("h", 3600), ("min", 60)]:
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.1f} {unit}"
    return f"{seconds:.3g} s"


def format_size(byte_count: float) -> str:
    """Return `byte_count` in decimal units."""
    for unit, unit_bytes in [("TB", 1e12), ("GB", 1e9), ("MB", 1e6)]:
        if byte_count >= unit_bytes:
            return f"{byte_count / unit_bytes:.1f} {unit}"
    return f"{byte_count / 1e3:.1f} kB"
