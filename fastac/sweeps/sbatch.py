"""Slurm's client commands, and the environment variables that override a script's directives."""

import json
import logging
import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from fastac.errors import FastacError, InputError, format_option
from fastac.utils.files import write_atomically

log = logging.getLogger("fastac")

_MEMORY_VARIABLES = ("SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU")
_REQUEUE_VARIABLES = ("SBATCH_REQUEUE", "SBATCH_NO_REQUEUE")
_SPECIALIZATION_VARIABLES = ("SBATCH_CORE_SPEC", "SBATCH_THREAD_SPEC")
# From sbatch(1), "Input environment variables". Any other --an-option has SBATCH_AN_OPTION.
_IRREGULAR_VARIABLES = {
    "array": ("SBATCH_ARRAY_INX",),
    "bb": ("SBATCH_BURST_BUFFER",),
    "clusters": ("SBATCH_CLUSTERS", "SLURM_CLUSTERS"),
    "core-spec": _SPECIALIZATION_VARIABLES,
    "cpu-freq": ("SBATCH_CPU_FREQ_REQ",),
    "hint": ("SBATCH_HINT", "SLURM_HINT"),
    "mem": _MEMORY_VARIABLES,
    "mem-per-cpu": _MEMORY_VARIABLES,
    "mem-per-gpu": _MEMORY_VARIABLES,
    "no-requeue": _REQUEUE_VARIABLES,
    "requeue": _REQUEUE_VARIABLES,
    "switches": ("SBATCH_REQ_SWITCH", "SBATCH_WAIT4SWITCH"),
    "thread-spec": _SPECIALIZATION_VARIABLES,
    "time": ("SBATCH_TIMELIMIT",),
}
_SHORT_OPTIONS = {
    "A": "account", "a": "array", "C": "constraint", "e": "error", "G": "gpus", "i": "input",
    "J": "job-name", "k": "no-kill", "M": "clusters", "m": "distribution", "O": "overcommit",
    "o": "output", "p": "partition", "q": "qos", "S": "core-spec", "t": "time",
}  # fmt: skip
# These would make an array of the merge job, and block until the array has ended.
_DISRUPTIVE_VARIABLES = ("SBATCH_ARRAY_INX", "SBATCH_WAIT")
_GUARD = """\
# sbatch lets these variables override the directives above, and passes them on to the job.
for variable in {variables}; do
    if [[ -n ${{!variable+set}} ]]; then
        echo "$variable=${{!variable}} overrode a directive of this script." \\
            "Submit it again with: env -u $variable sbatch SCRIPT" >&2
        exit 78
    fi
done

"""


def split_option(option: str) -> list[str]:
    """Split an option such as "-A my lab" into sbatch's arguments.

    Raises:
        InputError: `option` is not one line that starts with a hyphen.
    """
    if not (option.startswith("-") and option.isprintable()):
        raise InputError(f"{option!r} is not an sbatch option: write one line, such as --mem=4G")
    return [option] if re.match(r"--[\w-]+=", option) else option.split(maxsplit=1)


def get_long_name(option: str) -> str:
    """Return the long name of `option` without its hyphens, or "" if it is not known."""
    if match := re.match(r"--([\w-]+)", option):
        return match[1]
    return _SHORT_OPTIONS.get(option[1:2], "")


def list_overriding_variables(options: Iterable[str]) -> list[str]:
    """List the environment variables that sbatch prefers to `options` given as directives."""
    variables = {"SBATCH_ARRAY_INX"}
    for name in filter(None, map(get_long_name, options)):
        regular = "SBATCH_" + name.upper().replace("-", "_")
        variables.update(_IRREGULAR_VARIABLES.get(name, (regular,)))
    return sorted(variable for variable in variables if variable.isascii())


def format_header(options: Sequence[str], guarded: bool) -> str:
    """Format the start of a job script. If `guarded`, it stops when a directive was overridden."""
    lines = ["#!/bin/bash"]
    for option in options:
        # sbatch reads quotes as a shell does, but takes a backslash as an escape inside them too.
        words = (word.replace("\\", "\\\\") for word in split_option(option))
        lines.append("#SBATCH " + shlex.join(words))
    guard = _GUARD.format(variables=" ".join(list_overriding_variables(options)))
    return "\n".join(lines) + "\n\n" + (guard if guarded else "")


def run_sbatch(body: str, options: Sequence[str], *arguments: str) -> str:
    """Submit the script `body` with `options`, which no environment variable overrides.

    Returns:
        The job's id, followed by ";CLUSTER" if it was sent to a named cluster.

    Raises:
        FastacError: There is no sbatch, or it refused the job.
    """
    # The command line takes precedence even over variables that this module does not know.
    option_arguments = [word for option in options for word in split_option(option)]
    try:
        completed = _run_command(
            ["sbatch", "--parsable", *option_arguments, *arguments],
            [*list_overriding_variables(options), *_DISRUPTIVE_VARIABLES],
            format_header(options, guarded=False) + body,
        )
    except FileNotFoundError:
        raise InputError(
            "sbatch was not found. Submit from a Slurm login node, or use `fastac run --shard`"
        ) from None
    if completed.returncode:
        message = completed.stderr.strip()
        if "Invalid job array specification" in message:
            message += f". {_explain_array_limit()}"
        raise FastacError(f"sbatch refused the job: {message}")
    return completed.stdout.strip()


def record_jobs(path: Path, names_by_id: dict[str, str]) -> None:
    """Store the submitted jobs for `find_queued_jobs`. Ids are as `run_sbatch` returns them."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(names_by_id), encoding="ascii")


def find_queued_jobs(path: Path) -> list[str]:
    """List the ids of the jobs recorded at `path` that have not ended.

    Raises:
        FastacError: The record is damaged, or squeue failed.
    """
    try:
        names_by_id = dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return []
    except ValueError, TypeError:
        raise InputError(f"{path} is damaged: check squeue for its jobs, then delete it") from None
    filters = [variable for variable in os.environ if variable.startswith("SQUEUE_")]
    queued_ids = []
    for qualified_id, name in names_by_id.items():
        job_id, _, cluster = qualified_id.partition(";")
        command = ["squeue", "--noheader", "--all", f"--jobs={job_id}", "--format=%j"]
        try:
            completed = _run_command(
                command + ([f"--clusters={cluster}"] if cluster else []), filters
            )
        except FileNotFoundError:
            log.warning("squeue was not found, so job %s is assumed to have ended", job_id)
            continue
        if completed.returncode and "Invalid job id" not in completed.stderr:
            raise FastacError(
                f"squeue failed for job {job_id}: {completed.stderr.strip()}. "
                f"Try again, or delete {path} if the job has ended"
            )
        if name in completed.stdout.splitlines():  # the name distinguishes a reused id
            queued_ids.append(job_id)
    return queued_ids


def _explain_array_limit() -> str:
    try:
        configuration = _run_command(["scontrol", "show", "config"]).stdout
    except FileNotFoundError:
        configuration = ""
    match = re.search(r"^MaxArraySize\s*=\s*(\d+)", configuration, re.MULTILINE)
    limit = f", which is {match[1]}" if match else ""
    return f"{format_option('shards')} must not exceed the cluster's MaxArraySize{limit}"


def _run_command(
    command: list[str], unset_variables: Sequence[str] = (), stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    environment = {name: value for name, value in os.environ.items() if name not in unset_variables}
    return subprocess.run(
        command, input=stdin, env=environment, capture_output=True, errors="surrogateescape"
    )
