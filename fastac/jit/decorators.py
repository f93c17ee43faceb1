"""The decorators that compile kernels.

`kernel` and `StructKernel` mark a function that Python calls. `inner`, `inlined` and
`inline_reassociating` mark helpers, which only compiled code calls. Arguments are numbers, records,
one-dimensional arrays and named tuples of these. `compile_methods` makes a named tuple's methods
callable in kernels, so one loop is specialized on the types of its arguments.
"""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, Protocol

from numba import types
from numba.extending import overload_method, register_jitable

from fastac.jit.caching import hash_sources
from fastac.jit.numba_internals import LinkOnlyCompiler, get_function_address, share_between_callers
from fastac.jit.specialization import (
    JIT_OPTIONS,
    CompileTimeInt,
    TypeKey,
    compile_specialization,
    get_type_key,
)
from fastac.jit.struct_type import pack_struct

__all__ = [
    "CompileTimeInt",
    "StructKernel",
    "compile_methods",
    "inline_reassociating",
    "inlined",
    "inner",
    "kernel",
]

_HELPER_OPTIONS = {**JIT_OPTIONS, "pipeline_class": LinkOnlyCompiler}
_registered_method_names: set[str] = set()


class _Decorator(Protocol):
    def __call__[F: Callable[..., Any]](self, function: F, /) -> F: ...


def _create_helper_decorator(**options: Any) -> _Decorator:
    def register_helper[F: Callable[..., Any]](function: F, /) -> F:
        register_jitable(**_HELPER_OPTIONS | options)(function)
        share_between_callers(function)
        return function

    return register_helper


inner = _create_helper_decorator(forceinline=False)
inlined = _create_helper_decorator(forceinline=True)
# LLVM may reorder its additions, so that a sum vectorizes.
inline_reassociating = _create_helper_decorator(forceinline=True, fastmath={"contract", "reassoc"})


def compile_methods[C: type](cls: C) -> C:
    """Make a named tuple's public methods callable in kernels, where they are inlined.

    Methods of one name must have the same parameters in every class, and no named tuple in a
    kernel may have a field of that name.
    """
    for name, method in vars(cls).items():
        is_public_method = inspect.isfunction(method) and not name.startswith("_")
        if is_public_method and name not in _registered_method_names:

            @functools.wraps(method)
            def select_method(tuple_type: Any, *_: Any, name: str = name) -> Any:
                return vars(tuple_type.instance_class).get(name)

            options = {**_HELPER_OPTIONS, "forceinline": True}
            register = overload_method(
                types.BaseNamedTuple, name, jit_options=options, strict=False
            )
            share_between_callers(register(select_method))
            _registered_method_names.add(name)
    return cls


class _Specializations:
    """A function's machine code for each combination of argument types."""

    def __init__(self, function: Callable[..., Any], packs_structs: bool) -> None:
        self._function, self._packs_structs = function, packs_structs
        self._results: dict[tuple[TypeKey, ...], Any] = {}
        self._lock = threading.Lock()
        hash_sources([function.__code__.co_filename])  # read them now, before any later edit

    def get_or_compile(self, arguments: tuple[Any, ...]) -> Any:
        type_keys = tuple(map(get_type_key, arguments))
        if type_keys not in self._results:
            with self._lock:
                if type_keys not in self._results:
                    self._results[type_keys] = compile_specialization(
                        self._function, type_keys, packs_structs=self._packs_structs
                    )
        return self._results[type_keys]


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` for the types of each call's arguments, and run it without the GIL."""
    specializations = _Specializations(function, packs_structs=False)

    @functools.wraps(function)
    def call_kernel(*arguments: Any) -> Any:
        return specializations.get_or_compile(arguments).entry_point(*arguments)

    return call_kernel  # type: ignore[return-value]


class StructKernel[**P, R]:
    """A `kernel` that receives named tuples by reference, which compiles faster for large ones."""

    def __init__(self, function: Callable[P, R]) -> None:
        self._specializations = _Specializations(function, packs_structs=True)
        self._entry_points: dict[tuple[Any, ...], Any] = {}  # by the layout of the arguments
        functools.update_wrapper(self, function)

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        layout: list[Any] = []
        packed_arguments: list[Any] = []
        for value in arguments:
            if isinstance(value, tuple):
                packed_arguments.append(pack_struct(value, layout))
            else:
                packed_arguments.append(value)
                layout.append(get_type_key(value))
        if (entry_point := self._entry_points.get(key := tuple(layout))) is None:
            entry_point = self._specializations.get_or_compile(arguments).entry_point
            self._entry_points[key] = entry_point
        return entry_point(*packed_arguments, **keywords)

    def get_address(self, *arguments: P.args, **_: P.kwargs) -> int:
        """Return the address of the machine code for arguments of these types.

        Another `StructKernel` can pass it to `call_entry_point`, with arguments of exactly the same
        types. The callee is then compiled once for all its callers, and only if a run needs it.
        """
        return get_function_address(self._specializations.get_or_compile(arguments))
