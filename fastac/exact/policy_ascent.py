"""Local search for the best agent-state policy by exact natural-gradient ascent."""

from collections.abc import Iterable

import numpy as np
from scipy.special import softmax

from fastac.exact.policy_evaluation import PolicyEvaluation
from fastac.exact.policy_gradient import compute_advantages
from fastac.product_mdp import ProductMdp

_MAX_STEP_SIZE = 1e6
_SMOOTHING = 1e-3  # keeps the logits of a deterministic initial policy finite


def find_best_policy(
    mdp: ProductMdp, initial_policies: Iterable[np.ndarray], max_steps: int
) -> PolicyEvaluation:
    """Return the best policy found in at most `max_steps` steps from each initial policy."""
    local_optima = (
        _run_ascent(mdp, initial_policy, max_steps) for initial_policy in initial_policies
    )
    return max(local_optima, key=lambda evaluation: evaluation.expected_return)


def _run_ascent(mdp: ProductMdp, initial_policy: np.ndarray, max_steps: int) -> PolicyEvaluation:
    """Accept a step and increase the step size if the return improves, and else reduce it."""
    logits = np.log(initial_policy + _SMOOTHING)
    evaluation, step_size = PolicyEvaluation(mdp, softmax(logits, axis=1)), 0.1
    for _ in range(max_steps):
        visitation = evaluation.agent_visitation[:, None]
        advantage = (visitation > 0) * compute_advantages(
            evaluation.average_over_belief(evaluation.q), evaluation.policy
        )
        max_advantage = abs(advantage).max()
        if not max_advantage or not 1e-6 < step_size < _MAX_STEP_SIZE:
            break
        candidate_logits = logits + step_size * advantage / max_advantage
        candidate = PolicyEvaluation(mdp, softmax(candidate_logits, axis=1))
        if candidate.expected_return > evaluation.expected_return:
            logits, evaluation, step_size = candidate_logits, candidate, step_size * 1.2
        else:
            step_size /= 3
    return max(
        evaluation,
        PolicyEvaluation(mdp, initial_policy),
        key=lambda evaluation: evaluation.expected_return,
    )
