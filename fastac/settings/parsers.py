"""Parsers of a setting's value, as given on the command line, in TOML or from Python.

Each raises `ValueError` with what it expected, and `parse_value` adds the setting's name.
"""

import math
import os
from collections.abc import Callable, Collection
from decimal import Decimal, InvalidOperation
from numbers import Number
from typing import Any

from fastac.errors import InputError, format_option, suggest_name
from fastac.utils.sources import CUSTOM_PREFIX, is_file_reference

Parser = Callable[[Any], Any]


def parse_value(name: str, value: Any, parse: Parser) -> Any:
    """Return `parse(value)`, or raise `InputError` that names the option `name` and the value."""
    try:
        return parse(value)
    except ValueError as error:
        raise InputError(f"{name} {value!r}: {error}") from None


def _parse_decimal(value: Any) -> Decimal:
    try:
        parsed = Decimal(str(value).strip())
    except InvalidOperation:
        raise ValueError("expected a number") from None
    if not parsed.is_finite():
        raise ValueError("expected a finite number")
    return parsed


def create_integer_parser(low: int, high: int) -> Parser:
    """Create a parser of an integer from `low` to `high`, which may be written as `1e6`."""

    def parse(value: Any) -> int:
        parsed = _parse_decimal(value)
        if not low <= parsed <= high or parsed != parsed.to_integral_value():
            raise ValueError(f"expected an integer from {low} to {high:,}")
        return int(parsed)

    return parse


def create_number_parser(expected: str, is_valid: Callable[[float], bool]) -> Parser:
    """Create a parser of a finite number that satisfies `is_valid`, as `expected` describes."""

    def parse(value: Any) -> float:
        parsed = float(_parse_decimal(value))
        if not (math.isfinite(parsed) and is_valid(parsed)):
            raise ValueError(f"expected {expected}")
        return parsed

    return parse


parse_positive = create_number_parser("a positive number", lambda x: x > 0)
parse_non_negative = create_number_parser("a number that is not negative", lambda x: x >= 0)
parse_fraction = create_number_parser("a number from 0 to 1", lambda x: 0 <= x <= 1)


def parse_boolean(value: Any) -> bool:
    """Parse true or false, in any letter case."""
    text = str(value).strip().lower()
    if text not in ("true", "false"):
        raise ValueError("expected true or false")
    return text == "true"


def create_choice_parser(*forms: str) -> Parser:
    """Create a parser of one of `forms`, in any letter case. `window:k` takes an integer.

    `mlp:64x64` takes integers joined by x.
    """
    takes_count = {form.partition(":")[0]: ":" in form for form in forms}

    def parse(value: Any) -> str:
        kind, colon, size = (part.strip() for part in str(value).lower().partition(":"))
        if kind not in takes_count:
            raise ValueError(suggest_name(kind, forms))
        form = forms[list(takes_count).index(kind)]
        sizes = size.split("x") if "x" in form.partition(":")[2] else [size]
        if takes_count[kind] != bool(colon) or (len(sizes) > 1 and not all(sizes)):
            raise ValueError(f"write it as {form}")
        parse_size = create_integer_parser(1, 10**8)
        return f"{kind}:{'x'.join(str(parse_size(part)) for part in sizes)}" if colon else kind

    return parse


def parse_custom_or_named(parse_name: Parser) -> Parser:
    """Create a parser of a user's array, function or file, or else of a name."""

    def parse(value: Any) -> Any:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if isinstance(value, Number):
            raise ValueError("expected a name, a file or a NumPy array (a list makes a grid)")
        if not isinstance(value, str):
            return value
        if is_file_reference(value.strip()) or value.startswith(CUSTOM_PREFIX):
            return value.strip()
        try:
            return parse_name(value)
        except ValueError:
            if "." in value.partition(":")[0]:
                raise ValueError("a file of arrays must be a .npy or .npz file") from None
            raise

    return parse


def parse_text(value: str) -> str:
    """Parse text that is not blank."""
    if not value.strip():
        raise ValueError("expected a name")
    return value.strip()


def parse_variable_names(value: str) -> str:
    """Parse names joined by +. `resolve_variable_names` resolves their letter case."""
    names = [name.strip() for name in value.split("+")]
    if not all(names):
        raise ValueError("expected names joined by +")
    return "+".join(names)


def resolve_variable_names(information: str, declared: Collection[str]) -> list[str]:
    """Find the state variables that the setting `information` names.

    Args:
        information: Names joined by +. Letter case matters only between declared names that
            differ in nothing else.
        declared: The names of the model's state variables.

    Returns:
        The declared spelling of each name.

    Raises:
        InputError: If a name matches no state variable, or several.
    """
    names = []
    for name in map(str.strip, information.split("+")):
        matches = [name] if name in declared else _match_ignoring_case(name, declared)
        if len(matches) != 1:
            hint = (
                suggest_name(name, matches or declared) if declared else "the model declares none"
            )
            if "." in name or not declared:
                hint += " (a file of arrays must be a .npy or .npz file)"
            raise InputError(f"{format_option('information')}: no state variable {name!r}: {hint}")
        names += matches
    return names


def normalize_information(information: Any, declared: Collection[str]) -> Any:
    """Return the spelling of the setting `information` that results store and identify runs by.

    Args:
        information: The setting's value. Anything other than variable names is returned as it is.
        declared: The names of the model's state variables.

    Returns:
        The names joined by +, each in lower case unless that is ambiguous.

    Raises:
        InputError: If a name matches no state variable, or several.
    """
    if not isinstance(information, str) or is_file_reference(information):
        return information
    return "+".join(
        name.lower() if len(_match_ignoring_case(name, declared)) == 1 else name
        for name in resolve_variable_names(information, declared)
    )


def _match_ignoring_case(name: str, declared: Collection[str]) -> list[str]:
    return [candidate for candidate in declared if candidate.lower() == name.lower()]
