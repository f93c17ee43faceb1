"""Resolves the `policy` argument to an array, and to the memory that it was trained with."""

import logging
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastac.agents.initial_policy import transfer_policies, validate_policies
from fastac.errors import InputError, format_option
from fastac.memory.table import MemoryTable
from fastac.models.finite import Model
from fastac.policies.base import Policy
from fastac.policies.loading import InitialPolicies, build_policy
from fastac.policies.table import TablePolicy
from fastac.problems.loading import NOT_FINITE_MODEL_MESSAGE, load_finite_model
from fastac.product_mdp import ProductMdp
from fastac.results.configuration import Configuration
from fastac.results.policies import load_stored_policies, select_one_configuration
from fastac.results.stored_models import resolve_stored_model
from fastac.results.sweep import Results
from fastac.settings.training import DEFAULT_MEMORY, Settings
from fastac.utils.arrays import load_arrays
from fastac.utils.sources import is_results_path, split_config_suffix

log = logging.getLogger("fastac")

type PolicyLike = ArrayLike | os.PathLike[str] | Policy | Results | Configuration | None


@dataclass(frozen=True, eq=False)
class PolicySource:
    """A policy to analyze: uniform, an array, or a trained policy with its memory."""

    source: str  # a description for reports
    array: Any = None
    trained: TablePolicy | None = None

    def resolve_model_and_settings(self, source: Any, settings: Settings) -> tuple[Model, Settings]:
        """Load the model, and fill unset settings with those of a trained policy."""
        if (trained := self.trained) is None:
            return _load_model(source, settings), settings
        stored = trained.about["settings"]
        unset_names = [
            name for name in ("discount", "first_observation") if getattr(settings, name) is None
        ]
        settings = replace(settings, **{name: stored[name] for name in unset_names})
        model = _load_model(source, settings)
        if model.content_hash != trained.about["model_hash"]:
            log.warning(
                "%s differs from the model that %s was trained on.", model.name, self.source
            )
        if settings.memory is not None:
            return model, settings
        attributes = [f"{attribute}_names" for attribute in ("state", "action", "observation")]
        for attribute in filter(trained.arrays.__contains__, attributes):
            if list(getattr(model, attribute)) != trained.arrays[attribute].tolist():
                raise InputError(
                    f"the {attribute.replace('_', ' ')} of {model.name} are not those of "
                    f"{trained.about['model']}, where {self.source} was trained. If only their "
                    f"order differs, give {format_option('memory')} to match them by name"
                )
        labels = np.array(trained.agent_state_names, object)
        return model, replace(settings, memory=MemoryTable.from_constants(trained.arrays, labels))

    def get_memory_name(self, settings: Settings) -> str:
        """Return the name of the memory in `settings`, or else of the policy's."""
        default = self.trained.about["settings"]["memory"] if self.trained else DEFAULT_MEMORY
        return describe_setting(settings.memory, default)

    def to_array(self, mdp: ProductMdp) -> np.ndarray:
        """Return the validated probabilities [agent state, action]."""
        try:
            if self.trained:
                return transfer_policies(mdp, InitialPolicies({0: self.trained}, None))[0]
            if self.array is None:
                return np.full((mdp.agent_state_count, mdp.action_count), 1 / mdp.action_count)
            first, *others = validate_policies(mdp, self.array)
            if others:
                raise InputError(f"the array is a stack of {1 + len(others)} policies: choose one")
        except InputError as error:
            raise InputError(f"{self.source}: {error}") from None
        return first


def resolve_policy(policy: Any, seed: int | None = None) -> PolicySource:
    """Interpret a `PolicyLike` value. `seed` selects a run if it names results."""
    if is_results(policy):
        configuration = select_one_configuration(policy, {})
        seed = get_finished_seed(configuration, seed)
        location = policy if isinstance(policy, str) else "the results"
        return PolicySource(
            f"the policy of seed {seed} in {location}",
            trained=load_final_policy(configuration, seed),
        )
    if seed is not None:
        raise InputError(
            f"{format_option('policy_seed', seed)} selects a run of a results file, but "
            f"{format_option('policy')} is not a results file"
        )
    if policy is None or (isinstance(policy, str) and policy.lower() == "uniform"):
        return PolicySource("the uniform policy")
    source = f"the policy in {policy}" if isinstance(policy, str) else "the given policy"
    if isinstance(policy, str) and "fastac_policy" in (arrays := load_arrays(policy)):
        policy = build_policy(arrays, policy)
    if isinstance(policy, Policy):
        return PolicySource(source, trained=_require_table_policy(policy))
    return PolicySource(source, policy)


def is_results(source: Any) -> bool:
    """Return whether `source` is results, a configuration, or the path of either."""
    if isinstance(source, str):
        return is_results_path(split_config_suffix(source)[0])
    return isinstance(source, Results | Configuration)


def get_finished_seed(configuration: Configuration, seed: int | None) -> int:
    """Return `seed`, or else the first seed whose run is finished."""
    return int(configuration.seeds[configuration.finished.argmax()]) if seed is None else seed


def load_final_policy(configuration: Configuration, seed: int) -> TablePolicy:
    """Load the policy with which the run of `seed` ended."""
    return _require_table_policy(load_stored_policies(configuration, [seed])[seed])


def describe_setting(value: Any, default: str = "") -> str:
    """Return the name of a setting's value for a report: "custom" for an array or function."""
    return default if value is None else value if isinstance(value, str) else "custom"


def _require_table_policy(policy: Policy) -> TablePolicy:
    if policy.kind == "neural":
        raise InputError("this policy is a network, but the analysis needs a table")
    if not isinstance(policy, TablePolicy):
        raise InputError(f"{policy.about['model']} {NOT_FINITE_MODEL_MESSAGE}")
    return policy


def _load_model(source: Any, settings: Settings) -> Model:
    return load_finite_model(
        resolve_stored_model(source), settings.discount, settings.first_observation
    )
