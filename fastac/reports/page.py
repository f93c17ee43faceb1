"""`fastac.report`: render the tables and figures of a sweep or an evaluation into one HTML page."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fastac.analysis.evaluation_results import Evaluation
from fastac.diagnosis import summary
from fastac.diagnosis.result_types import Findings
from fastac.errors import InputError, format_option, require_extra
from fastac.reports.aliasing import analyze_cases
from fastac.reports.conclusions import list_conclusions
from fastac.reports.rendering import RenderedFigure, render_figure, write_page
from fastac.results import selection
from fastac.results.aggregation import aggregate_results
from fastac.results.comparison import compare
from fastac.results.configuration import Configuration
from fastac.results.filtering import get_setting_values
from fastac.results.optimum import find_optimum_bounds
from fastac.results.output_files import write_derived_file
from fastac.results.rounding import get_reference_return, zero_rounding_errors
from fastac.results.sweep import Results
from fastac.settings.training import Settings
from fastac.storage.source_kind import detect_source_kind

MAX_CONFIGURATIONS = 1000
_MAX_POLICIES = 6  # per model and memory
_MAX_AGGREGATED_METHODS = 24


def report(
    results: selection.ResultsSource | Findings | Evaluation | Sequence[Evaluation],
    out: str | os.PathLike[str],
    *,
    reach: float | None = None,
) -> None:
    """Write the conclusions, tables, figures and settings of some results to one HTML file.

    Args:
        results: Results, a configuration, what `diagnose_model` or `evaluate` returned, or the
            path of a results or evaluation file.
        out: The `.html` output path. An existing report is replaced.
        reach: A target return. If given, a sweep's report includes the time needed to reach it.

    Raises:
        InputError: There are more than 1,000 configurations, or `out` cannot be written.
    """
    require_extra("A report", "matplotlib", "jinja2")
    source: Any = results
    diagnosis = results if isinstance(results, Findings) else None
    if diagnosis is not None:
        if not diagnosis.has_runs:
            raise InputError(f"no run of the diagnosis finished: raise {format_option('timeout')}")
        source = diagnosis.results
    with write_derived_file(out, ".html", ".htm") as path:
        if not _is_evaluation(source):
            sweep = selection.as_results(source)
            _check_size(len(sweep))
            write_page(path, "page.html", _collect_sweep_contents(sweep, reach, diagnosis))
            return
        from fastac.plots.td_error import select_evaluations  # these import matplotlib
        from fastac.reports.evaluation import collect_evaluation_contents

        if reach is not None:
            raise InputError(f"{format_option('reach')} does not apply to an evaluation")
        items = select_evaluations(source)
        _check_size(len(items))
        name = Path(source).name if isinstance(source, str | os.PathLike) else "Evaluation"
        write_page(path, "evaluation.html", collect_evaluation_contents(items) | {"name": name})


def _is_evaluation(source: Any) -> bool:
    if isinstance(source, str | os.PathLike):
        return detect_source_kind(os.fspath(source)) == "evaluation"
    return not isinstance(source, Results | Configuration)


def _check_size(configuration_count: int) -> None:
    if not 1 <= configuration_count <= MAX_CONFIGURATIONS:
        raise InputError(
            f"a report shows 1 to {MAX_CONFIGURATIONS} configurations, and these are "
            f"{configuration_count}: change the selection"
        )


def _collect_sweep_contents(
    results: Results, reach: float | None, diagnosis: Findings | None
) -> dict[str, Any]:
    """Return the variables of the template page.html."""
    varying = list(dict.fromkeys(["model", *results.varying]))
    shared = {name: results[0].settings.get(name) for name in Settings.get_field_names()}
    comparison, cases = compare(results, reach=reach), analyze_cases(results)
    conclusions = (
        summary.list_conclusions(diagnosis)
        if diagnosis
        else list_conclusions(results, comparison, cases)
    )
    return _collect_aggregate_contents(results) | {
        "conclusions": conclusions,
        "diagnosis": diagnosis and _collect_diagnosis_contents(diagnosis),
        "name": results.path.name if results.path else "Results",
        "results": results,
        "comparison": comparison,
        "figures": list(_render_figures(results)),
        "optima": list(_tabulate_optima(results, varying)),
        "cases": cases,
        "shared": {
            name: value
            for name, value in shared.items()
            if name not in varying and value is not None
        },
        "varying": varying,
        "get_setting_values": get_setting_values,
        "list_baselines": _list_baselines,
        "failures": [
            (configuration.number, seed, error)
            for configuration in results
            for seed, error in zip(configuration.seeds, configuration.error, strict=True)
            if error
        ],
    }


def _collect_diagnosis_contents(diagnosis: Findings) -> dict[str, Any]:
    from fastac import plots

    return {
        "recommendation": diagnosis.recommendation,
        "figure": render_figure("What limits each result", plots.diagnosis_figure, diagnosis),
        "tables": [summary.build_gain_table(diagnosis), summary.build_loss_table(diagnosis)],
        "notes": [summary.describe_scale(diagnosis), *diagnosis.notes],
    }


def _collect_aggregate_contents(results: Results) -> dict[str, Any]:
    from fastac import plots

    model_count = len(selection.group_configurations(results, selection.MODEL_SETTINGS))
    if model_count == 1:
        return {"aggregate": None, "aggregate_skip_reason": ""}
    try:
        if len(results) > _MAX_AGGREGATED_METHODS * model_count:
            raise InputError(f"there are over {_MAX_AGGREGATED_METHODS} methods, so tune or select")
        aggregate = aggregate_results(results)
    except InputError as error:
        return {"aggregate": None, "aggregate_skip_reason": str(error)}
    figures = {
        "Aggregate statistics": plots.aggregate_figure,
        "Performance profiles": plots.profile_figure,
    }
    if aggregate.improvements:
        figures["Probability of improvement"] = plots.improvement_figure
    rendered = [render_figure(caption, draw, aggregate) for caption, draw in figures.items()]
    return {"aggregate": aggregate, "aggregate_figures": rendered}


def _list_baselines(configuration: Configuration) -> list[float | None]:
    names = "uniform_return", "mdp_return"
    return [get_reference_return(configuration.attributes, name) for name in names]


def _tabulate_optima(results: Results, varying: list[str]) -> Iterator[list[Any]]:
    optima = find_optimum_bounds(results)
    for configuration in results:
        bounds, finished = optima.get(configuration.number), configuration.finished
        if bounds is not None and finished.any():
            mean_return = float(configuration.final_return[finished].mean())
            yield [
                configuration.number,
                *get_setting_values(configuration, varying),
                zero_rounding_errors(mean_return, configuration.attributes),
                str(bounds),
                zero_rounding_errors(
                    max(bounds.lower - mean_return, 0.0), configuration.attributes
                ),
            ]


def _render_figures(results: Results) -> Iterator[RenderedFigure]:
    from fastac import plots

    for (model,) in selection.group_configurations(results, ["model"]):
        model_results = results.select(model=model)
        yield render_figure(f"{model}: learning curves", plots.curves_figure, model_results)
        yield render_figure(f"{model}: final returns", plots.returns_figure, model_results)
        for (memory,), group in selection.group_configurations(model_results, ["memory"]).items():
            for noun, dataset, draw in [
                ("policies", "policy", plots.policy_figure),
                ("controllers", "node_transitions", plots.controller_figure),
            ]:
                if numbers := [
                    configuration.number
                    for configuration in group
                    if dataset in configuration and configuration.finished.any()
                ]:
                    caption = f"{model}, {memory}: the best seeds' {noun}"
                    if len(numbers) > _MAX_POLICIES:
                        caption += f" (the first {_MAX_POLICIES} of {len(numbers)} configurations)"
                    yield render_figure(
                        caption, draw, model_results.select(config=numbers[:_MAX_POLICIES])
                    )
