"""Natural actor-critic on a finite model, whose pairs (s, z) can be enumerated."""

from dataclasses import replace
from functools import cached_property
from time import perf_counter

import numpy as np

from fastac.agents.finite import FiniteAgent
from fastac.algorithms.base import build_schema, find_next_stop, is_snapshot_due
from fastac.algorithms.nac import presets
from fastac.algorithms.nac.checkpoint import collect_finite_sampler_state
from fastac.algorithms.nac.cost_model import (
    CostEstimate,
    count_row_entries,
    estimate_costs,
    estimate_memory_bytes,
)
from fastac.algorithms.nac.finite_sampler import (
    build_critic_input_map,
    build_strata,
    count_outcomes,
    create_sampler,
)
from fastac.algorithms.nac.loop import RewardScaling, TrainingLoop, create_learner
from fastac.errors import NumericalError
from fastac.exact.visitation import (
    NOT_CONVERGED_MESSAGE,
    compute_return,
    create_visitation_solver,
    run_visitation_solver,
)
from fastac.kernels.finite.sampler import EXACT, CriticInputMap, FiniteSampler
from fastac.kernels.nac.features import FeatureRows, OneHotRows, create_feature_rows
from fastac.kernels.nac.loop import Hyperparameters
from fastac.kernels.nac.softmax import create_score
from fastac.schema import CURVES, Arrays, Quantity, Schema
from fastac.settings.training import Settings
from fastac.utils.arrays import softmax
from fastac.utils.sources import is_custom_reference

_CONTROLLER_INITIAL_STD = 1.0  # a random θ breaks the symmetry between a controller's nodes
_POLICY_AXES = ("agent_state", "action")
POLICY_QUANTITIES = {
    "expected_return": Quantity(("eval_iteration",), "reward", "The policy's exact return"),
    "policy": Quantity(_POLICY_AXES, "probability", "The final policy"),
    "policy_weights": Quantity(("policy_feature",), "1", "The final policy's weights, theta"),
}
_QUANTITIES = {
    **CURVES,
    **POLICY_QUANTITIES,
    "critic_weights": Quantity(
        ("critic_feature",),
        "scaled reward",
        "The last averaged critic: Q = critic_scale * features @ critic_weights + critic_offset",
    ),
    "critic_offset": Quantity((), "reward", "See critic_weights"),
}
POLICY_SNAPSHOTS = {
    "policy_snapshots": Quantity(
        ("snapshot_iteration", *_POLICY_AXES), "probability", "The policy as it was"
    )
}
_NODE_TRANSITIONS = Quantity(
    ("agent_state", "model_action", "node"),
    "probability",
    "The controller's next node, given the agent state and the action",
)


class FiniteTrainer:
    """A `Trainer` for a `FiniteAgent`. With stored settings, it repeats a run bit for bit."""

    def __init__(
        self, agent: FiniteAgent, settings: Settings, fingerprints: dict[str, str] | None = None
    ) -> None:
        self.agent, self.fingerprints = agent, fingerprints or {}
        mdp = self.mdp = agent.mdp
        count_outcomes(mdp, settings.rewards == "sampled")
        self.extendable = presets.is_extendable(settings)
        default_steps = presets.compute_default_steps(mdp.afterstate.size, mdp.discount)
        # Compared critics get equal rates, though custom features may be disjoint for only one.
        is_builtin = not is_custom_reference(settings.critic_features)
        is_disjoint = is_builtin and agent.critic.is_disjoint, agent.actor.is_disjoint
        resolved = self.resolved = presets.resolve_preset(
            settings,
            mdp.discount,
            agent.critic.active_feature_count,
            default_steps,
            is_disjoint=is_disjoint,
        )
        needs_exact = settings.sampler == "auto" and (settings.visitation_exponent or 1) < 1
        sampler = "exact" if needs_exact else settings.sampler
        self.costs = estimate_costs(
            agent, sampler, resolved.td_steps, resolved.npg_steps, settings.bootstrap
        )
        exponent = presets.resolve_visitation_exponent(
            settings, mdp.discount, sampler if sampler == "expected" else self.costs.sampler
        )
        self.eval_every = settings.eval_every or self.costs.eval_every
        self.settings = replace(
            resolved.apply_to(settings),
            sampler=self.costs.sampler,
            eval_every=self.eval_every,
            visitation_exponent=exponent,
        )
        self.scaling = RewardScaling(mdp.min_reward, mdp.reward_span, mdp.discount)
        self.hyperparameters = presets.build_hyperparameters(
            settings, resolved, mdp.discount, mdp.reward_span
        )
        self.memory_bytes = estimate_memory_bytes(agent)
        iteration_seconds = (
            self.costs.iteration_seconds + self.costs.evaluation_seconds / self.eval_every
        )
        self.estimated_seconds = resolved.iterations * iteration_seconds

    @cached_property
    def schema(self) -> Schema:
        mdp, agent = self.mdp, self.agent
        axes = {
            "agent_state": mdp.memory.names,
            "action": np.array(mdp.action_names, object),
            "policy_feature": np.arange(agent.actor.feature_count),
            "critic_feature": np.arange(agent.critic.feature_count),
        }
        quantities = dict(_QUANTITIES)
        if mdp.memory.node_count > 1:
            axes["model_action"] = np.array(mdp.model.action_names, object)
            axes["node"] = np.arange(mdp.memory.node_count)
            quantities["node_transitions"] = _NODE_TRANSITIONS
        return build_schema(
            self.settings,
            axes=axes,
            quantities=quantities,
            snapshots=POLICY_SNAPSHOTS,
            constants=agent.constants,
            attributes={
                "returns": "exact",
                "critic_scale": mdp.reward_span,
                "reachable_pairs": mdp.pair_count,
            },
        )

    def start_run(self, seed: int, state: Arrays | None = None) -> FiniteRun:
        return FiniteRun(self, seed, state)

    def measure_seconds(self, time_limit: float) -> float:
        """Estimate a run's duration from a trial of about `time_limit` seconds."""
        costs, iteration_count = self.costs, self.resolved.iterations
        # Evaluations that are too rare for the trial to sample are timed separately.
        includes_evaluations = self.eval_every * costs.iteration_seconds < time_limit / 20
        theta, eval_every = (
            self.get_initial_weights(0),
            self.eval_every if includes_evaluations else 0,
        )
        loop, sampler = self.create_loop(0, theta, self.hyperparameters, costs, eval_every)

        def advance(until: int) -> None:
            loop.advance(until)
            sampler.state["evaluation_count"] = 0
            if sampler.has_failed():
                raise NumericalError(NOT_CONVERGED_MESSAGE)

        iteration_seconds = loop.measure_iteration_seconds(advance, iteration_count, time_limit)
        start_time = perf_counter()
        self.compute_outcome(theta, *loop.get_critic_weights())
        solve_seconds, solve_count = perf_counter() - start_time, 1
        if not includes_evaluations and costs.method != EXACT:
            solve_count += -(-iteration_count // self.eval_every)
        return iteration_count * iteration_seconds + solve_count * solve_seconds

    def get_initial_weights(self, seed: int) -> np.ndarray:
        """Return a new array with the policy's weights before the first iteration."""
        initial, count = self.agent.get_initial_weights(seed), self.agent.actor.feature_count
        if initial is not None:
            return initial
        if self.mdp.memory.node_count > 1:
            return np.random.default_rng(seed).normal(0, _CONTROLLER_INITIAL_STD, count)
        return np.zeros(count)

    def compute_outcome(self, theta: np.ndarray, critic: np.ndarray, offset: float) -> Arrays:
        """Return the outcome of a run that ends with these weights."""
        mdp, policy = self.mdp, self.compute_policy(theta)
        visitation = run_visitation_solver(create_visitation_solver(mdp), policy).visitation
        outcome = {
            "expected_return": np.array([compute_return(mdp, policy, visitation)]),
            "policy": policy,
            "policy_weights": theta.copy(),
            "critic_weights": critic,
            "critic_offset": np.array(offset),
        }
        if self.settings.snapshot_every:
            outcome["policy_snapshots"] = policy[None]
        if mdp.memory.node_count > 1:
            logits = self.agent.actor.compute_values(theta).reshape(
                len(policy), -1, mdp.memory.node_count
            )
            outcome["node_transitions"] = softmax(logits)
        return outcome

    def compute_policy(self, theta: np.ndarray) -> np.ndarray:
        """Return π[agent state, action]."""
        return self.agent.actor.compute_policy(theta)

    def create_loop(
        self,
        seed: int,
        theta: np.ndarray,
        params: Hyperparameters,
        costs: CostEstimate,
        eval_every: int,
    ) -> tuple[TrainingLoop, FiniteSampler]:
        """Allocate a run that updates `theta` in place, and evaluates it unless `eval_every` is 0.

        Without NPG steps the policy is fixed, and `theta` holds its logits whatever its features.
        """
        mdp, agent, is_policy_fixed = self.mdp, self.agent, params.npg_steps == 0
        critic_rows, policy_rows = self._td_rows if is_policy_fixed else self._training_rows
        sample_count = params.td_steps + params.npg_steps
        batch_size = min(sample_count, costs.batch_size)
        exponent = 1.0 if is_policy_fixed else self.settings.visitation_exponent or 1.0
        sampler = create_sampler(
            mdp,
            self._critic_input_map,
            seed,
            method=costs.method,
            batch_size=batch_size,
            bootstrap=self.settings.bootstrap,
            entropy_weight=params.entropy_weight,
            sampled_rewards=self.settings.rewards == "sampled",
            eval_every=eval_every,
            strata=build_strata(agent, exponent) if exponent < 1 else None,
        )
        learner = create_learner(
            critic_rows,
            create_score(policy_rows, theta, mdp.agent_state_count, mdp.action_count),
            params,
            weight_count=agent.critic.feature_count,
            input_count=agent.critic.view.input_count,
            radius=self.resolved.radius,
            batch_size=batch_size,
            row_entries=(count_row_entries(agent.critic), count_row_entries(agent.actor)),
        )
        evaluation_seconds = costs.evaluation_seconds / eval_every if eval_every else 0.0
        sample_seconds = (costs.iteration_seconds + evaluation_seconds) / sample_count
        arrays = collect_finite_sampler_state(sampler, uses_pool=costs.sampler == "rollout")
        return TrainingLoop(sampler, arrays, learner, params, self.scaling, sample_seconds), sampler

    @cached_property
    def _critic_input_map(self) -> CriticInputMap:
        return build_critic_input_map(self.agent.critic.view)

    @cached_property
    def _training_rows(self) -> tuple[FeatureRows, FeatureRows]:
        """The feature rows of the critic and of the policy."""
        critic, actor = self.agent.critic, self.agent.actor
        return create_feature_rows(critic.table), create_feature_rows(actor.table)

    @cached_property
    def _td_rows(self) -> tuple[FeatureRows, FeatureRows]:
        """The same for a fixed policy. Such a run is never resumed, so it may round differently."""
        return create_feature_rows(self.agent.critic.table, preserves_rounding=False), OneHotRows()


class FiniteRun:
    """A `Run` of the compiled loop with a `FiniteSampler`."""

    def __init__(self, trainer: FiniteTrainer, seed: int, state: Arrays | None) -> None:
        self.trainer, self.theta = trainer, trainer.get_initial_weights(seed)
        self.loop, self.sampler = trainer.create_loop(
            seed, self.theta, trainer.hyperparameters, trainer.costs, trainer.eval_every
        )
        if state is not None:
            self.loop.restore(state)

    @property
    def iteration(self) -> int:
        return self.loop.iteration

    def get_policy(self) -> np.ndarray:
        """Return the current π[agent state, action]."""
        return self.trainer.compute_policy(self.theta)

    def advance(self, until: int | None = None) -> Arrays:
        """Stop at iteration `until` or earlier, if it is given."""
        trainer, sampler_state, iteration = self.trainer, self.sampler.state, self.iteration
        until = trainer.resolved.iterations if until is None else until
        snapshot = {}
        is_starting = sampler_state["started_iterations"] == iteration < until
        if is_starting and is_snapshot_due(trainer.settings, iteration):
            snapshot["policy_snapshots"] = self.get_policy()[None]
        rows = self.loop.advance(find_next_stop(iteration, until, trainer.settings.snapshot_every))
        if self.sampler.has_failed():
            raise NumericalError(f"in iteration {self.iteration}, {NOT_CONVERGED_MESSAGE}")
        mean_rewards = self.sampler.mean_rewards[: sampler_state["evaluation_count"]]
        sampler_state["evaluation_count"] = 0
        return rows | snapshot | {"expected_return": trainer.scaling.to_return(mean_rewards)}

    def get_checkpoint(self) -> Arrays:
        return self.loop.get_checkpoint()

    def get_outcome(self) -> Arrays:
        return self.trainer.compute_outcome(self.theta, *self.loop.get_critic_weights())
