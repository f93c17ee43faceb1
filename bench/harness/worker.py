"""Function calls in a new Python process. This module does not import NumPy.

Unlike a multiprocessing worker, the process does not import the caller's main script.
"""

import os
import pickle
import resource
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

from fastac.errors import FastacError

# A process inherits its parent's peak memory, so a small shell is started as the parent.
_COMMAND = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-m", "fastac_bench.harness.worker"]


class WorkerError(FastacError):
    """The function raised an exception, or the worker process exited."""


class Worker:
    """A process that starts at the first call and exits at the end of the `with` block."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.communicate()

    def call[T](self, function: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        """Call a picklable `function` in the worker process, and return its result.

        Raises:
            WorkerError: The function raised an exception, or the process exited.
        """
        if self._process is None:
            self._process = subprocess.Popen(
                _COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump((function, arguments, keywords), process.stdin)
            process.stdin.flush()
            result, error_message = pickle.load(process.stdout)
        except EOFError, BrokenPipeError:
            error_message = f"the worker process exited with status {process.wait()}"
        if error_message:
            raise WorkerError(error_message)
        return result


def get_peak_mb(target: int = resource.RUSAGE_SELF) -> float:
    """Return the peak resident memory, in megabytes, of a `resource.RUSAGE_*` target."""
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(target).ru_maxrss * bytes_per_unit / 1e6


def _serve_requests() -> None:
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # printed text must not enter the response stream
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments, keywords = pickle.load(sys.stdin.buffer)
        try:
            response = function(*arguments, **keywords), ""
        except Exception as error:
            response = None, f"{type(error).__name__}: {error}"
        pickle.dump(response, responses)
        responses.flush()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, BrokenPipeError):  # the caller has exited
        _serve_requests()
