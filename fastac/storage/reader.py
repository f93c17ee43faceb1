"""Reads a sweep from its finished file and its checkpoints, without blocking a writer."""

import json
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastac.errors import InputError
from fastac.storage import hdf5, journal
from fastac.storage.config_record import ConfigRecord
from fastac.storage.format_v1 import decode_plan, decode_run_record, get_group_name
from fastac.storage.locking import get_parts_directory
from fastac.storage.segments import list_segments
from fastac.storage.serialization import LazyArray
from fastac.storage.sweep_state import RunRecord, SweepState

log = logging.getLogger("fastac")
_MAX_ATTEMPTS = 5


class StoredSweep(NamedTuple):
    """A sweep as it was read, and where its parts are stored."""

    state: SweepState
    file_id: str | None  # of the finished file, if it is part of the sweep
    journal: dict[str, Any] | None  # the header of checkpoints that the file does not hold yet
    has_pending_extension: bool = False  # this is the file alone, without such checkpoints


class _ResultsFile:
    """One version of a results file, which is open only while it is being read."""

    def __init__(self, path: Path, file_id: str) -> None:
        self.path, self.id = path, file_id
        self._lock = threading.RLock()
        self._handle: Any = None
        self._datasets: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _ResultsFile, (self.path, self.id)

    @contextmanager
    def keep_open(self) -> Iterator[None]:
        with self._lock:
            if self._handle is not None:
                yield
                return
            with hdf5.open_file(self.path) as handle:
                if handle.attrs.get("id") != self.id:
                    raise FileNotFoundError(f"{self.path} has been replaced")
                self._handle = handle
                try:
                    yield
                finally:
                    self._handle, self._datasets = None, {}

    def read(self, name: str, index: tuple[Any, ...]) -> np.ndarray:
        with self.keep_open():
            if name not in self._datasets:
                if len(self._datasets) > 64:
                    self._datasets.clear()
                if name not in self._handle:
                    raise InputError(f"{self.path} is damaged: it has no {name}")
                self._datasets[name] = self._handle[name]
            dataset = self._datasets[name]
            if dataset.dtype.kind == "O":
                return np.asarray(dataset.asstr()[index], str)
            return np.asarray(dataset[index])


@dataclass(eq=False, slots=True)
class _DatasetSlice(LazyArray):
    """`dataset[*prefix, offset:]`, limited to `shape`."""

    file: _ResultsFile
    name: str
    shape: tuple[int, ...]
    prefix: tuple[int, ...] = ()
    offset: int = 0

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = [slice(self.offset + start, self.offset + stop)] if self.shape else []
        return self.file.read(self.name, (*self.prefix, *rows))


def _read_file(path: Path) -> StoredSweep:
    def decode_array(item: dict[str, Any]) -> Any:
        return _DatasetSlice(file, item["$"][0], tuple(item["$"][1])) if "$" in item else item

    with hdf5.open_file(path, "training") as handle:
        try:
            file = _ResultsFile(path, handle.attrs["id"])
            plan = json.loads(handle["resume/index"][()].tobytes(), object_hook=decode_array)
        except (KeyError, ValueError, OSError) as error:
            raise InputError(f"{path} is damaged: {error}") from None
    state = decode_plan(plan)
    state.files.append(file.keep_open)
    runs: dict[int, list[dict[str, Any]]] = {}
    for run in plan["runs"]:
        runs.setdefault(run["config"], []).append(run)
    for config in state.configs:
        for record in _decode_run_records(file, config, runs.get(config.number, [])):
            state.add(record)
    return StoredSweep(state, file.id, None)


def _decode_run_records(
    file: _ResultsFile, config: ConfigRecord, runs: list[dict[str, Any]]
) -> Iterator[RunRecord]:
    """Yield the records of the index, which refer to their rows in the HDF5 datasets."""
    prefixes = {seed: (index,) for index, seed in enumerate(config.shard_seeds)}
    paths = {name: f"{get_group_name(config)}/{name}" for name in config.schema.quantities}
    shapes = {name: config.get_shape(name) for name in paths}
    final_rows = {name: len(axis) - 1 for name, axis in config.curves.items() if axis.includes_end}
    for run in runs:
        prefix = prefixes[run["seed"]]
        rows = {
            name: _DatasetSlice(file, paths[name], (count, *shapes[name][1:]), prefix)
            for name, count in run["rows"].items()
        }
        outcome = {
            name: _DatasetSlice(file, paths[name], shape[1:], (*prefix, final_rows[name]))
            if name in final_rows
            else _DatasetSlice(file, paths[name], shape, prefix)
            for name, shape in shapes.items()
            if name in final_rows or name not in config.curves
        }
        offset, size = run["state"]
        run |= {
            "first": dict.fromkeys(rows, 0),
            "rows": rows,
            "outcome": outcome if run["outcome"] else None,
            "state": _DatasetSlice(file, "resume/states", (size,), (), offset) if size else None,
        }
        yield decode_run_record(run)


def _read_once(path: Path, verify: bool) -> StoredSweep | None:
    parts = get_parts_directory(path)
    plan = journal.read_plan(parts, verify)
    if plan is None:
        return _read_file(path) if path.exists() else None
    segments = list_segments(parts, f"{plan['id']}.rows")
    try:
        base = _read_file(path) if path.exists() else None
    except InputError:
        if not plan["overwrite"]:
            raise
        base = None
    if base and base.file_id == plan["id"]:
        return base  # the checkpoints have been merged into it, and are about to be deleted
    state = decode_plan(plan)
    if base and base.file_id == plan["base"]:
        state.run_records, state.files = base.state.run_records, base.state.files
    elif base and not plan["overwrite"]:
        raise InputError(f"{parts} belongs to another sweep than {path}: move one of them")
    for segment in segments:
        for record in journal.read_run_records(segment, verify):
            state.add(record)
    return StoredSweep(state, plan["base"], {key: plan[key] for key in ("id", "base", "overwrite")})


def read_stored_sweep(path: Path, verify: bool = False) -> StoredSweep | None:
    """Return the sweep stored at `path`, or None. `verify` checks every checkpoint's checksum."""
    for _ in range(_MAX_ATTEMPTS):
        try:
            return _read_once(path, verify)
        except FileNotFoundError:
            continue  # the writer has just merged or replaced the file being read
        except OSError as error:
            raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from None
    raise InputError(f"{path} kept changing while it was read: try again")


def read_finished_file(path: Path, stored: StoredSweep | None) -> StoredSweep | None:
    """Return the finished file that is part of `stored`, without later checkpoints, or None."""
    if stored is None or stored.file_id is None:
        return None
    with suppress(FileNotFoundError):
        if (finished := _read_file(path)).file_id == stored.file_id:
            return finished._replace(has_pending_extension=stored.journal is not None)
    return None


def read_usable_state(path: Path) -> SweepState:
    """Like `read_sweep_state`, but omit an unfinished extension that would hide final results."""
    stored = require_stored_sweep(path)
    finished = read_finished_file(path, stored) if stored.journal else None
    if finished is None or not finished.state.find_runs_unfinished_in_extension(stored.state):
        return stored.state
    log.warning(
        "%s has an unfinished extension to more iterations. These are the results before it; "
        "open %s for its progress",
        *(path, get_parts_directory(path)),
    )
    return finished.state


def read_sweep_state(path: Path, verify: bool = False) -> SweepState:
    """Return the state of the sweep at `path`, or raise `InputError` if there is none."""
    return require_stored_sweep(path, verify).state


def require_stored_sweep(path: Path, verify: bool = False) -> StoredSweep:
    """Like `read_stored_sweep`, but raise `InputError` if nothing is stored."""
    stored = read_stored_sweep(path, verify)
    if stored is None:
        raise InputError(f"there are no results at {path}")
    return stored
