"""Checkpoints: immutable segments in FILE.parts, each of which is written atomically.

Segments are named NUMBER-ID.KIND, where ID identifies the journal:

- `plan`: the configurations and models. There are two copies, since every segment depends on it.
- `rows`: run records, which hold the new rows, and the outcome and last state of finished runs.
- `states`: the states of that segment's unfinished runs, deleted once two newer ones exist.
"""

import logging
import secrets
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastac.errors import InputError
from fastac.storage.format_v1 import (
    FORMAT_VERSION,
    decode_run_record,
    encode_plan,
    encode_run_record,
)
from fastac.storage.locking import LockedOutput
from fastac.storage.segments import list_segments, remove_segments
from fastac.storage.serialization import CorruptDataError, read_tree, serialize_tree
from fastac.storage.sweep_state import RunKey, RunRecord, SweepState

log = logging.getLogger("fastac")
SEGMENT_BYTES = 2**22


def generate_file_id() -> str:
    """Return a random identifier for a journal, which the finished file then has too."""
    return secrets.token_hex(8)


def read_plan(parts: Path, verify: bool) -> dict[str, Any] | None:
    """Return the newest intact `plan` segment in `parts`, or None if there are no checkpoints."""
    corruption = None
    for path in reversed(list_segments(parts, ".plan")):
        try:
            plan = read_tree(path, verify)
        except CorruptDataError as error:
            corruption = error
            continue
        if plan["format_version"] > FORMAT_VERSION:
            raise InputError(f"{parts} has format version {plan['format_version']}: upgrade fastac")
        return plan
    if corruption:
        raise InputError(f"{corruption}: delete {parts} to discard its checkpoints")
    return None


def read_run_records(path: Path, verify: bool) -> list[RunRecord]:
    """Return the records of one `rows` segment, with the states that still exist."""
    try:
        records = [decode_run_record(tree) for tree in read_tree(path, verify)]
    except CorruptDataError as error:
        log.warning("%s: its iterations will be computed again", error)
        return []
    try:
        for index, run_state in read_tree(path.with_suffix(".states"), verify):
            records[index].state = run_state
    except FileNotFoundError:
        pass
    except CorruptDataError as error:
        log.warning("%s: its runs resume from an earlier checkpoint", error)
    return records


class Journal:
    """Buffers run records, and adds them to `state` once they are durably written."""

    def __init__(self, output: LockedOutput, state: SweepState, header: dict[str, Any]) -> None:
        """`header` has the journal's `id` and the id of the finished file that is its `base`."""
        self._output, self._state, self._id = output, state, header["id"]
        self._pending_records: list[RunRecord] = []
        self._pending_bytes = 0
        self._recent_checkpoints: dict[RunKey, list[tuple[RunRecord, Path]]] = {}
        numbers = (path.name.partition("-")[0] for path in list_segments(output.parts))
        self._segment_number = max(map(int, numbers), default=0)
        plan = serialize_tree({"format_version": FORMAT_VERSION, **header, **encode_plan(state)})
        plan_paths = [self._allocate_segment_path(".plan"), self._allocate_segment_path(".plan")]
        for plan_path in plan_paths:
            output.write_segment(plan_path.name, plan)
        own_segments = [
            path
            for path in list_segments(output.parts)
            if self._id in path.name and path.suffix != ".plan"
        ]
        remove_segments(output.parts, keep={*plan_paths, *own_segments})
        self._state_paths = {path for path in own_segments if path.suffix == ".states"}
        # An earlier process's states stay until every resumed run has two newer ones.
        self._inherited_paths = set(self._state_paths)
        self._resumed_runs = {
            (config.number, seed)
            for config, seed in state.list_unfinished_runs()
            if state.get_checkpoint(config, seed).state is not None
        }

    def add(self, record: RunRecord) -> None:
        """Buffer a record, and flush if the buffer has reached `SEGMENT_BYTES`."""
        self._pending_records.append(record)
        arrays = [*record.rows.values(), *(record.outcome or {}).values(), record.state]
        self._pending_bytes += sum(array.nbytes + 256 for array in arrays if array is not None)
        if self._pending_bytes >= SEGMENT_BYTES:
            self.flush()

    def flush(self) -> None:
        """Write the buffered records as one segment, and delete superseded states."""
        if not self._pending_records:
            return
        records, self._pending_records, self._pending_bytes = self._pending_records, [], 0
        path = self._allocate_segment_path(".rows")
        states_path = path.with_suffix(".states")
        trees = [
            encode_run_record(replace(record, state=None) if record.outcome is None else record)
            for record in records
        ]
        states = [
            (index, record.state) for index, record in enumerate(records) if record.outcome is None
        ]
        if states:
            self._output.write_segment(states_path.name, serialize_tree(states))
            self._state_paths.add(states_path)
        self._output.write_segment(path.name, serialize_tree(trees))
        for record in read_run_records(path, verify=False):
            self._state.add(record)
            self._discard_old_states(record, states_path)
        required_paths = {
            path for recent in self._recent_checkpoints.values() for _, path in recent
        }
        required_paths |= self._inherited_paths if self._resumed_runs else set()
        for superseded in self._state_paths - required_paths:
            superseded.unlink(missing_ok=True)
        self._state_paths &= required_paths

    def _discard_old_states(self, record: RunRecord, states_path: Path) -> None:
        """Drop all but the last two states of the record's run."""
        if record.outcome is not None:
            self._recent_checkpoints.pop(record.key, None)
            self._resumed_runs.discard(record.key)
        elif record.state is not None:
            recent = self._recent_checkpoints.setdefault(record.key, [])
            recent.append((record, states_path))
            if len(recent) > 2:
                recent.pop(0)[0].state = None
                self._resumed_runs.discard(record.key)

    def _allocate_segment_path(self, suffix: str) -> Path:
        self._segment_number += 1
        return self._output.parts / f"{self._segment_number:09}-{self._id}{suffix}"
