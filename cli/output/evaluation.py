"""Text output of `fastac evaluate`."""

from typing import TYPE_CHECKING

import click

from fastac.settings.analysis import EVALUATE_SETTINGS
from fastac_cli.output.formatting import format_value, print_json, print_table

if TYPE_CHECKING:
    from fastac.analysis.evaluation_results import Evaluation


def print_evaluations(result: Evaluation | list[Evaluation], as_json: bool) -> None:
    """Print the error curve of each evaluation, as a table or as JSON."""
    evaluations = result if isinstance(result, list) else [result]
    if as_json:
        contents = [evaluation.as_plain() for evaluation in evaluations]
        print_json(contents if isinstance(result, list) else contents[0])
    else:
        varying_settings = [
            key
            for key in EVALUATE_SETTINGS
            if len({evaluation.settings[key] for evaluation in evaluations}) > 1
        ]
        for index, evaluation in enumerate(evaluations):
            if index > 0:
                click.echo()
            _print_curve(evaluation, list(dict.fromkeys(["memory", "critic", *varying_settings])))


def _print_curve(evaluation: Evaluation, setting_names: list[str]) -> None:
    settings = ", ".join(
        f"{name} {format_value(evaluation.settings[name])}" for name in setting_names
    )
    click.echo(f"{evaluation.model} under {evaluation.policy_source}: {settings}")
    click.echo(f"Root mean squares over {len(evaluation.seeds)} seeds:")
    columns = {
        "steps": [f"{steps:,}" for steps in evaluation.steps],
        "error": (evaluation.errors**2).mean(axis=0) ** 0.5,
        "from its fixed point": (evaluation.fixed_point_errors**2).mean(axis=0) ** 0.5,
    }
    if evaluation.bounds:
        columns["Theorem 1"] = [bound.total for bound in evaluation.bounds]
    print_table(zip(*columns.values(), strict=True), list(columns))
    floor = evaluation.floor if evaluation.floor > 1e-12 * evaluation.value_range else 0.0
    click.echo(
        f"The fixed point's error, which is the limit of this curve, is {format_value(floor)}."
    )
    if not evaluation.bounds:
        click.echo(f"Theorem 1 does not apply: {'; '.join(evaluation.outside_assumptions)}.")
    elif vacuous := sum(bound.vacuous for bound in evaluation.bounds):
        click.echo(
            f"At {vacuous} of {len(evaluation.bounds)} step counts, the bound exceeds the range "
            f"of possible values, {format_value(evaluation.value_range)}, so it guarantees nothing."
        )
    if evaluation.alias.samples:
        click.echo(
            "eps_alias is a Monte Carlo estimate with standard error "
            f"{evaluation.alias.standard_error:.2g}."
        )
