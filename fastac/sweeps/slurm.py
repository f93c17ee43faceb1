"""Submits a sweep as a Slurm array with a dependent merge job. Its shards are in FILE.shards."""

import logging
import math
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from fastac.errors import InputError, format_option
from fastac.settings.grids import SweepSpec
from fastac.storage.journal import generate_file_id
from fastac.storage.locking import lock_output, resolve_new_results_path
from fastac.storage.reader import StoredSweep, read_stored_sweep
from fastac.storage.segments import remove_segments
from fastac.storage.sweep_state import SweepState
from fastac.storage.writer import write_results
from fastac.sweeps import sbatch
from fastac.sweeps.api import prepare_resume
from fastac.sweeps.preparation import PreparedSweep, prepare_sweep
from fastac.sweeps.sharding import assign_shards
from fastac.utils.sources import resolve_relative_path

log = logging.getLogger("fastac")
_MAX_DEFAULT_SHARDS = 16
_JOB_RECORD = "jobs.json"
_COMMON_OPTIONS = ("--requeue", "--open-mode=append")
_SHARD_NAME = re.compile(r"(\d+-of-(\d+)\.h5)(\.parts)?")
_ARRAY_SCRIPT = """\
shards={shard_directory}
mkdir -p "$shards"
{program} run --config /dev/stdin --shard "$SLURM_ARRAY_TASK_ID/{shards}" \\
    -o "$shards/$SLURM_ARRAY_TASK_ID-of-{shards}.h5" <<'END_OF_SWEEP' &
{sweep}END_OF_SWEEP
task=$!

# Slurm sends USR1 shortly before the time limit, and TERM to pre-empt, requeue or cancel.
# On either, fastac checkpoints and exits; the next start resumes.
stop() {{ kill -TERM "$task" 2>/dev/null; wait "$task"; }}
# The last task's SLURM_JOB_ID is the array's, and would requeue every task.
array_task="${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID"
trap 'stop || {{ scontrol requeue "$array_task"; exit 143; }}; exit 0' USR1
trap 'stop; exit $?' TERM
wait "$task"
"""
_MERGE_SCRIPT = """\
shards={shard_directory}
exec {program} merge "$shards"/{{0..{last}}}-of-{shards}.h5 -o {out} {flags}
"""


@dataclass(frozen=True)
class SlurmRequest:
    """The resources and options of a submission."""

    program: Sequence[str]  # the command that starts fastac on a node
    shards: int | None = None
    cores: int = 1
    options: Sequence[str] = ()  # for sbatch, such as "--mem=4G"


class SlurmJobs(NamedTuple):
    """The ids of the two jobs, or their scripts in a dry run."""

    array: str
    merge: str


class _Script(NamedTuple):
    options: list[str]
    body: str

    @property
    def job_name(self) -> str:
        option = [text for text in self.options if sbatch.get_long_name(text) == "job-name"][-1]
        return re.sub(r"^(--job-name[=\s]|-J)\s*", "", option)


def submit_sweep(
    sweep: SweepSpec, request: SlurmRequest, dry_run: bool = False
) -> SlurmJobs | None:
    """Validate a sweep and submit it.

    Returns:
        The jobs' ids, their scripts if `dry_run`, or None if the sweep is already finished.

    Raises:
        FastacError: The sweep is invalid or already queued, or sbatch rejected it.
    """
    if sweep.out is None:
        raise InputError(f"name the results file with {format_option('out')}")
    if sweep.execution.shard:
        raise InputError(
            f"submit divides the sweep itself: give {format_option('shards')}, "
            f"not {format_option('shard')}"
        )
    out = resolve_new_results_path(sweep.out)
    shard_directory = out.with_name(out.name + ".shards")
    if not dry_run:
        _check_not_queued(out, shard_directory)
    requested = prepare_sweep(sweep)
    prepared, stored = prepare_resume(requested, out, sweep.execution)
    if stored and stored.journal:
        raise InputError(
            f"{out} is running or interrupted: finish it with `fastac run`, or continue from "
            f"`fastac merge {out} --partial -o ANOTHER_FILE`"
        )
    if not prepared.state.list_unfinished_runs():
        log.info("%s is already finished: nothing to do", out)
        return None
    existing_shards = _find_existing_shards(shard_directory)
    has_unmerged_work = not sweep.execution.overwrite and any(
        _has_unmerged_work(path, stored) for path in existing_shards
    )
    default_count = min(
        _MAX_DEFAULT_SHARDS, math.ceil(len(prepared.state.list_unfinished_runs()) / request.cores)
    )
    shards = request.shards or (
        max(existing_shards.values()) if has_unmerged_work else default_count
    )
    paths = [shard_directory / f"{index}-of-{shards}.h5" for index in range(shards)]
    if has_unmerged_work:
        if set(existing_shards.values()) != {shards}:
            raise InputError(
                f"{shard_directory} holds unmerged work of {max(existing_shards.values())} shards"
            )
        for index, path in enumerate(paths):
            prepare_resume(requested, path, replace(sweep.execution, shard=f"{index}/{shards}"))
    array, merge = _build_scripts(sweep, request, shards, out, shard_directory)
    if dry_run:
        return SlurmJobs(_format_for_manual_submission(array), _format_for_manual_submission(merge))
    sbatch.run_sbatch(array.body, array.options, "--test-only")  # a rejection must change no shard
    with lock_output(out):
        # Another submission may have finished since the first check.
        _check_not_queued(out, shard_directory)
        shard_directory.mkdir(exist_ok=True)
        with ExitStack() as locks:
            for path in existing_shards:
                output = locks.enter_context(lock_output(path))
                if not has_unmerged_work:
                    path.unlink(missing_ok=True)
                    remove_segments(output.parts)
        if stored and not has_unmerged_work:
            _distribute_runs(stored.state, prepared, paths)
        names_by_id: dict[str, str] = {}

        def submit_script(script: _Script, *arguments: str) -> str:
            qualified_id = sbatch.run_sbatch(script.body, script.options, *arguments)
            names_by_id[qualified_id] = script.job_name
            sbatch.record_jobs(shard_directory / _JOB_RECORD, names_by_id)
            return qualified_id.partition(";")[0]

        array_id = submit_script(array)
        log.info(
            "Submitted job %s, an array of %d tasks; its logs go to %s",
            array_id,
            shards,
            shard_directory,
        )
        return SlurmJobs(array_id, submit_script(merge, f"--dependency=afterany:{array_id}"))


def _check_not_queued(out: Path, shard_directory: Path) -> None:
    if job_ids := sbatch.find_queued_jobs(shard_directory / _JOB_RECORD):
        raise InputError(
            f"{out} is already submitted (pending or running: job {', '.join(job_ids)}). Wait for "
            f"it, or cancel it with `scancel {' '.join(job_ids)}`"
        )


def _format_for_manual_submission(script: _Script) -> str:
    """A script cannot prevent an override from the environment, so this one stops after any."""
    for variable in sbatch.list_overriding_variables(script.options):
        if variable in os.environ:
            log.warning("Unset %s before you run sbatch: it overrides a directive", variable)
    return sbatch.format_header(script.options, guarded=True) + script.body


def _find_existing_shards(shard_directory: Path) -> dict[Path, int]:
    """Return the shards of an earlier submission, each with that submission's shard count."""
    names = (_SHARD_NAME.fullmatch(path.name) for path in shard_directory.glob("*"))
    return {shard_directory / name[1]: int(name[2]) for name in names if name}


def _has_unmerged_work(shard: Path, merged: StoredSweep | None) -> bool:
    """Whether a shard holds work that the merged file does not."""
    stored = read_stored_sweep(shard)
    return bool(stored and (merged is None or stored.state.find_runs_ahead_of(merged.state)))


def _distribute_runs(stored: SweepState, prepared: PreparedSweep, paths: list[Path]) -> None:
    """Write each shard's part of the stored runs, so that none is computed again."""
    for index, runs in enumerate(assign_shards(prepared, len(paths))):
        run_keys = {(config.number, seed) for config, seed in runs}
        configs = [
            replace(
                config,
                shard_seeds=[
                    seed for seed in config.shard_seeds if (config.number, seed) in run_keys
                ],
            )
            for config in stored.configs
        ]
        with lock_output(paths[index]) as output:
            state = replace(stored, configs=configs, shard=f"{index}/{len(paths)}")
            write_results(output, state, generate_file_id())


def _build_scripts(
    sweep: SweepSpec, request: SlurmRequest, shards: int, out: Path, shard_directory: Path
) -> tuple[_Script, _Script]:
    if "\\" in str(shard_directory):
        raise InputError(
            f"Slurm cannot write logs to {shard_directory}, whose path has a backslash"
        )
    log_directory = str(shard_directory).replace("%", "%%")
    flags = ["--overwrite" if sweep.execution.overwrite else "--update"]
    if sweep.execution.gzip:
        flags.append("--gzip")
    fields = {
        "shard_directory": shlex.quote(str(shard_directory)),
        "out": shlex.quote(str(out)),
        "program": shlex.join(request.program),
        "shards": shards,
        "last": shards - 1,
        "sweep": _format_sweep(sweep, request.cores),
        "flags": " ".join(flags),
    }
    array = [
        *_COMMON_OPTIONS,
        f"--job-name={out.stem}",
        f"--output={log_directory}/task-%a.log",
        f"--array=0-{shards - 1}",
        f"--cpus-per-task={request.cores}",
        "--signal=B:USR1@20",
        *request.options,
    ]
    merge = [
        *_COMMON_OPTIONS,
        f"--job-name={out.stem}-merge",
        f"--output={log_directory}/merge.log",
    ]
    merge += [option for option in request.options if not option.startswith(("--array", "-a"))]
    return _Script(array, _ARRAY_SCRIPT.format(**fields)), _Script(
        merge, _MERGE_SCRIPT.format(**fields)
    )


def _format_sweep(sweep: SweepSpec, cores: int) -> str:
    """Return the sweep as TOML with absolute paths, which is immune to edits of the sweep file."""
    cwd, execution = str(Path.cwd()), sweep.execution
    grids = [
        {
            name: [resolve_relative_path(name, value, cwd) for value in values]
            for name, values in grid.items()
        }
        for grid in sweep.grids
    ]
    top_level: dict[str, Any] = {"jobs": execution.jobs or cores}
    top_level |= {
        name: getattr(execution, name) for name in ("seeds", "first_seed", "checkpoint_seconds")
    }
    return tomli_w.dumps(top_level) + "".join(f"[[grid]]\n{tomli_w.dumps(grid)}" for grid in grids)
