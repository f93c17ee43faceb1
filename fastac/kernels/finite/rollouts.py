"""Independent samples of the discounted visitation, by rollouts of geometric length."""

from typing import NamedTuple

import numpy as np

from fastac.jit.decorators import StructKernel, compile_methods, inlined, inner
from fastac.jit.intrinsics import unlikely
from fastac.kernels.finite.dynamics import Dynamics, StepBatch, sample_actions, sample_transitions
from fastac.kernels.rng.alias import AliasTable, draw_from_single_row, draw_in_place, draw_outcome
from fastac.kernels.rng.sfc64 import RandomBuffer, reserve_random_words


@StructKernel
def roll_out_pairs(
    dynamics: Dynamics,
    policy_table: AliasTable,
    out: np.ndarray,
    count: int,
    scratch: StepBatch,
    rng: RandomBuffer,
) -> int:
    """Fill `out[:count]` with pairs, by rollouts that draw each action. Returns `count`."""
    draw_from_single_row(dynamics.initial_distribution, out, count, rng)
    draw_in_place(dynamics.emission, out, count, rng)
    stepper = _PairStepper(dynamics, policy_table, scratch.action)
    _run_rollouts(stepper, dynamics, out, count, scratch.next_pair, rng)
    return count


@StructKernel
def roll_out_arrivals(
    dynamics: Dynamics,
    chain_table: AliasTable,
    out: np.ndarray,
    count: int,
    scratch: StepBatch,
    rng: RandomBuffer,
) -> int:
    """Do the same with one draw a step, from the policy's Markov chain on arrivals."""
    draw_from_single_row(dynamics.initial_distribution, out, count, rng)
    _run_rollouts(_ArrivalStepper(chain_table), dynamics, out, count, scratch.next_pair, rng)
    draw_in_place(dynamics.emission, out, count, rng)
    return count


@compile_methods
class _PairStepper(NamedTuple):
    dynamics: Dynamics
    policy_table: AliasTable
    actions: np.ndarray

    def advance(self, positions: np.ndarray, count: int, rng: RandomBuffer) -> None:
        sample_actions(self.dynamics, self.policy_table, positions, self.actions, count, rng)
        steps = StepBatch(positions, self.actions, positions, positions)
        sample_transitions(self.dynamics, steps, count, rng, False)


@compile_methods
class _ArrivalStepper(NamedTuple):
    chain_table: AliasTable

    def advance(self, positions: np.ndarray, count: int, rng: RandomBuffer) -> None:
        draw_in_place(self.chain_table, positions, count, rng)


@inlined
def complete_geometric_draw(dynamics: Dynamics, drawn: int, rng: RandomBuffer) -> int:
    """Extend a censored draw from `dynamics.length_table`, whose distribution is memoryless."""
    length = drawn
    while unlikely(drawn == dynamics.max_length):
        start = reserve_random_words(rng, 2)
        drawn = draw_outcome(dynamics.length_table, 0, rng.words[start], rng.words[start + 1])
        length += drawn
    return length


@inner
def _run_rollouts(
    stepper: _PairStepper | _ArrivalStepper,
    dynamics: Dynamics,
    positions: np.ndarray,
    count: int,
    gaps: np.ndarray,
    rng: RandomBuffer,
) -> None:
    """Advance each position by a geometric number of steps, in lockstep, and shuffle them.

    Before each step, every active rollout stops with probability 1 - γ. In the sequence of these
    Bernoulli trials, the gaps between stops are geometric. Rollouts are exchangeable, so the last
    active one can always be the one that stops.
    """
    draw_from_single_row(dynamics.length_table, gaps, count, rng)
    active_count, continuing_count = count, 0  # rollouts that have passed this depth's trial
    for i in range(count):
        continuing_count += complete_geometric_draw(dynamics, gaps[i], rng)
        while unlikely(continuing_count >= active_count):
            stepper.advance(positions, active_count, rng)
            continuing_count -= active_count
        active_count -= 1
    start = reserve_random_words(rng, count)
    for i in range(1, count):
        j = (rng.words[start + i] & 0xFFFFFFFF) * (i + 1) >> 32
        positions[i], positions[j] = positions[j], positions[i]
