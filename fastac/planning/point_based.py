"""The solver's main loop: rounds of trials, each followed by global updates of both bounds."""

import math
from collections.abc import Iterator

import numpy as np

from fastac.kernels.planning import search as operations
from fastac.planning import alpha_vectors, upper_bound
from fastac.planning.runner import CALL_WORK, PAUSE_WORK, KernelRunner

_INITIAL_TOLERANCE = 1e-6  # relative to the largest reward
_MIN_ROUND_WORK = 0.3e6
_ROUND_GROWTH = 0.25  # a round's trials get at least this share of all earlier work,
_TRIALS_PER_UPDATE = 1.5  # and this multiple of the work of the last global updates
_TRUNCATION = (
    0.003  # times (1 - discount) times the relative gap: smaller probabilities are dropped
)
_STALE_TRIAL_SHARE = 0.2  # nodes last visited in this earliest share of trials are not refined
_PRUNING_GROWTH = 1.5  # of the alpha vectors' size, between two prunings
_SWEEP_SHARE = 0.3  # of the trials' work, for solving one Bellman equation
_MAX_EVALUATION_PERIOD = 20  # work between two policy evaluations, relative to their own


class PointBasedSolver:
    """Bounds on the optimal return that tighten with each round, and are valid at any time.

    The constructor computes the initial bounds: the best constant action, and the fast informed
    bound. Attributes are in the scaled rewards of `runner.problem`.

    Args:
        runner: The arrays, with the limits on work and backups in `runner.search`.
    """

    def __init__(self, runner: KernelRunner) -> None:
        self.runner, tables = runner, runner.tables
        work_limit = min(runner.search["max_work"] / 3, 1e8 + 2e4 * runner.problem.entry_count)
        constant_q = alpha_vectors.evaluate_constant_actions(runner, _INITIAL_TOLERANCE, work_limit)
        upper_bound.compute_informed_bound(runner, constant_q, _INITIAL_TOLERANCE, work_limit)
        runner.alpha_set.reference[:] = runner.graph.corner_values
        alpha_vectors.index_alphas(runner, np.arange(runner.graph.counters["alphas"]))
        runner.apply(operations.SELECT_ALPHA, np.arange(len(runner.nodes)))
        self.initial_lower = self.lower
        self._initial_gap, self._initial_work = self.gap, runner.work
        self._pruned_entry_count = constant_q.size
        self._update_work = self._next_evaluation_work = 0.0
        self._evaluation_period = 4.0
        self._reward_magnitude = float(abs(tables.reward).max())
        # What accelerated sweeps typically need to solve a Bellman equation.
        self._sweep_count = min(2 / math.sqrt(1 - tables.discount), 300)

    @property
    def roots(self) -> np.ndarray:
        graph = self.runner.graph
        return graph.nodes[graph.corner_count :][: len(graph.root_probabilities)]

    @property
    def lower(self) -> float:
        return float((self.runner.graph.root_probabilities * self.roots["lower"]).sum())

    @property
    def upper(self) -> float:
        return float((self.runner.graph.root_probabilities * self.roots["upper"]).sum())

    @property
    def gap(self) -> float:
        return max(self.upper - self.lower, 0.0)

    @property
    def backup_count(self) -> int:
        return int(self.runner.graph.counters["backups"])

    @property
    def is_exhausted(self) -> bool:
        """Whether the limit on backups or on work has been reached."""
        search, work = self.runner.search, self.runner.work
        return bool(self.backup_count >= search["max_backups"] or work >= search["max_work"])

    def get_bounds(self) -> tuple[float, float]:
        """Return the lower and upper bound in reward units, widened to cover rounding errors."""
        scale, margin = self.runner.problem.reward_scale, self.get_rounding_margin()
        return self.lower * scale - margin, (self.lower + self.gap) * scale + margin

    def get_rounding_margin(self) -> float:
        """Return an allowance, in reward units, for rounding errors over the whole horizon."""
        magnitude = max(abs(self.lower), abs(self.upper), self._reward_magnitude)
        problem = self.runner.problem
        return 4e-15 * magnitude / (1 - problem.tables.discount) * problem.reward_scale

    def run_round(self, precision: float, exploration: float = 0.0) -> Iterator[None]:
        """Run trials and then the global updates, yielding whenever the bounds may have changed.

        Args:
            precision: The gap in reward units at which the round ends.
            exploration: If positive, trials improve the bounds at the beliefs that the best policy
                reaches when it takes a random action with this probability.
        """
        runner, search = self.runner, self.runner.search
        search["precision"] = precision / runner.problem.reward_scale
        search["exploration"] = exploration

        def is_finished() -> bool:
            return runner.should_stop() or (self.gap <= search["precision"] and not exploration)

        start_work = runner.work
        yield from self._run_trials()
        sweep_work, start_work = _SWEEP_SHARE * (runner.work - start_work), runner.work
        if is_finished():
            return
        self._refine_nodes()
        yield
        if is_finished():
            return
        upper_bound.propagate_upper_bound(
            runner, 0.01 * self.gap, sweep_work + 20 * CALL_WORK, self._sweep_count
        )
        self._update_work = runner.work - start_work
        yield
        if runner.work >= self._next_evaluation_work and not (runner.is_full or is_finished()):
            self._improve_controller(sweep_work)
            yield

    def _run_trials(self) -> Iterator[None]:
        runner, search = self.runner, self.runner.search
        # Truncating a belief loses a negligible share of the gap. Powers of ten keep beliefs equal.
        relative_gap = max(self.gap / max(self._initial_gap, 1e-300), 1e-12)
        truncation = _TRUNCATION * (1 - runner.tables.discount) * relative_gap
        search["truncation"] = 10.0 ** math.floor(math.log10(truncation))
        length = max(
            _MIN_ROUND_WORK,
            _TRIALS_PER_UPDATE * self._update_work,
            _ROUND_GROWTH * (runner.work - self._initial_work),
        )
        search["round_work"] = min(runner.work + length, search["max_work"])
        while True:
            search["pause_work"] = runner.work + PAUSE_WORK
            runner.apply(operations.RUN_TRIALS, np.zeros(0))
            yield
            if runner.work < search["pause_work"] or runner.should_stop():
                return

    def _refine_nodes(self) -> None:
        """Prune the alpha vectors, and back up the recently visited nodes from the newest on."""
        runner, search, counters = self.runner, self.runner.search, self.runner.graph.counters
        if counters["alpha_entries"] > _PRUNING_GROWTH * self._pruned_entry_count or runner.is_full:
            alpha_vectors.prune_alphas(runner)
            self._pruned_entry_count = int(counters["alpha_entries"])
        first_trial = _STALE_TRIAL_SHARE * search["trial_count"]
        nodes = np.flatnonzero(runner.nodes["last_trial"] > first_trial)[::-1]
        nodes = nodes[: int(min(len(nodes), search["max_backups"] - self.backup_count))]
        runner.apply_in_batches(operations.REFINE_NODE, nodes, is_parallel=True)
        runner.apply_in_batches(operations.BACK_UP_NODE, nodes, is_parallel=False)

    def _improve_controller(self, sweep_work: float) -> None:
        """Take a step of policy iteration, and postpone the next one if it gained little."""
        runner = self.runner
        start_work, start_lower, gap = runner.work, self.lower, self.gap
        alpha_vectors.improve_controller(
            runner, 0.003 * gap, sweep_work + 100 * CALL_WORK, 3 * self._sweep_count
        )
        self._pruned_entry_count = int(runner.graph.counters["alpha_entries"])
        if self.lower - start_lower > 0.01 * gap:
            self._evaluation_period = 1.0
        else:
            self._evaluation_period = min(2 * self._evaluation_period, _MAX_EVALUATION_PERIOD)
        duration = runner.work - start_work
        self._next_evaluation_work = runner.work + self._evaluation_period * duration
