"""Kill a sweep with SIGKILL at random times, and check that nothing is lost.

    python -m fastac_bench.crashes --kills 200

Each sweep runs in a new process, and the delay before its kill starts once it has loaded the
kernels, so that the kills occur during training and storing, not during startup.
"""

import json
import multiprocessing
import random
import shutil
import tempfile
import time
from collections import Counter
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import click
import numpy as np

import fastac
from fastac.results.sweep import Results
from fastac.storage.locking import get_parts_directory
from fastac.storage.segments import list_segments
from fastac.utils.files import TEMPORARY_PREFIX

SWEEP: dict[str, Any] = {
    "model": ["tiger", "cheese"],
    "critic": ["asymmetric", "symmetric"],
    "td_steps": 200,
    "npg_steps": 200,
    "eval_every": 70,
    "seeds": 2,
    "jobs": 2,
    "checkpoint_seconds": 0.02,
}
_TARGET_PHASES = ("training", "checkpoint", "training", "merge")


def _detect_phase(path: Path) -> str:
    """Infer the writer's current or last phase from its files."""
    parts_directory = get_parts_directory(path)
    if temporary := next(parts_directory.glob(f"{TEMPORARY_PREFIX}*/*"), None):
        return "merge" if temporary.name == path.name else "checkpoint"
    return "training" if list_segments(parts_directory, ".plan") else "start or end"


def _check_progress(
    path: Path, reference: Results, previous_counts: dict[Any, int]
) -> dict[Any, int]:
    """Check the stored records against `reference`, and return each run's iteration count."""
    if not path.exists() and not list_segments(get_parts_directory(path), ".plan"):
        assert not previous_counts, "the checkpoints are missing"
        return {}
    iteration_counts = {}
    for actual, expected in zip(fastac.open_results(path), reference, strict=True):
        for row, iterations in enumerate(actual.iterations_done.tolist()):
            iteration_counts[actual.number, row] = iterations
            assert iterations >= previous_counts.get((actual.number, row), 0), (
                "checkpointed work was lost"
            )
            np.testing.assert_array_equal(
                actual["td_error"][row, :iterations], expected["td_error"][row, :iterations]
            )
    return iteration_counts


def assert_results_equal(results: Results, reference: Results) -> None:
    """Assert that `results` is complete and bit-identical to `reference`."""
    assert results.complete
    for actual, expected in zip(results, reference, strict=True):
        assert (actual.number, actual.settings) == (expected.number, expected.settings)
        for name in [*expected.datasets, "seeds", "final_return", "best_return"]:
            np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), name)


def _run_sweep(options: dict[str, Any], ready_connection: Connection) -> None:
    fastac.train(**SWEEP, iterations=1)
    ready_connection.send(True)
    fastac.train(**options)


def run_crash_test(
    kill_count: int, seed: int, directory: Path, iterations: int = 20_000
) -> dict[str, Any]:
    """Kill and resume sweeps `kill_count` times. Every second sweep extends a finished file.

    Returns:
        The number of kills in each phase, and the number of completed sweeps.

    Raises:
        AssertionError: A resumed sweep lost work or differs from an uninterrupted one.
    """
    rng, context = random.Random(seed), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fastac.sweeps.api"])
    fastac.train(**SWEEP, iterations=1)
    start_time = time.perf_counter()
    reference = fastac.train(**SWEEP, iterations=iterations)
    seconds = time.perf_counter() - start_time
    phases: Counter[str] = Counter()
    sweep_count = 0
    while phases.total() < kill_count:
        path, sweep_count = directory / f"{sweep_count}.h5", sweep_count + 1
        if sweep_count % 2 == 0:
            shorter: dict[str, Any] = SWEEP | {"seeds": 1, "iterations": iterations // 3}
            fastac.train(**shorter, out=path)
        options: dict[str, Any] = SWEEP | {"iterations": iterations, "out": path}
        iteration_counts = _check_progress(path, reference, {})
        while phases.total() < kill_count:
            for temporary in get_parts_directory(path).glob(f"{TEMPORARY_PREFIX}*"):
                shutil.rmtree(temporary)  # it would mislead `_detect_phase`
            receiver, sender = context.Pipe(duplex=False)
            child = context.Process(target=_run_sweep, args=(options, sender))
            child.start()
            wait([receiver, child.sentinel])
            target_phase = rng.choice(_TARGET_PHASES)
            time.sleep(rng.uniform(0, seconds / 2) if target_phase != "merge" else 0)
            while (
                target_phase != "training"
                and child.is_alive()
                and _detect_phase(path) != target_phase
            ):
                time.sleep(1e-4)
            time.sleep(rng.expovariate(1 / 0.03) if target_phase == "merge" else 0)
            child.kill()
            child.join()
            if child.exitcode == 0:
                break
            assert child.exitcode == -9, "the sweep failed to resume"
            phases[_detect_phase(path)] += 1
            iteration_counts = _check_progress(path, reference, iteration_counts)
        assert_results_equal(fastac.train(**options), reference)
        assert not get_parts_directory(path).exists()
        path.unlink()
    return {"kills": kill_count, "during": dict(phases), "sweeps_compared": sweep_count}


@click.command(help=__doc__)
@click.option("--kills", default=200, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(kills: int, seed: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        click.echo(json.dumps(run_crash_test(kills, seed, Path(directory))))


if __name__ == "__main__":
    main()
