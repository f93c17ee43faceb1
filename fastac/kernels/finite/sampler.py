"""The sampler of a finite model: one pass over the batch for each stage of a sample."""

from typing import Any, NamedTuple

import numpy as np

from fastac.jit.decorators import compile_methods, inline_reassociating, inlined, inner
from fastac.jit.intrinsics import call_entry_point
from fastac.kernels.finite.dynamics import Dynamics, StepBatch, sample_actions, sample_transitions
from fastac.kernels.finite.markov_chain import SegmentWorkspace
from fastac.kernels.finite.strata import Strata, compute_sampling_weights, estimate_reward_sums
from fastac.kernels.finite.visitation import (
    MARGINALIZE_ONLY,
    REUSE_SOLUTION,
    SOLVE,
    VisitationSolver,
    compute_mean_reward,
)
from fastac.kernels.nac.softmax import (
    ALL_AGENT_STATES,
    SoftmaxPolicy,
    compute_entropy,
    update_probabilities,
)
from fastac.kernels.nac.updates import SampleBatch
from fastac.kernels.rng.alias import (
    AliasTable,
    AliasWorkspace,
    draw_from_single_row,
    draw_in_place,
    fill_row,
    fill_rows,
)
from fastac.kernels.rng.sfc64 import RandomBuffer
from fastac.kernels.vectors import copy_vector, gather_values, ravel_indices

# How pairs are drawn from the visitation: from its solution, by `roll_out_arrivals`, by
# `roll_out_pairs`, or by `sample_markov_chain`.
EXACT, BY_ARRIVAL, BY_ACTION, MARKOV = range(4)

SAMPLER_STATE_DTYPE = np.dtype(
    [
        ("started_iterations", np.int64),
        ("pooled_count", np.int64),  # unused pairs in the pool
        ("evaluation_count", np.int64),  # valid entries of `mean_rewards`
        ("solver_failed", np.int64),
        ("chain_pair", np.int64),  # the next pair of the `markov` chain; -1 before its burn-in
    ]
)


class CriticInputMap(NamedTuple):
    """A pair's critic input is looked up, or drawn, or the pair itself if both fields are empty."""

    lookup: np.ndarray
    channel: AliasTable


class VisitationSource(NamedTuple):
    """How pairs (s, z) ~ d are drawn. The kernel at each address is compiled only if it is used."""

    method: int
    table: AliasTable  # one row over pairs if EXACT; the chain's rows if BY_ARRIVAL
    pool: np.ndarray  # finished rollouts, so that short TD and NPG phases share one set
    segments: SegmentWorkspace
    solver_address: int  # of `update_solver`
    rollout_address: int  # of `roll_out_arrivals` or `roll_out_pairs`
    markov_address: int  # of `sample_markov_chain`


@compile_methods
class FiniteSampler(NamedTuple):
    """The `Sampler` of a product MDP. It also evaluates the policy exactly."""

    dynamics: Dynamics
    critic_input_map: CriticInputMap
    visitation_source: VisitationSource
    strata: Strata
    solver: VisitationSolver
    policy_table: AliasTable  # [z]
    entropy_bonus: np.ndarray  # [z]; empty if `entropy_weight` is 0
    entropy_weight: float
    bootstrap: int
    eval_every: int  # 0 for never
    afterstate_reward: np.ndarray
    mean_rewards: np.ndarray  # exact, of the evaluated policies
    identity_indices: np.ndarray  # 0, 1, 2, …
    steps: StepBatch
    rewards: np.ndarray  # of `steps`
    alias_workspace: AliasWorkspace
    state: Any  # a record of SAMPLER_STATE_DTYPE
    rng: RandomBuffer

    def update_policy(
        self, policy: SoftmaxPolicy, changed_states: np.ndarray, changed_count: int
    ) -> None:
        action_count, updates_all = policy.action_count, changed_count == ALL_AGENT_STATES
        for i in range(len(policy.squared_probability_sum) if updates_all else changed_count):
            z = i if updates_all else changed_states[i]
            update_probabilities(policy, z)
            _fill_distribution(self, self.policy_table, z, policy.probability, action_count)
            if len(self.entropy_bonus):
                self.entropy_bonus[z] = self.entropy_weight * compute_entropy(policy, z)

    def begin_iteration(self, policy: SoftmaxPolicy, iteration: int) -> None:
        solver, state, source = self.solver, self.state, self.visitation_source
        is_new = state.started_iterations <= iteration  # a resumed iteration keeps its solution
        evaluates = is_new and self.eval_every > 0 and iteration % self.eval_every == 0
        if is_new:
            state.started_iterations, state.pooled_count, state.chain_pair = iteration + 1, 0, -1
        needs_visitation = evaluates or source.method == EXACT
        if needs_visitation or source.method == BY_ARRIVAL:
            mode = (SOLVE if is_new else REUSE_SOLUTION) if needs_visitation else MARGINALIZE_ONLY
            if not call_entry_point(source.solver_address, (solver, policy.probability, mode)):
                state.solver_failed = 1
                return
        if evaluates:
            mean_reward = compute_mean_reward(solver, policy.probability, self.afterstate_reward)
            self.mean_rewards[state.evaluation_count] = mean_reward
            state.evaluation_count += 1
        if source.method == EXACT:
            strata, weights = self.strata, solver.visitation
            if len(strata.importance):  # the critic comes last, since TD reads `importance`
                weights = strata.sampling_weight
                compute_sampling_weights(strata, strata.actor_stratum, solver.visitation)
                _fill_distribution(self, strata.actor_table, 0, weights, len(weights))
                compute_sampling_weights(strata, strata.critic_stratum, solver.visitation)
            _fill_distribution(self, source.table, 0, weights, len(weights))
        elif source.method == BY_ARRIVAL:
            indptr, indices, data = solver.outgoing
            fill_rows(source.table, indptr, indices, data, self.alias_workspace)

    def sample_td_batch(
        self,
        policy: SoftmaxPolicy,
        batch: SampleBatch,
        count: int,
        reward_baseline: float,
        remaining_samples: int,
    ) -> tuple[float, float]:
        dynamics, steps, rng, source = self.dynamics, self.steps, self.rng, self.visitation_source
        _sample_first_actions(self, source.table, count, remaining_samples)
        _sample_critic_inputs(self.critic_input_map, steps.pair, batch.critic_input, count, rng)
        ravel_indices(batch.critic_input, policy.action_count, steps.action, batch.row, count)
        reward_sum = regularized_reward_sum = 0.0
        weight = 1.0  # γ^depth
        for depth in range(self.bootstrap):
            if depth:
                copy_vector(steps.next_pair, steps.pair, count)
            if depth or source.method != MARKOV:
                sample_transitions(dynamics, steps, count, rng, True)
            gather_values(dynamics.reward, steps.reward_index, self.rewards, count)
            step_reward_sum = _add_rewards_to_targets(
                self.rewards, reward_baseline, weight, batch.target, depth > 0, count
            )
            if not depth:
                reward_sum = regularized_reward_sum = step_reward_sum
            if len(self.entropy_bonus):
                for i in range(count):
                    bonus = self.entropy_bonus[dynamics.agent_state[steps.pair[i]]]
                    batch.target[i] += weight * bonus
                    regularized_reward_sum += 0.0 if depth else bonus
            if not depth and len(self.strata.importance):
                reward_sum, regularized_reward_sum = estimate_reward_sums(
                    self.strata.importance, steps.pair, self.rewards,
                    dynamics.agent_state, self.entropy_bonus, count,
                )  # fmt: skip
            weight *= dynamics.discount
            sample_actions(dynamics, self.policy_table, steps.next_pair, steps.action, count, rng)
        _sample_critic_inputs(
            self.critic_input_map, steps.next_pair, batch.critic_input, count, rng
        )
        ravel_indices(batch.critic_input, policy.action_count, steps.action, batch.next_row, count)
        return reward_sum, regularized_reward_sum

    def sample_actor_batch(
        self, policy: SoftmaxPolicy, batch: SampleBatch, count: int, remaining_samples: int
    ) -> None:
        pairs = self.steps.pair
        _sample_first_actions(self, self.strata.actor_table, count, remaining_samples)
        _sample_critic_inputs(self.critic_input_map, pairs, batch.critic_input, count, self.rng)
        gather_values(self.solver.factors.agent_state, pairs, batch.agent_state, count)
        copy_vector(self.steps.action, batch.action, count)

    def has_failed(self) -> bool:
        return self.state["solver_failed"] != 0


@inlined
def _fill_distribution(
    sampler: FiniteSampler, table: AliasTable, row: int, weights: np.ndarray, width: int
) -> None:
    """Fill a row of `table` from that row of a dense matrix with `width` columns."""
    outcomes, workspace = sampler.identity_indices, sampler.alias_workspace
    fill_row(table, row, weights, row * width, width, outcomes, 0, workspace)


@inner
def _sample_first_actions(
    sampler: FiniteSampler, exact_table: AliasTable, count: int, remaining_samples: int
) -> None:
    """Draw `steps.pair` from the visitation and `steps.action` from the policy.

    The MARKOV method also fills the other fields of `steps`.
    """
    dynamics, policy_table, steps = sampler.dynamics, sampler.policy_table, sampler.steps
    source, state, rng = sampler.visitation_source, sampler.state, sampler.rng
    rng.cursor.remaining_count = 0  # so that a checkpoint between batches needs no buffered words
    rollout_count = 0
    if source.method == MARKOV:
        rollout_count = 1 if state.chain_pair < 0 else 0
    elif source.method != EXACT and state.pooled_count < count:
        rollout_count = remaining_samples if remaining_samples <= len(source.pool) else count
        state.pooled_count = rollout_count
    if rollout_count:
        table = source.table if source.method == BY_ARRIVAL else policy_table
        rollout_arguments = dynamics, table, source.pool, rollout_count, steps, rng
        call_entry_point(source.rollout_address, rollout_arguments)
    if source.method == MARKOV:
        first_pair = source.pool[0] if rollout_count else state.chain_pair
        chain_arguments = dynamics, policy_table, first_pair, steps, count, source.segments, rng
        state.chain_pair = call_entry_point(source.markov_address, chain_arguments)
        return
    if source.method == EXACT:
        draw_from_single_row(exact_table, steps.pair, count, rng)
    else:
        start = state.pooled_count = state.pooled_count - count
        for i in range(count):
            steps.pair[i] = source.pool[start + i]
    sample_actions(dynamics, policy_table, steps.pair, steps.action, count, rng)


@inline_reassociating
def _add_rewards_to_targets(
    rewards: np.ndarray,
    reward_baseline: float,
    weight: float,
    targets: np.ndarray,
    accumulates: bool,
    count: int,
) -> float:
    """Add the weighted, centered rewards to `targets` or to 0, and return the rewards' sum."""
    reward_sum = 0.0
    for i in range(count):
        targets[i] = (targets[i] if accumulates else 0.0) + weight * (rewards[i] - reward_baseline)
        reward_sum += rewards[i]
    return reward_sum


@inner
def _sample_critic_inputs(
    input_map: CriticInputMap, pairs: np.ndarray, out: np.ndarray, count: int, rng: RandomBuffer
) -> None:
    if len(input_map.lookup):
        gather_values(input_map.lookup, pairs, out, count)
        return
    copy_vector(pairs, out, count)
    if len(input_map.channel.slots):
        draw_in_place(input_map.channel, out, count, rng)
