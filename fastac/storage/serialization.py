"""Nested lists, dicts and arrays as bytes: a checksummed JSON header, then the raw arrays."""

import json
import math
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

_PREFIX = struct.Struct("<QQII")  # lengths, then checksums, of the header and of the arrays
_READ_BYTES = 2**20


class CorruptDataError(Exception):
    """Stored bytes differ from those that were written."""


class LazyArray:
    """An array on disk. Reading raises `FileNotFoundError` once its file is deleted or replaced."""

    shape: tuple[int, ...]

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return rows `start` to `stop` of the first axis. A scalar counts as one row."""
        raise NotImplementedError

    def __len__(self) -> int:
        return self.shape[0] if self.shape else 1

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.read(*rows.indices(len(self))[:2])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype).reshape(self.shape)


@dataclass(eq=False, slots=True)
class _SegmentArray(LazyArray):
    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        with self.path.open("rb") as file:
            file.seek(self.offset + start * rows.itemsize * math.prod(self.shape[1:]))
            if file.readinto(_view_bytes(rows).data) != rows.nbytes:
                raise OSError(f"{self.path} is truncated")
        return rows


def _view_bytes(array: np.ndarray) -> np.ndarray:
    return array.ravel().view(np.uint8)


def serialize_tree(tree: Any) -> list[Any]:
    """Return the buffers to write in order. An array that occurs twice is stored once."""
    buffers: list[np.ndarray] = []
    references: dict[int, Any] = {}
    size = checksum = 0

    def encode_array(value: Any) -> Any:
        nonlocal size, checksum
        if isinstance(value, np.generic):
            return value.item()
        if id(value) not in references:
            array = np.asarray(value)
            array = array.astype(str) if array.dtype.kind in "OT" else array
            references[id(value)] = {"$": [size, array.dtype.str, array.shape]}
            buffers.append(_view_bytes(array))
            size += array.nbytes
            checksum = zlib.crc32(buffers[-1].data, checksum)
        return references[id(value)]

    header = json.dumps(tree, default=encode_array).encode()
    return [_PREFIX.pack(len(header), size, zlib.crc32(header), checksum), header, *buffers]


def _decode_tree(header: bytes, create_array: Callable[[int, str, tuple[int, ...]], Any]) -> Any:
    def decode_array(item: dict[str, Any]) -> Any:
        if "$" not in item:
            return item
        offset, dtype, shape = item["$"]
        return create_array(offset, dtype, tuple(shape))

    return json.loads(header, object_hook=decode_array)


def to_bytes(tree: Any) -> np.ndarray:
    """Serialize a tree into one array of bytes."""
    return np.frombuffer(b"".join(serialize_tree(tree)), np.uint8)


def from_bytes(packed: np.ndarray) -> Any:
    """Invert `to_bytes`, or raise `CorruptDataError` if a checksum differs."""
    header_size, _, *checksums = _PREFIX.unpack_from(packed.data)
    header, data = (
        packed[_PREFIX.size :][:header_size].tobytes(),
        packed[_PREFIX.size + header_size :].data,
    )
    if [zlib.crc32(header), zlib.crc32(data)] != checksums:
        raise CorruptDataError("the stored state is damaged")
    return _decode_tree(
        header,
        lambda offset, dtype, shape: (
            np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape).copy()
        ),
    )


def read_tree(path: Path, verify: bool) -> Any:
    """Read the tree in a file, with lazy arrays. Only `verify` reads them, for their checksum."""
    with path.open("rb") as file:
        prefix = file.read(_PREFIX.size).ljust(_PREFIX.size)
        header_size, size, header_checksum, data_checksum = _PREFIX.unpack(prefix)
        start = _PREFIX.size + header_size
        if start + size != path.stat().st_size:
            raise CorruptDataError(f"{path} is truncated")
        header = file.read(header_size)
        checksum = 0
        while verify and (chunk := file.read(_READ_BYTES)):
            checksum = zlib.crc32(chunk, checksum)
    if zlib.crc32(header) != header_checksum or (verify and checksum != data_checksum):
        raise CorruptDataError(f"{path} is damaged")
    return _decode_tree(
        header, lambda offset, dtype, shape: _SegmentArray(path, start + offset, dtype, shape)
    )
