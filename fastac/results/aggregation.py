"""`fastac.aggregate_results`: compare methods across models, on normalized returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastac.errors import InputError, format_option, join_truncated
from fastac.results import selection, stratified
from fastac.results.comparison import Against, find_baselines, parse_level
from fastac.results.configuration import Configuration
from fastac.results.filtering import get_setting_values
from fastac.results.normalization import ReturnScale, compute_return_scale, parse_references
from fastac.results.sweep import Results
from fastac.results.tables import Table, TabularResult
from fastac.results.tuning import Tuning, get_tuning
from fastac.statistics import DEFAULT_LEVEL, MIN_INTERVAL_SEEDS, Summary, format_intervals

_STATISTICS = {
    "iqm": stratified.compute_iqm,
    "mean": stratified.compute_mean,
    "median": stratified.compute_median,
    "optimality_gap": stratified.compute_optimality_gap,
}
STATISTIC_TITLES = {
    "iqm": "IQM",
    "mean": "mean",
    "median": "median",
    "optimality_gap": "optimality gap",
}


@dataclass(frozen=True, eq=False)
class MethodScores:
    """The normalized final returns of one method on all models.

    Attributes:
        label: The method's name, from `settings`.
        settings: Its critic, and the settings that distinguish it from other methods.
        configs: Its configuration number on each model.
        seeds: The seed of each score, [seed, model].
        scores: The normalized final returns, [seed, model], as rliable takes them.
        iqm: The interquartile mean of all scores, as (value, low, high).
        mean: The mean of the models' means.
        median: The median of the models' means.
        optimality_gap: The mean amount by which a score is below 1.
        interval_kind: "confidence", "range" or None.
    """

    label: str
    settings: dict[str, Any]
    configs: list[int]
    seeds: np.ndarray
    scores: np.ndarray
    iqm: Summary
    mean: Summary
    median: Summary
    optimality_gap: Summary
    interval_kind: str | None


@dataclass(frozen=True)
class Improvement:
    """The comparison of a method with its baseline, corrected for the number of comparisons.

    Attributes:
        method: The method's label.
        baseline: The baseline's label.
        probability: The probability that a run of the method beats a run of the baseline on the
            same model, averaged over the models, as (value, low, high). A tie counts as half.
        iqm_difference: The method's IQM minus the baseline's.
        p_value: The Holm-adjusted p-value of a two-sided permutation test of `probability`.
        interval_kind: "confidence", "range" or None.
    """

    method: str
    baseline: str
    probability: Summary
    iqm_difference: Summary
    p_value: float
    interval_kind: str | None


@dataclass(frozen=True, repr=False, eq=False)
class Aggregate(TabularResult):
    """The result of `aggregate_results`. Printing it shows the tables.

    Attributes:
        level: The level of each confidence interval in `methods`.
        adjusted_level: The Bonferroni-adjusted level of each one in `improvements`.
        models: The scale of each model, in the order of the scores' columns.
        clusters: A number for each of `models`. Models with the same actions have the same number,
            and their seeds are resampled together.
        methods: The scores and statistics of each method.
        improvements: The comparison of each method that has a baseline.
        excluded_models: The models on which no known policy beats the trivial return.
        incomplete_configs: The configurations of which some runs are not among the scores.
        estimated_models: The models on which some returns are estimates from episodes.
        tuning: How hyperparameters were selected, or None.
    """

    level: float
    adjusted_level: float
    models: list[ReturnScale]
    clusters: list[int]
    methods: list[MethodScores]
    improvements: list[Improvement]
    excluded_models: list[str]
    incomplete_configs: list[int]
    estimated_models: list[str]
    tuning: Tuning | None

    @property
    def has_confidence_interval(self) -> bool:
        """Whether `level` applies to any figure."""
        return any(method.interval_kind == "confidence" for method in self.methods)

    def tables(self) -> dict[str, Table]:
        """Return each table as text by its title, with the headers as its first row."""
        scores = [
            ["method", *(method.label for method in self.methods)],
            ["seeds", *(str(len(method.scores)) for method in self.methods)],
        ]
        for name in ("iqm", "mean", "optimality_gap"):
            summaries = [getattr(method, name) for method in self.methods]
            scores += self._format_columns(STATISTIC_TITLES[name], summaries)
        rows = self.improvements
        improvements = [
            ["method", *(row.method for row in rows)],
            ["against", *(row.baseline for row in rows)],
            *self._format_columns("IQM gain", [row.iqm_difference for row in rows]),
            *self._format_columns("P(improvement)", [row.probability for row in rows]),
            ["adjusted p", *(f"{row.p_value:.2g}" for row in rows)],
        ]
        scales = [
            ["model", *(scale.model for scale in self.models)],
            ["trivial return", *(f"{scale.trivial_return:.5g}" for scale in self.models)],
            ["best known", *(f"{scale.best_known_return:.5g}" for scale in self.models)],
            ["source", *(scale.source for scale in self.models)],
        ]
        columns_by_title = {
            "Normalized final return": scores,
            "Improvement over the baseline": improvements,
            "Normalization": scales,
        }
        tables = {
            title: [list(row) for row in zip(*columns, strict=True)]
            for title, columns in columns_by_title.items()
            if len(columns[0]) > 1
        }
        return tables | (self.tuning.build_tables() if self.tuning else {})

    def notes(self) -> list[str]:
        """Return the caveats that apply to these statistics."""
        notes = ["A score is 0 at the trivial return and 1 at the best known return."]
        kinds = {method.interval_kind for method in self.methods}
        if "range" in kinds:
            notes.append(
                f"A confidence interval needs {MIN_INTERVAL_SEEDS} seeds on each model. A range "
                "spans the values with every model at its worst and at its best seed."
            )
        if None in kinds:
            notes.append("One seed gives no interval.")
        if len(set(self.clusters)) < len(self.clusters):
            notes.append("Models with the same actions are resampled together, seed by seed.")
        if len(self.improvements) > 1:
            note = f"The p-values have Holm's correction for {len(self.improvements)} comparisons"
            if any(row.interval_kind == "confidence" for row in self.improvements):
                note += f", and each of their intervals has level {100 * self.adjusted_level:.4g}%"
            notes.append(f"{note}.")
        names_by_text: dict[str, Sequence[Any]] = {
            "Excluded, since no known policy beats the trivial return:": self.excluded_models,
            "Unfinished, failed and surplus runs are excluded: configuration": (
                self.incomplete_configs
            ),
            "Returns are estimates from episodes:": self.estimated_models,
        }
        for text, names in names_by_text.items():
            if names:
                notes.append(f"{text} {', '.join(map(str, names))}.")
        return notes + (self.tuning.list_notes() if self.tuning else [])

    def _format_columns(self, header: str, summaries: list[Summary]) -> Table:
        format_score = "{:z.3f}".format
        interval_header, intervals = format_intervals(summaries, self.level, format_score)
        values = [format_score(summary.value) for summary in summaries]
        return [[header, *values], [interval_header, *intervals]]


def aggregate_results(
    results: selection.ResultsSource,
    against: Against = None,
    level: float = DEFAULT_LEVEL,
    reference: Mapping[str, Sequence[float]] | None = None,
) -> Aggregate:
    """Compare methods across models, on final returns normalized from 0 to 1.

    A method is a choice of the settings that vary within a model. The score 0 is the better of the
    uniform policy and the best constant action, or for a simulator the untrained policy. The score
    1 is the higher of the solver's lower bound and the best return of any run in the file.

    Args:
        results: Results with every method on every model, or the path of such a file.
        against: The baseline, as for `compare`.
        level: The confidence level, from 0.5 to 0.999.
        reference: Returns `(trivial, best known)` to use instead, by the model's name.

    Returns:
        The scores, their statistics, and each method's improvement over its baseline.

    Raises:
        InputError: An argument is invalid, a method has no finished run on some model, or no model
            can be normalized.
    """
    results, level = selection.as_results(results), parse_level(level)
    model_groups = selection.group_by_problem(results)
    scales = _find_scales(results, model_groups, reference or {})
    included = [run for label in scales for run in model_groups[label]]
    action_names = [model_groups[label][0].action_names for label in scales]
    clusters = [action_names.index(names) for names in action_names]
    methods, incomplete_configs = [], []
    candidates = sorted(
        results.distinguishing, key=lambda name: (name != "algorithm", name != "critic")
    )
    method_names = selection.list_splitting_settings(included, candidates, selection.MODEL_SETTINGS)
    method_names = method_names or ["critic"]
    for runs in _group_methods({label: model_groups[label] for label in scales}, method_names):
        methods.append(_score_method(runs, method_names, list(scales.values()), clusters, level))
        seed_count = len(methods[-1].scores)
        incomplete_configs += [run.number for run in runs if len(run.seeds) > seed_count]
    pairs = _pair_with_baselines(methods, find_baselines(results, against))
    adjusted_level = 1 - (1 - level) / max(len(pairs), 1)
    return Aggregate(
        level,
        adjusted_level,
        list(scales.values()),
        clusters,
        methods,
        _compare_pairs(pairs, clusters, adjusted_level),
        [label for label in model_groups if label not in scales],
        sorted(incomplete_configs),
        [label for label in scales if any(map(selection.is_estimated, model_groups[label]))],
        get_tuning(results),
    )


def _find_scales(
    results: Results,
    model_groups: dict[str, list[Configuration]],
    reference: Mapping[str, Sequence[float]],
) -> dict[str, ReturnScale]:
    """Normalize by the entire sweep, so that selecting configurations changes no score."""
    given = parse_references(reference, list(model_groups))
    all_runs = selection.group_configurations(results.get_entire_sweep(), selection.MODEL_SETTINGS)
    scales = {}
    for label, group in model_groups.items():
        runs = all_runs[get_setting_values(group[0], selection.MODEL_SETTINGS)]
        if scale := given.get(label) or compute_return_scale(label, runs):
            scales[label] = scale
    if not scales:
        raise InputError(
            "no known policy beats the trivial return on "
            f"{join_truncated(list(model_groups), ', ')}, so there is no scale: "
            f"train longer, or give {format_option('reference')}"
        )
    return scales


def _group_methods(
    model_groups: dict[str, list[Configuration]], names: list[str]
) -> list[list[Configuration]]:
    """Return the configurations for each value of `names`, in the order of `model_groups`."""
    model_labels = {run.number: label for label, group in model_groups.items() for run in group}
    runs = [run for group in model_groups.values() for run in group]
    methods = []
    for group in selection.group_configurations(runs, names).values():
        label = selection.format_label(group[0], names)
        finished = [run for run in group if run.finished.any()]
        by_model = {model_labels[run.number]: run for run in finished}
        if missing := [model for model in model_groups if model not in by_model]:
            raise InputError(
                f"the method {label} has no finished run on {join_truncated(missing, ', ')}, but "
                "an aggregate needs every method on every model: exclude that method or model"
            )
        if len(finished) > len(by_model):
            numbers = ", ".join(str(run.number) for run in finished)
            raise InputError(f"the method {label} is repeated in configurations {numbers}")
        methods.append([by_model[model] for model in model_groups])
    return methods


def _score_method(
    runs: list[Configuration],
    names: list[str],
    scales: list[ReturnScale],
    clusters: list[int],
    level: float,
) -> MethodScores:
    seed_count = min(int(run.finished.sum()) for run in runs)  # equal weight for every model
    seeds, strata = [], []
    for run, scale in zip(runs, scales, strict=True):
        rows = np.flatnonzero(run.finished)
        rows = rows[np.argsort(run.seeds[rows])][:seed_count]
        seeds.append(run.seeds[rows])
        strata.append(scale.normalize(run.final_return[rows]))
    summaries = {
        name: stratified.summarize_strata(strata, clusters, statistic, level)
        for name, statistic in _STATISTICS.items()
    }
    return MethodScores(
        selection.format_label(runs[0], names),
        {name: runs[0].settings[name] for name in ("critic", *names)},
        [run.number for run in runs],
        np.column_stack(seeds),
        np.column_stack(strata),
        **summaries,
        interval_kind=summaries["iqm"].interval_kind,
    )


def _pair_with_baselines(
    methods: list[MethodScores], baselines: dict[int, Configuration]
) -> list[tuple[MethodScores, MethodScores]]:
    method_by_config = {number: method for method in methods for number in method.configs}
    pairs = []
    for method in methods:
        numbers = [baselines[number].number for number in method.configs if number in baselines]
        baseline = method_by_config.get(numbers[0], method) if numbers else method
        if baseline is not method:
            pairs.append((method, baseline))
    return pairs


def _compare_pairs(
    pairs: list[tuple[MethodScores, MethodScores]], clusters: list[int], level: float
) -> list[Improvement]:
    p_values = [
        stratified.compute_improvement_p_value(
            list(method.scores.T),
            list(baseline.scores.T),
            clusters,
            list(map(np.array_equal, method.seeds.T, baseline.seeds.T, strict=True)),
        )
        for method, baseline in pairs
    ]
    improvements = []
    for (method, baseline), p_value in zip(
        pairs, stratified.adjust_p_values(p_values), strict=True
    ):
        probability, difference = (
            stratified.summarize_contrast(
                list(method.scores.T), list(baseline.scores.T), clusters, statistic, level
            )
            for statistic in (stratified.compute_improvement_probability, stratified.subtract_iqms)
        )
        improvements.append(
            Improvement(
                method.label, baseline.label, probability, difference, p_value,
                probability.interval_kind,
            )
        )  # fmt: skip
    return improvements
