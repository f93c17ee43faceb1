"""Tabular TD for a critic on the boundary of its ball, where most steps are projected.

In `run_td_updates`, each such step waits for a square root and six further operations of the
previous one, and its branch is often mispredicted. Here the new squared norm is a linear function
of the inverse scale, whose coefficients do not wait for it. One multiply-add and a maximum then
separate two square roots. The results differ by rounding.
"""

import math
from typing import Any

from fastac.jit.decorators import StructKernel
from fastac.jit.intrinsics import unlikely
from fastac.kernels.nac.updates import SampleBatch
from fastac.kernels.nac.weights import (
    MIN_SCALE,
    ProjectedWeights,
    ScaleState,
    add_to_weight,
    load_scale_state,
    reset_scale,
    store_scale_state,
)

MIN_RADIUS = 1e-100  # 1 / radius² must not overflow
BOUNDARY_FRACTION = 0.98  # of the squared radius, above which a batch tries this kernel
_CHUNK_SIZE = 64
_MIN_PROJECTED_COUNT = 12  # in a chunk; with fewer, `run_td_updates` is faster


@StructKernel
def run_boundary_td_updates(
    critic: ProjectedWeights,
    batch: SampleBatch,
    sample_count: int,
    step_size: float,
    discount: float,
    loop_state: Any,
) -> int:
    """Apply the batch's first samples, until projections become rare, and return how many.

    Their sum of δ² is added to `loop_state`. Their entries are not marked as touched.
    """
    scale, inverse_scale, scale_sum, squared_norm, max_squared_norm = load_scale_state(critic)
    squared_radius = critic.radius * critic.radius
    unit = 1 / squared_radius
    # In units of the squared radius, the maximum squared norm is the squared inverse scale.
    squared_norm, max_squared_norm = squared_norm * unit, max_squared_norm * unit
    squared_error_sum, end, projected_count = 0.0, 0, _CHUNK_SIZE
    while end < sample_count and projected_count >= _MIN_PROJECTED_COUNT:
        start, end, projected_count = end, min(end + _CHUNK_SIZE, sample_count), 0
        for i in range(start, end):
            row, target = batch.row[i], batch.target[i]
            q = critic.unscaled[row]
            difference = discount * critic.unscaled[batch.next_row[i]] - q
            # The entry changes by c = a * inverse_scale + b, and the squared norm by c (2 q + c).
            a, b = step_size * target, step_size * difference
            slope = 2 * unit * a * (q + b)
            intercept = squared_norm + unit * b * (2 * q + b) + unit * a * a * max_squared_norm
            squared_norm = slope * inverse_scale + intercept
            add_to_weight(critic, row, a * inverse_scale + b, scale_sum)
            td_error = target + scale * difference
            squared_error_sum += td_error * td_error

            projected_count += squared_norm > max_squared_norm
            max_squared_norm = max(max_squared_norm, squared_norm)
            inverse_scale = math.sqrt(max_squared_norm)
            scale = 1 / inverse_scale
            if unlikely(max_squared_norm > 1 / MIN_SCALE**2):
                scale, inverse_scale, scale_sum, squared_norm, _ = reset_scale(
                    critic, scale, scale_sum
                )
                squared_norm = max_squared_norm = squared_norm * unit
            else:
                scale_sum += scale
    squared_norms = squared_norm * squared_radius, max_squared_norm * squared_radius
    store_scale_state(critic, ScaleState(scale, inverse_scale, scale_sum, *squared_norms))
    loop_state.squared_error_sum += squared_error_sum
    return end
