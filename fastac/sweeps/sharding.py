"""Assigns the runs of a sweep to shards."""

import heapq

from fastac.storage.config_record import ConfigRecord
from fastac.sweeps.preparation import PreparedSweep


def assign_shards(sweep: PreparedSweep, shard_count: int) -> list[list[tuple[ConfigRecord, int]]]:
    """Assign each run to the shard with the least estimated time so far.

    Runs are assigned in the order of their seeds, so that adding seeds moves no run.
    """
    configs = sorted(
        sweep.state.configs, key=lambda config: -sweep.trainers[config.number].estimated_seconds
    )
    runs = sorted(
        ((config, seed) for config in configs for seed in config.seeds), key=lambda run: run[1]
    )
    loads = [(0.0, 0, index) for index in range(shard_count)]
    runs_by_shard: list[list[tuple[ConfigRecord, int]]] = [[] for _ in loads]
    for config, seed in runs:
        load, run_count, index = loads[0]
        heapq.heapreplace(
            loads, (load + sweep.trainers[config.number].estimated_seconds, run_count + 1, index)
        )
        runs_by_shard[index].append((config, seed))
    return runs_by_shard
