"""The finite-state controller that attains the solver's lower bound, as an exportable policy."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from fastac.memory.table import MemoryTable
from fastac.models.finite import Model
from fastac.planning.point_based import PointBasedSolver
from fastac.policies.table import TablePolicy
from fastac.utils.csr import expand_rows

FALLBACK_NAME = "(after another action)"


@dataclass(frozen=True, eq=False)
class FiniteStateController:
    """Nodes with one action each, and a link for each observation that can follow it.

    Attributes:
        actions: The action of each node.
        links: Rows of node, observation and next node, in ascending order. The links of node
            `len(actions)` choose the first node; their observation is `model.observations` if the
            model has no first observation.
    """

    actions: np.ndarray
    links: np.ndarray

    @classmethod
    def from_solver(cls, solver: PointBasedSolver) -> Self:
        """Copy the controller nodes that the best vectors at the roots can reach."""
        problem, alpha_set = solver.runner.problem, solver.runner.alpha_set
        tables, alphas = problem.tables, alpha_set.alphas[: alpha_set.counters["alphas"]]
        link_count, start = int(alpha_set.counters["links"]), len(alphas)
        targets = np.append(alpha_set.links[:link_count], solver.roots["alpha"])
        indptr = np.append(alphas["link_start"], [link_count, len(targets)])
        graph = sparse.csr_array((np.ones(len(targets)), targets, indptr), (start + 1, start + 1))
        nodes = csgraph.breadth_first_order(graph, start, return_predecessors=False)[1:]
        indices = np.zeros(start, np.int64)
        indices[nodes] = np.arange(len(nodes))
        actions = alphas["action"][nodes].astype(np.int64)
        block_rows = alphas["block"][nodes] * np.int64(tables.action_count) + actions
        sources, outcomes = expand_rows(tables.outcome_indptr, block_rows)
        columns = (
            np.append(sources, np.full(len(solver.roots), len(nodes))),
            np.append(tables.outcomes["observation"][outcomes], problem.root_observations),
            indices[targets[expand_rows(indptr, np.append(nodes, start))[1]]],
        )
        return cls(actions, np.stack(columns, axis=1))

    def to_memory(self, model: Model) -> MemoryTable:
        """Return the links as a memory. Any action but a node's own leads to an absorbing state."""
        node_count, observations = len(self.actions), np.arange(model.observations)
        fallback_carry = node_count + 1
        carries = np.full((node_count + 1, model.actions), fallback_carry)
        carries[np.arange(node_count), self.actions] = np.arange(node_count)
        fallback = np.stack(np.broadcast_arrays(fallback_carry, observations, node_count), axis=1)
        updates = np.concatenate([self.links, fallback])

        def create_names() -> np.ndarray:
            names = [
                f"node{n} {model.action_names[a]}" for n, a in enumerate(self.actions.tolist())
            ]
            return np.array([*names, FALLBACK_NAME], object)

        slots = np.arange(node_count + 1)[:, None]
        return MemoryTable(carries, node_count, updates, np.ones(len(updates)), slots, create_names)

    def to_policy(self, model: Model, metadata: dict[str, Any]) -> TablePolicy:
        """Return the controller as a policy whose `about` includes `metadata`."""
        memory = self.to_memory(model)
        probabilities = np.zeros(memory.carries.shape)
        probabilities[np.arange(len(probabilities)), np.append(self.actions, 0)] = 1
        arrays = {path: constant.values for path, constant in memory.to_constants().items()} | {
            "policy": probabilities,
            "action_names": np.array(model.action_names, str),
            "observation_names": np.array(model.observation_names, str),
            "agent_state_names": np.array(memory.names.tolist(), str),
            "first_observation": np.array(model.first_observation is not None),
        }
        about = {"model": model.name, "model_hash": model.content_hash}
        return TablePolicy(arrays, about | metadata)
