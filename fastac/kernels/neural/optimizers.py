"""Adam (Kingma and Ba, 2015) with gradient clipping."""

import math

import numpy as np
from numpy import float32

from fastac.jit.decorators import inline_reassociating, kernel

FIRST_DECAY, SECOND_DECAY = 0.9, 0.999
_EPSILON = float32(1e-8)
_MIN_MOMENT = float32(1e-30)  # smaller moments become zero, since subnormal arithmetic is slow


@inline_reassociating
def _compute_norm(vector: np.ndarray) -> float:
    total = float32(0)
    for i in range(len(vector)):
        total += vector[i] * vector[i]
    return math.sqrt(total)


@kernel
def apply_adam_step(
    parameters: np.ndarray,
    gradient: np.ndarray,
    first_moment: np.ndarray,
    second_moment: np.ndarray,
    step_size: float,
    max_norm: float,
) -> float:
    """Descend along `gradient`, clipped to `max_norm`, and return its norm before clipping.

    `step_size` includes the bias correction. Overwrites `parameters` and both moments.
    """
    norm = _compute_norm(gradient)
    scale, rate = float32(max_norm / norm if norm > max_norm else 1.0), float32(step_size)
    for i in range(len(parameters)):
        clipped = scale * gradient[i]
        first = first_moment[i] + float32(1 - FIRST_DECAY) * (clipped - first_moment[i])
        second = second_moment[i] + float32(1 - SECOND_DECAY) * (
            clipped * clipped - second_moment[i]
        )
        first_moment[i] = float32(0) if abs(first) < _MIN_MOMENT else first
        second_moment[i] = float32(0) if second < _MIN_MOMENT else second
        parameters[i] -= rate * first / (math.sqrt(second) + _EPSILON)
    return norm
