"""A sweep that grows in rounds: each round adds configurations or seeds, until a deadline."""

import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastac.agents.memory import is_auto_memory, set_auto_memory
from fastac.algorithms.base import Trainer
from fastac.algorithms.nac.finite import FiniteTrainer
from fastac.algorithms.nac.simulator import SimulatorTrainer
from fastac.diagnosis.clock import Deadline
from fastac.diagnosis.variants import DISTILLATION, Variant, shorten_runs
from fastac.errors import InputError, NumericalError, format_option
from fastac.models.gym.model import GymnasiumModel
from fastac.results.configuration import Configuration
from fastac.results.sweep import Results, open_results
from fastac.settings.execution import Execution
from fastac.settings.grids import SweepSpec
from fastac.settings.methods import list_unused_settings
from fastac.settings.training import Settings
from fastac.storage.config_record import ConfigRecord
from fastac.storage.journal import Journal, generate_file_id
from fastac.storage.locking import LockedOutput, lock_output
from fastac.storage.provenance import collect_provenance
from fastac.storage.reader import StoredSweep
from fastac.storage.segments import remove_segments
from fastac.storage.sweep_state import SweepState
from fastac.storage.writer import write_results
from fastac.sweeps.api import collect_additions, prepare_resume, read_resumable_sweep
from fastac.sweeps.estimation import estimate_run_seconds
from fastac.sweeps.preparation import PreparedSweep, prepare_sweep
from fastac.sweeps.scheduler import Scheduler
from fastac.sweeps.stored_memories import read_auto_memories
from fastac.utils.interruption import SIGNALS, Interrupted, InterruptHandler

type SeedCounts = Mapping[Variant, int]

# Measured time over the trainer's estimate, until a run of that kind has been timed.
_INITIAL_SLOWDOWN = {"sampled": 1.7, "limit": 0.5}


class _DeadlineHandler(InterruptHandler):
    """Stops the scheduler at a deadline, as well as on a signal."""

    def __init__(self, deadline: Deadline, path: Path | None) -> None:
        if path is None:
            super().__init__((signal.SIGINT,), "Nothing is stored.")
        else:
            super().__init__(SIGNALS, _describe_resuming(path))
        self._deadline = deadline

    def raise_if_interrupted(self, message: str | None = None) -> None:
        super().raise_if_interrupted(message)
        self._deadline.raise_if_expired()


class Experiment:
    """The runs of one diagnosis. Use `open_experiment` to create it.

    Attributes:
        limit_errors: For each infinite-sample run that failed, the message.
    """

    def __init__(
        self, model: Any, settings: Mapping[str, Any], execution: Execution, deadline: Deadline
    ) -> None:
        self.model, self.deadline, self._execution = model, deadline, execution
        self.limit_errors: dict[Variant, str] = {}
        self._settings = dict(settings)
        self._memories: dict[str, Any] = {}  # the values of the setting, by name
        self._shortenings: dict[str, dict[str, Any]] = {}
        self._prepared: dict[Variant, PreparedSweep] = {}
        self._sweep = PreparedSweep(SweepState(collect_provenance(), {}, []), {})
        self._configs: dict[Variant, ConfigRecord] = {}
        self._slowdowns: dict[Variant, float] = {}
        self._output: LockedOutput | None = None
        self._stored: StoredSweep | None = None
        self._header: dict[str, Any] = {}
        self._is_modified = False

    def add_memory(self, memory: Any) -> str:
        """Check a `memory` setting, fix the length of its runs, and return its name."""
        if isinstance(memory, str) and memory in self._memories:
            return memory
        prepared = self._prepare_settings(self._merge_settings({"memory": memory}))
        trainer = prepared.trainers[0]
        name = trainer.settings.memory
        if name == "state":  # its returns can exceed the optimum, and would set every threshold
            raise InputError(
                f"diagnose compares policies that do not see the state: remove state from "
                f"{format_option('memory')}, or use fastac run"
            )
        self._memories[name], self._shortenings[name] = memory, {}
        if isinstance(trainer, FiniteTrainer):
            seconds = trainer.estimated_seconds
            self._shortenings[name] = shorten_runs(trainer.settings, self._settings, seconds)
        variant = Variant(name, "asymmetric")
        if self._shortenings[name]:  # while `prepared` keeps their shared product MDP alive
            prepared = self._prepare_settings(self.get_settings(variant))
        self._prepared[variant] = prepared
        return name

    def get_settings(self, variant: Variant) -> dict[str, Any]:
        """Return the keywords with which `fastac.train` repeats `variant`."""
        shortening = {} if variant.critic == DISTILLATION else self._shortenings[variant.memory]
        memory = {"memory": self._memories[variant.memory]}
        return self._merge_settings(variant.to_settings() | memory | shortening)

    def get_trainer(self, variant: Variant) -> Trainer:
        return self._prepare(variant).trainers[0]

    def get_configuration(self, variant: Variant) -> Configuration:
        return Configuration(self._sweep.state, self._configs[variant], None)

    def list_variants(self) -> list[Variant]:
        """Return the variants whose first seed has finished."""
        return [variant for variant in self._configs if self.count_seeds(variant)]

    def count_seeds(self, variant: Variant) -> int:
        """Return how many consecutive seeds from 0 have finished."""
        if (config := self._configs.get(variant)) is None:
            return 0
        state = self._sweep.state
        unfinished = (seed for seed in config.seeds if not state.is_finished(config, seed))
        return next(unfinished, len(config.seeds))

    def get_final_returns(self, variant: Variant) -> np.ndarray:
        """Return the final returns of the seeds that `count_seeds` counts."""
        if count := self.count_seeds(variant):
            return self.get_configuration(variant).final_return[:count]
        return np.empty(0)

    def estimate_seconds(self, seed_counts: SeedCounts) -> float:
        """Estimate the wall-clock time that `run` takes for `seed_counts`."""
        serial_seconds, parallel_seconds = (
            [
                self._estimate_run_seconds(variant)
                for variant, count in group.items()
                for _ in range(self.count_seeds(variant), count)
            ]
            for group in self._split_by_concurrency(seed_counts)
        )
        thread_count = min(self._execution.thread_count, os.process_cpu_count() or 1)
        return sum(serial_seconds) + max([sum(parallel_seconds) / thread_count, *parallel_seconds])

    def run(self, seed_counts: SeedCounts) -> None:
        """Train each variant on its first seeds. Runs that the deadline stops stay unfinished.

        Raises:
            FastacError: A sampled run failed.
        """
        serial, parallel = self._split_by_concurrency(seed_counts)
        if serial:
            self._run_round(serial)
        self._run_round(parallel)

    def _split_by_concurrency(self, seed_counts: SeedCounts) -> tuple[SeedCounts, SeedCounts]:
        """Separate the runs that hold the GIL, which threads would only make finish later."""
        serial = {
            variant: count
            for variant, count in seed_counts.items()
            if _holds_gil(self.get_trainer(variant))
        }
        return serial, {
            variant: seed_counts[variant] for variant in seed_counts if variant not in serial
        }

    def _run_round(self, seed_counts: SeedCounts) -> None:
        if self.deadline.remaining_seconds <= 0:
            return
        for variant, count in seed_counts.items():
            self._request_seeds(variant, count)
        state, execution = self._sweep.state, self._execution
        if not (runs := state.list_unfinished_runs()):
            return
        self._is_modified, compile_seconds = True, self.deadline.compile_seconds
        output = self._output
        is_serial = all(_holds_gil(self._sweep.trainers[config.number]) for config, _ in runs)
        thread_count = 1 if is_serial else execution.thread_count
        journal = None if output is None else Journal(output, state, self._header)
        with _DeadlineHandler(self.deadline, None if output is None else output.path) as handler:
            scheduler = Scheduler(self._sweep, journal, handler)
            with suppress(TimeoutError):
                scheduler.run(thread_count, execution.checkpoint_seconds, None)
                handler.raise_if_interrupted()
        self._record_slowdowns(runs, self.deadline.compile_seconds - compile_seconds)
        for config, _, error in scheduler.failures:
            variant = Variant.from_settings(config.settings)
            if not (variant.is_limit and isinstance(error, NumericalError)):
                raise error
            self.limit_errors[variant] = str(error)

    def resume(self, output: LockedOutput) -> None:
        """Store the runs in `output`, and adopt those that it already contains.

        Raises:
            InputError: It contains runs of another model, or with other settings.
        """
        self._output = output
        stored = self._stored = read_resumable_sweep(output.path, self._execution)
        base_id, overwrite = stored and stored.file_id, self._execution.overwrite
        self._header = {"id": generate_file_id(), "base": base_id, "overwrite": overwrite}
        if stored is None:
            return
        if any(is_auto_memory(config.settings["memory"]) for config in stored.state.configs) and (
            table := read_auto_memories(output.path).get(self.model.content_hash)
        ):
            set_auto_memory(self.model, table)
        for config in stored.state.configs:
            # `prepare_resume` names a stored configuration that cannot be prepared again.
            with suppress(InputError):
                variant = Variant.from_settings(config.settings)
                variant = replace(variant, memory=self.add_memory(variant.memory))
                self._request_seeds(variant, len(config.seeds))
        self._sweep, self._stored = prepare_resume(self._sweep, output.path, self._execution)
        self._configs = {
            Variant.from_settings(config.settings): config for config in self._sweep.state.configs
        }
        if self._stored and self._stored.journal:
            self._header, self._is_modified = self._stored.journal, True

    def finish(self) -> Results | None:
        """Write the results file, if there is one. Return the results, or None without any."""
        state, output = self._sweep.state, self._output
        if not state.configs:
            return None
        if output is None:
            return Results(state)
        if self._is_modified:
            additions = collect_additions(output.path, self._stored, self._sweep)
            write_results(output, state, self._header["id"], False, lambda: None, additions)
            remove_segments(output.parts)
        return open_results(output.path)

    def _merge_settings(self, own_settings: dict[str, Any]) -> dict[str, Any]:
        """Add those of the shared settings that the configuration's algorithm uses."""
        settings = own_settings | self._settings
        unused_names = list_unused_settings(Settings(**settings), self.model)
        return {name: value for name, value in settings.items() if name not in unused_names}

    def _prepare_settings(self, settings: Mapping[str, Any]) -> PreparedSweep:
        return prepare_sweep(SweepSpec.from_source({}, {"model": self.model, **settings}))

    def _prepare(self, variant: Variant) -> PreparedSweep:
        if variant not in self._prepared:
            self._prepared[variant] = self._prepare_settings(self.get_settings(variant))
        return self._prepared[variant]

    def _request_seeds(self, variant: Variant, count: int) -> None:
        prepared, state = self._prepare(variant), self._sweep.state
        [template] = prepared.state.configs
        if variant not in self._configs:
            first = state.configs[0] if state.configs else template
            state.models.setdefault(first.model_group, prepared.state.models[template.model_group])
            number = max((config.number for config in state.configs), default=-1) + 1
            self._configs[variant] = replace(
                template, number=number, seeds=[], model=first.model, model_group=first.model_group
            )
            self._sweep.trainers[number] = prepared.trainers[0]
            self._sweep.factories[number] = prepared.factories[0]
            state.configs.append(self._configs[variant])
        config = self._configs[variant]
        if count <= len(config.seeds):
            return
        if config.numerics_version != template.numerics_version:
            raise InputError(
                f"configuration {config.number} of the results has numerics version "
                f"{config.numerics_version}, and this release computes version "
                f"{template.numerics_version}: choose another name, or use "
                f"{format_option('overwrite', True)}"
            )
        config.seeds = config.shard_seeds = list(range(count))

    def _estimate_run_seconds(self, variant: Variant) -> float:
        self._time_environment(Variant(variant.memory, "asymmetric"))
        similar = [other for other in self._slowdowns if other.is_limit == variant.is_limit]
        similar = [other for other in similar if other.memory == variant.memory] or similar
        slowdowns = [self._slowdowns[other] for other in similar]
        initial = _INITIAL_SLOWDOWN["limit" if variant.is_limit else "sampled"]
        slowdown = self._slowdowns.get(variant, float(np.median(slowdowns or initial)))
        return slowdown * self.get_trainer(variant).estimated_seconds

    def _time_environment(self, variant: Variant) -> None:
        """Time a short trial, since the nominal estimate cannot know an environment's speed."""
        is_unknown = isinstance(self.model, GymnasiumModel) and variant not in self._slowdowns
        if is_unknown and self.deadline.remaining_seconds > 0:
            [seconds] = estimate_run_seconds(self._prepare(variant)).values()
            self._slowdowns[variant] = seconds / self.get_trainer(variant).estimated_seconds

    def _record_slowdowns(
        self, runs: list[tuple[ConfigRecord, int]], compile_seconds: float
    ) -> None:
        seconds: dict[Variant, list[float]] = {}
        for config, seed in runs:
            record = self._sweep.state.get_latest_record(config, seed)
            if record.outcome is not None:
                variant = Variant.from_settings(config.settings)
                seconds.setdefault(variant, []).append(record.seconds)
        for variant, durations in seconds.items():
            # A run's time may include compilation, which it is not known to have waited for.
            if (duration := float(np.median(durations))) > 4 * compile_seconds:
                self._slowdowns[variant] = duration / self.get_trainer(variant).estimated_seconds


@contextmanager
def open_experiment(experiment: Experiment, path: Path | None) -> Iterator[None]:
    """Lock `path` for the block, and resume `experiment` from it. None keeps runs in memory."""
    if path is None:
        yield
        return
    with lock_output(path) as output:
        experiment.resume(output)
        try:
            yield
        except KeyboardInterrupt as interrupt:  # between rounds, no handler is installed
            if isinstance(interrupt, Interrupted):
                raise
            raise Interrupted(signal.SIGINT, _describe_resuming(path)) from None


def _holds_gil(trainer: Trainer) -> bool:
    return isinstance(trainer, SimulatorTrainer) and trainer.runs_in_python


def _describe_resuming(path: Path) -> str:
    return f"To resume, repeat the diagnosis with {format_option('out', str(path))}."
