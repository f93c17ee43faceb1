"""Formats the sweep file that reproduces stored results."""

import itertools
import math
from pathlib import Path
from typing import Any

import tomli_w

from fastac.storage.config_record import ConfigRecord
from fastac.storage.sweep_state import SweepState
from fastac.utils.sources import CUSTOM_PREFIX, resolve_relative_path


def format_sweep_toml(state: SweepState, configs: list[ConfigRecord], path: Path | None) -> str:
    """Return a sweep file for `configs`. `path` is their results file, if they have one."""
    points = [_build_point(config, path) for config in configs]
    common = {
        key: value
        for key, value in points[0].items()
        if all(point.get(key) == value for point in points)
    }
    grids = [{key: value for key, value in point.items() if key not in common} for point in points]
    seeds = [seed for config in configs for seed in config.seeds]
    top_level = common | {"seeds": max(seeds) - min(seeds) + 1, "first_seed": min(seeds)}
    notes = [f"Computed by fastac {state.provenance['fastac_version']}."]
    if len(seeds) != len(configs) * top_level["seeds"]:
        notes.append("Not every configuration was run with all of these seeds.")
    notes += [
        f"Pass {name} from Python, as before." for name in _list_python_arguments(configs, path)
    ]
    text = "".join(f"# {note}\n" for note in notes)
    if (axes := _factorize_grid(grids)) is not None:
        return text + tomli_w.dumps(top_level | axes)
    return (
        text
        + tomli_w.dumps(top_level)
        + "".join(f"\n[[grid]]\n{tomli_w.dumps(grid)}" for grid in grids)
    )


def _build_point(config: ConfigRecord, path: Path | None) -> dict[str, Any]:
    model = config.source or (f"{path}:{config.model_group}" if path else config.model)
    values = {"model": model} | config.settings
    for name in ("critic_features", "policy_features"):
        if values[name] == values["features"]:
            del values[name]
    if values.get("total_steps"):
        del values["iterations"]
    return {
        key: resolve_relative_path(key, value, config.base_directory)
        for key, value in values.items()
        if value is not None
    }


def _factorize_grid(grids: list[dict[str, Any]]) -> dict[str, list[Any]] | None:
    """Return the axes of one grid that has exactly these points in this order, or None."""
    if any(grid.keys() != grids[0].keys() for grid in grids):
        return None
    axes = {key: list(dict.fromkeys(grid[key] for grid in grids)) for key in grids[0]}
    if math.prod(map(len, axes.values())) != len(grids):
        return None
    points = [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]
    return axes if points == grids else None


def _list_python_arguments(configs: list[ConfigRecord], path: Path | None) -> list[str]:
    """Return the settings that were arrays or functions, which TOML cannot represent."""
    names = {
        name
        for config in configs
        for name in config.fingerprints.keys() & config.settings.keys()
        if config.settings[name].startswith(CUSTOM_PREFIX)
    }
    return sorted(names | {"model" for config in configs if not (config.source or path)})
