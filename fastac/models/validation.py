"""Size limits of finite models, and conversion of a user's arrays to their canonical form."""

import re
from typing import Any

import numpy as np
from scipy import sparse

from fastac.errors import InputError
from fastac.utils.arrays import make_read_only
from fastac.utils.csr import convert_to_floats

MAX_STATES = 5_000_000  # also the limit on actions and observations
MAX_STATE_ACTION_PAIRS = 10_000_000
MAX_ENTRIES = 30_000_000  # non-zeros of T, non-zeros of O, and outcomes with a reward each
# `information` joins names by +, a grid joins them by commas, and / separates HDF5 groups.
VARIABLE_NAME_SEPARATORS = re.compile(r"[+,/\s\x00]+")


def stack_matrices(
    values: Any,
    description: str,
    state_count: int,
    axes: tuple[str, ...],
    action_axis: int | None = None,
) -> sparse.csr_array:
    """Copy a matrix, a 3-D array or a list of one matrix per action to one CSR matrix.

    `axes` names the array's axes for error messages. The first two are merged into rows.
    """
    if isinstance(values, list | tuple) and any(map(sparse.issparse, values)):
        blocks = [stack_matrices(block, description, state_count, axes) for block in values]
        for a, block in enumerate(blocks):
            if block.shape != (expected := (state_count, blocks[0].shape[1])):
                raise InputError(f"{description}[{a}] has shape {block.shape}, not {expected}")
        by_action = sparse.vstack(blocks, format="csr")
        if action_axis == 0:
            return by_action
        return by_action[np.arange(by_action.shape[0]).reshape(-1, state_count).T.ravel()]
    array = values if sparse.issparse(values) else convert_to_floats(values, description)
    shape = array.shape
    is_matrix = len(shape) == 2 and shape[0] % state_count == 0
    is_3d_array = (
        len(shape) == 3 and action_axis is not None and shape[1 - action_axis] == state_count
    )
    if 0 in shape or not (is_matrix or is_3d_array) or array.dtype.kind == "c":
        raise InputError(
            f"{description} must be real and indexed [{', '.join(axes)}], with the "
            f"{state_count} states of start, but has shape {shape}"
        )
    try:
        matrix = sparse.csr_array(array.reshape((-1, shape[-1])), dtype=np.float64, copy=True)
        matrix.check_format(full_check=True)  # by default, SciPy does not check the indices
    except ValueError as error:
        raise InputError(f"{description} is not a valid sparse matrix: {error}") from None
    return matrix


def validate_state_variable(name: str, values: Any, state_count: int) -> np.ndarray:
    """Return `values` as a read-only array with one nonnegative integer per state."""
    description = f"state_variables[{name!r}]"
    if not isinstance(name, str) or not name or VARIABLE_NAME_SEPARATORS.search(name):
        raise InputError(
            f"{description}: a name is a non-empty string without spaces, commas, + and /"
        )
    values = convert_to_floats(values, description)
    if values.shape != (state_count,):
        raise InputError(f"{description} has shape {values.shape}, not {(state_count,)}")
    is_valid = (values >= 0) & (values < MAX_STATES) & (values == values.round())
    if not is_valid.all():
        s = is_valid.argmin()
        raise InputError(
            f"{description}[{s}] is {values[s]:g}, not an integer in [0, {MAX_STATES:,})"
        )
    return make_read_only(values.astype(np.int64))
