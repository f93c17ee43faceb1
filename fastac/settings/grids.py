"""Expands a sweep file or keywords into the points of its grids."""

import itertools
import math
import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fastac.errors import InputError, format_option, suggest_name
from fastac.settings.execution import MAX_RUNS, Execution
from fastac.settings.training import Settings
from fastac.utils.sources import (
    POLICY_SETTINGS,
    is_existing_file_reference,
    is_file_reference,
    resolve_relative_path,
)

SweepSource = str | os.PathLike[str] | Mapping[str, Any]
Grid = dict[str, list[Any]]  # the values of each axis
_AXIS_NAMES = ["model", *Settings.get_field_names()]
_SCALAR_NAMES = ["out", *Execution.get_field_names()]


@dataclass(frozen=True)
class SweepSpec:
    """What to run. In a grid, models vary slowest, then the settings in their declared order."""

    grids: list[Grid]
    execution: Execution
    out: str | os.PathLike[str] | None
    config_path: Path | None = None

    @classmethod
    def from_source(cls, source: SweepSource, overrides: Mapping[str, Any]) -> Self:
        """Read a TOML file or an equivalent dict. Overrides that are not None take precedence."""
        if isinstance(source, Mapping):
            table, base_directory, prefix = dict(source), None, ""
        else:
            path = Path(source).expanduser()
            table, base_directory = _read_toml(path), str(path.absolute().parent)
            prefix = f"{source}: "
        names = _AXIS_NAMES + _SCALAR_NAMES
        try:
            grid_tables = _list_grid_tables(table.pop("grid", {}))
            shared_axes, scalars = split_table(table, [*names, "grid"], base_directory)
            grids = [split_table(grid, _AXIS_NAMES, base_directory)[0] for grid in grid_tables]
        except InputError as error:
            raise InputError(f"{prefix}{error}") from None
        override_axes, override_scalars = split_table(overrides, names)
        grids = [shared_axes | grid | override_axes for grid in grids]
        if not all("model" in grid for grid in grids):
            raise InputError(f"{prefix}no model is given; `fastac info` lists the built-in ones")
        scalars |= override_scalars
        out = scalars.pop("out", None)
        execution = Execution.from_keywords(**scalars)
        check_run_count(sum(map(count_points, grids)) * execution.seeds)
        return cls(
            [{name: grid[name] for name in _AXIS_NAMES if name in grid} for grid in grids],
            execution,
            out,
            None if isinstance(source, Mapping) else Path(source),
        )

    def list_inputs(self) -> list[Any]:
        """Return the sweep file and the values that may name a file, for `check_not_input`."""
        return [self.config_path] + [
            value
            for grid in self.grids
            for name, values in grid.items()
            for value in values
            if name in ("model", *POLICY_SETTINGS) or is_file_reference(str(value))
        ]

    def iterate_points(self) -> Iterator[tuple[Any, Settings]]:
        """Yield the model and the settings of each point of each grid."""
        for grid in self.grids:
            yield from itertools.product(grid["model"], iterate_settings(grid))


def iterate_settings(grid: Grid) -> Iterator[Settings]:
    """Yield each combination of a grid's settings. The last declared setting varies fastest."""
    names = [name for name in Settings.get_field_names() if name in grid]
    for values in itertools.product(*(grid[name] for name in names)):
        yield Settings(**dict(zip(names, values, strict=True)))


def count_points(grid: Grid) -> int:
    """Return the number of combinations of a grid's values."""
    return math.prod(map(len, grid.values()))


def check_run_count(run_count: int) -> None:
    """Raise `InputError` if `run_count` exceeds `MAX_RUNS`."""
    if run_count > MAX_RUNS:
        raise InputError(
            f"this sweep has {run_count:,} runs, and the limit is {MAX_RUNS:,}: "
            "use fewer values or seeds"
        )


def split_table(
    table: Mapping[str, Any], names: list[str], base_directory: str | None = None
) -> tuple[Grid, dict[str, Any]]:
    """Split keywords or a TOML table into grid axes and single values, omitting each None.

    Args:
        table: Values by name. A hyphen in a name stands for an underscore.
        names: The names that are allowed.
        base_directory: The directory of the TOML file, which relative paths start from.

    Raises:
        InputError: A name is unknown or repeated, or a value is not a valid axis.
    """
    axes: Grid = {}
    scalars: dict[str, Any] = {}
    for key, value in table.items():
        name = str(key).replace("-", "_")
        if name not in names:
            if name in _SCALAR_NAMES:
                raise InputError(f"{key} applies to the whole sweep: put it above the first grid")
            raise InputError(f"unknown setting {key!r}: {suggest_name(name, names)}")
        if name in axes or name in scalars:
            raise InputError(f"{name} is given twice")
        if value is None:
            continue
        if name in _AXIS_NAMES:
            axes[name] = _parse_axis(name, value, base_directory)
        elif name != "out":
            scalars[name] = value
        elif not isinstance(value, str | os.PathLike):
            raise InputError(f"out must be a path, not {value!r}")
        elif base_directory:
            scalars[name] = Path(base_directory, Path(value).expanduser())
        else:
            scalars[name] = value
    return axes, scalars


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text, which TOML must be: {error}") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def _list_grid_tables(value: Any) -> list[Mapping[str, Any]]:
    tables = list(value) if isinstance(value, list | tuple) else [value]
    if not tables or not all(isinstance(table, Mapping) for table in tables):
        raise InputError("write each grid as a [[grid]] table")
    return tables


def _parse_axis(name: str, value: Any, base_directory: str | None) -> list[Any]:
    items = _split_values(name, value)
    if any(isinstance(item, str) and not item.strip() for item in items):
        raise InputError(f"{name} has an empty value: {value!r}")
    if base_directory:
        if any(isinstance(item, list | dict) for item in items):
            raise InputError(f"{name} must be a value or a list of values, not {value!r}")
        return [resolve_relative_path(name, item, base_directory) for item in items]
    if any(isinstance(item, list | tuple) for item in items):
        raise InputError(f"{name}: a list makes a grid, so give a table as a NumPy array")
    return items


def _split_values(name: str, value: Any) -> list[Any]:
    """Split at commas, except those of a model's parameters or of an existing file's name."""
    if isinstance(value, list | tuple | range):
        if not value:
            raise InputError(f"{name} is an empty list")
        return list(value)
    if not isinstance(value, str) or name == "model" or is_existing_file_reference(value):
        return [value]
    items = [item.strip() for item in value.split(",")]
    if any(len(item) == 3 and item.isdigit() and item[0] == "0" for item in items[1:]):
        raise InputError(
            f"{format_option(name)} {value!r}: commas separate the values of a grid, so write "
            "numbers without them, as in 10000 or 1e4"
        )
    return items
