"""The result of the solver."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from fastac.models.finite import Model
from fastac.planning.controller import FiniteStateController
from fastac.policies.table import SOLVER_MEMORY, TablePolicy
from fastac.utils.bounds import format_interval

type StopReason = Literal["precision", "timeout", "max_backups", "memory", "stalled", "interrupt"]

HISTORY_DTYPE = np.dtype(
    [("seconds", float), ("backups", np.int64), ("lower_bound", float), ("upper_bound", float)]
)


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """Bounds on a model's optimal return, and a policy that attains the lower one.

    Attributes:
        model: The model that was solved.
        history: A record array with the fields `seconds`, `backups`, `lower_bound` and
            `upper_bound`. Its last row is the result.
        stop_reason: `precision`, `timeout` or `max_backups` for the limit that was reached;
            `memory` if the solver's memory was full; `stalled` if rounding errors kept the bounds
            from improving; `interrupt` after Ctrl-C.
        belief_count: The number of beliefs that the search created.
        controller: The policy as a finite-state controller.
    """

    model: Model
    history: np.recarray
    stop_reason: StopReason
    belief_count: int
    controller: FiniteStateController

    @property
    def lower_bound(self) -> float:
        """A return from the start distribution that `policy` attains or exceeds."""
        return float(self.history.lower_bound[-1])

    @property
    def upper_bound(self) -> float:
        """A return from the start distribution that no policy exceeds."""
        return float(self.history.upper_bound[-1])

    @property
    def seconds(self) -> float:
        """The solver's running time, without compilation."""
        return float(self.history.seconds[-1])

    @property
    def backups(self) -> int:
        """The number of point-based backups."""
        return int(self.history.backups[-1])

    @cached_property
    def policy(self) -> TablePolicy:
        """The policy, which acts like one from `load_policy`."""
        settings = {
            "memory": SOLVER_MEMORY,
            "discount": self.model.discount,
            "first_observation": self.model.first_observation is not None,
        }
        bounds = {"lower_bound": self.lower_bound, "upper_bound": self.upper_bound}
        return self.controller.to_policy(self.model, {"settings": settings} | bounds)

    def __repr__(self) -> str:
        return (
            f"<Solution of {self.model.name}: optimal return in "
            f"{format_interval(self.lower_bound, self.upper_bound)}, stopped by {self.stop_reason}>"
        )
