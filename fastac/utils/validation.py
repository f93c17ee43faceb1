"""Checks of sizes, counts, ranges and names. `description` names the value in the error."""

import math
from collections import Counter
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastac.errors import InputError


def check_size(count: int, limit: int, description: str) -> None:
    """Raise `InputError` if `count` exceeds `limit`."""
    if count > limit:
        raise InputError(f"{count:,} {description} exceed the limit of {limit:,}")


def validate_discount(discount: Any) -> float:
    """Return `discount` as a float, or raise `InputError` unless it is in [0, 1)."""
    if isinstance(discount, bool) or not isinstance(discount, Real) or not 0 <= float(discount) < 1:
        raise InputError(f"the discount must be a number with 0 <= discount < 1, not {discount!r}")
    return float(discount) + 0.0


def validate_names(
    names: Iterable[Any] | None, count: int, description: str
) -> tuple[str, ...] | None:
    """Return `count` distinct names as strings, or None for None."""
    if names is None:
        return None
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InputError(f"{description} must be a list of names, not {names!r}")
    names = tuple(map(str, names))
    if len(names) != count:
        raise InputError(f"{description} has {len(names)} names, not {count}")
    if len(set(names)) < count:
        raise InputError(
            f"{description} has {Counter(names).most_common(1)[0][0]!r} more than once"
        )
    return names


def validate_count(value: Any, description: str, maximum: int, minimum: int = 1) -> int:
    """Return `value` as an int, or raise `InputError` unless it is in [minimum, maximum]."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not minimum <= int(value) <= maximum
    ):
        raise InputError(
            f"{description} must be a whole number from {minimum} to {maximum:,}, not {value!r}"
        )
    return int(value)


def validate_range(value: Any, description: str) -> tuple[float, float]:
    """Return the finite bounds (low, high), or raise `InputError`."""
    bounds = list(value) if isinstance(value, tuple | list | np.ndarray) else []
    if len(bounds) == 2 and all(isinstance(bound, Real) for bound in bounds):
        low, high = map(float, bounds)
        if low <= high and math.isfinite(high - low):
            return low, high
    raise InputError(f"{description} must be a range (low, high) of finite numbers, not {value!r}")
