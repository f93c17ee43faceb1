"""The upper bound: Q-values at belief points, interpolated by convexity.

Each optimal Q-function is convex and positively homogeneous in the belief. So if a belief equals
sum_j w_j b_j with all w_j >= 0, its value is at most max_a sum_j w_j Q(b_j, a), where the b_j are
nodes and corners. Any such weights give a valid bound. They are chosen by a linear program over
the points with the best sawtooth bounds, and stay valid when the Q-values decrease.
"""

import math
from typing import Any

import numpy as np

from fastac.jit.decorators import inlined, inner
from fastac.kernels.planning.intrinsics import create_row_accumulator, get_record, to_int64
from fastac.kernels.planning.structures import (
    ACTION_ALIGNMENT,
    MAX_RETAINED,
    BeliefGraph,
    BlockModel,
    Workspace,
)
from fastac.kernels.planning.successors import compute_successors

_MIN_PIVOT = 1e-9
_MIN_SCORE_RATIO = 0.02  # of the best sawtooth gain, for a point to become a candidate
_CHILD_PREFERENCE = 1 + 1e-6  # breaks ties in favor of the node that trials will improve
_MIN_RESIDUAL = 4e-16  # relative to a probability: a rounding error

_accumulate_narrow = create_row_accumulator(ACTION_ALIGNMENT)
_accumulate_wide = create_row_accumulator(2 * ACTION_ALIGNMENT)


@inlined
def _accumulate_q(
    output: np.ndarray,
    q: np.ndarray,
    stride: int,
    indices: np.ndarray,
    weights: np.ndarray,
    start: int,
    end: int,
) -> float:
    """Add the weighted rows of `q` to `output`, and return its maximum."""
    best, lane = -math.inf, 0
    while lane + 2 * ACTION_ALIGNMENT <= stride:
        best = max(
            best, _accumulate_wide(output, lane, q, lane, stride, indices, weights, start, end)
        )
        lane += 2 * ACTION_ALIGNMENT
    if lane < stride:
        best = max(
            best, _accumulate_narrow(output, lane, q, lane, stride, indices, weights, start, end)
        )
    return best


@inner
def evaluate_belief(
    q: np.ndarray,
    stride: int,
    states: np.ndarray,
    probabilities: np.ndarray,
    start: int,
    end: int,
    output: np.ndarray,
) -> float:
    """Write the mean of the corners' `q` under a belief to `output`, and return its maximum."""
    for lane in range(stride):
        output[lane] = 0.0
    return _accumulate_q(output, q, stride, states, probabilities, start, end)


@inlined
def evaluate_edge(
    graph: BeliefGraph, q: np.ndarray, stride: int, edge_index: int, output: np.ndarray
) -> float:
    """Write the Q-values of an edge's successor belief to `output`, and return their maximum."""
    edge = get_record(graph.edges, edge_index)
    for lane in range(stride):
        output[lane] = (
            0.0 if graph.corner_count else graph.edge_constants[edge_index * stride + lane]
        )
    return _accumulate_q(output, q, stride, graph.weight_nodes, graph.weights, edge.start, edge.end)


@inner
def back_up_q(
    model: BlockModel, graph: BeliefGraph, workspace: Workspace, q: np.ndarray, node_index: int
) -> None:
    """Back up a node's expanded rows in `q`, which is `graph.q` or an iterate capped by it."""
    stride, entry_count = model.action_stride, 0
    for action in range(model.action_count):
        row, total = get_record(graph.rows, node_index * model.action_count + action), 0.0
        if row.edge_end > 0:
            for edge_index in range(row.edge_start, row.edge_end):
                edge = get_record(graph.edges, edge_index)
                total += edge.probability * evaluate_edge(graph, q, stride, edge_index, workspace.q)
                entry_count += edge.end - edge.start + 8
            index = node_index * stride + action
            q[index] = min(graph.q[index], row.reward + model.discount * total)
    workspace.meter.work += to_int64(10 + entry_count * (0.7 + 0.06 * stride))


@inner
def back_up_corner(
    model: BlockModel, workspace: Workspace, q: np.ndarray, values: np.ndarray, state: int
) -> None:
    """Apply the fast informed bound's backup (Hauskrecht, 2000) to `q` and `values` of a state."""
    stride, best = model.action_stride, -math.inf
    for action in range(model.action_count):
        row, total = state * model.action_count + action, 0.0
        first = model.transition_indptr[row]
        if model.transition_indptr[row + 1] == first + 1:
            total = values[model.transition_states[first]]
        else:
            workspace.row_labels[0], workspace.costs[0] = state, 1.0
            compute_successors(
                model, workspace, workspace.row_labels, workspace.costs, 0, 1, action
            )
            block_row = model.state_blocks[state] * model.action_count + action
            for index in range(
                model.outcome_indptr[block_row], model.outcome_indptr[block_row + 1]
            ):
                outcome = get_record(model.outcomes, index)
                start, end = to_int64(outcome.offset), workspace.cursors[outcome.observation]
                if end > start:
                    states, joint = workspace.successor_states, workspace.successor_probabilities
                    total += evaluate_belief(q, stride, states, joint, start, end, workspace.q)
                    workspace.meter.work += to_int64((end - start + 8) * (0.7 + 0.06 * stride))
        q[state * stride + action] = model.reward[row] + model.discount * total
        best = max(best, q[state * stride + action])
    values[state] = best
    workspace.meter.work += 4 * model.action_count


@inner
def update_point(model: BlockModel, graph: BeliefGraph, node_index: int) -> int:
    """Recompute a node's upper bound and scan key from its Q-values. Return its greedy action."""
    node, first, best = get_record(graph.nodes, node_index), node_index * model.action_stride, 0
    for action in range(model.action_count):
        if graph.q[first + action] > graph.q[first + best]:
            best = action
    node.upper = graph.q[first + best]
    if node_index < graph.corner_count:
        graph.corner_values[node_index] = node.upper
    elif node.slot >= 0:
        gain = -node.upper
        for k in range(node.start, node.end):
            gain += graph.belief_probabilities[k] * graph.corner_values[graph.belief_states[k]]
        points = get_record(graph.point_lists, graph.belief_states[node.mode])
        graph.point_keys[points.start + node.slot] = gain / graph.belief_probabilities[node.mode]
    return best


@inlined
def _scan_points(
    graph: BeliefGraph, workspace: Workspace, start: int, end: int, first: int, limit: int
) -> int:
    """Append to the `first` candidates up to `limit` points with the highest sawtooth gains.

    A point's sawtooth gain is its gain over the corners times min_s belief(s) / point(s). The
    ratio at the point's most probable state bounds that, and rejects most points in O(1).
    """
    candidates, scores, reciprocals = workspace.candidates, workspace.costs, workspace.reciprocals
    count, weakest, threshold, operation_count = first, first, 0.0, 0
    for k in range(start, end):
        points = get_record(graph.point_lists, workspace.successor_states[k])
        probability = workspace.successor_probabilities[k]
        operation_count += points.count + 2
        for slot in range(points.start + points.count - 1, points.start - 1, -1):
            if graph.point_keys[slot] * probability <= threshold:
                continue
            node_index = graph.point_nodes[slot]
            node = get_record(graph.nodes, node_index)
            gain = graph.point_keys[slot] * graph.belief_probabilities[node.mode]
            peak, cutoff, entry = 0.0, gain / threshold, to_int64(node.start)
            while entry < node.end and peak < cutoff:
                ratio = graph.belief_probabilities[entry] * reciprocals[graph.belief_states[entry]]
                peak = max(peak, ratio)
                entry += 1
            operation_count += 14 + entry - node.start
            if peak >= cutoff:
                continue
            is_new = True
            for index in range(first):
                is_new &= candidates[index] != node_index
            if is_new:
                if count < first + limit:
                    weakest = count
                    count += 1
                candidates[weakest], scores[weakest] = node_index, gain / peak
                threshold = max(threshold, _MIN_SCORE_RATIO * gain / peak)
                if count == first + limit:
                    for index in range(first, count):
                        if scores[index] < scores[weakest]:
                            weakest = index
                    threshold = max(threshold, scores[weakest])
                operation_count += 2 * count
    workspace.meter.work += operation_count
    return count


@inlined
def _run_simplex(workspace: Workspace, row_count: int, column_count: int) -> None:
    """Maximize costs @ x subject to tableau @ x <= 1 and x >= 0, for a bounded number of pivots.

    Afterwards, if `row_labels[i]` is a column's index, that variable's value is entry i of the
    right-hand side, which follows the last column. Slack variables have the label -1.
    """
    tableau, costs = workspace.tableau, workspace.costs
    right_side, tolerance = column_count * row_count, 0.0
    for row in range(row_count):
        tableau[right_side + row], workspace.row_labels[row] = 1.0, -1
    for column in range(column_count):
        workspace.column_labels[column] = column
        tolerance = max(tolerance, 1e-9 * costs[column])
    for _ in range(2 * column_count):
        entering = 0
        for column in range(column_count):
            if costs[column] > costs[entering]:
                entering = column
        if costs[entering] <= tolerance:
            break
        source, leaving, pivot, slack = entering * row_count, -1, 0.0, 1.0
        for row in range(row_count):
            element, value = tableau[source + row], max(tableau[right_side + row], 0.0) + 1e-12
            if element * slack > pivot * value and element > _MIN_PIVOT:
                leaving, pivot, slack = row, element, value
        if leaving < 0:
            break
        inverse, cost = 1 / pivot, costs[entering]
        for column in range(column_count + 1):
            target = column * row_count
            factor = tableau[target + leaving] * inverse
            if column != entering and factor != 0.0:
                for row in range(row_count):
                    tableau[target + row] -= factor * tableau[source + row]
                tableau[target + leaving] = factor
                costs[column] -= factor * cost
        for row in range(row_count):
            tableau[source + row] *= -inverse
        tableau[source + leaving], costs[entering] = inverse, -cost * inverse
        label = workspace.row_labels[leaving]
        workspace.row_labels[leaving] = workspace.column_labels[entering]
        workspace.column_labels[entering] = label
        workspace.meter.work += to_int64(20 + 2 * row_count + column_count * (6 + 0.2 * row_count))


@inlined
def _fill_tableau(
    graph: BeliefGraph, workspace: Workspace, edge: Any, row_count: int, candidate_count: int
) -> int:
    """Write each usable candidate's probabilities, divided by the belief's, as a column.

    Columns are scaled to a maximum of 1, so that a column's cost is its sawtooth gain. Returns the
    number of columns, whose nodes are moved to the front of `workspace.candidates`.
    """
    tableau, column_count = workspace.tableau, 0
    for index in range(candidate_count):
        node_index, first = workspace.candidates[index], column_count * row_count
        node = get_record(graph.nodes, node_index)
        for row in range(row_count):
            tableau[first + row] = 0.0
        peak, gain = 0.0, -node.upper
        for k in range(node.start, node.end):
            state, probability = graph.belief_states[k], graph.belief_probabilities[k]
            ratio = probability * workspace.reciprocals[state]
            tableau[first + workspace.positions[state]] = ratio
            peak = max(peak, ratio)
            gain += probability * graph.corner_values[state]
        if node_index == edge.child:
            gain = max(gain * _CHILD_PREFERENCE, 1e-200)
        if gain > 0 and peak < math.inf:
            scale = 1 / peak
            for row in range(row_count):
                tableau[first + row] *= scale
            workspace.candidates[column_count] = node_index
            workspace.costs[column_count], workspace.scales[column_count] = gain * scale, scale
            column_count += 1
        workspace.meter.work += 30 + 2 * row_count
    return column_count


@inner
def interpolate_edge(
    model: BlockModel,
    graph: BeliefGraph,
    workspace: Workspace,
    edge_index: int,
    start: int,
    end: int,
    scan_limit: int,
) -> None:
    """Rewrite an edge's weights for the belief in entries `start` to `end` - 1 of the workspace.

    The candidates are the edge's child, its previous points and up to `scan_limit` other points.
    """
    edge, row_count = get_record(graph.edges, edge_index), end - start
    states, probabilities = workspace.successor_states, workspace.successor_probabilities
    for k in range(start, end):
        workspace.reciprocals[states[k]] = 1 / probabilities[k]
        workspace.positions[states[k]] = k - start
    count = 0
    if edge.child >= graph.corner_count:
        workspace.candidates[0], count = edge.child, 1
    for k in range(edge.start, edge.start + min(edge.point_count, MAX_RETAINED)):
        if graph.weight_nodes[k] != edge.child:
            workspace.candidates[count] = graph.weight_nodes[k]
            count += 1
    if scan_limit > 0:
        count = _scan_points(graph, workspace, start, end, count, scan_limit)
    count = _fill_tableau(graph, workspace, edge, row_count, count)
    _run_simplex(workspace, row_count, count)

    # Validity does not depend on the simplex method's accuracy: the weights are scaled down until
    # the points' combination is at most the belief, and the remainder goes to the corners.
    cursor, coverage = to_int64(edge.start), workspace.tableau
    for row in range(row_count):
        label, value = workspace.row_labels[row], workspace.tableau[count * row_count + row]
        if label >= 0 and 1e-12 < value < math.inf:
            graph.weight_nodes[cursor] = workspace.candidates[label]
            graph.weights[cursor] = value * workspace.scales[label]
            cursor += 1
        coverage[row] = 0.0
    peak = 1.0
    for index in range(edge.start, cursor):
        node, weight = get_record(graph.nodes, graph.weight_nodes[index]), graph.weights[index]
        for k in range(node.start, node.end):
            state = graph.belief_states[k]
            row = workspace.positions[state]
            coverage[row] += weight * graph.belief_probabilities[k] * workspace.reciprocals[state]
            peak = max(peak, coverage[row])
    scale = 1 / peak
    for index in range(edge.start, cursor):
        graph.weights[index] *= scale
    edge.point_count = cursor - edge.start
    for row in range(row_count):
        state, remainder = states[start + row], max(1 - coverage[row] * scale, 0.0)
        workspace.reciprocals[state] = math.inf
        probabilities[start + row] *= remainder
        if graph.corner_count and remainder > _MIN_RESIDUAL:
            graph.weight_nodes[cursor], graph.weights[cursor] = state, probabilities[start + row]
            cursor += 1
    edge.end = cursor
    if not graph.corner_count:
        stride = model.action_stride
        evaluate_belief(graph.corner_q, stride, states, probabilities, start, end, workspace.q)
        for lane in range(stride):
            graph.edge_constants[edge_index * stride + lane] = workspace.q[lane]
    workspace.meter.work += 60 + row_count * (8 + 2 * edge.point_count)
