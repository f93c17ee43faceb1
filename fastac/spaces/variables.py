"""The named entries of a state, an observation or a memory."""

import json
import math
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np

from fastac.errors import InputError
from fastac.utils.validation import validate_count, validate_range

NO_ACTION = -1  # the action that accompanies an episode's first observation
MAX_VARIABLES = 4096
MAX_LEVELS = 2**32
_NAME = re.compile(r"[^+,\s]+")  # `information` joins names with +, and a grid with commas

VariableDomain = int | tuple[float, float]


@dataclass(frozen=True)
class Variables:
    """Named variables. A count n declares the integers 0 … n-1.

    A pair (low, high) declares a continuous variable and its typical range.
    """

    names: tuple[str, ...]
    kinds: tuple[VariableDomain, ...]

    @classmethod
    def from_declaration(cls, declaration: Any, label: str) -> Self:
        """Validate a user's mapping from names to domains. `label` names it in errors."""
        if isinstance(declaration, cls):
            return declaration
        if not isinstance(declaration, Mapping):
            raise InputError(
                f"{label} must map each variable's name to a count or a range, as in "
                f'{{"door": 2, "speed": (-1.0, 1.0)}}, not {declaration!r}'
            )
        if len(declaration) > MAX_VARIABLES:
            raise InputError(
                f"{label} has {len(declaration):,} variables; the limit is {MAX_VARIABLES:,}"
            )
        for name in declaration:
            if not isinstance(name, str) or not _NAME.fullmatch(name):
                raise InputError(
                    f"{label}: the name {name!r} must be a string without spaces, commas or +"
                )
        kinds = (_parse_domain(kind, f"{label}[{name!r}]") for name, kind in declaration.items())
        return cls(tuple(declaration), tuple(kinds))

    def __len__(self) -> int:
        return len(self.names)

    def items(self) -> Iterable[tuple[str, VariableDomain]]:
        return zip(self.names, self.kinds, strict=True)

    @cached_property
    def levels(self) -> np.ndarray:
        """The category count of each variable, or 0 for a continuous one."""
        return np.array([kind if isinstance(kind, int) else 0 for kind in self.kinds], np.int64)

    @cached_property
    def ranges(self) -> np.ndarray:
        """The bounds of the variables, [(low, high), variable]."""
        bounds = [(0, kind - 1) if isinstance(kind, int) else kind for kind in self.kinds]
        return np.array(bounds, float).reshape(-1, 2).T.copy()

    @property
    def combination_count(self) -> float:
        """The number of joint values; infinite if any variable is continuous."""
        return math.prod(self.levels.tolist()) if self.levels.all() else math.inf

    def to_json(self) -> str:
        return json.dumps(dict(self.items()))

    def describe(self) -> str:
        """List the variables for a message."""
        words = [f"{name} ({_describe_domain(kind)})" for name, kind in self.items()]
        return ", ".join(words if len(words) <= 8 else [*words[:6], "…", words[-1]]) or "none"

    def find_violation(self, values: np.ndarray, label: str) -> str | None:
        """Describe the first of `values` that violates its declaration, or return None."""
        for index, ((name, kind), value) in enumerate(zip(self.items(), values, strict=True)):
            if isinstance(kind, int):
                if not (0 <= value < kind and value == int(value)):
                    expected = f"an integer from 0 to {kind - 1}"
                    return f"{label}[{index}] ({name}) is {value:g}, not {expected}"
            elif not math.isfinite(value):
                return f"{label}[{index}] ({name}) is {value:g}, not a finite number"
        return None


def sort_keys(keys: Iterable[Any]) -> list[Any]:
    """Return dict keys in ascending order, with integers before strings."""
    return sorted(keys, key=lambda key: (isinstance(key, str), key))


def iterate_leaves(value: Any, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and value of each array in nested tuples and dicts, in order of key."""
    if isinstance(value, Mapping):
        for key in sort_keys(value):
            yield from iterate_leaves(value[key], f"{name}.{key}" if "." in name else str(key))
    elif isinstance(value, tuple | list):
        for index, part in enumerate(value):
            yield from iterate_leaves(part, f"{name}.{index}")
    elif (array := np.asarray(value)).dtype.kind in "biuf":
        yield name, array
    else:
        raise InputError(f"expected numbers, not {reprlib.repr(value)}")


def flatten_value(value: Any) -> np.ndarray:
    """Return all numbers in nested tuples and dicts as one float vector."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value.ravel().astype(float)
    if isinstance(value, int | np.integer):  # every step of a Discrete space
        return np.array([value], float)
    return np.concatenate([np.zeros(0), *(leaf.ravel() for _, leaf in iterate_leaves(value))])


def _parse_domain(kind: Any, label: str) -> VariableDomain:
    if isinstance(kind, Real):
        return validate_count(kind, label, MAX_LEVELS)
    low, high = validate_range(kind, label)
    if low == high:
        raise InputError(f"{label}: the range from {low:g} to {high:g} is empty")
    return low, high


def _describe_domain(kind: VariableDomain) -> str:
    return f"{kind:,} values" if isinstance(kind, int) else f"about {kind[0]:.3g} to {kind[1]:.3g}"
