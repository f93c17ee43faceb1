"""Compare two outputs of `fastac bench --json`, row by row."""

import json
import math
from pathlib import Path
from typing import Any

from fastac.errors import InputError
from fastac_bench.output.markdown import (
    JsonObject,
    format_hardware,
    format_number,
    format_rate,
    format_table,
)

_IDENTITY_KEYS = ("group", "subject", "work")
_METRIC_KEYS = ("rate", "ratio", "peak_mb")


def _read_output(path: str) -> JsonObject:
    """Read a suite's output, with its rows in a dict keyed by group, subject and work."""
    try:
        output = json.loads(Path(path).read_bytes())
        rows = {
            tuple(str(row[key]) for key in _IDENTITY_KEYS): {"unit": str(row["unit"])}
            | {key: _parse_metric(row[key]) for key in _METRIC_KEYS}
            for row in output["rows"]
        }
        return {"rows": rows, "hardware": dict(output["hardware"]), "scale": float(output["scale"])}
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not an output of `fastac bench --json`: {cause}") from None


def _parse_metric(value: Any) -> float | None:
    if value is None:
        return None
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{value} is not a positive number")
    return float(value)


def compute_diff(old_path: str, new_path: str) -> JsonObject:
    """Pair the rows of two outputs.

    A row's `change` is its speedup. `ratio_change` is the change of its ratio to the baseline,
    which does not depend on the speed of the machine.

    Raises:
        InputError: A file is not a suite's output, or the files have no row in common.
    """
    old, new = _read_output(old_path), _read_output(new_path)
    if not old["rows"].keys() & new["rows"].keys():
        raise InputError(f"{old_path} and {new_path} have no row in common")
    rows, absent = [], dict.fromkeys(_METRIC_KEYS)
    for identity in new["rows"] | old["rows"]:
        before, after = old["rows"].get(identity, absent), new["rows"].get(identity, absent)
        row: JsonObject = dict(zip(_IDENTITY_KEYS, identity, strict=True), old=before, new=after)
        for key, change_key in (("rate", "change"), ("ratio", "ratio_change")):
            row[change_key] = after[key] / before[key] if before[key] and after[key] else None
        rows.append(row)
    setups = {
        name: {"hardware": output["hardware"], "scale": output["scale"]}
        for name, output in (("old", old), ("new", new))
    }
    return setups | {"rows": rows}


def format_diff(diff: JsonObject) -> str:
    """Return the output of `compute_diff` as Markdown."""
    setups = [
        f"{name}: {format_hardware(setup['hardware'])}, scale {setup['scale']:g}."
        for name, setup in (("Old", diff["old"]), ("New", diff["new"]))
    ]
    return "\n\n".join([*setups, format_table(map(_format_cells, diff["rows"]))])


def _format_cells(row: JsonObject) -> dict[str, str]:
    old, new = row["old"], row["new"]
    return {
        "Group": row["group"],
        "Model": row["subject"],
        "Work": row["work"],
        "Old": format_rate(old["rate"], old.get("unit", "")) or "absent",
        "New": format_rate(new["rate"], new.get("unit", "")) or "absent",
        "Speedup": format_number(row["change"], "×"),
        "Old ratio": format_number(old["ratio"], "×"),
        "New ratio": format_number(new["ratio"], "×"),
        "Old peak": format_number(old["peak_mb"], " MB"),
        "New peak": format_number(new["peak_mb"], " MB"),
    }
