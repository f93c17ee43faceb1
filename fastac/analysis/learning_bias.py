"""The symmetric critic's bias during learning, which a single policy need not show."""

from fastac.agents.finite import FiniteAgent
from fastac.algorithms.registry import create_finite_trainer
from fastac.exact.baselines import compute_trivial_return
from fastac.exact.bias_location import locate_bias
from fastac.exact.bias_summary import BiasLocation
from fastac.exact.policy_evaluation import PolicyEvaluation
from fastac.features.finite import FeatureMatrix
from fastac.features.views import build_critic_view, build_policy_view
from fastac.product_mdp import ProductMdp
from fastac.settings.training import Settings

_MAX_ROW_COUNT = 10_000  # pairs times actions; each iteration then takes about 10 ms
_ITERATION_COUNT, _POLICY_RATE = 100, 0.16
_MIN_GAIN_FRACTION = 0.02  # of the unbiased critic's gain over the trivial policy
_CONVERGENCE_FRACTION = 1e-4  # of the range of the values


def find_learning_bias(mdp: ProductMdp, bootstrap: int) -> BiasLocation | None:
    """Train both critics briefly without sampling, and locate the bias if the symmetric one loses.

    A policy that ignores a cue has no aliasing gap, although the policies that use it have one.

    Args:
        mdp: The model with its memory.
        bootstrap: The length of the TD targets.

    Returns:
        None if both critics reach the same return, or if `mdp` is too large for a short check.
    """
    if mdp.afterstate.size > _MAX_ROW_COUNT:
        return None
    unbiased, stalled = (_train(mdp, critic, bootstrap) for critic in ("asymmetric", "symmetric"))
    min_gain = max(
        _MIN_GAIN_FRACTION * (unbiased.expected_return - compute_trivial_return(mdp.model)),
        _CONVERGENCE_FRACTION * unbiased.value_range,
    )
    if unbiased.expected_return - stalled.expected_return <= min_gain:
        return None
    return locate_bias(mdp, stalled.policy, unbiased.policy, bootstrap)


def _train(mdp: ProductMdp, critic: str, bootstrap: int) -> PolicyEvaluation:
    critic_features = FeatureMatrix(build_critic_view(mdp, critic), mdp.action_count, None)
    policy_features = FeatureMatrix(build_policy_view(mdp), mdp.action_count, None)
    settings = Settings(
        critic=critic,
        sampler="expected",
        bootstrap=bootstrap,
        iterations=_ITERATION_COUNT,
        policy_rate=_POLICY_RATE,
    )
    agent = FiniteAgent(mdp, critic_features, policy_features, None)
    run = create_finite_trainer(agent, settings).start_run(0)
    while run.iteration < _ITERATION_COUNT:
        run.advance()
    return PolicyEvaluation(mdp, run.get_policy())
