"""The belief-weighted critic: the actor receives Σ_s b̂(s | z) A(s, z, a) instead of A(s, z, a).

b̂ is the empirical distribution of the states among the iteration's samples with agent state z.
They all come from the current policy's visitation, so the expected target given z is unchanged.
"""

from typing import NamedTuple

import numpy as np

from fastac.jit.decorators import compile_methods, inlined, inner
from fastac.kernels.finite.sampler import FiniteSampler
from fastac.kernels.nac.loop import Hyperparameters, Learner
from fastac.kernels.nac.softmax import SoftmaxPolicy
from fastac.kernels.nac.updates import (
    AdvantageCache,
    SampleBatch,
    compute_input_advantages,
    fill_advantages,
    get_cache_tag,
)
from fastac.kernels.vectors import fill_vector


class AdvantageSums(NamedTuple):
    """Sums of the advantage vector A(s, z, ·) over a set of samples, for each agent state."""

    sums: np.ndarray  # [z * action_count + a]
    sample_counts: np.ndarray  # [z]


@compile_methods
class BeliefWeightedSampler(NamedTuple):
    """A `Sampler` for an asymmetric critic, which replaces the advantages of the actor's batch.

    It writes them to the learner's advantage cache, from which the loop fills the targets.
    """

    sampler: FiniteSampler
    learner: Learner
    params: Hyperparameters
    td_counts: np.ndarray  # [pair]: this iteration's TD samples; empty if those are stratified
    counted_iteration: np.ndarray  # one entry: the iteration of `td_counts`
    summed_iteration: np.ndarray  # one entry: the iteration of `td_sums`
    td_sums: AdvantageSums
    batch_sums: AdvantageSums  # zero between batches
    pair_advantages: AdvantageCache  # A(s, z, a)

    def update_policy(
        self, policy: SoftmaxPolicy, changed_states: np.ndarray, changed_count: int
    ) -> None:
        self.sampler.update_policy(policy, changed_states, changed_count)

    def begin_iteration(self, policy: SoftmaxPolicy, iteration: int) -> None:
        self.sampler.begin_iteration(policy, iteration)
        if self.counted_iteration[0] != iteration:
            self.counted_iteration[0] = iteration
            fill_vector(self.td_counts, len(self.td_counts), 0.0)

    def sample_td_batch(
        self,
        policy: SoftmaxPolicy,
        batch: SampleBatch,
        count: int,
        reward_baseline: float,
        remaining_samples: int,
    ) -> tuple[float, float]:
        reward_sums = self.sampler.sample_td_batch(
            policy, batch, count, reward_baseline, remaining_samples
        )
        for i in range(count if len(self.td_counts) else 0):
            self.td_counts[batch.row[i] // np.uint32(policy.action_count)] += 1.0
        return reward_sums

    def sample_actor_batch(
        self, policy: SoftmaxPolicy, batch: SampleBatch, count: int, remaining_samples: int
    ) -> None:
        self.sampler.sample_actor_batch(policy, batch, count, remaining_samples)
        _cache_weighted_advantages(self, policy, batch, count)

    def has_failed(self) -> bool:
        return self.sampler.has_failed()


@inlined
def _add_advantages(
    out: AdvantageSums, advantage: np.ndarray, action_count: int, pair: int, z: int, count: float
) -> None:
    out.sample_counts[z] += count
    for a in range(action_count):
        out.sums[z * action_count + a] += count * advantage[pair * action_count + a]


@inner
def _sum_td_advantages(wrapper: BeliefWeightedSampler, policy: SoftmaxPolicy) -> None:
    learner, params, sums, cache = (
        wrapper.learner,
        wrapper.params,
        wrapper.td_sums,
        wrapper.pair_advantages,
    )
    fill_vector(sums.sums, len(sums.sums), 0.0)
    fill_vector(sums.sample_counts, len(sums.sample_counts), 0.0)
    for pair in range(len(wrapper.td_counts)):
        if wrapper.td_counts[pair]:
            z = wrapper.sampler.dynamics.agent_state[pair]
            cache.tag[pair] = get_cache_tag(policy, learner.loop_state.iteration, z)
            compute_input_advantages(
                learner.features, learner.critic, params.td_steps, policy, params.entropy_weight,
                cache.advantage, pair, z,
            )  # fmt: skip
            _add_advantages(
                sums, cache.advantage, policy.action_count, pair, z, wrapper.td_counts[pair]
            )


@inner
def _cache_weighted_advantages(
    wrapper: BeliefWeightedSampler, policy: SoftmaxPolicy, batch: SampleBatch, count: int
) -> None:
    learner, params, action_count = wrapper.learner, wrapper.params, policy.action_count
    state, td_sums, batch_sums = learner.loop_state, wrapper.td_sums, wrapper.batch_sums
    if wrapper.summed_iteration[0] != state.iteration:
        wrapper.summed_iteration[0] = state.iteration
        _sum_td_advantages(wrapper, policy)
    fill_advantages(
        learner.features, learner.critic, params.td_steps, policy, params.entropy_weight,
        wrapper.pair_advantages, state.iteration, batch, count,
    )  # fmt: skip
    # A batch stands for all actor samples. Over the iteration, every sample then has equal weight.
    weight, advantage = params.npg_steps / count, wrapper.pair_advantages.advantage
    for i in range(count):
        pair, z = batch.critic_input[i], batch.agent_state[i]
        _add_advantages(batch_sums, advantage, action_count, pair, z, weight)
    for i in range(count):
        pair, z, a = batch.critic_input[i], batch.agent_state[i], batch.action[i]
        total = td_sums.sums[z * action_count + a] + batch_sums.sums[z * action_count + a]
        total_count = td_sums.sample_counts[z] + batch_sums.sample_counts[z]
        learner.advantages.advantage[pair * action_count + a] = total / total_count
        learner.advantages.tag[pair] = get_cache_tag(policy, state.advantage_epoch, z)
    for i in range(count):
        z = batch.agent_state[i]
        if batch_sums.sample_counts[z]:
            batch_sums.sample_counts[z] = 0.0
            for a in range(action_count):
                batch_sums.sums[z * action_count + a] = 0.0
