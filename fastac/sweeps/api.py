"""`train` and `sweep`: prepare, execute and store runs."""

import logging
import os
import shutil
import signal
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Unpack

from fastac.errors import FastacError, InputError, NumericalError, format_option
from fastac.results.sweep import Results, open_results
from fastac.settings.docstrings import document_options
from fastac.settings.execution import Execution
from fastac.settings.grids import SweepSource, SweepSpec
from fastac.settings.option_types import SweepOptions, TrainOptions
from fastac.settings.value_types import ModelSource
from fastac.storage.additions import Additions
from fastac.storage.config_record import ConfigRecord, describe_runs
from fastac.storage.journal import Journal, generate_file_id
from fastac.storage.locking import (
    LockedOutput,
    get_parts_directory,
    lock_output,
    resolve_new_results_path,
)
from fastac.storage.reader import StoredSweep, read_finished_file, read_stored_sweep
from fastac.storage.segments import list_segments, remove_segments
from fastac.storage.writer import estimate_file_size, write_results
from fastac.sweeps.precompilation import precompile_kernels
from fastac.sweeps.preparation import PreparedSweep, prepare_sweep
from fastac.sweeps.resume import apply_numerics_versions, merge_with_stored
from fastac.sweeps.scheduler import Scheduler
from fastac.utils.blas import limit_blas_threads
from fastac.utils.interruption import SIGNALS, InterruptHandler
from fastac.utils.progress import show_progress

log = logging.getLogger("fastac")
Failures = list[tuple[ConfigRecord, int, Exception]]


class RunsFailedError(FastacError):
    """Some runs failed. It is also a `NumericalError` or an `InputError` if the first cause is.

    Attributes:
        results: The sweep, in which all other runs are finished.
    """

    results: Results


class _NumericalRunsFailedError(RunsFailedError, NumericalError):
    pass


class _InputRunsFailedError(RunsFailedError, InputError):
    pass


@document_options(TrainOptions)
def train(
    model: ModelSource | Sequence[ModelSource],
    out: str | os.PathLike[str] | None = None,
    *,
    progress: bool = False,
    **options: Unpack[TrainOptions],
) -> Results:
    """Train one run for each combination of model, setting values and seed.

    Args:
        model: A built-in name, a path, a `Model`, a `Simulator`, a Gymnasium environment, or a
            list of these.
        out: The HDF5 output path. A sweep that it already holds is resumed or extended. If None,
            the results stay in memory.
        progress: Whether to report progress on stderr.
        **options: Settings and execution options. A list of values of a setting is a grid axis.

    Returns:
        `Results`, with one configuration for each distinct grid point.

    Raises:
        InputError: A model or an option is invalid, or `out` holds a different sweep.
        RunsFailedError: Some runs failed, for example with a `NumericalError`. Its `results`
            has the others.
    """
    return sweep({}, out, progress=progress, model=model, **options)


@document_options(SweepOptions)
def sweep(
    config: SweepSource,
    out: str | os.PathLike[str] | None = None,
    *,
    progress: bool = False,
    **overrides: Unpack[SweepOptions],
) -> Results:
    """Train the grids of a sweep file.

    Args:
        config: The path of a TOML file, or a dict with the same structure.
        out: The HDF5 output path, as in `train`. Default: that of the sweep file, if it has one.
        progress: Whether to report progress on stderr.
        **overrides: `model` and the options of `train`, which take precedence over the file.

    Returns:
        `Results`, with one configuration for each distinct grid point.

    Raises:
        InputError: The file or an option is invalid, or `out` holds a different sweep.
        RunsFailedError: Some runs failed. Its `results` has the others.
    """
    return run_sweep(SweepSpec.from_source(config, {**overrides, "out": out}), progress)


@limit_blas_threads()
def run_sweep(sweep: SweepSpec, progress: bool = False) -> Results:
    """Execute the unfinished runs of `sweep`, and return all its results."""
    execution = sweep.execution
    if sweep.out is None:
        prepared = prepare_dry_run(sweep)
        with InterruptHandler((signal.SIGINT,), "Nothing is stored.") as interruption:
            failures = _execute_runs(prepared, None, interruption, execution, progress)
            interruption.raise_if_interrupted()
        results = Results(prepared.state)
    else:
        path = resolve_new_results_path(sweep.out)
        results, failures = _run_with_checkpoints(path, prepare_sweep(sweep), execution, progress)
    if failures:
        raise _create_failure_error(results, failures) from failures[0][2]
    return results


@limit_blas_threads()
def prepare_dry_run(sweep: SweepSpec) -> PreparedSweep:
    """Validate `sweep` and merge it with its stored runs, without writing anything."""
    requested = prepare_sweep(sweep)
    if sweep.out is None:
        return merge_with_stored(requested, None, sweep.execution.shard, None)
    return prepare_resume(requested, resolve_new_results_path(sweep.out), sweep.execution)[0]


def read_resumable_sweep(path: Path, execution: Execution) -> StoredSweep | None:
    """Return the verified sweep at `path`, or None if there is none or it is to be overwritten."""
    try:
        return None if execution.overwrite else read_stored_sweep(path, verify=True)
    except InputError as error:
        raise InputError(f"{error}. Only {format_option('overwrite', True)} replaces it") from None


def prepare_resume(
    requested: PreparedSweep, path: Path, execution: Execution
) -> tuple[PreparedSweep, StoredSweep | None]:
    """Merge the `requested` configurations with the runs already stored at `path`."""
    stored = read_resumable_sweep(path, execution)
    try:
        prepared = merge_with_stored(requested, stored and stored.state, execution.shard, path)
    except InputError:
        stored = read_finished_file(path, stored) if stored and stored.journal else None
        if stored is None:
            raise
        prepared = merge_with_stored(requested, stored.state, execution.shard, path)
        if prepared.state.list_unfinished_runs():
            raise InputError(
                f"{path} has another, unfinished extension. Finish that with the command that "
                f"began it, or delete {get_parts_directory(path)} to discard it and keep the "
                "finished results"
            ) from None
    if stored:
        apply_numerics_versions(prepared.state, stored.state, path)
    if stored and not prepared.state.list_unfinished_runs():
        prepared.state.provenance = stored.state.provenance
    return prepared, stored


def _run_with_checkpoints(
    path: Path, requested: PreparedSweep, execution: Execution, progress: bool
) -> tuple[Results, Failures]:
    def get_complete_results(prepared: PreparedSweep, stored: StoredSweep | None) -> Results | None:
        if stored is None or stored.journal or prepared.state.list_unfinished_runs():
            return None
        log.info("%s is already finished: nothing to do", path)
        if stored.has_pending_extension:
            log.info("Its unfinished extension stays in %s", get_parts_directory(path))
        return Results(stored.state, path)

    # A finished sweep is not locked, so it may be in a read-only directory.
    if not get_parts_directory(path).exists():
        results = get_complete_results(*prepare_resume(requested, path, execution))
        if results is not None:
            return results, []
    # Before locking, since filelock then installs an audit hook that slows the compiler.
    precompile_kernels(requested, execution.thread_count)
    with lock_output(path) as output:
        prepared, stored = prepare_resume(requested, path, execution)
        if stored and (results := get_complete_results(prepared, stored)) is not None:
            if not stored.has_pending_extension:
                remove_segments(output.parts)
            return results, []
        if stored:
            unfinished_count = len(prepared.state.list_unfinished_runs())
            run_count = len(list(prepared.state.iterate_runs()))
            log.info("Resuming %s: %d of %d runs are unfinished", path, unfinished_count, run_count)
        collect_additions(path, stored, prepared)  # report a conflict before training
        _check_disk_space(prepared, output)
        base = stored and stored.file_id
        header = {"id": generate_file_id(), "base": base, "overwrite": execution.overwrite}
        header = stored.journal if stored and stored.journal else header
        message = (
            f"{path} is unfinished: the same command, without "
            f"{format_option('overwrite', True)}, resumes it."
        )
        journal = Journal(output, prepared.state, header)
        with InterruptHandler(SIGNALS, message) as interruption:
            failures = _execute_runs(prepared, journal, interruption, execution, progress)
            _check_final_results_kept(path, stored, prepared, failures)
            additions = collect_additions(path, stored, prepared)
            file_id = str(header["id"])
            write_results(
                output,
                prepared.state,
                file_id,
                execution.gzip,
                interruption.raise_if_interrupted,
                additions,
            )
        remove_segments(output.parts)
    if interruption.signal_number == signal.SIGINT:  # a queue's late signal needs no restart
        interruption.raise_if_interrupted(f"{path} is finished.")
    return open_results(path), failures


def _check_final_results_kept(
    path: Path, stored: StoredSweep | None, prepared: PreparedSweep, failures: Failures
) -> None:
    """Leave the file as it is if a run that it holds as finished failed while being extended."""
    finished = read_finished_file(path, stored) if failures else None
    if finished and finished.state.find_runs_unfinished_in_extension(prepared.state):
        parts = get_parts_directory(path)
        remedy = (
            f"{path} keeps its earlier results. The extension is in {parts}: merge that into "
            "another file to keep it, or delete it"
        )
        raise _create_failure_error(open_results(parts), failures, remedy) from failures[0][2]


def collect_additions(path: Path, stored: StoredSweep | None, prepared: PreparedSweep) -> Additions:
    """Find the user's objects in the file at `path`, which its next version must keep."""
    additions = Additions(prepared.state)
    if finished := read_finished_file(path, stored):
        numbers = {config.number: config.number for config in finished.state.configs}
        additions.collect(path, finished.state, numbers)
    return additions


def _execute_runs(
    prepared: PreparedSweep,
    journal: Journal | None,
    interruption: InterruptHandler,
    execution: Execution,
    progress: bool,
) -> Failures:
    scheduler = Scheduler(prepared, journal, interruption)
    with (
        show_progress(len(prepared.state.list_unfinished_runs()))
        if progress
        else nullcontext() as callback
    ):
        scheduler.run(execution.thread_count, execution.checkpoint_seconds, callback)
    return sorted(scheduler.failures, key=lambda failure: (failure[0].number, failure[1]))


def _check_disk_space(prepared: PreparedSweep, output: LockedOutput) -> None:
    """Warn if the checkpoints and the finished file, which briefly coexist, may not fit."""
    row_bytes = sum(config.run_bytes for config, _ in prepared.state.list_unfinished_runs())
    required_bytes = estimate_file_size(prepared.state) + row_bytes
    available_bytes = shutil.disk_usage(output.parts).free + sum(
        path.stat().st_size for path in list_segments(output.parts)
    )
    if required_bytes > available_bytes:
        log.warning(
            "This sweep needs about %.0f MB, but %s has only %.0f MB available",
            *(required_bytes / 1e6, output.path.parent, available_bytes / 1e6),
        )


def _create_failure_error(
    results: Results, failures: Failures, remedy: str = ""
) -> RunsFailedError:
    runs_by_message: dict[str, list[tuple[ConfigRecord, int]]] = {}
    for config, seed, cause in failures:
        text = str(cause) if isinstance(cause, FastacError) else repr(cause)
        runs_by_message.setdefault(text, []).append((config, seed))
    lines = [f"{describe_runs(runs)}: {text}" for text, runs in list(runs_by_message.items())[:10]]
    if remedy:
        lines.append(remedy)
    error_type = RunsFailedError
    if isinstance(failures[0][2], NumericalError):
        error_type = _NumericalRunsFailedError
    elif isinstance(failures[0][2], InputError):
        error_type = _InputRunsFailedError
    run_count = sum(len(configuration.seeds) for configuration in results)
    error = error_type("\n  ".join([f"{len(failures)} of {run_count} runs failed:", *lines]))
    error.results = results
    return error
