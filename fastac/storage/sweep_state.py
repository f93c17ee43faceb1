"""The contents of a sweep, whether they are in memory, in checkpoints or in a finished file."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fastac.settings.training import Settings
from fastac.storage.config_record import ConfigRecord, map_previous_model_hashes

RunKey = tuple[int, int]  # a configuration's number and a seed
ArraySource = Any  # an ndarray or a LazyArray


class StoredModel:
    """A model's arrays and its baseline returns, each computed on first use."""

    def __init__(
        self,
        content_hash: str,
        arrays: Callable[[], Mapping[str, ArraySource]],
        baselines: Callable[[], dict[str, float]],
    ) -> None:
        self.content_hash, self._arrays, self._baselines = content_hash, arrays, baselines

    @cached_property
    def arrays(self) -> Mapping[str, ArraySource]:
        return self._arrays()

    @cached_property
    def baselines(self) -> dict[str, float]:
        return self._baselines()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the values, since the functions may refer to a model that cannot be pickled."""
        return StoredModel, (self.content_hash, dict(self.arrays).copy, self.baselines.copy)


@dataclass
class RunRecord:
    """A run's new rows since its previous record, and its progress."""

    config: int
    seed: int
    iteration: int = 0
    seconds: float = 0.0
    best_return: float = math.nan  # among the rows so far, which exclude the outcome's
    last_return: float = math.nan
    final_return: float = math.nan
    error: str = ""
    first_rows: dict[str, int] = field(default_factory=dict)  # where each curve's `rows` begin
    rows: dict[str, ArraySource] = field(default_factory=dict)
    outcome: dict[str, ArraySource] | None = None
    state: ArraySource | None = None  # serialized by `to_bytes`

    @property
    def key(self) -> RunKey:
        return self.config, self.seed

    @property
    def end_rows(self) -> dict[str, int]:
        """The number of rows that each curve has after this record."""
        return {name: row + len(self.rows.get(name, ())) for name, row in self.first_rows.items()}


@dataclass
class SweepState:
    """The configurations and models of a sweep, and each run's records in order."""

    provenance: dict[str, str]  # the command and the versions that computed it
    models: dict[str, StoredModel]
    configs: list[ConfigRecord]
    shard: str = ""
    run_records: dict[RunKey, list[RunRecord]] = field(default_factory=dict)
    files: list[Callable[[], AbstractContextManager[Any]]] = field(default_factory=list)
    # Attributes and summary columns of this release that the file it was read from predates.
    unstored_names: frozenset[str] = frozenset()

    @cached_property
    def current_model_hashes(self) -> dict[str, str]:
        """`map_previous_model_hashes` of a sweep whose configurations no longer change."""
        return map_previous_model_hashes(self.configs)

    def add(self, record: RunRecord) -> None:
        """Append a record, unless a lost segment has left a gap before it."""
        history = self.run_records.setdefault(record.key, [])
        ends = history[-1].end_rows if history else {}
        if all(row <= ends.get(name, 0) for name, row in record.first_rows.items()):
            history.append(record)

    def iterate_runs(self) -> Iterator[tuple[ConfigRecord, int]]:
        """Yield the configuration and the seed of each run that belongs in this file."""
        return ((config, seed) for config in self.configs for seed in config.shard_seeds)

    def get_latest_record(self, config: ConfigRecord, seed: int) -> RunRecord:
        """Return a run's last record, or an empty one if it has not started."""
        history = self.run_records.get((config.number, seed))
        return history[-1] if history else RunRecord(config.number, seed)

    def get_checkpoint(self, config: ConfigRecord, seed: int) -> RunRecord:
        """Return the last record that the run can resume from, or an empty one."""
        history = reversed(self.run_records.get((config.number, seed), []))
        return next(
            (record for record in history if record.state is not None),
            RunRecord(config.number, seed),
        )

    def is_finished(self, config: ConfigRecord, seed: int) -> bool:
        latest = self.get_latest_record(config, seed)
        return latest.outcome is not None and latest.iteration == config.iterations

    def list_unfinished_runs(self) -> list[tuple[ConfigRecord, int]]:
        return [run for run in self.iterate_runs() if not self.is_finished(*run)]

    def find_runs_ahead_of(self, other: SweepState) -> list[tuple[ConfigRecord, int]]:
        """Return the runs that have more iterations here than in `other`, or that it lacks."""
        return [
            (config, seed)
            for config, continuations in self._pair_with_continuations(other)
            for seed in config.shard_seeds
            if self.get_latest_record(config, seed).iteration
            > max(
                (other.get_latest_record(match, seed).iteration for match in continuations),
                default=0,
            )
        ]

    def find_runs_unfinished_in(self, other: SweepState) -> list[tuple[ConfigRecord, int]]:
        """Return the runs that have a final result here, but none in `other`."""
        return [
            (config, seed)
            for config, continuations in self._pair_with_continuations(other)
            for seed in config.shard_seeds
            if self.is_finished(config, seed)
            and not any(other.is_finished(continuation, seed) for continuation in continuations)
        ]

    def find_runs_unfinished_in_extension(
        self, extension: SweepState
    ) -> list[tuple[ConfigRecord, int]]:
        """Like `find_runs_unfinished_in`, for the same file: configurations match by number."""
        unfinished = {(config.number, seed) for config, seed in extension.list_unfinished_runs()}
        return [
            (config, seed)
            for config, seed in self.iterate_runs()
            if (config.number, seed) in unfinished and self.is_finished(config, seed)
        ]

    def _pair_with_continuations(
        self, other: SweepState
    ) -> Iterator[tuple[ConfigRecord, list[ConfigRecord]]]:
        """Yield each configuration with those of `other` that equal or extend it."""
        by_identity: dict[tuple[Any, ...], list[ConfigRecord]] = {}
        for config in other.configs:
            by_identity.setdefault(config.get_identity_key(without="iterations"), []).append(config)
        for config in self.configs:
            candidates = by_identity.get(config.get_identity_key(without="iterations"), [])
            yield config, [match for match in candidates if match.is_continuation_of(config)]

    @contextmanager
    def open_files(self) -> Iterator[None]:
        """Keep the HDF5 files open across many reads."""
        with ExitStack() as stack:
            for open_file in self.files:
                stack.enter_context(open_file())
            yield

    def read_rows(
        self, out: np.ndarray, config: ConfigRecord, seed: int, name: str, start: int
    ) -> None:
        """Overwrite `out` with a run's rows from `start` on, and NaN for those not computed."""
        out[...] = np.nan
        latest = self.get_latest_record(config, seed)
        outcome = latest.outcome if latest.outcome and self.is_finished(config, seed) else {}
        stop = start + len(out)
        if name not in config.curves:
            if name in outcome:
                value = outcome[name]
                out[...] = value[start:stop] if np.shape(value) else np.asarray(value)
            return
        for record in self.run_records.get(latest.key, []):
            if name in record.rows:
                first, rows = record.first_rows[name], record.rows[name]
                low, high = max(start, first), min(stop, first + len(rows))
                if low < high:
                    out[low - start : high - start] = rows[low - first : high - first]
        if name in outcome and start < stop == len(config.curves[name]):
            out[-1] = np.asarray(outcome[name]).reshape(out.shape[1:])

    def get_attributes(self, config: ConfigRecord) -> dict[str, Any]:
        """Return the model's baseline returns and the attributes of the schema.

        The baselines cover entire episodes, so with `max_episode_steps` the schema has its own.
        """
        if config.settings.get("max_episode_steps"):
            return dict(config.schema.attributes)
        return self.models[config.model_group].baselines | config.schema.attributes

    def describe_configuration(self, config: ConfigRecord) -> dict[str, Any]:
        """Return the attributes of a configuration's HDF5 group."""
        return {
            **self.get_attributes(config),
            "numerics_version": config.numerics_version,
            "model": config.model,
            "model_group": f"/models/{config.model_group}",
            **config.settings,
            **{f"{name}_hash": value for name, value in config.fingerprints.items()},
        }

    def get_progress(self, config: ConfigRecord) -> dict[str, np.ndarray]:
        """Return the summary's columns that differ between the seeds of a configuration."""
        records = [self.get_latest_record(config, seed) for seed in config.shard_seeds]
        finished = np.array([self.is_finished(config, seed) for seed in config.shard_seeds], bool)
        final = np.where(finished, [record.final_return for record in records], np.nan)
        best = np.array([record.best_return for record in records], float)
        best = np.where(finished, best, np.nan) if config.holds_out_best else np.fmax(final, best)
        return {
            "iterations_done": np.array([record.iteration for record in records], np.int64),
            "final_return": final,
            "best_return": best,
            "last_return": np.where(finished, final, [record.last_return for record in records]),
            "seconds": np.array([record.seconds for record in records], float),
            "error": np.array([record.error for record in records], object),
        }

    def build_summary(self, configs: list[ConfigRecord]) -> dict[str, np.ndarray]:
        """Return the summary's columns, with one row for each run of `configs`."""
        counts = [len(config.shard_seeds) for config in configs]
        progress = [self.get_progress(config) for config in configs]
        return {
            "config": _build_column([config.number for config in configs]).repeat(counts),
            "seed": np.array([seed for config in configs for seed in config.shard_seeds], np.int64),
            "model": _build_column([config.model for config in configs]).repeat(counts),
            **{
                name: _build_column([config.settings.get(name) for config in configs]).repeat(
                    counts
                )
                for name in Settings.get_field_names()
            },
            **{
                name: np.concatenate([columns[name] for columns in progress])
                for name in (progress[0] if progress else ())
            },
        }


def _build_column(values: list[Any]) -> np.ndarray:
    """A setting that does not apply is NaN among numbers, and otherwise the empty string."""
    if any(isinstance(value, str) for value in values) or set(values) == {None}:
        return np.array(["" if value is None else str(value) for value in values], object)
    return np.array([np.nan if value is None else value for value in values])


def find_unused_name(name: str, used_names: Iterable[str]) -> str:
    """Return `name`, or else the first of `name~2`, `name~3`, … that is not in `used_names`."""
    used_names = set(used_names)
    candidates = [name, *(f"{name}~{count + 2}" for count in range(len(used_names)))]
    return next(candidate for candidate in candidates if candidate not in used_names)


def register_model(models: dict[str, StoredModel], name: str, model: StoredModel) -> str:
    """Add a model to `models` if it is new, and return its name under /models."""
    name = name.replace("/", "_").strip(". ") or "model"
    for group, other in models.items():
        if other.content_hash == model.content_hash and name in (group, group.rpartition("~")[0]):
            return group
    group = find_unused_name(name, models)
    models[group] = model
    return group
