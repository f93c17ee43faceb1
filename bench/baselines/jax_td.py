"""The critic of nac.c, projected TD(0) under the uniform policy, in JAX.

Samples are independent and drawn in blocks; updates are sequential. Rollouts draw every action
and transition but only the last observation, since this policy ignores the others.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import config, jit, lax, vmap
from jax import numpy as jnp
from scipy import sparse

config.update("jax_enable_x64", True)
BLOCK_SIZE = 1 << 14
LANE_COUNT = 64
U64 = np.uint64
set_entry = lax.dynamic_update_index_in_dim
Array = Any  # traced
State = tuple[Array, ...]


def build_alias_tables(distribution: sparse.csr_array) -> Array:
    """Return a table for each row. A slot is threshold << 32 | outcome << 16 | alias."""
    width = int(np.diff(distribution.indptr).max())
    table = np.empty((distribution.shape[0], width), U64)
    for row, (first, last) in enumerate(
        zip(distribution.indptr, distribution.indptr[1:], strict=False)
    ):
        weights, padding = distribution.data[first:last], [0] * (width - last + first)
        order = np.argsort(-weights)
        outcomes = distribution.indices[first:last][order].tolist() + padding
        mass = (weights[order] * width / weights.sum()).tolist() + padding
        thresholds, aliases = [0] * width, outcomes.copy()
        small, large = ([i for i in range(width) if (mass[i] < 1) == low] for low in (True, False))
        while small and large:
            low, high = small.pop(), large.pop()
            thresholds[low], aliases[low] = int(mass[low] * 2**32), outcomes[high]
            mass[high] -= 1 - mass[low]
            (small if mass[high] < 1 else large).append(high)
        table[row] = [
            c << 32 | n << 16 | o for c, n, o in zip(thresholds, outcomes, aliases, strict=True)
        ]
    return jnp.array(table)


def gather(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def generate_bits(counters: Array, stream: Array) -> tuple[Array, Array]:
    """Return SplitMix64 at these counters, as its high and low 32-bit words."""
    x = (counters + stream * BLOCK_SIZE) * U64(0x9E3779B97F4A7C15)
    x = (x ^ x >> 30) * U64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> 27) * U64(0x94D049BB133111EB)
    return (x ^ x >> 31) >> 32, (x ^ x >> 31) & 0xFFFFFFFF


def sample_alias(table: Array, row: Array, u: Array) -> Array:
    slot = gather(table.ravel(), row * table.shape[1] + (u * table.shape[1] >> 32))
    return jnp.where(u * table.shape[1] & 0xFFFFFFFF < slot >> 32, slot >> 16, slot) & 0xFFFF


def compile_critic(
    distributions: dict[str, sparse.csr_array],
    rewards: np.ndarray,
    gamma: float,
    radius: float,
    seed_count: int = 1,
) -> Callable[[int, int], Array]:
    """Compile a function from the step count and a seed to the averaged critic [s, z, a].

    With a "lengths" distribution it rolls out from "start". Otherwise "start" is the visitation.
    With a `seed_count` above 1 it returns [seed, s, z, a], computed under `vmap`.
    """
    (S, A), Z = rewards.shape, distributions["observation"].shape[1] + 1
    tables = {name: build_alias_tables(matrix) for name, matrix in distributions.items()}
    start_table, transition_table = tables["start"], tables["transition"]
    observation_table = tables["observation"]
    reward, offsets = jnp.array(rewards).ravel(), np.arange(BLOCK_SIZE, dtype=U64)

    def sample_transition(s: Array, u: Array, v: Array) -> tuple[Array, Array]:
        return (a := u * A >> 32), sample_alias(transition_table, s * A + a, v)

    def sample_rollouts(counters: Array) -> Array:
        """Simulate LANE_COUNT rollouts at a time, sorted by length. Return the pairs unsorted."""
        length = sample_alias(tables["lengths"], 0, generate_bits(counters, 2)[0])
        origin = sample_alias(start_table, 0, generate_bits(counters, 2)[1])

        def count_length(k: Array, x: State) -> State:  # x: counts by length, ranks, next count
            count = set_entry(x[0], x[2] + 1, gather(length, k), 0)
            return (
                count,
                set_entry(x[1], x[2], k, 0),
                gather(count, gather(length, (k + 1) & BLOCK_SIZE - 1)),
            )

        zero_counts = jnp.zeros(distributions["lengths"].shape[1], U64)
        count, rank, _ = lax.fori_loop(0, BLOCK_SIZE, count_length, (zero_counts, counters, U64(0)))
        longer_count = BLOCK_SIZE - jnp.cumsum(count)

        def simulate_group(group: State) -> Array:  # group: first index, states
            index = group[0] + offsets[:LANE_COUNT]

            def step(x: State) -> State:  # x: time, states
                words = generate_bits(counters[0] + index, x[0] + 4)
                _, next_state = sample_transition(x[1], *words)
                return x[0] + 1, jnp.where(index < gather(longer_count, x[0]), next_state, x[1])

            return lax.while_loop(
                lambda x: group[0] < gather(longer_count, x[0]), step, (U64(1), group[1])
            )[1]

        s = lax.map(simulate_group, (offsets[::LANE_COUNT], origin.reshape(-1, LANE_COUNT))).ravel()
        s = gather(s, gather(longer_count, length) + rank)
        a, t = sample_transition(s, *generate_bits(counters, 3))
        u, v = generate_bits(counters, 4)
        initial_pair = s * Z
        if "first_observation" in tables:
            initial_pair += 1 + sample_alias(tables["first_observation"], s, v)
        return jnp.where(
            length > 0, t * Z + 1 + sample_alias(observation_table, a * S + t, u), initial_pair
        )

    def sample_batch(counters: Array) -> State:
        """Return the feature, the next feature and the reward."""
        pair = (
            sample_rollouts(counters)
            if "lengths" in tables
            else sample_alias(start_table, 0, generate_bits(counters, 2)[0])
        )
        s = (pair.astype(np.uint32) // Z).astype(U64)
        a, t = sample_transition(s, *generate_bits(counters, 0))
        u, v = generate_bits(counters, 1)
        next_pair = t * Z + 1 + sample_alias(observation_table, a * S + t, u)
        return pair * A + a, next_pair * A + (v * A >> 32), gather(reward, s * A + a)

    def update_with_branches(weights: State, counters: Array, n: Array, rate: Array) -> State:
        """Apply n updates. x is (k, cells, scale_sum, squared_norm, scale), as in nac.c."""
        i, j, r = sample_batch(counters)

        def read_cells(k: Array, cells: Array) -> State:  # early, so that XLA updates in place
            cell = gather(cells, gather(i, k % BLOCK_SIZE))
            return cell, gather(cells, (gather(j, k % BLOCK_SIZE), 0))

        def reset_scale(x: State) -> State:  # before a small scale loses precision
            value, sum_offset = x[1].T
            return x[0], jnp.stack([x[4] * value, sum_offset - x[2] * value], 1), 0.0, x[3], 1.0

        def update_and_project(x: State) -> State:
            scale, inverse = x[4], 1 / x[4]

            def update(y: State) -> State:
                k, cells, scale_sum, squared_norm, cell, next_value = y
                change = rate * (gather(r, k) + scale * (gamma * next_value - cell[0]))
                scale_sum = scale_sum + scale
                squared_norm = squared_norm + change * (2 * scale * cell[0] + change)
                cells = set_entry(
                    cells, cell + change * inverse * jnp.stack([1, scale_sum]), gather(i, k), 0
                )
                return k + 1, cells, scale_sum, squared_norm, *read_cells(k + 1, cells)

            y = *x[:4], *read_cells(x[0], x[1])
            y = lax.while_loop(lambda y: (y[0] < n) & (y[3] <= radius**2), update, y)
            x = *y[:3], jnp.minimum(y[3], radius**2), scale * jnp.minimum(1, radius / y[3] ** 0.5)
            return lax.while_loop(lambda x: x[4] < 1e-4, reset_scale, x)

        return lax.while_loop(lambda x: x[0] < n, update_and_project, (U64(0), *weights))[1:]

    def update_without_branches(weights: State, counters: Array, n: Array, rate: Array) -> State:
        """The update for `vmap`, under which a data-dependent loop copies all cells each step."""
        i, j, r = sample_batch(counters)

        def read_cells(k: Array, cells: Array) -> State:
            cell = gather(cells, gather(i, k % BLOCK_SIZE))
            return cell, gather(cells, (gather(j, k % BLOCK_SIZE), 0))

        def update(k: Array, x: State) -> State:
            cells, scale_sum, squared_norm, scale, cell, next_value = x
            change = rate * (gather(r, k) + scale * (gamma * next_value - cell[0]))
            scale_sum = scale_sum + scale
            squared_norm = squared_norm + change * (2 * scale * cell[0] + change)
            cell += change / scale * jnp.stack([1, scale_sum])
            cells = cells.at[gather(i, k)].set(cell, mode="promise_in_bounds", unique_indices=True)
            scale *= jnp.minimum(1, radius / squared_norm**0.5)
            return (
                cells,
                scale_sum,
                jnp.minimum(squared_norm, radius**2),
                scale,
                *read_cells(k + 1, cells),
            )

        return lax.fori_loop(U64(0), n, update, (*weights, *read_cells(U64(0), weights[0])))[:4]

    update_block = update_with_branches if seed_count == 1 else update_without_branches

    def compute_critic(steps: Array, seed: Array, rate: Array) -> Array:
        def run_block(b: Array, weights: State) -> State:
            counters = (seed << 54) + (b << 31) + offsets
            return update_block(
                weights, counters, jnp.minimum(BLOCK_SIZE, steps - b * BLOCK_SIZE), rate
            )

        weights = jnp.zeros((S * Z * A, 2)), 0.0, 0.0, 1.0
        cells, scale_sum, *_ = lax.fori_loop(
            U64(0), (steps + BLOCK_SIZE - 1) // BLOCK_SIZE, run_block, weights
        )
        return ((scale_sum * cells[:, 0] - cells[:, 1]) / steps).reshape(S, Z, A)

    def compute_critics(steps: Array, seed: Array, rate: Array) -> Array:
        seeds = seed * seed_count + jnp.arange(seed_count, dtype=U64)
        return vmap(compute_critic, (None, 0, None))(steps, seeds, rate)

    compiled = (
        jit(compute_critic if seed_count == 1 else compute_critics)
        .lower(U64(1), U64(0), np.float64(1))
        .compile()
    )
    return lambda steps, seed: compiled(U64(steps), U64(seed), np.float64(steps**-0.5))
