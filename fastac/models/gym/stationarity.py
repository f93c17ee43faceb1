"""Detection of wrappers whose observation or reward statistics keep changing.

An exported policy does not contain observation statistics, so it would get other inputs than in
training. Changing reward statistics give each evaluation's return a different unit.
"""

import copy
from collections import deque
from collections.abc import Callable
from contextlib import closing
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from fastac.errors import InputError
from fastac.models.gym.adapter import list_layers
from fastac.models.gym.spaces import import_gymnasium
from fastac.user_code.introspection import read_closure

_MAX_ATTRIBUTE_DEPTH = 4

type _Numbers = dict[tuple[Any, ...], Any]  # by the keys that lead to each value


def check_normalization_frozen(env: Any) -> None:
    """Raise `InputError` if `env` has a normalization wrapper that updates its statistics."""
    wrappers = import_gymnasium().wrappers
    for layer in list_layers(env):
        if isinstance(layer, wrappers.NormalizeObservation) and layer.update_running_mean:
            consequence = "an exported policy would get other inputs than in training"
            wrapper, quantity = "NormalizeObservation", "observations"
        elif isinstance(layer, wrappers.NormalizeReward) and layer.update_running_mean:
            consequence = "the returns of different iterations and seeds would not be comparable"
            wrapper, quantity = "NormalizeReward", "rewards"
        else:
            continue
        raise InputError(
            f"{type(layer).__name__} has update_running_mean=True, so {consequence}. Remove "
            f"{wrapper}, since fastac scales {quantity} itself, or collect its statistics first "
            "and set update_running_mean = False"
        )


def check_wrappers_stationary(
    used_env: Any, make_env: Callable[[], Any], repeats_pilot: Callable[[Any], bool]
) -> None:
    """Check that the numbers a wrapper has accumulated do not affect later observations or rewards.

    Each wrapper's numeric attributes are copied from `used_env` into a new environment. Its random
    generators are not, so a wrapper that only adds noise passes.

    Args:
        used_env: The environment after the pilot run.
        make_env: Returns a new environment.
        repeats_pilot: Whether an environment repeats the pilot run, as a new one does.

    Raises:
        InputError: A wrapper's attributes change the observations or the rewards.
    """
    for depth, wrapper in enumerate(list_layers(used_env)[:-1]):
        if not any(map(_is_float, _read_numbers(wrapper).values())):
            continue
        with closing(make_env()) as probe:
            changed_names = _transfer_statistics(wrapper, list_layers(probe)[depth])
            if changed_names and not repeats_pilot(probe):
                raise _create_statistics_error(wrapper, changed_names)


def check_statistics_not_shared(used_env: Any, step_new_env: Callable[[], Any]) -> None:
    """Check that stepping a new environment changes no floats in the wrappers of `used_env`.

    Copies share the variables of a closure, so statistics in those prevent a repeated pilot run.

    Raises:
        InputError: A wrapper's floats have changed.
    """
    wrappers = list_layers(used_env)[:-1]
    snapshots = copy.deepcopy([_read_numbers(wrapper) for wrapper in wrappers])
    step_new_env()
    for wrapper, snapshot in zip(wrappers, snapshots, strict=True):
        if changed_names := _list_changed_floats(_read_numbers(wrapper), snapshot):
            raise _create_statistics_error(wrapper, changed_names)


def _create_statistics_error(wrapper: Any, changed_names: list[str]) -> InputError:
    return InputError(
        f"the wrapper {type(wrapper).__name__} keeps changing its statistics "
        f"({', '.join(changed_names)}) across episodes, as NormalizeObservation and "
        "NormalizeReward do, so later episodes get other observations or rewards. "
        "Remove the wrapper, freeze its statistics, or clear them in reset"
    )


def _list_changed_floats(values: _Numbers, previous: _Numbers) -> list[str]:
    return [
        ".".join(map(str, path))
        for path, value in values.items()
        if _is_float(value) and not np.array_equal(value, previous.get(path, ()))
    ]


def _transfer_statistics(source: Any, target: Any) -> list[str]:
    """Copy the numeric attributes of `source` to `target`. Returns the floats that differed."""
    values, previous = _read_numbers(source), _read_numbers(target)
    for path, value in values.items():
        if path in previous and np.array_equal(value, previous[path]):
            continue
        source_value, target_value = source, target
        for depth, key in enumerate(path, 1):
            source_value, attributes = (
                _get_attributes(source_value)[key],
                _get_attributes(target_value),
            )
            # Statistics may be created at the first step, with the object that holds them.
            if depth == len(path) or attributes.get(key) is None:
                attributes[key] = copy.deepcopy(source_value)
                break
            target_value = attributes[key]
    return _list_changed_floats(values, previous)


class _Closure(dict[str, Any]):
    """A function's free variables. Setting an item assigns the variable."""

    def __init__(self, function: FunctionType) -> None:
        super().__init__(read_closure(function))
        names, cells = function.__code__.co_freevars, function.__closure__ or ()
        self._cells = dict(zip(names, cells, strict=True))

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        self._cells[name].cell_contents = value


def _get_attributes(value: Any) -> dict[Any, Any]:
    if isinstance(value, FunctionType):
        return _Closure(value)
    if isinstance(value, MethodType):
        return {"self": value.__self__}
    return value if isinstance(value, dict) else getattr(value, "__dict__", {})


def _read_numbers(value: Any, path: tuple[Any, ...] = ()) -> _Numbers:
    """Return each numeric attribute by its path, nested ones included."""
    gymnasium, numbers = import_gymnasium(), {}
    for key, attribute in _get_attributes(value).items():
        if isinstance(attribute, gymnasium.Env | gymnasium.Space | type | ModuleType):
            continue
        if _get_dtype_kind(attribute) in "iuf":
            numbers[*path, key] = attribute
        elif len(path) < _MAX_ATTRIBUTE_DEPTH and key != "_cached_spec":
            numbers |= _read_numbers(attribute, (*path, key))
    return numbers


def _get_dtype_kind(value: Any) -> str:
    if not isinstance(value, int | float | np.number | np.ndarray | list | tuple | deque):
        return "O"
    try:
        return np.asarray(value).dtype.kind
    except ValueError:  # a ragged sequence
        return "O"


def _is_float(value: Any) -> bool:
    return _get_dtype_kind(value) == "f"
