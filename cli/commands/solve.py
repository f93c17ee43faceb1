"""`fastac solve`."""

import logging
from typing import TYPE_CHECKING, Any

import click

import fastac
from fastac.settings.execution import Execution
from fastac.settings.solver import SolverOptions
from fastac.settings.training import Settings
from fastac.utils.bounds import format_bounds
from fastac_cli.options import json_option, setting_options
from fastac_cli.output.formatting import print_json, print_table

if TYPE_CHECKING:
    from fastac.planning.solution import Solution

log = logging.getLogger("fastac")


@click.command()
@click.argument("model")
@click.option("-o", "--out", type=click.Path(), metavar="FILE", help="The policy's .npz file.")
@click.option("--plot", type=click.Path(), metavar="FILE", help="Draw the bounds over time.")
@json_option
@setting_options(SolverOptions)
@setting_options(Settings, "discount", "first_observation")
@setting_options(Execution, "overwrite")
def solve(
    model: str,
    out: str | None,
    plot: str | None,
    as_json: bool,
    overwrite: bool | None,
    **options: Any,
) -> None:
    """Bound a finite model's optimal return, and find a near-optimal policy.

    The solver stops at the first limit that it reaches, or on Ctrl-C. The policy's return is at
    least the lower bound.

    \b
      fastac solve rocksample:5,5 --timeout 30 -o policy.npz
    """
    if plot is not None:
        _check_figure_path(plot, model)
    if options["timeout"] is None:
        del options["timeout"]
    solution = fastac.solve_pomdp(
        model, out=out, overwrite=bool(overwrite), progress=True, **options
    )
    _print_solution(solution, as_json)
    if out is not None:
        log.info("The policy is in %s", out)
    if plot is not None:
        from matplotlib.figure import Figure

        fastac.plots.save(fastac.plots.solver_figure(solution, Figure()), plot)
        log.info("The figure is in %s", plot)


def _check_figure_path(path: str, model: str) -> None:
    from fastac.results.output_files import resolve_derived_path
    from fastac.utils.files import check_not_input

    resolve_derived_path(path, *fastac.plots.FORMATS)
    check_not_input(path, [model])


def _print_solution(solution: Solution, as_json: bool) -> None:
    summary = {
        "model": solution.model.name,
        "lower_bound": solution.lower_bound,
        "upper_bound": solution.upper_bound,
        "width": solution.upper_bound - solution.lower_bound,
        "stop_reason": solution.stop_reason,
        "seconds": solution.seconds,
        "backups": solution.backups,
        "beliefs": solution.belief_count,
        "policy_nodes": len(solution.controller.actions),
    }
    if as_json:
        history = {name: solution.history[name] for name in solution.history.dtype.names or ()}
        print_json(summary | {"history": history})
    else:
        lower, upper = format_bounds(solution.lower_bound, solution.upper_bound, 8)
        print_table((summary | {"lower_bound": lower, "upper_bound": upper}).items())
