"""The values that determine how a Gymnasium environment behaves."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from fastac.models.gym.adapter import list_layers
from fastac.models.gym.global_generators import monitor_generators
from fastac.models.gym.spaces import import_gymnasium
from fastac.user_code.hashing import hash_value

_IGNORED_ATTRIBUTES = ("env", "_cached_spec", "_np_random", "_np_random_seed")


def collect_identity(origin: Any, make_env: Callable[[], Any]) -> list[Any]:
    """Return the classes and attributes of an environment and its wrappers, for hashing.

    Attributes are read after a seeded reset, which clears what earlier episodes left. Some may be
    unhashable, or differ between two new environments. They are then replaced by what creates them:
    the function, or the id with its entry point and keyword arguments. For an instance, its own
    attributes are returned. If any returned value is unhashable, the model equals no other.

    Args:
        origin: The environment's id, the function that makes it, or an instance.
        make_env: Returns a new environment.
    """
    with closing(make_env()) as env, closing(make_env()) as twin:
        with monitor_generators() as monitor:
            for instance in (env, twin):
                monitor.seed(0)
                instance.reset(seed=0)
        classes = [type(layer) for layer in list_layers(env)]
        spec = env.spec
        attributes, twin_attributes = _list_attributes(env), _list_attributes(twin)
    stable = {}
    for key, value in attributes.items():
        digest, unhashable, _ = hash_value(value)
        if not unhashable and digest == hash_value(twin_attributes.get(key)).digest:
            stable[key] = value
    if len(stable) == len(attributes):
        return [classes, stable]
    if isinstance(origin, str):
        return [classes, stable, origin, spec, _load_entry_point(spec)]
    if not isinstance(origin, import_gymnasium().Env):
        return [classes, stable, origin, attributes.get((len(classes) - 1, "spec"))]
    originals = _list_attributes(origin)
    return [classes, stable, {key: originals.get(key) for key in attributes if key not in stable}]


def _load_entry_point(spec: Any) -> Any:
    """Return the class or function that creates a registered environment."""
    if not isinstance(spec.entry_point, str):
        return spec.entry_point
    return import_gymnasium().envs.registration.load_env_creator(spec.entry_point)


def _list_attributes(env: Any) -> dict[tuple[int, str], Any]:
    """Return the attributes of each layer, by its depth and their name."""
    attributes: dict[tuple[int, str], Any] = {}
    for depth, layer in enumerate(list_layers(env)):
        if type(layer) is import_gymnasium().wrappers.PassiveEnvChecker:  # records its own calls
            continue
        state: Any = object.__getstate__(layer)  # with __slots__, a pair of dicts
        values = (state[0] or {}) | state[1] if isinstance(state, tuple) else state or {}
        attributes |= {(depth, name): values[name] for name in sorted(values)}
    return {key: value for key, value in attributes.items() if key[1] not in _IGNORED_ATTRIBUTES}
