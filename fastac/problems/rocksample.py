"""RockSample, by Smith and Simmons (2004). A rover samples rocks of hidden quality, then leaves.

x grows to the east and y to the north. The actions are north, south, east, west, sample and one
check per rock. Moving into a wall and sampling an empty cell have no effect.
"""

from decimal import Context, Decimal, localcontext
from random import Random

import numpy as np
from scipy import sparse

from fastac.errors import InputError
from fastac.models.finite import Model
from fastac.models.validation import MAX_STATE_ACTION_PAIRS, MAX_STATES
from fastac.problems.mazes import COMPASS
from fastac.utils.csr import build_one_hot_rows
from fastac.utils.validation import check_size

DISCOUNT = 0.95
PRIZE = 10.0  # for the exit and for a good rock; its negative for a bad rock
OBSERVATIONS = ("none", "good", "bad")
EAST, SAMPLE, FIRST_CHECK = 2, 4, 5

_HALF_EFFICIENCY_DISTANCE = 20
_MAX_ROCKS = 62
STANDARD_LAYOUTS = {  # the x, then the y of each rock, in the instances that papers compare on
    (7, 8): ([2, 0, 3, 6, 2, 3, 5, 1], [0, 1, 1, 3, 4, 4, 5, 6]),
    (11, 11): ([0, 0, 1, 2, 3, 3, 4, 5, 6, 9, 9], [3, 7, 8, 4, 3, 8, 3, 8, 1, 3, 9]),
}


def get_start_position(size: int) -> tuple[int, int]:
    return 0, size // 2


def get_rock_layout(size: int, rocks: int) -> np.ndarray:
    """Return positions [rock, (x, y)]: the standard layout, or else a fixed random one."""
    check_size(rocks, _MAX_ROCKS, "rocks")
    if rocks >= size * size:
        raise InputError(f"a {size} by {size} grid has room for {size * size - 1} rocks")
    if (size, rocks) in STANDARD_LAYOUTS:
        return np.column_stack(STANDARD_LAYOUTS[size, rocks])
    sample_uniform = Random(0).random  # Python keeps this stream the same in every version
    occupied = [get_start_position(size)]
    while len(occupied) <= rocks:
        if (
            position := (int(sample_uniform() * size), int(sample_uniform() * size))
        ) not in occupied:
            occupied.append(position)
    return np.array(occupied[1:], dtype=np.int64).reshape(rocks, 2)


def compute_sensor_accuracy(
    size: int, layout: np.ndarray, half_efficiency_distance: float = _HALF_EFFICIENCY_DISTANCE
) -> np.ndarray:
    """Return the probability [x, y, rock] that a check is correct."""
    x, y = np.indices((size, size))[..., None]
    squares, indices = np.unique(
        (x - layout[:, 0]) ** 2 + (y - layout[:, 1]) ** 2, return_inverse=True
    )
    exponents = -np.sqrt(squares) / half_efficiency_distance
    # The last bit of a floating-point power depends on the CPU, and the model's hash with it.
    with localcontext(Context(prec=28)):
        log_two = Decimal(2).ln()
        efficiency = np.array([float((Decimal(power) * log_two).exp()) for power in exponents])
    return (1 + efficiency[indices]) / 2


def list_action_names(rocks: int) -> list[str]:
    return [*COMPASS, "sample", *(f"check-{rock}" for rock in range(rocks))]


def build_rocksample(size: int, rocks: int) -> Model:
    """Build RockSample with the layout of `get_rock_layout` and the default sensor."""
    return build_rocksample_model(size, get_rock_layout(size, rocks), _HALF_EFFICIENCY_DISTANCE)


def build_rocksample_model(size: int, layout: np.ndarray, half_efficiency_distance: float) -> Model:
    """Build the tables of RockSample.

    Args:
        size: The number of cells on each side of the grid.
        layout: The positions [rock, (x, y)].
        half_efficiency_distance: The distance at which a check is right with probability 0.75.

    Returns:
        A model with state (x * size + y) * 2**rocks + q, where bit i of q is set if rock i is good.

    Raises:
        InputError: If the model exceeds a size limit.
    """
    rocks = len(layout)
    end, action_count = size * size << rocks, FIRST_CHECK + rocks
    check_size(end + 1, MAX_STATES, "states")
    check_size((end + 1) * action_count, MAX_STATE_ACTION_PAIRS, "pairs of a state and an action")
    state = np.arange(end)
    x, y, quality = np.unravel_index(state, (size, size, 1 << rocks))

    next_state = np.repeat(np.arange(end + 1)[:, None], action_count, axis=1)
    reward = np.zeros((end + 1, action_count))
    for action, (dx, dy) in enumerate(COMPASS.values()):
        cell = (x + dx).clip(0, size - 1) * size + (y + dy).clip(0, size - 1)
        next_state[:end, action] = (cell << rocks) + quality
    leaving = state[x == size - 1]
    next_state[leaving, EAST], reward[leaving, EAST] = end, PRIZE

    variables = {"x": np.append(x, size), "y": np.append(y, 0), "rocks": np.append(quality, 0)}
    no_observation = build_one_hot_rows(np.zeros(end + 1, dtype=int), len(OBSERVATIONS))
    observation_matrices = [no_observation] * FIRST_CHECK
    accuracy = compute_sensor_accuracy(size, layout, half_efficiency_distance)
    for rock, (rock_x, rock_y) in enumerate(layout):
        good = quality >> rock & 1
        states_at_rock = state[(x == rock_x) & (y == rock_y)]
        next_state[states_at_rock, SAMPLE] = states_at_rock & ~(1 << rock)
        reward[states_at_rock, SAMPLE] = np.where(good[states_at_rock], PRIZE, -PRIZE)
        good_probability = np.where(good, accuracy[x, y, rock], 1 - accuracy[x, y, rock])
        distribution = np.column_stack([np.zeros(end), good_probability, 1 - good_probability])
        observation_matrices.append(sparse.csr_array(np.vstack([distribution, [1, 0, 0]])))
        variables[f"rock{rock}"] = np.append(good, 0)

    start_x, start_y = get_start_position(size)
    qualities = [format(q, f"0{rocks}b")[::-1] for q in range(1 << rocks)]
    names = [f"x{i}-y{j}-{q}" for i in range(size) for j in range(size) for q in qualities]
    return Model(
        start=np.append((x == start_x) & (y == start_y), 0) / (1 << rocks),
        transition=build_one_hot_rows(next_state, end + 1),
        observation=observation_matrices,
        reward=reward,
        discount=DISCOUNT,
        state_names=[*names, "end"],
        action_names=list_action_names(rocks),
        observation_names=OBSERVATIONS,
        state_variables=variables,
    )
