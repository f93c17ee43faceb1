"""Find the memory and features that a policy was trained with among the supplied code."""

import itertools
import logging
from typing import Any, Protocol

import numpy as np

from fastac.errors import InputError
from fastac.features.vector import FeatureMap
from fastac.memory.vector import Memory
from fastac.spaces.variables import NO_ACTION, Variables
from fastac.user_code.hashing import get_revision, is_legacy_fingerprint, strip_nonce
from fastac.user_code.legacy_hashing import LEGACY_PYTHONS, check_legacy_hash

_MAX_UPDATES = 50_000  # memory updates in the search for reachable memory vectors


class PolicyDeclarations(Protocol):
    """The attributes of a `VectorPolicy` that matching reads."""

    arrays: dict[str, Any]
    about: dict[str, Any]
    weights: np.ndarray
    action_names: list[str]
    state: Variables
    observation: Variables
    first_observation: bool

    def get_stored_hash(self, setting: str) -> str: ...

    def build_parts(self, supplied: dict[str, Any]) -> tuple[Memory, FeatureMap]: ...


def match_parts(policy: PolicyDeclarations, settings: list[str], code: list[Any]) -> dict[str, Any]:
    """Match code to a vector policy by its stored hashes.

    fastac 0.1.0 hashed bytecode, and did not record the version of Python in a policy. So a
    mismatch refutes such a hash only if the version is known from another hash that matches, or
    if every version has been tried.

    Args:
        policy: The policy whose hashes and declarations the code must match.
        settings: Those of "memory" and "policy_features" to find code for.
        code: Memories, feature maps, and simulators that declare them.

    Returns:
        The part for each setting that has one. Where no hash decides, that is the only part with
        the stored declarations, and a warning is logged.
    """
    supplied_parts = [
        part for item in code for part in (item, *getattr(item, "defaults", {}).values())
    ]
    supplied_parts = list({id(part): part for part in supplied_parts}.values())
    candidates = {
        setting: [part for part in supplied_parts if _matches_declarations(policy, setting, part)]
        for setting in settings
    }
    if any(is_legacy_fingerprint(policy.get_stored_hash(setting)) for setting in settings):
        simulators = [item for item in code if hasattr(item, "behaviour")]
        return _match_legacy(policy, candidates, simulators)
    return {
        setting: part
        for setting, parts in candidates.items()
        for part in parts
        if strip_nonce(part.content_hash) == strip_nonce(policy.get_stored_hash(setting))
    }


def is_same_builtin(part: Memory | FeatureMap, stored_hash: str) -> bool:
    """Whether a built-in simulator's memory or features still have the stored revision."""
    if is_legacy_fingerprint(stored_hash):
        return get_revision(part.identity_parts[0]) == 1
    return part.content_hash == stored_hash


def _matches_declarations(policy: PolicyDeclarations, setting: str, part: Any) -> bool:
    if setting == "memory":
        variables = policy.arrays["memory/variables"].item()
        return isinstance(part, Memory) and part.variables.to_json() == variables
    return isinstance(part, FeatureMap) and part.count == len(policy.weights)


def _match_legacy(
    policy: PolicyDeclarations, candidates: dict[str, list[Any]], simulators: list[Any]
) -> dict[str, Any]:
    checks_by_python = []  # for each version of Python that may have trained it
    for python in LEGACY_PYTHONS:
        checks = {
            (setting, index): check_legacy_hash(part, policy.get_stored_hash(setting), python)
            for setting, parts in candidates.items()
            for index, part in enumerate(parts)
        }
        model_hash = policy.about["model_hash"]
        if any(checks.values()) or any(
            check_legacy_hash(simulator, model_hash, python) for simulator in simulators
        ):
            checks_by_python = [checks]
            break
        checks_by_python.append(checks)
    matched, unverified = {}, {}
    for setting, parts in candidates.items():
        outcomes = [
            {checks[setting, index] for checks in checks_by_python} for index in range(len(parts))
        ]
        verified = [part for part, outcome in zip(parts, outcomes, strict=True) if True in outcome]
        undecided = [part for part, outcome in zip(parts, outcomes, strict=True) if None in outcome]
        if verified:
            matched[setting] = verified[0]
        elif len({part.content_hash for part in undecided}) == 1:
            unverified[setting] = undecided[0]
    parts_by_setting = matched | unverified
    if unverified and len(parts_by_setting) == len(candidates):
        _check_weights_reachable(policy, *policy.build_parts(parts_by_setting))
        logging.getLogger("fastac").warning(
            "The %s of this policy could not be verified: fastac 0.1.0 stored a hash of bytecode "
            "that no Python on the PATH reproduces. The declarations match, but the policy is "
            "correct only if that code is unchanged since training.",
            " and ".join(setting.replace("_", " ") for setting in unverified),
        )
    return parts_by_setting


def _check_weights_reachable(
    policy: PolicyDeclarations, memory: Memory, features: FeatureMap
) -> None:
    """Training changes only the weights of features that occur, so the code must produce those."""
    try:
        with np.errstate(all="ignore"):
            vectors = _find_reachable_memories(policy, memory)
            if vectors is None:
                return
            is_reachable = np.zeros(features.count, bool)
            for vector in vectors:
                out = features.allocate_output()
                features.encode(np.zeros(len(policy.state)), vector, out)
                is_reachable[out if features.active else out != 0] = True
    except ArithmeticError, AssertionError, LookupError, ValueError:
        return  # the search includes histories that cannot occur, which the code may reject
    if len(unreachable := np.flatnonzero(policy.weights.any(axis=1) & ~is_reachable)):
        raise InputError(
            f"this policy has trained weights for feature {unreachable[0]}, which the given memory "
            "and features never produce: pass the code as it was in training"
        )


def _find_reachable_memories(policy: PolicyDeclarations, memory: Memory) -> list[np.ndarray] | None:
    """The memory's values under any actions and observations, or None if there are too many."""
    observation: Variables = policy.observation
    action_count = len(policy.action_names)
    if not observation.levels.all() or observation.combination_count * action_count > _MAX_UPDATES:
        return None
    observations = [
        np.array(values, float) for values in itertools.product(*map(range, observation.levels))
    ]
    vectors, visited = [], set()

    def add_successors(vector: np.ndarray, actions: Any) -> None:
        for action, observed in itertools.product(actions, observations):
            memory.update(successor := vector.copy(), action, observed)
            if successor.tobytes() not in visited:
                visited.add(successor.tobytes())
                vectors.append(successor)

    if policy.first_observation:
        add_successors(np.zeros(memory.size), [NO_ACTION])
    else:
        vectors.append(np.zeros(memory.size))
    for index, vector in enumerate(vectors):  # the list grows during the loop
        if index * action_count * len(observations) > _MAX_UPDATES:
            return None
        add_successors(vector, range(action_count))
    return vectors
