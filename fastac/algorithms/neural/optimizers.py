"""First-order optimization of a network's parameters."""

import math

import numpy as np

from fastac.algorithms.neural.networks import allocate_aligned
from fastac.kernels.neural.optimizers import FIRST_DECAY, SECOND_DECAY, apply_adam_step

MAX_GRADIENT_NORM = 0.5


class Adam:
    """Updates `parameters` in place, with each gradient clipped to `MAX_GRADIENT_NORM`."""

    def __init__(self, parameters: np.ndarray) -> None:
        self._parameters = parameters
        self._moments = allocate_aligned(len(parameters)), allocate_aligned(len(parameters))
        self._step_count = np.zeros(1, np.int64)
        self.checkpoint_arrays = {
            "parameters": parameters,
            "first_moment": self._moments[0],
            "second_moment": self._moments[1],
            "step_count": self._step_count,
        }

    def apply_gradient(self, gradient: np.ndarray, learning_rate: float) -> float:
        """Take one descent step, and return the gradient's norm before clipping."""
        count = self._step_count[0] = self._step_count.item() + 1
        step_size = learning_rate * math.sqrt(1 - SECOND_DECAY**count) / (1 - FIRST_DECAY**count)
        return apply_adam_step(
            self._parameters, gradient, *self._moments, step_size, MAX_GRADIENT_NORM
        )
