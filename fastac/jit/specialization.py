"""Compile a function for the types of its arguments, or load it from the disk cache."""

import functools
import hashlib
import inspect
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import event

from fastac.jit.caching import describe_target, hash_sources
from fastac.jit.flat_array import FlatArrayType
from fastac.jit.frontend_patches import patch_frontend
from fastac.jit.numba_internals import enable_disk_cache
from fastac.jit.struct_type import StructType
from fastac.utils.garbage_collection import pause_garbage_collection

log = logging.getLogger("fastac")

# Full fastmath is three times slower. "contract" only fuses multiplications with additions.
JIT_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_compiler_lock = threading.Lock()
_is_compilation_forbidden = ContextVar("is_compilation_forbidden", default=False)

type TypeKey = tuple[Any, ...]  # a class, then its dtype, its value or the keys of its fields


class CompileTimeInt(int):
    """A named tuple's field that is part of its type, so a kernel is compiled for each value."""


class CacheMissError(Exception):
    """A kernel needs compiling inside `forbid_compilation`."""

    def __init__(self, is_cacheable: bool) -> None:
        self.is_cacheable = is_cacheable  # whether a cache directory is writable


@contextmanager
def forbid_compilation() -> Iterator[None]:
    """Make this thread raise `CacheMissError` for a kernel that is not in the cache."""
    with _is_compilation_forbidden.set(True):
        yield


def get_type_key(value: Any) -> TypeKey:
    """Return a hashable description of a kernel argument's type.

    Raises:
        TypeError: `value` contains an array that is not contiguous and one-dimensional.
    """
    if isinstance(value, np.ndarray):
        if value.ndim != 1 or not value.flags.c_contiguous:
            raise TypeError(
                "a kernel takes contiguous one-dimensional arrays, not one of shape "
                f"{value.shape} and strides {value.strides}"
            )
        return np.ndarray, value.dtype
    if isinstance(value, CompileTimeInt):
        return CompileTimeInt, int(value)
    if isinstance(value, tuple):
        return type(value), *map(get_type_key, value)
    return np.generic, value.dtype if isinstance(value, np.void) else np.dtype(type(value))


def compile_specialization(
    function: Callable[..., Any],
    type_keys: tuple[TypeKey, ...],
    *,
    packs_structs: bool = False,
    sources: Iterable[str] = (),
    cache: bool = True,
) -> Any:
    """Compile `function` to run without the GIL.

    numba's cache goes stale when a callee in another file changes, and processes that add different
    signatures or CPUs to one index can corrupt it. So each specialization is cached under a name
    that hashes all of these.

    Args:
        function: A plain Python function.
        type_keys: `get_type_key` of each argument.
        packs_structs: Whether named tuples are passed as the result of `pack_struct`.
        sources: The files of callees that the module of `function` does not import.
        cache: Whether to read and write the disk cache.

    Returns:
        numba's `CompileResult`.
    """
    tuple_type = StructType if packs_structs else types.NamedTuple
    signature = tuple(_to_numba_type(key, tuple_type) for key in type_keys)
    code = function.__code__
    source_hash = hash_sources([code.co_filename, *_find_class_files(type_keys), *sources])
    cache_key = f"{signature} {code.co_firstlineno} {source_hash} {describe_target()}"
    renamed = FunctionType(code, function.__globals__, closure=function.__closure__)
    renamed.__qualname__ += "_" + hashlib.sha256(cache_key.encode()).hexdigest()[:16]
    with _compiler_lock, ExitStack() as stack:
        dispatcher = numba.njit(nogil=True, **JIT_OPTIONS)(renamed)
        if cache:
            listener = _CompilationListener(enable_disk_cache(dispatcher))
            stack.enter_context(event.install_listener("numba:compile", listener))
        stack.enter_context(pause_garbage_collection())
        stack.enter_context(patch_frontend())
        try:
            dispatcher.compile(signature)
        except OSError:  # the cache's disk is full
            if signature not in dispatcher.overloads:
                raise
    return dispatcher.overloads[signature]


def _to_numba_type(type_key: TypeKey, tuple_type: Any) -> types.Type:
    cls, *parameters = type_key
    if cls is np.ndarray:
        return FlatArrayType(numba.from_dtype(*parameters))
    if cls is np.generic:
        return numba.from_dtype(*parameters)
    if cls is CompileTimeInt:
        return types.literal(*parameters)
    return tuple_type([_to_numba_type(field, tuple_type) for field in parameters], cls)


def _find_class_files(type_keys: Iterable[TypeKey]) -> Iterator[str]:
    """Yield the files of the named tuples among the arguments, whose methods a kernel inlines."""
    for cls, *fields in type_keys:
        if issubclass(cls, tuple):
            yield inspect.getfile(cls)
            yield from _find_class_files(fields)


class _CompilationListener(event.Listener):
    def __init__(self, has_cache: bool) -> None:
        self._has_cache = has_cache

    def on_start(self, _: Any) -> None:
        _log_compilation_once(self._has_cache)
        if _is_compilation_forbidden.get():
            raise CacheMissError(self._has_cache)

    def on_end(self, _: Any) -> None:
        pass


@functools.cache
def _log_compilation_once(has_cache: bool) -> None:
    if has_cache:
        log.warning("Compiling kernels; later runs will load them from a cache.")
    else:
        log.warning(
            "No cache directory is writable, so every run compiles its kernels: set "
            "NUMBA_CACHE_DIR to a writable directory."
        )
