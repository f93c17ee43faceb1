"""Describe numba's function and type objects for hashing, without importing numba."""

import functools
import sys
from typing import Any

from fastac.user_code.introspection import is_user_defined

_IRRELEVANT_OPTIONS = {"nopython", "nogil", "boundscheck", "target_backend"}

type _Overload = tuple[Any, Any, dict[str, Any]]


def describe_numba_object(value: Any) -> tuple[Any, ...] | None:
    """The kind, functions, options and signatures of a numba object, or None for other values."""
    kinds = {
        cls.__name__ for cls in type(value).__mro__ if str(cls.__module__).startswith("numba.")
    }
    if "Dispatcher" in kinds and "Type" not in kinds:  # the type of a dispatcher has this name too
        return "jit", value.py_func, _get_options(value), value.locals, get_signatures(value)
    if "DUFunc" in kinds:
        signatures = value.types if value._frozen else []
        return "vectorize", value._dispatcher.py_func, _get_options(value._dispatcher), signatures
    if "GUFunc" in kinds:
        builder = value.gufunc_builder
        signatures = [] if value.is_dynamic else value.types
        return "guvectorize", builder.py_func, _get_options(builder), value.signature, signatures
    if "CFunc" in kinds:
        return "cfunc", value._pyfunc, _get_options(value._compiler), str(value._sig)
    if "JitClassType" in kinds:
        cls = value.class_type
        members = cls.jit_methods, cls.jit_props, cls.jit_static_methods
        return "jitclass", dict(cls.struct), *members
    if "_Intrinsic" in kinds:
        return "intrinsic", value._defn
    if "Type" in kinds:
        return "type", str(value)
    return None


def get_signatures(dispatcher: Any) -> list[Any]:
    """The explicit signatures of a jitted function: none if it compiles on demand."""
    signatures = [] if dispatcher._can_compile else dispatcher.nopython_signatures
    return [(signature.return_type, *signature.args) for signature in signatures]


def find_overloads() -> tuple[_Overload, ...]:
    """Return the target, implementation and options of each overload from outside the libraries.

    The target is a function, or the name of an overloaded method or attribute.
    """
    if (templates := sys.modules.get("numba.core.typing.templates")) is None:
        return ()
    registry = templates.builtin_registry
    return _scan_registry(registry, len(registry.attributes), len(registry.globals))


@functools.lru_cache(1)
def _scan_registry(registry: Any, attribute_count: int, global_count: int) -> tuple[_Overload, ...]:
    """Cached, since a scan takes milliseconds. numba only ever appends to the registry's lists."""
    attributes = registry.attributes[:attribute_count]
    targets = [(getattr(template, "_attr", None), template) for template in attributes]
    for function, function_type in registry.globals[:global_count]:
        targets += [(function, template) for template in getattr(function_type, "templates", ())]
    return tuple(
        (target, implementation, getattr(template, "_jit_options", {}))
        for target, template in targets
        if is_user_defined(implementation := getattr(template, "_overload_func", None))
    )


def is_registered(function: Any) -> bool:
    """Whether numba can already call a plain function, by `overload` or `register_jitable`."""
    registry = sys.modules["numba.core.typing.templates"].builtin_registry
    return any(target is function for target, _ in registry.globals)


def _get_options(owner: Any) -> dict[str, Any]:
    options = sorted(owner.targetoptions.items())
    return {name: value for name, value in options if name not in _IRRELEVANT_OPTIONS}
