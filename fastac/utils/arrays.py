"""Loading, hashing and small functions of arrays.

Exported policies load through this module, so it imports SciPy only for a sparse file.
"""

import hashlib
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastac.errors import InputError


def load_arrays(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Load the arrays in a file from `numpy.save`, `numpy.savez` or `scipy.sparse.save_npz`."""
    try:
        with open(os.path.expanduser(path), "rb") as file:  # noqa: PTH111, PTH123
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"array": loaded}
            if not {"format", "shape", "data"} <= loaded.keys():
                return {name: np.asarray(values) for name, values in loaded.items()}
            from scipy import sparse

            file.seek(0)
            matrix = sparse.load_npz(file)
            if hasattr(matrix, "check_format"):  # conversions do not check the indices
                matrix.check_format(full_check=True)
            return {"array": matrix}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error:
        raise InputError(f"{path} is not a .npz or .npy file of plain numbers or text") from None


def load_array(path: str, name: str) -> Any:
    """Load the array called `name` from a file, or the file's only array."""
    arrays = load_arrays(path)
    if name in arrays:
        return arrays[name]
    if len(arrays) != 1:
        raise InputError(f"{path} contains {sorted(arrays)}: name the intended array {name!r}")
    return next(iter(arrays.values()))


def call_user_function(function: Callable[..., Any], arguments: Any, name: str) -> Any:
    """Call a user's function, and convert a failure to an `InputError` with the arguments."""
    try:
        return function(*arguments)
    except Exception as error:
        raise InputError(f"{name}({', '.join(map(str, arguments))}) failed: {error!r}") from error


def hash_arrays(*arrays: Any) -> str:
    """Return the SHA-256 of the shapes and values of dense or CSR arrays."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(tuple(map(int, array.shape))).encode())
        is_dense = isinstance(array, np.ndarray)
        for part in [array] if is_dense else (array.data, array.indices, array.indptr):
            digest.update(np.ascontiguousarray(part, "<f8").data)
    return digest.hexdigest()


def softmax(logits: np.ndarray) -> np.ndarray:
    """Apply softmax to the last axis. Importing SciPy's would take longer than a short run."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the logarithm of `softmax`, which stays finite where that underflows."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def make_read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def select_for_seed[T](values_by_seed: Mapping[int, T], seed: int) -> T:
    """Return the value of `seed`. Seeds that have none cycle over the values of the others."""
    if seed in values_by_seed:
        return values_by_seed[seed]
    return list(values_by_seed.values())[seed % len(values_by_seed)]
