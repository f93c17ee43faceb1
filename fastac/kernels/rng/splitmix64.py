"""Counter-based random bits: SplitMix64 (Steele, Lea and Flood, 2014).

A stream's state is one word. It serves code that draws its numbers one at a time.
"""

from typing import Any

import numpy as np
from numpy import int64, uint64

from fastac.jit.decorators import inlined

STREAM_DTYPE = np.dtype([("counter", uint64)])
_INCREMENT = uint64(0x9E3779B97F4A7C15)


def create_stream(seed: int, purpose: int = 0) -> Any:
    """Return a stream record. Different seeds or purposes give unrelated starting counters."""
    return np.random.SeedSequence([seed, purpose]).generate_state(1, uint64).view(STREAM_DTYPE)[0]


@inlined
def _draw_word(stream: Any) -> Any:
    x = stream.counter
    stream.counter = x + _INCREMENT
    x = (x ^ (x >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> uint64(27))) * uint64(0x94D049BB133111EB)
    return x ^ (x >> uint64(31))


@inlined
def draw_uniform(stream: Any) -> float:
    """Draw a float in [0, 1)."""
    return int64(_draw_word(stream) >> uint64(11)) * 2.0**-53


@inlined
def draw_index(stream: Any, count: int) -> Any:
    """Draw an index below `count` < 2³²."""
    bits, low_mask, half_width = _draw_word(stream), uint64(0xFFFFFFFF), uint64(32)
    size = uint64(count) & low_mask
    return int64(
        ((bits >> half_width) * size + ((bits & low_mask) * size >> half_width)) >> half_width
    )
