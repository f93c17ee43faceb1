"""Measure the wall-clock time and peak memory of a workload in a new process."""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from fastac.errors import FastacError
from fastac_bench.harness.timing import measure_time
from fastac_bench.harness.worker import Worker, get_peak_mb
from fastac_bench.output.measurements import BenchmarkRow

type Workload = Callable[[Path], object]  # called with an empty directory


class ResourceUsage(NamedTuple):
    """The shortest wall-clock time over all repeats, and the peak memory of the first."""

    seconds: float
    peak_mb: float

    def to_row(self, group: str, subject: str, work: str, **fields: Any) -> BenchmarkRow:
        """Return a row with this time and memory, and any other `fields`."""
        return BenchmarkRow(
            group, subject, work, self.seconds, self.seconds, peak_mb=self.peak_mb, **fields
        )


def measure_in_subprocess(
    repeats: int, prepare: Callable[..., Workload], *arguments: Any, **options: Any
) -> ResourceUsage:
    """Measure the workload that `prepare(*arguments, **options)` returns in a new process."""
    with Worker() as worker:
        return worker.call(_measure, repeats, resource.RUSAGE_SELF, prepare, arguments, options)


def measure_command(repeats: int, *arguments: Any, **options: str) -> ResourceUsage:
    """Measure `fastac ARGUMENTS` from start to exit. `_prepare_command` describes the options."""
    with Worker() as worker:
        return worker.call(
            _measure, repeats, resource.RUSAGE_CHILDREN, _prepare_command, arguments, options
        )


def _prepare_command(*arguments: Any, expected_stderr: str = "", **environment: str) -> Workload:
    """Return a workload that runs `fastac ARGUMENTS`, which must print `expected_stderr`."""

    def run_command(directory: Path) -> None:
        command = [sys.executable, "-m", "fastac_cli", *map(str, arguments)]
        process = subprocess.run(
            command, cwd=directory, env=os.environ | environment, capture_output=True, text=True
        )
        if process.returncode:
            raise FastacError(f"`fastac {arguments[0]}` failed: {process.stderr.strip()[-300:]}")
        if expected_stderr not in process.stderr:
            raise FastacError(f"`fastac {arguments[0]}` did not print {expected_stderr!r}")

    return run_command


def _measure(
    repeats: int, usage_target: int, prepare: Callable[..., Workload], arguments: Any, options: Any
) -> ResourceUsage:
    workload = prepare(*arguments, **options)

    def measure_once() -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as directory:
            timing, _ = measure_time(lambda: workload(Path(directory)))
            return timing.wall, get_peak_mb(usage_target)

    seconds, peaks = zip(*(measure_once() for _ in range(repeats)), strict=True)
    return ResourceUsage(min(seconds), peaks[0])  # heap fragmentation inflates the later peaks
