"""Generalized advantage estimation (Schulman et al., 2016)."""

import numpy as np

from fastac.jit.decorators import kernel


@kernel
def accumulate_advantages(
    td_errors: np.ndarray, is_first: np.ndarray, env_count: int, decay: float, out: np.ndarray
) -> None:
    """Set A_t = δ_t + decay * A_{t+1} within each episode. Arrays are [step, environment]."""
    for row in range(len(out) - 1, -1, -1):
        next_row = row + env_count
        is_last = next_row >= len(out) or is_first[next_row] != 0
        out[row] = td_errors[row] + (0.0 if is_last else decay * out[next_row])
