"""The study's experiments. Each runs its sweeps, and returns its tables and its figure."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import spearmanr

from fastac import plots
from fastac.analysis.result_types import Analysis
from fastac.plots.td_error import select_evaluations
from fastac.reports.aliasing import analyze_policies
from fastac.results.configuration import Configuration
from fastac.results.selection import group_configurations
from fastac.settings.training import NO_CRITIC
from fastac.statistics import Summary, difference, summarize
from fastac_bench.study.figures import (
    draw_alternatives_figure,
    draw_distractor_figure,
    draw_gain_figure,
    draw_memory_figure,
)
from fastac_bench.study.runner import SweepRunner

TableRow = dict[str, Any]  # a cell is text, a number, None, or a Summary as a dict
# A gain or loss counts if its entire interval lies beyond this fraction of the headroom.
_MIN_GAIN = 0.01
_GAP_TITLES = {
    "uniform gap": "Under the uniform policy",
    "final gap": "Under the symmetric critic's final policy",
}


class ExperimentResult(NamedTuple):
    tables: dict[str, list[TableRow]]
    figure: Figure


def run_overview_experiment(runner: SweepRunner) -> ExperimentResult:
    """Compare the final returns of the two critics."""
    results = runner.train("overview")
    rows = [
        {"model": model, "memory": memory}
        | _compute_mean_returns(configs)
        | {"gain": _compute_gain(*configs)._asdict()}
        for (model, memory), configs in group_configurations(results, ["model", "memory"]).items()
    ]
    return ExperimentResult({"overview": rows}, plots.curves_figure(results, Figure(), x="samples"))


def run_floor_experiment(runner: SweepRunner) -> ExperimentResult:
    """Compare each critic's TD error with the exact aliasing gap."""
    evaluations = runner.evaluate("floor")
    rows = [
        {
            "model": asymmetric.model,
            "exact gap": symmetric.floor,
            "symmetric error": summarize(symmetric.error)._asdict(),
            "asymmetric error": summarize(asymmetric.error)._asdict(),
        }
        for asymmetric, symmetric in zip(evaluations[::2], evaluations[1::2], strict=True)
    ]
    return ExperimentResult({"floor": rows}, plots.error_figure(evaluations, Figure()))


def run_memory_experiment(runner: SweepRunner) -> ExperimentResult:
    """Tabulate the gain for every memory at the smallest m, and the first memory at the largest."""
    results = runner.train("memory")
    steps = [config.settings["bootstrap"] for config in results]
    gains: dict[str, TableRow] = {}
    state_gains: dict[str, TableRow] = {}
    for (model, name, m), configs in group_configurations(
        results, ["model", "memory", "bootstrap"]
    ).items():
        if m in (min(steps), max(steps)):
            asymmetric, symmetric, state_only = configs
            for table, pair in [
                (gains, (asymmetric, symmetric)),
                (state_gains, (state_only, asymmetric)),
            ]:
                row = f"{name}, m = {m}"
                table.setdefault(row, {"memory": row})[model] = _compute_gain(*pair)._asdict()
    tables = {"memory": list(gains.values()), "state": list(state_gains.values())}
    return ExperimentResult(tables, draw_memory_figure(results))


def run_gain_experiment(runner: SweepRunner) -> ExperimentResult:
    """Relate the asymmetric critic's gain to the aliasing gap, over many models."""
    results, points = runner.train("gain"), []
    for asymmetric, symmetric in zip(results[::2], results[1::2], strict=True):
        baselines = symmetric.attributes
        headroom = baselines["mdp_return"] - baselines["uniform_return"]
        analyses = list(analyze_policies(symmetric).values())
        if headroom > analyses[0].rounding:  # otherwise all policies have the same return
            gaps = {
                name: _get_significant_gap(analysis) / headroom
                for name, analysis in zip(_GAP_TITLES, analyses, strict=True)
            }
            relative = _compute_gain(asymmetric, symmetric, unit=headroom)._asdict()
            points.append({"model": symmetric.model, **gaps, "relative gain": relative})
    gains = [Summary(**point["relative gain"]) for point in points]
    summary = {
        "models": len(points),
        f"gain above {_MIN_GAIN:.0%}": sum(
            gain.low is not None and gain.low > _MIN_GAIN for gain in gains
        ),
        f"loss above {_MIN_GAIN:.0%}": sum(
            gain.high is not None and gain.high < -_MIN_GAIN for gain in gains
        ),
        **{
            f"rank correlation with the {gap}": _compute_rank_correlation(
                [point[gap] for point in points], [gain.value for gain in gains]
            )
            for gap in _GAP_TITLES
        },
    }
    return ExperimentResult(
        {"gain": [summary], "gain by model": points}, draw_gain_figure(points, _GAP_TITLES)
    )


def run_distractor_experiment(runner: SweepRunner) -> ExperimentResult:
    """Measure the gain as an irrelevant hidden variable grows."""
    results, evaluations = runner.train("distractor"), runner.evaluate("distractor-error")
    rows: dict[str, TableRow] = {}
    for (model, preset), configs in group_configurations(results, ["model", "preset"]).items():
        asymmetric, symmetric, informed = configs
        row = rows.setdefault(model, {"model": model})
        row[f"gain, {preset}"] = _compute_gain(asymmetric, symmetric)._asdict()
        if preset == "paper":
            row["informed critic's gain, paper"] = _compute_gain(informed, symmetric)._asdict()
    figure = draw_distractor_figure(results, evaluations)
    return ExperimentResult({"distractor": list(rows.values())}, figure)


def run_markov_experiment(runner: SweepRunner) -> ExperimentResult:
    """Compare consecutive samples with independent ones."""
    results, evaluations = runner.train("markov"), runner.evaluate("markov-error")
    errors, rows = group_configurations(select_evaluations(evaluations), ["model", "discount"]), []
    for case, (independent, markov) in group_configurations(results, ["model", "discount"]).items():
        baseline, error = (entry.evaluation.error for entry in errors[case])
        rows.append(
            {
                "model": independent.model,
                "discount": str(independent.settings["discount"]),
                "critic's error, markov over exact": _compute_error_ratio(error, baseline),
                "return, exact": float(independent.final_return.mean()),
                "change with markov": _compute_gain(markov, independent)._asdict(),
            }
        )
    return ExperimentResult({"markov": rows}, plots.error_figure(evaluations, Figure()))


def run_alternatives_experiment(runner: SweepRunner) -> ExperimentResult:
    """Compare the belief-weighted critic and distillation with the two critics."""
    results, rows, variance_rows = runner.train("alternatives"), [], []
    for (model, memory), configs in group_configurations(results, ["model", "memory"]).items():
        means = _compute_mean_returns(configs)
        means["distill"] = means.pop(NO_CRITIC)
        optimum = configs[0].attributes["optimum_lower_bound"]
        rows.append({"model": model, "memory": memory, **means, "solver": optimum})
    for (model,), pair in group_configurations(runner.train("variance"), ["model"]).items():
        asymmetric, weighted = pair
        change = _compute_gain(weighted, asymmetric)._asdict()
        variance_rows.append({"model": model, **_compute_mean_returns(pair), "difference": change})
    tables = {"alternatives": rows, "variance": variance_rows}
    return ExperimentResult(tables, draw_alternatives_figure(results))


def _get_significant_gap(analysis: Analysis) -> float:
    return analysis.aliasing_gap if analysis.aliasing_gap > analysis.rounding else 0.0


def _compute_mean_returns(configurations: list[Configuration]) -> TableRow:
    return {
        config.settings["critic"]: float(config.final_return.mean()) for config in configurations
    }


def _compute_gain(first: Configuration, second: Configuration, *, unit: float = 1) -> Summary:
    return difference(first.final_return / unit, second.final_return / unit, paired=True)


def _compute_error_ratio(errors: np.ndarray, baseline: np.ndarray) -> TableRow | None:
    """Return the ratio of the geometric means over seeds, or None if an error is 0."""
    if not (errors.all() and baseline.all()):
        return None
    logs = difference(np.log(errors), np.log(baseline), paired=True)
    return {
        key: None if value is None else float(np.exp(value))
        for key, value in logs._asdict().items()
    }


def _compute_rank_correlation(first: list[float], second: list[float]) -> float | None:
    """Return Spearman's correlation, or None with fewer than five distinct values."""
    is_defined = min(len(set(first)), len(set(second))) >= 5
    return float(spearmanr(first, second).statistic) if is_defined else None
