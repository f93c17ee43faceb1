"""One step of many independent trajectories on the alias tables of a product MDP.

Each stage is a pass over all trajectories, so the processor overlaps their loads.
"""

from typing import NamedTuple

import numpy as np

from fastac.jit.decorators import inlined
from fastac.kernels.rng.alias import AliasTable, draw_from_indexed_rows, draw_in_place
from fastac.kernels.rng.sfc64 import RandomBuffer
from fastac.kernels.vectors import copy_vector


class Dynamics(NamedTuple):
    """A transition from an afterstate to the next pair takes one draw or two."""

    discount: float
    action_count: int
    agent_state: np.ndarray  # [pair]
    # [pair * action_count + action]. It has the dtype of `StepBatch`, which prevents slow gathers.
    afterstate: np.ndarray
    first_stage: AliasTable  # [afterstate]
    second_stage: AliasTable  # [outcome of `first_stage`]; empty if that is already a pair
    has_outcome_reward: bool  # whether `reward` is indexed by that outcome, not by the afterstate
    reward: np.ndarray
    initial_distribution: AliasTable  # one row, over arrivals
    emission: AliasTable  # [arrival]
    length_table: AliasTable  # one row: the geometric distribution, censored at `max_length`
    max_length: int


class StepBatch(NamedTuple):
    """One step of each trajectory."""

    pair: np.ndarray
    action: np.ndarray
    reward_index: np.ndarray  # into `Dynamics.reward`
    next_pair: np.ndarray


@inlined
def sample_actions(
    dynamics: Dynamics,
    policy_table: AliasTable,
    pairs: np.ndarray,
    actions: np.ndarray,
    count: int,
    rng: RandomBuffer,
) -> None:
    """Draw `actions[i]` from the policy in `pairs[i]`."""
    draw_from_indexed_rows(policy_table, dynamics.agent_state, pairs, actions, count, rng)


@inlined
def sample_transitions(
    dynamics: Dynamics, steps: StepBatch, count: int, rng: RandomBuffer, needs_reward: bool
) -> None:
    """Fill `next_pair`, which may be the array `pair`, and `reward_index` if `needs_reward`."""
    pair, action, reward_index, next_pair = steps
    for i in range(count):
        next_pair[i] = dynamics.afterstate[pair[i] * dynamics.action_count + action[i]]
    if needs_reward and not dynamics.has_outcome_reward:
        copy_vector(next_pair, reward_index, count)
    draw_in_place(dynamics.first_stage, next_pair, count, rng)
    if needs_reward and dynamics.has_outcome_reward:
        copy_vector(next_pair, reward_index, count)
    if len(dynamics.second_stage.slots):
        draw_in_place(dynamics.second_stage, next_pair, count, rng)
