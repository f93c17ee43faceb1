"""The random generator that a simulator's functions are given."""

import math
from typing import Any, NamedTuple

from fastac.jit.decorators import compile_methods, inlined
from fastac.kernels.rng.splitmix64 import draw_index, draw_uniform


@compile_methods
class ScalarGenerator(NamedTuple):
    """The scalar methods of NumPy's generator."""

    stream: Any

    def random(self) -> float:
        return draw_uniform(self.stream)

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        return low + (high - low) * self.random()

    def integers(self, low: int, high: int | None = None) -> int:
        if high is None:
            return _draw_below(self.stream, int(low))
        return int(low) + _draw_below(self.stream, int(high) - int(low))

    def normal(self, loc: float = 0.0, scale: float = 1.0) -> float:
        radius = math.sqrt(-2 * math.log(1 - self.random()))
        return loc + scale * radius * math.cos(2 * math.pi * self.random())


@inlined
def _draw_below(stream: Any, count: int) -> int:
    if not 0 < count < 1 << 32:
        raise ValueError("rng.integers needs from 1 to 2**32 - 1 values to choose from")
    return draw_index(stream, count)
