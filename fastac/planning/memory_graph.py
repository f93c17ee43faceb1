"""A controller whose nodes also have typical beliefs, which define its update for every action.

An update applies Bayes' rule to a node's belief, and selects the node whose alpha vector is best
for the result.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy import sparse

from fastac.kernels.planning.links import ENTRY_DTYPE, link_successors, push_beliefs
from fastac.planning.allocation import allocate_alpha_set
from fastac.planning.alpha_vectors import evaluate_alphas, index_alphas
from fastac.planning.block_model import get_csr_arrays
from fastac.planning.fixed_point import iterate_to_fixed_point
from fastac.planning.runner import CALL_WORK, KernelRunner
from fastac.utils.csr import expand_rows

# The probability of a random action, and the weight of that behavior's visitation. Training begins
# with the uniform policy and ends near the greedy one.
BEHAVIORS = ((0.0, 1.0), (0.25, 0.15), (1.0, 0.03))
_MIN_BELIEF_PROBABILITY = 1e-6  # relative to a belief's largest
_UNVISITED_WEIGHT = 1e-12
_VISITATION_TOLERANCE, _MAX_VISITATION_ITERATIONS = 1e-4, 200


@dataclass(frozen=True, eq=False)
class MemoryNodes:
    """Agent states. Every block has at least one.

    Attributes:
        actions: The greedy action of each node.
        vectors: Alpha vectors [node, state], with an entry for each state of the node's block.
        beliefs: The mean belief [node, state] of the histories that lead to each node.
        weights: The discounted visitation of each node, summed over `BEHAVIORS`.
    """

    actions: np.ndarray
    vectors: sparse.csr_array
    beliefs: sparse.csr_array
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def first_states(self) -> np.ndarray:
        """The first state of each node's block."""
        return self.vectors.indices[self.vectors.indptr[:-1]]

    @property
    def offsets(self) -> np.ndarray:
        """What to add to a state to get its index in `vectors.data`, for each node."""
        return (self.vectors.indptr[:-1] - self.first_states).astype(np.int64)


@dataclass(frozen=True, eq=False)
class MemoryLinks:
    """One entry for each node, action and observation that is possible in the node's block.

    Attributes:
        indptr: The first entry of each node.
        sources: Each entry's node.
        actions: Each entry's action.
        outcomes: Each entry's index in `BlockModel.outcomes`.
        targets: Each entry's next node.
        probabilities: The observation's probability under the node's belief.
        values: The next node's alpha vector at the successor belief.
        root_targets: The first node of each root.
    """

    indptr: np.ndarray
    sources: np.ndarray
    actions: np.ndarray
    outcomes: np.ndarray
    targets: np.ndarray
    probabilities: np.ndarray
    values: np.ndarray
    root_targets: np.ndarray


def average_beliefs(
    beliefs: sparse.csr_array, weights: np.ndarray, groups: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray]:
    """Return each group's weighted mean belief, without negligible entries, and its total mass."""
    means = sparse.csr_array((weights, (groups, np.arange(len(groups))))) @ beliefs
    masses = means.sum(axis=1)
    means.data /= np.maximum.reduceat(means.data, means.indptr[:-1]).repeat(np.diff(means.indptr))
    means.data[means.data < _MIN_BELIEF_PROBABILITY] = 0
    means.eliminate_zeros()
    means.data /= means.sum(axis=1).repeat(np.diff(means.indptr))
    return means, masses


class MemoryGraph:
    """Operations on `MemoryNodes`. They replace the alpha set of `runner`, a finished solver's."""

    def __init__(self, runner: KernelRunner) -> None:
        self._runner, self._problem, self._tables = runner, runner.problem, runner.tables
        self._reference = runner.alpha_set.reference
        self._outcome_indptr = self._tables.outcome_indptr[:: self._tables.action_count]

    def link(self, nodes: MemoryNodes) -> MemoryLinks:
        """Select the best node for each root, and for each successor of each node's belief.

        An observation that a node's belief excludes is applied to its block's uniform belief.
        """
        tables, blocks = self._tables, self._tables.state_blocks[nodes.first_states]
        sources, outcomes = expand_rows(self._outcome_indptr, blocks)
        indptr = np.append(0, np.bincount(sources).cumsum())
        self._load_vectors(nodes)
        index_alphas(self._runner, np.arange(len(nodes)))
        entries = self._link_beliefs(nodes.beliefs, indptr)
        is_possible = entries["probability"] > 0
        targets = entries["alpha"]
        if not is_possible.all():
            fallbacks = self._link_beliefs(self._problem.uniform_beliefs, self._outcome_indptr)
            targets = np.where(is_possible, targets, fallbacks["alpha"][outcomes])
        shifted_vectors = nodes.vectors.copy()
        shifted_vectors.data -= shifted_vectors.data.min() - 1  # above the other blocks' zeros
        block_rows = tables.outcome_indptr.searchsorted(outcomes, side="right") - 1
        return MemoryLinks(
            indptr,
            sources,
            block_rows % tables.action_count,
            outcomes,
            targets,
            entries["probability"],
            entries["lower"],
            (self._problem.roots @ shifted_vectors.T).argmax(axis=1),
        )

    def update_beliefs(self, nodes: MemoryNodes, links: MemoryLinks) -> MemoryNodes:
        """Replace each belief with the mean of the successor beliefs that lead to its node."""
        action_weights = np.zeros((len(nodes), self._tables.action_count))
        for rate, weight in BEHAVIORS:
            policy = self._create_policy(nodes, rate)
            action_weights += weight * policy * self._visit_nodes(links, policy)[:, None]
        inflows = self._place_roots(nodes, links) * sum(weight for _, weight in BEHAVIORS)
        self._push(nodes, links, nodes.beliefs, action_weights, inflows)
        return self._replace_beliefs(nodes, inflows)

    def follow_greedy_policy(self, nodes: MemoryNodes, links: MemoryLinks) -> MemoryNodes:
        """Replace the beliefs and weights with those of the greedy policy's visitation."""
        visitation, policy = nodes.vectors.copy(), self._create_policy(nodes, 0.0)
        start = self._place_roots(nodes, links)

        def apply_step(iterate: np.ndarray) -> None:
            visitation.data, iterate[:] = np.maximum(iterate, 0), start
            self._push(nodes, links, visitation, policy, iterate)

        return self._replace_beliefs(nodes, self._solve_visitation(apply_step, start))

    def compute_q(self, nodes: MemoryNodes, links: MemoryLinks) -> np.ndarray:
        """Return the one-step lookahead values [node, action] at the nodes' beliefs."""
        tables, rows = self._tables, links.sources * self._tables.action_count + links.actions
        futures = np.bincount(rows, links.probabilities * links.values).reshape(len(nodes), -1)
        rewards = nodes.beliefs @ tables.reward.reshape(tables.state_count, -1)
        return rewards + tables.discount * futures

    def evaluate(
        self, nodes: MemoryNodes, links: MemoryLinks, tolerance: float, work_limit: float
    ) -> tuple[MemoryNodes, float]:
        """Return the nodes with the greedy policy's values as vectors, and that policy's return."""
        self._load_vectors(nodes)
        alpha_set, is_greedy = self._runner.alpha_set, nodes.actions[links.sources] == links.actions
        link_counts = np.bincount(links.sources[is_greedy])
        alpha_set.alphas["link_start"] = link_counts.cumsum() - link_counts
        alpha_set.links[: link_counts.sum()] = links.targets[is_greedy]
        evaluate_alphas(self._runner, 0, tolerance, work_limit)
        vectors = nodes.vectors.copy()
        vectors.data = alpha_set.values
        root_values = (self._problem.roots * vectors[links.root_targets]).sum(axis=1)
        expected_return = float((self._problem.root_probabilities * root_values).sum())
        return replace(nodes, vectors=vectors), expected_return

    def _load_vectors(self, nodes: MemoryNodes) -> None:
        blocks = self._tables.state_blocks[nodes.first_states]
        sizes = {
            "alphas": len(nodes),
            "links": int(np.diff(self._outcome_indptr)[blocks].sum()),
            "alpha_entries": nodes.vectors.nnz,
        }
        alpha_set = self._runner.alpha_set = allocate_alpha_set(self._problem, sizes)
        alpha_set.reference[:], alpha_set.values[:] = self._reference, nodes.vectors.data
        alpha_set.alphas["block"], alpha_set.alphas["action"] = blocks, nodes.actions
        alpha_set.alphas["offset"] = nodes.vectors.indptr[:-1]
        alpha_set.counters["alphas"] = len(nodes)
        alpha_set.counters["alpha_entries"] = nodes.vectors.nnz

    def _link_beliefs(self, beliefs: sparse.csr_array, indptr: np.ndarray) -> np.ndarray:
        runner, entries = self._runner, np.zeros(indptr[-1], ENTRY_DTYPE)
        arrays = (*get_csr_arrays(beliefs), indptr.astype(np.int64), entries)
        link_successors(self._tables, runner.alpha_set, runner.workspace, *arrays)
        return entries

    def _push(
        self,
        nodes: MemoryNodes,
        links: MemoryLinks,
        beliefs: sparse.csr_array,
        action_weights: np.ndarray,
        inflows: np.ndarray,
    ) -> None:
        """Add the discounted successors of `beliefs` to `inflows`, which is laid out as vectors."""
        push_beliefs(
            self._tables,
            self._runner.workspace,
            *get_csr_arrays(beliefs),
            links.indptr,
            self._tables.discount * action_weights.ravel(),
            nodes.offsets[links.targets],
            inflows,
        )

    def _place_roots(self, nodes: MemoryNodes, links: MemoryLinks) -> np.ndarray:
        """Return the distribution of the first node and state, laid out as the vectors."""
        roots = self._problem.roots.tocoo()
        indices = nodes.offsets[links.root_targets[roots.row]] + roots.col
        probabilities = roots.data * self._problem.root_probabilities[roots.row]
        return np.bincount(indices, probabilities, nodes.vectors.nnz)

    def _replace_beliefs(self, nodes: MemoryNodes, visitation: np.ndarray) -> MemoryNodes:
        """An unvisited node keeps its belief."""
        vectors = nodes.vectors
        rows = sparse.csr_array((visitation, vectors.indices, vectors.indptr), vectors.shape)
        beliefs, weights = average_beliefs(
            rows + _UNVISITED_WEIGHT * nodes.beliefs, np.ones(len(nodes)), np.arange(len(nodes))
        )
        return replace(nodes, beliefs=beliefs, weights=weights)

    def _create_policy(self, nodes: MemoryNodes, rate: float) -> np.ndarray:
        """Return probabilities [node, action] with a share `rate` of random actions."""
        action_count = self._tables.action_count
        return (1 - rate) * (
            nodes.actions[:, None] == np.arange(action_count)
        ) + rate / action_count

    def _visit_nodes(self, links: MemoryLinks, policy: np.ndarray) -> np.ndarray:
        """Return the nodes' discounted visitation, assuming that their beliefs are exact."""
        probabilities = policy[links.sources, links.actions] * links.probabilities
        chain = sparse.csr_array(
            (probabilities, (links.targets, links.sources)), (len(policy),) * 2
        )
        chain.eliminate_zeros()
        start = np.bincount(links.root_targets, self._problem.root_probabilities, len(policy))

        def apply_steps(iterate: np.ndarray) -> None:
            for _ in range(8):
                iterate[:] = start + self._tables.discount * (chain @ iterate)

        return self._solve_visitation(apply_steps, start)

    def _solve_visitation(
        self, apply_operator: Callable[[np.ndarray], None], start: np.ndarray
    ) -> np.ndarray:
        visitation, tolerance = start, _VISITATION_TOLERANCE * start.max()
        iterates = iterate_to_fixed_point(apply_operator, start)
        for visitation, rise, fall in islice(iterates, _MAX_VISITATION_ITERATIONS):
            self._runner.add_work(3 * CALL_WORK + 20 * len(visitation))
            if rise + fall <= tolerance:
                break
        return np.maximum(visitation, 0)
