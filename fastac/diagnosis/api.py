"""`fastac.diagnose_model`."""

import os
import shlex
import signal
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from fastac.agents.memory import is_auto_memory
from fastac.diagnosis import options as declarations
from fastac.diagnosis.assessment import References, get_product_mdp
from fastac.diagnosis.clock import Deadline
from fastac.diagnosis.experiment import Experiment, open_experiment
from fastac.diagnosis.options import DiagnosisOptions
from fastac.diagnosis.procedure import Procedure
from fastac.diagnosis.result_types import MemoryDiagnosis
from fastac.diagnosis.status import show_status
from fastac.diagnosis.summary import Diagnosis
from fastac.diagnosis.variants import COMPARED_CRITICS, DISTILLATION, Variant, list_default_memories
from fastac.errors import InputError, format_flag, format_option
from fastac.exact.baselines import compute_trivial_return, uniform_return
from fastac.exact.bias_location import locate_bias
from fastac.exact.truncation import truncate_baselines
from fastac.models.finite import Model
from fastac.planning.api import solve_pomdp
from fastac.settings.docstrings import document_options
from fastac.settings.execution import Execution
from fastac.settings.grids import SweepSpec
from fastac.settings.methods import check_settings_used, list_unused_settings
from fastac.settings.option_types import DiagnoseOptions
from fastac.settings.training import Settings
from fastac.settings.value_types import Axis, CustomValue, ModelSource
from fastac.storage.locking import resolve_new_results_path
from fastac.sweeps.preparation import load_source_model
from fastac.utils.blas import limit_blas_threads
from fastac.utils.files import check_not_input
from fastac.utils.interruption import Interrupted

_SOLVER_SHARE = 0.06  # of the timeout
_MAX_SOLVER_SECONDS = 30.0


@document_options(DiagnoseOptions)
@limit_blas_threads()
def diagnose_model(
    model: ModelSource,
    memory: Axis[CustomValue] = None,
    timeout: float | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    max_seeds: int | None = None,
    gain_threshold: float | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **shared_settings: Unpack[DiagnoseOptions],
) -> Diagnosis:
    """Find out whether a critic that sees the state helps, with which memory, and why.

    Args:
        model: A built-in name, path, `Model`, `Simulator` or Gymnasium environment.
        memory: A memory or a list of memories. By default, they are chosen to suit the model.
        timeout: Seconds until training stops, compilation excluded. The default is 50 for a finite
            model of up to 1,000 states, and otherwise 600.
        out: HDF5 output path. Stored runs are reused. If None, the runs stay in memory.
        max_seeds: The limit on each comparison's seeds. The default is 32, or 1,000 with `timeout`.
        gain_threshold: The smallest gain that counts. The default is 1% of the best known return
            less the trivial policy's.
        jobs: The number of threads. The default is one for each available core.
        overwrite: Whether to replace the results in `out`.
        progress: Whether to report the current step on stderr.
        **shared_settings: Settings that all runs share, each with a single value.

    Returns:
        The verdicts, the losses and the runs. `print` shows them as the command does.

    Raises:
        InputError: The model or an option is invalid, or `out` contains other results.
        NumericalError: A run diverged.
    """
    options = DiagnosisOptions(timeout, max_seeds, gain_threshold)
    settings = {name: value for name, value in shared_settings.items() if value is not None}
    spec = _parse_request(model, memory, settings, Execution(jobs=jobs, overwrite=overwrite))
    path = None if out is None else resolve_new_results_path(out)
    if path is not None:
        check_not_input(path, spec.list_inputs())
    points = list(spec.iterate_points())
    loaded = load_source_model(*points[0])
    settings = {name: getattr(points[0][1], name) for name in settings}
    memories = [point.memory for _, point in points]
    if memory is None:
        memories = list_default_memories(loaded)
    shared_points = [replace(points[0][1], memory=value) for value in memories]
    check_settings_used((point, loaded) for point in shared_points)
    _check_step_limit_shared(shared_points, loaded)
    default_seed_count = declarations.MAX_SEEDS if timeout else declarations.DEFAULT_MAX_SEEDS
    with (
        Deadline(options.timeout or _choose_timeout(loaded)) as deadline,
        show_status(deadline, progress) as report_progress,
    ):
        experiment = Experiment(loaded, settings, spec.execution, deadline)
        for required in memories[: 1 if memory is None else None]:
            if not is_auto_memory(required):  # a stored table may replace it
                experiment.add_memory(required)  # invalid input is refused before any training
        with open_experiment(experiment, path):
            report_progress("bounding the optimal return")
            procedure = Procedure(
                experiment,
                _compute_references(loaded, points[0][1].max_episode_steps, deadline, jobs),
                options.gain_threshold,
                options.max_seeds or default_seed_count,
                report_progress,
            )
            procedure.run(memories, are_required=memory is not None)
            diagnosis = _conclude(procedure, _format_model_argument(model, loaded, path))
            results = experiment.finish()
        return replace(diagnosis, results=results, seconds=deadline.elapsed_seconds)


def _parse_request(
    model: Any, memory: Any, settings: Mapping[str, Any], execution: Execution
) -> SweepSpec:
    chosen_names = {*declarations.CHOSEN_SETTINGS, *Execution.get_field_names()}
    if refused := sorted(settings.keys() & chosen_names):
        option = format_option(refused[0])
        raise InputError(f"diagnose chooses {option} itself: omit it, or use fastac run")
    spec = SweepSpec.from_source({}, {"model": model, "memory": memory, **settings})
    for name, values in spec.grids[0].items():
        if name != "memory" and len(values) > 1:
            raise InputError(
                f"diagnose takes one {name}, not {len(values)}: run it once for each value"
            )
    return replace(spec, execution=execution)


def _check_step_limit_shared(points: list[Settings], model: Any) -> None:
    for point in points:
        if "max_episode_steps" in list_unused_settings(point, model):
            raise InputError(
                f"{format_option('max_episode_steps')} applies only to networks, so the returns "
                f"with {format_option('memory', point.memory)} would not be comparable: omit it, "
                f"or add {format_option('features', 'mlp:64x64')}"
            )


def _choose_timeout(model: Any) -> float:
    if isinstance(model, Model) and model.states <= declarations.SMALL_MODEL_STATE_COUNT:
        return declarations.SMALL_MODEL_TIMEOUT
    return declarations.LARGE_MODEL_TIMEOUT


def _compute_references(
    model: Any, step_limit: int | None, deadline: Deadline, jobs: int | None
) -> References:
    if not isinstance(model, Model):
        return References()
    timeout = min(_SOLVER_SHARE * deadline.timeout, _MAX_SOLVER_SECONDS)
    solution = solve_pomdp(model, timeout, jobs=jobs)
    if solution.stop_reason == "interrupt":
        raise Interrupted(signal.SIGINT, "No run has started.")
    returns = {
        "uniform_return": uniform_return(model),
        "trivial_return": compute_trivial_return(model),
        "optimum_lower_bound": solution.lower_bound,
        "optimum_upper_bound": solution.upper_bound,
    }
    converted = truncate_baselines(model, step_limit, returns) if step_limit else returns
    uniform, trivial, lower, upper = (converted[name] for name in returns)
    return References(uniform, trivial, lower, upper)


def _conclude(procedure: Procedure, model_argument: str) -> Diagnosis:
    experiment, references = procedure.experiment, procedure.references
    assessment = procedure.assess()
    threshold = assessment.gain_threshold
    memories = [_add_bias(experiment, memory, threshold) for memory in procedure.assess_memories()]
    notes = procedure.notes + [
        f"The {variant.critic} critic's limit with {variant.memory} failed: {message}."
        for variant, message in experiment.limit_errors.items()
    ]
    if procedure.skipped:
        notes.append(f"Skipped for lack of time: {', '.join(procedure.skipped)}.")
    if (missing_seconds := procedure.estimate_missing_seconds()) >= 1:
        notes.append(
            f"The seeds that the verdicts need would take about {missing_seconds:,.0f} s more."
        )
    recommendation = None
    if (variant := _choose_best_variant(memories, threshold, procedure)) is not None:
        recommendation = _format_command(model_argument, experiment.get_settings(variant), variant)
    return Diagnosis(
        model=experiment.model.name,
        best_known_return=assessment.best_known_return,
        upper_bound=references.upper_bound,
        trivial_return=assessment.trivial_return,
        gain_threshold=threshold,
        memories=memories,
        smallest_sufficient_memory=_find_sufficient_memory(
            memories, assessment.best_known_return - assessment.tolerance
        ),
        state_variables=procedure.variables,
        imitation_fails=_judge_imitation(memories, assessment.tolerance),
        recommendation=recommendation,
        notes=notes,
        seconds=0.0,
        results=None,
    )


def _add_bias(experiment: Experiment, memory: MemoryDiagnosis, threshold: float) -> MemoryDiagnosis:
    """Locate the bias between the policy where the symmetric limit stalls and the unbiased one."""
    mdp = get_product_mdp(experiment, memory.memory)
    if mdp is None or (memory.predicted_gain or 0.0) <= threshold:
        return memory
    limits = [Variant(memory.memory, critic).limit for critic in COMPARED_CRITICS]
    asymmetric, symmetric = map(experiment.get_configuration, limits)
    seed_count = min(map(experiment.count_seeds, limits))
    seed = int(np.argmax((asymmetric.final_return - symmetric.final_return)[:seed_count]))
    policies = symmetric["policy"][seed], asymmetric["policy"][seed]
    return replace(memory, bias=locate_bias(mdp, *policies, symmetric.settings["bootstrap"]))


def _find_sufficient_memory(memories: list[MemoryDiagnosis], required_return: float) -> str | None:
    sufficient = [
        memory
        for memory in memories
        if memory.best_return is not None and memory.best_return >= required_return
    ]
    smallest = min(sufficient, key=lambda memory: memory.agent_state_count or np.inf, default=None)
    return None if smallest is None else smallest.memory


def _judge_imitation(memories: list[MemoryDiagnosis], tolerance: float) -> bool | None:
    for memory in reversed(memories):
        if (student := memory.critics.get(DISTILLATION)) is not None:
            best_return = max(critic.final_return for critic in memory.critics.values())
            return student.final_return < best_return - tolerance
    return None


def _choose_best_variant(
    memories: list[MemoryDiagnosis], threshold: float, procedure: Procedure
) -> Variant | None:
    """Among those that tie for the best mean: the first memory, without the state if possible."""
    information = {"informed": procedure.information}
    returns = {
        Variant(memory.memory, name, information.get(name)): critic.final_return
        for memory in memories
        for name, critic in sorted(memory.critics.items(), key=lambda item: item[0] != "symmetric")
    }
    required_return = max(returns.values(), default=0.0) - threshold
    return next((variant for variant, value in returns.items() if value >= required_return), None)


def _format_model_argument(source: Any, model: Any, path: Path | None) -> str:
    """Return how `fastac run` names the model: as the user did, or by its stored copy."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if model.source:
        return model.source
    return f"{path}:{model.name}" if path is not None and isinstance(model, Model) else "MODEL"


def _format_command(model_argument: str, settings: Mapping[str, Any], variant: Variant) -> str:
    words = ["fastac", "run", model_argument]
    for name, value in {**settings, "memory": variant.memory}.items():
        if isinstance(value, bool):
            words.append(format_flag(name if value else f"no_{name}"))
        else:
            is_printable = isinstance(value, str | int | float)
            words += [format_flag(name), str(value) if is_printable else name.upper()]
    return shlex.join(words)
