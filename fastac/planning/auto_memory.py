"""`--memory auto`: a small memory that retains what the solver's policy needs to know.

The solver's alpha vectors are ranked by the return that each adds to those before it. Prefixes of
that ranking become controllers, which policy iteration improves. The memory is the controller with
the best exact return, less a penalty for its size. Its actions are discarded.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastac.exact.baselines import uniform_return
from fastac.exact.visitation import MAX_CHAIN_ENTRIES
from fastac.memory.table import MemoryTable
from fastac.models.finite import Model
from fastac.planning.alpha_vectors import prune_alphas
from fastac.planning.anytime import AnytimeRun
from fastac.planning.block_model import PlanningProblem
from fastac.planning.memory_graph import MemoryGraph, MemoryLinks, MemoryNodes, average_beliefs
from fastac.planning.point_based import PointBasedSolver
from fastac.planning.runner import KernelRunner
from fastac.utils.csr import expand_rows

# Work is in nanoseconds as estimated from operation counts.
_BASE_WORK, _WORK_PER_ENTRY = 1e9, 4e3  # of the solver, for each entry of the model's matrices
_EXPLORATION_RATE, _MIN_EXPLORATION_WORK = 0.3, 1e8
_POLICY_ITERATION_WORK = 5e8  # for one size of memory
_MAX_CANDIDATES = 3000
_MAX_AGENT_STATES = 1024  # beyond one for each block
# These are shares of what the solver gains over the uniform policy and the best constant action.
_MIN_SAVINGS = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6)  # of a vector, for each size
_PENALTY_PER_STATE = 1e-4
_PENALTY_PER_TRANSITION = 2e-9  # of the chain that training solves, at a discount of 0.95
_NEGLIGIBLE_LOSS, _WARNING_LOSS = 1e-3, 0.5
_MAX_TRANSITIONS = 3e7
_NAMED_STATE_COUNT = 3


class _Controller(NamedTuple):
    nodes: MemoryNodes
    links: MemoryLinks
    expected_return: float


def build_auto_memory(model: Model, poll: Callable[[], None] = lambda: None) -> MemoryTable:
    """Derive a deterministic memory from the solver's policy. No clock affects the result.

    `poll` is called many times a second, and can abandon the work by raising an exception.
    """
    solver = _solve_with_exploration(model, poll)
    runner, problem = solver.runner, solver.runner.problem
    trivial_return = max(solver.initial_lower, uniform_return(model) / problem.reward_scale)
    margin = solver.get_rounding_margin() / problem.reward_scale
    gain = max(solver.lower - trivial_return, 0.01 * solver.gap, 1e4 * margin, 1e-12)
    candidates, graph = _list_candidates(runner), MemoryGraph(runner)
    for _ in range(2):
        poll()
        candidates = graph.update_beliefs(candidates, graph.link(candidates))
    slowdown = min(20 * (1 - model.discount), 1) ** -0.3  # of that solve, at higher discounts
    best, best_cost = None, math.inf
    ranking = _Ranking(problem, candidates, gain)
    sizes, min_size = ranking.list_sizes(), len(problem.block_indptr) - 1
    while sizes:
        nodes = ranking.select_nodes(sizes.pop(0))
        for _ in range(2):
            poll()
            links = graph.link(nodes)
            nodes = graph.update_beliefs(nodes, links)
        transition_count = _estimate_transitions(problem, _tabulate(problem, nodes, links), links)
        penalty = (
            _PENALTY_PER_STATE * len(nodes) + _PENALTY_PER_TRANSITION * slowdown * transition_count
        )
        if best is not None and (penalty >= best_cost or transition_count > _MAX_TRANSITIONS):
            break
        if transition_count > MAX_CHAIN_ENTRIES and len(nodes) > min_size:  # training refuses it
            sizes = [(min_size + len(nodes)) // 2]
            continue
        controller = _improve_controller(runner, graph, nodes, solver.lower, gain)
        cost = max(solver.lower - controller.expected_return, 0) / gain + penalty
        if best is None or cost < best_cost:
            best, best_cost = controller, cost
    assert best is not None
    if solver.lower - best.expected_return > _WARNING_LOSS * gain and gain > 0.01 * solver.gap:
        logging.getLogger("fastac").warning(
            "The automatic memory may be too small for %s: the best policy found with it returns "
            "%.4g, and the solver's %.4g. `fastac solve -o` exports the solver's policy.",
            model.name,
            best.expected_return * problem.reward_scale,
            solver.lower * problem.reward_scale,
        )
    return _tabulate(problem, best.nodes, best.links)


def _solve_with_exploration(model: Model, poll: Callable[[], None]) -> PointBasedSolver:
    """Solve the model, and then improve the policy at the beliefs that random actions lead to."""
    entry_count = model.transition.nnz + model.observation.nnz
    max_work = _BASE_WORK + _WORK_PER_ENTRY * entry_count

    def is_interrupted() -> bool:
        poll()  # a result from less work would depend on the clock
        return False

    run = AnytimeRun(model, max_work=max_work, is_interrupted=is_interrupted)
    run.solve()
    solver, runner = run.solver, run.solver.runner
    runner.search["max_work"] = runner.work + max(runner.work / 2, _MIN_EXPLORATION_WORK)
    while not (solver.is_exhausted or runner.is_full):
        for _ in solver.run_round(run.get_precision(), _EXPLORATION_RATE):
            pass
    runner.search["max_work"] = math.inf
    prune_alphas(runner)
    return solver


def _list_candidates(runner: KernelRunner) -> MemoryNodes:
    """Return the vectors of the most visited beliefs, and the default vector of each block."""
    graph, alpha_set, nodes, problem = runner.graph, runner.alpha_set, runner.nodes, runner.problem
    indptr = np.append(nodes["start"], nodes["end"][-1])
    parts = graph.belief_probabilities[: indptr[-1]], graph.belief_states[: indptr[-1]], indptr
    visit_counts = np.bincount(nodes["alpha"], nodes["visit_count"])
    ranks = np.argsort(-visit_counts, kind="stable").argsort()
    rows = np.flatnonzero((nodes["visit_count"] > 0) & (ranks[nodes["alpha"]] < _MAX_CANDIDATES))
    alphas = np.append(nodes["alpha"][rows], alpha_set.blocks["default_alpha"])
    alphas, groups = np.unique(alphas, return_inverse=True)
    visited_beliefs = sparse.csr_array(parts, (len(nodes), runner.tables.state_count))[rows]
    beliefs, weights = average_beliefs(
        sparse.vstack([visited_beliefs, problem.uniform_beliefs], format="csr"),
        np.append(nodes["visit_count"][rows], np.full(len(alpha_set.blocks), 1e-9)),
        groups,
    )
    records = alpha_set.alphas[alphas]
    vectors = problem.uniform_beliefs[records["block"]]
    offsets = (records["offset"] - vectors.indptr[:-1]).repeat(np.diff(vectors.indptr))
    vectors.data = alpha_set.values[offsets + np.arange(vectors.nnz)]
    return MemoryNodes(records["action"], vectors, beliefs, weights)


class _Ranking:
    """The candidates, in the order of the return that each adds. One of each block comes first."""

    def __init__(self, problem: PlanningProblem, candidates: MemoryNodes, gain: float) -> None:
        self._candidates, self._gain = candidates, gain
        self._block_count = len(problem.block_indptr) - 1
        self._savings = np.full(len(candidates), math.inf)
        self._value_tables: list[tuple[np.ndarray, np.ndarray]] = []
        blocks = problem.tables.state_blocks[candidates.first_states]
        for members in np.split(blocks.argsort(kind="stable"), np.bincount(blocks).cumsum()[:-1]):
            if len(members) > 1:
                states = slice(*problem.block_indptr[blocks[members[0]] :][:2])
                vectors = candidates.vectors[members][:, states].toarray()
                values = candidates.beliefs[members][:, states] @ vectors.T
                values *= candidates.weights[members, None]
                self._savings[members] = rank_vectors(values, _MIN_SAVINGS[-1] * gain)
                self._value_tables.append((members, values))

    def list_sizes(self) -> list[int]:
        """Return the numbers of nodes to try, in ascending order."""
        counts = [(self._savings > share * self._gain).sum() for share in _MIN_SAVINGS]
        return np.unique(np.minimum(counts, self._block_count + _MAX_AGENT_STATES)).tolist()

    def select_nodes(self, count: int) -> MemoryNodes:
        """Return the first `count` candidates. Each other one merges into the best of them."""
        candidates = self._candidates
        kept = np.sort(np.argsort(-self._savings, kind="stable")[:count])
        owners = np.arange(len(candidates))
        for members, values in self._value_tables:
            is_kept = np.isin(members, kept)
            best_members = members[is_kept][values[:, is_kept].argmax(axis=1)]
            owners[members] = np.where(is_kept, members, best_members)
        groups = kept.searchsorted(owners)
        beliefs, weights = average_beliefs(candidates.beliefs, candidates.weights, groups)
        return MemoryNodes(candidates.actions[kept], candidates.vectors[kept], beliefs, weights)


def rank_vectors(values: np.ndarray, min_saving: float) -> np.ndarray:
    """Greedily choose columns of `values` [belief, vector] to maximize the sum of the row maxima.

    Returns:
        What each column added to that sum: infinity for the first, and 0 for the columns that were
        not chosen because they would add at most `min_saving`.
    """
    savings, choice = np.zeros(values.shape[1]), values.sum(axis=0).argmax()
    savings[choice], row_maxima = math.inf, values[:, choice].copy()
    gains = np.maximum(values - row_maxima[:, None], 0).sum(axis=0)
    for _ in range(min(_MAX_AGENT_STATES, len(savings) - 1)):
        choice = gains.argmax()
        if gains[choice] <= min_saving:
            break
        savings[choice] = gains[choice]
        rows = np.flatnonzero(values[:, choice] > row_maxima)
        old, new = row_maxima[rows, None], values[rows, choice, None]
        gains -= (np.clip(values[rows], old, new) - old).sum(axis=0)
        row_maxima[rows], gains[choice] = new[:, 0], 0
    return savings


def _improve_controller(
    runner: KernelRunner, graph: MemoryGraph, nodes: MemoryNodes, target: float, gain: float
) -> _Controller:
    """Link the nodes, and improve the controller by conservative policy iteration.

    The solver's vectors overrate a small controller, which can for example loop forever between
    nodes whose vectors are nearly equal. Its own values reveal that. Changing every node at once
    diverges, so only those with the highest advantages change, and only if the return improves.
    """
    tolerance, end_work = _NEGLIGIBLE_LOSS * gain / 10, runner.work + _POLICY_ITERATION_WORK

    def evaluate(nodes: MemoryNodes, links: MemoryLinks) -> _Controller:
        nodes, expected_return = graph.evaluate(nodes, links, tolerance, _POLICY_ITERATION_WORK)
        return _Controller(nodes, links, expected_return)

    def is_finished() -> bool:
        return best.expected_return >= target - _NEGLIGIBLE_LOSS * gain or runner.work >= end_work

    best, batch_size = evaluate(nodes, graph.link(nodes)), max(len(nodes) // 16, 1)
    is_rejected = np.zeros(len(nodes), bool)
    while not is_finished():
        visited = graph.follow_greedy_policy(best.nodes, best.links)
        proposal = graph.link(visited)
        q = graph.compute_q(visited, proposal)
        advantages = visited.weights * (
            q.max(axis=1) - (visited.beliefs * visited.vectors).sum(axis=1)
        )
        queue = np.argsort(-advantages, kind="stable")
        queue = queue[(advantages[queue] > tolerance / 10) & ~is_rejected[queue]]
        while len(queue) and not is_finished():
            is_changed = np.isin(np.arange(len(nodes)), queue[:batch_size])
            actions = np.where(is_changed, q.argmax(axis=1), best.nodes.actions)
            is_relinked = is_changed[proposal.sources] & (proposal.probabilities > 0)
            is_relinked &= proposal.actions == actions[proposal.sources]
            targets = np.where(is_relinked, proposal.targets, best.links.targets)
            trial = evaluate(
                replace(best.nodes, actions=actions), replace(best.links, targets=targets)
            )
            if trial.expected_return > best.expected_return:
                best, batch_size = trial, 2 * int(is_changed.sum())
                break
            if batch_size == 1:
                is_rejected[queue[0]], queue = True, queue[1:]
            batch_size = max(int(is_changed.sum()) // 2, 1)
        if not len(queue):
            break
    return best


def _estimate_transitions(
    problem: PlanningProblem, memory: MemoryTable, links: MemoryLinks
) -> float:
    """Estimate the entries of the Markov chain of the model with this memory, or of its factors."""
    tables = problem.tables
    block_rows = tables.outcome_indptr.searchsorted(links.outcomes, side="right") - 1
    carries, first_entries = np.unique(
        memory.carries[links.sources, links.actions], return_index=True
    )
    rows = block_rows[first_entries]
    arrival_counts = np.diff(tables.arrival_indptr)[rows]
    successor_counts = problem.successor_sizes.ravel()[rows]
    carry_targets = np.unique(memory.updates[:, 0] * len(memory.carries) + memory.updates[:, 2])
    target_counts = np.bincount(carry_targets // len(memory.carries))[carries]
    pair_counts = np.minimum(successor_counts, arrival_counts * target_counts)
    branching = len(tables.transition_states) / tables.state_count
    return float(np.maximum(pair_counts * branching, successor_counts).sum())


def _tabulate(problem: PlanningProblem, nodes: MemoryNodes, links: MemoryLinks) -> MemoryTable:
    """Return the links as a memory, in which equal updates share a carry."""
    model, node_count = problem.model, len(nodes)
    root_row = node_count * model.actions
    rows = links.sources * model.actions + links.actions
    rows = np.append(rows, np.full(len(links.root_targets), root_row))
    observations = problem.tables.outcomes["observation"][links.outcomes]
    observations = np.append(observations, problem.root_observations)
    updates = np.stack([observations, np.append(links.targets, links.root_targets)], axis=1)
    indptr = rows.searchsorted(np.arange(root_row + 2))
    first_equal_rows: dict[bytes, int] = {}
    equal_rows = [
        first_equal_rows.setdefault(update.tobytes(), row)
        for row, update in enumerate(np.split(updates, indptr[1:-1]))
    ]
    kept_rows, carries = np.unique(equal_rows, return_inverse=True)
    entry_carries, entries = expand_rows(indptr, kept_rows)
    names = _name_nodes(problem, nodes.beliefs)

    return MemoryTable(
        carries[:-1].reshape(node_count, -1),
        int(carries[-1]),
        np.column_stack([entry_carries, updates[entries]]),
        np.ones(len(entries)),
        np.arange(node_count)[:, None],
        lambda: names,
    )


def _name_nodes(problem: PlanningProblem, beliefs: sparse.csr_array) -> np.ndarray:
    """Return labels with the most probable states: "auto3 tiger-left=0.85 tiger-right=0.15"."""
    state_names, names = [*problem.model.state_names, "(start)"], []
    for node, (start, end) in enumerate(pairwise(beliefs.indptr)):
        states = problem.original_states[beliefs.indices[start:end]]
        probabilities = beliefs.data[start:end]
        order = np.lexsort((states, -probabilities.round(9)))[:_NAMED_STATE_COUNT]
        words = [f"{state_names[states[k]]}={probabilities[k]:.3g}" for k in order]
        names.append(" ".join([f"auto{node}", *words]))
    return np.array(names, object)
