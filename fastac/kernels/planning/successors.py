"""Bayes' rule for a sparse belief, for all observations at once."""

import numpy as np

from fastac.jit.decorators import inlined, inner
from fastac.kernels.planning.intrinsics import get_record, to_int64
from fastac.kernels.planning.structures import BlockModel, Workspace

_MIN_PROBABILITY = 1e-100  # smaller terms are far below rounding, and their products underflow


@inner
def compute_successors(
    model: BlockModel,
    workspace: Workspace,
    states: np.ndarray,
    probabilities: np.ndarray,
    start: int,
    end: int,
    action: int,
) -> float:
    """Write P(s', o | belief, action) to the successor buffers, and return the expected reward.

    The belief is entries `start` to `end` - 1 of `states` and `probabilities`. The entries of an
    outcome run from its `offset` to `workspace.cursors[outcome.observation]`.
    """
    predicted, touched, cursors = workspace.predicted, workspace.touched, workspace.cursors
    block_row = model.state_blocks[states[start]] * model.action_count + action
    for index in range(model.outcome_indptr[block_row], model.outcome_indptr[block_row + 1]):
        outcome = get_record(model.outcomes, index)
        cursors[outcome.observation] = outcome.offset
    reward, touched_count = 0.0, 0
    operation_count = model.outcome_indptr[block_row + 1] - model.outcome_indptr[block_row]
    for k in range(start, end):
        row, probability = states[k] * model.action_count + action, probabilities[k]
        reward += probability * model.reward[row]
        first, last = model.transition_indptr[row], model.transition_indptr[row + 1]
        operation_count += last - first + 2
        for entry in range(first, last):
            state = model.transition_states[entry]
            touched[touched_count] = state
            touched_count += predicted[state] == 0.0
            term = probability * model.transition_probabilities[entry]
            predicted[state] += max(term, _MIN_PROBABILITY)
    for k in range(touched_count):
        state = touched[k]
        row, probability = action * model.state_count + state, predicted[state]
        predicted[state] = 0.0
        first, last = model.observation_indptr[row], model.observation_indptr[row + 1]
        operation_count += last - first + 2
        for entry in range(first, last):
            observation = model.observation_indices[entry]
            cursor = cursors[observation]
            cursors[observation] = cursor + 1
            term = probability * model.observation_probabilities[entry]
            workspace.successor_states[cursor] = state
            workspace.successor_probabilities[cursor] = max(term, _MIN_PROBABILITY)
    workspace.meter.work += to_int64(30 + 1.3 * operation_count)
    return reward


@inlined
def normalize_successor(workspace: Workspace, start: int, end: int) -> float:
    """Normalize one outcome's entries in place, and return the observation's probability."""
    probabilities, total = workspace.successor_probabilities, 0.0
    for k in range(start, end):
        total += probabilities[k]
    scale = 1 / total
    for k in range(start, end):
        probabilities[k] *= scale
    return total
