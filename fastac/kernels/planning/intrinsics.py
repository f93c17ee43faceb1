"""Record access and SIMD row sums for flat arrays."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# numba compiles a callee again for each int32 or literal argument that is not converted.
to_int64 = cast(Callable[[Any], int], np.int64)


def _get_pointer(builder: Any, array: Any, index: Any) -> Any:
    return builder.gep(builder.extract_value(array, 0), [index], inbounds=True)


@intrinsic
def get_record(_: Any, array: Any, index: Any) -> Any:
    """Return a mutable reference to `array[index]`, where `array` has a structured dtype."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, values[1], builder.extract_value(values[0], 1))
        return _get_pointer(builder, *values)

    return array.dtype(array, types.intp), generate


def create_row_accumulator(width: int) -> Any:
    """Create an intrinsic that adds a weighted sum of table rows to `width` output elements.

    Its arguments are `(output, output_offset, table, table_offset, stride, indices, weights,
    start, end)`. For each k from start to end - 1 and each lane i < width, it performs

        output[output_offset + i] += weights[k] * table[table_offset + indices[k] * stride + i]

    in the table's precision, and returns the largest of the updated elements. LLVM's loop
    vectorizer does not keep such short rows in registers.
    """

    @intrinsic
    def accumulate_rows(
        _: Any,
        output: Any,
        output_offset: Any,
        table: Any,
        table_offset: Any,
        stride: Any,
        indices: Any,
        weights: Any,
        start: Any,
        end: Any,
    ) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            scalar_type = context.get_value_type(table.dtype)
            vector_type = ir.VectorType(scalar_type, width)
            lane_zero = ir.Constant(ir.VectorType(ir.IntType(32), width), None)

            def get_vector_pointer(array: Any, index: Any) -> Any:
                pointer = _get_pointer(builder, array, index)
                return builder.bitcast(pointer, vector_type.as_pointer())

            output_pointer = get_vector_pointer(values[0], values[1])
            total = cgutils.alloca_once_value(builder, builder.load(output_pointer, align=4))
            step = cgutils.intp_t(1)
            with cgutils.for_range_slice(builder, values[7], values[8], step) as (k, _):
                row = builder.load(_get_pointer(builder, values[5], k))
                row = context.cast(builder, row, indices.dtype, types.intp)
                weight = builder.load(_get_pointer(builder, values[6], k))
                weight = context.cast(builder, weight, weights.dtype, table.dtype)
                undefined = ir.Constant(vector_type, ir.Undefined)
                broadcast = builder.insert_element(undefined, weight, ir.IntType(32)(0))
                broadcast = builder.shuffle_vector(broadcast, undefined, lane_zero)
                offset = builder.add(values[3], builder.mul(row, values[4]))
                elements = builder.load(get_vector_pointer(values[2], offset), align=4)
                product = builder.fmul(broadcast, elements, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
            result = builder.load(total)
            builder.store(result, output_pointer, align=4)
            reduce_max = cgutils.get_or_insert_function(
                builder.module,
                ir.FunctionType(scalar_type, [vector_type]),
                f"llvm.vector.reduce.fmax.v{width}f{table.dtype.bitwidth}",
            )
            return builder.call(reduce_max, [result], fastmath=["nnan"])

        size = types.intp
        return table.dtype(output, size, table, size, size, indices, weights, size, size), generate

    return accumulate_rows
