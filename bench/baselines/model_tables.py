"""A model in the layout of the C and JAX baselines.

Their agent state is 0 before the first observation, and o + 1 after observation o.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from fastac.exact.visitation import compute_visitation
from fastac.models.finite import Model
from fastac.product_mdp import build_product_mdp

MAX_TABLE_ENTRIES = 30_000_000


class UnavailableError(Exception):
    """A baseline cannot run on this machine, or does not support this model."""


def check_limit(count: int, limit: int, description: str) -> None:
    """Raise `UnavailableError` if `count` exceeds `limit`."""
    if count > limit:
        raise UnavailableError(f"{count:,} {description} exceed the baseline's limit of {limit:,}")


class BaselineTables:
    """A model's tables, and the mapping between fastac's indices and a baseline's."""

    def __init__(self, model: Model) -> None:
        self.model, self.mdp = model, build_product_mdp(model, "window:1")
        self.shape = (model.states, model.observations + 1, model.actions)
        self.reward = (model.reward - self.mdp.min_reward) / self.mdp.reward_span
        _, observation, next_agent_state = self.mdp.memory.updates.T
        # The baseline's agent state for each of fastac's.
        self.agent_state = np.zeros(self.mdp.agent_state_count, np.int64)
        self.agent_state[next_agent_state] = (observation + 1) % self.shape[1]
        self._pairs = self.mdp.state, self.agent_state[self.mdp.agent_state]

    @cached_property
    def start(self) -> sparse.coo_array:
        """The initial distribution [s, z]."""
        return self._to_state_matrix(self.mdp.start)

    @cached_property
    def uniform_visitation(self) -> np.ndarray:
        """The visitation [pair] of the uniform policy."""
        shape = (self.mdp.agent_state_count, self.mdp.action_count)
        return np.maximum(compute_visitation(self.mdp, np.full(shape, 1 / shape[1])), 0)

    @cached_property
    def visitation(self) -> sparse.coo_array:
        """The visitation [s, z] of the uniform policy."""
        return self._to_state_matrix(self.uniform_visitation)

    def select_reachable(self, table: np.ndarray) -> np.ndarray:
        """Return a baseline's table [s, z, ...] in the order of fastac's pairs."""
        return table[self._pairs]

    def compute_policy(self, theta: np.ndarray) -> np.ndarray:
        """Return the softmax of a baseline's θ[z, a], in the order of fastac's agent states."""
        weights = np.exp(theta - theta.max(axis=1, keepdims=True))[self.agent_state]
        return weights / weights.sum(axis=1, keepdims=True)

    def _to_state_matrix(self, distribution: np.ndarray) -> sparse.coo_array:
        matrix = sparse.coo_array((distribution, self._pairs), self.shape[:2])
        matrix.eliminate_zeros()
        return matrix
