"""The `markov` sampler: consecutive steps of one chain, which restarts with probability 1 - γ.

The segments between restarts are independent, so they are simulated in lockstep, one in each lane.
"""

from typing import NamedTuple

import numpy as np

from fastac.jit.decorators import StructKernel, inner
from fastac.kernels.finite.dynamics import Dynamics, StepBatch, sample_actions, sample_transitions
from fastac.kernels.finite.rollouts import complete_geometric_draw
from fastac.kernels.rng.alias import AliasTable, draw_from_single_row, draw_in_place
from fastac.kernels.rng.sfc64 import RandomBuffer
from fastac.kernels.vectors import copy_vector, fill_vector


class SegmentWorkspace(NamedTuple):
    """Scratch arrays for the segments of one batch."""

    lanes: StepBatch
    segment_starts: np.ndarray  # [segment]: the index of its first sample
    lane_starts: np.ndarray  # [lane]: the same, sorted by decreasing length
    length_counts: np.ndarray  # [length]
    interleaved_steps: np.ndarray  # each sample's four `StepBatch` values, in one cache line


def create_segment_workspace(size: int) -> SegmentWorkspace:
    """Allocate for batches of up to `size` - 2 samples."""
    segment_starts, lane_starts, length_counts, *lanes = np.zeros((7, size), np.uint32)
    return SegmentWorkspace(
        StepBatch(*lanes), segment_starts, lane_starts, length_counts, np.zeros(4 * size, np.int32)
    )


@StructKernel
def sample_markov_chain(
    dynamics: Dynamics,
    policy_table: AliasTable,
    first_pair: int,
    out: StepBatch,
    count: int,
    workspace: SegmentWorkspace,
    rng: RandomBuffer,
) -> int:
    """Fill `out` with `count` consecutive steps from `first_pair`, and return the next pair."""
    lanes, segment_starts, lane_starts, length_counts, steps = workspace
    lengths = lanes.reward_index  # unused until the lanes step
    segment_count = sample_count = drawn_count = first_drawn = 0
    while sample_count <= count:
        if segment_count == drawn_count:
            expected_count = int((count - sample_count) * (1 - dynamics.discount))
            drawn_count = min(segment_count + 8 + expected_count, count + 1)
            draw_from_single_row(dynamics.length_table, lengths, drawn_count - segment_count, rng)
            first_drawn = segment_count
        segment_starts[segment_count] = sample_count
        length = complete_geometric_draw(dynamics, lengths[segment_count - first_drawn], rng)
        sample_count += 1 + length
        segment_count += 1
    segment_starts[segment_count] = count
    max_length = _sort_by_length(segment_starts, segment_count, lane_starts, length_counts)

    draw_from_single_row(dynamics.initial_distribution, lanes.pair, segment_count, rng)
    draw_in_place(dynamics.emission, lanes.pair, segment_count, rng)
    lanes.pair[length_counts[segment_starts[1]] - 1] = first_pair
    for depth in range(max_length):
        active_count = length_counts[depth + 1]
        sample_actions(dynamics, policy_table, lanes.pair, lanes.action, active_count, rng)
        sample_transitions(dynamics, lanes, active_count, rng, True)
        for lane in range(active_count):
            j = 4 * (lane_starts[lane] + depth)
            steps[j], steps[j + 1] = lanes.pair[lane], lanes.action[lane]
            steps[j + 2], steps[j + 3] = lanes.reward_index[lane], lanes.next_pair[lane]
        copy_vector(lanes.next_pair, lanes.pair, active_count)
    for i in range(count):
        out.pair[i], out.action[i] = steps[4 * i], steps[4 * i + 1]
        out.reward_index[i], out.next_pair[i] = steps[4 * i + 2], steps[4 * i + 3]
    # A restart after the last sample leaves an empty segment, which has the last lane.
    ends_with_restart = segment_starts[segment_count - 1] == count
    return lanes.pair[segment_count - 1] if ends_with_restart else out.next_pair[count - 1]


@inner
def _sort_by_length(
    segment_starts: np.ndarray,
    segment_count: int,
    lane_starts: np.ndarray,
    length_counts: np.ndarray,
) -> int:
    """Fill `lane_starts` by counting sort, so that active lanes come first at every depth.

    length_counts[n] becomes the number of segments of at least n steps, and segment 0 comes last
    among those of its length. Returns the maximum length.
    """
    max_length = longer_count = 0
    for segment in range(segment_count):
        max_length = max(max_length, segment_starts[segment + 1] - segment_starts[segment])
    fill_vector(length_counts, max_length + 1, 0)
    for segment in range(segment_count):
        length_counts[segment_starts[segment + 1] - segment_starts[segment]] += 1
    for length in range(max_length, -1, -1):
        length_counts[length], longer_count = longer_count, longer_count + length_counts[length]
    for segment in range(segment_count - 1, -1, -1):
        length = segment_starts[segment + 1] - segment_starts[segment]
        lane_starts[length_counts[length]] = segment_starts[segment]
        length_counts[length] += 1
    return max_length
