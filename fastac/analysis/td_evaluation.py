"""`fastac.evaluate`: TD for a fixed policy, measured against the exact Q-function."""

import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from typing import Any, Unpack, cast

import numpy as np

from fastac.agents.finite import build_finite_agent
from fastac.algorithms.nac.critic_run import CriticRun
from fastac.algorithms.registry import create_finite_trainer
from fastac.analysis.assumptions import list_theorem_1_violations
from fastac.analysis.evaluation_results import Evaluation, EvaluationOrList, write_evaluations
from fastac.analysis.policy_source import PolicyLike, PolicySource, resolve_policy
from fastac.errors import format_option
from fastac.exact.belief_terms import estimate_alias_term
from fastac.exact.bounds import compute_critic_bounds
from fastac.exact.critics import ExactCritic
from fastac.exact.policy_evaluation import PolicyEvaluation
from fastac.exact.result_types import CriticBound, Estimate
from fastac.models.finite import Model
from fastac.settings.analysis import (
    EVALUATE_EXECUTION,
    EVALUATE_SETTINGS,
    CurveOptions,
    PolicyOptions,
    check_option_names,
    expand_grid,
)
from fastac.settings.docstrings import document_options
from fastac.settings.execution import Execution
from fastac.settings.option_types import EvaluateOptions
from fastac.settings.training import Settings, check_information
from fastac.storage.locking import lock_new_output, resolve_new_results_path
from fastac.utils.blas import limit_blas_threads
from fastac.utils.files import check_not_input
from fastac.utils.progress import ProgressCallback, show_progress

_FILE_SETTINGS = ("memory", "information", "features", "critic_features")
DEFAULT_TD_STEPS = 10**6
_MIN_STEPS = 10


@document_options(
    EvaluateOptions, td_steps="Critic updates at the last point of the curve. Default: 1e6."
)
@limit_blas_threads()
def evaluate(
    model: str | os.PathLike[str] | Model,
    policy: PolicyLike = None,
    *,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **options: Unpack[EvaluateOptions],
) -> EvaluationOrList:
    """Run TD for a fixed policy, and measure the critic's error at log-spaced step counts.

    Args:
        model: A finite model: a built-in name, a path or a `Model`.
        policy: None for the uniform policy, an array [agent state, action] or its file, an exported
            policy, or results.
        out: An HDF5 file to write, which `open_evaluation` reads.
        progress: Whether to report progress on stderr.
        **options: The critic's settings, and execution options. A list is a grid axis.

    Returns:
        An `Evaluation`, or a list of them if a setting has several values.

    Raises:
        InputError: The model is not finite, the policy or an option does not fit it, or `out`
            exists and `overwrite` is not set.
        NumericalError: The critic's weights diverged, or a linear solver did not converge.
    """
    other_names = (
        *EVALUATE_EXECUTION,
        *PolicyOptions.get_field_names(),
        *CurveOptions.get_field_names(),
    )
    check_option_names(options, (*EVALUATE_SETTINGS, *other_names), "evaluate")
    policy_options = PolicyOptions.from_keywords(
        **{name: options.get(name) for name in PolicyOptions.get_field_names()} | {"policy": policy}
    )
    execution = Execution.from_keywords(**{name: options.get(name) for name in EVALUATE_EXECUTION})
    policy_source = resolve_policy(policy_options.policy, policy_options.policy_seed)
    curve_options = CurveOptions.from_keywords(points=options.get("points"))
    with ExitStack() as stack:
        output = None
        if out is not None:
            check_not_input(out, [model, policy, *(options.get(name) for name in _FILE_SETTINGS)])
            output = stack.enter_context(
                lock_new_output(resolve_new_results_path(out), execution.overwrite)
            )
        grid = expand_grid({name: options.get(name) for name in EVALUATE_SETTINGS})
        check_information([settings.critic for settings in grid], grid)
        experiments = [
            _TdExperiment(model, policy_source, settings, curve_options.points) for settings in grid
        ]
        run_count = len(experiments) * execution.seeds
        report_progress = stack.enter_context(show_progress(run_count)) if progress else None
        run_results = iter(_run_experiments(experiments, execution, report_progress))
        evaluations = [
            experiment.build_evaluation(
                [next(run_results) for _ in range(execution.seeds)],
                execution,
                policy_options.effort,
            )
            for experiment in experiments
        ]
        if output:
            write_evaluations(output, evaluations)
    return cast(EvaluationOrList, evaluations[0] if len(evaluations) == 1 else evaluations)


class _StoppedError(Exception):
    """Another run failed, or the user interrupted."""


class _TdExperiment:
    """One validated configuration, with the exact values that its runs are compared with."""

    def __init__(
        self, source: Any, policy: PolicySource, settings: Settings, point_count: int | None
    ) -> None:
        self.policy_source, self.memory = policy.source, policy.get_memory_name(settings)
        model, settings = policy.resolve_model_and_settings(source, settings)
        last_step = settings.td_steps or DEFAULT_TD_STEPS
        agent, self.settings, _ = build_finite_agent(model, replace(settings, td_steps=last_step))
        self.trainer = create_finite_trainer(agent, self.settings)
        self.evaluation = PolicyEvaluation(agent.mdp, policy.to_array(agent.mdp))
        self.critic = ExactCritic(self.evaluation, agent.critic, settings.bootstrap)
        first_step = min(_MIN_STEPS, last_step)
        # In Theorem 1 the rate depends on the step count, so each count needs its own run.
        self.restarts_per_count = settings.preset == "paper" and settings.td_rate is None
        decades = math.log10(last_step / first_step)
        point_count = point_count or 1 + (
            int(decades + 1e-9) if self.restarts_per_count else round(2 * decades)
        )
        self.steps = np.unique(
            np.geomspace(last_step, first_step, point_count).round().astype(np.int64)
        )
        self.steps[-1] = last_step
        self.get_fixed_point = cache(self._solve_fixed_point)
        self.get_fixed_point(self._limit_offset)  # fills the caches before threads share them
        self.total_steps = int(self.steps.sum()) if self.restarts_per_count else last_step

    @property
    def _limit_offset(self) -> float:
        """The offset of the critic's values in the limit of infinitely many samples."""
        is_practical = self.settings.preset == "practical"
        return self.evaluation.expected_return if is_practical else self.evaluation.min_value

    def _solve_fixed_point(self, offset: float) -> np.ndarray:
        span, radius = self.evaluation.mdp.reward_span, self.trainer.resolved.radius
        return offset + span * self.critic.solve_fixed_point(
            (self.evaluation.q - offset) / span, radius
        )

    @limit_blas_threads()
    def run(self, seed: int, on_steps: Callable[[int], None]) -> tuple[np.ndarray, np.ndarray, str]:
        """Return errors[step, (from Q, from the fixed point)], the last critic and the sampler."""
        errors, run, sampler = [], None, self.settings.sampler
        for steps in self.steps.tolist():
            if self.settings.sampler == "expected":
                values = fixed_point = self.get_fixed_point(self._limit_offset)
            else:
                if run is None or self.restarts_per_count:
                    trainer = self.trainer
                    if self.restarts_per_count:
                        trainer = create_finite_trainer(
                            trainer.agent, replace(self.settings, td_steps=steps)
                        )
                    run = CriticRun(trainer, self.evaluation.policy, seed, self.settings.sampler)
                while (previous_steps := run.step_count) < steps:
                    run.advance(steps)
                    on_steps(run.step_count - previous_steps)
                values, sampler = run.compute_values().ravel(), run.sampler
                fixed_point = self.get_fixed_point(run.loop.get_critic_weights()[1])
            critic = self.critic
            errors.append(
                [
                    critic.compute_error(values, self.evaluation.q),
                    critic.compute_norm(values - fixed_point),
                ]
            )
        return np.array(errors), values, sampler

    def build_evaluation(self, runs: list[Any], execution: Execution, effort: float) -> Evaluation:
        evaluation, trainer, view = self.evaluation, self.trainer, self.critic.features.view
        errors, values, samplers = zip(*runs, strict=True)
        violations = list_theorem_1_violations(trainer)
        if not violations and not self.restarts_per_count and len(self.steps) > 1:
            violations = [f"{format_option('td_rate')} is the same at every step count"]

        @limit_blas_threads()
        def compute_bounds() -> tuple[list[CriticBound], Estimate]:
            alias, radius = Estimate(0.0), trainer.resolved.radius
            if violations:
                return [], alias
            if view.hidden is None:
                alias = estimate_alias_term(evaluation, self.settings.bootstrap, effort)
                alias = alias.scale(evaluation.mdp.reward_span)
            return compute_critic_bounds(
                self.critic, radius, self.steps.tolist(), alias.value
            ), alias

        settings = {name: getattr(trainer.settings, name) for name in EVALUATE_SETTINGS}
        return Evaluation(
            model=evaluation.mdp.model.name,
            model_hash=evaluation.mdp.model.content_hash,
            settings=settings | {"memory": self.memory, "sampler": samplers[0]},
            policy_source=self.policy_source,
            value_range=evaluation.value_range,
            floor=self.critic.compute_error(self.get_fixed_point(self._limit_offset), evaluation.q),
            seeds=np.array(execution.seed_list),
            steps=self.steps,
            errors=np.array(errors)[..., 0],
            fixed_point_errors=np.array(errors)[..., 1],
            compute_bounds=compute_bounds,
            outside_assumptions=violations,
            policy=evaluation.policy,
            values=np.reshape(values, (len(runs), view.input_count, -1)),
        )


def _run_experiments(
    experiments: list[_TdExperiment], execution: Execution, report_progress: ProgressCallback | None
) -> list[Any]:
    """Execute all runs, in order of experiment and seed. A failure stops the other threads."""
    tasks = [(experiment, seed) for experiment in experiments for seed in execution.seed_list]
    total_steps, completed_steps, stop_event = (
        sum(experiment.total_steps for experiment, _ in tasks),
        [0] * len(tasks),
        threading.Event(),
    )

    def on_steps(task: int, steps: int) -> None:
        completed_steps[task] += steps
        if stop_event.is_set():
            raise _StoppedError

    pool = ThreadPoolExecutor(execution.thread_count)
    try:
        futures = [
            pool.submit(experiment.run, seed, partial(on_steps, task))
            for task, (experiment, seed) in enumerate(tasks)
        ]
        pending = set(futures)
        while pending:
            finished, pending = wait(pending, timeout=0.1)
            for future in finished:
                future.result()
            if report_progress:
                report_progress(sum(completed_steps) / total_steps, len(futures) - len(pending))
        return [future.result() for future in futures]
    finally:
        stop_event.set()
        pool.shutdown(wait=False, cancel_futures=True)
