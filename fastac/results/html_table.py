"""Results as a table for notebooks."""

from html import escape
from itertools import islice

from tabulate import tabulate

from fastac.results.collection import ConfigurationList
from fastac.results.differing_defaults import DIFFERING_DEFAULTS_TITLE, tabulate_differing_defaults
from fastac.results.rounding import zero_rounding_errors
from fastac.statistics import format_intervals, summarize

_MAX_ROWS = 60


def format_html(results: ConfigurationList) -> str:
    """Return a table with a row for each configuration. All text in it is escaped."""
    names, configurations = results.headline_settings, list(islice(results, _MAX_ROWS))
    returns = [
        zero_rounding_errors(run.final_return[run.finished], run.attributes)
        for run in configurations
    ]
    summaries = [summarize(values) if values.size else None for values in returns]
    interval_header, intervals = format_intervals(summaries)
    rows = []
    for run, summary, interval in zip(configurations, summaries, intervals, strict=True):
        mean = f"{summary.value:.5g}" if summary else ""
        if summary and run.attributes["returns"] == "estimated":
            mean += ", an estimate"
        settings = [run.settings[name] for name in names]
        finished_count = run.finished.sum()
        cells = [mean, "one seed" if finished_count == 1 else interval]
        rows.append(
            [run.number, run.model, *settings, f"{finished_count} of {run.seeds.size}", *cells]
        )
    headers = ["config", "model", *names, "seeds finished", "mean final return", interval_header]
    parts = [
        f"<p>Results in {escape(str(results.path or 'memory'))}</p>",
        tabulate(rows, headers, tablefmt="html", disable_numparse=True),
    ]
    if len(results) > _MAX_ROWS:
        parts.append(f"<p>and {len(results) - _MAX_ROWS} more</p>")
    if defaults := tabulate_differing_defaults(results)[: _MAX_ROWS + 1]:
        parts.append(f"<p>{DIFFERING_DEFAULTS_TITLE}</p>")
        parts.append(tabulate(defaults, "firstrow", tablefmt="html", disable_numparse=True))
    return "".join(parts)
