"""`fastac merge`."""

from typing import Any

import click

import fastac
from fastac.errors import FastacError
from fastac.settings.execution import Execution
from fastac_cli.options import json_option, setting_options
from fastac_cli.output.results import print_summary


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(), metavar="FILE...")
@click.option("-o", "--out", required=True, type=click.Path(), help="The merged results file.")
@click.option("--partial", is_flag=True, help="Merge even if runs are missing or unfinished.")
@click.option("--update", is_flag=True, help="Replace the results file if that loses no run.")
@setting_options(Execution, "overwrite", "gzip")
@json_option
def merge(files: tuple[str, ...], out: str, as_json: bool, **flags: Any) -> None:
    """Join shards or sweeps into one file.

    The input files are not modified. Conflicting or missing runs are an error.
    """
    results = fastac.merge(files, out, **{name: bool(flag) for name, flag in flags.items()})
    print_summary(results, as_json)
    if failed_count := sum(map(bool, results.summary["error"])):
        raise FastacError(
            f"{out} is written, but {failed_count} runs had failed: see `fastac info`"
        )
