"""A numba type for 16 float32 lanes, and the register tile of a matrix product.

LLVM splits such a vector into the registers that the CPU has: one with AVX-512, two with AVX2 and
four with NEON. Array layouts are therefore the same on every CPU.
"""

import operator
from collections.abc import Callable
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANE_COUNT = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INDEX, _LANE = ir.IntType(64), ir.IntType(32)
# Lambert's continued fraction for tanh(x) / x, as polynomials in x², highest power first.
_TANH_NUMERATOR = (55, 25740, 2837835, 91891800, 654729075)
_TANH_DENOMINATOR = (1, 1485, 315315, 18918900, 310134825, 654729075)
_TANH_INPUT_LIMIT = 6.5  # near the fraction's maximum, where its error is about 1e-5


class _VectorType(types.Type):
    pass


_vector = _VectorType(f"float32x{LANE_COUNT}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Any) -> None:
        super().__init__(manager, vector_type, _VECTOR)


def _emit_constant(value: float) -> Any:
    return _VECTOR([float(value)] * LANE_COUNT)


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    first_lane = builder.insert_element(_VECTOR(None), scalar, _LANE(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(_LANE, LANE_COUNT)(None))


def _emit_cast(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    if value_type == _vector:
        return value
    return _emit_broadcast(builder, context.cast(builder, value, value_type, types.float32))


def _emit_multiply_add(builder: Any, *operands: Any) -> Any:
    function_type = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    name = f"llvm.fmuladd.v{LANE_COUNT}f32"
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, operands)


def _emit_clamp(builder: Any, comparison: str, value: Any, limit: Any) -> Any:
    """Return `limit` where `value <comparison> limit`. A NaN in `value` propagates."""
    return builder.select(builder.fcmp_ordered(comparison, value, limit), limit, value)


def _emit_vector_pointer(context: Any, builder: Any, array: Any, index: Any) -> Any:
    if context.enable_boundscheck:
        for checked_index in (index, builder.add(index, _INDEX(LANE_COUNT - 1))):
            cgutils.do_boundscheck(context, builder, checked_index, builder.extract_value(array, 1))
    pointer = builder.gep(builder.extract_value(array, 0), [index])
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _register_operator(function: Callable[..., Any], instruction: str) -> None:
    def infer_type(left: Any, right: Any) -> Any:
        return _vector if _vector in (left, right) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            _emit_cast(context, builder, value, value_type)
            for value, value_type in zip(values, signature.args, strict=True)
        ]
        return getattr(builder, instruction)(*operands, flags=("contract",))

    type_callable(function)(lambda _: infer_type)
    for operand_types in product((_VectorType, types.Number), repeat=2):
        if _VectorType in operand_types:
            lower_builtin(function, *operand_types)(generate)


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")


@intrinsic
def load_vector(_: Any, array: Any, index: Any) -> Any:
    """Load `array[index : index + LANE_COUNT]` from a float32 array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_emit_vector_pointer(context, builder, *values), align=4)

    return (_vector(array, types.intp), generate) if array.dtype == types.float32 else None


@intrinsic
def store_vector(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store a vector, or a scalar in every lane, at `array[index : index + LANE_COUNT]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = _emit_cast(context, builder, values[2], signature.args[2])
        builder.store(vector, _emit_vector_pointer(context, builder, *values[:2]), align=4)

    return (
        (types.void(array, types.intp, value), generate) if array.dtype == types.float32 else None
    )


@intrinsic
def slice_from(_: Any, array: Any, start: Any) -> Any:
    """Return the view `array[start:]` of a flat array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data, size = cgutils.unpack_tuple(builder, values[0], 2)
        fields = [builder.gep(data, [values[1]]), builder.sub(size, values[1])]
        return cgutils.make_anonymous_struct(builder, fields)

    return array(array, types.intp), generate


@intrinsic
def select_where_positive(_: Any, condition: Any, value: Any) -> Any:
    """Return `value` in the lanes where `condition` is positive, and zero in the others."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero = _VECTOR(None)
        return builder.select(builder.fcmp_ordered(">", values[0], zero), values[1], zero)

    return _vector(_vector, _vector), generate


@intrinsic
def compute_tanh(_: Any, value: Any) -> Any:
    """Approximate tanh by a rational function, which is several times faster than libm."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x = _emit_clamp(builder, ">", values[0], _emit_constant(_TANH_INPUT_LIMIT))
        x = _emit_clamp(builder, "<", x, _emit_constant(-_TANH_INPUT_LIMIT))
        square, polynomials = builder.fmul(x, x), []
        for coefficients in (_TANH_NUMERATOR, _TANH_DENOMINATOR):
            total = _emit_constant(coefficients[0])
            for coefficient in coefficients[1:]:
                total = _emit_multiply_add(builder, total, square, _emit_constant(coefficient))
            polynomials.append(total)
        return builder.fdiv(builder.fmul(x, polynomials[0]), polynomials[1])

    return _vector(_vector), generate


def define_tile(row_count: int, panel_count: int) -> Any:
    """Return the intrinsic that computes one tile of `out = max(initial + left @ right, minimum)`.

    The tile has `row_count` rows and `panel_count` vectors in each, all held in registers. The
    operands are `matrices.Matrix` tuples.
    """

    @intrinsic
    def multiply_tile(
        _: Any,
        left: Any,
        right: Any,
        initial: Any,
        out: Any,
        row: Any,
        panel: Any,
        depth: Any,
        minimum: Any,
    ) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            left, right, initial, out, row, panel, depth, minimum = values
            rows = [builder.add(row, _INDEX(i)) for i in range(row_count)]
            panels = [builder.add(panel, _INDEX(j)) for j in range(panel_count)]

            def locate(matrix: Any, row: Any, column: Any) -> tuple[Any, Any]:
                array, row_stride, column_stride = cgutils.unpack_tuple(builder, matrix, 3)
                index = builder.add(
                    builder.mul(row, row_stride), builder.mul(column, column_stride)
                )
                return array, index

            def locate_vector(matrix: Any, row: Any, panel: Any) -> Any:
                return _emit_vector_pointer(context, builder, *locate(matrix, row, panel))

            sums = {
                (i, j): cgutils.alloca_once_value(
                    builder, builder.load(locate_vector(initial, rows[i], panels[j]), align=4)
                )
                for i, j in product(range(row_count), range(panel_count))
            }
            with cgutils.for_range(builder, depth) as loop:
                vectors = [
                    builder.load(locate_vector(right, loop.index, panel), align=4)
                    for panel in panels
                ]
                for i in range(row_count):
                    array, index = locate(left, rows[i], loop.index)
                    scalar = builder.load(builder.gep(builder.extract_value(array, 0), [index]))
                    factor = _emit_broadcast(builder, scalar)
                    for j, vector in enumerate(vectors):
                        total = builder.load(sums[i, j])
                        builder.store(
                            _emit_multiply_add(builder, factor, vector, total), sums[i, j]
                        )
            limit = _emit_broadcast(builder, minimum)
            for (i, j), total in sums.items():
                result = _emit_clamp(builder, "<", builder.load(total), limit)
                builder.store(result, locate_vector(out, rows[i], panels[j]), align=4)

        indices = (types.intp,) * 3
        return types.void(left, right, initial, out, *indices, types.float32), generate

    return multiply_tile
