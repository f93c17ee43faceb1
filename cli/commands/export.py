"""`fastac export`."""

import logging

import click

import fastac
from fastac.errors import InputError
from fastac.settings.execution import Execution
from fastac_cli.options import setting_options, where_option
from fastac_cli.output.formatting import format_value

log = logging.getLogger("fastac")


@click.command()
@click.argument("results", type=click.Path(), metavar="RESULTS[:CONFIG]")
@click.option(
    "-o", "--out", required=True, type=click.Path(), help="A table's .csv or a policy's .npz file."
)
@click.option("--config", type=int, metavar="NUMBER", help="The configuration, by its number.")
@where_option
@click.option("--curves", is_flag=True, help="For a table: a row for each run and iteration.")
@click.option("--every", metavar="COUNT", help="With --curves: keep the multiples of COUNT.")
@click.option(
    "--seed", type=int, help="For a policy: the run. Default: the one with the best final policy."
)
@setting_options(Execution, "overwrite")
def export(
    results: str,
    out: str,
    config: int | None,
    where: tuple[str, ...],
    curves: bool,
    every: str | None,
    seed: int | None,
    overwrite: bool | None,
) -> None:
    """Save the summary or the curves as CSV, or one run's policy.

    A .csv file gets a row for each run. A .npz file gets a policy with its memory, for
    fastac.load_policy.
    """
    from fastac.results.rounding import zero_rounding_errors
    from fastac.results.selection import is_estimated, select_results

    is_table = out.lower().endswith(".csv")
    if not is_table and not out.lower().endswith(".npz"):
        raise InputError(
            f"cannot write {out}: use the suffix .csv for a table or .npz for a policy"
        )
    if is_table and seed is not None:
        raise InputError("--seed applies only to a policy (.npz); a table contains every seed")
    if curves and not is_table:
        raise InputError("--curves needs an output whose name ends in .csv")
    if every is not None and not curves:
        raise InputError("--every needs --curves")
    conditions = where if config is None else (*where, f"config={config}")
    selection = select_results(results, conditions)
    if is_table:
        selection.to_csv(out, curves=curves, every=every or 1, overwrite=bool(overwrite))
        log.info("Wrote %s", out)
        return
    metadata = fastac.export_policy(selection, out, seed=seed, overwrite=bool(overwrite)).about
    attributes = selection.one().attributes
    final_return = format_value(zero_rounding_errors(metadata["final_return"], attributes))
    if is_estimated(selection.one()):
        final_return += f" (standard error {metadata['final_return_error']:.2g})"
    log.info(
        "Wrote %s: configuration %d (%s), seed %d, final return %s",
        *(out, metadata["config"], metadata["model"], metadata["seed"], final_return),
    )
