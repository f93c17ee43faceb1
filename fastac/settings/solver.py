"""The limits of `fastac solve`. This module imports no NumPy."""

import math
from dataclasses import dataclass
from typing import Any

from fastac.settings.fields import SettingsBase, declare_setting
from fastac.settings.parsers import create_integer_parser, create_number_parser, parse_non_negative

_parse_seconds = create_number_parser(
    "a positive number of seconds, or none", lambda seconds: seconds > 0
)


def _parse_timeout(value: Any) -> float:
    return math.inf if str(value).strip().lower() in ("none", "inf") else _parse_seconds(value)


@dataclass(frozen=True)
class SolverOptions(SettingsBase):
    """The solver stops at the first of these limits that it reaches."""

    timeout: float = declare_setting(
        10,
        _parse_timeout,
        "SECONDS",
        "The time limit, without compilation. With none, the result is deterministic.",
    )
    precision: float | None = declare_setting(
        None,
        parse_non_negative,
        "WIDTH",
        "The width of the interval to reach, in reward units. Default: 1e-4 of the difference "
        "between the fully observed optimum and the uniform policy's return.",
    )
    max_backups: int | None = declare_setting(
        None,
        create_integer_parser(0, 10**15),
        "COUNT",
        "The limit on point-based backups. Default: none.",
    )
    jobs: int | None = declare_setting(
        None,
        create_integer_parser(1, 4096),
        "COUNT",
        "Threads. Default: one for each available core.",
    )
