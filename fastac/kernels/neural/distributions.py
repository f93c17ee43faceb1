"""Action distributions on a network's outputs.

Discrete actions have one softmax for each factor, on consecutive outputs. Continuous actions are
Gaussian: the outputs are the means, and then the logarithms of the standard deviations.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastac.jit.decorators import inlined, inner, kernel
from fastac.kernels.exponential import exp
from fastac.kernels.neural.simd import slice_from
from fastac.kernels.rng.splitmix64 import draw_uniform

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_MIN_LOGIT = -40.0  # relative to the largest; lower ones would make gradients subnormal


class Distribution(NamedTuple):
    counts: np.ndarray  # [factor]: its number of choices, or 0 for every continuous one
    output_stride: int
    mask_size: int  # the number of logits, or 0 without action masks
    weights: np.ndarray  # float64 scratch space for one factor


@inlined
def _exponentiate_logits(
    distribution: Distribution, logits: np.ndarray, mask: np.ndarray, count: int
) -> tuple[float, float]:
    """Fill `distribution.weights`, with 0 for masked choices. Return the max logit and the sum."""
    is_unmasked, largest, total = distribution.mask_size == 0, -math.inf, 0.0
    for a in range(count):
        if (is_unmasked or mask[a] != 0) and logits[a] > largest:
            largest = logits[a]
    for a in range(count):
        shifted = logits[a] - largest
        weight = exp(shifted if shifted > _MIN_LOGIT else _MIN_LOGIT)
        distribution.weights[a] = weight if is_unmasked or mask[a] != 0 else 0.0
        total += distribution.weights[a]
    return largest, total


@inner
def sample_action(
    distribution: Distribution,
    outputs: np.ndarray,
    mask: np.ndarray,
    stream: Any,
    action: np.ndarray,
) -> float:
    """Draw `action`, one entry for each factor, and return its log-probability."""
    factor_count, offset, log_probability = len(distribution.counts), 0, 0.0
    for factor in range(factor_count):
        count = distribution.counts[factor]
        if count == 0:
            radius = math.sqrt(-2 * math.log(1 - draw_uniform(stream)))
            noise = radius * math.cos(2 * math.pi * draw_uniform(stream))
            log_deviation = outputs[factor_count + factor]
            action[factor] = outputs[factor] + math.exp(log_deviation) * noise
            log_probability -= 0.5 * noise * noise + log_deviation + _HALF_LOG_TWO_PI
            continue
        logits = slice_from(outputs, offset)
        largest, total = _exponentiate_logits(distribution, logits, slice_from(mask, offset), count)
        remainder, choice = draw_uniform(stream) * total, 0
        for a in range(count):
            if remainder >= 0 and distribution.weights[a] > 0:
                choice = a
            remainder -= distribution.weights[a]
        action[factor] = choice
        log_probability += logits[choice] - largest - math.log(total)
        offset += count
    return log_probability


class ActionScores(NamedTuple):
    """The results of `compute_scores`. Gradients are with respect to the network's outputs."""

    log_probabilities: np.ndarray  # [row]
    entropies: np.ndarray  # [row]
    scores: np.ndarray  # [row, output]: the gradient of the log-probability
    entropy_gradients: np.ndarray  # [row, output]
    barrier_gradients: np.ndarray  # of the valid choices' mean log-probability; 0 if continuous


@kernel
def compute_scores(
    distribution: Distribution,
    outputs: np.ndarray,
    actions: np.ndarray,
    masks: np.ndarray,
    rows: np.ndarray,
    out: ActionScores,
) -> None:
    """Evaluate `actions[rows[i]]` under row i of `outputs`, with the mask `masks[rows[i]]`."""
    factor_count = len(distribution.counts)
    for i in range(len(rows)):
        offset, mask_offset = i * distribution.output_stride, rows[i] * distribution.mask_size
        log_probability = entropy = 0.0
        for factor in range(factor_count):
            count, action = distribution.counts[factor], actions[rows[i] * factor_count + factor]
            if count == 0:
                mean_index, deviation_index = offset + factor, offset + factor_count + factor
                log_deviation = outputs[deviation_index]
                inverse_deviation = math.exp(-log_deviation)
                noise = (action - outputs[mean_index]) * inverse_deviation
                log_probability -= 0.5 * noise * noise + log_deviation + _HALF_LOG_TWO_PI
                entropy += 0.5 + log_deviation + _HALF_LOG_TWO_PI
                out.scores[mean_index] = noise * inverse_deviation
                out.scores[deviation_index] = noise * noise - 1
                out.entropy_gradients[mean_index] = 0.0
                out.entropy_gradients[deviation_index] = 1.0
                continue
            logits, mask = slice_from(outputs, offset), slice_from(masks, mask_offset)
            largest, total = _exponentiate_logits(distribution, logits, mask, count)
            log_total, inverse_total, mean_logit = largest + math.log(total), 1 / total, 0.0
            valid_count = 0
            for a in range(count):
                mean_logit += distribution.weights[a] * inverse_total * logits[a]
                valid_count += distribution.weights[a] > 0
            uniform = 1 / valid_count
            for a in range(count):
                probability = distribution.weights[a] * inverse_total
                out.scores[offset + a] = -probability
                out.entropy_gradients[offset + a] = probability * (mean_logit - logits[a])
                out.barrier_gradients[offset + a] = uniform - probability if probability else 0.0
            out.scores[offset + int(action)] += 1.0
            log_probability += logits[int(action)] - log_total
            entropy += log_total - mean_logit
            offset, mask_offset = offset + count, mask_offset + count
        out.log_probabilities[i], out.entropies[i] = log_probability, entropy
