"""A weight vector that is projected on a ball after every step, with the mean of its iterates.

Both cost O(1) a step. The vector is scale * unscaled, so a projection changes only the scale. The
sum of the iterates is scale_sum * unscaled - sum_offset, so a step changes only its own entries.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastac.jit.decorators import inline_reassociating, inlined, inner
from fastac.jit.intrinsics import unlikely
from fastac.kernels.vectors import fill_vector

MIN_SCALE = 1e-4  # below it, scale_sum * unscaled - sum_offset would cancel too many digits


class ScaleState(NamedTuple):
    """The scalars that change at each step. An update loop keeps them in registers."""

    scale: float
    inverse_scale: float
    scale_sum: float  # over the iterates so far, including the current one
    squared_norm: float  # of `unscaled`
    max_squared_norm: float  # of `unscaled`; above it the vector is outside the ball


WEIGHT_STATE_DTYPE = np.dtype(
    [
        *((name, float) for name in ScaleState._fields),
        ("touched_count", int),
        ("was_rescaled", int),  # whether every entry has changed since the last reset
    ]
)


class ProjectedWeights(NamedTuple):
    """If an iteration changes few entries, they are tracked, and later passes visit only them.

    Entries are tracked in groups of `group_size` neighbors. If `is_touched` is empty, nothing is
    tracked and `touched_groups` lists every group.
    """

    unscaled: np.ndarray
    sum_offset: np.ndarray
    state: Any  # a record of WEIGHT_STATE_DTYPE
    radius: float
    touched_groups: np.ndarray  # the first `state.touched_count` are valid
    is_touched: np.ndarray  # [group]
    group_size: int


def create_weights(
    group_count: int, group_size: int, radius: float, tracks_touched: bool, extra_count: int = 0
) -> ProjectedWeights:
    """Return a zero vector, followed by `extra_count` entries that are scaled along with it."""
    state = np.zeros(1, WEIGHT_STATE_DTYPE)[0]
    state["touched_count"] = 0 if tracks_touched else group_count
    size = group_count * group_size + extra_count
    return ProjectedWeights(
        unscaled=np.zeros(size),
        sum_offset=np.zeros(size),
        state=state,
        radius=radius,
        touched_groups=np.arange(group_count + 1, dtype=np.uint32),
        is_touched=np.zeros(group_count if tracks_touched else 0, np.uint8),
        group_size=group_size,
    )


def compute_mean_iterate(weights: ProjectedWeights, step_count: int) -> np.ndarray:
    """Return `compute_mean_entry` for the whole vector, from Python."""
    earlier_scale_sum = weights.state["scale_sum"] - weights.state["scale"]
    return (earlier_scale_sum * weights.unscaled - weights.sum_offset) / step_count


@inlined
def compute_mean_entry(
    weights: ProjectedWeights, unscaled: float, sum_offset: float, step_count: int
) -> float:
    """Average an entry, or a linear function of the entries, over all iterates but the last."""
    return ((weights.state.scale_sum - weights.state.scale) * unscaled - sum_offset) / step_count


@inlined
def load_scale_state(weights: ProjectedWeights) -> ScaleState:
    state = weights.state
    return ScaleState(
        state.scale,
        state.inverse_scale,
        state.scale_sum,
        state.squared_norm,
        state.max_squared_norm,
    )


@inlined
def store_scale_state(weights: ProjectedWeights, scale_state: ScaleState) -> None:
    state = weights.state
    (
        state.scale,
        state.inverse_scale,
        state.scale_sum,
        state.squared_norm,
        state.max_squared_norm,
    ) = scale_state


@inlined
def add_to_weight(weights: ProjectedWeights, index: int, change: float, scale_sum: float) -> float:
    """Add `change` to one entry of `unscaled`, and return the change of its squared norm."""
    before = weights.unscaled[index]
    after = weights.unscaled[index] = before + change
    weights.sum_offset[index] += change * scale_sum
    return change * (before + after)


@inline_reassociating
def add_to_all_weights(
    weights: ProjectedWeights, values: np.ndarray, start: int, factor: float, scale_sum: float
) -> float:
    """Apply `add_to_weight` to every entry i, with the change factor * values[start + i]."""
    squared_norm_change = 0.0
    for i in range(len(weights.unscaled)):
        squared_norm_change += add_to_weight(weights, i, factor * values[start + i], scale_sum)
    return squared_norm_change


@inlined
def project_weights(
    weights: ProjectedWeights, state: ScaleState, squared_norm_change: float
) -> ScaleState:
    """Finish a step: project the vector on the ball, and add it to the sum of the iterates."""
    scale, inverse_scale, scale_sum, squared_norm, max_squared_norm = state
    squared_norm += squared_norm_change
    if squared_norm > max_squared_norm:
        norm = math.sqrt(squared_norm)
        scale, inverse_scale = weights.radius / norm, norm * (1 / weights.radius)
        max_squared_norm = squared_norm
        if unlikely(scale < MIN_SCALE):
            return reset_scale(weights, scale, scale_sum)
    return ScaleState(scale, inverse_scale, scale_sum + scale, squared_norm, max_squared_norm)


@inlined
def reset_scale(weights: ProjectedWeights, scale: float, scale_sum: float) -> ScaleState:
    """Finish a projected step, which `scale_sum` excludes, by moving `scale` into the entries."""
    for i in range(len(weights.unscaled)):
        weights.sum_offset[i] -= scale_sum * weights.unscaled[i]
        weights.unscaled[i] *= scale
    weights.state.was_rescaled = 1
    squared_norm = weights.radius * weights.radius if scale else math.nan
    return ScaleState(1.0, 1.0, 1.0, squared_norm, squared_norm)


@inlined
def touch_group(weights: ProjectedWeights, group: int) -> None:
    """Append `group` to `touched_groups` unless it is there, without a branch."""
    weights.touched_groups[weights.state.touched_count] = group
    weights.state.touched_count += 1 - weights.is_touched[group]
    weights.is_touched[group] = 1


@inner
def reset_weights(weights: ProjectedWeights, warm_start: bool) -> None:
    """Clear the sum of the iterates. Keep the last one if `warm_start`, or else set it to zero."""
    state = weights.state
    if state.was_rescaled or not len(weights.is_touched):
        fill_vector(weights.sum_offset, len(weights.sum_offset), 0.0)
        fill_vector(weights.unscaled, 0 if warm_start else len(weights.unscaled), 0.0)
    if len(weights.is_touched):
        for j in range(state.touched_count):
            group = weights.touched_groups[j]
            weights.is_touched[group] = 0
            for i in range(group * weights.group_size, (group + 1) * weights.group_size):
                weights.sum_offset[i] = 0.0
                weights.unscaled[i] = weights.unscaled[i] if warm_start else 0.0
        state.touched_count = 0
    if not warm_start:
        store_scale_state(weights, ScaleState(1.0, 1.0, 0.0, 0.0, weights.radius * weights.radius))
    state.scale_sum, state.was_rescaled = state.scale, 0
