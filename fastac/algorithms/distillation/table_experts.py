"""The experts of a finite model, each of which is a table of probabilities [state, action]."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fastac.agents.finite import get_shared_mdp
from fastac.agents.initial_policy import transfer_policies, validate_policies
from fastac.errors import InputError, format_option
from fastac.exact.baselines import solve_mdp
from fastac.exact.linear_solver import solve_discounted_system
from fastac.models.finite import Model
from fastac.policies.loading import InitialPolicies
from fastac.utils.arrays import hash_arrays, select_for_seed
from fastac.utils.sources import CUSTOM_PREFIX

# Relative to a state's optimal value. The linear solver's rounding errors are smaller.
_TIE_TOLERANCE = 1e-10


class TableExperts:
    """The expert of each seed: the MDP's optimal policy, or the policies that `expert` gives.

    Attributes:
        content_hash: The hash of the given policies, or None for the optimal policy.

    Raises:
        InputError: `expert` is not a policy on the states and actions of `model`.
    """

    def __init__(self, model: Model, expert: Any) -> None:
        self._model, self._given_tables, self.content_hash = model, None, None
        if expert is not None:
            try:
                tables = self._given_tables = _load_tables(model, expert)
            except InputError as error:
                raise InputError(f"{format_option('expert')}: {error}") from None
            self.content_hash = hash_arrays(np.array(list(tables)), *tables.values())

    @cached_property
    def _tables(self) -> dict[int, np.ndarray]:
        return self._given_tables or {0: compute_optimal_policy(self._model)}

    def get_table(self, seed: int) -> np.ndarray:
        """Return the probabilities [state, action] of the expert of `seed`."""
        return select_for_seed(self._tables, seed)

    def compute_return(self, seed: int) -> float:
        """Return the exact expected discounted return of the expert of `seed`."""
        model, table = self._model, self.get_table(seed)
        indptr = np.arange(model.states + 1) * model.actions
        policy = sparse.csr_array((table.ravel(), np.arange(table.size), indptr))
        reward = policy @ model.reward.ravel()
        values = solve_discounted_system(policy @ model.transition, model.discount, reward)
        return float(model.start @ values)


def compute_optimal_policy(model: Model) -> np.ndarray:
    """Return the policy [state, action] that is uniform over the MDP's optimal actions.

    Breaking ties arbitrarily would make the student's result depend on the order of the actions.
    """
    q = solve_mdp(model).q
    best = q.max(axis=1, keepdims=True)
    is_optimal = q >= best - _TIE_TOLERANCE * abs(best) - 1e-14 * abs(best).max()
    return is_optimal / is_optimal.sum(axis=1, keepdims=True)


def _load_tables(model: Model, expert: Any) -> dict[int, np.ndarray]:
    if isinstance(expert, str) and expert.startswith(CUSTOM_PREFIX):
        raise InputError(f"{expert} came from Python: pass it again there")
    mdp = get_shared_mdp(model, "state")
    if not isinstance(expert, InitialPolicies):
        return dict(enumerate(validate_policies(mdp, expert)))
    memory = next(iter(expert.policies.values())).about["settings"]["memory"]
    if memory != "state":
        raise InputError(
            f"it was trained with {format_option('memory', memory)}, but an expert acts on the "
            f"state: train it with {format_option('memory', 'state')}"
        )
    return dict(zip(expert.policies, transfer_policies(mdp, expert), strict=True))
