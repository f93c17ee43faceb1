"""A named tuple that a kernel receives as a pointer to a read-only struct.

numba passes a tuple by value, as one argument for each number in it. For a sampler with a hundred
fields, that slows compilation and every call. Here Python packs the fields into 8-byte words, and
compiled code loads each one where it is used. Nested tuples lie within the same struct.
"""

import hashlib
import struct
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, lower_builtin, models, register_model, unbox

from fastac.jit.flat_array import FlatArrayType, get_data_address
from fastac.jit.numba_internals import register_attribute_lowering

_WORD_BYTES = 8
_WORD = ir.IntType(8 * _WORD_BYTES)
_pack_array = struct.Struct("Pq").pack
_SCALAR_PACKERS: dict[type, Callable[[Any], bytes]] = {
    int: struct.Struct("q").pack,
    float: struct.Struct("d").pack,
    bool: struct.Struct("?7x").pack,
}


def pack_struct(value: tuple[Any, ...], layout: list[Any]) -> np.ndarray:
    """Return the struct of a named tuple. It points into `value`, which must outlive it.

    `layout` is extended with hashable items that determine the tuple's numba type. Collecting them
    in this pass halves the overhead of a call, which dominates very short runs.
    """
    chunks: list[bytes] = []
    _encode_fields(value, chunks, layout)
    return np.frombuffer(b"".join(chunks), np.int64)


def _encode_fields(value: tuple[Any, ...], chunks: list[bytes], layout: list[Any]) -> None:
    layout.append(type(value))
    for field in value:
        if isinstance(field, np.ndarray):
            chunks.append(_pack_array(get_data_address(field), field.size))
            layout += field.dtype, field.flags.c_contiguous and field.ndim
        elif isinstance(field, tuple):
            _encode_fields(field, chunks, layout)
        elif pack_scalar := _SCALAR_PACKERS.get(type(field)):
            chunks.append(pack_scalar(field))
            layout.append(type(field))
        elif isinstance(field, np.void):  # a record is mutable, so the struct holds its address
            chunks.append(struct.pack("P", get_data_address(np.frombuffer(field, np.uint8))))
            layout += np.void, field.dtype
        else:  # a NumPy scalar, or a subclass of int whose value may be part of its type
            chunks.append(np.asarray(field).tobytes().ljust(_WORD_BYTES, b"\0"))
            layout += type(field), field if isinstance(field, int) else None


class StructType(types.NamedTuple):
    """The numba type of a packed named tuple. It has the tuple's fields and methods."""

    def __init__(self, field_types: Sequence[types.Type], cls: type) -> None:
        super().__init__(field_types, cls)
        # numba hashes, compares and mangles types very often, so the name is a short digest.
        digest = hashlib.sha256(f"{cls.__module__}.{self.name}".encode()).hexdigest()
        self.name: str = f"{cls.__name__}_{digest[:16]}"
        *self.word_offsets, self.word_count = accumulate(map(_count_words, field_types), initial=0)

    @property
    def key(self) -> str:
        return self.name

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return self.name, ()

    def __unliteral__(self) -> StructType:
        return self

    def can_convert_to(self, typing_context: Any, other: types.Type) -> None:
        """Unlike a tuple, it cannot be converted field by field."""

    def unify(self, typing_context: Any, other: types.Type) -> None:
        """Unlike a tuple, it cannot be unified field by field."""


def _count_words(field_type: types.Type) -> int:
    if isinstance(field_type, StructType):
        return field_type.word_count
    return 2 if isinstance(field_type, FlatArrayType) else 1


@register_model(StructType)
class _StructPointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, struct_type: StructType) -> None:
        super().__init__(manager, struct_type, _WORD.as_pointer())

    def from_argument(self, builder: Any, value: Any) -> Any:
        """Declare the struct readable, so that LLVM may hoist its loads out of loops."""
        if isinstance(value, ir.Argument):
            value.attributes.dereferenceable = _WORD_BYTES * self.fe_type.word_count
            value.attributes.align = _WORD_BYTES
        return value


@unbox(StructType)
def _unbox_struct(_: StructType, packed_array: Any, unboxer: Any) -> NativeValue:
    words = unboxer.unbox(FlatArrayType(types.int64), packed_array).value
    return NativeValue(unboxer.builder.extract_value(words, 0))


def _load_field(
    context: Any, builder: Any, struct_type: StructType, pointer: Any, index: int
) -> Any:
    field_type, offset = struct_type.types[index], struct_type.word_offsets[index]

    def load_word(word_index: int, value_type: Any) -> Any:
        address = builder.gep(pointer, [_WORD(word_index)], inbounds=True)
        value = builder.load(builder.bitcast(address, value_type.as_pointer()), align=_WORD_BYTES)
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if isinstance(field_type, StructType):
        return builder.gep(pointer, [_WORD(offset)], inbounds=True)
    if isinstance(field_type, types.Literal):
        return _WORD(field_type.literal_value)
    if isinstance(field_type, types.Boolean):
        return cgutils.as_bool_bit(builder, load_word(offset, ir.IntType(8)))
    value_type = context.get_value_type(field_type)
    if isinstance(field_type, FlatArrayType):
        data, size = load_word(offset, value_type.elements[0]), load_word(offset + 1, _WORD)
        return cgutils.make_anonymous_struct(builder, [data, size])
    return load_word(offset, value_type)


def _lower_attribute(
    context: Any, builder: Any, struct_type: StructType, pointer: Any, name: str
) -> Any:
    return _load_field(context, builder, struct_type, pointer, struct_type.fields.index(name))


register_attribute_lowering(StructType, _lower_attribute)


@lower_builtin("static_getitem", StructType, types.IntegerLiteral)
def _lower_constant_index(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Unpacking a tuple indexes it with constants."""
    return _load_field(context, builder, signature.args[0], *arguments)
