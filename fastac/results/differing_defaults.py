"""Finds and formats the settings whose defaults resolved differently between configurations."""

from collections.abc import Mapping
from typing import Any

from fastac.results.collection import ConfigurationList
from fastac.results.filtering import get_setting_values
from fastac.settings.training import IMPLIED_VALUES

DIFFERING_DEFAULTS_TITLE = "Other settings that differ"


def find_differing_defaults(results: ConfigurationList) -> list[str]:
    """Return the settings that the user did not give, but whose resolved values differ."""
    return [
        name
        for name in results.varying
        if name not in results.distinguishing
        # An unset setting behaves as its implied value does.
        and not {run.settings.get(name) for run in results} <= {None, IMPLIED_VALUES.get(name)}
    ]


def tabulate_settings(settings_by_config: Mapping[int, Mapping[str, Any]]) -> list[list[str]]:
    """Format the same settings of each configuration as rows under a header; none if empty."""
    names = list(next(iter(settings_by_config.values()), ()))
    if not names:
        return []
    return [["config", *names]] + [
        [str(config), *(_format_setting(settings[name]) for name in names)]
        for config, settings in settings_by_config.items()
    ]


def tabulate_differing_defaults(results: ConfigurationList) -> list[list[str]]:
    """Format the settings of `find_differing_defaults`, with a row for each configuration."""
    names = find_differing_defaults(results)
    return tabulate_settings(
        {
            run.number: dict(zip(names, get_setting_values(run, names), strict=True))
            for run in results
        }
    )


def _format_setting(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.8g}"
    return "-" if value is None else str(value)
