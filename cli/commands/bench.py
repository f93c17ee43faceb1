"""`fastac bench`."""

import math
from collections.abc import Callable
from pathlib import Path

import click

from fastac.errors import FastacError
from fastac_bench.learning import DEFAULT_SEED_COUNT, EXPERIMENTS, format_study, run_study
from fastac_bench.output.diff import compute_diff, format_diff
from fastac_bench.output.markdown import JsonObject, format_suite
from fastac_bench.suites import DEFAULT_MODELS, SUITE_GROUPS, run_suite
from fastac_cli.options import json_option
from fastac_cli.output.formatting import print_json


@click.command(epilog=f"The default models are {' '.join(DEFAULT_MODELS)}.")
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@click.option(
    "--suite",
    type=click.Choice([*SUITE_GROUPS, "learning"], case_sensitive=False),
    default="default",
    help="default takes a few minutes; full times every feature and size; "
    "learning is the study of when a privileged critic helps.",
)
@click.option(
    "--only",
    default="",
    metavar="GROUP,...",
    help=f"Run only these groups: {', '.join(SUITE_GROUPS['full'])}. "
    f"For learning: {', '.join(EXPERIMENTS)}.",
)
@click.option(
    "--repeats", type=click.IntRange(1), default=2, help="Timings to take the best of. Default: 2."
)
@click.option(
    "--scale",
    type=click.FloatRange(0, 100, min_open=True),
    default=1.0,
    help="Multiplies the work. The targets apply at 1, the default.",
)
@click.option(
    "--compare",
    nargs=2,
    type=click.Path(),
    metavar="OLD NEW",
    help="Compare two outputs of --json instead of running.",
)
@click.option(
    "--seeds", type=click.IntRange(1), help=f"For learning. Default: {DEFAULT_SEED_COUNT}."
)
@click.option(
    "-o", "--out", type=Path, metavar="DIRECTORY", help="For learning's figures. Default: study."
)
@json_option
def bench(
    models: tuple[str, ...],
    suite: str,
    only: str,
    repeats: int,
    scale: float,
    compare: tuple[str, str] | None,
    seeds: int | None,
    out: Path | None,
    as_json: bool,
) -> None:
    """Time fastac against tuned C and JAX, or run the learning study.

    Prints Markdown tables, and fails if fastac and a baseline do not learn the same critic.
    """
    if math.isnan(scale):
        raise click.BadParameter("nan is not a number.", param_hint="--scale")
    if compare and (models or only or (suite, repeats, scale) != ("default", 2, 1)):
        raise click.UsageError("--compare accepts no model, and no option except --json.")
    if suite != "learning" and (seeds or out):
        raise click.UsageError("--seeds and --out require --suite learning.")
    groups = only.lower().replace(",", " ").split()
    format_output: Callable[[JsonObject], str]
    if compare:
        output, format_output = compute_diff(*compare), format_diff
    elif suite == "learning":
        output = run_study(models, groups, seeds or DEFAULT_SEED_COUNT, scale, out or Path("study"))
        format_output = format_study
    else:
        output, format_output = run_suite(suite, models, groups, repeats, scale), format_suite
    if as_json:
        print_json(output)
    else:
        click.echo(format_output(output))
    if output.get("failures"):
        raise FastacError("\n  ".join(["the benchmark failed:", *output["failures"]]))
