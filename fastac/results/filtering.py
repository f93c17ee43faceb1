"""Filters configurations by their number, model or settings."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from fastac.errors import InputError, join_truncated, suggest_name
from fastac.settings.training import Settings

_FILTER_NAMES = ["config", "model", *Settings.get_field_names()]


class HasSettings(Protocol):
    """A configuration, of training or of anything else that has settings."""

    number: int
    model: str
    settings: dict[str, Any]


def parse_setting_name(text: str) -> str:
    """Normalize the name of a setting, `model` or `config`, or raise `InputError`."""
    name = text.strip().lower().replace("-", "_")
    if name not in _FILTER_NAMES:
        raise InputError(f"unknown setting {text!r}: {suggest_name(name, _FILTER_NAMES)}")
    return name


def get_setting_values(configuration: HasSettings, names: Iterable[str]) -> tuple[Any, ...]:
    """Return the value of each name, which may also be `model` or `config`."""
    identifiers = {"config": configuration.number, "model": configuration.model}
    return tuple(identifiers.get(name, configuration.settings.get(name)) for name in names)


def filter_configurations[D: HasSettings](
    configurations: list[D], filters: Mapping[str, Any]
) -> list[D]:
    """Return those that match every filter, each of which is a value or a list of values."""
    for text, requested in filters.items():
        name = parse_setting_name(text)
        present = [get_setting_values(configuration, [name])[0] for configuration in configurations]
        allowed = [
            value
            if value is None or value in present or name not in Settings.get_field_names()
            else getattr(Settings.from_keywords(**{name: value}), name)
            for value in (
                requested if isinstance(requested, list | tuple | set | range) else [requested]
            )
        ]
        if name == "information":  # unambiguous variable names are stored in lower case
            allowed = [
                value.lower() if isinstance(value, str) and value not in present else value
                for value in allowed
            ]
        configurations = [
            configuration
            for configuration in configurations
            if get_setting_values(configuration, [name])[0] in allowed
        ]
        if not configurations:
            allowed_text, present_text = (
                join_truncated([*map(repr, dict.fromkeys(values))], ", ")
                for values in (allowed, present)
            )
            raise InputError(
                f"no configuration has {name}={allowed_text}; there are {present_text}"
            )
    return configurations
