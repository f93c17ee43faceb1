"""The datasets that a run stores: named quantities, each with its axes, units and description."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Arrays = dict[str, np.ndarray]


class Quantity(NamedTuple):
    """A dataset that has one entry for each run."""

    axes: tuple[str, ...]  # excluding the leading seed axis
    units: str
    description: str


class Constant(NamedTuple):
    """An array that all seeds of a configuration share."""

    values: np.ndarray
    units: str
    description: str


@dataclass(frozen=True)
class Schedule:
    """The iterations 0, every, 2·every, … below `iterations`, and that one if `includes_end`."""

    iterations: int
    every: int = 1
    includes_end: bool = False

    def __len__(self) -> int:
        return -(-self.iterations // self.every) + self.includes_end

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.minimum(np.arange(*rows.indices(len(self))) * self.every, self.iterations)


@dataclass(frozen=True)
class Schema:
    """The datasets of one configuration."""

    axes: dict[str, Schedule | np.ndarray]  # an array holds indices or readable labels
    quantities: dict[str, Quantity]  # float64; a curve if its first axis is a Schedule
    constants: dict[str, Constant]  # by group and name, such as "memory/carry"
    attributes: dict[str, str | int | float]


CURVES = {
    "sampled_return": Quantity(
        ("iteration",), "reward", "Mean reward of the iteration's TD samples, over 1 - discount"
    ),
    "td_error": Quantity(
        ("iteration",), "reward", "Root mean square of the iteration's temporal differences"
    ),
    "gradient_norm": Quantity(
        ("iteration",), "reward", "Euclidean norm of the averaged natural gradient"
    ),
}
