"""Time a policy's return, visitation and Q-functions against a dense solve in NumPy."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastac.exact.policy_evaluation import ExactValues, compute_exact_values
from fastac.models.finite import Model
from fastac.product_mdp import ProductMdp, build_product_mdp
from fastac_bench.harness.comparison import Budget
from fastac_bench.harness.timing import measure_time
from fastac_bench.output.measurements import BenchmarkReport, BenchmarkRow

_MAX_DENSE_PAIRS = 3000
_MAX_DENSE_ENTRIES = 30_000_000
_MIN_RATIOS = {1500: 10, 500: 1}  # by the minimum number of pairs


def solve_dense(mdp: ProductMdp, transition: np.ndarray, policy: np.ndarray) -> ExactValues:
    """Solve for the values, given the dense `transition` [pair, action, next pair]."""
    pair_policy, reward, discount = policy[mdp.agent_state], mdp.reward, mdp.discount
    system = np.eye(mdp.pair_count) - discount * (pair_policy[:, None] @ transition)[:, 0]
    value = np.linalg.solve(system, (pair_policy * reward).sum(axis=1))
    visitation = np.linalg.solve(system.T, (1 - discount) * mdp.start)
    q = reward + discount * (transition.reshape(-1, mdp.pair_count) @ value).reshape(reward.shape)
    belief = (mdp.agent_state == np.arange(mdp.agent_state_count)[:, None]) * visitation
    belief /= np.maximum(belief.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    return ExactValues(mdp.start @ value, visitation, q, belief @ q)


def run_values_group(models: Sequence[Model], budget: Budget, report: BenchmarkReport) -> None:
    """Time the exact evaluation of a random policy on each model."""
    for model in models:
        report.rows.append(_compare_solvers(build_product_mdp(model, "window:1"), budget, report))


def _compare_solvers(mdp: ProductMdp, budget: Budget, report: BenchmarkReport) -> BenchmarkRow:
    name, pair_count = mdp.model.name, mdp.pair_count
    policy = np.random.default_rng(0).dirichlet(np.full(mdp.action_count, 5), mdp.agent_state_count)
    solvers = [lambda: compute_exact_values(mdp, policy)]
    if pair_count <= _MAX_DENSE_PAIRS and pair_count**2 * mdp.action_count <= _MAX_DENSE_ENTRIES:
        transition = (mdp.transition @ mdp.emission).toarray()[mdp.afterstate]
        solvers.append(lambda: solve_dense(mdp, transition, policy))
    solutions = [solver() for solver in solvers]
    timings = [[measure_time(solver)[0] for solver in solvers] for _ in range(budget.repeats)]
    sparse_timing, *dense_timings = map(min, zip(*timings, strict=True))
    row = BenchmarkRow(
        "values",
        name,
        "return, visitation, Q",
        sparse_timing.cpu,
        sparse_timing.wall,
        notes=(f"{pair_count:,} pairs",),
    )
    if not dense_timings:
        report.record_skip(
            f"No dense solve for {name}: {pair_count:,} pairs exceed its size limit."
        )
        return row
    visited = np.bincount(mdp.agent_state, solutions[1].visitation, mdp.agent_state_count) > 1e-6
    compared = [values._replace(symmetric_q=values.symmetric_q[visited]) for values in solutions]
    for field, sparse, dense in zip(ExactValues._fields, *compared, strict=True):
        if not np.abs(sparse - dense).max() <= 1e-6 * max(np.abs(dense).max(), 1):
            report.failures.append(f"{name}: the {field} differs from the dense solve's")
    target = next(
        (ratio for min_pairs, ratio in _MIN_RATIOS.items() if pair_count >= min_pairs), None
    )
    return row.with_baseline(replace(row, seconds=dense_timings[0].cpu), "dense NumPy", target)
