"""Stepping a run's Gymnasium environments in this process or in worker processes.

Environments hold the GIL, so threads alone cannot step them on several cores. Each environment has
its own seed, so the results do not depend on how they are divided between processes.
"""

import functools
import logging
import os
import pickle
import subprocess
import sys
import weakref
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from fastac.environments.gymnasium_vector import EnvironmentHost, StepResult, gymnasium
from fastac.errors import InputError, format_option

_MIN_ENVS_PER_PROCESS = 8  # fewer take less time to step than a round trip
_WORKER_CODE = (
    "import sys; sys.path.insert(0, sys.argv[1]);"
    "from fastac.environments.gymnasium_vector import serve_requests; serve_requests()"
)


class _LocalWorker:
    def __init__(self, model: Any) -> None:
        self._host = EnvironmentHost(model)

    def send_request(self, *request: Any) -> None:
        self._request = request

    def receive_reply(self) -> Any:
        return self._host.handle_request(*self._request)

    def stop(self) -> None:
        """There is no process to stop."""


class _ProcessWorker:
    """A new interpreter: forking is unsafe with threads, and multiprocessing reruns `__main__`."""

    def __init__(self) -> None:
        command = [sys.executable, "-P", "-c", _WORKER_CODE, str(Path(__file__).parents[2])]
        self._process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.stop = weakref.finalize(self, _stop_process, self._process)

    def send_request(self, *request: Any) -> None:
        with suppress(BrokenPipeError):  # reported with the reply
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()

    def receive_reply(self) -> Any:
        try:
            reply = pickle.load(self._process.stdout)
        except EOFError:
            status = self._process.wait()
            raise InputError(f"its worker process exited with status {status}") from None
        if isinstance(reply, InputError):
            raise reply
        return reply


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin is not None and process.stdout is not None
    process.stdout.close()
    with suppress(OSError):
        process.stdin.close()
    try:
        process.wait(timeout=2)  # lets the environments close
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _start_processes(model: Any, count: int) -> list[Any]:
    """Start workers, and check that each one has the same model as this process."""
    workers, search_path = [_ProcessWorker() for _ in range(count)], list(sys.path)
    for module in list(sys.modules.values()):
        attributes = getattr(module, "__dict__", {})
        if attributes.get("__spec__") is None and attributes.get("__file__"):  # run from a path
            search_path.append(os.fspath(Path(module.__file__ or "").parent))
            if sys.modules.get(module.__name__) is module:
                cloudpickle.register_pickle_by_value(module)
    specs = {key: spec for key, spec in gymnasium.registry.items() if key == model.spec_id}
    payload = cloudpickle.dumps((specs, model))
    for worker in workers:
        worker.send_request("probe", search_path, payload)
    expected = EnvironmentHost(model).handle_request("probe")
    if not all(np.array_equal(worker.receive_reply(), expected) for worker in workers):
        raise InputError("the same seed gives other observations or rewards there")
    return workers


@functools.cache
def _warn_single_process(name: str, cause: str) -> None:
    logging.getLogger("fastac").warning(
        "%s cannot run in a worker process (%s), so its copies share one core. To use more, "
        "divide the seeds between processes with %s.",
        *(name, cause, format_option("shard")),
    )


class EnvironmentWorkers:
    """The processes that step one run's environments. They exit when this object is collected.

    Args:
        model: The result of `from_gymnasium`.
        env_count: The number of training environments.
        process_count: The most worker processes to start. With 0, this process steps them.
    """

    def __init__(self, model: Any, env_count: int, process_count: int) -> None:
        self._workers: list[Any] = [_LocalWorker(model)]
        self._group_count = 0
        if count := min(process_count, max(env_count // _MIN_ENVS_PER_PROCESS, 1)):
            try:
                self._workers = _start_processes(model, count)
            except Exception as error:  # pickling runs the environment's own code
                _warn_single_process(model.name, str(error))

    def stop(self) -> None:
        """End the worker processes now. No group can be used afterwards."""
        for worker in self._workers:
            worker.stop()

    def create_group(self, env_count: int, *options: Any) -> EnvironmentGroup:
        """Create `env_count` environments. `options` are those of `_FlatEnv`."""
        self._group_count += 1
        return EnvironmentGroup(self._workers[:env_count], self._group_count, env_count, options)


class EnvironmentGroup:
    """One vector environment, divided between workers."""

    def __init__(self, workers: list[Any], index: int, env_count: int, options: Any) -> None:
        bounds = [env_count * position // len(workers) for position in range(len(workers) + 1)]
        self._workers, self._index = workers, index
        self._slices = [slice(start, stop) for start, stop in pairwise(bounds)]
        for worker, rows in zip(workers, self._slices, strict=True):
            worker.send_request("create", index, rows.stop - rows.start, *options)
        for worker in workers:
            worker.receive_reply()

    def reset(self, seeds: np.ndarray, max_steps: int) -> StepResult:
        """Begin episodes of at most `max_steps` steps, with one seed for each environment."""
        return self._scatter_gather("reset", seeds, max_steps)

    def step(self, actions: np.ndarray) -> StepResult:
        """Apply `actions` [environment, component], and reset the episodes that end."""
        return self._scatter_gather("step", actions)

    def _scatter_gather(self, method: str, values: np.ndarray, *arguments: Any) -> StepResult:
        for worker, rows in zip(self._workers, self._slices, strict=True):
            worker.send_request(method, self._index, values[rows], *arguments)
        replies = [worker.receive_reply() for worker in self._workers]
        if len(replies) == 1:
            return replies[0]
        return StepResult(*map(np.concatenate, zip(*replies, strict=True)))
