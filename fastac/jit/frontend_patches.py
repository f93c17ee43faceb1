"""Temporary patches of numba's private API that remove repeated work from its Python front end.

Two thirds of a kernel's compilation time is spent in Python. The patches skip analyses whose
results are unused, and the reference counting of values that have no reference count.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from numba.core import base, ir_utils, postproc, transforms, typed_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime.context import NRTContext
from numba.core.types.functions import BaseFunction


@contextmanager
def patch_frontend() -> Iterator[None]:
    """Apply the patches, while numba's lock keeps other threads from compiling."""
    has_meminfo = functools.cache(lambda model: model.contains_nrt_meminfo())
    patches: list[tuple[Any, str, Callable[[Any], Any]]] = [
        (BaseFunction, "get_call_type", _cache_builtin_signatures),
        (base, "_has_loc", functools.cache),
        (base.BaseContext, "get_abi_sizeof", functools.cache),
        (postproc.PostProcessor, "run", _defer_liveness_analysis),
        (NRTContext, "get_meminfos", functools.partial(_skip_unmanaged_values, has_meminfo)),
        (typed_passes.IRLegalization, "run_pass", functools.partial(_skip_deletions, has_meminfo)),
    ]
    with global_compiler_lock, ExitStack() as stack:
        for owner, name, create_replacement in patches:
            original = vars(owner)[name]
            stack.callback(setattr, owner, name, original)
            setattr(owner, name, create_replacement(original))
        yield


def _cache_builtin_signatures(get_call_type: Any) -> Any:
    """Resolve each operator once for each tuple of types, instead of several times for each use.

    A call that resolves to compiled Python is not cached, since it inherits its caller's options.
    """
    resolved: dict[Any, tuple[Any, Any, Any]] = {}

    def get_cached_call_type(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
        key = id(function), context, tuple(arguments)
        if not keywords and (entry := resolved.get(key)):
            _, signature, function._impl_keys[signature.args] = entry
            return signature
        signature = get_call_type(function, context, arguments, keywords)
        implementation = function.get_impl_key(signature)
        if not keywords and implementation is function.typing_key:
            resolved[key] = function, signature, implementation  # `function` keeps its id unique
        return signature

    return get_cached_call_type


def _defer_liveness_analysis(run: Any) -> Any:
    """Skip the analysis that follows most passes, which only generators and deletions use."""

    def run_lazily(processor: Any, emit_dels: bool = False, extend_lifetimes: bool = False) -> None:
        function_ir = processor.func_ir
        if emit_dels or function_ir.is_generator:
            run(processor, emit_dels, extend_lifetimes)
            return
        function_ir.blocks = transforms.canonicalize_cfg(function_ir.blocks)
        function_ir.variable_lifetime = postproc.VariableLifetime(function_ir.blocks)
        function_ir.generator_info = None

    return run_lazily


def _skip_unmanaged_values(has_meminfo: Callable[[Any], bool], get_meminfos: Any) -> Any:
    """Do not emit the extraction of every field of a value that has no reference count."""

    def get_managed_meminfos(runtime: Any, builder: Any, value_type: Any, value: Any) -> Any:
        is_managed = has_meminfo(runtime._context.data_model_manager[value_type])
        return get_meminfos(runtime, builder, value_type, value) if is_managed else []

    return get_managed_meminfos


def _skip_deletions(has_meminfo: Callable[[Any], bool], legalize: Any) -> Any:
    """Do not delete the variables of a function in which none has a reference count."""

    def legalize_without_deletions(compiler_pass: Any, state: Any) -> bool:
        models = state.targetctx.data_model_manager
        variable_types = set(state.typemap.values())
        if state.func_ir.is_generator or any(has_meminfo(models[t]) for t in variable_types):
            return legalize(compiler_pass, state)
        ir_utils.enforce_no_phis(state.func_ir)
        postproc.PostProcessor(state.func_ir).run()
        return True

    return legalize_without_deletions
