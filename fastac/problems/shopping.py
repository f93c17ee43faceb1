"""Shopping, from Baisero and Amato (2022): query an item's position, remember it and buy it."""

import numpy as np

from fastac.errors import InputError
from fastac.models.finite import Model
from fastac.models.validation import MAX_STATE_ACTION_PAIRS
from fastac.problems.mazes import build_restarting_transition
from fastac.utils.csr import build_one_hot_rows
from fastac.utils.validation import check_size

_MOVES = {
    "query": (0, 0),
    "left": (-1, 0),
    "right": (1, 0),
    "up": (0, 1),
    "down": (0, -1),
    "buy": (0, 0),
}
_QUERY, _BUY = 0, 5
_MOVE_REWARD, _QUERY_REWARD, _WRONG_PURCHASE_REWARD, _PURCHASE_REWARD = -1.0, -2.0, -5.0, 10.0


def build_shopping(size: int) -> Model:
    """Build the shopping problem. A correct purchase restarts it with a new item.

    Args:
        size: The number of cells on each side of the square store.

    Returns:
        A model with `size**4` states, indexed by the agent's cell and then the item's.

    Raises:
        InputError: If `size` is below 2, or the model exceeds a size limit.
    """
    if size < 2:
        raise InputError(f"size must be at least 2, not {size}")
    check_size(size**4 * len(_MOVES), MAX_STATE_ACTION_PAIRS, "pairs of a state and an action")
    cell_count = size * size
    agent_cell, item_cell = np.divmod(np.arange(cell_count**2), cell_count)
    (x, y), (item_x, item_y) = np.divmod(agent_cell, size), np.divmod(item_cell, size)
    dx, dy = np.transpose(list(_MOVES.values()))
    next_cell = (x[:, None] + dx).clip(0, size - 1) * size + (y[:, None] + dy).clip(0, size - 1)
    next_state = next_cell * cell_count + item_cell[:, None]
    is_purchase = np.outer(agent_cell == item_cell, np.arange(len(_MOVES)) == _BUY)

    reward = np.full(next_state.shape, _MOVE_REWARD)
    reward[:, _QUERY], reward[:, _BUY] = _QUERY_REWARD, _WRONG_PURCHASE_REWARD
    reward[is_purchase] = _PURCHASE_REWARD
    observation = np.tile(agent_cell, (len(_MOVES), 1))
    observation[_QUERY] = cell_count + item_cell

    start = (agent_cell == 0) / cell_count
    cell_names = [f"x{column}-y{row}" for column in range(size) for row in range(size)]
    return Model(
        start=start,
        transition=build_restarting_transition(next_state, is_purchase, start),
        observation=build_one_hot_rows(observation, 2 * cell_count),
        reward=reward,
        discount=0.99,
        state_names=[f"{agent}-item-{item}" for agent in cell_names for item in cell_names],
        action_names=_MOVES,
        observation_names=[f"{kind}-{cell}" for kind in ("agent", "item") for cell in cell_names],
        state_variables={"x": x, "y": y, "item_x": item_x, "item_y": item_y},
    )
