"""A model of the cost of a run on a finite model, which selects its sampler and `eval_every`.

Costs are nominal nanoseconds, computed from sizes alone. The selections determine a run's random
numbers and its shard, so changing a constant here would keep stored sweeps from resuming. Time
estimates for users are measured instead.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastac.agents.finite import FiniteAgent
from fastac.exact.visitation import get_chain_structure
from fastac.features.finite import FeatureMatrix
from fastac.kernels.finite.sampler import BY_ACTION, BY_ARRIVAL, EXACT, MARKOV
from fastac.kernels.nac.updates import BATCH_SIZE
from fastac.kernels.rng.alias import compute_table_shape
from fastac.product_mdp import ProductMdp

# Lockstep rollouts end with few active lanes. A larger batch amortizes that cost.
ROLLOUT_BATCH_SIZE = 8 * BATCH_SIZE
_MAX_EVALUATION_FRACTION = 0.05


@dataclass(frozen=True)
class CostEstimate:
    method: int
    iteration_seconds: float  # without evaluations
    evaluation_seconds: float

    @property
    def sampler(self) -> str:
        return {EXACT: "exact", MARKOV: "markov"}.get(self.method, "rollout")

    @property
    def batch_size(self) -> int:
        return BATCH_SIZE if self.method == EXACT else ROLLOUT_BATCH_SIZE

    @property
    def eval_every(self) -> int:
        return choose_evaluation_interval(self.iteration_seconds, self.evaluation_seconds)


def choose_evaluation_interval(iteration_cost: float, evaluation_cost: float) -> int:
    """Return the first of 1, 2, 5, 10, … at which evaluations add at most 5% to the cost."""
    min_interval = max(evaluation_cost / (_MAX_EVALUATION_FRACTION * iteration_cost), 1)
    power = 10 ** math.floor(math.log10(min_interval))
    return next(power * digit for digit in (1, 2, 5, 10) if power * digit >= min_interval)


def count_row_entries(features: FeatureMatrix) -> float:
    """Return the mean number of stored entries in a feature row."""
    return 1.0 if features.table is None else features.table.size / features.row_count


def estimate_costs(
    agent: FiniteAgent, sampler: str, td_steps: int, npg_steps: int, bootstrap: int
) -> CostEstimate:
    """Return the costs of the cheapest method that `sampler` allows."""
    mdp, sample_count = agent.mdp, td_steps + npg_steps
    row_sizes = np.diff(get_chain_structure(mdp)[1].indptr)
    mean_length = mdp.discount / (1 - mdp.discount)  # of a rollout
    entry_count, (width, slot_count) = int(row_sizes.sum()), compute_table_shape(row_sizes)
    emitted_actions, table_entries = mdp.emission.nnz * mdp.action_count, _count_table_entries(mdp)
    marginalizing_cost = 1.7 * emitted_actions + 2.5 * entry_count + 0.5 * mdp.transition.nnz
    solving_cost = _estimate_solver_cost(entry_count, len(row_sizes), mean_length)

    def estimate_rollout_cost(step_cost: float, depth_cost: float) -> float:
        lane_count = min(sample_count, ROLLOUT_BATCH_SIZE)
        depth_count = mean_length * (0.6 + math.log(lane_count)) * sample_count / lane_count
        return sample_count * (3 + mean_length * step_cost) + depth_count * depth_cost

    arrival_step_cost = max(0.43 * _estimate_cache_slowdown(2.5 * slot_count), 0 if width else 0.75)
    method_costs = {
        EXACT: marginalizing_cost
        + solving_cost
        + 7 * mdp.pair_count
        + 0.5 * sample_count * _estimate_cache_slowdown(mdp.pair_count),
        BY_ARRIVAL: marginalizing_cost
        + 7 * slot_count
        + estimate_rollout_cost(arrival_step_cost, 7),
        BY_ACTION: estimate_rollout_cost(1.6 * _estimate_cache_slowdown(table_entries), 18),
        MARKOV: 3 * sample_count + 20 * mean_length,
    }
    allowed_methods = {"exact": [EXACT], "rollout": [BY_ARRIVAL, BY_ACTION], "markov": [MARKOV]}
    method = min(
        allowed_methods.get(sampler, [EXACT, BY_ARRIVAL, BY_ACTION]), key=method_costs.__getitem__
    )
    critic_cost, actor_cost = _estimate_row_cost(agent.critic), _estimate_row_cost(agent.actor)
    score_cost = 2 * actor_cost * (1 if agent.actor.table is None else mdp.action_count)
    update_cost = td_steps * (1 + 1.5 * bootstrap + 2 * critic_cost) + npg_steps * (2 + score_cost)
    changed_count = min(npg_steps, mdp.agent_state_count) if agent.actor.table is None else np.inf
    policy_step_cost = (
        min(changed_count, mdp.agent_state_count) * mdp.action_count * (15 + actor_cost)
    )
    advantage_cost = (
        min(npg_steps, agent.critic.view.input_count) * mdp.action_count * 2 * critic_cost
    )
    iteration_cost = (
        300
        + method_costs[method]
        + update_cost * _estimate_cache_slowdown(table_entries)
        + policy_step_cost
        + advantage_cost
    )
    evaluation_cost = 1.2 * mdp.afterstate.size + (
        0 if method == EXACT else marginalizing_cost + 1.5 * solving_cost
    )
    return CostEstimate(method, float(iteration_cost) * 1e-9, evaluation_cost * 1e-9)


def _estimate_solver_cost(entry_count: int, arrival_count: int, mean_length: float) -> float:
    """A long horizon needs more sweeps only in a sparse chain, which mixes slowly."""
    sparsity = min(max(9 * arrival_count / entry_count, 0.5), 1)
    sweep_count = min(
        35 * sparsity * ((1 + mean_length) / 20) ** (0.4 * sparsity**4), 2 * arrival_count
    )
    return (
        sweep_count
        * (0.6 * entry_count + 4 * arrival_count)
        * _estimate_cache_slowdown(entry_count) ** 0.45
    )


def _count_table_entries(mdp: ProductMdp) -> int:
    return mdp.afterstate.size + mdp.transition.nnz + mdp.emission.nnz


def estimate_memory_bytes(agent: FiniteAgent) -> int:
    """Estimate what one run allocates, excluding the tables that all runs share."""
    mdp = agent.mdp
    entry_count = len(get_chain_structure(mdp)[1].indices)
    vector_entries = (
        3 * agent.critic.feature_count + 2 * agent.critic.row_count + 6 * agent.actor.row_count
    )
    return 8 * (
        4 * entry_count + 10 * len(mdp.initial_distribution) + 5 * mdp.pair_count + vector_entries
    )


def _estimate_row_cost(features: FeatureMatrix) -> float:
    entry_cost = 0.15 if isinstance(features.table, np.ndarray) else 0.6
    return 0.5 + entry_cost * count_row_entries(features)


def _estimate_cache_slowdown(entry_count: float) -> float:
    """Estimate how many times slower a random read is in a table of this size than in cache."""
    return min(max(entry_count / 1e5, 1) ** 0.55, 20)
