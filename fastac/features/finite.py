"""Feature vectors for each input of a view and each action."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fastac.errors import InputError
from fastac.features.custom import build_custom_matrix
from fastac.features.views import InputView
from fastac.product_mdp import ProductMdp
from fastac.utils.arrays import load_array, softmax
from fastac.utils.keys import factorize_keys, hash_keys
from fastac.utils.sources import is_file_reference

_MIN_DENSE_FRACTION = (
    0.25  # the fraction of nonzeros from which dense rows are faster than sparse ones
)


@dataclass(frozen=True, eq=False)
class FeatureMatrix:
    """Row input * actions + action is a feature vector. The largest norm of a row is 1."""

    view: InputView
    action_count: int
    table: sparse.csr_array | np.ndarray | None  # None means one-hot features
    scale: float = 1.0  # the factor that normalized the given features

    @property
    def row_count(self) -> int:
        return self.view.input_count * self.action_count

    @property
    def feature_count(self) -> int:
        return self.row_count if self.table is None else self.table.shape[1]

    @cached_property
    def matrix(self) -> sparse.csr_array | np.ndarray:
        """[row, feature], for one-hot features too."""
        return sparse.eye_array(self.row_count, format="csr") if self.table is None else self.table

    @cached_property
    def active_feature_count(self) -> int:
        """The number of features that are not identically zero."""
        return (
            self.row_count if self.table is None else int((abs(self.table).sum(axis=0) > 0).sum())
        )

    @cached_property
    def is_disjoint(self) -> bool:
        """Whether each row has at most one nonzero."""
        return self.table is None or bool((self.table != 0).sum(axis=1).max() <= 1)

    def compute_values(self, weights: np.ndarray) -> np.ndarray:
        """Return the linear function with these weights, as [input, action]."""
        return (weights if self.table is None else self.table @ weights).reshape(
            -1, self.action_count
        )

    def compute_policy(self, weights: np.ndarray) -> np.ndarray:
        """Return the log-linear policy with these weights, as [input, action]."""
        return softmax(self.compute_values(weights))


def build_features(mdp: ProductMdp, view: InputView, setting: Any) -> FeatureMatrix:
    """Build and normalize the features of `view` for a parsed features setting."""
    if is_file_reference(setting):
        setting = load_array(setting, "policy" if view.owner == "the policy" else "critic")
    matrix = (_build_named_matrix if isinstance(setting, str) else build_custom_matrix)(
        mdp, view, setting
    )
    if matrix is None:
        return FeatureMatrix(view, mdp.action_count, None)
    max_entry = abs(matrix).max()
    if not max_entry:
        raise InputError(f"the features of {view.owner} are all zero wherever they are used")
    matrix = matrix / max_entry  # so that squares neither overflow nor underflow
    max_norm = np.sqrt((matrix * matrix).sum(axis=1).max())
    matrix = matrix / max_norm
    if matrix.nnz >= _MIN_DENSE_FRACTION * matrix.shape[0] * matrix.shape[1]:
        matrix = matrix.toarray()
    return FeatureMatrix(view, mdp.action_count, matrix, float(1 / max_entry / max_norm))


def _build_named_matrix(mdp: ProductMdp, view: InputView, name: str) -> sparse.csr_array | None:
    """Build built-in features. None means one-hot."""
    kind, _, size = name.partition(":")
    action_count = mdp.action_count
    if kind == "tabular":
        return None
    if kind == "hashed":
        keys = np.ravel_multi_index(view.parts, view.shape)[:, None] * action_count + np.arange(
            action_count
        )
        return _build_indicator_matrix(
            hash_keys(keys.reshape(-1, 1) + 1) % np.uint64(size), int(size)
        )
    if kind == "mlp":
        raise InputError(f"features {name} are learned in training, so they cannot be analyzed")
    if kind != "additive":
        raise InputError(
            f"{name} features are for a simulator's variables; {mdp.model.name} "
            "takes tabular, additive, hashed:n or your own"
        )
    parts = [] if view.hidden is None else [view.hidden]
    if view.agent_state is not None:
        parts += list(mdp.memory.get_slots(view.agent_state).T)
    if len(parts) == 1:
        return None
    columns, feature_count = [], 0
    for values, index in map(factorize_keys, parts):
        columns.append(
            (feature_count + index[:, None] * action_count + np.arange(action_count)).ravel()
        )
        feature_count += len(values) * action_count
    return _build_indicator_matrix(np.stack(columns, axis=1), feature_count)


def _build_indicator_matrix(columns: np.ndarray, feature_count: int) -> sparse.csr_array:
    """Return a matrix with a 1 in each of the columns `columns[row]`."""
    row_count, width = columns.shape
    csr_arrays = (
        np.ones(columns.size),
        columns.ravel().astype(np.int64),
        np.arange(row_count + 1) * width,
    )
    return sparse.csr_array(csr_arrays, (row_count, feature_count))
