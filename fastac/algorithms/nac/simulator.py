"""Natural actor-critic on a simulator or an environment."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fastac.agents.vector import build_vector_agent
from fastac.algorithms.base import build_schema, find_next_stop, is_snapshot_due
from fastac.algorithms.nac import final_evaluation, presets
from fastac.algorithms.nac.checkpoint import collect_simulator_state
from fastac.algorithms.nac.cost_model import choose_evaluation_interval
from fastac.algorithms.nac.loop import RewardScaling, TrainingLoop, create_learner
from fastac.environments.compiled import (
    CompiledSimulator,
    SimulatorRunner,
    count_weights,
    view_weight_table,
)
from fastac.environments.evaluation import EvaluationEpisodes, get_evaluation_horizon
from fastac.errors import InputError, format_option
from fastac.features.vector import FeatureMap
from fastac.kernels.nac.updates import BATCH_SIZE
from fastac.kernels.rng.splitmix64 import create_stream
from fastac.kernels.simulator.sampler import SimulatorSampler
from fastac.models.gym.model import GymnasiumModel
from fastac.models.simulator import MAX_EPISODE_STEPS, GenerativeModel
from fastac.schema import CURVES, Arrays, Constant, Quantity, Schema
from fastac.settings.training import Settings
from fastac.utils.arrays import select_for_seed

_STEP_SECONDS = {False: 3e-8, True: 1.5e-5}  # nominal, by whether the model runs in Python
_MAX_BATCH_ENTRIES = 1 << 15  # of a batch's feature rows, so that they stay in cache
_MAX_BATCH_SECONDS = 0.005
_MAX_LANES = 8
_SAMPLES_PER_BURN_IN_STEP = 50  # the minimum for each lane
_LEARNING_ITERATIONS = 100  # a typical time for a policy to change the length of its episodes
_EVALUATION_AXES = ("eval_iteration",)
_QUANTITIES = {
    **CURVES,
    "expected_return": Quantity(
        _EVALUATION_AXES,
        "reward",
        "Estimate: the mean discounted return of the evaluation episodes",
    ),
    "expected_return_error": Quantity(
        _EVALUATION_AXES, "reward", "Standard error of expected_return"
    ),
    "episode_return": Quantity(
        _EVALUATION_AXES, "reward", "Estimate: the mean undiscounted return of those episodes"
    ),
    "episode_length": Quantity(
        _EVALUATION_AXES, "steps", "Estimate: the mean length of those episodes"
    ),
    "policy_weights": Quantity(
        ("policy_feature", "action"), "1", "The final policy's weights, theta"
    ),
    "critic_weights": Quantity(
        ("critic_feature", "action"),
        "scaled reward",
        "The last averaged critic: Q = critic_scale * features @ critic_weights + critic_offset",
    ),
    "critic_offset": Quantity((), "reward", "See critic_weights"),
    "simulator_steps": Quantity((), "steps", "Steps taken for training, without evaluations"),
}
_SNAPSHOTS = Quantity(
    ("snapshot_iteration", "policy_feature", "action"), "1", "The policy's weights as they were"
)


class SimulatorTrainer:
    """A `Trainer` that compiles the model's own functions at once, to report their errors early."""

    def __init__(self, model: GenerativeModel, requested: Settings) -> None:
        if requested.sampler in ("exact", "expected"):
            raise InputError(
                f"{format_option('sampler', requested.sampler)} solves for the visitation, which "
                f"needs a finite model, and {model.name} can only be sampled: choose markov or "
                "rollout"
            )
        self.agent, settings, self.fingerprints = build_vector_agent(model, requested)
        self.model, self.runs_in_python = model, isinstance(model, GymnasiumModel)
        critic, actor = self.agent.critic.features, self.agent.actor.features
        self.extendable = presets.is_extendable(settings)
        default_sampler = "rollout" if settings.preset == "paper" else "markov"
        sampler = default_sampler if settings.sampler == "auto" else settings.sampler
        steps, iterations, episodes = (
            (3000, 200, 20) if self.runs_in_python else (30_000, 1000, 500)
        )
        weight_count = critic.count * model.actions
        is_one_hot = critic.active == 1, actor.active == 1
        resolved = presets.resolve_preset(
            settings, model.discount, weight_count, steps, iterations, is_one_hot
        )
        episodes = settings.eval_episodes or episodes
        presets.resolve_visitation_exponent(settings, model.discount, sampler)

        step_seconds = _STEP_SECONDS[self.runs_in_python] + model.actions * _estimate_row_seconds(
            actor
        )
        steps_per_sample = (
            1 if sampler == "markov" else 1 / (1 - model.discount) + settings.bootstrap
        )
        self.sample_seconds = (
            steps_per_sample * step_seconds + model.actions * _estimate_row_seconds(critic)
        )
        iteration_seconds = (resolved.td_steps + resolved.npg_steps) * self.sample_seconds
        evaluation_seconds = episodes * get_evaluation_horizon(model) * step_seconds
        self.eval_every = settings.eval_every or choose_evaluation_interval(
            iteration_seconds, evaluation_seconds / 2
        )
        self.estimated_seconds = (
            resolved.iterations * (iteration_seconds + evaluation_seconds / self.eval_every)
            + evaluation_seconds
        )
        self.memory_bytes = 8 * model.actions * (5 * critic.count + 7 * actor.count)

        self.resolved, self.episode_count = resolved, episodes
        self.settings = replace(
            resolved.apply_to(settings),
            sampler=sampler,
            eval_every=self.eval_every,
            eval_episodes=episodes,
            final_episodes=final_evaluation.resolve_final_episodes(settings, model),
        )
        min_reward, max_reward = (
            min(model.rewards[0], 0.0),
            max(model.rewards[1], 0.0),
        )  # a terminal state's reward is 0
        self.scaling = RewardScaling(min_reward, max_reward - min_reward or 1.0, model.discount)
        is_block_local = not all(is_one_hot) or (
            isinstance(model, GymnasiumModel) and model.has_masks
        )
        self.hyperparameters = presets.build_hyperparameters(
            settings, resolved, model.discount, self.scaling.span, is_block_local
        )
        self.compiled_simulator = CompiledSimulator(
            model, self.agent.memory, self.agent.actor, self.agent.critic
        )

    @cached_property
    def schema(self) -> Schema:
        agent = self.agent
        texts = {
            "memory/variables": (agent.memory.variables.to_json(), "Its variables, as JSON"),
            "memory/hash": (agent.memory.content_hash, "The hash of its code"),
            "features/policy_hash": (agent.actor.features.content_hash, "The hash of their code"),
        }
        attributes: dict[str, str | int | float] = {
            "returns": "estimated",
            "critic_scale": self.scaling.span,
            "eval_horizon": get_evaluation_horizon(self.model),
        }
        if self.model.truncates_evaluation:
            attributes["episode_truncation"] = attributes["eval_horizon"]
        final_quantities = final_evaluation.QUANTITIES if self.settings.final_episodes else {}
        return build_schema(
            self.settings,
            axes={
                "action": np.array(self.model.action_names, object),
                "policy_feature": np.arange(agent.actor.features.count),
                "critic_feature": np.arange(agent.critic.features.count),
            },
            quantities=_QUANTITIES | final_quantities,
            snapshots={"weight_snapshots": _SNAPSHOTS},
            constants={
                path: Constant(np.array([text]), "1", description)
                for path, (text, description) in texts.items()
            },
            attributes=attributes,
        )

    def start_run(self, seed: int, state: Arrays | None = None) -> SimulatorRun:
        return SimulatorRun(self, seed, state)

    def measure_seconds(self, time_limit: float) -> float:
        """Estimate a run's duration from a trial of about `time_limit` seconds."""
        run, iteration_count = self.start_run(0), self.resolved.iterations
        episode_seconds, episode_length = run.measure_episode()
        with run.runner.translate_errors():
            iteration_seconds = run.loop.measure_iteration_seconds(
                run.loop.advance, iteration_count, time_limit
            )
        # Episodes may lengthen up to the horizon. Assume the geometric mean of both lengths.
        exponent = 0.5 * min(iteration_count / _LEARNING_ITERATIONS, 1)
        episode_seconds *= max(get_evaluation_horizon(self.model) / episode_length, 1) ** exponent
        evaluation_count = -(-iteration_count // self.eval_every)
        episode_count = evaluation_count * self.episode_count + run.evaluator.expected_episode_count
        return iteration_count * iteration_seconds + episode_count * episode_seconds

    def get_initial_weights(self, seed: int) -> np.ndarray:
        """Return a new array with the policy's weights before the first iteration."""
        features, weights_by_seed = self.agent.actor.features, self.agent.initial_weights
        theta = np.zeros(count_weights(features, self.model.actions))
        if weights_by_seed:
            view_weight_table(theta, features)[:] = select_for_seed(weights_by_seed, seed)
        return theta

    def _choose_lane_count(self) -> int:
        """Each lane begins an iteration with a burn-in rollout, which its samples must amortize."""
        if self.runs_in_python or self.settings.sampler != "markov":
            return 1
        burn_in_steps = 1 / (1 - self.model.discount) + self.settings.bootstrap
        sample_count = self.hyperparameters.td_steps + self.hyperparameters.npg_steps
        lane_count = sample_count / (_SAMPLES_PER_BURN_IN_STEP * burn_in_steps)
        return int(min(max(lane_count, 1), _MAX_LANES))

    def create_loop(
        self, seed: int, theta: np.ndarray, stepper: Any
    ) -> tuple[TrainingLoop, SimulatorRunner]:
        """Allocate a run that updates `theta` in place. `stepper` steps an environment."""
        model, params, simulator = self.model, self.hyperparameters, self.compiled_simulator
        critic, actor = self.agent.critic.features, self.agent.actor.features
        size_limit = min(
            _MAX_BATCH_ENTRIES // max(critic.width, actor.width),
            int(_MAX_BATCH_SECONDS / self.sample_seconds),
        )
        batch_size = min(BATCH_SIZE, max(size_limit, 64), params.td_steps + params.npg_steps)
        actor_encoder, score = simulator.create_actor(theta, batch_size)
        critic_encoder, critic_rows = simulator.create_encoder(1, 2 * batch_size)
        learner = create_learner(
            critic_rows,
            score,
            params,
            weight_count=count_weights(critic, model.actions),
            input_count=critic_encoder.terminal_input + 1,
            radius=self.resolved.radius,
            batch_size=batch_size,
            row_entries=(critic.active or math.inf, actor.active or math.inf),
        )
        runner = SimulatorRunner(
            simulator,
            actor_encoder,
            create_stream(seed),
            stepper,
            max_steps=model.max_steps or MAX_EPISODE_STEPS**2,
            lookahead_steps=self.settings.bootstrap,
            chain_count=self._choose_lane_count(),
            entropy_weight=params.entropy_weight,
        )
        runner.encoders.append(critic_encoder)
        sampler = SimulatorSampler(
            simulator_state=runner.simulator_state,
            critic_encoder=critic_encoder,
            features=critic_rows,
            critic=learner.critic,
            warm_start=params.is_practical,
            is_markov=self.settings.sampler == "markov",
            discount=model.discount,
            bootstrap=self.settings.bootstrap,
            min_reward=self.scaling.min_reward,
            reward_scale=1 / self.scaling.span,
        )
        arrays = collect_simulator_state(runner.simulator_state)
        loop = TrainingLoop(sampler, arrays, learner, params, self.scaling, self.sample_seconds)
        return loop, runner


class SimulatorRun:
    """A `Run` that stops between iterations for evaluation episodes, on separate random streams."""

    def __init__(self, trainer: SimulatorTrainer, seed: int, state: Arrays | None) -> None:
        model = trainer.model
        self.trainer, self.seed, self.theta = trainer, seed, trainer.get_initial_weights(seed)
        self.stepper = (
            model.create_stepper(self.reads_state()) if isinstance(model, GymnasiumModel) else None
        )
        self.loop, self.runner = self.create_loop()
        self.evaluator = final_evaluation.FinalEvaluator(
            trainer.settings, self.theta, self._run_episodes
        )
        # The first iteration whose evaluation and snapshot may still be due.
        self._next_report = np.zeros(1, np.int64)
        self._pending_episodes: EvaluationEpisodes | None = None
        self.loop.checkpoint_arrays["reported"] = self._next_report
        self.loop.checkpoint_arrays |= self.evaluator.checkpoint_arrays
        self._endless_count = np.zeros(1, np.int64)  # evaluations with an endless episode
        if not (model.max_steps or model.truncates_evaluation):
            self.loop.checkpoint_arrays["endless_count"] = self._endless_count
        if state is not None:
            self.loop.restore(state)
            if trainer.runs_in_python:  # an environment's episode is not stored, so restart it
                cursors = self.runner.simulator_state.cursors
                cursors.remaining_samples[:] = cursors.is_burned_in[:] = 0

    def reads_state(self) -> bool:
        """Return whether training needs an environment's state."""
        return bool(self.trainer.agent.critic.visible_indices)

    def create_loop(self) -> tuple[TrainingLoop, SimulatorRunner]:
        """Return what updates `theta`. Distillation overrides this and the adjacent methods."""
        return self.trainer.create_loop(self.seed, self.theta, self.stepper)

    def export_outcome(self) -> Arrays:
        """Return the final critic."""
        critic, offset = self.loop.get_critic_weights()
        return {
            "critic_weights": view_weight_table(critic, self.trainer.agent.critic.features).copy(),
            "critic_offset": np.array(offset),
        }

    @property
    def iteration(self) -> int:
        return self.loop.iteration

    def advance(self) -> Arrays:
        trainer, iteration = self.trainer, self.iteration
        if self._next_report[0] <= iteration:
            rows = {}
            if iteration % trainer.eval_every == 0:
                self._pending_episodes = self._pending_episodes or self._create_episodes(
                    trainer.episode_count
                )
                if not self._pending_episodes.advance():
                    return {}
                self._endless_count += self._pending_episodes.is_endless
                rows, self._pending_episodes = _summarize_as_rows(self._pending_episodes), None
                self.evaluator.record(iteration, rows["expected_return"].item())
            self._next_report[0] = iteration + 1
            if is_snapshot_due(trainer.settings, iteration):
                rows["weight_snapshots"] = self._copy_weights()[None]
            if rows:
                return rows
        intervals = trainer.eval_every, trainer.settings.snapshot_every
        with self.runner.translate_errors():
            return self.loop.advance(
                find_next_stop(iteration, trainer.resolved.iterations, *intervals)
            )

    def measure_episode(self) -> tuple[float, float]:
        """Return the mean seconds and length of an evaluation episode, from one short call."""
        self._create_episodes(episode_count=0).advance()  # compiles
        return self._create_episodes(self.trainer.episode_count).measure_episode()

    def get_checkpoint(self) -> Arrays:
        return self.loop.get_checkpoint()

    def get_outcome(self) -> Arrays:
        outcome = self.evaluator.evaluate(self.iteration) | self.export_outcome()
        outcome |= {
            "policy_weights": self._copy_weights(),
            "simulator_steps": np.array(self.runner.simulator_state.counts["step_count"]),
        }
        if self.trainer.settings.snapshot_every:
            outcome["weight_snapshots"] = self._copy_weights()[None]
        return outcome

    def _run_episodes(
        self, theta: np.ndarray, episode_count: int, stream_index: int, is_final: bool
    ) -> dict[str, float]:
        simulator, stream = self.trainer.compiled_simulator, create_stream(self.seed, stream_index)
        episodes = EvaluationEpisodes(
            simulator, theta, episode_count, stream, self.stepper, is_final
        )
        return episodes.compute_estimates()

    def _copy_weights(self) -> np.ndarray:
        return view_weight_table(self.theta, self.trainer.agent.actor.features).copy()

    def _create_episodes(self, episode_count: int) -> EvaluationEpisodes:
        simulator = self.trainer.compiled_simulator
        stream = create_stream(self.seed, 1 + self.iteration)
        return EvaluationEpisodes(
            simulator, self.theta, episode_count, stream, self.stepper,
            is_final=False, endless_count=int(self._endless_count[0]),
        )  # fmt: skip


def _summarize_as_rows(episodes: EvaluationEpisodes) -> Arrays:
    return {name: np.array([value]) for name, value in episodes.compute_estimates().items()}


def _estimate_row_seconds(features: FeatureMap) -> float:
    return 1e-9 * (1 + (2 if features.active else 0.5) * features.width)
