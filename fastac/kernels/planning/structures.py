"""The solver's data: the model, the belief graph, the alpha vectors and per-thread buffers.

Variable-length data is bump-allocated from arenas, whose fill levels are in `COUNTERS_DTYPE`.
"""

from typing import Any, NamedTuple

import numpy as np

TILE_WIDTH = 32  # alpha vectors that one SIMD pass compares
ACTION_ALIGNMENT = 4  # rows of Q-values are padded to a multiple of this
MAX_CANDIDATES = 12  # belief points that one scan may add to a linear program
MAX_RETAINED = 24  # points of the previous solution that a linear program keeps
MAX_COLUMNS = MAX_CANDIDATES + MAX_RETAINED + 1  # and the edge's child
MAX_TRIAL_STEPS = 4096


def _define_record(integers: str, floats: str = "") -> np.dtype:
    fields = [(name, np.float64) for name in floats.split()]
    return np.dtype(fields + [(name, np.int32) for name in integers.split()], align=True)


# A possible observation after an action in a block. `offset` is its segment of the successor
# buffers, and `block` is the block of the successor belief.
OUTCOME_DTYPE = _define_record("observation block offset")

# A belief. `alpha` is the best of the first `alpha_count` alpha vectors there, with value `lower`.
# `mode` is the belief entry with the highest probability, and `slot` the node's position in the
# point list of that entry's state, or -1 for a corner or a root.
NODE_DTYPE = _define_record(
    "block start end mode slot alpha alpha_count next_in_bucket last_trial visit_count key",
    "upper lower",
)

# A node and an action. It is unexpanded while `edge_end` is 0. `node_count` and `alpha_count` are
# the sizes of the two bounds when its edges were last compared with them.
ROW_DTYPE = _define_record("edge_start edge_end node_count alpha_count", "reward lower")

# A row and an observation. The successor belief is the combination of nodes in the weight entries
# from `start` to `end`, of which the first `point_count` are not corners. `child` is the node that
# was created for it, or -1.
EDGE_DTYPE = _define_record("outcome child start end point_count alpha", "probability lower")

# A controller node. Its links start at `link_start`, one for each outcome of its block and action.
# `offset` locates its alpha vector, and is -1 once that has been pruned.
ALPHA_DTYPE = _define_record("block action link_start offset")

# `default_alpha` has the highest sum over the block's states, `default_sum`.
BLOCK_DTYPE = _define_record("start size newest_tile default_alpha", "default_sum")
TILE_DTYPE = _define_record("previous offset count")
POINT_LIST_DTYPE = _define_record("start count capacity")
PATH_DTYPE = _define_record("node action edge")

COUNTERS_DTYPE = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("nodes", "belief_entries", "edges", "weights", "points"),
            *("alphas", "links", "alpha_entries", "tiles", "tile_entries", "backups"),
        )
    ]
)

# The current trial, and the limits of the current call. `node` is -1 on the way back to the root.
# With a positive `exploration`, each trial begins with a walk that includes random actions.
SEARCH_DTYPE = _define_record(
    "node action depth created_count trial_count follows_lower is_exploring",
    "threshold local_share exploration precision truncation "
    "pause_work round_work max_work max_backups",
)
# An integer, so that the total does not depend on how threads share the work.
WORK_DTYPE = np.dtype([("work", np.int64)])


class BlockModel(NamedTuple):
    """A POMDP whose states are numbered so that every belief lies in one contiguous block."""

    state_count: int
    action_count: int
    action_stride: int
    discount: float
    reward: np.ndarray  # [s * action_count + a]
    transition_indptr: np.ndarray  # [s * action_count + a]
    transition_states: np.ndarray
    transition_probabilities: np.ndarray
    observation_indptr: np.ndarray  # [a * state_count + s']
    observation_indices: np.ndarray
    observation_probabilities: np.ndarray
    state_blocks: np.ndarray  # [s]
    arrival_indptr: np.ndarray  # [block * action_count + a]
    arrival_states: np.ndarray  # the possible next states
    outcome_indptr: np.ndarray  # [block * action_count + a]
    outcomes: np.ndarray


class BeliefGraph(NamedTuple):
    """The upper bound: Q-values at nodes, and each successor as a combination of nodes.

    A corner is the belief that is certain of one state. If `corner_count` is positive, node s is
    the corner of state s and `corner_q` is `q`. Otherwise the corners' Q-values are constant, and
    their contribution to each edge is precomputed in `edge_constants`.
    """

    corner_count: int
    root_probabilities: np.ndarray  # the roots are the nodes that follow the corners
    counters: Any
    nodes: np.ndarray
    rows: np.ndarray  # [node * action_count + a]
    edges: np.ndarray
    q: np.ndarray  # [node * action_stride + a]
    corner_q: np.ndarray  # [s * action_stride + a]
    corner_values: np.ndarray  # [s]
    belief_states: np.ndarray
    belief_probabilities: np.ndarray
    weight_nodes: np.ndarray
    weights: np.ndarray
    edge_constants: np.ndarray  # [edge * action_stride + a]
    buckets: np.ndarray  # a hash table of beliefs: node + 1, or 0 for an empty bucket
    point_lists: np.ndarray  # [s]: the nodes whose most probable state is s
    point_nodes: np.ndarray
    point_keys: np.ndarray  # a node's gain over the corners, divided by its highest probability


class AlphaSet(NamedTuple):
    """The lower bound: controller nodes, each with a vector that its true value is at least.

    Tiles contain float32 copies of the vectors less `reference`, as [state, lane]. They only select
    a vector; every reported value is computed from the float64 `values`.
    """

    counters: Any
    alphas: np.ndarray
    links: np.ndarray
    values: np.ndarray
    blocks: np.ndarray
    tiles: np.ndarray
    tile_alphas: np.ndarray  # [tile * TILE_WIDTH + lane]
    tile_values: np.ndarray
    reference: np.ndarray  # [s]


class Workspace(NamedTuple):
    """One thread's buffers. `meter.work` estimates its nanoseconds from operation counts."""

    meter: Any
    predicted: np.ndarray  # [s], zero between calls
    touched: np.ndarray
    cursors: np.ndarray  # [o]
    successor_states: np.ndarray
    successor_probabilities: np.ndarray
    reciprocals: np.ndarray  # [s], infinite between calls
    positions: np.ndarray  # [s]
    tableau: np.ndarray  # [column * row_count + row]
    candidates: np.ndarray
    costs: np.ndarray
    scales: np.ndarray
    column_labels: np.ndarray
    row_labels: np.ndarray
    q: np.ndarray  # [action_stride]
    scores: np.ndarray  # [TILE_WIDTH], float32
    next_values: np.ndarray  # [s]
