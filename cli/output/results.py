"""The summary table of a sweep, with one row for each configuration."""

from typing import TYPE_CHECKING, Any

import click

from fastac_cli.output.formatting import print_json, print_table

if TYPE_CHECKING:
    from fastac.results.configuration import Configuration
    from fastac.results.sweep import Results
    from fastac.statistics import Summary

_ATTRIBUTES = (
    "returns",
    "uniform_return",
    "trivial_return",
    "optimum_lower_bound",
    "optimum_upper_bound",
    "mdp_return",
)


def _summarize_final_return(configuration: Configuration) -> Summary | None:
    from fastac.results.rounding import zero_rounding_errors
    from fastac.statistics import summarize

    returns = configuration.final_return[configuration.finished]
    returns = zero_rounding_errors(returns, configuration.attributes)
    return summarize(returns) if returns.size else None


def _build_row(configuration: Configuration, summary: Summary | None) -> dict[str, Any]:
    mean, low, high = summary or (None, None, None)
    attributes = configuration.attributes
    return {
        "config": configuration.number,
        "model": configuration.model,
        "settings": configuration.settings,
        "seeds": configuration.seeds,
        "finished": int(configuration.finished.sum()),
        "mean_return": mean,
        "interval": None if low is None else [low, high],
        "interval_kind": summary.interval_kind if summary else None,
        **{name: attributes.get(name) for name in _ATTRIBUTES},
        **{
            name: getattr(configuration, name)
            for name in ("final_return", "last_return", "iterations_done", "seconds", "error")
        },
    }


def print_summary(results: Results, as_json: bool) -> None:
    """Print each configuration's final return, as a table or as JSON."""
    from fastac.results.differing_defaults import (
        DIFFERING_DEFAULTS_TITLE,
        tabulate_differing_defaults,
    )
    from fastac.results.optimum import find_optimum_bounds
    from fastac.results.rounding import get_reference_return
    from fastac.statistics import MIN_INTERVAL_SEEDS, format_intervals

    summaries = [_summarize_final_return(configuration) for configuration in results]
    rows, complete = list(map(_build_row, results, summaries, strict=True)), results.complete
    if as_json:
        content = {"file": results.path, "complete": complete, "configurations": rows}
        print_json(results.provenance | content)
        return
    optima = find_optimum_bounds(results)
    columns: dict[str, list[Any]] = {
        "config": [row["config"] for row in rows],
        "model": [row["model"] for row in rows],
        **{name: [row["settings"][name] for row in rows] for name in results.headline_settings},
        "seeds": [len(row["seeds"]) for row in rows],
    }
    if not complete:
        columns["finished"] = [row["finished"] for row in rows]
        columns["iterations done"] = [
            f"{row['iterations_done'].sum():,} of "
            f"{len(row['seeds']) * row['settings']['iterations']:,}"
            for row in rows
        ]
    interval_header, intervals = format_intervals(summaries)
    columns |= {
        "return": [row["mean_return"] for row in rows],
        interval_header: [
            "none: one seed" if row["finished"] == 1 else interval
            for row, interval in zip(rows, intervals, strict=True)
        ],
        "optimum": [str(optima.get(row["config"], "-")) for row in rows],
        "uniform": [get_reference_return(row, "uniform_return") for row in rows],
        "fully observed": [get_reference_return(row, "mdp_return") for row in rows],
    }
    print_table(zip(*columns.values(), strict=True), list(columns))
    if defaults := tabulate_differing_defaults(results):
        click.echo(f"\n{DIFFERING_DEFAULTS_TITLE}")
        print_table(defaults[1:], defaults[0])
    if any(row["interval_kind"] == "range" for row in rows):
        click.echo(f"A confidence interval needs {MIN_INTERVAL_SEEDS} seeds.")
    if estimated := [str(row["config"]) for row in rows if row["returns"] == "estimated"]:
        click.echo(f"Returns are estimated from episodes in configuration {', '.join(estimated)}.")
