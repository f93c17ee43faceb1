"""The `expected` sampler: the loop in the limit of infinitely many samples, which has only bias."""

from dataclasses import replace
from time import perf_counter

import numpy as np
from scipy.special import entr, log_softmax

from fastac.agents.finite import FiniteAgent
from fastac.algorithms.base import check_checkpoint_shapes, is_snapshot_due
from fastac.algorithms.nac.checkpoint import EXPECTED_STATE_FIELDS
from fastac.algorithms.nac.finite import FiniteTrainer
from fastac.algorithms.nac.loop import create_divergence_error
from fastac.exact.critics import ExactCritic
from fastac.exact.policy_evaluation import PolicyEvaluation, compute_weighted_norm
from fastac.exact.policy_gradient import compute_advantages, compute_natural_gradient
from fastac.kernels.nac.loop import LOOP_STATE_DTYPE
from fastac.kernels.nac.softmax import compute_normalized_rate
from fastac.schema import Arrays
from fastac.settings.training import Settings

_ROWS_PER_CALL = 20_000  # of (s, z, a), with each iteration's fixed cost counted as 1000


class ExpectedTrainer(FiniteTrainer):
    """A `Trainer` that computes each iteration by linear algebra."""

    def __init__(
        self, agent: FiniteAgent, settings: Settings, fingerprints: dict[str, str] | None = None
    ) -> None:
        super().__init__(
            agent, replace(settings, eval_every=settings.eval_every or 1), fingerprints
        )
        self.settings = replace(self.settings, sampler="expected")
        self.nominal_row_count = 1000 + self.mdp.afterstate.size * settings.bootstrap
        self.estimated_seconds = self.resolved.iterations * 2e-6 * self.nominal_row_count
        self.memory_bytes += 500 * self.mdp.afterstate.size

    def start_run(self, seed: int, state: Arrays | None = None) -> ExpectedRun:  # type: ignore[override]
        return ExpectedRun(self, seed, state)

    def measure_seconds(self, time_limit: float) -> float:
        run, iteration_count = self.start_run(0), self.resolved.iterations
        run.advance(1)  # compiles
        start_time = perf_counter()
        run.advance(2)
        while run.iteration < iteration_count and perf_counter() < start_time + time_limit:
            run.advance()
        return (perf_counter() - start_time) * iteration_count / (run.iteration - 1)


class ExpectedRun:
    """A `Run` whose critic is its projected fixed point and whose gradient is the best fit."""

    def __init__(self, trainer: ExpectedTrainer, seed: int, state: Arrays | None) -> None:
        self.trainer, self.theta = trainer, trainer.get_initial_weights(seed)
        self.weights = np.zeros(trainer.agent.critic.feature_count)
        self.loop_state = np.zeros(1, LOOP_STATE_DTYPE).view(np.recarray)[0]
        if state is not None:
            check_checkpoint_shapes(self.get_checkpoint(), state)
            self.theta, self.weights = state["theta"].copy(), state["critic"].copy()
            for name, value in zip(EXPECTED_STATE_FIELDS, state["clock"], strict=True):
                self.loop_state[name] = value

    @property
    def iteration(self) -> int:
        return int(self.loop_state.iteration)

    def get_policy(self) -> np.ndarray:
        return self.trainer.compute_policy(self.theta)

    def advance(self, until: int | None = None) -> Arrays:
        """Stop at iteration `until` or earlier, if it is given."""
        trainer = self.trainer
        rows: dict[str, list[float | np.ndarray]] = {"sampled_return": []}
        remaining_count = (trainer.resolved.iterations if until is None else until) - self.iteration
        for _ in range(min(remaining_count, max(1, _ROWS_PER_CALL // trainer.nominal_row_count))):
            for name, value in self._run_iteration().items():
                rows.setdefault(name, []).append(value)
        return {name: np.array(curve) for name, curve in rows.items()}

    def get_checkpoint(self) -> Arrays:
        words = np.array([self.loop_state[name] for name in EXPECTED_STATE_FIELDS], float)
        return {"theta": self.theta.copy(), "critic": self.weights.copy(), "clock": words}

    def get_outcome(self) -> Arrays:
        offset = float(self.trainer.scaling.to_return(self.loop_state.reward_baseline))
        return self.trainer.compute_outcome(self.theta, self.weights.copy(), offset)

    def _run_iteration(self) -> dict[str, float | np.ndarray]:
        trainer, loop_state, settings = self.trainer, self.loop_state, self.trainer.settings
        mdp, params, actor = trainer.mdp, trainer.hyperparameters, trainer.agent.actor
        evaluation, reward_span = PolicyEvaluation(mdp, self.get_policy()), mdp.reward_span
        reward = (mdp.reward - mdp.min_reward) / reward_span
        if params.entropy_weight:
            reward += params.entropy_weight * entr(evaluation.pair_policy).sum(
                axis=1, keepdims=True
            )
        if params.is_practical:
            mean_reward = (evaluation.weights * reward).sum()
            is_first = self.iteration == 0
            loop_state.reward_baseline = (
                mean_reward if is_first else loop_state.next_reward_baseline
            )
            loop_state.next_reward_baseline = mean_reward
            reward -= loop_state.reward_baseline

        critic = ExactCritic(evaluation, trainer.agent.critic, settings.bootstrap)
        self.weights = critic.solve_fixed_point_weights(
            evaluation.compute_action_values(reward), trainer.resolved.radius
        )
        critic_values = critic.regression.predict(self.weights)
        action_values = evaluation.average_over_belief(critic.expand_to_pairs(critic_values))
        if params.entropy_weight:
            action_values -= params.entropy_weight * log_softmax(
                actor.compute_values(self.theta), axis=1
            )
        gradient = compute_natural_gradient(
            evaluation, actor, action_values, trainer.resolved.radius
        )

        step_size = params.policy_rate
        if params.is_practical:
            logit_change = compute_advantages(actor.compute_values(gradient), evaluation.policy)
            squared_fisher_norm = compute_weighted_norm(evaluation.agent_weights, logit_change) ** 2
            step_size = compute_normalized_rate(
                step_size, loop_state, squared_fisher_norm, float(abs(gradient).max())
            )
        with np.errstate(over="ignore", invalid="ignore"):
            self.theta = self.theta + step_size * gradient
            if not np.isfinite(abs(self.theta).sum()):
                raise create_divergence_error(self.iteration, policy_rate=params.policy_rate)
        exact_return = (evaluation.weights * mdp.reward).sum() / (1 - mdp.discount)
        row = {
            "sampled_return": exact_return,
            "td_error": reward_span * critic.compute_td_error(critic_values, reward),
            "gradient_norm": reward_span * np.linalg.norm(gradient),
        }
        if self.iteration % trainer.eval_every == 0:
            row["expected_return"] = exact_return
        if is_snapshot_due(settings, self.iteration):
            row["policy_snapshots"] = evaluation.policy
        loop_state.iteration += 1
        return row
