"""The uses of numba's private API in the compiler, other than `fastac.jit.frontend_patches`.

These shorten compilation and cache loading, or have no public equivalent. They are why
pyproject.toml pins numba's minor version; tests/jit/test_numba_internals.py tests each of them.
"""

import hashlib
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, DefaultPassBuilder
from numba.core.imputils import lower_getattr_generic
from numba.core.runtime import rtsys
from numba.core.typing.templates import builtin_registry
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

MAX_CACHED_ARRAY_BYTES = 10**6  # numba caches no code that refers to a larger constant array
_CHECKSUM_SIZE = hashlib.sha256().digest_size
# These optimize array expressions and closures, and inline overloads. Helpers have none.
_SKIPPED_PASSES = {"nopython_rewrites", "inline_closure_likes", "inline_overloads"}


class LinkOnlyCompiler(Compiler):
    """A pipeline for helpers, the functions that only other compiled functions call.

    numba optimizes each function with all its callees and emits machine code, then does both again
    in every caller. Leaving that to the outermost function nearly halves compilation time.
    """

    def __init__(self, typing_context: Any, target_context: Any, _: Any, *rest: Any) -> None:
        library = _LinkOnlyLibrary(target_context.codegen(), "helper")
        super().__init__(typing_context, target_context, library, *rest)

    def define_pipelines(self) -> list[Any]:
        """Return numba's default pipeline without `_SKIPPED_PASSES`."""
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            step for step in pipeline.passes if step[0].name() not in _SKIPPED_PASSES
        ]
        return [pipeline]


class _LinkOnlyLibrary(JITCodeLibrary):
    """LLVM IR for callers to link in, which never reaches the execution engine.

    It therefore has no numba environment, which only code that handles Python objects needs.
    """

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda *_: None)

    def _optimize_functions(self, module: Any) -> None:
        """Skip declarations, for each of which numba would build a pass manager."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                manager, builder = self._codegen._function_pass_manager()
                manager.run(function, builder)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


def share_between_callers(function: Callable[..., Any]) -> None:
    """Compile an overloaded `function` once for each signature, whatever its callers' options.

    numba compiles it again for each set of options that a caller has. The overload must specify
    every option that it could inherit.
    """

    def get_implementation(template: Any, arguments: Any, keywords: Any) -> Any:
        key = template.context, tuple(arguments), tuple(keywords.items())
        return template._impl_cache.get(key) or template._build_impl(key, arguments, keywords)

    templates = (
        template for template in reversed(builtin_registry.functions) if template.key is function
    )
    next(templates)._get_impl = get_implementation


def register_attribute_lowering(type_class: type, lower_attribute: Callable[..., Any]) -> None:
    """Use `lower_attribute(context, builder, type, value, name)` for all of a type's attributes."""
    lower_getattr_generic(type_class)(lower_attribute)


def enable_disk_cache(dispatcher: Any) -> bool:
    """Give `dispatcher` a checksummed cache. Returns False if no cache directory is writable."""
    try:
        dispatcher._cache = _KernelCache(dispatcher.py_func)
    except RuntimeError:
        return False
    return True


class _KernelCache(FunctionCache):
    """numba's cache, in which a truncated or corrupt file is a cache miss."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _ChecksummedCacheFile(
            self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Skip numba's refresh of the context, which imports the whole compiler: 0.2 s."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        """Store symbol names instead of the bitcode for inlining, since no caller links a kernel.

        Parsing that bitcode takes most of the time of loading a kernel.
        """
        names = result.fndesc.llvm_func_name, result.fndesc.llvm_cpython_wrapper_name
        stubs = "".join(f'define void @"{name}"() {{ unreachable }}\n' for name in names)
        result.library._shared_module = binding.parse_assembly(stubs)
        super().save_overload(signature, result)


class _ChecksummedCacheFile(IndexDataCacheFile):
    """Each file starts with its checksum: corrupt machine code would unpickle and then run."""

    def _load_index(self) -> dict[Any, str]:
        header, index = self._read_file(self._index_path) or (None, {})
        return index if header == (self._version, self._source_stamp) else {}

    def _save_index(self, overloads: dict[Any, str]) -> None:
        self._write_file(self._index_path, ((self._version, self._source_stamp), overloads))

    def _load_data(self, name: str) -> Any:
        return self._read_file(self._data_path(name))

    def _save_data(self, name: str, data: Any) -> None:
        self._write_file(self._data_path(name), data)

    def _read_file(self, path: str) -> Any:
        try:
            content = Path(path).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
        return pickle.loads(payload) if hashlib.sha256(payload).digest() == checksum else None

    def _write_file(self, path: str, value: Any) -> None:
        payload = self._dump(value)
        with self._open_for_write(path) as file:
            file.write(hashlib.sha256(payload).digest() + payload)


def get_function_address(compile_result: Any) -> int:
    """Return the address of a compiled function that returns an integer, for `emit_call`."""
    return_type = types.unliteral(compile_result.signature.return_type)
    if return_type != types.int64:
        raise TypeError(f"a function that is called by address returns {return_type}, not int64")
    return compile_result.library.get_pointer_to_function(compile_result.fndesc.llvm_func_name)


def emit_call(
    context: Any, builder: Any, address: Any, argument_types: Sequence[Any], arguments: Any
) -> Any:
    """Emit a call to `address` in numba's calling convention, which propagates exceptions."""
    convention = context.call_conv
    pointer_type = convention.get_function_type(types.int64, argument_types).as_pointer()
    status, result = convention.call_function(
        builder, builder.inttoptr(address, pointer_type), types.int64, argument_types, arguments
    )
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return result


def emit_array_view(context: Any, builder: Any, array_type: Any, data: Any, size: Any) -> Any:
    """Emit a numba array of `size` 8-byte items at the pointer `data`, which it does not own."""
    array, item_size = context.make_array(array_type)(context, builder), cgutils.intp_t(8)
    populate_array(array, data, [size], [item_size], item_size, meminfo=None)
    return array._getvalue()


@intrinsic
def disable_avx512(_: Any) -> Any:
    """Compile the calling function without AVX-512, and never inline it.

    With AVX-512, LLVM turns a vectorized loop's table lookups into gather instructions. Two
    dependent gathers take almost twice as long as the scalar loads that it uses otherwise.
    """

    def generate(context: Any, builder: Any, *_: Any) -> None:
        features, attributes = context.codegen().magic_tuple()[2], builder.function.attributes
        if "+avx512f" in features:
            attributes.add("noinline")
            # llvmlite's `add` accepts no attribute with a value.
            set.add(attributes, f'"target-features"="{features},-avx512f"')

    return types.void(), generate


def apply_signatures(dispatcher: Any, signatures: Sequence[Sequence[Any]]) -> None:
    """Make `dispatcher` convert scalar arguments and results as explicit `signatures` do.

    Arrays keep their actual types, since a declared one would reject a read-only array.

    Args:
        dispatcher: A jitted function that has not been compiled.
        signatures: Each is a return type followed by the argument types.
    """
    cases = [return_type(*argument_types) for return_type, *argument_types in signatures]
    compile_signature = dispatcher.compile

    def compile_declared(actual_types: tuple[Any, ...]) -> Any:
        writable_types = [
            actual.copy(readonly=False) if isinstance(actual, types.Array) else actual
            for actual in actual_types
        ]
        case = dispatcher.typingctx.resolve_overload(dispatcher, cases, writable_types, {})
        if case is None:
            return compile_signature(actual_types)
        argument_types = tuple(
            actual if isinstance(actual, types.Array) else declared
            for actual, declared in zip(actual_types, case.args, strict=True)
        )
        if isinstance(case.return_type, types.Array):
            return compile_signature(argument_types)
        return compile_signature(case.return_type(*argument_types))

    dispatcher.compile = compile_declared
