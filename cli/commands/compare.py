"""`fastac compare`."""

from dataclasses import asdict
from typing import Any

import click

import fastac
from fastac.errors import InputError
from fastac_cli.options import (
    against_option,
    json_option,
    reference_option,
    tuning_options,
    where_option,
)
from fastac_cli.output.formatting import print_json
from fastac_cli.selection import load_results, parse_baseline, parse_references


@click.command()
@click.argument("source", metavar="RESULTS")
@where_option
@against_option
@click.option("--reach", metavar="RETURN", help="Add the samples needed to reach this return.")
@click.option("--level", default="0.95", metavar="P", help="The confidence level. Default: 0.95.")
@tuning_options
@click.option("--aggregate", is_flag=True, help="Compare across models, on normalized returns.")
@reference_option
@click.option(
    "--format",
    "table_format",
    type=click.Choice(["text", "markdown", "latex"], case_sensitive=False),
    help="The format of the tables. Default: text.",
)
@json_option
def compare(
    source: str,
    where: tuple[str, ...],
    against: tuple[str, ...],
    reach: Any,
    level: Any,
    tune: str | None,
    selection_seeds: str | None,
    aggregate: bool,
    reference: tuple[str, ...],
    table_format: str | None,
    as_json: bool,
) -> None:
    """Compare final returns, with their intervals over seeds.

    Prints the mean and the interquartile mean (IQM), and each one's difference from a baseline.
    With too few seeds for a confidence interval, it prints the seeds' range.
    To compare across files, join them with `fastac merge` first.

    \b
      fastac compare tiger.h5 --against critic=symmetric --reach 6.5
      fastac compare sweep.h5 --tune policy_rate --aggregate --format latex
    """
    if as_json and table_format:
        raise InputError("give --format or --json, not both")
    if aggregate and reach is not None:
        raise InputError("--reach does not apply to --aggregate, since models have different units")
    if reference and not aggregate:
        raise InputError("--reference needs --aggregate")
    results, baseline = load_results(source, where, tune, selection_seeds), parse_baseline(against)
    comparison = (
        fastac.aggregate_results(results, baseline, level, parse_references(reference))
        if aggregate
        else fastac.compare(results, baseline, reach, level)
    )
    if as_json:
        content = asdict(comparison)
        if not comparison.has_confidence_interval:
            content |= dict.fromkeys(content.keys() & {"level", "adjusted_level"})
        print_json(content)
    elif table_format == "latex":
        click.echo(comparison.to_latex())
    elif table_format == "markdown":
        click.echo(comparison.to_markdown())
    else:
        click.echo(comparison)
