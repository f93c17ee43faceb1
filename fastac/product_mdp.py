"""The product of a model and a memory: an MDP over the reachable pairs (s, z).

A step has three sparse factors:

    pair --action--> afterstate --transition--> arrival --emission--> pair

An *afterstate* is (s, a, carry). An *arrival* is (s', its observation distribution, carry): the
point in a step just before the observation is sampled. Many pairs share an afterstate, and many
afterstates an arrival. The factors are therefore much smaller than their product, and the chain is
cheapest to solve and simulate on arrivals.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastac.errors import InputError
from fastac.memory.finite import create_memory_rule
from fastac.memory.rules import MemoryRule
from fastac.memory.table import MemoryTable
from fastac.models.finite import Model
from fastac.utils.csr import expand_rows
from fastac.utils.keys import factorize_keys, hash_keys, sort_unique

MAX_REACHABLE_PAIRS = 4_000_000
MAX_FACTOR_ENTRIES = 32_000_000  # of each factor
_BATCH_SIZE = 1 << 15  # arrivals per batch, so that limits are checked before large allocations


@dataclass(frozen=True, eq=False)
class ProductMdp:
    """Pairs are sorted by agent state, then by state. Rewards are in the model's own units."""

    model: Model
    memory: MemoryTable
    state: np.ndarray  # [pair]
    agent_state: np.ndarray  # [pair]
    afterstate: np.ndarray  # [pair, action]
    model_row: np.ndarray  # [afterstate]: s * model.actions + a
    transition: sparse.csr_array  # [afterstate, arrival], in the order of the model's rows
    emission: sparse.csr_array  # [arrival, pair], with one entry for each observation
    observation_position: np.ndarray  # [entry of emission]: its index in the model's row
    initial_distribution: np.ndarray  # [arrival]

    @property
    def pair_count(self) -> int:
        return len(self.state)

    @property
    def agent_state_count(self) -> int:
        return len(self.memory.carries)

    @property
    def action_count(self) -> int:
        """The number of the policy's actions. For a controller, each is (action, next node)."""
        return self.afterstate.shape[1]

    @property
    def discount(self) -> float:
        return self.model.discount

    @cached_property
    def start(self) -> np.ndarray:
        """The initial distribution of pairs."""
        return self.initial_distribution @ self.emission

    @cached_property
    def afterstate_reward(self) -> np.ndarray:
        return self.model.reward.ravel()[self.model_row]

    @property
    def reward(self) -> np.ndarray:
        """R[pair, action]."""
        return self.afterstate_reward[self.afterstate]

    @cached_property
    def min_reward(self) -> float:
        return float(self.model.reward.min())

    @cached_property
    def reward_span(self) -> float:
        """The divisor that maps R - min_reward to [0, 1], as the theory assumes."""
        return float(np.ptp(self.model.reward)) or 1.0

    @cached_property
    def action_names(self) -> list[str]:
        names, nodes = self.model.action_names, range(self.memory.node_count)
        return [f"{a} node{n}" for a in names for n in nodes] if len(nodes) > 1 else list(names)


def build_product_mdp(model: Model, memory: Any) -> ProductMdp:
    """Build the product of `model` and a parsed `memory` setting or a stored `MemoryTable`."""
    builder = _FactorBuilder(model, create_memory_rule(model, memory))
    arrivals = builder.find_reachable_arrivals()
    emissions = builder.compute_emissions(arrivals)
    pairs, emitted_pair = factorize_keys(emissions.pair)
    afterstates, afterstate = factorize_keys(builder.compute_afterstates(pairs))
    indptr, next_arrivals, probability = builder.compute_transitions(afterstates)
    code, state = np.divmod(pairs, model.states)
    agent_state_codes = builder.rule.list_agent_states(sort_unique(code))
    initial_distribution = np.zeros(len(arrivals))
    initial_distribution[np.searchsorted(arrivals, builder.first_arrivals)] = model.start[
        model.start > 0
    ]
    return ProductMdp(
        model=model,
        memory=_tabulate_rule(builder.rule, agent_state_codes, emissions, builder.action_count),
        state=state,
        agent_state=np.searchsorted(agent_state_codes, code),
        afterstate=afterstate,
        model_row=afterstates % model.reward.size,
        transition=sparse.csr_array(
            (probability, np.searchsorted(arrivals, next_arrivals), indptr),
            (len(afterstates), len(arrivals)),
        ),
        emission=sparse.csr_array(
            (emissions.probability, emitted_pair, emissions.indptr), (len(arrivals), len(pairs))
        ),
        observation_position=emissions.position,
        initial_distribution=initial_distribution,
    )


class _Emissions(NamedTuple):
    indptr: np.ndarray
    pair: np.ndarray
    probability: np.ndarray
    position: np.ndarray
    carry: np.ndarray
    observation: np.ndarray


class _FactorBuilder:
    """Computes the three factors on integer keys, before they are given consecutive indices."""

    def __init__(self, model: Model, rule: MemoryRule) -> None:
        self.model, self.rule = model, rule
        self.action_count = model.actions * rule.node_count
        self.observation_matrix = _stack_observation_rows(model)
        self.canonical_row = _find_canonical_rows(self.observation_matrix, model.states)
        first_rows = self.canonical_row[model.reward.size + np.flatnonzero(model.start)]
        self.first_arrivals = rule.first_carry * len(self.canonical_row) + first_rows

    def find_reachable_arrivals(self) -> np.ndarray:
        """Return the sorted keys of all arrivals that any policy reaches."""
        arrivals: set[int] = set()
        pairs: set[int] = set()
        pending, entry_count = [_add_new_keys(self.first_arrivals, arrivals)], 0
        while pending:
            emitted = self.compute_emissions(pending.pop()).pair
            entry_count += len(emitted)
            new_pairs = _add_new_keys(emitted, pairs)
            self._check_limit(
                len(pairs), MAX_REACHABLE_PAIRS, "reachable pairs of a state and an agent state"
            )
            self._check_limit(
                len(pairs) * self.action_count, MAX_FACTOR_ENTRIES, "actions of reachable pairs"
            )
            self._check_limit(entry_count, MAX_FACTOR_ENTRIES, "observations of reachable pairs")
            new_arrivals = _add_new_keys(
                self.compute_transitions(sort_unique(self.compute_afterstates(new_pairs)))[1],
                arrivals,
            )
            self._check_limit(
                len(arrivals), 2 * MAX_REACHABLE_PAIRS, "successors of reachable pairs"
            )
            pending += [
                new_arrivals[offset : offset + _BATCH_SIZE]
                for offset in range(0, len(new_arrivals), _BATCH_SIZE)
            ]
        return np.sort(np.fromiter(arrivals, np.int64, len(arrivals)))

    def compute_emissions(self, arrivals: np.ndarray) -> _Emissions:
        """Enumerate the observations and pairs that follow each arrival."""
        carry, observation_row = np.divmod(arrivals, len(self.canonical_row))
        arrival, entry = self._expand_rows(self.observation_matrix, observation_row, "observations")
        state = observation_row[arrival] % self.model.states
        observation = state if self.rule.reads_state else self.observation_matrix.indices[entry]
        source_index, code, probability = self.rule.update(carry[arrival], observation)
        arrival, entry = arrival[source_index], entry[source_index]
        return _Emissions(
            indptr=np.searchsorted(arrival, np.arange(len(arrivals) + 1)),
            pair=code * self.model.states + state[source_index],
            probability=self.observation_matrix.data[entry] * probability,
            position=entry - self.observation_matrix.indptr[observation_row[arrival]],
            carry=carry[arrival],
            observation=observation[source_index],
        )

    def compute_afterstates(self, pairs: np.ndarray) -> np.ndarray:
        """Return the afterstate keys [pair, action]."""
        code, state = np.divmod(pairs[:, None], self.model.states)
        choice = np.arange(self.action_count)
        row = state * self.model.actions + choice // self.rule.node_count
        return self.rule.compute_carry(code, choice) * self.model.reward.size + row

    def compute_transitions(
        self, afterstates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the transitions of `afterstates` as CSR arrays (indptr, arrivals, data)."""
        transition = self.model.transition
        carry, row = np.divmod(afterstates, self.model.reward.size)
        afterstate_index, entry = self._expand_rows(transition, row, "transitions")
        observation_row = (row % self.model.actions * self.model.states)[
            afterstate_index
        ] + transition.indices[entry]
        arrivals = (carry * len(self.canonical_row))[afterstate_index] + self.canonical_row[
            observation_row
        ]
        return (
            np.searchsorted(afterstate_index, np.arange(len(afterstates) + 1)),
            arrivals,
            transition.data[entry],
        )

    def _expand_rows(
        self, matrix: sparse.csr_array, rows: np.ndarray, description: str
    ) -> tuple[np.ndarray, np.ndarray]:
        entry_count = (matrix.indptr[rows + 1] - matrix.indptr[rows]).sum()
        self._check_limit(entry_count, MAX_FACTOR_ENTRIES, f"{description} of reachable pairs")
        return expand_rows(matrix.indptr, rows)

    def _check_limit(self, count: int, limit: int, description: str) -> None:
        if count > limit:
            raise InputError(
                f"{self.model.name} with this memory exceeds the limit of {limit:,} {description}: "
                "use a shorter memory, belief:n or controller:n"
            )


def _add_new_keys(keys: np.ndarray, visited: set[int]) -> np.ndarray:
    """Add `keys` to `visited`, and return those that were new."""
    new_keys = [key for key in sort_unique(keys).tolist() if key not in visited]
    visited.update(new_keys)
    return np.array(new_keys, np.int64)


def _stack_observation_rows(model: Model) -> sparse.csr_array:
    """Stack the observation rows (a, s') and one first-observation row for each state.

    The last column stands for no observation.
    """
    observation, first_observation, state_count = (
        model.observation,
        model.first_observation,
        model.states,
    )
    data, indices, indptr = (
        np.ones(state_count),
        np.full(state_count, model.observations),
        np.arange(state_count + 1),
    )
    if first_observation is not None:
        data, indices, indptr = (
            first_observation.data,
            first_observation.indices,
            first_observation.indptr,
        )
    csr_arrays = (
        np.append(observation.data, data),
        np.append(observation.indices, indices),
        np.append(observation.indptr, observation.nnz + indptr[1:]),
    )
    return sparse.csr_array(
        csr_arrays, (observation.shape[0] + state_count, model.observations + 1)
    )


def _find_canonical_rows(observation_matrix: sparse.csr_array, state_count: int) -> np.ndarray:
    """Map each row to the first row of the same state with equal entries, by a 64-bit hash."""
    hashes = hash_keys(
        hash_keys(observation_matrix.indices + 1) ^ observation_matrix.data.view(np.uint64)
    )
    state = np.arange(observation_matrix.shape[0]) % state_count
    hashes = hash_keys(np.add.reduceat(hashes, observation_matrix.indptr[:-1])) + hash_keys(state)
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return first[inverse]


def _tabulate_rule(
    rule: MemoryRule, agent_state_codes: np.ndarray, emissions: _Emissions, action_count: int
) -> MemoryTable:
    """Convert `rule` to a table over the reachable agent states."""
    if isinstance(rule, MemoryTable):
        return rule
    codes = rule.compute_carry(agent_state_codes[:, None], np.arange(action_count))
    carries = sort_unique(np.append(codes, rule.first_carry))
    width = int(emissions.observation.max()) + 1
    carry, observation = np.divmod(
        sort_unique(np.searchsorted(carries, emissions.carry) * width + emissions.observation),
        width,
    )
    source_index, code, probability = rule.update(carries[carry], observation)
    return MemoryTable(
        carries=np.searchsorted(carries, codes),
        first_carry=int(np.searchsorted(carries, rule.first_carry)),
        updates=np.stack(
            [
                carry[source_index],
                observation[source_index],
                np.searchsorted(agent_state_codes, code),
            ],
            axis=1,
        ),
        probability=probability,
        parts=rule.get_slots(agent_state_codes),
        build_names=lambda: rule.get_labels(agent_state_codes),
        node_count=rule.node_count,
        reads_state=rule.reads_state,
    )
