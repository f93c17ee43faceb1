"""Rewards by outcome (s, a, s', o), stored only where T and O are nonzero."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastac.errors import InputError
from fastac.models.validation import MAX_ENTRIES
from fastac.utils.arrays import make_read_only
from fastac.utils.csr import convert_to_floats, expand_rows
from fastac.utils.validation import check_size

_BATCH_SIZE = 1 << 20


class OutcomeBatch(NamedTuple):
    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray
    observation: np.ndarray
    probability: np.ndarray  # given the state and the action


def iterate_outcomes(
    transition: sparse.csr_array, observation: sparse.csr_array
) -> Iterator[OutcomeBatch]:
    """Yield all outcomes in the order of `Model.outcome_reward`, in batches of whole (s, a)."""
    row_count, state_count = transition.shape
    action_count = row_count // state_count
    observation_rows = np.repeat(
        np.arange(row_count) % action_count * state_count, np.diff(transition.indptr)
    )
    observation_rows += transition.indices
    ends = np.cumsum(
        np.add.reduceat(np.diff(observation.indptr)[observation_rows], transition.indptr[:-1])
    )
    check_size(ends[-1], MAX_ENTRIES, "outcomes (s, a, s', o) with a reward each")
    boundaries = np.unique(
        [0, *np.searchsorted(ends, np.arange(0, ends[-1], _BATCH_SIZE)), row_count]
    )
    for first, last in pairwise(boundaries):
        row, transition_entry = expand_rows(transition.indptr, np.arange(first, last))
        source_index, observation_entry = expand_rows(
            observation.indptr, observation_rows[transition_entry]
        )
        state, action = np.divmod(first + row[source_index], action_count)
        transition_entry = transition_entry[source_index]
        probability = transition.data[transition_entry] * observation.data[observation_entry]
        yield OutcomeBatch(
            state,
            action,
            transition.indices[transition_entry],
            observation.indices[observation_entry],
            probability,
        )


def tabulate_reward(
    reward: Any, transition: sparse.csr_array, observation: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the expected reward [s, a], and each outcome's reward unless (s, a) determines it."""
    row_count, state_count = transition.shape
    shape = (state_count, row_count // state_count, state_count, observation.shape[1])
    if callable(reward):
        return _tabulate_outcomes(reward, transition, observation)
    table = convert_to_floats(reward, "reward")
    if table.shape not in (shape[:2], shape[:3], shape):
        raise InputError(
            f"reward has shape {table.shape}, not [s, a] = {shape[:2]}, "
            f"[s, a, s'] = {shape[:3]} or [s, a, s', o] = {shape}"
        )
    if not np.isfinite(table).all():
        index = np.argwhere(~np.isfinite(table))[0]
        raise InputError(f"reward{index.tolist()} is {table[tuple(index)]}")
    if table.ndim == 2:
        return make_read_only(table + 0.0), None  # adding 0 turns -0 into 0, for the hash
    return _tabulate_outcomes(lambda *index: table[index[: table.ndim]], transition, observation)


def _tabulate_outcomes(
    reward: Callable[..., Any], transition: sparse.csr_array, observation: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray | None]:
    means, batches, depends_on_outcome = [], [], False
    for batch in iterate_outcomes(transition, observation):
        values = convert_to_floats(reward(*batch[:4]), "the result of the reward function") + 0.0
        if values.shape != batch.state.shape:
            raise InputError(
                f"the reward function returned shape {values.shape} for {len(batch.state)} outcomes"
            )
        if not np.isfinite(values).all():
            i = np.isfinite(values).argmin()
            raise InputError(f"reward{[int(index[i]) for index in batch[:4]]} is {values[i]}")
        row_starts = np.flatnonzero(
            np.diff(batch.state, prepend=-1) | np.diff(batch.action, prepend=-1)
        )
        is_constant = np.minimum.reduceat(values, row_starts) == np.maximum.reduceat(
            values, row_starts
        )
        mean = np.add.reduceat(values * batch.probability, row_starts)
        means.append(np.where(is_constant, values[row_starts], mean))
        batches.append(values)
        depends_on_outcome |= not is_constant.all()
    expected = make_read_only(np.concatenate(means).reshape(transition.shape[1], -1))
    return expected, make_read_only(np.concatenate(batches)) if depends_on_outcome else None
