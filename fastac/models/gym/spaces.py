"""Variables and encoders for Gymnasium's spaces, given sample values from a pilot run."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastac.errors import InputError, suggest_name
from fastac.models.simulator import MAX_SIMULATOR_ACTIONS
from fastac.spaces.actions import ComponentActionEncoder
from fastac.spaces.encoders import (
    ActionEncoder,
    Field,
    KeyPath,
    VectorEncoder,
    concatenate_fields,
    format_path,
    get_entry,
)
from fastac.spaces.variables import (
    MAX_LEVELS,
    MAX_VARIABLES,
    VariableDomain,
    iterate_leaves,
    sort_keys,
)

_MAX_BOX_WIDTH = 1e6  # wider bounds carry no information about the values
_MAX_BOUNDS_RATIO = 4  # of the declared to the observed width; looser bounds are replaced
_MAX_CATEGORY_COUNT = 32  # an integer Box entry with more distinct values is continuous
_MAX_TEXT_COUNT = 64
_PRIVILEGED_WORDS = {"critic", "privileged", "priv"}
_NEGATIONS = {"no", "non", "not", "without"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")  # in snake_case, camelCase or upper case


class Column(NamedTuple):
    """One number of a flattened space, with its declared bounds."""

    name: str
    low: float
    high: float
    is_discrete: bool
    is_integer: bool = True


class Encoding(NamedTuple):
    """The variables of a value, its encoder, and the pilot's values [sample, variable]."""

    variables: list[tuple[str, VariableDomain]]
    encoder: VectorEncoder
    samples: np.ndarray


def import_gymnasium() -> Any:
    """Return the optional `gymnasium` module, or raise `InputError`."""
    try:
        import gymnasium
    except ImportError:
        raise InputError("this needs Gymnasium: pip install gymnasium") from None
    return gymnasium


def build_action_encoder(space: Any) -> ActionEncoder:
    """Return the encoder of a `Discrete`, `MultiDiscrete`, `MultiBinary` or `Box` action space.

    Raises:
        InputError: The space has another type.
    """
    spaces = import_gymnasium().spaces
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        return ComponentActionEncoder.from_bounds(space.low, space.high, space.dtype.name)
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise InputError(
            f"the action space is {space}, but it must be Discrete, MultiDiscrete, MultiBinary "
            "or a Box of floats: convert it with gymnasium.wrappers.TransformAction"
        )
    columns = list(_list_columns(space, "action"))
    encoder = ActionEncoder(
        counts=tuple(int(column.high - column.low) + 1 for column in columns),
        starts=tuple(int(column.low) for column in columns),
        shape=tuple(map(int, space.shape)),
        dtype=space.dtype.name,
        is_binary=isinstance(space, spaces.MultiBinary),
    )
    if encoder.shape and encoder.count > MAX_SIMULATOR_ACTIONS:
        return ComponentActionEncoder(**asdict(encoder))
    return encoder


def find_privileged_keys(space: Any, requested: Any = None) -> list[Any]:
    """Return the keys of a `Dict` observation space that only the critic may read.

    Args:
        space: The observation space.
        requested: A key or a collection of keys. None selects them by their conventional names.

    Raises:
        InputError: A requested key does not exist, no key is left for the policy, or a nested key
            has a conventional name.
    """
    keys = sort_keys(space.keys()) if isinstance(space, import_gymnasium().spaces.Dict) else []
    if requested is None:
        requested = [key for key in keys if _has_privileged_name(key, keys)]
        _check_nested_keys(space, requested)
    elif isinstance(requested, str) or not isinstance(requested, Iterable):
        requested = [requested]
    requested = list(requested)
    for key in requested:
        if key not in keys:
            remedy = suggest_name(str(key), map(str, keys)) if keys else f"{space} is not a Dict"
            raise InputError(f"privileged_keys: the observation has no key {key!r}: {remedy}")
    privileged_keys = [key for key in keys if key in requested]
    if keys and privileged_keys == keys:
        raise InputError(
            f"all observation keys {keys} are privileged, so the policy has no input: "
            "pass fewer in from_gymnasium(env, privileged_keys=...)"
        )
    return privileged_keys


def _has_privileged_name(key: Any, keys: list[Any]) -> bool:
    words = {word.lower() for word in _WORD.findall(str(key))}
    is_named = bool(words & _PRIVILEGED_WORDS) and not words & _NEGATIONS
    return is_named or (key == "teacher" and "policy" in keys)


def _check_nested_keys(space: Any, privileged_keys: list[Any]) -> None:
    """Only top-level keys are withheld from the policy, so refuse a privileged name below them."""
    for _, path, _ in _list_leaves(space, (), "observation"):
        is_nested = any(_has_privileged_name(key, []) for key in path[1:])
        if is_nested and path[0] not in privileged_keys:
            raise InputError(
                f"{format_path('observation', path)} has a privileged name, but only top-level "
                "keys can be withheld from the policy: move it there with TransformObservation, or "
                "pass privileged_keys to from_gymnasium"
            )


def build_encoding(
    space: Any,
    samples: list[Any],
    label: str,
    keys: list[Any] | None = None,
    *,
    trusts_bounds: bool = False,
) -> Encoding:
    """Derive variables and an encoder from a space and the values that a pilot run observed.

    Args:
        space: A Gymnasium space, or None to infer the variables from `samples` alone.
        samples: Values of the space.
        label: "observation" or "state", for variable names and error messages.
        keys: The keys of a `Dict` space to encode. None encodes the entire value.
        trusts_bounds: Whether finite `Box` bounds are kept even where they are loose.

    Raises:
        InputError: The space is unsupported or too large, or a sample does not match it.
    """
    fields: tuple[Field, ...] = (Field(()),)
    if space is None:
        columns = list(_infer_columns(samples, label))
    else:
        entries = [
            _describe_leaf(leaf, path, name, samples, label)
            for leaf, path, name in _list_leaves(space, (), label)
            if keys is None or path[0] in keys
        ]
        columns = [column for _, leaf_columns in entries for column in leaf_columns]
        if keys is not None or any(field.texts for field, _ in entries):
            fields = tuple(field for field, _ in entries)
    _check_size(len(columns), label)
    values = np.zeros((len(samples), len(columns)))
    for row, sample in zip(values, samples, strict=True):
        vector = concatenate_fields(sample, fields, label)
        if len(vector) != len(row):
            raise InputError(f"the {label} has {len(vector)} numbers, not {len(row)}")
        row[:] = vector
    variables, offset = [], np.zeros(len(columns))
    for index, (column, observed) in enumerate(zip(columns, values.T, strict=True)):
        if not np.isfinite(observed).all():
            value = observed[~np.isfinite(observed)][0]
            raise InputError(f"the {label} variable {column.name} is {value}, not a finite number")
        kind, offset[index] = _choose_domain(column, observed, trusts_bounds)
        variables.append((column.name, kind))
    return Encoding(variables, VectorEncoder(label, fields, offset), values - offset)


def name_variables(variables: Iterable[tuple[str, VariableDomain]]) -> dict[str, VariableDomain]:
    """Return `variables` under names that are unique, and valid in `information`."""
    kinds: dict[str, VariableDomain] = {}
    for raw_name, kind in variables:
        name = "_".join(raw_name.replace("+", " ").replace(",", " ").split())
        kinds[f"{name}.{len(kinds)}" if name in kinds else name] = kind
    return kinds


def _list_leaves(space: Any, path: KeyPath, name: str) -> Iterator[tuple[Any, KeyPath, str]]:
    """Yield each innermost space with its path and name, in the order of `iterate_leaves`."""
    spaces = import_gymnasium().spaces
    if isinstance(space, spaces.Dict):
        for key in sort_keys(space.keys()):
            path_key = int(key) if isinstance(key, Integral) else key
            child_name = f"{name}.{key}" if "." in name or not isinstance(key, str) else key
            yield from _list_leaves(space[key], (*path, path_key), child_name)
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space):
            yield from _list_leaves(child, (*path, index), f"{name}.{index}")
    else:
        yield space, path, name


def _describe_leaf(
    space: Any, path: KeyPath, name: str, samples: list[Any], label: str
) -> tuple[Field, list[Column]]:
    if space.dtype is None or space.dtype.kind != "U":
        return Field(path), list(_list_columns(space, name))
    texts = tuple(sorted({str(get_entry(sample, path, label)) for sample in samples}))
    if len(texts) > _MAX_TEXT_COUNT:
        raise InputError(
            f"{format_path(label, path)} has {len(texts):,} different texts, and the limit is "
            f"{_MAX_TEXT_COUNT}: encode it as numbers, or remove it with FilterObservation"
        )
    return Field(path, texts), [Column(name, 0, len(texts) - 1, True)] if len(texts) > 1 else []


def _list_columns(space: Any, name: str) -> Iterator[Column]:
    spaces = import_gymnasium().spaces
    is_discrete = is_integer = True
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        low = np.asarray(space.start, np.int64)
        high = low + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    elif isinstance(space, spaces.Box):
        low, high = space.low.astype(float), space.high.astype(float)
        is_integer = space.dtype.kind != "f"
        is_discrete = is_integer and bool((high - low < _MAX_CATEGORY_COUNT).all())
    else:
        raise InputError(
            f"{name} is a {type(space).__name__} space, which has no fixed-size encoding: convert "
            "it to Discrete, MultiDiscrete, MultiBinary or Box with TransformObservation"
        )
    _check_size(low.size, name)
    bounds = zip(low.ravel().tolist(), np.ravel(high).tolist(), strict=True)
    for index, (lower, upper) in enumerate(bounds):
        yield Column(f"{name}{index}" if low.ndim else name, lower, upper, is_discrete, is_integer)


def _infer_columns(samples: list[Any], label: str) -> Iterator[Column]:
    """Without a space, an entry that always has an integer type is a category of any value."""
    float_names = {
        name
        for sample in samples
        for name, leaf in iterate_leaves(sample, label)
        if leaf.dtype.kind == "f"
    }
    for name, leaf in iterate_leaves(samples[0], label):
        _check_size(leaf.size, label)
        is_integer = name not in float_names
        bound = MAX_LEVELS // 2 if is_integer else math.inf
        for index in range(leaf.size):
            column_name = f"{name}{index}" if leaf.ndim else name
            yield Column(column_name, -bound, bound - 1, is_integer, is_integer)


def _check_size(size: int, label: str) -> None:
    if size > MAX_VARIABLES:
        raise InputError(
            f"the {label} has {size:,} numbers, and the limit is {MAX_VARIABLES:,}: "
            "reduce it with a wrapper"
        )


def _choose_domain(
    column: Column, observed: np.ndarray, trusts_bounds: bool
) -> tuple[VariableDomain, float]:
    """Return a variable's category count or range, and the offset to subtract from it."""
    _, low, high, is_discrete, is_integer = column
    if is_discrete:
        return int(high - low) + 1, low
    minimum, maximum = observed.min(), observed.max()
    if is_integer and not trusts_bounds and len(np.unique(observed)) <= _MAX_CATEGORY_COUNT:
        # Every declared value is a category, including those that the pilot did not observe.
        first, last = max(low, -(MAX_LEVELS // 2)), min(high, MAX_LEVELS // 2 - 1)
        if first <= minimum and maximum <= last:
            return int(last - first) + 1, first
    if minimum == maximum:
        minimum, maximum = minimum - 1, maximum + 1
    max_width = _MAX_BOX_WIDTH
    if not trusts_bounds:
        max_width = min(max_width, _MAX_BOUNDS_RATIO * (maximum - minimum))
    return (low, high) if 0 < high - low <= max_width else (minimum, maximum), 0.0
