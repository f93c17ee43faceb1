"""`fastac run`."""

import logging
import shlex
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

from fastac.errors import format_option
from fastac.settings.execution import Execution
from fastac.settings.training import Settings
from fastac_cli.options import (
    config_option,
    generate_output_name,
    json_option,
    out_option,
    setting_options,
)
from fastac_cli.output.formatting import format_duration, format_size, print_json, print_table
from fastac_cli.output.results import print_summary

if TYPE_CHECKING:
    from fastac.results.sweep import Results
    from fastac.settings.grids import SweepSpec

log = logging.getLogger("fastac")


@click.command()
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@out_option
@config_option
@click.option("--dry-run", is_flag=True, help="List the runs with their estimated costs, and stop.")
@json_option
@setting_options(Execution)
@setting_options(Settings)
def run(
    models: tuple[str, ...], config: str | None, dry_run: bool, as_json: bool, **options: Any
) -> None:
    """Train on models, and store the results.

    A MODEL is a .pomdp or POMDPX file, or a built-in that `fastac info` lists. A comma-separated
    list in a setting defines a grid. The same command resumes an interrupted sweep, and one with
    more seeds, values or iterations computes only what is new.

    \b
      fastac run aliased-tiger --critic asymmetric,symmetric --seeds 8 -o tiger.h5
    """
    from fastac.settings.grids import SweepSpec

    sweep = SweepSpec.from_source(config or {}, options | {"model": models or None})
    if dry_run:
        _print_estimates(sweep, as_json)
        return
    from fastac.sweeps.api import RunsFailedError, run_sweep
    from fastac.utils.interruption import Interrupted

    named_sweep = sweep if sweep.out else replace(sweep, out=_generate_name(sweep))
    try:
        results = run_sweep(named_sweep, progress=True)
    except RunsFailedError as error:
        print_summary(error.results, as_json)
        raise
    except Interrupted as error:
        if sweep.out:
            raise
        remedy = f"to resume, run the command with -o {named_sweep.out} and without --overwrite"
        raise Interrupted(error.number, f"{named_sweep.out} is unfinished: {remedy}.") from None
    print_summary(results, as_json)
    log.info("The results are in %s", named_sweep.out)
    _suggest_auto_memory(results)


def _suggest_auto_memory(results: Results) -> None:
    from fastac.results.optimum import find_memory_limits, find_optimum_bounds

    for configuration in find_memory_limits(results):
        source = configuration.model_source or f"{results.path}:{configuration.model}"
        command = ["fastac", "run", source, "--memory", "auto"]
        for name in ("discount", "first_observation"):
            if name in configuration.explicit_settings:
                command += format_option(name, configuration.settings[name]).split()
        log.info(
            "The memory limits %s: the best run returns %.5g, and the optimum is %s. Try: %s",
            configuration.model,
            configuration.final_return.max(),
            find_optimum_bounds([configuration])[configuration.number],
            shlex.join(command),
        )


def _generate_name(sweep: SweepSpec) -> str:
    shard = f"-shard-{sweep.execution.shard.replace('/', '-of-')}" if sweep.execution.shard else ""
    return generate_output_name(str(sweep.grids[0]["model"][0]), shard)


def _print_estimates(sweep: SweepSpec, as_json: bool) -> None:
    from fastac.results.sweep import Results
    from fastac.storage.writer import estimate_file_size
    from fastac.sweeps.api import prepare_dry_run
    from fastac.sweeps.estimation import estimate_run_seconds

    prepared = prepare_dry_run(sweep)
    run_seconds = estimate_run_seconds(prepared)
    remaining_seconds: dict[int, list[float]] = {}
    for config, seed in prepared.state.list_unfinished_runs():
        remaining_fraction = (
            prepared.estimate_remaining_seconds(config, seed)
            / prepared.trainers[config.number].estimated_seconds
        )
        remaining_seconds.setdefault(config.number, []).append(
            remaining_fraction * run_seconds[config.number]
        )
    rows: list[dict[str, Any]] = [
        {
            "config": config.number,
            "model": config.model,
            "settings": config.settings,
            "seeds": config.shard_seeds,
            "runs_left": len(remaining_seconds.get(config.number, ())),
            "run_seconds": run_seconds[config.number],
            "run_memory_bytes": prepared.trainers[config.number].memory_bytes,
            "run_file_bytes": config.run_bytes,
        }
        for config in prepared.state.configs
        if config.shard_seeds
    ]
    seconds = list(chain.from_iterable(remaining_seconds.values()))
    jobs = max(1, min(sweep.execution.thread_count, len(seconds)))
    totals: dict[str, Any] = {
        "runs_left": len(seconds),
        "jobs": jobs,
        "seconds": max([sum(seconds) / jobs, *seconds]),
        "memory_bytes": jobs * max((row["run_memory_bytes"] for row in rows), default=0),
        "file_bytes": estimate_file_size(prepared.state),
    }
    if as_json:
        print_json(totals | {"configurations": rows})
        return
    setting_names = Results(prepared.state).headline_settings
    print_table(
        (
            [
                *(row["config"], row["model"], *(row["settings"][name] for name in setting_names)),
                *(len(row["seeds"]), row["runs_left"], format_duration(row["run_seconds"])),
                *(format_size(row["run_memory_bytes"]), format_size(row["run_file_bytes"])),
            ]
            for row in rows
        ),
        ["config", "model", *setting_names, "seeds", "to do", "time/run", "memory/run", "file/run"],
    )
    click.echo(
        f"{len(seconds)} runs to do, {jobs} at a time: about {format_duration(totals['seconds'])}, "
        f"{format_size(totals['memory_bytes'])} of working memory and a file of "
        f"{format_size(totals['file_bytes'])}."
    )
