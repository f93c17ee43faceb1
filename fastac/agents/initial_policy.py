"""The initial policy weights θ of a run on a finite model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fastac.agents.memory import get_policy_memory
from fastac.agents.policy_projection import project_policy
from fastac.errors import InputError, format_option
from fastac.features.finite import FeatureMatrix
from fastac.memory.matching import match_agent_states
from fastac.memory.table import MemoryTable
from fastac.policies.loading import InitialPolicies
from fastac.policies.table import SOLVER_MEMORY, TablePolicy
from fastac.product_mdp import ProductMdp
from fastac.utils.arrays import load_array
from fastac.utils.csr import convert_to_floats, normalize_rows

_TOLERANCE = 1e-6  # on each probability


def compute_initial_weights(
    mdp: ProductMdp, actor: FeatureMatrix, initial_policy: Any
) -> tuple[np.ndarray, np.ndarray] | tuple[None, None]:
    """Return θ[policy, feature] and each policy's seed, or two Nones without an initial policy.

    `initial_policy` is `InitialPolicies`, probabilities [agent state, action], a stack of those, or
    their file.
    """
    if initial_policy is None:
        return None, None
    try:
        if isinstance(initial_policy, InitialPolicies):
            policies, seeds = (
                transfer_policies(mdp, initial_policy),
                np.array(list(initial_policy.policies)),
            )
            stored_weights = [
                policy.arrays.get("policy_weights") for policy in initial_policy.policies.values()
            ]
        else:
            policies = validate_policies(mdp, initial_policy)
            seeds, stored_weights = np.arange(len(policies)), [None] * len(policies)
        weights = [
            _convert_to_weights(mdp, actor, policy, stored)
            for policy, stored in zip(policies, stored_weights, strict=True)
        ]
    except InputError as error:
        raise InputError(f"{format_option('initial_policy')}: {error}") from None
    return np.array(weights), seeds


def validate_policies(mdp: ProductMdp, value: Any) -> np.ndarray:
    """Return an array or its file as probabilities [policy, agent state, action]."""
    policies = convert_to_floats(
        load_array(value, "policy") if isinstance(value, str) else value, "the policy"
    )
    shape = (mdp.agent_state_count, mdp.action_count)
    if policies.shape[-2:] != shape or policies.ndim > 3 or not policies.size:
        raise InputError(
            f"the array has shape {policies.shape}, not {shape} for [agent state, action]"
        )
    rows = normalize_rows(
        sparse.csr_array(policies.reshape(-1, mdp.action_count)),
        lambda row: f"the row of agent state {mdp.memory.names[row % shape[0]]!r}",
    )
    return rows.toarray().reshape(-1, *shape)


def transfer_policies(mdp: ProductMdp, trained_policies: InitialPolicies) -> np.ndarray:
    """Return trained policies as [policy, agent state, action], matching indices by name."""
    model, memory, first = mdp.model, mdp.memory, next(iter(trained_policies.policies.values()))
    if not isinstance(first, TablePolicy):
        raise InputError("it is a network or acts in a simulator, and this run needs a table")
    old = MemoryTable.from_constants(first.arrays, np.array(first.agent_state_names, object))
    is_solved = first.about["settings"]["memory"] == SOLVER_MEMORY
    if is_solved and memory.node_count == 1 and not np.array_equal(memory.updates, old.updates):
        source, actions = get_policy_memory(model, first), first.probabilities.argmax(axis=1)
        return project_policy(model, source, actions, memory)[None]
    if (old.node_count, old.reads_state) != (memory.node_count, memory.reads_state):
        trained_memory = first.about["settings"]["memory"]
        raise InputError(
            f"it was trained with {format_option('memory', trained_memory)}, which does not fit "
            "this memory"
        )
    if sorted(first.action_names) != sorted(model.action_names):
        raise InputError(
            f"its actions are {', '.join(first.action_names)}, but those of {model.name} are "
            f"{', '.join(model.action_names)}"
        )
    actions = _find_indices(model.action_names, first.action_names)
    action_map = (actions[:, None] * old.node_count + np.arange(old.node_count)).ravel()
    attribute = "state_names" if old.reads_state else "observation_names"
    observation_map = _find_indices(
        [*getattr(model, attribute), None], [*first.arrays[attribute].tolist(), None]
    )
    rows = match_agent_states(memory, old, action_map, observation_map)
    if len(unmatched := mdp.agent_state[rows[mdp.agent_state] < 0]):
        raise InputError(
            f"it was trained on {first.about['model']}, where nothing leads to agent state "
            f"{memory.names[unmatched[0]]!r}"
        )
    policies = np.array(
        [
            policy.arrays["policy"][rows][:, action_map]
            for policy in trained_policies.policies.values()
        ]
    )
    policies[:, rows < 0] = 1 / mdp.action_count
    return policies


def _find_indices(names: Sequence[Any], reference: Sequence[Any]) -> np.ndarray:
    """Return the index of each name in `reference`, or -1."""
    index_by_name = {name: index for index, name in enumerate(reference)}
    return np.array([index_by_name.get(name, -1) for name in names])


def _convert_to_weights(
    mdp: ProductMdp, actor: FeatureMatrix, policy: np.ndarray, stored: np.ndarray | None
) -> np.ndarray:
    """Return the stored weights if they give `policy`, and otherwise fit its logits."""
    reachable = np.unique(mdp.agent_state)

    def compute_errors(weights: np.ndarray) -> np.ndarray:
        return abs(actor.compute_policy(weights) - policy)[reachable].max(axis=1)

    if (
        stored is not None
        and stored.shape == (actor.feature_count,)
        and compute_errors(stored).max() < 1e-12
    ):
        return stored
    logits = np.log(np.maximum(policy, np.finfo(float).tiny))
    if actor.table is None:
        return logits.ravel()
    weights = _fit_logits(actor, logits, reachable)
    if not (error := compute_errors(weights)).max() < _TOLERANCE:
        raise InputError(
            f"the policy's features cannot express it: their best fit is off by {error.max():.2g} "
            f"in agent state {mdp.memory.names[reachable[error.argmax()]]!r}. Use the features "
            f"that it was trained with, or {format_option('policy_features', 'tabular')}"
        )
    return weights


def _fit_logits(actor: FeatureMatrix, logits: np.ndarray, reachable: np.ndarray) -> np.ndarray:
    """Fit the logits' differences between actions, which determine a softmax, by least squares."""
    from scipy.sparse.linalg import lsmr

    action_count = actor.action_count
    rows = (reachable[:, None] * action_count + np.arange(action_count)).ravel()
    mode_rows = (reachable * action_count + logits[reachable].argmax(axis=1)).repeat(action_count)
    differences = actor.matrix[rows] - actor.matrix[mode_rows]
    target = logits.ravel()[rows] - logits.ravel()[mode_rows]
    return lsmr(differences, target, atol=1e-15, btol=1e-15, conlim=1e14, maxiter=5000)[0]
