"""Small standard problems, and random models."""

import numpy as np
from scipy import sparse

from fastac.models.finite import Model
from fastac.models.validation import MAX_ENTRIES, MAX_STATES
from fastac.utils.csr import build_one_hot_rows
from fastac.utils.validation import check_size

_RANDOM_SUCCESSORS = 4
_RANDOM_OBSERVATIONS = 3


def build_tiger() -> Model:
    """Build the Tiger problem of Kaelbling, Littman and Cassandra (1998)."""
    uniform = np.full((2, 2), 0.5)
    return Model(
        start=[0.5, 0.5],
        transition=np.stack([np.eye(2), uniform, uniform], axis=1),
        observation=[[[0.85, 0.15], [0.15, 0.85]], uniform, uniform],
        reward=[[-1, -100, 10], [-1, 10, -100]],
        discount=0.95,
        state_names=["tiger-left", "tiger-right"],
        action_names=["listen", "open-left", "open-right"],
        observation_names=["hear-left", "hear-right"],
        state_variables={"tiger": [0, 1]},
    )


def build_aliased_tiger() -> Model:
    """Build the Aliased Tiger of Lambrechts, Ernst and Mahajan (2025).

    Both rooms are absorbing and give the same observation.
    """
    return Model(
        start=np.full(4, 0.25),
        transition=build_one_hot_rows([[0, 0], [1, 1], [3, 0], [2, 1]], 4),
        observation=build_one_hot_rows([0, 0, 1, 2], 3),
        reward=[[1, 1], [0, 0], [0, 0], [0, 0]],
        discount=0.9,
        first_observation=True,
        state_names=["Treasure", "Tiger", "Left", "Right"],
        action_names=["Swap", "Enter"],
        observation_names=["Dark", "Left", "Right"],
        state_variables={"place": np.arange(4)},
    )


def build_distractor(size: int) -> Model:
    """Build the Aliased Tiger with an irrelevant hidden variable that is resampled each step."""
    task = build_aliased_tiger()
    check_size(task.transition.nnz * size**2, MAX_ENTRIES, "transitions")
    location, noise = np.divmod(np.arange(task.states * size), size)
    transition = task.transition[
        (location[:, None] * task.actions + np.arange(task.actions)).ravel()
    ]
    return Model(
        start=task.start[location] / size,
        transition=sparse.kron(transition, np.full((1, size), 1 / size), format="csr"),
        observation=task.observation[location],
        reward=task.reward[location],
        discount=task.discount,
        first_observation=True,
        state_names=[f"{name}-{value}" for name in task.state_names for value in range(size)],
        action_names=task.action_names,
        observation_names=task.observation_names,
        state_variables={"place": location, "noise": noise},
    )


def build_random_model(states: int, actions: int, observations: int, seed: int) -> Model:
    """Build a model with a few successors and observations per (s, a), and rewards in [0, 1)."""
    check_size(states, MAX_STATES, "states")
    check_size(actions, MAX_STATES, "actions")
    check_size(observations, MAX_STATES, "observations")
    check_size(states * actions * _RANDOM_SUCCESSORS, MAX_ENTRIES, "transitions")
    rng = np.random.default_rng(seed)
    return Model(
        start=np.full(states, 1 / states),
        transition=_sample_sparse_rows(rng, states * actions, states, _RANDOM_SUCCESSORS),
        observation=_sample_sparse_rows(rng, states, observations, _RANDOM_OBSERVATIONS),
        reward=rng.random((states, actions)),
        discount=0.95,
        state_variables={"state": np.arange(states)},
    )


def _sample_sparse_rows(
    rng: np.random.Generator, row_count: int, width: int, support_size: int
) -> sparse.csr_array:
    """Sample distributions uniformly from those over `support_size` distinct random columns."""
    count = min(support_size, width)
    columns = np.empty((row_count, count), dtype=np.int64)
    for i, top in enumerate(range(width - count, width)):  # Floyd's sampling without replacement
        sampled = rng.integers(top + 1, size=row_count)
        columns[:, i] = np.where((columns[:, :i] == sampled[:, None]).any(axis=1), top, sampled)
    weights = np.diff(np.sort(rng.random((row_count, count - 1))), prepend=0, append=1)
    csr_arrays = (weights.ravel(), columns.ravel(), np.arange(row_count + 1) * count)
    return sparse.csr_array(csr_arrays, shape=(row_count, width))
