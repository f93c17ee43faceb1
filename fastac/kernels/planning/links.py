"""The transitions of a memory whose agent states are alpha vectors with typical beliefs.

An agent state has one entry for each outcome of its block, over all actions. The entries of agent
state z start at `entry_indptr[z]`, and its belief is row z of the given CSR arrays.
"""

import numpy as np

from fastac.jit.decorators import kernel
from fastac.kernels.planning.intrinsics import get_record, to_int64
from fastac.kernels.planning.lower_bound import select_alpha
from fastac.kernels.planning.structures import AlphaSet, BlockModel, Workspace
from fastac.kernels.planning.successors import compute_successors, normalize_successor

ENTRY_DTYPE = np.dtype([("probability", float), ("lower", float), ("alpha", np.int64)])


@kernel
def link_successors(
    model: BlockModel,
    alpha_set: AlphaSet,
    workspace: Workspace,
    belief_indptr: np.ndarray,
    states: np.ndarray,
    probabilities: np.ndarray,
    entry_indptr: np.ndarray,
    entries: np.ndarray,
) -> None:
    """Write the probability of each possible entry, and the best alpha vector for its successor."""
    next_states, next_probabilities = workspace.successor_states, workspace.successor_probabilities
    for z in range(len(belief_indptr) - 1):
        first, last = belief_indptr[z], belief_indptr[z + 1]
        block_row = model.state_blocks[states[first]] * model.action_count
        shift = entry_indptr[z] - model.outcome_indptr[block_row]
        for action in range(model.action_count):
            compute_successors(model, workspace, states, probabilities, first, last, action)
            row = block_row + action
            for index in range(model.outcome_indptr[row], model.outcome_indptr[row + 1]):
                outcome = get_record(model.outcomes, index)
                start, end = to_int64(outcome.offset), workspace.cursors[outcome.observation]
                if end > start:
                    entry, block = get_record(entries, shift + index), to_int64(outcome.block)
                    entry.probability = normalize_successor(workspace, start, end)
                    select_alpha(
                        alpha_set,
                        workspace,
                        entry,
                        to_int64(0),
                        block,
                        next_states,
                        next_probabilities,
                        start,
                        end,
                    )


@kernel
def push_beliefs(
    model: BlockModel,
    workspace: Workspace,
    belief_indptr: np.ndarray,
    states: np.ndarray,
    probabilities: np.ndarray,
    entry_indptr: np.ndarray,
    action_weights: np.ndarray,
    target_offsets: np.ndarray,
    inflows: np.ndarray,
) -> None:
    """Add each entry's P(s', o | z, a) to `inflows[target_offsets[entry] + s']`.

    Each term is multiplied by `action_weights[z * action_count + a]`.
    """
    for z in range(len(belief_indptr) - 1):
        first, last = belief_indptr[z], belief_indptr[z + 1]
        block_row = model.state_blocks[states[first]] * model.action_count
        shift = entry_indptr[z] - model.outcome_indptr[block_row]
        for action in range(model.action_count):
            weight, row = action_weights[z * model.action_count + action], block_row + action
            if weight == 0:
                continue
            compute_successors(model, workspace, states, probabilities, first, last, action)
            for index in range(model.outcome_indptr[row], model.outcome_indptr[row + 1]):
                outcome, offset = get_record(model.outcomes, index), target_offsets[shift + index]
                for k in range(outcome.offset, workspace.cursors[outcome.observation]):
                    state = workspace.successor_states[k]
                    inflows[offset + state] += weight * workspace.successor_probabilities[k]
