"""Stratified sampling of the visitation, which draws rarely visited strata more often.

    q(pair) ∝ d(stratum)^exponent · d(pair | stratum)

The strata are the inputs of a tabular critic for TD, and the agent states of a tabular policy for
NPG. Each weight's fixed point depends only on d(pair | stratum), so it is the same under q.
"""

from typing import NamedTuple

import numpy as np

from fastac.jit.decorators import inner
from fastac.kernels.rng.alias import AliasTable
from fastac.kernels.vectors import fill_vector


class Strata(NamedTuple):
    """Without stratification the arrays are empty, and `actor_table` is the critic's table."""

    exponent: float
    critic_stratum: np.ndarray  # [pair]
    actor_stratum: np.ndarray  # [pair]
    actor_table: AliasTable  # one row over pairs
    stratum_mass: np.ndarray  # workspace
    sampling_weight: np.ndarray  # [pair]: q, not normalized
    importance: np.ndarray  # [pair]: d / q, up to a constant factor


@inner
def compute_sampling_weights(strata: Strata, stratum: np.ndarray, visitation: np.ndarray) -> None:
    """Fill `sampling_weight` and `importance` for the partition `stratum[pair]`."""
    mass = strata.stratum_mass
    fill_vector(mass, len(mass), 0.0)
    for pair in range(len(visitation)):
        mass[stratum[pair]] += visitation[pair]
    for index in range(len(mass)):
        mass[index] = mass[index] ** (1 - strata.exponent)
    for pair in range(len(visitation)):
        importance = strata.importance[pair] = mass[stratum[pair]]
        strata.sampling_weight[pair] = visitation[pair] / importance if importance > 0 else 0.0


@inner
def estimate_reward_sums(
    importance: np.ndarray,
    pairs: np.ndarray,
    rewards: np.ndarray,
    agent_state: np.ndarray,
    bonus: np.ndarray,
    count: int,
) -> tuple[float, float]:
    """Estimate the sum of `count` rewards under d, without and with the entropy bonus.

    The importance weights are self-normalized, so a constant reward is estimated without noise.
    """
    weight_sum = reward_sum = bonus_sum = 0.0
    for i in range(count):
        weight = importance[pairs[i]]
        weight_sum += weight
        reward_sum += weight * rewards[i]
        if len(bonus):
            bonus_sum += weight * bonus[agent_state[pairs[i]]]
    return count * reward_sum / weight_sum, count * (reward_sum + bonus_sum) / weight_sum
