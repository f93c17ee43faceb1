"""Executes runs on threads, and stores their records at checkpoints and when they finish."""

import contextvars
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fastac.algorithms.base import worker_process_count
from fastac.errors import FastacError
from fastac.schema import Arrays
from fastac.storage.config_record import ConfigRecord
from fastac.storage.journal import SEGMENT_BYTES, Journal
from fastac.storage.serialization import from_bytes, to_bytes
from fastac.storage.sweep_state import RunKey, RunRecord
from fastac.sweeps.preparation import PreparedSweep
from fastac.utils.blas import limit_blas_threads
from fastac.utils.interruption import InterruptHandler
from fastac.utils.progress import ProgressCallback

_POLL_SECONDS = 0.1
_STOP_TIMEOUT_SECONDS = 0.6  # a run that takes longer is compiling, or has a slow environment
_UNSAVED_TIMEOUT_SECONDS = 20.0  # for runs with unsaved iterations; Slurm kills a job after 30


class _Recorder:
    """Buffers a run's rows between two records."""

    def __init__(self, config: ConfigRecord, checkpoint: RunRecord) -> None:
        self._last_record, self._holds_out_best = checkpoint, config.holds_out_best
        self._end_rows = dict.fromkeys(config.curves, 0) | checkpoint.end_rows
        self._chunks: dict[str, list[np.ndarray]] = {}
        self._start_time = time.perf_counter()
        self.byte_count = 0

    def add(self, rows: Arrays) -> None:
        for name, chunk in rows.items():
            if len(chunk):
                self._chunks.setdefault(name, []).append(chunk.copy())
                self.byte_count += chunk.nbytes

    def create_record(
        self, iteration: int, state: Arrays | None, outcome: Arrays | None = None, error: str = ""
    ) -> RunRecord:
        rows = {
            name: chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
            for name, chunks in self._chunks.items()
        }
        previous, now = self._last_record, time.perf_counter()
        returns = rows.get("expected_return", np.array([previous.last_return]))
        best_return = float(np.fmax(previous.best_return, returns.max()))
        if self._holds_out_best:  # the highest of noisy estimates would be biased upwards
            best_return = np.asarray(outcome["held_out_return"]).item() if outcome else math.nan
        record = replace(
            previous,
            iteration=int(iteration),
            seconds=previous.seconds + now - self._start_time,
            best_return=best_return,
            last_return=float(returns[-1]),
            final_return=np.asarray(outcome["expected_return"]).item() if outcome else math.nan,
            error=error,
            first_rows=self._end_rows,
            rows=rows,
            outcome=outcome
            and {name: np.asarray(values, float) for name, values in outcome.items()},
            state=None if state is None else to_bytes(state),
        )
        self._last_record, self._end_rows = replace(record, rows={}, state=None), record.end_rows
        self._chunks, self._start_time, self.byte_count = {}, now, 0
        return record


class Scheduler:
    """Executes a sweep's unfinished runs. Without a journal, their records stay in memory."""

    def __init__(
        self, sweep: PreparedSweep, journal: Journal | None, interruption: InterruptHandler
    ) -> None:
        self._sweep, self._journal, self._interruption = sweep, journal, interruption
        runs = sweep.state.list_unfinished_runs()
        costs = [sweep.estimate_remaining_seconds(*run) for run in runs]
        self._total_seconds = sum(costs) or 1.0
        # Popped from the end: the slowest runs start first, so that the cores finish together.
        self._queue = [
            runs[index] for index in sorted(range(len(runs)), key=lambda index: -costs[index])
        ][::-1]
        self._lock = threading.Lock()
        self._idle = threading.Event()
        self._active_runs: set[RunKey] = set()
        self._awaited_runs: set[RunKey] = set()  # runs that the next checkpoint awaits
        self._unsaved_runs: set[RunKey] = set()  # with iterations that no record has yet
        # Each creates the checkpoint of a run whose thread is busy with its final evaluation.
        self._final_checkpoints: dict[RunKey, Callable[[], RunRecord]] = {}
        self._is_stopping = self._is_closed = False
        self._fatal_error: BaseException | None = None
        self._done_seconds, self._finished_count, self._worker_count = 0.0, 0, 0
        self.failures: list[tuple[ConfigRecord, int, Exception]] = []

    def run(
        self, thread_count: int, checkpoint_seconds: float, progress: ProgressCallback | None
    ) -> None:
        """Return once every run has finished or failed. `failures` then lists the failed ones."""
        self._worker_count = min(thread_count, len(self._queue))
        if not self._worker_count:
            return
        context = contextvars.copy_context()
        context.run(
            worker_process_count.set, thread_count // self._worker_count if thread_count > 1 else 0
        )
        for _ in range(self._worker_count):
            threading.Thread(
                target=self._process_queue, daemon=True, context=context.copy()
            ).start()
        try:
            self._monitor_workers(checkpoint_seconds, progress)
        finally:
            self._stop_workers()
        if self._fatal_error:
            raise self._fatal_error

    def _stop_workers(self) -> None:
        """Write what the runs have computed, and wait for those that have more to save."""
        self._is_stopping, deadline = True, time.monotonic() + _UNSAVED_TIMEOUT_SECONDS
        is_idle = self._idle.wait(_STOP_TIMEOUT_SECONDS)
        while True:
            with self._lock:
                self._is_closed = True  # also if writing fails
                if not self._journal or self._fatal_error:
                    return
                self._store_final_checkpoints()
                self._journal.flush()
                if is_idle or not self._unsaved_runs or time.monotonic() > deadline:
                    return
                self._is_closed = False
            is_idle = self._idle.wait(_POLL_SECONDS)

    def _monitor_workers(self, interval: float, progress: ProgressCallback | None) -> None:
        deadline, has_pending_checkpoint = time.monotonic() + interval, False
        while not self._idle.wait(min(_POLL_SECONDS, interval)) and not self._is_stopping:
            self._interruption.raise_if_interrupted()
            if progress:
                progress(self._done_seconds / self._total_seconds, self._finished_count)
            if self._journal:
                with self._lock:
                    is_overdue = time.monotonic() >= deadline
                    if has_pending_checkpoint:
                        self._store_final_checkpoints()
                    if has_pending_checkpoint and (is_overdue or not self._awaited_runs):
                        self._journal.flush()
                        has_pending_checkpoint = False
                    if is_overdue:
                        self._awaited_runs = set(self._active_runs)
                        deadline, has_pending_checkpoint = time.monotonic() + interval, True

    @limit_blas_threads()
    def _process_queue(self) -> None:
        try:
            while True:
                with self._lock:
                    if self._is_stopping or not self._queue:
                        return
                    config, seed = self._queue.pop()
                    checkpoint = self._sweep.state.get_checkpoint(config, seed)
                    self._active_runs.add(checkpoint.key)
                for record in self._execute_run(config, checkpoint):
                    with self._lock:
                        if not self._is_closed:
                            self._store_record(record)
        except BaseException as error:  # writing failed, so no run can continue
            self._fatal_error, self._is_stopping = self._fatal_error or error, True
        finally:
            with self._lock:
                self._worker_count -= 1
                if not self._worker_count:
                    self._idle.set()

    def _execute_run(self, config: ConfigRecord, checkpoint: RunRecord) -> Iterator[RunRecord]:
        """Advance a run from `checkpoint`, and yield its records."""
        trainer = self._sweep.trainers[config.number]
        recorder, iteration = _Recorder(config, checkpoint), checkpoint.iteration
        try:
            state = None if checkpoint.state is None else from_bytes(np.asarray(checkpoint.state))
            run = trainer.start_run(checkpoint.seed, state)
            while iteration < config.iterations:
                recorder.add(run.advance())
                with self._lock:
                    self._done_seconds += (
                        trainer.estimated_seconds * (run.iteration - iteration) / config.iterations
                    )
                    if run.iteration > iteration:
                        self._unsaved_runs.add(checkpoint.key)
                iteration, is_stopping = run.iteration, self._is_stopping
                is_due = (
                    is_stopping
                    or checkpoint.key in self._awaited_runs
                    or recorder.byte_count > SEGMENT_BYTES
                )
                if self._journal and is_due and iteration < config.iterations:
                    yield recorder.create_record(iteration, run.get_checkpoint())
                if is_stopping and iteration < config.iterations:
                    return
            state = run.get_checkpoint() if self._journal else None
            with self._lock:
                if checkpoint.key in self._unsaved_runs:
                    create_checkpoint = partial(recorder.create_record, iteration, state)
                    self._final_checkpoints[checkpoint.key] = create_checkpoint
            try:
                outcome = run.get_outcome()
            finally:
                with self._lock:
                    self._final_checkpoints.pop(checkpoint.key, None)
            yield recorder.create_record(iteration, state if config.extendable else None, outcome)
        except Exception as error:  # one run's failure must not stop the others
            self.failures.append((config, checkpoint.seed, error))
            is_expected = isinstance(error, FastacError)
            message = str(error) if is_expected else f"{type(error).__name__}: {error}"
            yield recorder.create_record(iteration, None, error=message)

    def _store_final_checkpoints(self) -> None:
        """Store the trained state of each run that is being evaluated. The lock must be held."""
        while self._final_checkpoints:
            self._store_record(self._final_checkpoints.popitem()[1]())

    def _store_record(self, record: RunRecord) -> None:
        """The lock must be held."""
        (self._journal or self._sweep.state).add(record)
        self._awaited_runs.discard(record.key)
        self._unsaved_runs.discard(record.key)
        if record.outcome is not None or record.error:
            self._active_runs.discard(record.key)
            self._finished_count += 1
