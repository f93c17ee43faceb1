"""A model in the solver's form: reachable states in blocks, scaled rewards and root beliefs."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from fastac.kernels.planning.partition import merge_blocks
from fastac.kernels.planning.structures import ACTION_ALIGNMENT, OUTCOME_DTYPE, BlockModel
from fastac.models.finite import Model

_MAX_VISITS_PER_STATE = 200  # of the partition; beyond that, all states form one block


@dataclass(frozen=True, eq=False)
class PlanningProblem:
    """The solver's input.

    Without a first observation, the only root is certain of an extra state that behaves like the
    start distribution. The start distribution then does not force its states into one block.

    Attributes:
        tables: The kernels' arrays. Rewards are divided by `reward_scale`, a power of two.
        original_states: The model's index of each state; `model.states` for the extra state.
        block_indptr: The first state of each block, and the number of states.
        roots: The beliefs before the first action, as [root, state].
        root_observations: Each root's first observation; `model.observations` if there is none.
        successor_sizes: The most successor entries of each block and action.
    """

    model: Model
    tables: BlockModel
    reward_scale: float
    original_states: np.ndarray
    block_indptr: np.ndarray
    roots: sparse.csr_array
    root_probabilities: np.ndarray
    root_observations: np.ndarray
    successor_sizes: np.ndarray

    @property
    def entry_count(self) -> int:
        """The number of stored transition and observation probabilities."""
        return len(self.tables.transition_states) + len(self.tables.observation_indices)

    @cached_property
    def uniform_beliefs(self) -> sparse.csr_array:
        """The uniform belief of each block, as [block, state]."""
        sizes, states = np.diff(self.block_indptr), np.arange(self.tables.state_count)
        return sparse.csr_array((1 / sizes.repeat(sizes), states, self.block_indptr))


def build_planning_problem(model: Model) -> PlanningProblem:
    """Convert `model` to the solver's form."""
    action_count, actions = model.actions, np.arange(model.actions)
    transition, reward, roots = _add_roots(model)
    root_observations = np.flatnonzero(np.diff(roots.indptr))
    roots = roots[root_observations]
    root_probabilities = roots.sum(axis=1)
    roots.data /= root_probabilities.repeat(np.diff(roots.indptr))

    # The extra state is never a next state, so any observation row will do for it.
    def select_observations(states: np.ndarray) -> sparse.csr_array:
        rows = actions[:, None] * model.states + np.minimum(states, model.states - 1)
        return model.observation[rows.ravel()]

    all_states = np.arange(transition.shape[1])
    states, state_blocks = _partition_states(transition, select_observations(all_states), roots)
    rows = (states[:, None] * action_count + actions).ravel()
    transition, observation = transition[rows][:, states], select_observations(states)
    reward = reward[states].ravel()
    reward_scale = 2.0 ** min(math.frexp(float(abs(reward).max()))[1], 1023)
    arrivals = _find_arrivals(transition, state_blocks, action_count)
    outcome_indptr, outcomes, successor_sizes = _find_outcomes(arrivals, observation, state_blocks)
    tables = BlockModel(
        len(states),
        action_count,
        -(-action_count // ACTION_ALIGNMENT) * ACTION_ALIGNMENT,
        float(model.discount),
        reward / reward_scale,
        *get_csr_arrays(transition),
        *get_csr_arrays(observation),
        state_blocks.astype(np.int32),
        *get_csr_arrays(arrivals)[:2],
        outcome_indptr,
        outcomes,
    )
    return PlanningProblem(
        model,
        tables,
        reward_scale,
        states,
        np.append(0, np.bincount(state_blocks).cumsum()),
        roots[:, states],
        root_probabilities,
        root_observations,
        successor_sizes.reshape(-1, action_count),
    )


def get_csr_arrays(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row pointers, column indices and values, in the types that kernels take."""
    return np.asarray(matrix.indptr, np.int32), np.asarray(matrix.indices, np.int32), matrix.data


def _add_roots(model: Model) -> tuple[sparse.csr_array, np.ndarray, sparse.csr_array]:
    """Return the transitions, the rewards and P(first observation, state)."""
    if model.first_observation is not None:
        joint = sparse.csr_array(model.first_observation.multiply(model.start[:, None]).T)
        joint.eliminate_zeros()
        return model.transition, model.reward, joint
    support, actions = np.flatnonzero(model.start), np.arange(model.actions)
    mixture = sparse.csr_array(
        (
            np.tile(model.start[support], model.actions),
            (support * model.actions + actions[:, None]).ravel(),
            np.arange(model.actions + 1) * len(support),
        ),
        shape=(model.actions, model.reward.size),
    )
    transition = sparse.vstack([model.transition, mixture @ model.transition], format="csr")
    transition.resize(transition.shape[0], model.states + 1)
    root = sparse.csr_array(([1.0], ([model.observations], [model.states])))
    return transition, np.vstack([model.reward, mixture @ model.reward.ravel()]), root


def _partition_states(
    transition: sparse.csr_array, observation: sparse.csr_array, roots: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray]:
    """Return the reachable states in breadth-first order of their blocks, and each one's block."""
    state_count = transition.shape[1]
    support = sparse.csr_array((np.ones(roots.nnz), roots.indices, roots.indptr), roots.shape)
    graph = sparse.block_array([[None, support.T], [support, None]], format="csr")
    components = csgraph.connected_components(graph, directed=False)[1][:state_count]
    labels = np.unique(components, return_index=True)[1][components]
    # Each block's members form a cycle, in ascending order.
    order = np.argsort(labels, kind="stable")
    next_members = np.empty(state_count, np.int64)
    is_last = np.append(np.diff(labels[order]) != 0, True)
    next_members[order] = np.where(is_last, labels[order], np.roll(order, -1))
    first_blocks = np.unique(labels[roots.indices])
    queue, is_queued, discovery_times, members = np.zeros((4, state_count), np.int64)
    queue[: len(first_blocks)], is_queued[first_blocks] = first_blocks, 1
    discovery_times[roots.indices] = 1
    representatives, stamps = np.zeros((2, observation.shape[1]), np.int64)
    has_converged = merge_blocks(
        transition.shape[0] // state_count,
        *get_csr_arrays(transition)[:2],
        *get_csr_arrays(observation)[:2],
        labels,
        next_members,
        np.bincount(labels, minlength=state_count),
        queue,
        len(first_blocks),
        is_queued,
        discovery_times,
        members,
        representatives,
        stamps,
        _MAX_VISITS_PER_STATE * state_count,
    )
    if not has_converged:
        return np.arange(state_count), np.zeros(state_count, np.int64)
    states = np.argsort(discovery_times, kind="stable")[(discovery_times == 0).sum() :]
    _, first_indices, blocks = np.unique(labels[states], return_index=True, return_inverse=True)
    blocks = first_indices.argsort().argsort()[blocks]
    order = np.argsort(blocks, kind="stable")
    return states[order], blocks[order]


def _find_arrivals(
    transition: sparse.csr_array, state_blocks: np.ndarray, action_count: int
) -> sparse.csr_array:
    """Return a matrix [block * action_count + action, state] whose entries are the next states."""
    block_rows = (state_blocks[:, None] * action_count + np.arange(action_count)).ravel()
    membership = sparse.csr_array(
        (np.ones(len(block_rows)), (block_rows, np.arange(len(block_rows))))
    )
    arrivals = membership @ transition
    arrivals.sort_indices()
    return arrivals


def _find_outcomes(
    arrivals: sparse.csr_array, observation: sparse.csr_array, state_blocks: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the outcomes' row pointers and records, and each row's count of successor entries."""
    state_count, row_count = len(state_blocks), arrivals.shape[0]
    actions = np.arange(row_count) % (observation.shape[0] // state_count)
    columns = actions.repeat(np.diff(arrivals.indptr)) * state_count + arrivals.indices
    support = sparse.csr_array(
        (np.ones(observation.nnz), observation.indices, observation.indptr), observation.shape
    )

    def sum_over_arrivals(values: np.ndarray) -> sparse.csr_array:
        shape = (row_count, observation.shape[0])
        sums = sparse.csr_array((values, columns, arrivals.indptr), shape) @ support
        sums.sort_indices()
        return sums

    counts = sum_over_arrivals(np.ones(arrivals.nnz))
    block_sums = sum_over_arrivals(state_blocks[arrivals.indices] + 1.0)
    offsets = np.append(0, counts.data.cumsum())
    outcomes = np.zeros(counts.nnz, OUTCOME_DTYPE)
    outcomes["observation"] = counts.indices
    outcomes["block"] = block_sums.data / counts.data - 1  # an outcome's states share one block
    outcomes["offset"] = offsets[:-1] - offsets[counts.indptr[:-1]].repeat(np.diff(counts.indptr))
    return (
        counts.indptr.astype(np.int32),
        outcomes,
        np.diff(offsets[counts.indptr]).astype(np.int64),
    )
