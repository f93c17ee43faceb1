"""`fastac submit`."""

import sys
from typing import Any

import click

from fastac.settings.execution import Execution
from fastac.settings.training import Settings
from fastac_cli.options import config_option, json_option, out_option, setting_options
from fastac_cli.output.formatting import print_json


@click.command()
@click.argument("models", nargs=-1, metavar="[MODEL]...")
@out_option
@config_option
@click.option("--shards", type=click.IntRange(1, 10**4), help="Array tasks. Default: up to 16.")
@click.option(
    "--cores", type=click.IntRange(1, 4096), default=1, help="Cores per task. Default: 1."
)
@click.option("--partition", help="Slurm's partition.")
@click.option("--time", help="Slurm's time limit. A task that reaches it requeues itself.")
@click.option(
    "--sbatch",
    multiple=True,
    metavar="OPTION",
    help="Any further sbatch option, as in --sbatch=--mem=4G. May be repeated.",
)
@click.option("--dry-run", is_flag=True, help="Print the job scripts, and submit nothing.")
@json_option
@setting_options(Execution, without=("shard",))
@setting_options(Settings)
def submit(
    models: tuple[str, ...],
    config: str | None,
    shards: int | None,
    cores: int,
    sbatch: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Send a sweep to Slurm, as an array and a merge job.

    Takes the same options as `fastac run`. The tasks resume after a requeue or a time limit, and
    repeating the command submits the runs that are unfinished or new.
    """
    from fastac.settings.grids import SweepSpec
    from fastac.sweeps import slurm

    named_options = [
        f"--{name}={value}" for name in ("partition", "time") if (value := options.pop(name))
    ]
    sweep = SweepSpec.from_source(config or {}, options | {"model": models or None})
    program = [sys.executable, "-P", "-m", "fastac_cli"]
    jobs = slurm.submit_sweep(
        sweep, slurm.SlurmRequest(program, shards, cores, [*named_options, *sbatch]), dry_run
    )
    if as_json:
        print_json(jobs._asdict() if jobs else {})
    elif jobs and dry_run:
        click.echo(jobs.array, nl=False)
        click.echo(f"\nAfter the array, this script merges its shards:\n\n{jobs.merge}", err=True)
    elif jobs:
        click.echo(f"Job {jobs.merge} writes {sweep.out} once job {jobs.array} has ended.")
