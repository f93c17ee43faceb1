"""The lower bound: alpha vectors that are the nodes of a finite-state controller.

A node has an action and, for each observation, a link to the next node. Links never change once a
node can be selected, so the return from a node is at least its vector, at every belief.
"""

import math
from typing import Any

import numpy as np

from fastac.jit.decorators import inner
from fastac.kernels.planning.intrinsics import create_row_accumulator, get_record, to_int64
from fastac.kernels.planning.structures import TILE_WIDTH, AlphaSet, BlockModel, Workspace

_accumulate_tile = create_row_accumulator(TILE_WIDTH)


@inner
def select_alpha(
    alpha_set: AlphaSet,
    workspace: Workspace,
    target: Any,
    alpha_count: int,
    block_index: int,
    states: np.ndarray,
    probabilities: np.ndarray,
    start: int,
    end: int,
) -> None:
    """Update `alpha` and `lower` of the node or edge `target` to the best vector at its belief.

    `target.alpha` is the best of the first `alpha_count` vectors, so only later ones are scanned,
    unless it has been pruned.
    """
    if alpha_count == 0 or get_record(alpha_set.alphas, target.alpha).offset < 0:
        alpha_count, target.lower = 0, -math.inf
    block, scores = get_record(alpha_set.blocks, block_index), workspace.scores
    tile_index, best_score, best_alpha = block.newest_tile, -math.inf, -1
    while tile_index >= 0:
        tile, first_lane = get_record(alpha_set.tiles, tile_index), tile_index * TILE_WIDTH
        if alpha_set.tile_alphas[first_lane + tile.count - 1] < alpha_count:
            break
        for lane in range(TILE_WIDTH):
            scores[lane] = 0.0
        offset = tile.offset - block.start * TILE_WIDTH
        score = _accumulate_tile(
            scores, 0, alpha_set.tile_values, offset, TILE_WIDTH, states, probabilities, start, end
        )
        if score > best_score:
            lane = tile.count - 1
            while lane > 0 and scores[lane] != score:
                lane -= 1
            best_score, best_alpha = score, alpha_set.tile_alphas[first_lane + lane]
        tile_index = tile.previous
        workspace.meter.work += to_int64(8 + 1.5 * (end - start))
    if best_alpha >= alpha_count:
        offset, value = get_record(alpha_set.alphas, best_alpha).offset - block.start, 0.0
        for k in range(start, end):
            value += probabilities[k] * alpha_set.values[offset + states[k]]
        if value > target.lower:
            target.alpha, target.lower = best_alpha, value
        workspace.meter.work += 20 + end - start


@inner
def compute_alpha(
    model: BlockModel, alpha_set: AlphaSet, workspace: Workspace, alpha_index: int
) -> None:
    """Overwrite a vector with its action's reward plus the discounted vectors of its links."""
    alpha, values = get_record(alpha_set.alphas, alpha_index), alpha_set.values
    action, offsets, next_values = alpha.action, workspace.cursors, workspace.next_values
    block_row = alpha.block * model.action_count + action
    first_outcome, end_outcome = (
        model.outcome_indptr[block_row],
        model.outcome_indptr[block_row + 1],
    )
    for index in range(first_outcome, end_outcome):
        link = alpha_set.links[alpha.link_start + index - first_outcome]
        successor = get_record(alpha_set.alphas, link)
        offset = successor.offset - get_record(alpha_set.blocks, successor.block).start
        offsets[get_record(model.outcomes, index).observation] = offset
    operation_count = 3 * (end_outcome - first_outcome)
    for index in range(model.arrival_indptr[block_row], model.arrival_indptr[block_row + 1]):
        state, total = model.arrival_states[index], 0.0
        row = action * model.state_count + state
        first, last = model.observation_indptr[row], model.observation_indptr[row + 1]
        operation_count += last - first + 2
        for entry in range(first, last):
            value = values[offsets[model.observation_indices[entry]] + state]
            total += model.observation_probabilities[entry] * value
        next_values[state] = total
    block = get_record(alpha_set.blocks, alpha.block)
    for index in range(block.size):
        row, total = (block.start + index) * model.action_count + action, 0.0
        first, last = model.transition_indptr[row], model.transition_indptr[row + 1]
        operation_count += last - first + 2
        for entry in range(first, last):
            value = next_values[model.transition_states[entry]]
            total += model.transition_probabilities[entry] * value
        values[alpha.offset + index] = model.reward[row] + model.discount * total
    workspace.meter.work += 20 + operation_count


@inner
def index_alpha(alpha_set: AlphaSet, workspace: Workspace, alpha_index: int) -> None:
    """Copy a vector into its block's newest tile. Indices must be added in ascending order."""
    alpha, counters = get_record(alpha_set.alphas, alpha_index), alpha_set.counters
    block = get_record(alpha_set.blocks, alpha.block)
    if block.newest_tile < 0 or get_record(alpha_set.tiles, block.newest_tile).count == TILE_WIDTH:
        tile = get_record(alpha_set.tiles, counters.tiles)
        tile.previous, tile.offset, tile.count = block.newest_tile, counters.tile_entries, 0
        block.newest_tile = counters.tiles
        counters.tiles += 1
        counters.tile_entries += block.size * TILE_WIDTH
    tile = get_record(alpha_set.tiles, block.newest_tile)
    # The first vector fills every lane, so that an unused lane is never the only maximum.
    end_lane = TILE_WIDTH if tile.count == 0 else tile.count + 1
    total = 0.0
    for index in range(block.size):
        value = alpha_set.values[alpha.offset + index]
        total += value
        difference = value - alpha_set.reference[block.start + index]
        for lane in range(tile.count, end_lane):
            alpha_set.tile_values[tile.offset + index * TILE_WIDTH + lane] = difference
    alpha_set.tile_alphas[block.newest_tile * TILE_WIDTH + tile.count] = alpha_index
    tile.count += 1
    if total > block.default_sum:
        block.default_sum, block.default_alpha = total, alpha_index
    workspace.meter.work += 20 + 3 * block.size
