"""The agent states whose aliasing hides a better policy from the symmetric critic."""

import numpy as np

from fastac.exact.bias_summary import BiasLocation
from fastac.exact.critics import ExactCritic
from fastac.exact.diagnosis import diagnose_aliasing
from fastac.exact.policy_evaluation import PolicyEvaluation
from fastac.features.finite import FeatureMatrix
from fastac.features.views import build_critic_view
from fastac.product_mdp import ProductMdp

_MIXTURE_FRACTIONS = (0.01, 0.1, 0.5, 0.9)


def locate_bias(
    mdp: ProductMdp, policy: np.ndarray, better_policy: np.ndarray, bootstrap: int = 1
) -> BiasLocation | None:
    """Find what keeps the symmetric critic from seeing that `better_policy` is better.

    Along the mixtures of the two policies, the return's slope is linear in Q(z, a). The symmetric
    fixed point misjudges that slope, and the error is a sum over the agent states that TD
    bootstraps on. This gives the terms of that sum at the mixture nearest to `policy` at which
    half of a positive slope is hidden, or else where the largest part is.

    Args:
        mdp: The model with its memory.
        policy: Where learning stalls, as [agent state, action].
        better_policy: A policy with a higher return.
        bootstrap: The length of the TD targets.

    Returns:
        None if the critic underestimates no positive slope.
    """
    features = FeatureMatrix(build_critic_view(mdp, "symmetric"), mdp.action_count, None)
    direction = better_policy - policy
    returns = [PolicyEvaluation(mdp, end).expected_return for end in (policy, better_policy)]
    location = None
    for fraction in _MIXTURE_FRACTIONS:
        evaluation = PolicyEvaluation(mdp, policy + fraction * direction)
        critic = ExactCritic(evaluation, features, bootstrap)
        fixed_point = critic.solve_fixed_point(evaluation.q)
        weights = evaluation.agent_visitation[:, None] * direction / (1 - mdp.discount)
        weights = weights[features.view.agent_state].ravel()
        slope = float(weights @ critic.average_by_row(evaluation.q))
        perceived_slope = float(weights @ fixed_point)
        rounding = evaluation.rounding / (1 - mdp.discount)
        if min(slope, slope - perceived_slope) <= rounding:
            continue
        if location is None or perceived_slope / slope < location.perceived_slope / location.slope:
            mass = np.where(critic.mass > 0, critic.mass, np.inf)
            aliasing = diagnose_aliasing(critic, fixed_point, weights / mass)
            location = BiasLocation(
                *(returns[0], returns[1], fraction, slope, perceived_slope),
                *(aliasing.confusions, aliasing.misrankings),
            )
        if perceived_slope <= slope / 2:
            break
    return location if location is not None and location.confusions else None
