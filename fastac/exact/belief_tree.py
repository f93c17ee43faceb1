"""Enumeration of the beliefs that the Bayes filter can reach under a policy.

A belief is a row over the pairs of one agent state. Equal beliefs at any depth share a node, so a
finite set of beliefs forms a Markov chain, and the infinite sums become linear systems.
"""

from typing import Self

import numpy as np
from scipy import sparse

from fastac.exact.linear_solver import solve_discounted_system
from fastac.exact.matrix_products import apply_factors, multiply_factors
from fastac.exact.policy_evaluation import PolicyEvaluation
from fastac.product_mdp import ProductMdp
from fastac.utils.csr import expand_rows
from fastac.utils.keys import factorize_keys, hash_keys

_QUANTIZATION_SCALE = 1e12  # beliefs that agree to 12 decimals are merged
_LEVEL_COST = 4000  # the fixed cost of one level, in matrix entries
_NODE_COST = 20


class WorkLimitError(Exception):
    """The enumeration exceeded its operation budget."""


def encode_signals(mdp: ProductMdp) -> np.ndarray:
    """Encode the observation and next agent state of each entry of `mdp.emission` as an integer."""
    model, emission = mdp.model, mdp.emission
    last_action = np.full(emission.shape[0], -1)
    action = mdp.model_row % model.actions
    last_action[mdp.transition.indices] = np.repeat(action, np.diff(mdp.transition.indptr))
    action = np.repeat(last_action, np.diff(emission.indptr))  # -1 before the first action
    state, follows_action = mdp.state[emission.indices], action >= 0
    observation = np.full(len(state), model.observations)
    for observation_matrix, row, mask in (
        (model.observation, action * model.states + state, follows_action),
        (model.first_observation, state, ~follows_action),
    ):
        if observation_matrix is not None:
            observation[mask] = observation_matrix.indices[
                observation_matrix.indptr[row[mask]] + mdp.observation_position[mask]
            ]
    return observation * mdp.agent_state_count + mdp.agent_state[emission.indices]


def predict_arrivals(
    mdp: ProductMdp, beliefs: sparse.csr_array, actions: np.ndarray
) -> sparse.csr_array:
    """Return the distribution of the next arrival for each row of `beliefs` and its action."""
    afterstates = mdp.afterstate[beliefs.indices, np.repeat(actions, np.diff(beliefs.indptr))]
    shape = (len(actions), mdp.transition.shape[0])
    return sparse.csr_array((beliefs.data, afterstates, beliefs.indptr), shape) @ mdp.transition


class BeliefTree:
    """The beliefs reachable from `roots`, whose rows are distributions of arrivals.

    `budget` limits the number of matrix entries that are processed.
    """

    def __init__(
        self, evaluation: PolicyEvaluation, roots: sparse.csr_array, budget: float
    ) -> None:
        self.evaluation, self._remaining_budget, self._signal = (
            evaluation,
            budget,
            encode_signals(evaluation.mdp),
        )
        self._node_by_hash: dict[int, int] = {}
        self.nodes = sparse.csr_array((0, evaluation.mdp.pair_count))
        self.root_transition, self._root_error = self._condition_on_observations(roots)

    def expand_nodes(self) -> Self:
        """Expand breadth-first. A node that remains unexpanded contributes the largest error."""
        blocks, errors, expanded_count = [], [], 0
        try:
            while expanded_count < (node_count := self.nodes.shape[0]):
                block, error = self._expand_level(self.nodes[expanded_count:])
                blocks.append(block)
                errors.append(error)
                expanded_count = node_count
        except WorkLimitError:
            node_count = self.nodes.shape[0]
        blocks.append(sparse.csr_array((node_count - expanded_count, node_count)))
        for block in (self.root_transition, *blocks):
            block.resize((block.shape[0], node_count))
        self.transition = sparse.vstack(blocks, format="csr")
        self._error = np.concatenate([*errors, np.ones(node_count - expanded_count)])
        return self

    def compute_distance_sums(self, approximate_belief: np.ndarray, bootstrap: int) -> np.ndarray:
        """Return E Σ γ^j TV(belief, b̂[pair]) over observations j = m-1, 2m-1, …, for each root."""
        nodes, discount = self.nodes, self.evaluation.discount
        excess = np.maximum(nodes.data - approximate_belief[nodes.indices], 0)
        distance = np.add.reduceat(excess, nodes.indptr[:-1])
        future_sums = solve_discounted_system(
            multiply_factors([self.transition] * bootstrap), discount**bootstrap, distance
        )
        steps = [self.root_transition, *[self.transition] * (bootstrap - 1)]
        return discount ** (bootstrap - 1) * np.maximum(apply_factors(steps, future_sums), 0)

    def compute_error_bounds(self, bootstrap: int) -> np.ndarray:
        """Bound the error of `compute_distance_sums` for each root.

        Perturbing a belief by x in the 1-norm changes no later expected distance by more than x.
        """
        discount = self.evaluation.discount
        future_sums = abs(
            solve_discounted_system(self.transition, discount, discount * self._error)
        )
        return (self._root_error + self.root_transition @ future_sums) / (1 - discount**bootstrap)

    def _expand_level(self, beliefs: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray]:
        mdp = self.evaluation.mdp
        action_probabilities = self.evaluation.pair_policy[beliefs.indices[beliefs.indptr[:-1]]]
        node, action = action_probabilities.nonzero()
        successor_counts = np.diff(mdp.transition.indptr)[mdp.afterstate[beliefs.indices]]
        self._consume_budget(successor_counts.sum() + _LEVEL_COST + self.nodes.nnz // 20)
        children, error = self._condition_on_observations(
            predict_arrivals(mdp, beliefs[node], action)
        )
        action_selection = sparse.csr_array(
            (action_probabilities[node, action], (node, np.arange(len(node)))),
            (len(action_probabilities), len(node)),
        )
        return action_selection @ children, action_selection @ error

    def _condition_on_observations(
        self, predicted: sparse.csr_array
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the distribution of the next node, and the expected 1-norm error of merging."""
        emission, row_count = self.evaluation.mdp.emission, predicted.shape[0]
        self._consume_budget(np.diff(emission.indptr)[predicted.indices].sum())
        source_index, entry = expand_rows(emission.indptr, predicted.indices)
        mass = predicted.data[source_index] * emission.data[entry]
        source_index, entry, mass = source_index[mass > 0], entry[mass > 0], mass[mass > 0]
        row = np.repeat(np.arange(row_count), np.diff(predicted.indptr))[source_index]
        keys, child = factorize_keys(self._signal[entry] * row_count + row)
        self._consume_budget(len(keys) * _NODE_COST)
        probability, parent = np.bincount(child, mass), keys % row_count
        beliefs = sparse.csr_array(
            (mass / probability[child], (child, emission.indices[entry])),
            (len(keys), emission.shape[1]),
        )
        node = self._merge_beliefs(beliefs)
        merge_error = abs(beliefs - self.nodes[node]).sum(axis=1)
        distribution = sparse.csr_array(
            (probability, (parent, node)), (row_count, self.nodes.shape[0])
        )
        return distribution, np.bincount(parent, probability * merge_error, row_count)

    def _merge_beliefs(self, beliefs: sparse.csr_array) -> np.ndarray:
        """Return each belief's node, adding new ones. A hash collision only widens error bounds."""
        quantized = np.rint(beliefs.data * _QUANTIZATION_SCALE).astype(np.uint64)
        hashes = hash_keys(quantized * (hash_keys(beliefs.indices + 1) | np.uint64(1)))
        keys = np.add.reduceat(hashes, beliefs.indptr[:-1]).tolist()
        node = np.array(
            [self._node_by_hash.setdefault(key, len(self._node_by_hash)) for key in keys]
        )
        unique_nodes, first_indices = np.unique(node, return_index=True)
        new_beliefs = beliefs[first_indices[unique_nodes >= self.nodes.shape[0]]]
        self.nodes = sparse.vstack([self.nodes, new_beliefs], format="csr")
        return node

    def _consume_budget(self, cost: int) -> None:
        self._remaining_budget -= cost
        if self._remaining_budget < 0:
            raise WorkLimitError
