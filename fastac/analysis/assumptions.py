"""The assumptions of the two theorems that a configuration violates."""

from dataclasses import replace
from math import isclose

from fastac.algorithms.nac import presets
from fastac.algorithms.nac.finite import FiniteTrainer
from fastac.errors import format_option
from fastac.exact.bounds import BOUNDED_CRITICS

_SAMPLER_VIOLATIONS = {
    "markov": "the markov sampler's samples are not independent",
    "expected": "the expected sampler draws no samples",
}


def list_theorem_1_violations(
    trainer: FiniteTrainer, rates: tuple[str, ...] = ("td_rate",)
) -> list[str]:
    """Describe each violated assumption. `rates` names the rates that the theorem prescribes."""
    settings, mdp, violations = trainer.settings, trainer.mdp, []
    if settings.critic not in BOUNDED_CRITICS:
        violations.append(f"the bounds do not cover the {settings.critic} critic")
    if settings.preset != "paper":
        violations.append("its preset is not paper")
    else:
        without_rates = replace(settings, td_rate=None, npg_rate=None, policy_rate=None)
        required = presets.resolve_preset(
            without_rates, mdp.discount, trainer.agent.critic.active_feature_count, 1
        )
        violations += [
            f"{format_option(rate)} is not {getattr(required, rate):.6g}"
            for rate in rates
            if not isclose(getattr(settings, rate), getattr(required, rate))
        ]
    if settings.sampler in _SAMPLER_VIOLATIONS:
        violations.append(_SAMPLER_VIOLATIONS[settings.sampler])
    if settings.rewards == "sampled" and mdp.model.outcome_reward is not None:
        violations.append("sampled rewards may leave the range of the expected ones")
    return violations


def list_theorem_2_violations(trainer: FiniteTrainer) -> list[str]:
    """Describe each violated assumption. The list is empty if Theorem 2 applies."""
    violations = list_theorem_1_violations(trainer, ("td_rate", "npg_rate", "policy_rate"))
    if trainer.settings.entropy:
        violations.append("it has an entropy bonus")
    if trainer.get_initial_weights(0).any():
        violations.append("it does not start from the uniform policy")
    return violations
