"""Partition the reachable states into blocks, such that no reachable belief spans two blocks.

This finds the state variables that the agent always knows, whether or not a file declares them.
"""

import numpy as np

from fastac.jit.decorators import kernel


@kernel
def merge_blocks(
    action_count: int,
    transition_indptr: np.ndarray,
    transition_states: np.ndarray,
    observation_indptr: np.ndarray,
    observation_indices: np.ndarray,
    labels: np.ndarray,
    next_members: np.ndarray,
    sizes: np.ndarray,
    queue: np.ndarray,
    queue_length: int,
    is_queued: np.ndarray,
    discovery_times: np.ndarray,
    members: np.ndarray,
    representatives: np.ndarray,
    stamps: np.ndarray,
    max_visits: int,
) -> bool:
    """Merge blocks until the successors of each block, action and observation share a block.

    `labels[s]` is the representative state of the block of s, `next_members` links each block into
    a cycle, and `queue` is a ring buffer of blocks to process. `discovery_times` receives a
    breadth-first rank for each reachable state, and stays 0 for the others.

    Returns:
        Whether the partition converged within `max_visits` visits of a state.
    """
    state_count = len(labels)
    head = stamp = visit_count = 0
    while queue_length > 0 and visit_count < max_visits:
        block = queue[head]
        head, queue_length = (head + 1) % state_count, queue_length - 1
        is_queued[block] = 0
        if labels[block] != block:
            continue
        member, member_count = block, sizes[block]
        for index in range(member_count):
            members[index] = member
            member = next_members[member]
        visit_count += member_count
        for action in range(action_count):
            stamp += 1
            for index in range(member_count):
                row = members[index] * action_count + action
                for entry in range(transition_indptr[row], transition_indptr[row + 1]):
                    state = transition_states[entry]
                    has_changed = discovery_times[state] == 0
                    if has_changed:
                        discovery_times[state] = stamp + 1
                    arrival = action * state_count + state
                    for k in range(observation_indptr[arrival], observation_indptr[arrival + 1]):
                        observation = observation_indices[k]
                        if stamps[observation] != stamp:
                            stamps[observation], representatives[observation] = stamp, state
                        larger, smaller = labels[representatives[observation]], labels[state]
                        if larger != smaller:
                            has_changed = True
                            if sizes[larger] < sizes[smaller]:
                                larger, smaller = smaller, larger
                            member = smaller
                            for _ in range(sizes[smaller]):
                                labels[member] = larger
                                member = next_members[member]
                            sizes[larger] += sizes[smaller]
                            member = next_members[larger]
                            next_members[larger] = next_members[smaller]
                            next_members[smaller] = member
                    if has_changed and is_queued[labels[state]] == 0:
                        is_queued[labels[state]] = 1
                        queue[(head + queue_length) % state_count] = labels[state]
                        queue_length += 1
    return queue_length == 0
