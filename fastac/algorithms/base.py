"""The interface between the scheduler and an algorithm, and the logic that all trainers share."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Protocol, runtime_checkable

import numpy as np

from fastac.errors import InputError
from fastac.schema import Arrays, Constant, Quantity, Schedule, Schema
from fastac.settings.training import Settings

# The worker processes that a run in this thread may start for code that holds the GIL.
worker_process_count: ContextVar[int] = ContextVar("worker_process_count", default=0)


class Run(Protocol):
    """One seed of a configuration. Its results do not depend on where it is paused or resumed."""

    @property
    def iteration(self) -> int:
        """The number of finished iterations."""

    def advance(self) -> Arrays:
        """Work for about a tenth of a second at most, and return each curve's new rows.

        There may be none, since a long iteration takes several calls.

        Raises:
            NumericalError: The run diverged.
        """

    def get_checkpoint(self) -> Arrays:
        """Return a copy of the state from which `Trainer.start_run` resumes."""

    def get_outcome(self) -> Arrays:
        """Return the final quantities, and the last row of each curve that includes the end.

        The state does not change, so a longer run can continue from it.
        """


class Trainer(Protocol):
    """One configuration, validated and prepared. Threads may share it, each with its own runs."""

    @property
    def settings(self) -> Settings:
        """The resolved settings: no defaults or `auto`, and hashes for arrays and functions."""

    @property
    def fingerprints(self) -> dict[str, str]:
        """Content hashes: of the "model", and by setting of each file, array or function."""

    @property
    def extendable(self) -> bool:
        """Whether a run with more iterations begins exactly as this one does."""

    @property
    def schema(self) -> Schema: ...

    @property
    def estimated_seconds(self) -> float:
        """A run's nominal duration. It assigns shards, so it is equal on every machine."""

    @property
    def memory_bytes(self) -> int:
        """A run's estimated working memory."""

    def start_run(self, seed: int, state: Arrays | None = None) -> Run: ...


@runtime_checkable
class SelfTimedTrainer(Protocol):
    """A `Trainer` that can time a part of an iteration, where a whole one may take minutes."""

    def measure_seconds(self, time_limit: float) -> float:
        """Estimate a run's duration on this machine from a trial of about `time_limit` seconds."""


def build_schema(
    settings: Settings,
    *,
    axes: Mapping[str, np.ndarray],
    quantities: Mapping[str, Quantity],
    snapshots: Mapping[str, Quantity],
    constants: dict[str, Constant],
    attributes: dict[str, str | int | float],
) -> Schema:
    """Return a schema with the iteration axes of the resolved `settings`, and the other `axes`.

    The quantities in `snapshots` are included only if `snapshot_every` is set.
    """
    iterations, eval_every = settings.iterations, settings.eval_every
    assert iterations is not None and eval_every is not None
    all_axes: dict[str, Schedule | np.ndarray] = {
        "iteration": Schedule(iterations),
        "eval_iteration": Schedule(iterations, eval_every, includes_end=True),
        **axes,
    }
    all_quantities = dict(quantities)
    if interval := settings.snapshot_every:
        all_axes["snapshot_iteration"] = Schedule(iterations, interval, includes_end=True)
        all_quantities |= snapshots
    return Schema(all_axes, all_quantities, constants, attributes)


def is_snapshot_due(settings: Settings, iteration: int) -> bool:
    """Return whether the policy at the start of `iteration` is stored."""
    return bool(settings.snapshot_every) and iteration % settings.snapshot_every == 0


def find_next_stop(iteration: int, last_iteration: int, *intervals: int) -> int:
    """Return the next multiple of any non-zero interval, or `last_iteration` if that is sooner."""
    multiples = [(iteration // interval + 1) * interval for interval in intervals if interval]
    return min([last_iteration, *multiples])


def check_checkpoint_shapes(expected: Arrays, stored: Arrays) -> None:
    """Raise `InputError` unless `stored` has each array of `expected`, in the same shape."""
    for key, array in expected.items():
        if key not in stored or stored[key].shape != array.shape:
            found = f"shape {stored[key].shape}" if key in stored else "no such array"
            raise InputError(
                f"the checkpoint does not fit this configuration: {key!r} needs shape "
                f"{array.shape}, and the checkpoint has {found}"
            )
