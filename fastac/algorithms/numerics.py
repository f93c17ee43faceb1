"""The version of the numbers that each learning method computes."""

from typing import Any

from fastac.models.finite import Model
from fastac.settings.methods import select_method
from fastac.settings.training import (
    LINEAR_DISTILL,
    LINEAR_NAC,
    NETWORK_DISTILL,
    NETWORK_NAC,
    PPO,
    Settings,
)

# Increment each entry for which a change gives other numbers for the same model, settings and
# seed, beyond rounding. Its stored runs then still open, but are not resumed, extended or merged
# with new ones. The key is the method and, for linear NAC, the kind of model and the sampler.
NUMERICS_VERSIONS: dict[tuple[str, ...], int] = {
    (LINEAR_NAC, "finite", "exact"): 1,
    (LINEAR_NAC, "finite", "rollout"): 1,
    (LINEAR_NAC, "finite", "markov"): 1,
    (LINEAR_NAC, "finite", "expected"): 1,
    (LINEAR_NAC, "generative", "rollout"): 1,
    (LINEAR_NAC, "generative", "markov"): 1,
    (LINEAR_DISTILL,): 1,
    (NETWORK_NAC,): 1,
    (NETWORK_DISTILL,): 1,
    (PPO,): 1,
}


def get_numerics_version(model: Any, settings: Settings) -> int:
    """Return the entry of `NUMERICS_VERSIONS` for a trainer's resolved `settings`."""
    method = select_method(settings, model)
    if method != LINEAR_NAC:
        return NUMERICS_VERSIONS[method,]
    model_kind = "finite" if isinstance(model, Model) else "generative"
    return NUMERICS_VERSIONS.get((method, model_kind, settings.sampler), 1)
