"""One configuration of a neural agent: its default settings, episode limits and cost estimates."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastac.agents.neural import NeuralAgent, build_neural_agent
from fastac.algorithms.nac import final_evaluation
from fastac.algorithms.nac.cost_model import choose_evaluation_interval
from fastac.algorithms.neural.networks import pad_width
from fastac.environments.batched import BatchedModel
from fastac.errors import InputError, format_option
from fastac.models.finite import Model
from fastac.policies.architecture import ActionHead, Architecture
from fastac.settings.training import Settings

type ResolvedSettings = Any  # `Settings` in which none that the algorithm uses is None

DEFAULT_TOTAL_STEPS = 1_024_000
MAX_RUN_BYTES = 1 << 34
_SHARED_DEFAULTS = {
    "num_envs": 32,
    "rollout_steps": 128,
    "epochs": 4,
    "anneal": True,
    "gae_lambda": 0.8,
}
_ALGORITHM_DEFAULTS: dict[str, dict[str, Any]] = {
    "ppo": {"clip_range": 0.2},
    "nac": {"cg_steps": 10, "policy_rate": 1.0},
}
_DEFAULT_MINIBATCHES, _DEFAULT_CRITIC_LAMBDA = 4, 0.95
_ENTROPY_WEIGHT_PER_BIT, _MAX_ENTROPY_WEIGHT, _CONTINUOUS_ENTROPY_WEIGHT = 0.15, 0.4, 0.1
_LOW_ENTROPY_FACTOR = 0.125
_DEFAULT_ENTROPY_FLOOR, _DEFAULT_BARRIER_WEIGHT = 0.6, 0.04
# An Adam step changes a unit's input in proportion to the size of the layer below.
_MAX_LEARNING_RATE, _LEARNING_RATE_TIMES_SIZE = 0.006, 0.2
_EVAL_EPISODES, _EXTERNAL_EVAL_EPISODES = 128, 20
_FINAL_STEPS = 1_000_000  # of the final evaluation, if every episode lasts until the horizon
_FINAL_EPISODE_RANGE = (512, 10_000)
_NEGLIGIBLE_DISCOUNT = 1e-6
_SECONDS_PER_WEIGHT = 4e-11  # of a forward pass on one row
_STEP_SECONDS, _EXTERNAL_STEP_SECONDS = 1.5e-7, 2.5e-5
_CALL_SECONDS = 0.02


def count_active_weights(architecture: Architecture) -> int:
    """Return the number of multiplications and additions of embeddings in one forward pass."""
    (_, width), *others = architecture.matrix_shapes
    input_count = len(architecture.real_columns) + len(architecture.category_columns)
    return input_count * pad_width(width) + sum(rows * pad_width(width) for rows, width in others)


def _choose_entropy_weight(head: ActionHead, explores: bool) -> float:
    """A policy among many actions must stay random for longer, or it keeps its first strategy."""
    if head.is_continuous:  # clipping hides the cost of a wide Gaussian
        weight = _CONTINUOUS_ENTROPY_WEIGHT / len(head.counts)
    else:
        weight = min(_ENTROPY_WEIGHT_PER_BIT * math.log2(max(head.counts)), _MAX_ENTROPY_WEIGHT)
    return round(weight * (1 if explores else _LOW_ENTROPY_FACTOR), 4)


class NeuralConfiguration:
    """What all runs of one configuration share.

    Attributes:
        max_steps: The step limit of a training episode, or None.
        eval_max_steps: The step limit of an evaluation episode, or None.
        horizon: The steps after which rewards no longer affect the discounted return.
        restart_probability: The probability of truncating a training episode at each step.
        steps_per_call: How many steps of all environments one kernel call takes.

    Raises:
        InputError: A setting does not apply to `model`, or a run would need too much memory.
    """

    def __init__(self, model: Any, given: Settings) -> None:
        self.model, is_finite = model, isinstance(model, Model)
        self.agent, settings, self.fingerprints = self.build_agent(model, given)
        settings = settings if is_finite else replace(settings, rewards="sampled")
        self.settings: ResolvedSettings = self._fill_defaults(settings)
        self.step_samples = self.settings.num_envs * self.settings.rollout_steps
        self.extendable = not self.settings.anneal
        self.memory_bytes = self._estimate_memory()
        self.batched_model = BatchedModel(model, self.agent, settings.rewards == "sampled")

        limits = [settings.max_episode_steps, None if is_finite else model.max_steps]
        self.max_steps = min(filter(None, limits), default=None)
        effective_horizon = math.log(_NEGLIGIBLE_DISCOUNT) / math.log(model.discount or 1e-300)
        self.horizon = self.max_steps or math.ceil(effective_horizon)
        self.eval_max_steps = self.horizon if is_finite else self.max_steps
        # Without a step limit, restarts make training sample the discounted visitation. A
        # Gymnasium environment whose episodes end keeps them intact.
        is_episodic = self.max_steps or getattr(model, "has_episode_end", False)
        self.restart_probability = 0.0 if is_episodic else 1 - model.discount
        self._schedule_evaluations()

    def build_agent(
        self, model: Any, given: Settings
    ) -> tuple[NeuralAgent, Settings, dict[str, str]]:
        """Return the result of `build_neural_agent`. Subclasses may replace its networks."""
        return build_neural_agent(model, given)

    def _schedule_evaluations(self) -> None:
        """Estimate the costs, and fill in the evaluation settings."""
        settings, is_external = self.settings, self.batched_model.is_external
        # The critic counts as much as the actor, so all critics are evaluated at the same times.
        forward_seconds = _SECONDS_PER_WEIGHT * count_active_weights(self.agent.actor)
        acting_seconds = forward_seconds + (
            _EXTERNAL_STEP_SECONDS if is_external else _STEP_SECONDS
        )
        learning_seconds = forward_seconds * (1 + 6 * settings.epochs)
        self.steps_per_call = max(int(_CALL_SECONDS / acting_seconds / settings.num_envs), 1)
        default_count = _EXTERNAL_EVAL_EPISODES if is_external else _EVAL_EPISODES
        episode_count = settings.eval_episodes or default_count
        iteration_seconds = self.step_samples * (acting_seconds + learning_seconds)
        evaluation_seconds = episode_count * self.horizon * acting_seconds
        eval_every = settings.eval_every or choose_evaluation_interval(
            iteration_seconds, evaluation_seconds / 2
        )
        self.settings = replace(
            settings,
            eval_every=eval_every,
            eval_episodes=episode_count,
            final_episodes=self._resolve_final_episodes(settings),
        )
        seconds = iteration_seconds + evaluation_seconds / eval_every
        self.estimated_seconds = settings.iterations * seconds

    def get_default_settings(self, given: Settings) -> dict[str, Any]:
        """Return the values of the settings that the user may leave out."""
        size = max(self.agent.actor.hidden_sizes)
        # Strong exploration would destroy an initial policy, and must end before the run does.
        explores = given.anneal is not False and given.initial_policy is None
        # A given entropy_coefficient or gae_lambda replaces the defaults that would modify it.
        has_extra_terms = explores and given.entropy_coefficient is None
        has_own_lambda = given.gae_lambda is not None
        defaults = {
            **_SHARED_DEFAULTS,
            **_ALGORITHM_DEFAULTS[given.algorithm],
            "learning_rate": min(_MAX_LEARNING_RATE, _LEARNING_RATE_TIMES_SIZE / size),
            "critic_lambda": given.gae_lambda if has_own_lambda else _DEFAULT_CRITIC_LAMBDA,
            "entropy_coefficient": _choose_entropy_weight(self.agent.head, explores),
            "entropy_floor": _DEFAULT_ENTROPY_FLOOR if has_extra_terms else 0.0,
        }
        if given.algorithm == "ppo":
            defaults["barrier_coefficient"] = _DEFAULT_BARRIER_WEIGHT if has_extra_terms else 0.0
        return defaults

    def _fill_defaults(self, given: Settings) -> ResolvedSettings:
        given = replace(given, algorithm="ppo") if given.algorithm == "auto" else given
        values = {
            name: default if getattr(given, name) is None else getattr(given, name)
            for name, default in self.get_default_settings(given).items()
        }
        env_count = values["num_envs"]
        step_samples = env_count * values["rollout_steps"]
        # Standardized advantages need two steps, and a GRU needs entire sequences.
        max_minibatches = step_samples // 2
        if self.agent.actor.is_recurrent:
            max_minibatches = min(max_minibatches, env_count)
        if step_samples < 2:
            raise InputError(
                f"a rollout needs at least 2 steps: increase {format_option('num_envs', 1)} or "
                f"{format_option('rollout_steps', 1)}"
            )
        minibatch_count = given.minibatches or min(_DEFAULT_MINIBATCHES, max_minibatches)
        if minibatch_count > max_minibatches:
            raise InputError(
                f"{format_option('minibatches', minibatch_count)} is more than the "
                f"{max_minibatches} that a rollout can be divided into: reduce it, or increase "
                f"{format_option('num_envs', env_count)}"
            )
        if given.iterations and given.total_steps:
            raise InputError(
                f"{format_option('total_steps', given.total_steps)} and "
                f"{format_option('iterations', given.iterations)} both set the length of a run: "
                "give only one"
            )
        total_steps = given.total_steps or DEFAULT_TOTAL_STEPS
        return replace(
            given,
            **values,
            minibatches=minibatch_count,
            iterations=given.iterations or -(-total_steps // step_samples),
            total_steps=None,  # so that a longer run differs only in its iterations
        )

    def _resolve_final_episodes(self, settings: Settings) -> int:
        is_given = settings.final_episodes is not None or settings.eval_episodes
        if is_given or self.batched_model.is_external:
            return final_evaluation.resolve_final_episodes(settings, self.model)
        return int(np.clip(_FINAL_STEPS // self.horizon, *_FINAL_EPISODE_RANGE))

    def _estimate_memory(self) -> int:
        total = 0
        for network in (self.agent.actor, self.agent.critic):
            input_count = len(network.real_columns) + len(network.category_columns)
            widths = [pad_width(width) for _, width in network.matrix_shapes]
            row_floats = 3 * input_count + sum(widths) + 4 * widths[-1] + 16
            total += 4 * (self.step_samples * row_floats + 16 * network.parameter_count)
        if total > MAX_RUN_BYTES:
            raise InputError(
                f"a run needs about {total / 2**30:,.0f} GiB for rollouts of "
                f"{self.step_samples:,} steps, and the limit is {MAX_RUN_BYTES >> 30} GiB: reduce "
                f"{format_option('num_envs')}, {format_option('rollout_steps')} or the hidden sizes"
            )
        return total
