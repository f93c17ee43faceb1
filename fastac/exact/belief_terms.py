"""ε_alias and ε_inf, the bound terms that compare b̂ with the Bayes filter, on scaled rewards.

The beliefs are enumerated if they are few, and simulated otherwise. Budgets count operations
instead of time, so every machine computes the same value.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from fastac.exact.belief_tree import BeliefTree, WorkLimitError, encode_signals, predict_arrivals
from fastac.exact.policy_evaluation import PolicyEvaluation, compute_weighted_norm
from fastac.exact.result_types import Estimate
from fastac.kernels.finite.belief_filter import (
    CHUNK_SIZE,
    EPISODE_START,
    MASK_BITS,
    BeliefFilter,
    sum_belief_distances,
)
from fastac.kernels.rng.splitmix64 import create_stream
from fastac.kernels.vectors import convert_to_csr
from fastac.product_mdp import ProductMdp

_TREE_BUDGET = 2e6
_MAX_RELATIVE_ERROR = 1e-4  # above this relative error, simulation replaces enumeration
_SIMULATION_BUDGET = 4e8
_MIN_SAMPLES, _MAX_SAMPLES = 12, 100_000
_MIN_MASKED_ARRIVALS = 1 << 15  # smaller models stay in cache


def estimate_alias_term(
    evaluation: PolicyEvaluation, bootstrap: int, effort: float = 1, seed: int = 0
) -> Estimate:
    """Estimate ε_alias = 2/(1-γ) ‖X‖_d. `effort` multiplies the operation budget."""
    mdp, discount = evaluation.mdp, evaluation.discount
    if discount**bootstrap == 0 or np.bincount(mdp.agent_state).max() == 1:
        return Estimate(0.0)
    weights = evaluation.agent_weights.ravel()
    factor = 2 * discount / (1 - discount)  # X is γ times a sum that starts one step later

    if mdp.afterstate.size <= _TREE_BUDGET * effort:
        rows = np.flatnonzero(weights)
        with suppress(WorkLimitError):
            beliefs = _build_belief_matrix(evaluation)[rows // mdp.action_count]
            roots = predict_arrivals(mdp, beliefs, rows % mdp.action_count)
            tree = BeliefTree(evaluation, roots, _TREE_BUDGET * effort).expand_nodes()
            value = compute_weighted_norm(
                weights[rows], tree.compute_distance_sums(evaluation.belief, bootstrap)
            )
            tail = compute_weighted_norm(weights[rows], tree.compute_error_bounds(bootstrap))
            if _is_accurate(value, tail):
                return Estimate(value, tail=tail).scale(factor)

    # The square of a noisy X is biased upward. The product of two independent paths is not.
    rng, probability, sampled_rows = (
        np.random.default_rng(seed),
        _compute_root_distribution(evaluation),
        [],
    )
    if not probability.any():
        return Estimate(0.0)
    cumulative = np.cumsum(probability)

    def sample_roots(count: int) -> np.ndarray:
        sampled_rows.append(
            np.searchsorted(cumulative, rng.random(count) * cumulative[-1], side="right")
        )
        return sampled_rows[-1].repeat(2)

    sums, tails = _simulate_filter(
        evaluation, sample_roots, evaluation.belief[:, None], bootstrap, effort, seed
    )
    rows = np.concatenate(sampled_rows)
    low, high = (
        weights[rows] / probability[rows] * paths.reshape(-1, 2).prod(axis=1)
        for paths in (sums[:, 0], sums[:, 0] + tails)
    )
    value = np.sqrt(high.mean())
    error = _compute_standard_error(high) / (2 * value) if value else 0.0
    estimate = Estimate(value, "monte-carlo", error, value - np.sqrt(low.mean()), len(high))
    return estimate.scale(factor * discount ** (bootstrap - 1))


def _build_belief_matrix(evaluation: PolicyEvaluation) -> sparse.csr_array:
    """Return b̂ as [agent state, pair]."""
    mdp = evaluation.mdp
    coo_arrays = (evaluation.belief, (mdp.agent_state, np.arange(mdp.pair_count)))
    return sparse.csr_array(coo_arrays, (mdp.agent_state_count, mdp.pair_count))


def _compute_root_distribution(evaluation: PolicyEvaluation) -> np.ndarray:
    """Return the importance distribution of (z, a), since d alone can miss those with large X.

    A distance is at most the expectation of 1 - b̂(s|z), which bounds X by a value function. Most
    samples follow that bound, and the rest are uniform in case it is loose.
    """
    distance_bound = np.broadcast_to(1 - evaluation.belief[:, None], evaluation.pair_policy.shape)
    value_bound = np.maximum(
        evaluation.average_over_belief(
            evaluation.compute_action_values(distance_bound) - distance_bound
        ),
        0,
    )
    importance = (evaluation.agent_weights * value_bound**2).ravel()
    return (
        0.8 * importance / importance.sum() + 0.2 * (importance > 0) / (importance > 0).sum()
        if importance.any()
        else importance
    )


def estimate_inference_term(
    best: PolicyEvaluation, approximate_beliefs: np.ndarray, effort: float = 1, seed: int = 0
) -> Estimate:
    """Estimate ε_inf under `best`, maximized over the columns b̂ of `approximate_beliefs`."""
    if np.bincount(best.mdp.agent_state).max() == 1:
        return Estimate(0.0)
    start = sparse.csr_array(best.mdp.initial_distribution[None])
    with suppress(WorkLimitError):
        tree = BeliefTree(best, start, _TREE_BUDGET * effort).expand_nodes()
        tail = tree.compute_error_bounds(1)[0]
        if _is_accurate(tree.compute_distance_sums(approximate_beliefs[:, 0], 1)[0], tail):
            value = max(
                tree.compute_distance_sums(column, 1)[0] for column in approximate_beliefs.T
            )
            return Estimate(value, tail=tail).scale(2)
    sums, tails = _simulate_filter(
        best, lambda n: np.full(n, EPISODE_START), approximate_beliefs, 1, effort, seed
    )
    worst_case_sums = sums[:, sums.mean(axis=0).argmax()] + tails
    error = _compute_standard_error(worst_case_sums)
    return Estimate(
        worst_case_sums.mean(), "monte-carlo", error, tails.mean(), len(worst_case_sums)
    ).scale(2)


def _is_accurate(value: float, tail: float) -> bool:
    return tail <= _MAX_RELATIVE_ERROR * value + 1e-12


def _compute_standard_error(samples: np.ndarray) -> float:
    return float(samples.std(ddof=1) / np.sqrt(len(samples)))


def _simulate_filter(
    evaluation: PolicyEvaluation,
    sample_roots: Callable[[int], np.ndarray],
    approximate_beliefs: np.ndarray,
    bootstrap: int,
    effort: float,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Simulate the Bayes filter, and return sums[path, column] and their error bounds [path].

    `sample_roots(count)` gives the (z, a) from which the paths start.
    """
    belief_filter, stream, flat_beliefs = (
        _create_filter(evaluation),
        create_stream(seed),
        approximate_beliefs.ravel(),
    )
    bootstrap_discount, column_count = evaluation.discount**bootstrap, approximate_beliefs.shape[1]
    budget = _SIMULATION_BUDGET * effort
    max_path_work = int(_SIMULATION_BUDGET * np.sqrt(effort) / 5)
    max_samples = max(_MIN_SAMPLES, int(_MAX_SAMPLES * effort / np.sqrt(column_count)))
    sums, tails, sample_count, work = [], [], 0, 0
    while sample_count < _MIN_SAMPLES or (work < budget and sample_count < max_samples):
        # Batch sizes double, up to a limit that keeps the process responsive to signals.
        batch_limit = sample_count * min(budget - work, _SIMULATION_BUDGET / 8) / max(work, 1)
        batch_size = max(1, int(min(sample_count, max_samples - sample_count, batch_limit)))
        roots = sample_roots(batch_size)
        sums.append(np.zeros(roots.shape[0] * column_count))
        tails.append(np.zeros(roots.shape[0]))
        arguments: Any = (
            flat_beliefs,
            bootstrap,
            bootstrap_discount,
            max_path_work,
            stream,
            sums[-1],
            tails[-1],
        )
        work += sum_belief_distances(belief_filter, roots, *arguments)
        sample_count += batch_size
    return np.concatenate(sums).reshape(-1, column_count), np.concatenate(tails)


def _create_filter(evaluation: PolicyEvaluation) -> BeliefFilter:
    mdp = evaluation.mdp
    state_count, arrival_count = mdp.model.states, mdp.emission.shape[0]
    signals = encode_signals(mdp)
    return BeliefFilter(
        mdp.action_count,
        evaluation.pair_policy.ravel(),
        mdp.afterstate.ravel().astype(np.int32, copy=False),
        convert_to_csr(mdp.transition),
        convert_to_csr(mdp.emission),
        convert_to_csr(sparse.csr_array(mdp.initial_distribution[None])),
        convert_to_csr(_build_belief_matrix(evaluation)),
        signals,
        mdp.agent_state_count,
        _build_observation_masks(mdp, signals),
        pairs=np.zeros(state_count + 1, np.int32),
        belief=np.zeros(state_count + 1),
        arrivals=np.zeros(state_count + 1, np.int32),
        predicted=np.zeros(arrival_count),
        selected_entries=np.zeros(CHUNK_SIZE + state_count, np.int32),
        selected_beliefs=np.zeros(CHUNK_SIZE + state_count),
    )


def _build_observation_masks(mdp: ProductMdp, signals: np.ndarray) -> np.ndarray:
    if mdp.emission.shape[0] < _MIN_MASKED_ARRIVALS:
        return np.empty(0, np.uint32)
    bits = (1 << (signals // mdp.agent_state_count % MASK_BITS)).astype(np.uint32)
    return np.bitwise_or.reduceat(bits, mdp.emission.indptr[:-1])[mdp.transition.indices]
