"""`fastac analyze`."""

from typing import Any

import click

import fastac
from fastac.settings.analysis import ANALYZE_SETTINGS, PolicyOptions, ReplayOptions
from fastac.settings.training import Settings
from fastac_cli.options import json_option, setting_options
from fastac_cli.output.analysis import (
    print_analysis,
    print_comparison,
    print_run,
    print_values,
    zero_rounding_errors,
)
from fastac_cli.output.formatting import print_json

_REDEFINED_OPTIONS = ("critic", "td_steps")


@click.command()
@click.argument("source", metavar="MODEL_OR_RESULTS")
@click.option("--values", is_flag=True, help="Also print the visitation and the Q-functions.")
@json_option
@setting_options(PolicyOptions)
@click.option(
    "--critic",
    metavar="CRITICS",
    help="Which critics to compare. Default: asymmetric, symmetric and state, and informed if "
    "--information is given.",
)
@click.option("--td-steps", metavar="K", help="Critic updates in Theorem 1. Default: 10000.")
@setting_options(Settings, *ANALYZE_SETTINGS, without=_REDEFINED_OPTIONS)
@setting_options(ReplayOptions)
def analyze(source: str, values: bool, as_json: bool, **options: Any) -> None:
    """Compute values, aliasing and the bounds' terms exactly.

    For a model: each critic's fixed point under one policy, the agent states that bias the
    symmetric critic, and Theorem 1. A comma-separated list in a setting gives a table. For results
    (FILE or FILE:CONFIG): Theorem 2, over the policies of one run of each configuration. FILE:NAME
    is a model that is stored with results.

    \b
      fastac analyze aliased-tiger
      fastac analyze aliased-tiger --policy tiger.h5:1
      fastac analyze t-maze:3 --memory window:1,window:2,history:2 --bootstrap 1,2,4
    """
    from fastac.analysis.result_types import RunAnalysis, convert_to_plain

    result = fastac.analyze(source, **options)
    if as_json:
        print_json(convert_to_plain(result, tables=values))
        return
    analyses: list[Any] = result if isinstance(result, list) else [result]
    if isinstance(analyses[0], RunAnalysis):
        for index, run in enumerate(analyses):
            if index > 0:
                click.echo()
            print_run(run)
        click.echo("\nTo analyze a run's final policy: fastac analyze MODEL --policy FILE:CONFIG")
        return
    analyses = [zero_rounding_errors(analysis) for analysis in analyses]
    if len(analyses) == 1:
        print_analysis(analyses[0])
    else:
        print_comparison(analyses)
    if values:
        for analysis in analyses:
            print_values(analysis)
