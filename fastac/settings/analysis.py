"""The options of `analyze` and `evaluate` in addition to a run's settings. It imports no NumPy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fastac.errors import InputError, format_option, suggest_name
from fastac.settings.fields import SettingsBase, declare_setting
from fastac.settings.grids import check_run_count, count_points, iterate_settings, split_table
from fastac.settings.parsers import (
    create_integer_parser,
    create_number_parser,
    parse_custom_or_named,
    parse_text,
)
from fastac.settings.training import Settings

CRITIC_SETTINGS = (
    *("memory", "critic", "information", "features", "critic_features", "td_steps", "bootstrap"),
    *("radius", "discount", "first_observation"),
)
ANALYZE_SETTINGS = (*CRITIC_SETTINGS, "policy_features")
EVALUATE_SETTINGS = (*CRITIC_SETTINGS, "preset", "sampler", "td_rate", "rewards")
EVALUATE_EXECUTION = ("seeds", "first_seed", "jobs", "overwrite")


def _parse_count_or_all(value: Any) -> int | str:
    return "all" if str(value).strip().lower() == "all" else create_integer_parser(1, 10**10)(value)


@dataclass(frozen=True)
class PolicyOptions(SettingsBase):
    """Which policy is analyzed, and with how much computation."""

    policy: Any = declare_setting(
        None,
        parse_custom_or_named(parse_text),
        "FILE",
        "A results file (FILE, or FILE:CONFIG) or an exported policy, which also give the memory, "
        "or an array [agent state, action] in a .npy or .npz file. Default: the uniform policy.",
    )
    policy_seed: int | None = declare_setting(
        None,
        create_integer_parser(0, 10**16),
        "SEED",
        "Which run of a results file. Default: the first finished.",
    )
    effort: float = declare_setting(
        1.0,
        create_number_parser("a number from 0.001 to 1000", lambda x: 0.001 <= x <= 1000),
        "FACTOR",
        "Multiplies the work spent on the terms that follow beliefs.",
    )


@dataclass(frozen=True)
class ReplayOptions(SettingsBase):
    """How a finished run is compared with Theorem 2."""

    best: Any = declare_setting(
        None,
        parse_custom_or_named(parse_text),
        "FILE",
        "For results: the policy to compare with, given like --policy. Default: the best that "
        "exact ascent finds.",
    )
    policies: int | str | None = declare_setting(
        None,
        _parse_count_or_all,
        "COUNT|all",
        "For results: how many of the run's policies to analyze, evenly spaced. Default: as many "
        "as take about a minute.",
    )


@dataclass(frozen=True)
class CurveOptions(SettingsBase):
    """The step counts at which `evaluate` measures the error."""

    points: int | None = declare_setting(
        None,
        create_integer_parser(1, 10**4),
        "COUNT",
        "Step counts to measure at, log-spaced from 10 to --td-steps; 1 takes the last alone. "
        "Default: two for each factor of ten, or one under --preset paper.",
    )


def check_option_names(options: Mapping[str, Any], names: Iterable[str], subject: str) -> None:
    """Raise `InputError` for an option outside `names`, which would not affect `subject`."""
    names = list(names)
    for name, value in options.items():
        if name not in names and value is not None:
            raise InputError(
                f"{format_option(name)} does not apply to {subject}: {suggest_name(name, names)}"
            )


def expand_grid(options: Mapping[str, Any]) -> list[Settings]:
    """Return each combination of the settings' values in `options`, in the order of a sweep."""
    axes, _ = split_table(options, Settings.get_field_names())
    check_run_count(count_points(axes))
    return list(iterate_settings(axes))
