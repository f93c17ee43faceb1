"""Creation, expansion and backup of the belief graph's nodes."""

import math
from typing import Any

import numpy as np

from fastac.jit.decorators import inlined, inner
from fastac.kernels.planning.intrinsics import get_record, to_int64
from fastac.kernels.planning.lower_bound import compute_alpha, select_alpha
from fastac.kernels.planning.structures import (
    MAX_CANDIDATES,
    MAX_COLUMNS,
    AlphaSet,
    BeliefGraph,
    BlockModel,
    Workspace,
)
from fastac.kernels.planning.successors import compute_successors, normalize_successor
from fastac.kernels.planning.upper_bound import (
    back_up_q,
    evaluate_belief,
    interpolate_edge,
    update_point,
)

_RARE_PROBABILITY = 0.01  # below it, an observation gets a linear program of
_RARE_CANDIDATES = 3  # this many new points
_STALE_SHARE = 0.1  # of all points: once that many are new, a row is reinterpolated
_EXPANSION_SHARE = 0.7  # of a node's gap: actions further below its upper bound stay unexpanded
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


@inner
def update_lower(graph: BeliefGraph, alpha_set: AlphaSet, workspace: Workspace, node: Any) -> None:
    """Compare a node's lower bound with the alpha vectors added since the last comparison."""
    select_alpha(
        alpha_set,
        workspace,
        node,
        to_int64(node.alpha_count),
        to_int64(node.block),
        graph.belief_states,
        graph.belief_probabilities,
        to_int64(node.start),
        to_int64(node.end),
    )
    node.alpha_count = graph.counters.alphas


@inner
def refine_row(
    model: BlockModel,
    graph: BeliefGraph,
    alpha_set: AlphaSet,
    workspace: Workspace,
    node_index: int,
    action: int,
    scan_limit: int,
    changed_edge: int,
) -> None:
    """Select an alpha vector for each edge of a row, and reinterpolate edges.

    If `scan_limit` is 0, only `changed_edge` is reinterpolated. An unexpanded row gets its edges
    here. For an expanded row, nothing but the row and its edges is written, so threads may refine
    different rows concurrently.
    """
    node, counters = get_record(graph.nodes, node_index), graph.counters
    row = get_record(graph.rows, node_index * model.action_count + action)
    row.reward = compute_successors(
        model,
        workspace,
        graph.belief_states,
        graph.belief_probabilities,
        to_int64(node.start),
        to_int64(node.end),
        action,
    )
    if row.edge_end == 0:
        row.edge_start, block_row = counters.edges, node.block * model.action_count + action
        for index in range(model.outcome_indptr[block_row], model.outcome_indptr[block_row + 1]):
            outcome = get_record(model.outcomes, index)
            size = workspace.cursors[outcome.observation] - outcome.offset
            if size > 0:
                edge = get_record(graph.edges, counters.edges)
                edge.outcome, edge.child, edge.start = index, -1, counters.weights
                counters.edges += 1
                counters.weights += min(size, MAX_COLUMNS) + (size if graph.corner_count else 0)
        row.edge_end = counters.edges
    total = 0.0
    for edge_index in range(row.edge_start, row.edge_end):
        edge = get_record(graph.edges, edge_index)
        outcome = get_record(model.outcomes, edge.outcome)
        start, end = to_int64(outcome.offset), workspace.cursors[outcome.observation]
        edge.probability = normalize_successor(workspace, start, end)
        select_alpha(
            alpha_set,
            workspace,
            edge,
            to_int64(row.alpha_count),
            to_int64(outcome.block),
            workspace.successor_states,
            workspace.successor_probabilities,
            start,
            end,
        )
        total += edge.probability * edge.lower
        if scan_limit > 0 or edge_index == changed_edge:
            is_rare = edge.probability < _RARE_PROBABILITY
            limit = min(scan_limit, _RARE_CANDIDATES) if is_rare else scan_limit
            interpolate_edge(model, graph, workspace, edge_index, start, end, limit)
    row.lower, row.alpha_count = row.reward + model.discount * total, counters.alphas
    if scan_limit > 0:
        row.node_count = counters.nodes


@inlined
def get_scan_limit(graph: BeliefGraph, row: Any) -> int:
    """Return 0 if too few points have been added since the row's last scan to justify another."""
    new_count = graph.counters.nodes - row.node_count
    is_stale = new_count > _STALE_SHARE * (graph.counters.nodes - graph.corner_count)
    return MAX_CANDIDATES if is_stale or row.edge_end == 0 else 0


@inlined
def is_competitive(
    model: BlockModel, graph: BeliefGraph, node_index: int, action: int, share: float
) -> bool:
    """Whether an action's upper bound is within `share` of the node's gap from the highest."""
    node = get_record(graph.nodes, node_index)
    margin = share * max(node.upper - node.lower, 0.0)
    return graph.q[node_index * model.action_stride + action] >= node.upper - margin


@inner
def back_up_upper(
    model: BlockModel,
    graph: BeliefGraph,
    alpha_set: AlphaSet,
    workspace: Workspace,
    node_index: int,
) -> int:
    """Back up a node's Q-values, expand its competitive rows, and return its greedy action."""
    while True:
        back_up_q(model, graph, workspace, graph.q, node_index)
        greedy_action, has_changed = update_point(model, graph, node_index), False
        for action in range(model.action_count):
            row = get_record(graph.rows, node_index * model.action_count + action)
            limit = get_scan_limit(graph, row)
            is_needed = row.edge_end == 0 or (action == greedy_action and limit > 0)
            if is_needed and is_competitive(model, graph, node_index, action, _EXPANSION_SHARE):
                refine_row(
                    model, graph, alpha_set, workspace, node_index, action, limit, to_int64(-1)
                )
                has_changed = True
        if not has_changed:
            return greedy_action


@inner
def find_lower_action(model: BlockModel, graph: BeliefGraph, node_index: int) -> int:
    """Return the expanded action with the highest lower bound, or -1 if none is expanded."""
    best_action, best_value = -1, -math.inf
    for action in range(model.action_count):
        row = get_record(graph.rows, node_index * model.action_count + action)
        if row.edge_end > 0 and row.lower > best_value:
            best_action, best_value = action, row.lower
    return best_action


@inner
def append_alpha(
    model: BlockModel,
    graph: BeliefGraph,
    alpha_set: AlphaSet,
    workspace: Workspace,
    node_index: int,
    min_value: float,
) -> bool:
    """Append the controller node of a belief's best row, if its value exceeds `min_value`."""
    action, counters = find_lower_action(model, graph, node_index), graph.counters
    row = get_record(graph.rows, node_index * model.action_count + action)
    if row.alpha_count != counters.alphas:
        refine_row(
            model, graph, alpha_set, workspace, node_index, action, to_int64(0), to_int64(-1)
        )
    if row.lower <= min_value:
        return False
    alpha = get_record(alpha_set.alphas, counters.alphas)
    alpha.block, alpha.action = get_record(graph.nodes, node_index).block, action
    alpha.link_start, alpha.offset = counters.links, counters.alpha_entries
    block_row, edge_index = alpha.block * model.action_count + action, to_int64(row.edge_start)
    for index in range(model.outcome_indptr[block_row], model.outcome_indptr[block_row + 1]):
        link = get_record(alpha_set.blocks, get_record(model.outcomes, index).block).default_alpha
        if edge_index < row.edge_end and get_record(graph.edges, edge_index).outcome == index:
            link = get_record(graph.edges, edge_index).alpha
            edge_index += 1
        alpha_set.links[counters.links] = link
        counters.links += 1
    counters.alpha_entries += get_record(alpha_set.blocks, alpha.block).size
    compute_alpha(model, alpha_set, workspace, counters.alphas)
    counters.alphas += 1
    return True


@inlined
def _add_point(graph: BeliefGraph, node: Any, node_index: int) -> None:
    points, counters = get_record(graph.point_lists, graph.belief_states[node.mode]), graph.counters
    if points.count == points.capacity:
        for slot in range(points.count):
            graph.point_nodes[counters.points + slot] = graph.point_nodes[points.start + slot]
            graph.point_keys[counters.points + slot] = graph.point_keys[points.start + slot]
        points.start, points.capacity = counters.points, max(2 * points.capacity, 4)
        counters.points += points.capacity
    node.slot = points.count
    graph.point_nodes[points.start + node.slot] = node_index
    points.count += 1


@inlined
def find_or_add_child(
    model: BlockModel,
    graph: BeliefGraph,
    workspace: Workspace,
    node_index: int,
    action: int,
    edge_index: int,
    truncation: float,
) -> int:
    """Return the node of an edge's successor belief, without its entries below `truncation`.

    An edge uses its child only through exactly computed weights, so neither truncation nor a hash
    collision can invalidate a bound. `workspace.q` must contain the edge's Q-values.
    """
    parent, counters = get_record(graph.nodes, node_index), graph.counters
    states, probabilities = graph.belief_states, graph.belief_probabilities
    compute_successors(
        model,
        workspace,
        states,
        probabilities,
        to_int64(parent.start),
        to_int64(parent.end),
        action,
    )
    outcome = get_record(model.outcomes, get_record(graph.edges, edge_index).outcome)
    start, end = to_int64(outcome.offset), workspace.cursors[outcome.observation]
    normalize_successor(workspace, start, end)
    first = cursor = mode = counters.belief_entries
    total, key, truncation = 0.0, 0, min(truncation, 0.5 / (end - start))
    for k in range(start, end):
        if workspace.successor_probabilities[k] >= truncation:
            states[cursor] = workspace.successor_states[k]
            probabilities[cursor] = workspace.successor_probabilities[k]
            total += probabilities[cursor]
            cursor += 1
    for k in range(first, cursor):
        probabilities[k] /= total
        if probabilities[k] > probabilities[mode]:
            mode = k
        # The hash is independent of the entries' order, and ignores rounding errors.
        term = (np.float32(probabilities[k]).view(np.int32) + (states[k] << 32)) * _HASH_MULTIPLIER
        key += (term ^ (term >> 29)) * _HASH_MULTIPLIER
    if graph.corner_count and cursor == first + 1:
        return states[first]
    bucket, key = (key >> 8) & (len(graph.buckets) - 1), key >> 32
    child_index = graph.buckets[bucket] - 1
    while child_index >= 0:
        child = get_record(graph.nodes, child_index)
        if child.key == key and child.block == outcome.block:
            return child_index
        child_index = to_int64(child.next_in_bucket)

    child_index, stride = counters.nodes, model.action_stride
    child = get_record(graph.nodes, child_index)
    child.block, child.start, child.end, child.mode = outcome.block, first, cursor, mode
    child.key, child.next_in_bucket = key, graph.buckets[bucket] - 1
    graph.buckets[bucket] = child_index + 1
    counters.nodes, counters.belief_entries = child_index + 1, cursor
    _add_point(graph, child, child_index)
    if cursor - first < end - start:
        evaluate_belief(graph.corner_q, stride, states, probabilities, first, cursor, workspace.q)
    for lane in range(stride):
        graph.q[child_index * stride + lane] = workspace.q[lane]
    update_point(model, graph, child_index)
    workspace.meter.work += 100 + 8 * (end - start)
    return child_index
