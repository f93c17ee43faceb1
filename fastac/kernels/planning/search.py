"""Heuristic search: trials that descend from a root to where the gap arises, and back up.

The gap at an edge has two parts: the gaps of the nodes that interpolate its belief, and the local
interpolation error. A trial creates a node only where the local error is significant, and
otherwise continues from one of those nodes.
"""

import math
from typing import Any

import numpy as np

from fastac.jit.decorators import StructKernel, inlined
from fastac.kernels.planning.backup import (
    append_alpha,
    back_up_upper,
    find_lower_action,
    find_or_add_child,
    get_scan_limit,
    is_competitive,
    refine_row,
    update_lower,
)
from fastac.kernels.planning.intrinsics import get_record, to_int64
from fastac.kernels.planning.lower_bound import compute_alpha, index_alpha
from fastac.kernels.planning.structures import (
    MAX_TRIAL_STEPS,
    AlphaSet,
    BeliefGraph,
    BlockModel,
    Workspace,
)
from fastac.kernels.planning.upper_bound import (
    back_up_corner,
    back_up_q,
    evaluate_edge,
    update_point,
)
from fastac.kernels.rng.splitmix64 import draw_uniform

# The operations of `apply_operation`. Threads may run the first two on disjoint items.
SELECT_ALPHA = 0
REFINE_NODE = 1
UPDATE_POINT = 2
BACK_UP_NODE = 3
APPEND_ALPHA = 4
INDEX_ALPHA = 5
SWEEP_ALPHA = 6
SWEEP_CORNER = 7
SWEEP_NODE = 8
RUN_TRIALS = 9

_MIN_IMPROVEMENT = 1e-3  # times (1 - discount) times the gap, for a new alpha vector
_DEPTH_SHARE = 0.35  # a trial ends where the discounted gap is below this share of the first
_MAX_NEW_NODES = 25  # of one trial
_REVISIT_STOP_PROBABILITY = 0.1
_LOWER_TRIAL_PERIOD = 4  # one trial in this many follows the lower bound's actions
# A trial creates a node with probability local error / (local share * gap). A selective trial,
# whose share is 1, improves the nodes and corners that many edges depend on.
_LOCAL_SHARE, _SELECTIVE_PROBABILITY = 0.1, 0.3
_EXPLORATION_STOP_PROBABILITY = 0.06  # at each step of the walk
_RESCAN_SHARE = 0.2  # of a node's gap: a global update reinterpolates the actions within it


@inlined
def _has_capacity(counters: Any, limits: Any) -> bool:
    return (
        counters.nodes < limits.nodes
        and counters.belief_entries < limits.belief_entries
        and counters.edges < limits.edges
        and counters.weights < limits.weights
        and counters.alphas < limits.alphas
        and counters.links < limits.links
        and counters.alpha_entries < limits.alpha_entries
    )


@inlined
def _start_trial(graph: BeliefGraph, search: Any, rng: Any) -> bool:
    """Draw a root in proportion to its share of the gap. Return False if the gap is closed."""
    gap, root = 0.0, graph.corner_count
    for index in range(len(graph.root_probabilities)):
        node = get_record(graph.nodes, graph.corner_count + index)
        share = graph.root_probabilities[index] * (node.upper - node.lower)
        gap += share
        if draw_uniform(rng) * gap < share:
            root = graph.corner_count + index
    search.is_exploring = search.exploration > 0
    if gap <= search.precision and not search.is_exploring:
        return False
    search.trial_count += 1
    search.node, search.action, search.created_count = root, -1, 0
    search.follows_lower = search.trial_count % _LOWER_TRIAL_PERIOD == 0
    search.threshold = gap * _DEPTH_SHARE
    search.local_share = 1.0 if draw_uniform(rng) < _SELECTIVE_PROBABILITY else _LOCAL_SHARE
    return True


@inlined
def _draw_edge(
    model: BlockModel, graph: BeliefGraph, workspace: Workspace, search: Any, rng: Any, row: Any
) -> int:
    """Draw an edge in proportion to its probability times its gap above the threshold, or -1."""
    chosen, total = -1, 0.0
    for edge_index in range(row.edge_start, row.edge_end):
        edge = get_record(graph.edges, edge_index)
        upper = evaluate_edge(graph, graph.q, model.action_stride, edge_index, workspace.q)
        excess = 1.0 if search.is_exploring else upper - edge.lower - search.threshold
        excess *= edge.probability
        if excess > 0:
            total += excess
            if draw_uniform(rng) * total < excess:
                chosen = edge_index
    return chosen


@inlined
def _follow_edge(
    model: BlockModel,
    graph: BeliefGraph,
    workspace: Workspace,
    search: Any,
    rng: Any,
    action: int,
    edge_index: int,
) -> None:
    """Move the trial to the edge's own belief, or to one of the nodes that interpolate it."""
    edge, stride = get_record(graph.edges, edge_index), model.action_stride
    upper, next_action = evaluate_edge(graph, graph.q, stride, edge_index, workspace.q), 0
    while next_action < model.action_count - 1 and workspace.q[next_action] < upper:
        next_action += 1
    component, inherited_gap, gap = -1, 0.0, upper - edge.lower
    for k in range(edge.start, edge.end):
        index = graph.weight_nodes[k]
        lower = get_record(graph.nodes, index).lower
        share = graph.weights[k] * (graph.q[index * stride + next_action] - lower)
        if share > 0:
            inherited_gap += share
            if draw_uniform(rng) * inherited_gap < share:
                component = index
    workspace.meter.work += 5 * (edge.end - edge.start)
    is_inherited = draw_uniform(rng) * search.local_share * gap >= gap - inherited_gap
    if component >= 0 and is_inherited and not search.is_exploring:
        search.node, search.action = component, next_action
        return
    node_count = graph.counters.nodes
    edge.child = find_or_add_child(
        model, graph, workspace, to_int64(search.node), action, edge_index, search.truncation
    )
    search.node, search.action = edge.child, -1
    search.created_count += 0 if search.is_exploring else graph.counters.nodes - node_count


@inlined
def _descend(
    model: BlockModel,
    graph: BeliefGraph,
    alpha_set: AlphaSet,
    workspace: Workspace,
    search: Any,
    rng: Any,
    path: np.ndarray,
) -> None:
    """Take one step of the trial's forward pass."""
    node_index = to_int64(search.node)
    node = get_record(graph.nodes, node_index)
    update_lower(graph, alpha_set, workspace, node)
    action = back_up_upper(model, graph, alpha_set, workspace, node_index)
    if search.is_exploring and draw_uniform(rng) < _EXPLORATION_STOP_PROBABILITY:
        search.is_exploring = False
        search.threshold = max(_DEPTH_SHARE * (node.upper - node.lower), search.precision)
    if search.is_exploring and draw_uniform(rng) < search.exploration:
        action = to_int64(draw_uniform(rng) * model.action_count)
    elif search.follows_lower or search.is_exploring:
        action = find_lower_action(model, graph, node_index)
    elif search.action >= 0:
        action = to_int64(search.action)
    row = get_record(graph.rows, node_index * model.action_count + action)
    if row.edge_end == 0:
        limit = get_scan_limit(graph, row)
        refine_row(model, graph, alpha_set, workspace, node_index, action, limit, to_int64(-1))
    search.threshold /= model.discount
    edge_index = _draw_edge(model, graph, workspace, search, rng, row)
    is_revisit = node.last_trial == search.trial_count and not search.is_exploring
    node.last_trial = search.trial_count
    node.visit_count += 1
    step = get_record(path, search.depth)
    step.node, step.action, step.edge = node_index, action, edge_index
    search.depth += 1
    if (
        edge_index < 0
        or search.depth >= MAX_TRIAL_STEPS
        or search.created_count >= _MAX_NEW_NODES
        or (is_revisit and draw_uniform(rng) < _REVISIT_STOP_PROBABILITY)
        or graph.counters.backups + search.depth >= search.max_backups
        or workspace.meter.work >= search.max_work
    ):
        search.node = -1
    else:
        _follow_edge(model, graph, workspace, search, rng, action, edge_index)


@inlined
def _back_up(
    model: BlockModel,
    graph: BeliefGraph,
    alpha_set: AlphaSet,
    workspace: Workspace,
    node_index: int,
) -> None:
    """Back up both bounds at a node."""
    node = get_record(graph.nodes, node_index)
    update_lower(graph, alpha_set, workspace, node)
    back_up_upper(model, graph, alpha_set, workspace, node_index)
    margin = _MIN_IMPROVEMENT * (1 - model.discount) * max(node.upper - node.lower, 0.0)
    min_value = node.lower + margin + 1e-14 * abs(node.lower)
    if append_alpha(model, graph, alpha_set, workspace, node_index, min_value):
        # Selection in float32 may miss a small improvement, so it is recorded directly.
        action = get_record(alpha_set.alphas, graph.counters.alphas - 1).action
        node.lower = get_record(graph.rows, node_index * model.action_count + action).lower
        node.alpha, node.alpha_count = graph.counters.alphas - 1, graph.counters.alphas
        index_alpha(alpha_set, workspace, graph.counters.alphas - 1)
    graph.counters.backups += 1


@inlined
def _run_trials(
    model: BlockModel,
    graph: BeliefGraph,
    alpha_set: AlphaSet,
    workspace: Workspace,
    search: Any,
    rng: Any,
    path: np.ndarray,
    limits: Any,
) -> None:
    """Run trials until `round_work`. At `pause_work`, return so that a later call resumes."""
    meter = workspace.meter
    while meter.work < search.pause_work:
        if not _has_capacity(graph.counters, limits):
            return
        meter.work += 200
        if search.node >= 0:
            _descend(model, graph, alpha_set, workspace, search, rng, path)
        elif search.depth > 0:
            search.depth -= 1
            step = get_record(path, search.depth)
            node_index, action = to_int64(step.node), to_int64(step.action)
            row = get_record(graph.rows, node_index * model.action_count + action)
            limit = get_scan_limit(graph, row)
            edge_index = to_int64(step.edge)
            refine_row(model, graph, alpha_set, workspace, node_index, action, limit, edge_index)
            _back_up(model, graph, alpha_set, workspace, node_index)
        elif (
            meter.work >= search.round_work
            or graph.counters.backups >= search.max_backups
            or not _start_trial(graph, search, rng)
        ):
            return


@StructKernel
def apply_operation(
    operation: int,
    items: np.ndarray,
    repeat_count: int,
    iterate: np.ndarray,
    model: BlockModel,
    graph: BeliefGraph,
    alpha_set: AlphaSet,
    workspace: Workspace,
    search: Any,
    rng: Any,
    path: np.ndarray,
    limits: Any,
) -> None:
    """Apply `operation` to each of the nodes, states or alpha vectors `items`, repeatedly.

    All operations share this entry point so that their common callees are compiled once. The
    sweeps of Q-values update `iterate` in place. `limits` has the largest counters at which one
    more backup is certain to fit in the arenas; at those, the call returns early.
    """
    if operation == RUN_TRIALS:
        _run_trials(model, graph, alpha_set, workspace, search, rng, path, limits)
        return
    for _ in range(repeat_count):
        for position in range(len(items)):
            item = items[position]
            if operation == SWEEP_NODE:
                back_up_q(model, graph, workspace, iterate, item)
            elif operation == SWEEP_ALPHA:
                compute_alpha(model, alpha_set, workspace, item)
            elif operation == SWEEP_CORNER:
                back_up_corner(model, workspace, iterate, graph.corner_values, item)
            elif operation == INDEX_ALPHA:
                index_alpha(alpha_set, workspace, item)
            elif operation == UPDATE_POINT:
                update_point(model, graph, item)
            elif operation == SELECT_ALPHA:
                update_lower(graph, alpha_set, workspace, get_record(graph.nodes, item))
            elif operation == REFINE_NODE:
                for action in range(model.action_count):
                    row = get_record(graph.rows, item * model.action_count + action)
                    if row.edge_end > 0 and is_competitive(model, graph, item, action, 1.0):
                        limit = get_scan_limit(graph, row)
                        if not is_competitive(model, graph, item, action, _RESCAN_SHARE):
                            limit = 0
                        refine_row(
                            model, graph, alpha_set, workspace, item, action, limit, to_int64(-1)
                        )
            elif not _has_capacity(graph.counters, limits):
                return
            elif operation == BACK_UP_NODE:
                _back_up(model, graph, alpha_set, workspace, item)
            else:
                append_alpha(model, graph, alpha_set, workspace, item, -math.inf)
