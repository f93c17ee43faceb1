"""Private states of `numpy.random` and `random` for environments that draw from those modules.

With one shared state, an environment's numbers would depend on which other copies its process
steps, and in which order.
"""

# ruff: noqa: NPY002
import random
import threading
from collections.abc import Collection, Iterator
from contextlib import ContextDecorator, contextmanager
from typing import Any

import numpy as np

NUMPY, PYTHON = "numpy.random", "random"
GENERATOR_LOCK = threading.RLock()  # held by code that may read or replace the global states


class GeneratorMonitor:
    """Seeds the global generators, and collects in `used_names` those that are then drawn from."""

    def __init__(self) -> None:
        self.used_names: set[str] = set()
        self._first_draws: dict[str, float] = {}

    def seed(self, seed: int) -> None:
        self.record_use()
        _seed_generators(seed, (NUMPY, PYTHON))
        self._first_draws = _draw_numbers()
        _seed_generators(seed, (NUMPY, PYTHON))

    def record_use(self) -> None:
        draws = _draw_numbers()
        self.used_names |= {name for name, draw in self._first_draws.items() if draws[name] != draw}
        self._first_draws = {}


@contextmanager
def monitor_generators() -> Iterator[GeneratorMonitor]:
    """Yield a monitor, and restore the caller's global states afterwards."""
    with GENERATOR_LOCK:
        numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()
        monitor = GeneratorMonitor()
        try:
            yield monitor
            monitor.record_use()
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)


class PrivateGenerators(ContextDecorator):
    """A reusable context in which the global generators in `names` have this object's states."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._bit_generator: Any = np.random.MT19937()
        self._numpy_state: Any = {"has_gauss": 0}
        self._python_state = random.Random().getstate()

    def __enter__(self) -> None:
        GENERATOR_LOCK.acquire()
        if NUMPY in self._names:
            self._swap_bit_generator()
            if self._numpy_state["has_gauss"]:  # the swap discards a cached normal variate
                np.random.set_state(self._numpy_state)
        if PYTHON in self._names:
            self._swap_python_state()

    def __exit__(self, *_: object) -> None:
        try:
            if NUMPY in self._names:
                self._numpy_state = np.random.get_state(legacy=False)
                self._swap_bit_generator()
            if PYTHON in self._names:
                self._swap_python_state()
        finally:
            GENERATOR_LOCK.release()

    def seed(self, seed: int) -> None:
        """Seed the private states. The context must be active."""
        _seed_generators(seed, self._names)

    def _swap_bit_generator(self) -> None:
        previous = np.random.get_bit_generator()
        np.random.set_bit_generator(self._bit_generator)
        self._bit_generator = previous

    def _swap_python_state(self) -> None:
        previous = random.getstate()
        random.setstate(self._python_state)
        self._python_state = previous


def _seed_generators(seed: int, names: Collection[str]) -> None:
    if NUMPY in names:
        np.random.seed(seed % 2**32)
    if PYTHON in names:
        random.seed(seed)


def _draw_numbers() -> dict[str, float]:
    return {NUMPY: np.random.random(), PYTHON: random.random()}
