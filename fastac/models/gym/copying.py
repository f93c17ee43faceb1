"""Deep copies of environments that keep every attribute, whatever their pickling hooks do."""

import copy
import logging
from typing import Any

from fastac.errors import InputError
from fastac.models.gym.spaces import import_gymnasium

_PICKLING_HOOKS = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")


def copy_environment(env: Any, *, logs_rebuilt: bool = False) -> Any:
    """Return an independent copy of `env`.

    `EzPickle` and similar hooks rebuild an object from its constructor's arguments, which drops
    the attributes that were set later. Those are copied onto the rebuilt object.

    Args:
        env: An environment, possibly wrapped.
        logs_rebuilt: Whether to log the attributes that cannot be copied, such as the handle of a
            physics engine. They keep the values that the constructor gave them.

    Raises:
        InputError: The environment cannot be copied.
    """
    memo: dict[int, Any] = {}
    rebuilt_names: list[str] = []
    try:
        clone = copy.deepcopy(env, memo)
        for original in memo.get(id(memo), ()):  # deepcopy appends each object that it copies
            if id(original) in memo and _has_pickling_hooks(original):
                name = type(original).__name__
                rebuilt_names += _copy_entries(original, memo[id(original)], memo, name)
    except Exception as error:
        raise InputError(
            f"the environment cannot be copied ({error}): "
            "give fastac.from_gymnasium a function that makes it"
        ) from None
    if rebuilt_names and logs_rebuilt:
        logging.getLogger("fastac").warning(
            "%s cannot be copied, so each run gets the constructor's values. To use other values, "
            "give fastac.from_gymnasium a function that makes the environment.",
            ", ".join(rebuilt_names),
        )
    return clone


def _has_pickling_hooks(value: Any) -> bool:
    gymnasium = import_gymnasium()
    return isinstance(value, gymnasium.Env | gymnasium.utils.EzPickle) and any(
        getattr(type(value), hook, None) is not getattr(object, hook, None)
        for hook in _PICKLING_HOOKS
    )


def _get_entries(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, list):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else getattr(value, "__dict__", None)


def _copy_entries(source: Any, target: Any, memo: dict[int, Any], name: str) -> list[str]:
    """Copy the attributes or items of `source` to `target`. Returns those that cannot be copied."""
    memo[id(source)] = target
    rebuilt_names = []
    target_entries = _get_entries(target) or {}
    storage = target if isinstance(target, list | dict) else vars(target)
    for key, value in (_get_entries(source) or {}).items():
        memo_size = len(memo)
        try:
            storage[key] = copy.deepcopy(value, memo)
        except Exception:
            for partial_copy_id in list(memo)[memo_size:]:
                del memo[partial_copy_id]
            rebuilt = target_entries.get(key)
            if type(rebuilt) is type(value) and rebuilt is not value and _get_entries(value):
                rebuilt_names += _copy_entries(value, rebuilt, memo, f"{name}.{key}")
            else:
                rebuilt_names.append(f"{name}.{key}")
    return rebuilt_names
