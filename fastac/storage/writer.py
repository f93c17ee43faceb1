"""Writes a sweep as one HDF5 file, a block at a time, so that memory use is constant."""

import json
import math
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from fastac.schema import Constant, Schedule
from fastac.settings.training import Settings
from fastac.storage import hdf5
from fastac.storage.additions import Additions
from fastac.storage.config_record import ConfigRecord
from fastac.storage.format_v1 import encode_plan, encode_run_record, get_group_name
from fastac.storage.locking import LockedOutput
from fastac.storage.sweep_state import RunRecord, SweepState

_BLOCK_SIZE = 2**17  # numbers written at a time
_SEED_METADATA = "1", "The seed of the run's random numbers"
_COLUMN_METADATA = {
    "config": ("1", "The run's group under /configs"),
    "seed": _SEED_METADATA,
    "model": ("1", "The model's name"),
    **{setting.name: ("1", setting.metadata["help"]) for setting in fields(Settings)},
    "iterations_done": ("iterations", "Iterations finished"),
    "final_return": ("reward", "Return of the final policy; NaN until the run has finished"),
    "best_return": ("reward", "Return of the best of the evaluated policies"),
    "last_return": ("reward", "Return of the policy that was evaluated last"),
    "seconds": ("s", "Time that the run took"),
    "error": ("1", "Why the run failed; empty if it did not"),
}


def estimate_file_size(state: SweepState) -> int:
    """Return an upper bound on the file's bytes, excluding the summary and the runs' states."""
    size = sum(
        hdf5.estimate_stored_size(values)
        for model in state.models.values()
        for values in model.arrays.values()
    )
    for config in state.configs:
        schema = config.schema
        size += len(config.shard_seeds) * config.run_bytes + 4096 * (len(schema.quantities) + 4)
        size += sum(
            hdf5.estimate_stored_size(constant.values) for constant in schema.constants.values()
        )
        for axis in schema.axes.values():
            size += (
                8 * len(axis) + 4096
                if isinstance(axis, Schedule)
                else hdf5.estimate_stored_size(axis)
            )
    return size


def write_results(
    output: LockedOutput,
    state: SweepState,
    file_id: str,
    gzip: bool = False,
    check_interrupt: Callable[[], None] = lambda: None,
    additions: Additions | None = None,
) -> None:
    """Replace the locked file with the sweep `state`.

    Args:
        output: The locked results file.
        state: The sweep.
        file_id: The file's identifier, which is that of its journal if it has one.
        gzip: Whether to compress the datasets of the runs.
        check_interrupt: Called between blocks. It may raise to abandon the file.
        additions: A user's objects to copy from earlier files.
    """
    additions = additions or Additions(state)
    with state.open_files():
        summary = state.build_summary(state.configs)
        records = [
            record for run in state.iterate_runs() for record in _list_stored_records(state, *run)
        ]
        size = estimate_file_size(state) + sum(map(hdf5.estimate_stored_size, summary.values()))
        size += sum(1024 + (0 if record.state is None else len(record.state)) for record in records)
        attributes = state.provenance | {"id": file_id, "shard": state.shard}
        with output.hdf5("training", size + size // 100 + additions.size, attributes) as file:
            writer = _Writer(file, state, gzip, check_interrupt, additions.parent_paths)
            writer.write_summary(summary)
            writer.write_models()
            for config in state.configs:
                writer.write_configuration(config)
            writer.write_index(records)
            additions.write(file)
            check_interrupt()


def _list_stored_records(state: SweepState, config: ConfigRecord, seed: int) -> list[RunRecord]:
    """Return a run's last record, preceded by its last checkpoint if it has failed since."""
    latest, checkpoint = (
        state.get_latest_record(config, seed),
        state.get_checkpoint(config, seed),
    )
    if latest.outcome is None and latest.state is None and checkpoint.state is not None:
        return [checkpoint, latest]
    return [latest]


class _Writer:
    def __init__(
        self,
        file: Any,
        state: SweepState,
        gzip: bool,
        check_interrupt: Callable[[], None],
        unshared_paths: set[str],
    ) -> None:
        self.unshared_paths = unshared_paths  # groups with a user's additions
        self.file, self.state, self.gzip, self.check_interrupt = file, state, gzip, check_interrupt
        self.array_paths: dict[int, str] = {}  # the dataset of each array of the plan, by its id
        self.constant_groups: dict[tuple[Any, ...], str] = {}  # by their contents

    def write_summary(self, columns: dict[str, np.ndarray]) -> None:
        group = self.file.create_group("summary")
        run = hdf5.write_dataset(
            group, "run", np.arange(len(columns["seed"])), "1", "Row of the summary"
        )
        for name, values in columns.items():
            hdf5.write_dataset(group, name, values, *_COLUMN_METADATA[name], scales=[run])

    def write_models(self) -> None:
        for name, model in self.state.models.items():
            group = self.file.create_group(f"models/{name}")
            hdf5.set_attributes(group, {"content_hash": model.content_hash} | model.baselines)
            for key, values in model.arrays.items():
                units = "reward" if key.endswith("reward") else "1"
                self._write_plan_array(
                    group, key, values, units, f"The model's {key.replace('_', ' ')}"
                )

    def write_configuration(self, config: ConfigRecord) -> None:
        group, schema = self.file.create_group(get_group_name(config)), config.schema
        hdf5.set_attributes(group, self.state.describe_configuration(config))
        seed = hdf5.write_dataset(
            group, "seed", np.array(config.shard_seeds, np.int64), *_SEED_METADATA
        )
        scales = {name: self._write_axis(group, name, axis) for name, axis in schema.axes.items()}
        constants_by_group: dict[str, dict[str, Constant]] = {}
        for path, constant in schema.constants.items():
            group_name, _, name = path.rpartition("/")
            constants_by_group.setdefault(group_name, {})[name] = constant
        for group_name, constants in constants_by_group.items():
            self._write_constants(group, group_name, constants)
        for name, quantity in schema.quantities.items():
            self._write_quantity(
                group, config, name, [seed, *(scales[axis] for axis in quantity.axes)]
            )

    def write_index(self, records: list[RunRecord]) -> None:
        """Write what fastac reads to open the file quickly and to resume its runs."""
        group = self.file.create_group("resume")
        sizes = [0 if record.state is None else len(record.state) for record in records]
        states = hdf5.create_dataset(
            group, "states", (sum(sizes),), np.uint8, "1", "The runs' last states, packed"
        )
        runs, offset = [], 0
        for record, size in zip(records, sizes, strict=True):
            self.check_interrupt()
            hdf5.write_block(states, np.asarray(record.state if size else ()), (offset,))
            stored = {"rows": record.end_rows, "outcome": record.outcome is not None}
            runs.append(
                encode_run_record(record) | stored | {"first": None, "state": [offset, size]}
            )
            offset += size

        def encode_array(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            return {"$": [self.array_paths[id(value)], np.shape(value)]}

        text = json.dumps(encode_plan(self.state) | {"runs": runs}, default=encode_array).encode()
        hdf5.write_dataset(
            group, "index", np.frombuffer(text, np.uint8), "1", "The sweep's index, as JSON"
        )

    def _write_constants(self, group: Any, group_name: str, constants: dict[str, Constant]) -> None:
        """Write a group of constants, or a hard link to an equal group that is already written."""
        key = tuple(
            (name, hdf5.hash_dataset(constant.values), constant.units, constant.description)
            for name, constant in constants.items()
        )
        is_shared = f"{group.name}/{group_name}" not in self.unshared_paths
        if is_shared and (first_path := self.constant_groups.get(key)):
            group.id.links.create_hard(group_name.encode(), self.file.id, first_path.encode())
            self.array_paths |= {
                id(constant.values): f"{first_path}/{name}" for name, constant in constants.items()
            }
            return
        subgroup = group.create_group(group_name)
        if is_shared:
            self.constant_groups[key] = subgroup.name
        for name, constant in constants.items():
            self._write_plan_array(
                subgroup, name, constant.values, constant.units, constant.description
            )

    def _write_plan_array(
        self, group: Any, name: str, values: Any, units: str, description: str
    ) -> Any:
        dataset = hdf5.write_dataset(group, name, values, units, description)
        self.array_paths[id(values)] = dataset.name
        return dataset

    def _write_axis(self, group: Any, name: str, axis: Any) -> Any:
        if not isinstance(axis, Schedule):
            return self._write_plan_array(
                group, name, axis, "1", f"Label of each {name.replace('_', ' ')}"
            )
        description = "Policy steps taken before the policy that the row describes"
        scale = hdf5.create_dataset(group, name, (len(axis),), np.int64, "iterations", description)
        for start in range(0, len(axis), _BLOCK_SIZE):
            self.check_interrupt()
            hdf5.write_block(scale, axis[start : start + _BLOCK_SIZE].astype(np.int64), (start,))
        return scale

    def _write_quantity(
        self, group: Any, config: ConfigRecord, name: str, scales: list[Any]
    ) -> None:
        quantity = config.schema.quantities[name]
        units, description = quantity.units, quantity.description
        shape = (len(config.shard_seeds), *config.get_shape(name))
        row_count, *row_shape = config.get_shape(name) or (1,)
        row_size = max(1, math.prod(row_shape))
        block_row_count = max(1, min(row_count, _BLOCK_SIZE // row_size))
        block_seed_count = max(
            1, min(len(config.shard_seeds), _BLOCK_SIZE // (block_row_count * row_size))
        )
        chunks = (
            (block_seed_count, block_row_count, *row_shape)[: len(shape)] if self.gzip else None
        )
        dataset = hdf5.create_dataset(
            group, name, shape, np.float64, units, description, scales, chunks
        )
        for seed_index in range(0, len(config.shard_seeds), block_seed_count):
            block_seeds = config.shard_seeds[seed_index : seed_index + block_seed_count]
            for start in range(0, row_count, block_row_count):
                self.check_interrupt()
                block = np.empty(
                    (len(block_seeds), min(block_row_count, row_count - start), *row_shape)
                )
                for out, seed in zip(block, block_seeds, strict=True):
                    self.state.read_rows(out, config, seed, name, start)
                hdf5.write_block(
                    dataset, block.reshape(block.shape[: len(shape)]), (seed_index, start)
                )
