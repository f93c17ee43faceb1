"""Standard navigation problems that need a memory."""

import numpy as np
from scipy import sparse

from fastac.models.finite import Model
from fastac.models.validation import MAX_STATE_ACTION_PAIRS
from fastac.utils.csr import build_one_hot_rows
from fastac.utils.validation import check_size

COMPASS = {"north": (0, 1), "south": (0, -1), "east": (1, 0), "west": (-1, 0)}


def build_t_maze(length: int) -> Model:
    """Build Bakker's (2001) T-maze: a cue at the start gives the turn `length` steps later."""
    cell_count = length + 1
    end = 2 * cell_count
    check_size((end + 1) * len(COMPASS), MAX_STATE_ACTION_PAIRS, "pairs of a state and an action")
    state = np.arange(end)
    goal, cell = np.divmod(state, cell_count)
    junction = cell == length
    turn = np.where(junction, end, state)
    next_state = np.column_stack([turn, turn, state + ~junction, state - (cell > 0)])
    reward = np.where(next_state == state[:, None], -0.1, 0.0)
    reward[junction, :2] = [[4, -0.1], [-0.1, 4]]
    observation = np.select([cell == 0, junction], [goal, 3], 2)
    return Model(
        start=np.append(cell == 0, 0) / 2,
        transition=build_one_hot_rows(np.vstack([next_state, np.full(4, end)]), end + 1),
        observation=build_one_hot_rows(np.append(observation, 4), 5),
        reward=np.vstack([reward, np.zeros(4)]),
        discount=0.98,
        first_observation=True,
        state_names=[
            f"{direction}-{i}" for direction in ("north", "south") for i in range(cell_count)
        ]
        + ["end"],
        action_names=COMPASS,
        observation_names=["cue-north", "cue-south", "corridor", "junction", "end"],
        state_variables={"goal": np.append(goal, 0), "position": np.append(cell, cell_count)},
    )


def build_heaven_hell(size: int) -> Model:
    """Build Thrun's problem, as in Geffner and Bonet (1998). Only the priest reveals the goal.

    Each corridor is `size` steps long: 2 originally, and 3 or 4 in Baisero and Amato (2022).
    """
    check_size(
        2 * (4 * size + 2) * len(COMPASS), MAX_STATE_ACTION_PAIRS, "pairs of a state and an action"
    )
    cells = [
        *((size, y) for y in range(1, size + 2)),
        *((x, size + 1) for x in reversed(range(size))),
        *((x, size + 1) for x in range(size + 1, 2 * size + 1)),
        *((x, 0) for x in range(size, 2 * size + 1)),
    ]
    home, west_end, east_end, priest = 0, 2 * size, 3 * size, 4 * size + 1
    heaven, position = np.divmod(np.arange(2 * len(cells)), len(cells))
    start = (position == home) / 2
    reward = ((position == west_end) * 1 - (position == east_end)) * (1 - 2 * heaven)
    next_state = _compute_grid_successors(cells)[position] + len(cells) * heaven[:, None]
    return Model(
        start=start,
        transition=build_restarting_transition(next_state, reward[:, None] != 0, start),
        observation=build_one_hot_rows(position + (position == priest) * heaven, len(cells) + 1),
        reward=np.repeat(reward[:, None], len(COMPASS), axis=1),
        discount=0.99,
        state_names=[f"{side}-{i}" for side in ("west", "east") for i in range(len(cells))],
        action_names=COMPASS,
        observation_names=[*(f"at-{i}" for i in range(priest)), "heaven-west", "heaven-east"],
        state_variables={"heaven": heaven, "position": position},
    )


def build_load_unload() -> Model:
    """Build the problem of Peshkin, Meuleau and Kaelbling (1999). The cart's load is hidden."""
    last = 4
    position, empty = np.divmod(np.arange(2 * (last + 1)), 2)
    is_rewarded = np.where(empty, position == 0, position == last)
    next_position = (position[:, None] + [1, -1]).clip(0, last)
    return Model(
        start=np.full(len(position), 1 / len(position)),
        transition=build_one_hot_rows(
            2 * next_position + (empty ^ is_rewarded)[:, None], len(position)
        ),
        observation=build_one_hot_rows(np.select([position == 0, position == last], [0, 1], 2), 3),
        reward=np.column_stack([is_rewarded, is_rewarded]),
        discount=0.95,
        state_names=[f"{load}-{i}" for i in range(last + 1) for load in ("loaded", "empty")],
        action_names=["right", "left"],
        observation_names=["loading", "unloading", "road"],
        state_variables={"position": position, "loaded": 1 - empty},
    )


def build_cheese() -> Model:
    """Build McCallum's (1993) cheese maze, in which only the adjacent walls are observed."""
    cells = [*((x, 2) for x in range(5)), (0, 1), (2, 1), (4, 1), (0, 0), (4, 0), (2, 0)]
    state = np.arange(len(cells))
    goal = state == state[-1]
    next_state = _compute_grid_successors(cells)
    walls = next_state == state[:, None]
    labels = ["walls-" + "".join(np.array(list("NSEW"))[sides]) for sides in walls[:-1]]
    labels.append("cheese")
    observation_names = list(dict.fromkeys(labels))
    start = ~goal / (len(cells) - 1)
    return Model(
        start=start,
        transition=build_restarting_transition(next_state, goal[:, None], start),
        observation=build_one_hot_rows(
            [observation_names.index(label) for label in labels], len(observation_names)
        ),
        reward=goal[next_state] & ~goal[:, None],
        discount=0.95,
        state_names=[f"x{x}-y{y}" for x, y in cells],
        action_names=COMPASS,
        observation_names=observation_names,
        state_variables={"x": [x for x, _ in cells], "y": [y for _, y in cells]},
    )


def _compute_grid_successors(cells: list[tuple[int, int]]) -> np.ndarray:
    """Return the next cell [cell, direction]. A step into a wall leaves the cell unchanged."""
    index_by_cell = {cell: i for i, cell in enumerate(cells)}
    steps = COMPASS.values()
    return np.array(
        [
            [index_by_cell.get((x + dx, y + dy), i) for dx, dy in steps]
            for (x, y), i in index_by_cell.items()
        ]
    )


def build_restarting_transition(
    next_state: np.ndarray, restarts: np.ndarray, start: np.ndarray
) -> sparse.csr_array:
    """Build deterministic transitions, except for the pairs that lead to the start distribution.

    Args:
        next_state: The successor [state, action].
        restarts: Whether a pair restarts instead, broadcast to [state, action].
        start: The start distribution.

    Returns:
        A matrix [state * actions + action, next state].
    """
    state_count = len(start)
    rows = sparse.vstack([sparse.eye_array(state_count), sparse.csr_array(start[None])], "csr")
    return rows[np.where(restarts, state_count, next_state).ravel()]
