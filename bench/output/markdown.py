"""Format a suite's output as Markdown."""

from collections.abc import Callable, Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any

from tabulate import tabulate

type JsonObject = dict[str, Any]


def format_table(rows: Iterable[dict[str, str]]) -> str:
    """Return a Markdown table, without the columns that are empty in every row."""
    rows = list(rows)
    headers = [header for header in rows[0] if any(row[header] for row in rows)]
    cells = [[row[header].replace("|", "\\|") for header in headers] for row in rows]
    return tabulate(cells, headers, tablefmt="github", disable_numparse=True)


def format_number(value: float | None, suffix: str = "") -> str:
    """Return three significant digits, or the rounded integer for values from 1,000."""
    if value is None:
        return ""
    return (f"{value:,.0f}" if value >= 999.5 else f"{value:.3g}") + suffix


def format_rate(rate: float | None, unit: str) -> str:
    """Return `rate` in `unit` per second, or the duration `1 / rate` if there is no unit."""
    if not rate:
        return ""
    if not unit:
        return format_number(1 / rate, " s")
    if unit == "updates":
        return format_number(rate / 1e6, " M/s")
    divisor, prefix = (1e6, "M ") if rate >= 1e6 else (1, "")
    return format_number(rate / divisor, f" {prefix}{unit}/s")


def format_hardware(hardware: dict[str, str]) -> str:
    """Return the hardware description on one line."""
    return ", ".join(f"{name} {value}" for name, value in hardware.items()).removeprefix("cpu ")


def format_suite(output: JsonObject) -> str:
    """Return the output of `run_suite` with one table for each group."""
    header = f"{format_hardware(output['hardware'])}. Best of {output['repeats']}."
    if output["scale"] != 1:
        header += f" Work scaled by {output['scale']:g}."
    sections = [header]
    for group, rows in groupby(output["rows"], itemgetter("group")):
        sections += [f"### {group.capitalize()}", format_table(map(_format_cells, rows))]
    if outcomes := [row["met"] for row in output["rows"] if row["met"] is not None]:
        sections.append(f"{sum(outcomes)} of {len(outcomes)} targets are met.")
    return "\n\n".join([*sections, *output["skipped"]])


def _format_cells(row: JsonObject) -> dict[str, str]:
    unit = row["unit"]
    target_formatters: dict[str, Callable[[float], str]] = {
        "least_ratio": lambda ratio: f"≥ {ratio:.3g}×",
        "least_rate": lambda rate: f"≥ {format_rate(rate, unit)}",
        "most_seconds": lambda seconds: f"≤ {format_number(seconds)} s",
        "most_mb": lambda size: f"≤ {format_number(size)} MB",
    }
    targets = [formatter(row[key]) for key, formatter in target_formatters.items() if row[key]]
    baseline_rate = format_rate(row["baseline_rate"], unit)
    return {
        "Model": row["subject"],
        "Work": row["work"],
        "Time": format_number(row["seconds"], " s") if row["peak_mb"] or not unit else "",
        "Peak": format_number(row["peak_mb"], " MB"),
        "Speed": format_rate(row["rate"], unit) if unit else "",
        "Baseline": f"{row['baseline']}: {baseline_rate}" if row["baseline"] else "",
        "Ratio": format_number(row["ratio"], "×"),
        "Target": ", ".join(targets),
        "Met": {True: "yes", False: "**no**", None: ""}[row["met"]],
        "Sampler": row["sampler"],
        "p": "" if row["p_value"] is None else f"{row['p_value']:.2g}",
        "Notes": "; ".join(row["notes"]),
    }
