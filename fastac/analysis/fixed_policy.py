"""The exact analysis of one fixed policy."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from fastac.agents.finite import get_shared_mdp
from fastac.algorithms.nac.presets import compute_default_radius
from fastac.analysis.learning_bias import find_learning_bias
from fastac.analysis.policy_source import PolicySource, describe_setting
from fastac.analysis.result_types import Analysis, CriticAnalysis
from fastac.errors import InputError
from fastac.exact.belief_terms import estimate_alias_term
from fastac.exact.bounds import BOUNDED_CRITICS, compute_critic_bounds, compute_gradient_error
from fastac.exact.critics import ExactCritic
from fastac.exact.diagnosis import diagnose_aliasing
from fastac.exact.policy_evaluation import PolicyEvaluation, compute_weighted_norm
from fastac.exact.policy_gradient import compute_advantages
from fastac.features.finite import FeatureMatrix, build_features
from fastac.features.views import build_critic_view, build_policy_view
from fastac.product_mdp import ProductMdp
from fastac.settings.training import DEFAULT_MEMORY, Settings
from fastac.utils.sources import is_file_reference

log = logging.getLogger("fastac")
DEFAULT_TD_STEPS = 10**4


def analyze_policy(
    source: Any, policy: PolicySource, settings: Settings, critics: list[str] | None, effort: float
) -> Analysis:
    """Analyze `policy` with each of `critics`, or with all applicable critics if that is None."""
    memory = policy.get_memory_name(settings)
    model, settings = policy.resolve_model_and_settings(source, settings)
    mdp = get_shared_mdp(model, DEFAULT_MEMORY if settings.memory is None else settings.memory)
    evaluation, span = PolicyEvaluation(mdp, policy.to_array(mdp)), mdp.reward_span
    features = _build_critic_features(mdp, settings, critics)
    actor = _build_actor_features(mdp, settings)
    td_steps, bootstrap = settings.td_steps or DEFAULT_TD_STEPS, settings.bootstrap

    one_hot = FeatureMatrix(build_critic_view(mdp, "symmetric"), mdp.action_count, None)
    symmetric = ExactCritic(evaluation, one_hot, bootstrap)
    fixed_point = symmetric.solve_fixed_point(evaluation.q)
    symmetric_fixed_point = np.zeros_like(evaluation.policy)
    symmetric_fixed_point[one_hot.view.agent_state] = fixed_point.reshape(-1, mdp.action_count)
    gap, diagnosis = (
        symmetric.compute_error(fixed_point, evaluation.q),
        diagnose_aliasing(symmetric, fixed_point),
    )
    del symmetric  # frees large arrays before the belief terms are computed
    learning_bias = None if diagnosis.misrankings else find_learning_bias(mdp, bootstrap)
    alias = estimate_alias_term(evaluation, bootstrap, effort).scale(span)

    critic_analyses, bounds = {}, {}
    for name, critic_features in features.items():
        critic = ExactCritic(evaluation, critic_features, bootstrap)
        radius = settings.radius or compute_default_radius(
            critic_features.active_feature_count, mdp.discount
        )
        is_solved = name == "symmetric" and critic_features.table is None
        scaled_point = (fixed_point - evaluation.min_value) / span
        if not (is_solved and np.linalg.norm(scaled_point) <= radius):
            scaled_point = critic.solve_fixed_point(evaluation.scaled_q, radius)
        critic_analyses[name] = _analyze_critic(critic, scaled_point, radius)
        if name in BOUNDED_CRITICS:
            [bounds[name]] = compute_critic_bounds(critic, radius, [td_steps], alias.value)
            eps_grad = 2 * span * compute_gradient_error(critic, actor, radius)
            critic_analyses[name] = replace(critic_analyses[name], eps_grad=eps_grad)
    return Analysis(
        model=model.name,
        memory=memory,
        information=describe_setting(settings.information) or None,
        features=describe_setting(_select_features(settings.critic_features, settings.features)),
        policy_features=describe_setting(
            _select_features(settings.policy_features, settings.features)
        ),
        policy_source=policy.source,
        discount=mdp.discount,
        first_observation=model.first_observation is not None,
        radius=settings.radius,
        bootstrap=bootstrap,
        td_steps=td_steps,
        pairs=mdp.pair_count,
        agent_states=mdp.agent_state_count,
        expected_return=evaluation.expected_return,
        value_range=evaluation.value_range,
        rounding=evaluation.rounding,
        aliasing_gap=gap,
        eps_alias=alias.value,
        alias=alias,
        critics=critic_analyses,
        bounds=bounds,
        diagnosis=diagnosis,
        learning_bias=learning_bias,
        policy=evaluation.policy,
        state=mdp.state,
        agent_state=mdp.agent_state,
        visitation=evaluation.visitation,
        asymmetric_q=evaluation.q,
        symmetric_q=evaluation.average_over_belief(evaluation.q),
        symmetric_fixed_point=symmetric_fixed_point,
        state_names=list(model.state_names),
        agent_state_names=list(mdp.memory.names),
        action_names=mdp.action_names,
    )


def _analyze_critic(critic: ExactCritic, fixed_point: np.ndarray, radius: float) -> CriticAnalysis:
    evaluation, view, span = (
        critic.evaluation,
        critic.features.view,
        critic.evaluation.mdp.reward_span,
    )
    advantage_errors = compute_advantages(
        evaluation.average_over_belief(critic.expand_to_pairs(fixed_point) - evaluation.scaled_q),
        evaluation.policy,
    )
    return CriticAnalysis(
        features=critic.features.active_feature_count,
        radius=radius,
        bias=span * critic.compute_error(fixed_point, evaluation.scaled_q),
        approximation_error=span * critic.compute_approximation_error(evaluation.scaled_q, radius),
        advantage_error=span * compute_weighted_norm(evaluation.agent_weights, advantage_errors),
        eps_grad=None,
        fixed_point=(span * fixed_point + evaluation.min_value).reshape(view.input_count, -1),
        hidden=view.hidden,
        agent_state=view.agent_state,
    )


def _select_features(*values: Any) -> Any:
    """Return the first value that is not None, or "tabular", the default features."""
    return next((value for value in values if value is not None), "tabular")


def _is_custom(features: Any) -> bool:
    return is_file_reference(features) or not isinstance(features, str)


def _build_actor_features(mdp: ProductMdp, settings: Settings) -> FeatureMatrix:
    setting = _select_features(settings.policy_features, settings.features)
    return build_features(mdp, build_policy_view(mdp), setting)


def _build_critic_features(
    mdp: ProductMdp, settings: Settings, critics: list[str] | None
) -> dict[str, FeatureMatrix]:
    """Build each critic's features. Default critics that custom features don't fit are skipped."""
    setting = _select_features(settings.critic_features, settings.features)
    default_critics = [*BOUNDED_CRITICS, "state"]
    if settings.information is not None:
        default_critics.append("informed")
    features, errors = {}, {}
    for name in critics or default_critics:
        view = build_critic_view(mdp, name, settings.information)
        try:
            features[name] = build_features(mdp, view, setting)
        except InputError as error:
            if critics or not _is_custom(setting):
                raise
            errors[name] = error
    if not features:
        raise errors[default_critics[0]]
    if errors:
        log.info("These features fit only the critics %s.", ", ".join(features))
    return features
