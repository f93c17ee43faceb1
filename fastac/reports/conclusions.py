"""The sentences that a report of a sweep begins with."""

from collections.abc import Iterator

from fastac.reports.aliasing import AliasingCase
from fastac.results import selection
from fastac.results.comparison import Comparison, ComparisonRow, get_final_returns
from fastac.results.sweep import Results
from fastac.statistics import describe_intervals, passes_t_test

_MAX_DIFFERENCES = _MAX_CAUSES = 4
_NEGLIGIBLE_FRACTION = 1e-3  # of the model's largest mean return


def list_conclusions(
    results: Results, comparison: Comparison, cases: list[AliasingCase]
) -> list[str]:
    """Return a paragraph on each model's returns, and then the causes of the critic's bias."""
    rows = {row.config: row for row in comparison.rows}
    returns = {run.number: list(get_final_returns(run).values()) for run in results}
    paragraphs = []
    for model, group in selection.group_by_problem(results).items():
        model_rows = [rows[configuration.number] for configuration in group]
        sentences = _describe_model(model, model_rows, rows, returns, comparison.level)
        paragraphs.append(" ".join(sentences))
    causes = []
    for case in cases:
        # The final policy comes last, and is where learning stalled.
        for analysis in reversed(case.analyses.values()):
            if analysis.diagnosis.misrankings or analysis.learning_bias:
                causes.append(f"{case.label}: {analysis.conclusion}")
                break
    return paragraphs + causes[:_MAX_CAUSES]


def _describe_model(
    model: str,
    rows: list[ComparisonRow],
    all_rows: dict[int, ComparisonRow],
    returns: dict[int, list[float]],
    level: float,
) -> Iterator[str]:
    means = {row.config: row.mean.value for row in rows if row.mean}
    if not means:
        yield f"No run on {model} has finished."
        return
    best = all_rows[max(means, key=means.__getitem__)]
    yield f"On {model}, the highest mean return is {means[best.config]:.4g}, with {best.label}."
    min_size = _NEGLIGIBLE_FRACTION * max(map(abs, means.values()))
    compared = [(row, row.difference) for row in rows if row.difference]
    compared.sort(key=lambda pair: -abs(pair[1].mean.value))
    sentences = []
    for row, difference in compared:
        value, low, high = difference.mean
        if low is None or high is None or not (low > min_size or high < -min_size):
            continue
        samples = returns[row.config], returns[difference.baseline]
        if difference.interval_kind == "confidence" or passes_t_test(
            *samples, level, difference.paired
        ):
            sentences.append(
                f"The return with {row.label} is {abs(value):.4g} "
                f"{'higher' if value > 0 else 'lower'} than with "
                f"{all_rows[difference.baseline].label} "
                f"({describe_intervals([difference.interval_kind], level)} "
                f"{low:.4g} to {high:.4g})."
            )
    yield from sentences[:_MAX_DIFFERENCES]
    if len(sentences) > _MAX_DIFFERENCES:
        yield f"The tables show {len(sentences) - _MAX_DIFFERENCES} smaller differences."
    elif len(sentences) < len(compared):
        yield f"The seeds show no {'other ' if sentences else ''}clear difference from a baseline."
