"""Compile a user's function with all the plain Python that it calls, cached by its content."""

import uuid
import warnings
from collections.abc import Iterable
from types import CellType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np

from fastac.errors import InputError
from fastac.jit.numba_internals import (
    MAX_CACHED_ARRAY_BYTES,
    apply_signatures,
    get_function_address,
)
from fastac.jit.specialization import compile_specialization, get_type_key
from fastac.user_code.hashing import hash_value
from fastac.user_code.introspection import (
    is_fastac_code,
    is_user_defined,
    iterate_references,
    unwrap_function,
)
from fastac.user_code.numba_objects import find_overloads, get_signatures, is_registered
from fastac.user_code.syntax import walk_code

_entry_points: dict[str, Any] = {}  # keeps machine code and its constant arrays alive
_precompiled_hashes: dict[int, tuple[Any, str]] = {}  # by id: a helper and its first hash


def compile_entry_point(function: Any, *example_arguments: Any) -> int:
    """Compile `function`, which takes six arguments and returns an integer.

    Args:
        function: A plain function, which may call users' functions.
        *example_arguments: Values of the types that it will be called with.

    Returns:
        The address of the machine code, for `call_entry_point`.

    Raises:
        InputError: A user's function draws from a global random generator, or has a compiled
            helper whose globals have changed.
        NumbaError: numba cannot compile it.
    """
    key, unhashable, precompiled = hash_value(function, portable=False)
    for helper in precompiled:
        if unwrap_function(helper) is helper:
            _check_unchanged(helper)
    if unhashable:
        key = uuid.uuid4().hex
    if key not in _entry_points:
        dispatchers: dict[int, Any] = {}
        # numba's cache cannot identify equal closures, so a plain function calls this one.
        scope = {"__name__": __name__, "_target": _jit_recursively(function, key[:16], dispatchers)}
        entry = FunctionType(_call_target.__code__.replace(co_qualname=f"entry_{key[:32]}"), scope)
        # A precompiled helper may hold globals from before they were hashed, so its machine code
        # must not reach another process.
        is_cacheable = not (unhashable or precompiled or _uses_large_array(dispatchers.values()))
        with warnings.catch_warnings():  # other pointers, as from ctypes, also prevent caching
            warnings.filterwarnings("ignore", "(?s).*Cannot cache", numba.NumbaWarning)
            result = compile_specialization(
                entry,
                tuple(map(get_type_key, example_arguments)),
                sources=[function.__code__.co_filename],
                cache=is_cacheable,
            )
        _entry_points[key] = result, scope
    return get_function_address(_entry_points[key][0])


def _uses_large_array(dispatchers: Iterable[Any]) -> bool:
    return any(
        isinstance(value, np.ndarray) and value.nbytes > MAX_CACHED_ARRAY_BYTES
        for dispatcher in dispatchers
        for _, value in iterate_references(dispatcher.py_func)
    )


_target: Any = None  # each copy of `_call_target` has its own


def _call_target(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> int:
    return _target(a, b, c, d, e, f)


def _check_unchanged(helper: Any) -> None:
    """Refuse a helper that numba would run with the earlier values of its globals."""
    for callee in hash_value(helper, portable=False).precompiled:  # the helper is among them
        digest = hash_value(callee, portable=False).digest
        if _precompiled_hashes.setdefault(id(callee), (callee, digest))[1] != digest:
            raise InputError(
                f"a global that {callee.__name__} uses has changed since numba compiled it, and "
                f"numba keeps the earlier value: run the definition of {callee.__name__} again"
            )


def _jit_recursively(value: Any, symbol_suffix: str, dispatchers: dict[int, Any]) -> Any:
    """Return a new dispatcher for a function and its helpers. Other values are kept.

    Symbols end with `symbol_suffix`, since one linker loads cached code from several processes.
    """
    if isinstance(value, np.ndarray):  # numba points to a large one, which must then not change
        return value.copy()
    function = unwrap_function(value)
    if not isinstance(function, FunctionType) or not is_user_defined(function):
        return value
    if function is value and _has_own_implementation(function):
        return value
    if id(value) in dispatchers:
        return dispatchers[id(value)]
    code = function.__code__
    scope = function.__globals__ | {"__name__": __name__}
    cells = {name: CellType() for name in code.co_freevars}
    code = code.replace(co_qualname=f"{code.co_name}_{symbol_suffix}_{len(dispatchers)}")
    copy = FunctionType(code, scope, None, function.__defaults__, tuple(cells.values()))
    copy.__kwdefaults__ = function.__kwdefaults__
    dispatcher = dispatchers[id(value)] = numba.njit(**_select_options(value))(copy)
    for name, replacement in _replace_references(function, symbol_suffix, dispatchers).items():
        if name in cells:
            cells[name].cell_contents = replacement
        else:
            scope[name] = replacement
    if function is not value and (signatures := get_signatures(value)):
        apply_signatures(dispatcher, signatures)
    return dispatcher


def _has_own_implementation(function: FunctionType) -> bool:
    """Return whether a function is a kernel's helper, or a stub with a user's `overload`."""
    if is_fastac_code(function):
        return is_registered(function)
    return any(target is function for target, _, _ in find_overloads())


def _select_options(value: Any) -> dict[str, Any]:
    """Bounds are checked except in fastac's modules that set BOUNDS_CHECKS to False."""
    function = unwrap_function(value)
    is_unchecked = is_fastac_code(function) and function.__globals__.get("BOUNDS_CHECKS") is False
    options: dict[str, Any] = {"boundscheck": not is_unchecked, "forceinline": True}
    if function is not value:  # keep those of the user's options that define the results
        options["locals"] = value.locals
        if "error_model" in value.targetoptions:
            options["error_model"] = value.targetoptions["error_model"]
    return options | {"no_cfunc_wrapper": True, "no_cpython_wrapper": True}


def _replace_references(
    function: FunctionType, symbol_suffix: str, dispatchers: dict[int, Any]
) -> dict[str, Any]:
    """Return the globals and free variables of a function, with its helpers compiled."""
    code = function.__code__
    references = dict(iterate_references(function))
    attributes = {name for nested in walk_code(code) for name in nested.co_names}
    for path, module in list(references.items()):
        # The function may read a module's attributes through an alias, as in `c = params`.
        if isinstance(module, ModuleType) and is_user_defined(module):
            references |= {
                (*path, name): vars(module)[name] for name in attributes & vars(module).keys()
            }
    replaced: dict[str, Any] = {}
    for path, value in sorted(references.items()):  # a module comes before its attributes
        if not is_fastac_code(function) and _is_unseeded_generator(value):
            raise InputError(
                f"{code.co_filename}: {code.co_name} uses {'.'.join(path)}, so its runs could not "
                "be repeated: draw from the rng argument of reset and step"
            )
        namespace = replaced
        for name in path[:-1]:  # a copy of the module holds the compiled helper
            namespace = vars(namespace.setdefault(name, ModuleType(f"{name}_{symbol_suffix}")))
        if isinstance(value, ModuleType):
            namespace[path[-1]] = ModuleType(value.__name__)
            vars(namespace[path[-1]]).update(vars(value))
        else:
            namespace[path[-1]] = _jit_recursively(value, symbol_suffix, dispatchers)
    return replaced


def _is_unseeded_generator(value: Any) -> bool:
    """Return whether `value` is a random generator, or a function that uses a global one."""
    owner = getattr(value, "__self__", value)
    modules = str(getattr(value, "__module__", "")), type(owner).__module__
    return any(module.startswith("numpy.random") or module == "random" for module in modules)
