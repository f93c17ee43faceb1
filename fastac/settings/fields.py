"""The base of every declaration of settings."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

from fastac.errors import InputError, format_option, suggest_name
from fastac.settings.parsers import Parser, parse_value


def declare_setting(
    default: Any, parse: Parser, metavar: str, help: str, used_by: tuple[str, ...] = ()
) -> Any:
    """Declare a setting's field. A default of None is resolved later, as `help` describes.

    `used_by` lists the learning methods that use the setting. Empty means all.
    """
    metadata = {"parse": parse, "metavar": metavar, "help": help, "used_by": used_by}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class SettingsBase:
    """Parses and validates every field that `declare_setting` declares."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            parsed = setting.default
            if value is not None:
                parsed = parse_value(format_option(setting.name), value, setting.metadata["parse"])
            object.__setattr__(self, setting.name, parsed)

    @classmethod
    def get_field_names(cls) -> list[str]:
        return [setting.name for setting in fields(cls)]

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Self:
        """Call the constructor, but raise `InputError` with a suggestion for an unknown name."""
        names = cls.get_field_names()
        for name in keywords:
            if name not in names:
                raise InputError(f"unknown setting {name!r}: {suggest_name(name, names)}")
        return cls(**keywords)
