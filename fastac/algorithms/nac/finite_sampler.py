"""Build the arrays of a `FiniteSampler` from a product MDP."""

import math
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from fastac.agents.finite import FiniteAgent
from fastac.algorithms.nac.loop import MAX_ITERATIONS_PER_CALL
from fastac.environments.finite_tables import list_first_outcomes
from fastac.errors import format_option
from fastac.exact.visitation import create_visitation_solver, get_chain_structure
from fastac.features.views import InputView
from fastac.kernels.finite.dynamics import Dynamics, StepBatch
from fastac.kernels.finite.markov_chain import create_segment_workspace, sample_markov_chain
from fastac.kernels.finite.rollouts import roll_out_arrivals, roll_out_pairs
from fastac.kernels.finite.sampler import (
    BY_ARRIVAL,
    EXACT,
    MARKOV,
    SAMPLER_STATE_DTYPE,
    CriticInputMap,
    FiniteSampler,
    VisitationSource,
)
from fastac.kernels.finite.strata import Strata
from fastac.kernels.finite.visitation import SOLVE, update_solver
from fastac.kernels.rng.alias import (
    EMPTY_ALIAS_TABLE,
    AliasTable,
    allocate_alias_table,
    allocate_rectangular_table,
    build_alias_table,
    create_alias_workspace,
)
from fastac.kernels.rng.sfc64 import create_random_buffer
from fastac.product_mdp import MAX_FACTOR_ENTRIES, ProductMdp
from fastac.utils.csr import expand_rows
from fastac.utils.validation import check_size

_MAX_JOINT_ENTRIES = 1 << 16  # up to this size, one joint draw is faster than two stages
_MAX_TABULATED_LENGTH = 4095

_dynamics_cache: WeakKeyDictionary[ProductMdp, dict[bool, Dynamics]] = WeakKeyDictionary()


def create_sampler(
    mdp: ProductMdp,
    critic_input_map: CriticInputMap,
    seed: int,
    *,
    method: int,
    batch_size: int,
    bootstrap: int,
    entropy_weight: float,
    sampled_rewards: bool,
    eval_every: int,
    strata: Strata | None,
) -> FiniteSampler:
    """Allocate one run's sampler, and compile the kernels that its `method` calls."""
    cached_dynamics = _dynamics_cache.setdefault(mdp, {})
    if sampled_rewards not in cached_dynamics:
        cached_dynamics[sampled_rewards] = _build_dynamics(mdp, sampled_rewards)
    dynamics, solver = cached_dynamics[sampled_rewards], create_visitation_solver(mdp)
    table, max_row_size = EMPTY_ALIAS_TABLE, mdp.action_count
    if method == EXACT:
        table = allocate_rectangular_table(1, mdp.pair_count)
        max_row_size = max(max_row_size, mdp.pair_count)
    elif method == BY_ARRIVAL:
        row_sizes = np.diff(solver.outgoing.indptr).astype(np.int64)
        table = allocate_alias_table(row_sizes, len(row_sizes))
        max_row_size = max(max_row_size, int(row_sizes.max()))
    pool, *step_arrays = np.zeros((5, batch_size), np.uint32)
    steps, rng = StepBatch(*step_arrays), create_random_buffer(seed, 2 * (batch_size + 1))
    segments = create_segment_workspace(batch_size + 2 if method == MARKOV else 0)
    empty = np.zeros(0)

    rollout_address = markov_address = 0
    if method != EXACT:
        roll_out = roll_out_arrivals if method == BY_ARRIVAL else roll_out_pairs
        rollout_address = roll_out.get_address(dynamics, table, pool, 0, steps, rng)
    if method == MARKOV:
        markov_address = sample_markov_chain.get_address(
            dynamics, table, 0, steps, 0, segments, rng
        )
    solver_address = update_solver.get_address(solver, empty, SOLVE)
    return FiniteSampler(
        dynamics=dynamics,
        critic_input_map=critic_input_map,
        visitation_source=VisitationSource(
            method, table, pool, segments, solver_address, rollout_address, markov_address
        ),
        strata=strata or Strata(1.0, pool[:0], pool[:0], table, empty, empty, empty),
        solver=solver,
        policy_table=allocate_rectangular_table(mdp.agent_state_count, mdp.action_count),
        entropy_bonus=np.zeros(mdp.agent_state_count if entropy_weight else 0),
        entropy_weight=entropy_weight,
        bootstrap=bootstrap,
        eval_every=eval_every,
        afterstate_reward=_scale_rewards(mdp, mdp.afterstate_reward),
        mean_rewards=np.empty(MAX_ITERATIONS_PER_CALL // eval_every + 1 if eval_every else 0),
        identity_indices=np.arange(max_row_size, dtype=np.int32),
        steps=steps,
        rewards=np.empty(batch_size),
        alias_workspace=create_alias_workspace(max_row_size),
        state=np.zeros(1, SAMPLER_STATE_DTYPE)[0],
        rng=rng,
    )


def build_strata(agent: FiniteAgent, exponent: float) -> Strata:
    """Partition the pairs for the exact sampler, as finely as leaves the fixed points unchanged.

    Features that are not tabular share weights between inputs, so their fit depends on the whole
    distribution: they get a single stratum. A noisy critic input is not a function of the pair,
    but it contains the agent state.
    """
    mdp, view = agent.mdp, agent.critic.view
    critic_stratum, actor_stratum = np.zeros((2, mdp.pair_count), np.uint32)
    if agent.critic.table is None:
        critic_stratum[:] = mdp.agent_state if view.is_noisy else view.input_distribution.indices
    if agent.actor.table is None:
        actor_stratum[:] = mdp.agent_state
    actor_table = allocate_rectangular_table(1, mdp.pair_count)
    stratum_mass = np.zeros(max(view.input_count, mdp.agent_state_count))
    weights = np.zeros((2, mdp.pair_count))
    return Strata(exponent, critic_stratum, actor_stratum, actor_table, stratum_mass, *weights)


def build_critic_input_map(view: InputView) -> CriticInputMap:
    """Return the cheapest form of the map from pairs to the inputs of `view`."""
    lookup = view.input_distribution.indices.astype(np.uint32)
    if view.is_noisy:
        return CriticInputMap(lookup[:0], _build_matrix_table(view.input_distribution))
    return CriticInputMap(
        lookup[:0] if (lookup == np.arange(len(lookup))).all() else lookup, EMPTY_ALIAS_TABLE
    )


def count_outcomes(mdp: ProductMdp, sampled_rewards: bool) -> int:
    """Count the entries of a joint table from afterstates to pairs, which sampled rewards need.

    Raises:
        InputError: Sampled rewards need that table, and it is too large.
    """
    outcome_count = int(np.diff(mdp.emission.indptr)[mdp.transition.indices].sum())
    if sampled_rewards and mdp.model.outcome_reward is not None:
        check_size(
            outcome_count,
            MAX_FACTOR_ENTRIES,
            f"outcomes under {format_option('rewards', 'sampled')}",
        )
    return outcome_count


def _build_dynamics(mdp: ProductMdp, sampled_rewards: bool) -> Dynamics:
    transition, emission = mdp.transition, mdp.emission
    factors, emission_table = get_chain_structure(mdp)[0], _build_matrix_table(emission)
    has_outcome_reward = sampled_rewards and mdp.model.outcome_reward is not None
    reward, outcome_count = mdp.afterstate_reward, count_outcomes(mdp, sampled_rewards)
    if not has_outcome_reward and outcome_count > max(_MAX_JOINT_ENTRIES, 2 * transition.nnz):
        first_stage, second_stage = _build_matrix_table(transition), emission_table
    else:
        transition_entries, emission_entries = expand_rows(emission.indptr, transition.indices)
        indptr = np.searchsorted(transition_entries, transition.indptr)
        pairs, probabilities = (
            emission.indices[emission_entries],
            transition.data[transition_entries] * emission.data[emission_entries],
        )
        outcomes = np.arange(outcome_count) if has_outcome_reward else pairs
        first_stage = build_alias_table(indptr, outcomes, probabilities)
        second_stage = EMPTY_ALIAS_TABLE
        if has_outcome_reward:
            second_stage = build_alias_table(
                np.arange(outcome_count + 1), pairs, np.ones(outcome_count)
            )
            reward = _gather_outcome_rewards(mdp, transition_entries, emission_entries)
    max_length = min(math.ceil(6 / (1 - mdp.discount)), _MAX_TABULATED_LENGTH)
    length_distribution = mdp.discount ** np.arange(max_length + 1)
    length_distribution[:-1] *= 1 - mdp.discount
    return Dynamics(
        discount=mdp.discount,
        action_count=mdp.action_count,
        agent_state=mdp.agent_state.astype(np.int32),
        afterstate=factors.afterstate,
        first_stage=first_stage,
        second_stage=second_stage,
        has_outcome_reward=has_outcome_reward,
        reward=_scale_rewards(mdp, reward),
        initial_distribution=_build_distribution_table(mdp.initial_distribution),
        emission=emission_table,
        length_table=_build_distribution_table(length_distribution),
        max_length=max_length,
    )


def _gather_outcome_rewards(
    mdp: ProductMdp, transition_entries: np.ndarray, emission_entries: np.ndarray
) -> np.ndarray:
    """Return the model's reward for each combination of a transition and an emission entry."""
    model = mdp.model
    assert model.outcome_reward is not None
    model_entries = expand_rows(model.transition.indptr, mdp.model_row)[1]
    first_outcome = list_first_outcomes(model)[model_entries]
    return model.outcome_reward[
        first_outcome[transition_entries] + mdp.observation_position[emission_entries]
    ]


def _scale_rewards(mdp: ProductMdp, reward: np.ndarray) -> np.ndarray:
    return (reward - mdp.min_reward) / mdp.reward_span


def _build_matrix_table(matrix: sparse.csr_array) -> AliasTable:
    return build_alias_table(matrix.indptr, matrix.indices, matrix.data)


def _build_distribution_table(distribution: np.ndarray) -> AliasTable:
    support = np.flatnonzero(distribution)
    return build_alias_table(np.array([0, len(support)]), support, distribution[support])
