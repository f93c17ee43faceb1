"""The type of a NumPy array in a kernel: a pointer and a length.

numba's own arrays take seven words and a reference count, wrap negative indices and may overlap
any other array. That slows compilation and calls, and keeps LLVM from vectorizing a table lookup.
A flat array has `len` and one integer index. Integers narrower than 64 bits are read as int64,
arrays of different types are assumed not to overlap, and NUMBA_BOUNDSCHECK=1 still checks indices.
"""

import ctypes
import operator
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, lower_builtin, models, register_model, type_callable, unbox

_HEADER_BYTES = object.__basicsize__
_read_word = ctypes.c_size_t.from_address


class FlatArrayType(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(name=f"flat({dtype})")

    @property
    def item_type(self) -> types.Type:
        is_narrow = isinstance(self.dtype, types.Integer) and self.dtype.bitwidth < 64
        return types.int64 if is_narrow else self.dtype


@register_model(FlatArrayType)
class _FlatArrayModel(models.StructModel):
    def __init__(self, manager: Any, array_type: FlatArrayType) -> None:
        super().__init__(
            manager, array_type, [("data", types.CPointer(array_type.dtype)), ("size", types.intp)]
        )


def get_data_address(array: np.ndarray) -> int:
    """Return `array.ctypes.data`, several times faster, from the struct that unboxing reads."""
    return _read_word(id(array) + _HEADER_BYTES).value


@unbox(FlatArrayType)
def _unbox_array(array_type: FlatArrayType, array: Any, unboxer: Any) -> NativeValue:
    """Read NumPy's public struct: the object's header, data, ndim, then the shape's address.

    The caller's arguments keep the array alive for the call.
    """
    builder, data_type = (
        unboxer.builder,
        unboxer.context.get_value_type(types.CPointer(array_type.dtype)),
    )

    def load_pointer(word_index: int, pointer_type: Any) -> Any:
        offset = _HEADER_BYTES + word_index * cgutils.intp_t.width // 8
        return builder.load(cgutils.pointer_add(builder, array, offset, pointer_type.as_pointer()))

    size = builder.load(load_pointer(2, cgutils.intp_t.as_pointer()))
    return NativeValue(cgutils.make_anonymous_struct(builder, [load_pointer(0, data_type), size]))


def _get_item_pointer(context: Any, builder: Any, array: Any, index: Any) -> Any:
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, index, builder.extract_value(array, 1))
    return builder.gep(builder.extract_value(array, 0), [index], inbounds=True)


def _add_alias_metadata(access: Any, array_type: FlatArrayType) -> Any:
    """Tag a load or store for type-based alias analysis, as under C's strict aliasing."""
    add_node = access.module.add_metadata
    type_node = add_node([array_type.name, add_node(["fastac"]), cgutils.intp_t(0)])
    access.set_metadata("tbaa", add_node([type_node, type_node, cgutils.intp_t(0)]))
    return access


@type_callable(operator.getitem)
def _infer_getitem(_: Any) -> Any:
    return lambda array_type, index: (
        array_type.item_type(array_type, types.intp) if _is_valid_index(array_type, index) else None
    )


@type_callable(operator.setitem)
def _infer_setitem(_: Any) -> Any:
    return lambda array_type, index, value: (
        types.void(array_type, types.intp, value) if _is_valid_index(array_type, index) else None
    )


@type_callable(len)
def _infer_len(_: Any) -> Any:
    return lambda array_type: types.intp if isinstance(array_type, FlatArrayType) else None


def _is_valid_index(array_type: types.Type, index: types.Type) -> bool:
    return isinstance(array_type, FlatArrayType) and isinstance(index, types.Integer)


@lower_builtin(operator.getitem, FlatArrayType, types.Integer)
def _lower_getitem(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type = signature.args[0]
    loaded = _add_alias_metadata(
        builder.load(_get_item_pointer(context, builder, *arguments)), array_type
    )
    return context.cast(builder, loaded, array_type.dtype, array_type.item_type)


@lower_builtin(operator.setitem, FlatArrayType, types.Integer, types.Any)
def _lower_setitem(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    array_type, _, value_type = signature.args
    stored = context.cast(builder, arguments[2], value_type, array_type.dtype)
    _add_alias_metadata(
        builder.store(stored, _get_item_pointer(context, builder, *arguments[:2])), array_type
    )


@lower_builtin(len, FlatArrayType)
def _lower_len(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.extract_value(arguments[0], 1)
