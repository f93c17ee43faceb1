"""The softmax policy π(a | z) ∝ exp⟨θ, ψ(z, a)⟩, its score, and its step size.

The score is ∇log π(a | z) = ψ(z, a) - Σ_b π(b | z) ψ(z, b). `dot_score`, `add_score` and
`touch_score` correspond to the methods `dot`, `add` and `touch` of a feature row.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastac.jit.decorators import compile_methods, inlined, inner
from fastac.kernels.nac.features import FeatureRows, OneHotRows
from fastac.kernels.nac.weights import ProjectedWeights, add_to_weight, create_weights, touch_group

ALL_AGENT_STATES = -1  # in place of a count of changed agent states
_MIN_LOGIT = -300.0  # lower ones get probability 0, since products of subnormal numbers are slow
_RATE_DECAY_ITERATIONS = 200  # after these, the practical preset's step size decays as 1/√t
_MAX_WEIGHT_STEP = 10.0  # in units of `policy_rate`
_FISHER_EMA_DECAY = 0.9


class SoftmaxPolicy(NamedTuple):
    features: FeatureRows
    theta: np.ndarray
    probability: np.ndarray  # [z * action_count + a]
    squared_probability_sum: np.ndarray  # [z]: Σ_a π(a | z)²
    action_count: int


@compile_methods
class LinearScore(NamedTuple):
    """The score for any features, at the cost of one feature row for each action."""

    policy: SoftmaxPolicy

    def dot_score(self, vector: np.ndarray, z: int, a: int) -> float:
        features, _, probability, _, action_count = self.policy
        result = 0.0
        for b in range(action_count):
            row = z * action_count + b
            result += ((a == b) - probability[row]) * features.dot(vector, row)
        return result

    def add_score(
        self,
        weights: ProjectedWeights,
        z: int,
        a: int,
        factor: float,
        scale_sum: float,
        score_product: float,
    ) -> float:
        features, _, probability, _, action_count = self.policy
        squared_norm_change = 0.0
        for b in range(action_count):
            row = z * action_count + b
            row_factor = factor * ((a == b) - probability[row])
            squared_norm_change += features.add(weights, row, row_factor, scale_sum)
        return squared_norm_change

    def touch_score(self, weights: ProjectedWeights, z: int) -> None:
        for row in range(z * self.policy.action_count, (z + 1) * self.policy.action_count):
            self.policy.features.touch(weights, row)

    def finalize_gradient(self, weights: ProjectedWeights, group: int) -> None:
        pass

    def count_changed_rows(self, weights: ProjectedWeights) -> int:
        """Return how many `touched_groups` are the agent states whose policy a step changes."""
        return ALL_AGENT_STATES


@compile_methods
class TabularScore(NamedTuple):
    """The score for one-hot features, at O(1) a step however many actions there are.

    The score is e_a - π, so w(z) keeps the form u - c π. The weights hold u, followed by c and
    ⟨π, w⟩ for each z. `finalize_gradient` converts u to w.
    """

    policy: SoftmaxPolicy

    def dot_score(self, vector: np.ndarray, z: int, a: int) -> float:
        row, c_index = z * self.policy.action_count + a, len(self.policy.theta) + 2 * z
        return vector[row] - vector[c_index + 1] - vector[c_index] * self.policy.probability[row]

    def add_score(
        self,
        weights: ProjectedWeights,
        z: int,
        a: int,
        factor: float,
        scale_sum: float,
        score_product: float,
    ) -> float:
        """`score_product` is `dot_score(weights.unscaled, z, a)`."""
        row, c_index = z * self.policy.action_count + a, len(self.policy.theta) + 2 * z
        probability = self.policy.probability[row]
        squared_sum = self.policy.squared_probability_sum[z]
        add_to_weight(weights, row, factor, scale_sum)
        weights.unscaled[c_index] += factor
        weights.unscaled[c_index + 1] += factor * (probability - squared_sum)
        return factor * (2 * score_product + factor * (1 - 2 * probability + squared_sum))

    def touch_score(self, weights: ProjectedWeights, z: int) -> None:
        touch_group(weights, z)

    def finalize_gradient(self, weights: ProjectedWeights, z: int) -> None:
        first_row, action_count = z * self.policy.action_count, self.policy.action_count
        c = 0.0
        for row in range(first_row, first_row + action_count):
            c += weights.unscaled[row]
        for row in range(first_row, first_row + action_count):
            weights.unscaled[row] -= c * self.policy.probability[row]
        c_index = len(self.policy.theta) + 2 * z
        weights.unscaled[c_index] = weights.unscaled[c_index + 1] = 0.0

    def count_changed_rows(self, weights: ProjectedWeights) -> int:
        return weights.state.touched_count


Score = LinearScore | TabularScore


def create_score(
    features: FeatureRows, theta: np.ndarray, agent_state_count: int, action_count: int
) -> Score:
    """Return the score of the policy with weights `theta`. Its probabilities are not yet set."""
    probability = np.zeros(agent_state_count * action_count)
    policy = SoftmaxPolicy(features, theta, probability, np.zeros(agent_state_count), action_count)
    return TabularScore(policy) if isinstance(features, OneHotRows) else LinearScore(policy)


def create_gradient(score: Score, radius: float, tracks_touched: bool) -> ProjectedWeights:
    """Return zero weights for the natural gradient w, in the layout that `score` needs."""
    policy = score.policy
    if isinstance(score, LinearScore):
        return create_weights(len(policy.theta), 1, radius, tracks_touched)
    agent_state_count = len(policy.squared_probability_sum)
    return create_weights(
        agent_state_count, policy.action_count, radius, tracks_touched, 2 * agent_state_count
    )


@inlined
def update_probabilities(policy: SoftmaxPolicy, z: int) -> None:
    """Set the probabilities of agent state z from θ."""
    update_probabilities_with(math.exp, policy, z)


@inlined
def update_probabilities_with(exp: Callable[[float], float], policy: SoftmaxPolicy, z: int) -> None:
    """Set them with a given exponential, for a sampler that needs a softmax at every step."""
    features, theta, probability, squared_probability_sum, action_count = policy
    rows = range(z * action_count, (z + 1) * action_count)
    max_logit, normalizer, squared_sum = -math.inf, 0.0, 0.0
    for row in rows:
        probability[row] = features.dot(theta, row)
        max_logit = max(max_logit, probability[row])
    for row in rows:
        logit = probability[row] - max_logit
        probability[row] = exp(logit) if logit > _MIN_LOGIT else 0.0
        normalizer += probability[row]
    for row in rows:
        probability[row] *= 1 / normalizer
        squared_sum += probability[row] * probability[row]
    squared_probability_sum[z] = squared_sum


@inner
def compute_entropy(policy: SoftmaxPolicy, z: int) -> float:
    entropy = 0.0
    for row in range(z * policy.action_count, (z + 1) * policy.action_count):
        if policy.probability[row] > 0:
            entropy -= policy.probability[row] * math.log(policy.probability[row])
    return entropy


@inner
def compute_squared_fisher_norm(
    policy: SoftmaxPolicy, direction: np.ndarray, agent_states: np.ndarray, count: int
) -> float:
    """Return the mean of E_a⟨∇log π(a | z), direction⟩² over `agent_states[:count]`."""
    features, _, probability, _, action_count = policy
    variance_sum = 0.0
    for i in range(count):
        first_row = agent_states[i] * action_count
        mean = second_moment = 0.0
        for row in range(first_row, first_row + action_count):
            logit = features.dot(direction, row)
            mean += probability[row] * logit
            second_moment += probability[row] * logit * logit
        variance_sum += max(second_moment - mean * mean, 0.0)
    return variance_sum / count


@inlined
def compute_normalized_rate(
    policy_rate: float, loop_state: Any, squared_fisher_norm: float, max_entry: float
) -> float:
    """Return the practical preset's step size, for a direction of infinity norm `max_entry`.

    Dividing by the root of a moving average of `squared_fisher_norm`, which this updates in
    `loop_state`, removes the scale of the rewards. The step size decays, to average out noise. It
    also bounds each weight's change: near a deterministic policy the Fisher norm vanishes, and one
    large step on a rare action's stale value would reduce its probability to zero.
    """
    decay = _FISHER_EMA_DECAY
    loop_state.fisher_ema = decay * loop_state.fisher_ema + (1 - decay) * squared_fisher_norm
    loop_state.fisher_ema_weight = decay * loop_state.fisher_ema_weight + (1 - decay)
    unbiased_ema = loop_state.fisher_ema / loop_state.fisher_ema_weight
    norm = math.sqrt(unbiased_ema * (1 + loop_state.iteration / _RATE_DECAY_ITERATIONS))
    if loop_state.fisher_ema > 0 and max_entry > 0:
        return policy_rate / max(norm, max_entry / _MAX_WEIGHT_STEP)
    return 0.0
