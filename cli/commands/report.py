"""`fastac report`."""

import logging
from pathlib import Path
from typing import Any

import click

import fastac
from fastac.errors import InputError
from fastac_cli.options import tuning_options, where_option
from fastac_cli.selection import load_evaluations, load_results

log = logging.getLogger("fastac")


@click.command()
@click.argument("source", metavar="RESULTS")
@click.option(
    "-o",
    "--out",
    type=click.Path(),
    help="The .html file. Default: RESULTS.html, in the current directory.",
)
@where_option
@click.option("--reach", metavar="RETURN", help="Add the samples needed to reach this return.")
@tuning_options
def report(
    source: str,
    out: str | None,
    where: tuple[str, ...],
    reach: Any,
    tune: str | None,
    selection_seeds: str | None,
) -> None:
    """Write one HTML page with the tables and figures of a file from run or evaluate."""
    from fastac.storage.source_kind import detect_source_kind
    from fastac.utils.sources import split_config_suffix

    path = split_config_suffix(source)[0]
    if detect_source_kind(path) == "evaluation":
        if tune or selection_seeds:
            raise InputError(f"--tune needs the file of fastac run, but {path} is an evaluation")
        out = out or f"{Path(path).stem}.html"
        fastac.report(load_evaluations(source, where), out, reach=reach)
    else:
        results = load_results(source, where, tune, selection_seeds)
        out = out or f"{Path(results.path or source).stem}.html"
        fastac.report(results, out, reach=reach)
    log.info("Wrote %s", out)
