"""`fastac evaluate`."""

import logging
from typing import Any

import click

import fastac
from fastac.settings.analysis import (
    EVALUATE_EXECUTION,
    EVALUATE_SETTINGS,
    CurveOptions,
    PolicyOptions,
)
from fastac.settings.execution import Execution
from fastac.settings.training import Settings
from fastac_cli.options import generate_output_name, json_option, out_option, setting_options
from fastac_cli.output.evaluation import print_evaluations

log = logging.getLogger("fastac")


@click.command()
@click.argument("model")
@out_option
@json_option
@setting_options(PolicyOptions)
@click.option(
    "--td-steps", metavar="K", help="Critic updates at the last point of the curve. Default: 1e6."
)
@setting_options(CurveOptions)
@setting_options(Execution, *EVALUATE_EXECUTION)
@setting_options(Settings, *EVALUATE_SETTINGS, without=("td_steps",))
def evaluate(model: str, out: str | None, as_json: bool, **options: Any) -> None:
    """Measure a critic's error against its TD steps.

    The policy stays fixed. Under --preset paper each step count is a separate run, shown with
    Theorem 1's bound. A comma-separated list in a setting makes a grid.

    \b
      fastac evaluate aliased-tiger --critic asymmetric,symmetric --preset paper -o td.h5
    """
    out = out or generate_output_name(model, "-td")
    evaluations = fastac.evaluate(model, out=out, progress=True, **options)
    print_evaluations(evaluations, as_json)
    log.info("The results are in %s", out)
