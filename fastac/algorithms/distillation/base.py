"""The settings, datasets and tabular fit that all kinds of student share."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fastac.errors import InputError, format_option
from fastac.policies.loading import InitialPolicies
from fastac.schema import Quantity
from fastac.settings.training import NO_CRITIC, Settings
from fastac.utils.sources import CUSTOM_PREFIX

DEFAULT_ITERATIONS = 100  # of a student with linear features
MIN_PROBABILITY = 1e-12  # of a tabular student's action, so that its weights are finite
QUANTITIES = {
    "imitation_loss": Quantity(
        ("iteration",), "nat", "The student's cross-entropy on the iteration's new expert labels"
    ),
    "expert_return": Quantity((), "reward", "The return of the expert, which observes the state"),
}


def check_memory(node_count: int, settings: Settings) -> None:
    """Raise `InputError` for a controller, since the expert cannot label its choice of node."""
    if node_count > 1:
        raise InputError(
            f"{format_option('memory', settings.memory)} learns its own update, for which an "
            "expert gives no labels: distill into a fixed memory such as window:k, or into gru:n"
        )


def record_expert(
    settings: Settings, fingerprints: dict[str, str], expert_hash: str | None
) -> tuple[Settings, dict[str, str]]:
    """Return the settings and fingerprints that results store: with an expert, and no critic."""
    expert = settings.expert
    if isinstance(expert, InitialPolicies):
        expert = expert.source
    if expert_hash is not None:
        fingerprints = fingerprints | {"expert": expert_hash}
        expert = expert if isinstance(expert, str) else CUSTOM_PREFIX + expert_hash[:12]
    return replace(settings, critic=NO_CRITIC, critic_features=None, expert=expert), fingerprints


def omit_critic[T](entries: Mapping[str, T]) -> dict[str, T]:
    """Return the entries of an actor-critic's schema that do not describe its critic."""
    return {name: entry for name, entry in entries.items() if "critic" not in name}


def compute_frequency_logits(labels: np.ndarray) -> np.ndarray:
    """Return the logits [input, action] that minimize the cross-entropy on these label weights."""
    return np.log(np.maximum(labels / labels.sum(axis=1, keepdims=True), MIN_PROBABILITY))
