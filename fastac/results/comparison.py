"""`fastac.compare`: final returns with intervals, their differences, and time to a return."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastac.errors import InputError
from fastac.results import selection
from fastac.results.configuration import Configuration
from fastac.results.differing_defaults import (
    DIFFERING_DEFAULTS_TITLE,
    find_differing_defaults,
    tabulate_settings,
)
from fastac.results.filtering import get_setting_values
from fastac.results.rounding import get_rounding_tolerance
from fastac.results.sweep import Results
from fastac.results.tables import TabularResult
from fastac.results.tuning import Tuning, get_tuning
from fastac.settings.parsers import create_number_parser, parse_value
from fastac.statistics import (
    DEFAULT_LEVEL,
    MIN_INTERVAL_SEEDS,
    STATISTICS,
    Summary,
    difference,
    format_intervals,
    median_time,
    summarize,
)

_CHUNK_EVALUATIONS = 2**20  # evaluations
# As in typeshed: a value that is None only in cases that the caller can rule out.
type MaybeNone = Any
Against = int | Mapping[str, Any] | None


@dataclass(frozen=True)
class Difference:
    """A configuration's final return minus that of its baseline.

    Attributes:
        baseline: The number of the baseline configuration.
        paired: Whether both have the same seeds, which are then resampled together.
        mean: The difference of the means, as (value, low, high).
        iqm: The difference of the interquartile means.
        interval_kind: "confidence", "range" or None.
    """

    baseline: int
    paired: bool
    mean: Summary
    iqm: Summary
    interval_kind: str | None = None


@dataclass(frozen=True)
class Reach:
    """When the return first reached the target. A run that never does counts as infinitely slow.

    Attributes:
        seeds: The number of runs that reached the target.
        iterations: The median number of iterations over all seeds, as (value, low, high).
        samples: The median number of samples, or None for the expected sampler.
        interval_kind: "confidence", "range" or None.
    """

    seeds: int
    iterations: Summary
    samples: Summary | MaybeNone
    interval_kind: str | None = None


@dataclass(frozen=True)
class ComparisonRow:
    """The statistics of one configuration, which are None if it has no finished run.

    Attributes:
        config: The configuration's number.
        label: The settings that distinguish it.
        returns: "exact" or "estimated".
        seeds: The number of finished runs, which the statistics use.
        left_out: The number of unfinished and failed runs.
        mean: The mean final return, as (value, low, high).
        iqm: The interquartile mean of the final returns.
        difference: The difference from its baseline, if it has one.
        reach: The time to the target return, if one was given.
        interval_kind: "confidence", "range" or None, for `mean` and `iqm`.
        differing_defaults: The settings that differ between the rows but that `label` omits.
        step_limit: Its `max_episode_steps`. Only returns with equal limits are comparable.
    """

    config: int
    label: str
    returns: str
    seeds: int
    left_out: int
    mean: Summary | MaybeNone
    iqm: Summary | MaybeNone
    difference: Difference | MaybeNone
    reach: Reach | MaybeNone
    interval_kind: str | None = None
    differing_defaults: dict[str, Any] = field(default_factory=dict)
    step_limit: int | None = None


@dataclass(frozen=True, repr=False)
class Comparison(TabularResult):
    """The result of `compare`. `comparison[i]` is a row, and printing it shows the tables.

    Attributes:
        level: The level of each interval whose `interval_kind` is "confidence".
        target: The return that `reach` gave, or None.
        rows: One `ComparisonRow` for each configuration.
        tuning: How hyperparameters were selected, or None.
    """

    level: float
    target: float | None
    rows: list[ComparisonRow]
    tuning: Tuning | None = None

    def __getitem__(self, index: int) -> ComparisonRow:
        return self.rows[index]

    @property
    def has_confidence_interval(self) -> bool:
        """Whether `level` applies to any figure."""
        parts = [part for row in self.rows for part in (row, row.difference, row.reach) if part]
        return any(part.interval_kind == "confidence" for part in parts)

    def tables(self) -> dict[str, list[list[str]]]:
        """Return each table as text by its title, with the headers as its first row."""
        differences = {row.config: row.difference for row in self.rows if row.difference}
        reaches = {row.config: row.reach for row in self.rows if row.reach}
        tables = {
            "Final return": self._build_table(
                "seeds",
                {row.config: str(row.seeds) for row in self.rows},
                {"mean": [row.mean for row in self.rows], "IQM": [row.iqm for row in self.rows]},
            ),
            "Difference in final return": self._build_table(
                "against",
                {config: str(gain.baseline) for config, gain in differences.items()},
                {
                    "mean": [gain.mean for gain in differences.values()],
                    "IQM": [gain.iqm for gain in differences.values()],
                },
            ),
            f"Median time to a return of {self.target or 0:g}": self._build_table(
                "reached",
                {row.config: f"{row.reach.seeds} of {row.seeds}" for row in self.rows if row.reach},
                {
                    "iterations": [reach.iterations for reach in reaches.values()],
                    "samples": [reach.samples for reach in reaches.values()],
                },
                _format_time,
            ),
            DIFFERING_DEFAULTS_TITLE: tabulate_settings(
                {row.config: row.differing_defaults for row in self.rows}
            ),
        }
        tables |= self.tuning.build_tables() if self.tuning else {}
        return {title: table for title, table in tables.items() if len(table) > 1}

    def _build_table(
        self,
        header: str,
        cell_by_config: dict[int, str],
        summaries: dict[str, Sequence[Summary | None]],
        format_value: Callable[[float], str] = "{:.5g}".format,
    ) -> list[list[str]]:
        """Build one row for each key of `cell_by_config`, and two columns for each summary."""
        labels = {row.config: row.label for row in self.rows}
        columns = [
            ["config", *map(str, cell_by_config)],
            ["", *(labels[config] for config in cell_by_config)],
            [header, *cell_by_config.values()],
        ]
        for name, column in summaries.items():
            interval_header, intervals = format_intervals(column, self.level, format_value)
            columns.append([name, *(format_value(cell.value) if cell else "-" for cell in column)])
            columns.append([interval_header, *intervals])
        return [list(row) for row in zip(*columns, strict=True)]

    def notes(self) -> list[str]:
        """Return the caveats that apply to these statistics."""
        has_several_limits = len({row.step_limit for row in self.rows}) > 1
        conditions = {
            "Returns cover only the steps up to max_episode_steps": lambda row: (
                has_several_limits and row.step_limit
            ),
            "One seed gives no interval": lambda row: row.seeds == 1,
            f"A confidence interval needs {MIN_INTERVAL_SEEDS} seeds, so the range is shown": (
                lambda row: row.interval_kind == "range"
            ),
            "Too few seeds for an interval of the median": lambda row: (
                row.reach and row.reach.interval_kind == "range"
            ),
            "Unfinished and failed runs are left out": lambda row: row.left_out,
            "Returns are estimates from episodes": lambda row: row.returns == "estimated",
            "A lucky estimate can reach the return early": lambda row: (
                row.returns == "estimated" and row.reach
            ),
        }
        return [
            f"{text}: configuration {', '.join(numbers)}."
            for text, applies in conditions.items()
            if (numbers := [str(row.config) for row in self.rows if applies(row)])
        ] + (self.tuning.list_notes() if self.tuning else [])


def compare(
    results: selection.ResultsSource,
    against: Against = None,
    reach: float | None = None,
    level: float = DEFAULT_LEVEL,
) -> Comparison:
    """Compare final returns over seeds, by their mean and their interquartile mean.

    Args:
        results: Results, a configuration, or a path that may end in `:CONFIG`.
        against: The baseline: a configuration's number, or settings such as {"critic": "state"},
            which pair each configuration with the one that differs only in those. Default: the
            symmetric critic if critics vary, and otherwise each model's first configuration.
        reach: A target return. Adds the iterations and samples that were needed to reach it.
        level: The confidence level, from 0.5 to 0.999.

    Returns:
        A `Comparison` with one row for each configuration.

    Raises:
        InputError: The results cannot be read, an argument is invalid, or `against` has no match.
    """
    results = selection.as_results(results)
    level, tuning = parse_level(level), get_tuning(results)
    if reach is not None:
        reach = parse_value("reach", reach, create_number_parser("a number", math.isfinite))
    baselines = find_baselines(results, against)
    names = selection.find_distinguishing_settings(results) or ["model", "memory", "critic"]
    tuned_names = tuning.settings if tuning else []
    default_names = [name for name in find_differing_defaults(results) if name not in tuned_names]
    rows = []
    for configuration in results:
        returns = get_final_returns(configuration)
        tolerance = get_rounding_tolerance(configuration.attributes)
        mean, iqm = (
            summarize(list(returns.values()), statistic, level).zero_below(tolerance)
            if returns
            else None
            for statistic in STATISTICS.values()
        )
        rows.append(
            ComparisonRow(
                configuration.number,
                selection.format_label(configuration, names),
                configuration.attributes["returns"],
                len(returns),
                len(configuration.seeds) - len(returns),
                mean,
                iqm,
                _compute_difference(returns, baselines.get(configuration.number), level),
                _compute_time_to_target(configuration, reach, level)
                if returns and reach is not None
                else None,
                mean.interval_kind if mean else None,
                dict(
                    zip(
                        default_names, get_setting_values(configuration, default_names), strict=True
                    )
                ),
                configuration.settings.get("max_episode_steps"),
            )
        )
    return Comparison(level, reach, rows, tuning)


def parse_level(level: Any) -> float:
    """Validate a confidence level."""
    parser = create_number_parser("a number from 0.5 to 0.999", lambda x: 0.5 <= x <= 0.999)
    return float(parse_value("level", level, parser))


def find_iterations_to_target(configuration: Configuration, target: float) -> np.ndarray:
    """Return each seed's first evaluated iteration with a return of at least `target`, or inf."""
    returns, schedule = configuration["expected_return"], configuration.curves["expected_return"]
    first_iterations = np.full(len(returns), np.inf)
    for index in range(len(returns)):
        for start in range(0, len(schedule), _CHUNK_EVALUATIONS):
            rows = slice(start, start + _CHUNK_EVALUATIONS)
            if (reached := returns[index, rows] >= target).any():
                first_iterations[index] = schedule[rows][reached.argmax()]
                break
    return first_iterations


def get_final_returns(configuration: Configuration) -> dict[int, float]:
    """Return the final return of each finished run, in the order of the seeds."""
    runs = zip(configuration.seeds.tolist(), configuration.final_return, strict=True)
    return {seed: value for seed, value in sorted(runs) if not math.isnan(value)}


def find_baselines(results: Results, against: Against) -> dict[int, Configuration]:
    """Return the baseline of each configuration that has one, by its number."""
    filters = {"config": against} if isinstance(against, int | np.integer) else dict(against or {})
    if not filters and "critic" in results.varying:
        critics = [configuration.settings["critic"] for configuration in results]
        filters = {"critic": "symmetric" if "symmetric" in critics else critics[0]}
    free_names = results.distinguishing
    if filters and "config" not in filters:
        free_names = selection.add_dependent_settings(results, [*filters])
    fixed_names = [name for name in results.distinguishing if name not in free_names]
    ignores_model = bool({"config", *selection.MODEL_SETTINGS} & filters.keys())

    def get_group_key(configuration: Configuration) -> tuple[Any, ...]:
        return ignores_model or configuration.problem_key, *get_setting_values(
            configuration, fixed_names
        )

    first_by_key = {
        get_group_key(configuration): configuration
        for configuration in reversed(results.select(**filters))
    }
    candidates = {
        configuration.number: first_by_key.get(get_group_key(configuration), configuration)
        for configuration in results
    }
    baselines = {
        number: baseline for number, baseline in candidates.items() if baseline.number != number
    }
    if against is not None and not baselines:
        raise InputError(f"no other configuration can be compared against {filters}")
    return baselines


def _compute_difference(
    returns: dict[int, float], baseline: Configuration | None, level: float
) -> Difference | None:
    if not returns or baseline is None or not (baseline_returns := get_final_returns(baseline)):
        return None
    paired = returns.keys() == baseline_returns.keys()
    mean, iqm = (
        difference(
            list(returns.values()), list(baseline_returns.values()), statistic, level, paired
        ).zero_below(get_rounding_tolerance(baseline.attributes))
        for statistic in STATISTICS.values()
    )
    return Difference(baseline.number, paired, mean, iqm, mean.interval_kind)


def _compute_time_to_target(configuration: Configuration, target: float, level: float) -> Reach:
    times = find_iterations_to_target(configuration, target)[configuration.finished]
    step_samples = configuration.step_samples
    samples = median_time(times * step_samples, level) if step_samples else None
    iterations = median_time(times, level)
    return Reach(int(np.isfinite(times).sum()), iterations, samples, iterations.interval_kind)


def _format_time(value: float) -> str:
    return "not reached" if value == math.inf else f"{value:,.0f}"
