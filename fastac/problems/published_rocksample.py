"""Smith and Simmons' RockSample instances, with the parameters of ZMDP's model generators."""

import math

import numpy as np
from scipy import sparse

from fastac.errors import InputError
from fastac.models.finite import Model
from fastac.problems import rocksample
from fastac.utils.csr import build_one_hot_rows

_ILLEGAL_ACTION_REWARD = -100.0
# For each (size, rocks): the sensor's half-efficiency distance, then each rock's x and y.
_INSTANCES = {
    (4, 4): (math.log(2), [3, 2, 1, 1], [1, 1, 3, 0]),  # an efficiency of exp(-distance)
    (5, 5): (4, [2, 0, 3, 2, 4], [4, 4, 3, 2, 1]),
    (5, 7): (20, [1, 2, 1, 2, 4, 0, 3], [0, 1, 2, 2, 2, 3, 4]),
    (7, 8): (20, *rocksample.STANDARD_LAYOUTS[7, 8]),
    (10, 10): (20, [0, 0, 1, 3, 3, 4, 5, 6, 9, 9], [3, 7, 8, 3, 8, 3, 8, 1, 3, 9]),
}


def build_published_rocksample(size: int, rocks: int) -> Model:
    """Build a published instance, whose returns can be compared with the literature's.

    Unlike in `rocksample`, leaving the grid other than to the east, or sampling where there is no
    rock, costs 100 and ends the episode, and actions other than a check observe `good`.

    Args:
        size: The number of cells on each side of the grid.
        rocks: The number of rocks.

    Returns:
        A model with the states and actions of `rocksample:size,rocks`.

    Raises:
        InputError: If no instance of this size was published.
    """
    if (size, rocks) not in _INSTANCES:
        choices = " or ".join(",".join(map(str, instance)) for instance in _INSTANCES)
        raise InputError(
            f"the published instances are {choices}: use rocksample:{size},{rocks} for this size"
        )
    half_efficiency_distance, *coordinates = _INSTANCES[size, rocks]
    layout = np.column_stack(coordinates)
    base = rocksample.build_rocksample_model(size, layout, half_efficiency_distance)

    terminal_state = base.states - 1
    next_state = base.transition.indices.reshape(base.states, base.actions)
    is_illegal = (next_state == np.arange(base.states)[:, None]) & (base.reward == 0)
    is_illegal[terminal_state] = is_illegal[:, rocksample.FIRST_CHECK :] = False
    none_as_good = sparse.csr_array([[1, 0], [1, 0], [0, 1]])
    return Model(
        start=base.start,
        transition=build_one_hot_rows(
            np.where(is_illegal, terminal_state, next_state), base.states
        ),
        observation=base.observation @ none_as_good,
        reward=np.where(is_illegal, _ILLEGAL_ACTION_REWARD, base.reward),
        discount=base.discount,
        state_names=base.state_names,
        action_names=base.action_names,
        observation_names=base.observation_names[1:],
        state_variables=base.state_variables,
    )
