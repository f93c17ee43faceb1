"""Resolves the memories that come from the solver or a policy, which `fastac.memory` cannot."""

import logging
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fastac.errors import InputError, format_option
from fastac.memory.table import MemoryTable
from fastac.models.finite import Model
from fastac.policies.base import Policy
from fastac.policies.loading import InitialPolicies, build_policy
from fastac.policies.table import SOLVER_MEMORY, TablePolicy
from fastac.settings.training import DEFAULT_MEMORY
from fastac.utils.arrays import load_arrays

AUTO_MEMORY = "auto"
_auto_memories: WeakKeyDictionary[Model, MemoryTable] = WeakKeyDictionary()


def is_auto_memory(memory: Any) -> bool:
    """Whether the setting `memory`, which may be an array, is `"auto"`."""
    return isinstance(memory, str) and memory == AUTO_MEMORY


def resolve_memory(model: Model, memory: Any) -> Any:
    """Return the table of `"auto"` or of an exported policy, and any other `memory` as it is.

    Raises:
        InputError: The policy has no table with the actions and observations of `model`.
    """
    if is_auto_memory(memory):
        return get_auto_memory(model)
    is_archive = isinstance(memory, str) and memory.lower().endswith(".npz")
    if is_archive and "fastac_policy" in (arrays := load_arrays(memory)):
        memory = build_policy(arrays, memory)
    return get_policy_memory(model, memory) if isinstance(memory, Policy) else memory


def choose_default_memory(initial_policy: Any) -> Any:
    """Return the memory of a run that sets none: a solved initial policy's own, or the default."""
    if isinstance(initial_policy, InitialPolicies):
        policy = next(iter(initial_policy.policies.values()))
        if policy.about["settings"].get("memory") == SOLVER_MEMORY:
            return initial_policy.source or policy
    return DEFAULT_MEMORY


def set_auto_memory(model: Model, table: MemoryTable) -> None:
    """Use a stored `table` as the automatic memory of `model`."""
    _auto_memories[model] = table


def get_policy_memory(model: Model, policy: Policy) -> MemoryTable:
    """Return the memory of `policy`, for use with `model`.

    Raises:
        InputError: The policy has no table with the actions and observations of `model`.
    """
    if not (
        isinstance(policy, TablePolicy)
        and policy.action_names == list(model.action_names)
        and policy.observation_names == list(model.observation_names)
        and policy.first_observation == (model.first_observation is not None)
    ):
        raise InputError(
            f"the memory of the policy for {policy.about['model']} does not fit {model.name}: "
            f"their actions, observations and {format_option('first_observation')} must agree"
        )
    return MemoryTable.from_constants(policy.arrays, np.array(policy.agent_state_names, object))


def get_auto_memory(model: Model, poll: Callable[[], None] = lambda: None) -> MemoryTable:
    """Return the automatic memory of `model`. Building it calls `poll`, which may raise."""
    if model not in _auto_memories:
        from fastac.planning.auto_memory import build_auto_memory  # imports numba

        table = _auto_memories[model] = build_auto_memory(model, poll)
        logging.getLogger("fastac").info(
            "The automatic memory of %s has %d agent states.", model.name, len(table.carries)
        )
    return _auto_memories[model]
