"""Theorems 1 and 2 of Lambrechts, Ernst and Mahajan (2025), as docs/theory.md states them."""

from collections.abc import Iterable
from math import inf, log, sqrt

import numpy as np

from fastac.exact.belief_terms import estimate_alias_term, estimate_inference_term
from fastac.exact.critics import ExactCritic
from fastac.exact.policy_evaluation import PolicyEvaluation
from fastac.exact.policy_gradient import compute_advantages, compute_natural_gradient
from fastac.exact.result_types import ActorBound, CriticBound, Estimate
from fastac.features.finite import FeatureMatrix

BOUNDED_CRITICS = ("asymmetric", "symmetric")  # the theorems cover only these


def compute_critic_bounds(
    critic: ExactCritic, radius: float, td_steps: Iterable[int], eps_alias: float
) -> list[CriticBound]:
    """Evaluate Theorem 1 at each of `td_steps`, in the model's reward units.

    `eps_alias` is in those units too, and applies only to a symmetric critic.
    """
    evaluation, bootstrap_discount = critic.evaluation, critic.bootstrap_discount
    eps_alias = eps_alias if critic.features.view.hidden is None else 0.0
    horizon, span = 1 / (1 - evaluation.discount), evaluation.mdp.reward_span
    eps_app = (
        span
        * (1 + bootstrap_discount)
        / (1 - bootstrap_discount)
        * critic.compute_approximation_error(evaluation.scaled_q, radius)
    )
    shift = evaluation.compute_distribution_shift(critic.bootstrap)
    eps_shift = (
        span * (radius + horizon) * sqrt(2 * bootstrap_discount / (1 - bootstrap_discount) * shift)
    )

    def compute_bound(steps: int) -> CriticBound:
        gradient_bound = float(np.hypot(2 * radius, horizon + 2 * radius))
        eps_td = span * gradient_bound / sqrt(2 * sqrt(steps) * (1 - bootstrap_discount))
        total = eps_td + eps_app + eps_shift + eps_alias
        return CriticBound(
            eps_td, eps_app, eps_shift, eps_alias, total, total > evaluation.value_range, radius
        )

    return [compute_bound(steps) for steps in td_steps]


def compute_gradient_error(critic: ExactCritic, actor: FeatureMatrix, radius: float) -> float:
    """Return the minimum over ‖w‖ ≤ radius of ‖⟨∇log π, w⟩ - A‖_d, for the scaled advantage A."""
    evaluation = critic.evaluation
    q = critic.expand_to_pairs(critic.average_by_row(evaluation.scaled_q))
    fitted = actor.compute_values(
        compute_natural_gradient(evaluation, actor, evaluation.average_over_belief(q), radius)
    )
    return evaluation.compute_norm(
        compute_advantages(fitted[evaluation.mdp.agent_state] - q, evaluation.pair_policy)
    )


def compute_concentrability(best: PolicyEvaluation, learner: PolicyEvaluation) -> float:
    """Return the largest ratio of the two policies' visitations of any (s, z, a)."""
    is_visited = best.weights > 0
    with np.errstate(divide="ignore", over="ignore"):
        return float((best.weights[is_visited] / learner.weights[is_visited]).max())


def compute_actor_bound(
    best: PolicyEvaluation,
    policies: list[np.ndarray],
    *,
    critic: FeatureMatrix,
    actor: FeatureMatrix,
    iterations: int,
    td_steps: int,
    npg_steps: int,
    bootstrap: int,
    radius: float,
    effort: float = 1,
) -> ActorBound:
    """Evaluate Theorem 2, with maxima and means over `policies`, and `best` in place of π*."""
    mdp, discount, span = best.mdp, best.discount, best.mdp.reward_span
    is_symmetric = critic.view.hidden is None
    returns, ratios, gradient_errors, critic_totals, alias_estimates, beliefs = (
        [],
        [],
        [],
        [],
        [],
        [],
    )
    for index, policy in enumerate(policies):
        evaluation = PolicyEvaluation(mdp, policy)
        exact_critic, alias = ExactCritic(evaluation, critic, bootstrap), Estimate(0.0)
        if is_symmetric:
            policy_effort = effort * min(1, 5 / len(policies))  # independent errors average out
            alias = estimate_alias_term(evaluation, bootstrap, policy_effort, seed=index).scale(
                span
            )
            beliefs.append(evaluation.belief)
        [bound] = compute_critic_bounds(exact_critic, radius, [td_steps], alias.value)
        returns.append(evaluation.expected_return)
        ratios.append(compute_concentrability(best, evaluation))
        gradient_errors.append(compute_gradient_error(exact_critic, actor, radius))
        critic_totals.append(bound.total)
        alias_estimates.append(alias)
    inference = Estimate(0.0)
    if is_symmetric:
        inference = estimate_inference_term(best, np.stack(beliefs, axis=1), effort).scale(span)
    concentrability = max(ratios)

    def scale_by_concentrability(term: float) -> float:
        return inf if concentrability == inf else concentrability * term

    terms = {
        "eps_nac": span * (radius * radius + 2 * log(mdp.action_count)) / (2 * sqrt(iterations)),
        "eps_actor": scale_by_concentrability(
            span * sqrt((2 - discount) * radius / ((1 - discount) * sqrt(npg_steps)))
        ),
        "eps_grad": scale_by_concentrability(2 * span * max(gradient_errors)),
        "eps_inf": inference.value,
        "eps_critic": scale_by_concentrability(2 * sqrt(6) * sum(critic_totals) / len(policies)),
    }
    total = sum(terms.values())
    return ActorBound(
        left_side=(1 - discount) * (best.expected_return - max(returns)),
        concentrability=concentrability,
        **terms,
        total=total,
        vacuous=total > (1 - discount) * best.value_range,
        inference=inference,
        alias=Estimate.mean(alias_estimates),
    )
