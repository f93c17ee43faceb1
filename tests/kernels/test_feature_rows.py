"""Unrolled feature rows must round exactly as CSR rows do, since stored runs used those."""

import numpy as np
import pytest
from scipy import sparse

from fastac.jit.decorators import StructKernel
from fastac.kernels.nac.features import BinaryRows, FixedWidthRows, SparseRows, create_feature_rows
from fastac.kernels.nac.softmax import create_gradient, create_score
from fastac.kernels.nac.updates import create_batch, run_npg_updates, run_td_updates
from fastac.kernels.nac.weights import create_weights, reset_weights
from fastac.kernels.vectors import convert_to_csr

AGENT_STATE_COUNT, ACTION_COUNT, FEATURE_COUNT, SAMPLE_COUNT = 10, 3, 40, 500
ROW_COUNT = AGENT_STATE_COUNT * ACTION_COUNT


@StructKernel
def run_updates(score, critic, gradient, batch):
    reset_weights(critic, False)
    reset_weights(gradient, False)
    run_npg_updates(score, gradient, batch, len(batch.row), 0.05)
    return run_td_updates(score.policy.features, critic, batch, 0, len(batch.row), 0.1, 0.9)


def compute_weights(features):
    rng, batch = np.random.default_rng(1), create_batch(SAMPLE_COUNT)
    batch.row[:], batch.next_row[:] = rng.integers(ROW_COUNT, size=(2, SAMPLE_COUNT))
    batch.agent_state[:], batch.action[:] = np.divmod(batch.row, ACTION_COUNT)
    batch.target[:] = rng.random(SAMPLE_COUNT)
    score = create_score(features, np.zeros(FEATURE_COUNT), AGENT_STATE_COUNT, ACTION_COUNT)
    score.policy.probability[:] = rng.dirichlet(np.ones(ACTION_COUNT), AGENT_STATE_COUNT).ravel()
    critic = create_weights(FEATURE_COUNT, 1, radius=2.0, tracks_touched=True)
    gradient = create_gradient(score, radius=0.3, tracks_touched=True)
    squared_error_sum = run_updates(score, critic, gradient, batch)
    assert critic.unscaled.any() and gradient.unscaled.any()
    return squared_error_sum, critic, gradient


@pytest.mark.parametrize("width, is_constant", [(5, True), (8, False)])
def test_fixed_width_rows_equal_sparse_rows_exactly(width, is_constant):
    rng, entry_count = np.random.default_rng(0), ROW_COUNT * width
    data = (np.ones(entry_count) if is_constant else rng.random(entry_count)) / np.sqrt(width)
    indices = rng.integers(FEATURE_COUNT, size=entry_count)  # some repeat within a row
    matrix = sparse.csr_array((data, indices, width * np.arange(ROW_COUNT + 1)))
    features = create_feature_rows(matrix)
    assert isinstance(features, FixedWidthRows) and features.shares_data == is_constant
    expected = compute_weights(SparseRows(convert_to_csr(matrix)))
    np.testing.assert_equal(compute_weights(features), expected)


def test_binary_rows_equal_sparse_rows_up_to_rounding():
    rng, width = np.random.default_rng(0), 5
    indices = np.concatenate([rng.permutation(FEATURE_COUNT)[:width] for _ in range(ROW_COUNT)])
    data = np.full(len(indices), width**-0.5)
    matrix = sparse.csr_array((data, indices, width * np.arange(ROW_COUNT + 1)))
    features = create_feature_rows(matrix, preserves_rounding=False)
    assert isinstance(features, BinaryRows)
    actual, expected = map(compute_weights, (features, SparseRows(convert_to_csr(matrix))))
    assert actual[0] == pytest.approx(expected[0], rel=1e-10)
    for weights, reference in zip(actual[1:], expected[1:], strict=True):
        assert reference.state["scale"] < 1  # some steps were projected
        assert weights.state.tolist() == pytest.approx(reference.state.tolist(), rel=1e-10)
        np.testing.assert_allclose(weights[:2], reference[:2], rtol=1e-9, atol=1e-10)
    matrix.indices[1] = matrix.indices[0]
    assert isinstance(create_feature_rows(matrix, preserves_rounding=False), FixedWidthRows)


def test_rows_of_unequal_width_stay_sparse():
    assert isinstance(create_feature_rows(sparse.csr_array(np.triu(np.ones((6, 6))))), SparseRows)
