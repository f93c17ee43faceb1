"""Simulate the Bayes filter, and sum its distances from the approximate belief.

A step draws its signal first, by simulating one state from the belief. On large models nearly every
load misses the cache. So there the prediction skips the arrivals that cannot emit the signal, in
short passes without data-dependent branches, in which the processor overlaps the loads.
"""

from typing import Any, NamedTuple

import numpy as np

from fastac.jit.decorators import inlined, inner, kernel
from fastac.jit.intrinsics import prefetch
from fastac.kernels.rng.splitmix64 import draw_uniform
from fastac.kernels.vectors import CsrMatrix

EPISODE_START = -1  # the root of a path that begins with the first arrival
_ROULETTE_WEIGHT = 0.05  # below it, a path ends at random instead of being discounted: no bias
_MIN_PROBABILITY = 1e-150  # smaller ones are dropped, since subnormal numbers are slow
_STEP_WORK = 20  # the fixed cost of a step, in matrix entries
_PREFETCH_DISTANCE = 8  # iterations between the prefetches of dependent loads
_MIN_SORTED_ARRIVALS = 100
_MAX_SCAN_RATIO = 16  # arrivals that sorting may scan for each one in the support
_MAX_SCANNED_SIGNALS = 4  # a binary search among so few mispredicts its branches
MASK_BITS = 32
CHUNK_SIZE = 1024  # transitions that are selected before their masses are added


class BeliefFilter(NamedTuple):
    """A product MDP under a policy, and workspace for one belief."""

    action_count: int
    pair_policy: np.ndarray  # [pair * action_count + action]
    afterstate: np.ndarray  # [pair * action_count + action]
    transition: CsrMatrix
    emission: CsrMatrix
    initial_arrivals: CsrMatrix  # one row: the distribution of the first arrival
    approximate_beliefs: CsrMatrix  # [agent state, pair]
    signal: np.ndarray  # [emission entry]: what the agent observes, increasing along each row
    agent_state_count: int  # a signal is observation * agent_state_count + agent state
    # [transition entry]: bit o % MASK_BITS is set for each observation o that its arrival can emit.
    # It is empty for a model that fits in cache.
    observation_masks: np.ndarray
    pairs: np.ndarray  # the belief's support
    belief: np.ndarray  # [index in pairs]
    arrivals: np.ndarray  # the prediction's support
    predicted: np.ndarray  # [arrival], zero between steps
    selected_entries: np.ndarray  # of `transition`: room for CHUNK_SIZE and one more row
    selected_beliefs: np.ndarray  # the belief in the pair that each of those starts from


@kernel
def sum_belief_distances(
    belief_filter: BeliefFilter,
    roots: np.ndarray,
    reference_beliefs: np.ndarray,
    bootstrap: int,
    decay: float,
    max_path_work: int,
    stream: Any,
    sums: np.ndarray,
    tails: np.ndarray,
) -> int:
    """Follow one path from each root, and return the work done.

    A root is `EPISODE_START`, or z * action_count + a for action a in the approximate belief of z.
    At every `bootstrap`-th observation, decay^k TV(belief, reference_beliefs[:, j]) is added to
    sums[path, j], for k = 0, 1, … A path that exceeds `max_path_work` stops, and stores the weight
    of its remaining terms in `tails`.
    """
    column_count, total_work = len(sums) // len(tails), 0
    for path in range(len(tails)):
        pair_count, action = _load_root(belief_filter, roots[path])
        weight, work, steps_to_next_term = 1.0, 0, bootstrap
        while True:
            if action == EPISODE_START:
                signal, arrival_count = _predict_first_arrival(belief_filter, stream)
            else:
                signal = _draw_next_signal(belief_filter, pair_count, action, stream)
                arrival_count, entry_count = _predict(belief_filter, pair_count, action, signal)
                work += entry_count
            pair_count = _condition_on_signal(belief_filter, arrival_count, signal)
            work += arrival_count + _STEP_WORK
            steps_to_next_term -= 1
            if steps_to_next_term == 0:
                for i in range(pair_count):
                    ahead = belief_filter.pairs[min(i + 4 * _PREFETCH_DISTANCE, pair_count - 1)]
                    prefetch(reference_beliefs, ahead * column_count)
                    row = belief_filter.pairs[i] * column_count
                    for j in range(column_count):
                        excess = max(belief_filter.belief[i] - reference_beliefs[row + j], 0.0)
                        sums[path * column_count + j] += weight * excess
                work += pair_count * (1 + column_count // 4)
                weight, steps_to_next_term = weight * decay, bootstrap
                if weight < _ROULETTE_WEIGHT:
                    if draw_uniform(stream) * _ROULETTE_WEIGHT >= weight:
                        break
                    weight = _ROULETTE_WEIGHT
            if work > max_path_work:
                tails[path] = weight / (1 - decay)
                break
            first = belief_filter.pairs[0] * belief_filter.action_count
            action = (
                _draw_index(
                    belief_filter.pair_policy, first, first + belief_filter.action_count, stream
                )
                - first
            )
        total_work += work
    return total_work


@inlined
def _load_root(belief_filter: BeliefFilter, root: int) -> tuple[int, int]:
    """Set the belief of `root`. Returns its support's size, and the action or `EPISODE_START`."""
    if root == EPISODE_START:
        return 0, root
    indptr, pairs, probabilities = belief_filter.approximate_beliefs
    agent_state = root // belief_filter.action_count
    first, pair_count = indptr[agent_state], indptr[agent_state + 1] - indptr[agent_state]
    for i in range(pair_count):
        belief_filter.pairs[i], belief_filter.belief[i] = pairs[first + i], probabilities[first + i]
    return pair_count, root % belief_filter.action_count


@inlined
def _predict_first_arrival(belief_filter: BeliefFilter, stream: Any) -> tuple[int, int]:
    """Set the prediction of an episode's start. Returns a random signal and the support's size."""
    _, arrivals, probabilities = belief_filter.initial_arrivals
    for i in range(len(arrivals)):
        belief_filter.arrivals[i] = arrivals[i]
        belief_filter.predicted[arrivals[i]] = probabilities[i]
    arrival = arrivals[_draw_index(probabilities, 0, len(arrivals), stream)]
    return _draw_signal(belief_filter, arrival, stream), len(arrivals)


@inlined
def _draw_next_signal(
    belief_filter: BeliefFilter, pair_count: int, action: int, stream: Any
) -> int:
    """Draw a pair from the belief, and the signal that follows `action` there."""
    indptr, next_arrivals, probabilities = belief_filter.transition
    pair = belief_filter.pairs[_draw_index(belief_filter.belief, 0, pair_count, stream)]
    row = belief_filter.afterstate[pair * belief_filter.action_count + action]
    entry = _draw_index(probabilities, indptr[row], indptr[row + 1], stream)
    return _draw_signal(belief_filter, next_arrivals[entry], stream)


@inlined
def _draw_signal(belief_filter: BeliefFilter, arrival: int, stream: Any) -> int:
    indptr, _, probabilities = belief_filter.emission
    entry = _draw_index(probabilities, indptr[arrival], indptr[arrival + 1], stream)
    return belief_filter.signal[entry]


@inner
def _predict(
    belief_filter: BeliefFilter, pair_count: int, action: int, signal: int
) -> tuple[int, int]:
    """Apply `action` to the belief, for at least the arrivals that can emit `signal`.

    It overwrites `pairs`. Returns the number of those arrivals, and of the matrix entries read.
    """
    indptr, next_arrivals, probabilities = belief_filter.transition
    rows, predicted, arrival_count, entry_count = belief_filter.pairs, belief_filter.predicted, 0, 0
    for i in range(pair_count):
        rows[i] = belief_filter.afterstate[
            belief_filter.pairs[i] * belief_filter.action_count + action
        ]
    for i in range(pair_count):
        entry_count += indptr[rows[i] + 1] - indptr[rows[i]]
    if len(belief_filter.observation_masks):
        arrival_count = _add_matching_transitions(belief_filter, pair_count, signal)
    else:
        for i in range(pair_count):
            for entry in range(indptr[rows[i]], indptr[rows[i] + 1]):
                mass = belief_filter.belief[i] * probabilities[entry]
                arrival_count = _add_mass(belief_filter, next_arrivals[entry], mass, arrival_count)
    if arrival_count * _MAX_SCAN_RATIO > len(predicted) > _MIN_SORTED_ARRIVALS:
        arrival_count = 0
        for arrival in range(len(predicted)):  # in order, later passes read memory sequentially
            belief_filter.arrivals[arrival_count] = arrival
            arrival_count += predicted[arrival] > 0
    return arrival_count, entry_count


@inlined
def _add_matching_transitions(belief_filter: BeliefFilter, pair_count: int, signal: int) -> int:
    """Predict from the afterstates in `pairs`, skipping entries whose mask excludes `signal`."""
    indptr, next_arrivals, probabilities = belief_filter.transition
    rows, masks = belief_filter.pairs, belief_filter.observation_masks
    selected, masses = belief_filter.selected_entries, belief_filter.selected_beliefs
    bit = signal // belief_filter.agent_state_count % MASK_BITS
    arrival_count = count = 0
    for i in range(pair_count):
        if i + 4 * _PREFETCH_DISTANCE < pair_count:
            prefetch(masks, indptr[rows[i + 4 * _PREFETCH_DISTANCE]])
        probability = belief_filter.belief[i]
        for entry in range(indptr[rows[i]], indptr[rows[i] + 1]):
            selected[count], masses[count] = entry, probability
            count += masks[entry] >> bit & 1
        if count >= CHUNK_SIZE or i == pair_count - 1:
            for j in range(count):
                masses[j] *= probabilities[selected[j]]
                selected[j] = next_arrivals[selected[j]]
            for j in range(count):
                if j + 2 * _PREFETCH_DISTANCE < count:
                    prefetch(belief_filter.predicted, selected[j + 2 * _PREFETCH_DISTANCE])
                arrival_count = _add_mass(belief_filter, selected[j], masses[j], arrival_count)
            count = 0
    return arrival_count


@inlined
def _add_mass(belief_filter: BeliefFilter, arrival: int, mass: float, arrival_count: int) -> int:
    """Add `mass` to the prediction, and return the new size of its support."""
    if mass > _MIN_PROBABILITY:
        belief_filter.arrivals[arrival_count] = arrival
        arrival_count += belief_filter.predicted[arrival] == 0
        belief_filter.predicted[arrival] += mass
    return arrival_count


@inner
def _condition_on_signal(belief_filter: BeliefFilter, arrival_count: int, signal: int) -> int:
    """Replace the prediction with the belief given `signal`, and return its support's size."""
    indptr, emitted_pairs, probabilities = belief_filter.emission
    matching_entries, pair_count, total = belief_filter.pairs, 0, 0.0
    is_large = len(belief_filter.observation_masks) > 0
    for i in range(arrival_count):
        if is_large and i + 4 * _PREFETCH_DISTANCE < arrival_count:
            _prefetch_emissions(belief_filter, i)
        arrival = belief_filter.arrivals[i]
        entry, candidate_count = indptr[arrival], indptr[arrival + 1] - indptr[arrival]
        while candidate_count > _MAX_SCANNED_SIGNALS:
            half = candidate_count >> 1
            entry += half * (belief_filter.signal[entry + half] <= signal)
            candidate_count -= half
        for candidate in range(entry + 1, entry + candidate_count):
            entry += belief_filter.signal[candidate] <= signal
        # An agent state and an action lead to one arrival for each state, so no pair repeats.
        matching_entries[pair_count], belief_filter.belief[pair_count] = (
            entry,
            belief_filter.predicted[arrival],
        )
        pair_count += belief_filter.signal[entry] == signal
        belief_filter.predicted[arrival] = 0.0
    for i in range(pair_count):
        entry = matching_entries[i]
        belief_filter.pairs[i] = emitted_pairs[entry]
        belief_filter.belief[i] *= probabilities[entry]
        total += belief_filter.belief[i]
    for i in range(pair_count):
        belief_filter.belief[i] /= total
    return pair_count


@inlined
def _prefetch_emissions(belief_filter: BeliefFilter, i: int) -> None:
    """Prefetch for the iterations of `_condition_on_signal` after i."""
    indptr, arrivals = belief_filter.emission.indptr, belief_filter.arrivals
    prefetch(indptr, arrivals[i + 4 * _PREFETCH_DISTANCE])
    prefetch(belief_filter.predicted, arrivals[i + 4 * _PREFETCH_DISTANCE])
    prefetch(belief_filter.signal, indptr[arrivals[i + 2 * _PREFETCH_DISTANCE]])


@inlined
def _draw_index(probabilities: np.ndarray, start: int, stop: int, stream: Any) -> int:
    """Draw an index in range(start, stop), never one of probability zero."""
    remainder, drawn = draw_uniform(stream), start
    for index in range(start, stop):
        if probabilities[index] > 0:
            drawn = index
            remainder -= probabilities[index]
            if remainder < 0:
                break
    return drawn
