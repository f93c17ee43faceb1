"""Adds the options' declared descriptions to docstrings, for `help`."""

import re
import textwrap
from collections.abc import Callable
from dataclasses import Field, fields
from typing import Any

from fastac.errors import format_flag
from fastac.settings.analysis import CurveOptions, PolicyOptions, ReplayOptions
from fastac.settings.execution import Execution
from fastac.settings.training import Settings

OPTION_FIELDS = {
    field.name: field
    for declaration in (Settings, Execution, PolicyOptions, ReplayOptions, CurveOptions)
    for field in fields(declaration)
}
_KEYWORD_BY_FLAG = {format_flag(name): f"`{name}`" for name in OPTION_FIELDS} | {
    format_flag(f"no_{name}"): f"`{name}=False`" for name in OPTION_FIELDS
}


def document_options[Function: Callable[..., Any]](
    option_type: type, **descriptions: str
) -> Callable[[Function], Function]:
    """Create a decorator that appends a "Keyword Args" section to a function's docstring.

    Args:
        option_type: The `TypedDict` of the function's `**options`.
        **descriptions: Replace the declared descriptions of options that the function redefines.
    """

    def append_section(function: Function) -> Function:
        lines = [
            textwrap.fill(
                f"{name}: {descriptions.get(name) or _describe_field(OPTION_FIELDS[name])}",
                width=96,
                initial_indent=" " * 4,
                subsequent_indent=" " * 8,
                break_on_hyphens=False,
            )
            for name in option_type.__annotations__
            if name in OPTION_FIELDS
        ]
        function.__doc__ = "\n".join([function.__doc__ or "", "Keyword Args:", *lines, ""])
        return function

    return append_section


def _describe_field(field: Field[Any]) -> str:
    text = re.sub(
        r"--[a-z-]+", lambda flag: _KEYWORD_BY_FLAG.get(flag[0], flag[0]), field.metadata["help"]
    )
    return text if field.default is None else f"{text} Default: {field.default!r}."
