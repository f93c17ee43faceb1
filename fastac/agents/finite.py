"""The agent of a finite model: its product MDP, its features and its initial policies."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from scipy import sparse

from fastac.agents.initial_policy import compute_initial_weights
from fastac.agents.memory import AUTO_MEMORY, choose_default_memory, resolve_memory
from fastac.errors import InputError, format_option
from fastac.features.finite import FeatureMatrix, build_features
from fastac.features.views import InputView, build_critic_view, build_policy_view
from fastac.memory.table import MemoryTable
from fastac.models.finite import Model
from fastac.policies.loading import InitialPolicies
from fastac.product_mdp import ProductMdp, build_product_mdp
from fastac.schema import Constant
from fastac.settings.parsers import normalize_information
from fastac.settings.training import Settings
from fastac.utils.arrays import hash_arrays, select_for_seed
from fastac.utils.sources import CUSTOM_PREFIX, is_file_reference

_CSR_PARTS = ("data", "indices", "indptr")
_mdp_cache: WeakValueDictionary[tuple[int, Any], ProductMdp] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class FiniteAgent:
    """What the runs of one linear configuration share."""

    mdp: ProductMdp
    critic: FeatureMatrix
    actor: FeatureMatrix
    initial_weights: np.ndarray | None  # θ[policy, feature]
    initial_seeds: np.ndarray | None = None  # [policy]

    def get_initial_weights(self, seed: int) -> np.ndarray | None:
        """Return a copy of the seed's θ. Seeds without their own cycle over the others'."""
        if self.initial_weights is None or self.initial_seeds is None:
            return None
        weights_by_seed = dict(zip(self.initial_seeds.tolist(), self.initial_weights, strict=True))
        return select_for_seed(weights_by_seed, seed).copy()

    @cached_property
    def constants(self) -> dict[str, Constant]:
        """The arrays from which, with the model, `restore_finite_agent` rebuilds the agent."""
        view = self.critic.view
        arrays = {
            "critic_hidden": (view.hidden, "The state or information of each critic input"),
            "critic_agent_state": (view.agent_state, "The agent state of each critic input"),
            "critic_scale": ([self.critic.scale], "What the given features were multiplied by"),
            "policy_scale": ([self.actor.scale], "What the given features were multiplied by"),
            "initial_weights": (
                self.initial_weights,
                "The first policy's weights, [start, feature]",
            ),
            "initial_seeds": (self.initial_seeds, "Each start's seed; other seeds cycle over them"),
            **_describe_matrix("critic", self.critic.table, "[input * actions + action, feature]"),
            **_describe_matrix(
                "policy", self.actor.table, "[agent state * actions + action, feature]"
            ),
            **_describe_matrix("information", view.channel, "[state, information]"),
        }
        return self.mdp.memory.to_constants() | {
            f"features/{name}": Constant(np.asarray(values), "1", description)
            for name, (values, description) in arrays.items()
            if values is not None
        }


def build_finite_agent(
    model: Model, settings: Settings
) -> tuple[FiniteAgent, Settings, dict[str, str]]:
    """Return the agent, the settings with its parts named, and the hashes of custom parts."""
    for name, value in vars(settings).items():
        if isinstance(value, str) and value.startswith(CUSTOM_PREFIX):
            raise InputError(f"{format_option(name)} {value} came from Python: pass it again there")
    memory = (
        choose_default_memory(settings.initial_policy)
        if settings.memory is None
        else settings.memory
    )
    shared_setting = "tabular" if settings.features is None else settings.features
    critic_setting = (
        shared_setting if settings.critic_features is None else settings.critic_features
    )
    actor_setting = shared_setting if settings.policy_features is None else settings.policy_features
    information = settings.information if settings.critic == "informed" else None
    information = normalize_information(information, model.state_variables)
    mdp = get_shared_mdp(model, memory)
    view = build_critic_view(mdp, settings.critic, information)
    critic_features = build_features(mdp, view, critic_setting)
    actor_features = build_features(mdp, build_policy_view(mdp), actor_setting)
    initial_policy = settings.initial_policy
    initial = compute_initial_weights(mdp, actor_features, initial_policy)
    initial_policy = (
        initial_policy.source
        if isinstance(initial_policy, InitialPolicies) and initial_policy.source
        else initial_policy
    )
    parts: dict[str, tuple[Any, list[Any]]] = {
        "memory": (
            memory,
            [constant.values for constant in mdp.memory.to_constants().values()],
        ),
        "information": (information, [view.channel]),
        "critic_features": (critic_setting, [critic_features.table]),
        "policy_features": (actor_setting, [actor_features.table]),
        "initial_policy": (initial_policy, list(initial)),
        "features": (
            shared_setting
            if shared_setting is critic_setting or shared_setting is actor_setting
            else None,
            [
                features.table
                for features, setting in (
                    (critic_features, critic_setting),
                    (actor_features, actor_setting),
                )
                if setting is shared_setting
            ],
        ),
    }
    names: dict[str, Any] = {}
    fingerprints = {"model": model.content_hash}
    for setting, (value, arrays) in parts.items():
        names[setting] = value
        if value is not None and not _is_identified_by_name(setting, value):
            fingerprints[setting] = hash_arrays(*arrays)
            if not isinstance(value, str):
                names[setting] = CUSTOM_PREFIX + fingerprints[setting][:12]
    names |= {"discount": model.discount, "first_observation": model.first_observation is not None}
    agent = FiniteAgent(mdp, critic_features, actor_features, *initial)
    return agent, replace(settings, **names), fingerprints


def _is_identified_by_name(setting: str, value: Any) -> bool:
    """Return whether no hash is needed. A computed memory needs one: CPUs round differently."""
    if setting == "initial_policy" or not isinstance(value, str):
        return False
    return not (is_file_reference(value) or value.startswith(("belief:", AUTO_MEMORY)))


def get_shared_mdp(model: Model, memory: Any) -> ProductMdp:
    """Return the product MDP, which live configurations with the same named memory share.

    The key `id(model)` stays valid, because the product MDP references its model.
    """
    if not isinstance(memory, str) or is_file_reference(memory):
        return build_product_mdp(model, resolve_memory(model, memory))
    key = id(model), memory
    mdp = _mdp_cache.get(key) or build_product_mdp(model, resolve_memory(model, memory))
    _mdp_cache[key] = mdp
    return mdp


def restore_finite_agent(
    model: Model, critic: str, stored: Mapping[str, Any], agent_states: np.ndarray
) -> FiniteAgent:
    """Rebuild a stored configuration's agent from its constants and agent state labels."""
    mdp = build_product_mdp(model, MemoryTable.from_constants(stored, agent_states))

    def load_matrix(name: str) -> Any:
        if f"features/{name}_shape" in stored:
            csr_arrays = tuple(np.asarray(stored[f"features/{name}_{part}"]) for part in _CSR_PARTS)
            result = sparse.csr_array(csr_arrays, tuple(stored[f"features/{name}_shape"]))
            result.check_format(full_check=True)
            return result
        return np.asarray(stored[f"features/{name}"]) if f"features/{name}" in stored else None

    def load_features(name: str, view: InputView) -> FeatureMatrix:
        return FeatureMatrix(
            view, mdp.action_count, load_matrix(name), load_matrix(f"{name}_scale").item()
        )

    return FiniteAgent(
        mdp,
        load_features("critic", build_critic_view(mdp, critic, load_matrix("information"))),
        load_features("policy", build_policy_view(mdp)),
        load_matrix("initial_weights"),
        load_matrix("initial_seeds"),
    )


def _describe_matrix(name: str, matrix: Any, axes: str) -> dict[str, tuple[Any, str]]:
    """Return the constants that store a dense or CSR matrix, with their descriptions."""
    if not sparse.issparse(matrix):
        return {name: (matrix, f"The matrix {axes}")}
    return {
        f"{name}_{part}": (getattr(matrix, part), f"The {part} of the CSR matrix {axes}")
        for part in (*_CSR_PARTS, "shape")
    }
