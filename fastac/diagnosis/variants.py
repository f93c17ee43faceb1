"""The configurations that a diagnosis compares, and how long their runs are."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from fastac.agents.memory import AUTO_MEMORY
from fastac.models.finite import Model
from fastac.models.simulator import GenerativeModel
from fastac.settings.methods import is_recurrent
from fastac.settings.training import DEFAULT_MEMORY, Settings

COMPARED_CRITICS = ("asymmetric", "symmetric")
DISTILLATION, BELIEF_WEIGHTED = "distill", "belief-weighted"
INTERMEDIATE_MEMORIES = ("window:2", "history:2")  # the first to be skipped for lack of time
_RECURRENT_MEMORY = "gru:32"
_MAX_RUN_SECONDS = 0.6  # as estimated from the sizes, so that no timing changes a setting
_SHORTENING_FACTORS = (1, 2, 4, 10)
_MIN_COMPENSATED_FACTOR = 4  # with a larger policy rate, small models reach the same returns


@dataclass(frozen=True)
class Variant:
    """One configuration of a diagnosis.

    Attributes:
        memory: The memory's name, as results store it.
        critic: A critic's name, or `distill`.
        information: The informed critic's state variables, joined by +.
        is_limit: Whether it is the infinite-sample limit.
    """

    memory: str
    critic: str
    information: str | None = None
    is_limit: bool = False

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Return the variant of a stored configuration."""
        is_distilled = settings.get("algorithm") == DISTILLATION
        critic = DISTILLATION if is_distilled else settings["critic"]
        is_limit = settings.get("sampler") == "expected"
        return cls(settings["memory"], critic, settings.get("information"), is_limit)

    @property
    def limit(self) -> Self:
        """The same variant without sampling. Belief weighting changes only the variance."""
        critic = "asymmetric" if self.critic == BELIEF_WEIGHTED else self.critic
        return replace(self, critic=critic, is_limit=True)

    def to_settings(self) -> dict[str, Any]:
        """Return the settings that distinguish it from the other variants."""
        settings = {"memory": self.memory}
        settings["algorithm" if self.critic == DISTILLATION else "critic"] = self.critic
        if self.information is not None:
            settings["information"] = self.information
        if self.is_limit:
            settings["sampler"] = "expected"
        return settings


def list_default_memories(model: Model | GenerativeModel) -> list[Any]:
    """Return the memories to try on `model`, from the least to the most capable."""
    if isinstance(model, Model):
        return [DEFAULT_MEMORY, *INTERMEDIATE_MEMORIES, AUTO_MEMORY]
    own_memory = model.defaults.get("memory", "history:2")
    if is_recurrent(own_memory):
        return [DEFAULT_MEMORY, "history:2", own_memory]
    return [DEFAULT_MEMORY, own_memory, _RECURRENT_MEMORY]


def shorten_runs(resolved: Settings, given: Mapping[str, Any], seconds: float) -> dict[str, Any]:
    """Return the settings that fit a finite model's run into the time of a diagnosis.

    Args:
        resolved: The run's settings, with the defaults filled in.
        given: The user's settings, which are kept.
        seconds: The run's estimated time.

    Returns:
        Fewer `iterations`, with a `policy_rate` that grows as their inverse square root. Empty if
        `iterations` is given, or if the run is short already and its rate cannot be changed.
    """
    sufficient = (factor for factor in _SHORTENING_FACTORS if seconds <= factor * _MAX_RUN_SECONDS)
    factor = next(sufficient, _SHORTENING_FACTORS[-1])
    can_raise_rate = "policy_rate" not in given and resolved.preset == "practical"
    if can_raise_rate:
        factor = max(factor, _MIN_COMPENSATED_FACTOR)
    if factor == 1 or "iterations" in given or not (resolved.iterations and resolved.policy_rate):
        return {}
    factor = min(factor, resolved.iterations)
    changes: dict[str, Any] = {"iterations": resolved.iterations // factor}
    if can_raise_rate:
        changes["policy_rate"] = round(resolved.policy_rate * math.sqrt(factor), 2)
    return changes
