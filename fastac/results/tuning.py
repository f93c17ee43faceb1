"""Select hyperparameters on some seeds, and keep the other seeds for reporting.

The best of several configurations on the same seeds is biased upward, and more so for a method with
more candidates. Held-out seeds have no such bias.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fastac.errors import InputError, format_count, format_option
from fastac.results import selection
from fastac.results.configuration import Configuration
from fastac.results.filtering import get_setting_values, parse_setting_name
from fastac.results.rounding import get_rounding_tolerance
from fastac.results.sweep import Results
from fastac.results.tables import Table
from fastac.settings.parsers import create_integer_parser, parse_value
from fastac.storage.config_record import ConfigRecord
from fastac.storage.sweep_state import SweepState

# What is compared, and the training budget: "all" does not tune these.
_COMPARED_SETTINGS = ("algorithm", "memory", "critic", "information", "expert", "initial_policy")
_BUDGET_SETTINGS = (
    *("iterations", "total_steps", "td_steps", "npg_steps", "sampler"),
    *("expert_queries", "expert_steps"),
)
_MIN_GRID_SIZE = 3  # with fewer values, every value is at an edge


@dataclass(frozen=True)
class Choice:
    """The best of the configurations that differ only in the tuned settings.

    Attributes:
        config: The number of the selected configuration.
        label: The settings that its candidates share, and that distinguish them from others.
        values: The selected value of each tuned setting.
        candidate_count: The number of candidates.
        failed_count: The number of candidates excluded because a selection run failed.
        edge_settings: The numeric settings whose selected value is the lowest or highest tried.
    """

    config: int
    label: str
    values: dict[str, Any]
    candidate_count: int
    failed_count: int
    edge_settings: list[str]


@dataclass(frozen=True)
class Tuning:
    """How hyperparameters were selected.

    Attributes:
        settings: The names of the tuned settings.
        selection_seeds: The seeds whose mean final return selected the values.
        choices: One `Choice` for each model and method.
    """

    settings: list[str]
    selection_seeds: list[int]
    choices: list[Choice]

    def build_tables(self) -> dict[str, Table]:
        """Return the table of selected values by its title."""
        rows = [
            [
                str(choice.config),
                choice.label,
                *("-" if value is None else str(value) for value in choice.values.values()),
                str(choice.candidate_count),
            ]
            for choice in self.choices
        ]
        return {"Selected hyperparameters": [["config", "", *self.settings, "candidates"], *rows]}

    def list_notes(self) -> list[str]:
        """Return the sentences that a report of the selected runs must include."""
        first, last = self.selection_seeds[0], self.selection_seeds[-1]
        seeds = f"seed {first}" if first == last else f"seeds {first} to {last}"
        notes = [f"Hyperparameters were selected on {seeds}. Returns are from the other seeds."]
        conditions = {
            f"The selected {name} is at an edge of its grid": [
                choice for choice in self.choices if name in choice.edge_settings
            ]
            for name in self.settings
        }
        conditions["Candidates with a failed selection run were excluded"] = [
            choice for choice in self.choices if choice.failed_count
        ]
        return notes + [
            f"{text}: configuration {', '.join(str(choice.config) for choice in choices)}."
            for text, choices in conditions.items()
            if choices
        ]


class TunedResults(Results):
    """The selected configurations of a sweep, with their held-out seeds only.

    Attributes:
        tuning: The tuned settings, the selection seeds and the selected values.
    """

    def __init__(
        self, state: SweepState, path: Path | None, configs: list[ConfigRecord], tuning: Tuning
    ) -> None:
        super().__init__(state, path, configs)
        numbers = {config.number for config in configs}
        choices = [choice for choice in tuning.choices if choice.config in numbers]
        self.tuning = replace(tuning, choices=choices)

    @classmethod
    def from_tuning(cls, results: Results, tuning: Tuning) -> TunedResults:
        """Keep the configurations of `results` that `tuning` selected, without its seeds."""
        selected = {choice.config for choice in tuning.choices}
        configs = [
            replace(
                config,
                seeds=_exclude(config.seeds, tuning.selection_seeds),
                shard_seeds=_exclude(config.shard_seeds, tuning.selection_seeds),
            )
            for config in results._configs
            if config.number in selected
        ]
        return cls(results._state, results.path, configs, tuning)

    @property
    def distinguishing(self) -> list[str]:
        """The settings that distinguish the configurations, apart from the tuned ones."""
        return [name for name in super().distinguishing if name not in self.tuning.settings]

    def _create_subset(self, configs: list[ConfigRecord]) -> Results:
        return TunedResults(self._state, self.path, configs, self.tuning)


def get_tuning(results: Results) -> Tuning | None:
    """Return how the hyperparameters of `results` were selected, or None if they were not."""
    return results.tuning if isinstance(results, TunedResults) else None


def select_hyperparameters(
    results: selection.ResultsSource,
    tune: str | Sequence[str] = "all",
    selection_seeds: int | None = None,
) -> TunedResults:
    """Select the best hyperparameters of each model and method, and hold out seeds to report.

    Among the configurations that differ only in the `tune` settings, the one with the highest mean
    final return on the first seeds is selected.

    Args:
        results: Results, or the path of a results file.
        tune: The settings to tune, as a list or separated by commas. "all" is every setting that
            varies, except the model, algorithm, memory, critic, information, expert, initial
            policy, sampler and numbers of iterations, steps and queries.
        selection_seeds: The number of seeds that select. Default: half, rounded down.

    Returns:
        The selected configurations with their other seeds. `compare`, `aggregate_results`, `report`
        and the figures accept them like any results.

    Raises:
        InputError: A setting in `tune` does not vary, there are fewer than two seeds, a selection
            run is unfinished, or every candidate has a failed selection run.
    """
    results = selection.as_results(results)
    if get_tuning(results):
        raise InputError("these results are already tuned: tune all settings in one call")
    tuned_names = _parse_tuned_settings(results, tune)
    seeds = _choose_selection_seeds(results, selection_seeds)
    fixed_names = [name for name in results.distinguishing if name not in tuned_names]
    choices = [
        _select_candidate(candidates, tuned_names, fixed_names, seeds)
        for candidates in selection.group_configurations(results, fixed_names).values()
    ]
    choices.sort(key=lambda choice: choice.config)
    return TunedResults.from_tuning(results, Tuning(tuned_names, seeds, choices))


def _exclude(seeds: list[int], excluded: list[int]) -> list[int]:
    return [seed for seed in seeds if seed not in excluded]


def _parse_tuned_settings(results: Results, tune: str | Sequence[str]) -> list[str]:
    items = tune.split(",") if isinstance(tune, str) else tune if isinstance(tune, Iterable) else []
    words = [str(item).strip() for item in items]
    tunable = [name for name in results.distinguishing if name not in selection.MODEL_SETTINGS]
    if [word.lower() for word in words] == ["all"]:
        names = [name for name in tunable if name not in _COMPARED_SETTINGS + _BUDGET_SETTINGS]
    else:
        names = list(dict.fromkeys(parse_setting_name(word) for word in words if word))
    if not names or not set(names) <= set(tunable):
        raise InputError(
            f"{format_option('tune', tune)} must name hyperparameters that vary in this sweep. "
            f"Apart from the model, it varies: {', '.join(tunable) or 'nothing'}"
        )
    return names


def _choose_selection_seeds(results: Results, count: int | None) -> list[int]:
    seeds = sorted(set.intersection(*(set(candidate.seeds.tolist()) for candidate in results)))
    if len(seeds) < 2:
        raise InputError(
            "tuning needs at least 2 seeds, to select on some and report the others, but the "
            f"configurations share {format_count(len(seeds), 'seed')}: extend the sweep with "
            f"{format_option('seeds')}"
        )
    if count is None:
        return seeds[: len(seeds) // 2]
    return seeds[: parse_value("selection_seeds", count, create_integer_parser(1, len(seeds) - 1))]


def _select_candidate(
    candidates: list[Configuration],
    tuned_names: list[str],
    fixed_names: list[str],
    seeds: list[int],
) -> Choice:
    scores = np.array([_score_candidate(candidate, seeds) for candidate in candidates])
    label = selection.format_label(candidates[0], fixed_names or ["model", "critic"])
    if np.isinf(scores).all():
        raise InputError(f"every candidate of {label} has a failed selection run: exclude them")
    is_best = scores >= scores.max() - get_rounding_tolerance(candidates[0].attributes)
    best = candidates[int(is_best.argmax())]
    values = dict(zip(tuned_names, get_setting_values(best, tuned_names), strict=True))
    edge_settings = []
    for name, value in values.items():
        grid = {candidate.settings[name] for candidate in candidates}
        is_numeric = all(isinstance(item, int | float) for item in grid)
        if is_numeric and len(grid) >= _MIN_GRID_SIZE and value in (min(grid), max(grid)):
            edge_settings.append(name)
    failed_count = int(np.isinf(scores).sum())
    return Choice(best.number, label, values, len(candidates), failed_count, edge_settings)


def _score_candidate(candidate: Configuration, seeds: list[int]) -> float:
    """Return the mean final return on `seeds`, or minus infinity if one of those runs failed."""
    is_selection_run = np.isin(candidate.seeds, seeds)
    if any(candidate.error[is_selection_run]):
        return -np.inf
    if not candidate.finished[is_selection_run].all():
        raise InputError(
            f"configuration {candidate.number} has unfinished selection runs: resume the sweep, or "
            "exclude that configuration"
        )
    return float(candidate.final_return[is_selection_run].mean())
