"""The time that a diagnosis has left. Compilation does not count."""

import time
from typing import Self

from numba.core import event

_COMPILER_EVENT = "numba:compiler_lock"


class Deadline(event.Listener):
    """A context manager that counts down `timeout` seconds while numba is not compiling."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self._start_time = self._pause_time = time.monotonic()
        self._finished_compile_seconds = 0.0
        self._lock_requests: list[None] = []  # a list, since several threads update it

    def __enter__(self) -> Self:
        event.register(_COMPILER_EVENT, self)
        return self

    def __exit__(self, *_: object) -> None:
        event.unregister(_COMPILER_EVENT, self)

    def on_start(self, _: event.Event) -> None:
        if not self._lock_requests:
            self._pause_time = time.monotonic()
        self._lock_requests.append(None)

    def on_end(self, _: event.Event) -> None:
        if len(self._lock_requests) == 1:
            self._finished_compile_seconds += time.monotonic() - self._pause_time
        del self._lock_requests[-1:]

    def raise_if_expired(self) -> None:
        """Raise `TimeoutError` if no time is left."""
        if self.remaining_seconds <= 0:
            raise TimeoutError

    @property
    def compile_seconds(self) -> float:
        current = time.monotonic() - self._pause_time if self._lock_requests else 0.0
        return self._finished_compile_seconds + current

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time - self.compile_seconds

    @property
    def remaining_seconds(self) -> float:
        return self.timeout - self.elapsed_seconds
