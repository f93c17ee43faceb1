"""CPU and wall-clock timing, and CPU affinity. This module does not import NumPy."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Timing(NamedTuple):
    """Elapsed seconds. `cpu` is the sum over all threads of the process."""

    cpu: float
    wall: float


def measure_time[T](function: Callable[[], T]) -> tuple[Timing, T]:
    """Call `function`, and return its timing and its result."""
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    result = function()
    return Timing(time.process_time() - cpu_start, time.perf_counter() - wall_start), result


@contextmanager
def pin_to_one_core() -> Iterator[None]:
    """Restrict this thread, and the threads and processes that it starts, to one core.

    Enter the block before importing NumPy, which sizes its thread pool from the affinity.
    """
    if not hasattr(os, "sched_getaffinity"):  # macOS has no affinity
        yield
        return
    allowed_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed_cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed_cores)
