"""Operations that numba's subset of Python cannot express, written as LLVM instructions."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastac.jit.numba_internals import emit_array_view, emit_call

_ITEM_BYTES = 8


@intrinsic
def unlikely(_: Any, condition: Any) -> Any:
    """Return `condition`, and make LLVM optimize for the case that it is false."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bit_type = values[0].type
        function_type = ir.FunctionType(bit_type, [bit_type, bit_type])
        expect = builder.module.declare_intrinsic("llvm.expect", [bit_type], function_type)
        return builder.call(expect, [*values, bit_type(0)])

    return types.boolean(types.boolean), generate


@intrinsic
def prevent_inlining(_: Any) -> Any:
    """Keep the calling function out of line, so that a rare path takes no registers from a loop."""

    def generate(context: Any, builder: Any, *_: Any) -> None:
        builder.function.attributes.add("noinline")

    return types.void(), generate


@intrinsic
def disable_unrolling(_: Any) -> Any:
    """Compile the calling function for size and out of line, which shortens compilation.

    It must not inline an `inline_reassociating` helper, whose rounding depends on unrolling.
    """

    def generate(context: Any, builder: Any, *_: Any) -> None:
        builder.function.attributes.add("optsize")
        builder.function.attributes.add("noinline")

    return types.void(), generate


@intrinsic
def call_entry_point(_: Any, address: Any, arguments: Any) -> Any:
    """Call the compiled function at `address`, which returns an integer or raises an exception."""
    argument_types = [types.unliteral(argument_type) for argument_type in arguments]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        argument_values = cgutils.unpack_tuple(builder, values[1])
        return emit_call(context, builder, values[0], argument_types, argument_values)

    return types.int64(types.int64, arguments), generate


@intrinsic
def call_c_function(_: Any, address: Any, action: Any, seed: Any) -> Any:
    """Call the C function `int64 f(int64, int64)` at `address`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer_type = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 2).as_pointer()
        return builder.call(builder.inttoptr(values[0], pointer_type), values[1:])

    return types.int64(types.int64, types.int64, types.int64), generate


def _get_item_pointer(builder: Any, array: Any, index: Any) -> Any:
    return builder.gep(builder.extract_value(array, 0), [index])


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Begin loading an item of a flat array into the cache. `index` may be out of bounds."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.bitcast(_get_item_pointer(builder, *values), cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # a read, kept in all levels, of data
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, *flags])

    return types.void(array, types.intp), generate


def _define_view(readonly: bool) -> Any:
    @intrinsic
    def view_slice(_: Any, array: Any, start: Any, size: Any) -> Any:
        """Return `size` items of a flat array as the NumPy array that a user's function expects."""
        view_type = types.Array(array.dtype, 1, "C", readonly=readonly)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            data = _get_item_pointer(builder, *values[:2])
            return emit_array_view(context, builder, view_type, data, values[2])

        return view_type(array, types.intp, types.intp), generate

    return view_slice


view_writable, view_readonly = _define_view(readonly=False), _define_view(readonly=True)


@intrinsic(prefer_literal=True)
def allocate_stack_zeros(_: Any, prototype: Any, size: Any) -> Any:
    """Return a constant number of zeros of the dtype of `prototype`, on the stack.

    No other array can overlap them, so LLVM keeps a few of them in registers.
    """
    if not isinstance(size, types.IntegerLiteral):
        return None
    array_type, item_count = types.Array(prototype.dtype, 1, "C"), size.literal_value

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            data = builder.alloca(context.get_data_type(prototype.dtype), item_count)
        cgutils.memset(builder, data, cgutils.intp_t(_ITEM_BYTES * item_count), 0)
        return emit_array_view(context, builder, array_type, data, cgutils.intp_t(item_count))

    return array_type(prototype, size), generate


@intrinsic
def copy_within(_: Any, array: Any, source: Any, destination: Any, count: Any) -> Any:
    """Copy `count` items of a flat array from index `source` to a range that does not overlap."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source_pointer = _get_item_pointer(builder, values[0], values[1])
        destination_pointer = _get_item_pointer(builder, values[0], values[2])
        cgutils.raw_memcpy(builder, destination_pointer, source_pointer, values[3], _ITEM_BYTES)

    return types.void(array, types.intp, types.intp, types.intp), generate


def _define_bitcast(source_type: types.Type, result_type: types.Type) -> Any:
    @intrinsic
    def reinterpret_bits(_: Any, value: Any) -> Any:
        """Return the bits of `value` as another type."""

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.bitcast(values[0], context.get_value_type(result_type))

        return result_type(source_type), generate

    return reinterpret_bits


float_to_bits = _define_bitcast(types.float64, types.uint64)
bits_to_float = _define_bitcast(types.uint64, types.float64)
