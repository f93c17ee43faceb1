"""The network kernels against the float64 NumPy forward pass and its finite differences."""

import numpy as np
import pytest

from fastac.algorithms.neural.networks import Network
from fastac.algorithms.neural.optimizers import MAX_GRADIENT_NORM, Adam
from fastac.kernels.neural.layers import NO_CATEGORY, Inputs
from fastac.policies.architecture import Architecture, NumpyNetwork

# hidden sizes, recurrent, real inputs, category counts, outputs, steps, sequences
CASES = [
    ((32,), True, 2, (2,), 2, 20, 8),
    ((5,), True, 0, (3, 4), 1, 30, 3),
    ((19,), True, 21, (), 17, 3, 70),
    ((1,), True, 1, (2,), 3, 5, 1),
    ((7, 33), False, 3, (5,), 4, 10, 7),
    ((16,), False, 0, (6,), 2, 1, 1),
]


class Problem:
    """Random weights and sequences, with episode starts, stored in a shuffled row order."""

    def __init__(self, sizes, is_recurrent, real_count, counts, output_size, length, batch_size):
        rng = self.rng = np.random.default_rng(0)
        column_count = real_count + len(counts)
        columns = tuple(range(column_count))
        self.architecture = architecture = Architecture(
            columns[:real_count], columns[real_count:], counts, (column_count - 1, column_count),
            sizes, is_recurrent, output_size,
        )  # fmt: skip
        self.weights = np.float32(rng.normal(0, 0.3, architecture.parameter_count)).astype(float)
        self.is_trainable = np.ones(len(self.weights), bool)
        if is_recurrent:
            architecture.split_weights(self.is_trainable)[-2][-1, : 2 * sizes[-1]] = False
        self.weights *= self.is_trainable
        row_count = length * batch_size
        reals = np.float32(rng.normal(size=(row_count, real_count)))
        values = rng.integers(counts, size=(row_count, len(counts))) if counts else reals[:, :0]
        self.frames, self.is_first = np.hstack([reals, values]), rng.random(row_count) < 0.15
        categories = np.int32(values + architecture.first_embeddings)
        if counts:
            categories[self.is_first, -1] = NO_CATEGORY
        else:
            reals[self.is_first, -1] = 0
        self.inputs = Inputs(reals.ravel(), categories.ravel(), np.uint8(self.is_first))
        self.rows = rng.permutation(row_count)
        self.network = Network(architecture, self.weights, row_count, batch_size)
        self.hidden = np.float32(rng.normal(size=(batch_size, sizes[-1] * is_recurrent)))

    def run_forward(self):
        hidden = self.network.create_hidden_states(len(self.hidden))
        hidden[:, : self.hidden.shape[1]] = self.hidden
        outputs = self.network.forward(self.inputs, self.rows, hidden)
        return outputs[:, : self.architecture.output_size], hidden[:, : self.hidden.shape[1]]

    def run_reference(self, weights):
        statistics = np.tile([1.0, 0.0, 1.0], (len(self.architecture.real_columns), 1))
        network = NumpyNetwork(self.architecture, weights, statistics)
        hidden, outputs = self.hidden.astype(float), []
        for position, row in enumerate(self.rows):
            sequence, is_first = position % len(hidden), self.is_first[row]
            previous = hidden[sequence] * (not is_first)
            output, hidden[sequence] = network.apply(self.frames[row], is_first, previous)
            outputs.append(output)
        return np.array(outputs), hidden

    def differentiate(self, direction, step=1e-7):
        higher, lower = (self.run_reference(self.weights + s * direction)[0] for s in (step, -step))
        return (higher - lower) / (2 * step)

    def list_directions(self):
        """One random direction for the weights, the biases and the embeddings of each layer."""
        for index, (row_count, _) in enumerate(self.architecture.matrix_shapes):
            depth = len(self.architecture.real_columns) if index == 0 else row_count - 1
            for rows in (slice(depth), slice(depth, depth + 1), slice(depth + 1, None)):
                direction = np.zeros(len(self.weights))
                block = self.architecture.split_weights(direction)[index][rows]
                block[:] = np.float32(self.rng.normal(size=block.shape))
                if block.size:
                    yield direction * self.is_trainable


@pytest.mark.parametrize("case", CASES)
def test_forward_pass_matches_numpy(case):
    problem = Problem(*case)
    for actual, expected in zip(
        problem.run_forward(), problem.run_reference(problem.weights), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=5e-5)


@pytest.mark.parametrize("case", CASES)
def test_backward_and_tangent_passes_match_finite_differences(case):
    problem = Problem(*case)
    network, output_size = problem.network, problem.architecture.output_size
    output_gradients = np.float32(problem.rng.normal(size=problem.run_forward()[0].shape))
    network.output_gradients[:, :output_size] = output_gradients
    padded_gradient = network.backward()
    gradient = network.export_vector(padded_gradient)
    np.testing.assert_array_equal(network.import_vector(gradient), padded_gradient)
    assert not gradient[~problem.is_trainable].any()
    for direction in problem.list_directions():
        expected = problem.differentiate(direction)
        tolerance = 1e-4 * np.abs(expected).max() + 1e-7
        tangents = network.compute_tangents(network.import_vector(direction))
        np.testing.assert_allclose(tangents[:, :output_size], expected, atol=tolerance)
        assert gradient @ direction == pytest.approx(
            (expected * output_gradients).sum(), abs=tolerance * np.sqrt(expected.size)
        )


def test_adam_matches_its_definition_with_clipping():
    rng = np.random.default_rng(0)
    parameters = np.float32(rng.normal(size=48))
    expected, first, second = parameters.astype(float), 0.0, 0.0
    optimizer = Adam(parameters)
    for count, scale in enumerate([1.0, 0.01, 5.0, 0.001], 1):
        gradient = np.float32(rng.normal(0, scale, 48))
        norm = np.linalg.norm(gradient)
        assert optimizer.apply_gradient(gradient, 0.01) == pytest.approx(norm)
        clipped = gradient * min(1, MAX_GRADIENT_NORM / norm)
        first, second = 0.9 * first + 0.1 * clipped, 0.999 * second + 0.001 * clipped**2
        expected -= 0.01 * first / (1 - 0.9**count) / np.sqrt(second / (1 - 0.999**count))
    np.testing.assert_allclose(parameters, expected, atol=1e-5)
