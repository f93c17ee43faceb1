"""Theorem 2 for a finished run, whose policies are recovered by replaying it from its seed."""

import logging
from typing import Any

import numpy as np

from fastac.agents.finite import restore_finite_agent
from fastac.algorithms.nac.finite import FiniteTrainer
from fastac.algorithms.registry import create_finite_trainer
from fastac.analysis.assumptions import list_theorem_2_violations
from fastac.analysis.policy_source import (
    PolicySource,
    get_finished_seed,
    load_final_policy,
    resolve_policy,
)
from fastac.analysis.result_types import RunAnalysis
from fastac.errors import InputError, format_option, join_truncated
from fastac.exact.bounds import compute_actor_bound
from fastac.exact.policy_ascent import find_best_policy
from fastac.exact.policy_evaluation import PolicyEvaluation
from fastac.models.finite import Model
from fastac.product_mdp import ProductMdp
from fastac.results.configuration import Configuration
from fastac.results.selection import as_results
from fastac.results.sweep import Results
from fastac.settings.analysis import PolicyOptions, ReplayOptions
from fastac.settings.training import Settings
from fastac.utils.validation import check_size

log = logging.getLogger("fastac")
# Budgets in seconds estimated from sizes, so that every machine analyzes the same policies.
_REPLAY_SECONDS, _ANALYSIS_SECONDS, _ASCENT_SECONDS = 30, 30, 10
_RANDOM_START_COUNT = 3
_MAX_STORED_VALUES = 250_000_000  # in the policies and their beliefs


def analyze_results(
    source: Any, policy_options: PolicyOptions, replay_options: ReplayOptions
) -> list[RunAnalysis]:
    """Analyze one finished run of each configuration in `source`."""
    best_policy = None if replay_options.best is None else resolve_policy(replay_options.best)
    results = _select_actor_critics(as_results(source))
    finished = [config for config in results if config.finished.any()] or results
    if skipped := [str(config.number) for config in results if config not in finished]:
        log.warning(
            "Skipped, with no finished run: configuration %s", join_truncated(skipped, ", ")
        )
    return [
        _analyze_run(
            config,
            get_finished_seed(config, policy_options.policy_seed),
            best_policy,
            replay_options.policies,
            policy_options.effort,
        )
        for config in finished
    ]


def _select_actor_critics(results: Results) -> list[Configuration]:
    """Return the configurations without distillation, which has no critic to bound."""
    selected = [config for config in results if config.settings["algorithm"] != "distill"]
    if not selected:
        raise InputError(
            "Theorem 2 is about actor-critic runs, and these are distilled: analyze the model "
            f"with {format_option('policy', 'FILE:CONFIG')}"
        )
    if skipped := [str(config.number) for config in results if config not in selected]:
        log.warning("Skipped, as distillation: configuration %s", join_truncated(skipped, ", "))
    return selected


def _analyze_run(
    configuration: Configuration,
    seed: int,
    reference_policy: PolicySource | None,
    requested_count: int | str | None,
    effort: float,
) -> RunAnalysis:
    final_policy = load_final_policy(configuration, seed).probabilities
    settings = Settings.from_keywords(**configuration.settings)
    model = Model.from_arrays(configuration.model_arrays)
    agent = restore_finite_agent(
        model, settings.critic, configuration.constants, configuration.axis("agent_state")
    )
    trainer, mdp = create_finite_trainer(agent, settings), agent.mdp
    best, best_source = None, "the best known, by exact ascent from several starts"
    if reference_policy is not None:
        best = PolicyEvaluation(mdp, reference_policy.to_array(mdp))
        best_source = reference_policy.source
    iterations = _select_iterations(trainer, requested_count)
    seed_index = configuration.seeds.tolist().index(seed)
    policies, returns = _replay_run(trainer, seed, iterations)
    best, resolved = best or _find_reference_policy(mdp, final_policy, policies), trainer.resolved
    return RunAnalysis(
        model=configuration.model,
        config=configuration.number,
        seed=seed,
        memory=settings.memory,
        critic=settings.critic,
        iterations=resolved.iterations,
        final_return=float(configuration.final_return[seed_index]),
        best_return=best.expected_return,
        best_source=best_source,
        reward_range=float(np.ptp(model.reward)),
        policies=len(policies),
        last_iteration=int(iterations[-1]),
        partial=len(policies) < resolved.iterations,
        reproduced=np.array_equal(
            returns, configuration["sampled_return"][seed_index, : len(returns)]
        ),
        outside_assumptions=list_theorem_2_violations(trainer),
        bound=compute_actor_bound(
            best,
            policies,
            critic=agent.critic,
            actor=agent.actor,
            iterations=resolved.iterations,
            td_steps=resolved.td_steps,
            npg_steps=resolved.npg_steps,
            bootstrap=settings.bootstrap,
            radius=resolved.radius,
            effort=effort,
        ),
        analysed_iterations=iterations,
        best_policy=best.policy,
    )


def _estimate_evaluation_seconds(mdp: ProductMdp) -> float:
    return 0.004 + 1e-6 * mdp.afterstate.size


def _select_iterations(trainer: FiniteTrainer, requested_count: int | str | None) -> np.ndarray:
    """Select evenly spaced iterations. By default, only the start of a slow run is replayed."""
    mdp, iteration_count = trainer.mdp, trainer.resolved.iterations
    if requested_count is None:
        seconds = 2 * _estimate_evaluation_seconds(mdp)
        if trainer.settings.critic == "symmetric":
            step_cost = 20 + mdp.transition.nnz / mdp.action_count
            seconds += 0.01 + 1e-7 * step_cost / (1 - mdp.discount)
        iteration_count = max(
            1,
            min(
                iteration_count, int(iteration_count * _REPLAY_SECONDS / trainer.estimated_seconds)
            ),
        )
        requested_count = max(2, int(_ANALYSIS_SECONDS / seconds))
    count = (
        iteration_count if requested_count == "all" else min(iteration_count, int(requested_count))
    )
    value_count = count * (mdp.agent_state_count * mdp.action_count + 2 * mdp.pair_count)
    check_size(
        value_count,
        _MAX_STORED_VALUES,
        f"values in the policies to analyze (reduce {format_option('policies')})",
    )
    return np.linspace(0, iteration_count - 1, count).round().astype(np.int64)


def _replay_run(
    trainer: FiniteTrainer, seed: int, iterations: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the policies at `iterations`, and the `sampled_return` of each iteration run."""
    run, policies, returns = trainer.start_run(seed), [], [np.empty(0)]
    for iteration in iterations.tolist():
        while run.iteration < iteration:
            returns.append(run.advance(iteration)["sampled_return"])
        policies.append(run.get_policy())
    return policies, np.concatenate(returns)


def _find_reference_policy(
    mdp: ProductMdp, final_policy: np.ndarray, policies: list[np.ndarray]
) -> PolicyEvaluation:
    rng, uniform = np.random.default_rng(0), np.full(final_policy.shape, 1 / mdp.action_count)
    initial_policies = [
        uniform,
        final_policy,
        max(policies, key=lambda policy: PolicyEvaluation(mdp, policy).expected_return),
        *rng.dirichlet(np.ones(mdp.action_count), (_RANDOM_START_COUNT, len(final_policy))),
    ]
    steps = _ASCENT_SECONDS / len(initial_policies) / _estimate_evaluation_seconds(mdp)
    return find_best_policy(mdp, initial_policies, int(np.clip(steps, 10, 300)))
