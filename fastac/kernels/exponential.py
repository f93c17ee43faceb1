"""e^x without a call or a branch, so that the processor can overlap a softmax with later work."""

import math

import numpy as np

from fastac.jit.decorators import inlined
from fastac.jit.intrinsics import bits_to_float, float_to_bits

_TABLE_BITS = 7
_STEP = math.log(2) / (1 << _TABLE_BITS)
_ROUNDING_OFFSET = 1.5 * 2.0**52  # adding it leaves the nearest integer in the lowest bits
_TABLE_INDICES = np.arange(1 << _TABLE_BITS, dtype=np.uint64)
_SHIFT, _INDEX_MASK = np.uint64(52 - _TABLE_BITS), _TABLE_INDICES[-1]
_POWER_BITS = (2 ** (_TABLE_INDICES / len(_TABLE_INDICES))).view(np.uint64) - (
    _TABLE_INDICES << _SHIFT
)


@inlined
def exp(x: float) -> float:
    """Return e^x for |x| < 700, with a relative error below (2 + |x|) 2⁻⁵².

    x = k ln 2 / 128 + r, where a table gives the power of 2 and a Taylor series gives e^r.
    """
    rounded = x * (1 / _STEP) + _ROUNDING_OFFSET
    k, r = float_to_bits(rounded), x - (rounded - _ROUNDING_OFFSET) * _STEP
    power, r_squared = bits_to_float(_POWER_BITS[k & _INDEX_MASK] + (k << _SHIFT)), r * r
    series = r + r_squared * (1 / 2 + r * (1 / 6) + r_squared * (1 / 24 + r * (1 / 120)))
    return power + power * series
