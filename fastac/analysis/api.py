"""`fastac.analyze`: the exact analysis of a policy on a model, or of a finished run."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack, overload

from fastac.analysis.fixed_policy import analyze_policy
from fastac.analysis.policy_source import PolicyLike, is_results, resolve_policy
from fastac.analysis.result_types import Analysis, RunAnalysis
from fastac.errors import InputError, format_option
from fastac.models.finite import Model
from fastac.results.configuration import Configuration
from fastac.results.sweep import Results
from fastac.settings.analysis import (
    ANALYZE_SETTINGS,
    PolicyOptions,
    ReplayOptions,
    check_option_names,
    expand_grid,
)
from fastac.settings.docstrings import document_options
from fastac.settings.option_types import AnalyzeOptions, ModelAnalysisOptions, RunAnalysisOptions
from fastac.settings.training import check_information
from fastac.utils.blas import limit_blas_threads

# The arguments' values decide between one result and a list, and a path may name a model or
# results. Type checkers therefore accept the uses of each alternative.
if TYPE_CHECKING:

    class AnalysisOrList(Analysis, Sequence[Analysis]): ...

    class RunAnalysisOrList(RunAnalysis, Sequence[RunAnalysis]): ...

    class AnyAnalysis(Analysis, RunAnalysis): ...

    class AnyAnalysisOrList(AnyAnalysis, Sequence[AnyAnalysis]): ...
else:
    AnalysisOrList = Analysis | list[Analysis]
    RunAnalysisOrList = RunAnalysis | list[RunAnalysis]
    AnyAnalysisOrList = AnalysisOrList | RunAnalysisOrList


@overload
def analyze(
    source: Configuration, policy: None = None, **options: Unpack[RunAnalysisOptions]
) -> RunAnalysis: ...
@overload
def analyze(
    source: Results, policy: None = None, **options: Unpack[RunAnalysisOptions]
) -> RunAnalysisOrList: ...
@overload
def analyze(
    source: Model, policy: PolicyLike = None, **options: Unpack[ModelAnalysisOptions]
) -> AnalysisOrList: ...
@overload
def analyze(
    source: str | os.PathLike[str], policy: PolicyLike = None, **options: Unpack[AnalyzeOptions]
) -> AnyAnalysisOrList: ...
@document_options(
    AnalyzeOptions,
    td_steps="Critic updates in Theorem 1. Default: 10000.",
    critic="The critics to compare. Default: asymmetric, symmetric and state, and informed if "
    "`information` is given.",
)
@limit_blas_threads()
def analyze(
    source: str | os.PathLike[str] | Model | Results | Configuration,
    policy: PolicyLike = None,
    **options: Any,
) -> Analysis | list[Analysis] | RunAnalysis | list[RunAnalysis]:
    """Compute exact values and the terms of the bounds, in the model's reward units.

    Args:
        source: A finite model (a built-in name, a path, `RESULTS:NAME` or a `Model`), or results
            (a path, `FILE:CONFIG`, `Results` or one configuration).
        policy: For a model, the policy to analyze: None for the uniform policy, an array
            [agent state, action] or its file, an exported policy, or results.
        **options: `policy_seed` and `effort`. For results, also `best` and `policies`. For a
            model, also the settings of the memory, the critic and the features.

    Returns:
        An `Analysis` for a model, or a `RunAnalysis` of one seed for results. Several values of a
        setting other than `critic`, or several configurations, give a list.

    Raises:
        InputError: The model is not finite, or the policy or an option does not fit it.
        NumericalError: A linear solver did not converge.
    """
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    policy_options = PolicyOptions(
        policy, options.pop("policy_seed", None), options.pop("effort", None)
    )
    options = {name: value for name, value in options.items() if value is not None}
    analyses: list[Analysis] | list[RunAnalysis]
    if is_results(source):
        from fastac.analysis.replay import analyze_results  # imports the training code

        if policy is not None:
            raise InputError(
                f"{format_option('policy')} applies to a model, not to results: analyze the model "
                f"with {format_option('policy', 'FILE:CONFIG')}"
            )
        names = ReplayOptions.get_field_names()
        check_option_names(options, names, "results")
        analyses = analyze_results(source, policy_options, ReplayOptions(*map(options.get, names)))
    else:
        check_option_names(options, ANALYZE_SETTINGS, "a model's analysis")
        policy_source = resolve_policy(policy_options.policy, policy_options.policy_seed)
        critics = None
        if (critic_option := options.pop("critic", None)) is not None:
            critics = [settings.critic for settings in expand_grid({"critic": critic_option})]
            check_information(critics, expand_grid(options))
        analyses = [
            analyze_policy(source, policy_source, settings, critics, policy_options.effort)
            for settings in expand_grid(options)
        ]
    return analyses[0] if len(analyses) == 1 else analyses
