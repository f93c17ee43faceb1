"""Validates and tabulates custom features: a dense array, a sparse matrix or a function.

They are indexed by the parts of their owner's input and the action, or else by (s, z, a). In the
second case they must not depend on a part that the input lacks.
"""

import inspect
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from fastac.errors import InputError
from fastac.features.views import InputView
from fastac.product_mdp import ProductMdp
from fastac.utils.arrays import call_user_function
from fastac.utils.csr import convert_to_floats
from fastac.utils.validation import check_size

MAX_FEATURE_ENTRIES = 100_000_000


def build_custom_matrix(mdp: ProductMdp, view: InputView, features: Any) -> sparse.csr_array:
    """Return the unnormalized features [input * actions + action, feature] of `view`."""
    input_shape = (*view.shape, mdp.action_count)
    pair_shape = (mdp.model.states, mdp.agent_state_count, mdp.action_count)
    if not callable(features):
        features = _validate_array(features, view.owner)
    if _matches_shape(features, input_shape):
        return _select_rows(features, view.parts, input_shape, view.owner)
    if len(input_shape) == 3 or not _matches_shape(features, pair_shape):
        axes = [
            name for name, part in (("s", view.hidden), ("z", view.agent_state)) if part is not None
        ]
        actual = "has other parameters" if callable(features) else f"has shape {features.shape}"
        raise InputError(
            f"the features of {view.owner} are a function of ({', '.join(axes)}, a), an array "
            f"of shape ({', '.join(map(str, input_shape))}, n) or a matrix of shape "
            f"({prod(input_shape)}, n); what was given {actual}"
        )
    by_pair = _select_rows(features, [mdp.state, mdp.agent_state], pair_shape, view.owner)
    return _reduce_to_inputs(mdp, view, by_pair)


def _validate_array(features: Any, owner: str) -> Any:
    description = f"the features of {owner}"
    if not sparse.issparse(features):
        features = np.atleast_1d(convert_to_floats(features, description))
    else:
        try:
            features = sparse.coo_array(features, copy=True)  # which checks the indices
        except ValueError as error:
            raise InputError(f"{description} are not a valid sparse matrix: {error}") from None
        features.data = convert_to_floats(features.data, description)
    _check_finite(features, owner)
    return features


def _check_finite(array: Any, owner: str, prefix: Sequence[int] = ()) -> None:
    if not np.isfinite(array.data if sparse.issparse(array) else array).all():
        entries = sparse.coo_array(array)
        position = np.isfinite(entries.data).argmin()
        index = [*prefix, *(int(axis[position]) for axis in entries.coords)]
        raise InputError(f"entry {index} of the features of {owner} is {entries.data[position]}")


def _matches_shape(features: Any, shape: tuple[int, ...]) -> bool:
    """Return whether `features` is indexed by, or can be called with, axes of this shape."""
    if not callable(features):
        return features.shape[:-1] in (shape, (prod(shape),)) and features.shape[-1] > 0
    try:
        inspect.signature(features).bind(*shape)
    except TypeError:
        return False
    except ValueError:  # some compiled functions have no signature
        return len(shape) == 3
    return True


def _select_rows(
    features: Any, parts: list[np.ndarray], shape: tuple[int, ...], owner: str
) -> sparse.csr_array:
    action_count = shape[-1]
    coordinates = [
        *(part.repeat(action_count) for part in parts),
        np.tile(np.arange(action_count), len(parts[0])),
    ]
    if callable(features):
        matrix = _tabulate_function(features, np.stack(coordinates, axis=1).tolist(), owner)
    else:
        flat = features.reshape((-1, features.shape[-1]))
        flat = sparse.csr_array(flat) if sparse.issparse(flat) else flat
        matrix = sparse.csr_array(flat[np.ravel_multi_index(coordinates, shape)], dtype=np.float64)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    check_size(max(matrix.nnz, matrix.shape[1]), MAX_FEATURE_ENTRIES, f"feature entries of {owner}")
    return matrix


def _tabulate_function(
    function: Callable[..., Any], calls: list[list[int]], owner: str
) -> sparse.csr_array:
    data, indices, indptr, feature_count = [], [], [0], None
    for call in calls:
        description = f"the features of {owner} at {tuple(call)}"
        vector = convert_to_floats(
            call_user_function(function, call, f"for {owner}, features"), description
        )
        feature_count = vector.size if feature_count is None else feature_count
        if vector.shape != (feature_count,) or not feature_count:
            raise InputError(
                f"{description} have shape {vector.shape}, not ({feature_count or 'n'},)"
            )
        _check_finite(vector, owner, call)
        indices.append(np.flatnonzero(vector))
        data.append(vector[indices[-1]])
        indptr.append(indptr[-1] + len(indices[-1]))
        check_size(indptr[-1], MAX_FEATURE_ENTRIES, f"feature entries of {owner}")
    parts = (np.concatenate(data), np.concatenate(indices), indptr)
    return sparse.csr_array(parts, (len(calls), feature_count))


def _reduce_to_inputs(
    mdp: ProductMdp, view: InputView, by_pair: sparse.csr_array
) -> sparse.csr_array:
    """Reduce features by pair to features by input, which must agree. Unreachable inputs get 0."""
    actions = np.arange(mdp.action_count)
    input_rows = (view.input_distribution.indices[:, None] * len(actions) + actions).ravel()
    rows, source = np.unique(input_rows, return_index=True)
    shape = (view.input_count * len(actions), len(input_rows))
    matrix = sparse.csr_array((np.ones(len(rows)), (rows, source)), shape) @ by_pair
    if len(conflicts := (matrix[input_rows] != by_pair).nonzero()[0]):
        pair, action = divmod(conflicts[0], len(actions))
        missing_part = "state" if view.hidden is None else "agent state"
        raise InputError(
            f"the features of {view.owner} vary with the {missing_part}, which it does not see, at "
            f"(s, z, a) = ({mdp.state[pair]}, {mdp.agent_state[pair]}, {action}); "
            "critic_features and policy_features can be given separately"
        )
    matrix.sort_indices()
    return matrix
