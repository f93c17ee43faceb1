"""The HDF5 conventions that let xarray and h5dump read results, and the opening of such files."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5ds, h5p, h5s, h5t

from fastac.errors import InputError
from fastac.storage.format_v1 import FORMAT_VERSION
from fastac.utils.files import ignore_unsupported

# A sweep may hold many thousands of small datasets, so they are made with h5py's low-level
# calls, which cost a fraction of the usual ones.
_STRING_DTYPE = h5py.string_dtype()
_SCALAR_SPACE = h5s.create(h5s.SCALAR)
_DATASET_PROPERTIES = h5p.create(h5p.DATASET_CREATE)
_DATASET_PROPERTIES.set_obj_track_times(False)
_LINK_PROPERTIES = h5p.create(h5p.LINK_CREATE)
_LINK_PROPERTIES.set_char_encoding(h5t.CSET_UTF8)


@cache
def _get_hdf5_types(dtype: np.dtype) -> tuple[Any, Any]:
    """Return HDF5's file type and memory type for `dtype`."""
    return h5t.py_create(dtype, logical=True), h5t.py_create(dtype)


def _to_portable_array(values: Any) -> np.ndarray:
    """Convert text to variable-length UTF-8 and booleans to int8, which every reader supports."""
    array = np.asarray(values, order="C")
    if array.dtype.kind in "UOT":
        texts = [str(item).encode(errors="replace").replace(b"\0", b"") for item in array.flat]
        return np.array(texts, _STRING_DTYPE).reshape(array.shape)
    return array.astype(np.int8) if array.dtype == bool else array


@lru_cache(1024, typed=True)
def _encode_scalar(value: Any) -> tuple[np.ndarray, Any, Any]:
    array = _to_portable_array(value)
    return array, *_get_hdf5_types(array.dtype)


def set_attributes(node: Any, attributes: Mapping[str, Any]) -> None:
    """Add scalar attributes to a group or dataset. None becomes the empty string."""
    for name, value in attributes.items():
        array, file_type, memory_type = _encode_scalar("" if value is None else value)
        h5a.create(node.id, name.encode(), file_type, _SCALAR_SPACE).write(array, memory_type)


def create_dataset(
    group: Any,
    name: str,
    shape: tuple[int, ...],
    dtype: Any,
    units: str,
    description: str,
    scales: Sequence[Any] | None = None,
    gzip_chunks: tuple[int, ...] | None = None,
) -> Any:
    """Create an empty dataset with a scale on each axis. Without `scales` it is itself a scale."""
    if gzip_chunks and all(shape):
        dataset = group.create_dataset(
            name, shape, dtype, chunks=gzip_chunks, compression="gzip", shuffle=True
        )
    else:
        file_type, space = _get_hdf5_types(np.dtype(dtype))[0], h5s.create_simple(shape)
        dataset = h5py.Dataset(
            h5d.create(
                group.id, name.encode(), file_type, space, _DATASET_PROPERTIES, _LINK_PROPERTIES
            )
        )
    set_attributes(dataset, {"units": units, "description": description})
    if scales is None:
        h5ds.set_scale(dataset.id, name.encode())
    for axis, scale in enumerate(scales or ()):
        h5ds.attach_scale(dataset.id, scale.id, axis)
    return dataset


def write_block(dataset: Any, block: np.ndarray, offset: tuple[int, ...] = ()) -> None:
    """Write a C-ordered block of the dataset's rank, beginning at `offset`."""
    if block.size:
        space = dataset.id.get_space()
        if block.ndim:
            space.select_hyperslab((offset + (0,) * block.ndim)[: block.ndim], block.shape)
        dataset.id.write(
            h5s.create_simple(block.shape), space, block, _get_hdf5_types(block.dtype)[1]
        )


def write_dataset(
    group: Any,
    name: str,
    values: Any,
    units: str,
    description: str,
    scales: Sequence[Any] | None = None,
) -> Any:
    """Store an array. Without `scales`, a vector is a scale and other arrays get index axes."""
    array = _to_portable_array(values)
    if scales is None and array.ndim != 1:
        scales = [
            write_dataset(group, f"{name}_axis{axis}", np.arange(size), "1", f"Index along {name}")
            for axis, size in enumerate(array.shape)
        ]
    dataset = create_dataset(group, name, array.shape, array.dtype, units, description, scales)
    write_block(dataset, array)
    return dataset


def hash_dataset(values: Any) -> bytes:
    """Return a hash that is equal for arrays that `write_dataset` stores identically."""
    array = _to_portable_array(values)
    data = repr(array.tolist()).encode() if array.dtype == object else array.ravel().data
    digest = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    digest.update(data)
    return digest.digest()


def estimate_stored_size(values: Any) -> int:
    """Return an upper bound on the bytes that `write_dataset` adds to a file."""
    array = np.asarray(values)
    size = array.nbytes + (8 * sum(array.shape) if array.ndim > 1 else 0)
    if array.dtype.kind in "UOT":
        size = sum(64 + 2 * len(str(item).encode(errors="replace")) for item in array.flat)
    return size + 4096 * (1 + array.ndim)


def _open_for_reading(path: Path) -> Any:
    # Locking is tried first: HDF5 refuses to open a file twice in a process with different flags.
    with ignore_unsupported():
        return h5py.File(path, "r")
    return h5py.File(path, "r", locking=False)


def open_file(path: Path, kind: str | None = None) -> Any:
    """Open a results file for reading. Other files, kinds and newer formats raise `InputError`."""
    try:
        file = _open_for_reading(path)
    except FileNotFoundError:
        raise
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"cannot read {path} as a results file: {cause}") from None
    version, stored_kind = file.attrs.get("format_version"), file.attrs.get("kind")
    if isinstance(version, int | np.integer) and version > FORMAT_VERSION:
        problem = (
            f"has format version {version}, from fastac {file.attrs.get('fastac_version')}, and "
            f"this fastac reads up to version {FORMAT_VERSION}: upgrade it"
        )
    elif version is None or stored_kind is None:
        problem = "is not a fastac results file"
    elif kind not in (None, stored_kind):
        problem = f"holds {stored_kind} results, not {kind} results"
    else:
        return file
    file.close()
    raise InputError(f"{path} {problem}")
