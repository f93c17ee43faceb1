"""A network in the kernels' memory layout, with its forward, backward and tangent passes."""

import math
from functools import cached_property

import numpy as np

from fastac.kernels.neural import layers
from fastac.kernels.neural.layers import CHUNK_ROWS, Inputs, Layer, NetworkArrays
from fastac.kernels.neural.simd import LANE_COUNT
from fastac.policies.architecture import Architecture

_ALIGNMENT = 64  # bytes: a cache line, and one vector
# The update gates start with time constants from about 1 to 150 steps (Tallec and Ollivier, 2018).
_UPDATE_BIAS_RANGE = (-1.0, 5.0)


def pad_width(size: int) -> int:
    """Round `size` up to a multiple of the vector length."""
    return -(-size // LANE_COUNT) * LANE_COUNT


def allocate_aligned(size: int) -> np.ndarray:
    """Return float32 zeros that start on a cache line."""
    buffer = np.zeros(size + _ALIGNMENT // 4, np.float32)
    return buffer[-buffer.ctypes.data % _ALIGNMENT // 4 :][:size]


def draw_initial_weights(
    architecture: Architecture, rng: np.random.Generator, head_gain: float
) -> np.ndarray:
    """Return stored-format weights that preserve the variance from layer to layer."""
    weights = np.zeros(architecture.parameter_count)
    first, *others = architecture.split_weights(weights)
    real_count = len(architecture.real_columns)
    input_count = max(real_count + len(architecture.category_columns), 1)
    first[:] = rng.normal(0, 1 / math.sqrt(input_count), first.shape)
    first[real_count] = 0
    for index, matrix in enumerate(others, 1):
        gain = math.sqrt(2) if index < len(architecture.hidden_sizes) else 1.0
        gain = head_gain if index == len(others) else gain
        matrix[:-1] = rng.normal(0, gain / math.sqrt(len(matrix) - 1), matrix[:-1].shape)
    if architecture.is_recurrent:
        size = architecture.hidden_sizes[-1]
        others[-3][-1, size : 2 * size] = np.linspace(*_UPDATE_BIAS_RANGE, size)
    return weights


class Network:
    """Float32 parameters, and the workspace for passes over at most `max_rows` rows.

    Widths are padded with units whose parameters, activations and gradients are always zero.

    Args:
        architecture: The layers and inputs.
        weights: The parameters in the stored format.
        max_rows: The most rows in one pass.
        max_batch_size: The most sequences in one backward or tangent pass.
        bias_only_outputs: The number of trailing outputs that do not depend on the input. Their
            weights are zero and get no gradient.
    """

    def __init__(
        self,
        architecture: Architecture,
        weights: np.ndarray,
        max_rows: int,
        max_batch_size: int,
        bias_only_outputs: int = 0,
    ) -> None:
        self.architecture = architecture
        self.hidden_width = pad_width(architecture.hidden_sizes[-1]) * architecture.is_recurrent
        self.output_width = pad_width(architecture.output_size)
        self._max_rows, chunk_rows = max_rows, max(max_batch_size, CHUNK_ROWS)
        parameter_count, activation_count = 0, pad_width(max_rows * len(architecture.real_columns))
        delta_count = max_batch_size * self.hidden_width
        self.layers: list[Layer] = []
        indices = []
        for index, (row_count, width) in enumerate(architecture.matrix_shapes):
            kind, gate_count = self._classify_layer(index)
            rows, depth = np.arange(row_count), len(architecture.real_columns)
            if index > 0:
                depth = rows[-1] = pad_width(row_count - 1)
            gate, unit = np.divmod(np.arange(width), width // gate_count)
            columns = gate * pad_width(width // gate_count) + unit
            used_width, panel_stride = int(columns[-1]) + 1, (int(rows[-1]) + 1) * LANE_COUNT
            width = pad_width(used_width)
            offsets = parameter_count, panel_stride, activation_count, delta_count
            self.layers.append(Layer(kind, depth, width, used_width, *offsets))
            panel, lane = np.divmod(columns, LANE_COUNT)
            indices.append(
                parameter_count + rows[:, None] * LANE_COUNT + panel * panel_stride + lane
            )
            parameter_count += width // LANE_COUNT * panel_stride
            activation_count += max_rows * width
            delta_count += chunk_rows * width
        self._indices = np.concatenate([matrix.ravel() for matrix in indices])
        self._head_indices = indices[-1]
        self._frozen_indices = indices[-1][:-1, architecture.output_size - bias_only_outputs :]
        self.parameters = allocate_aligned(parameter_count)
        self.parameters[self._indices] = weights
        self.parameters[self._frozen_indices] = 0
        self.arrays = NetworkArrays(
            np.array(self.layers, np.int64).ravel(),
            len(architecture.category_columns),
            self.parameters,
            allocate_aligned(activation_count),
            allocate_aligned(delta_count),
        )
        self._outputs = self._view_activations(self.layers[-1])
        self._last_pass: tuple[Inputs, np.ndarray, int]

    def _classify_layer(self, index: int) -> tuple[int, int]:
        """Return a layer's kind and its number of gates."""
        kinds = [(layers.RELU, 1)] * len(self.architecture.hidden_sizes)
        if self.architecture.is_recurrent:
            kinds += [(layers.LINEAR, 3), (layers.RECURRENT, 3)]
        return kinds[index] if index < len(kinds) else (layers.LINEAR, 1)

    def _view_activations(self, layer: Layer) -> np.ndarray:
        values = self.arrays.activations[layer.activation_offset :]
        return values[: self._max_rows * layer.width].reshape(self._max_rows, layer.width)

    @cached_property
    def gradient(self) -> np.ndarray:
        """The result of the last `backward`, in the layout of `parameters`."""
        return allocate_aligned(len(self.parameters))

    @cached_property
    def _transposed(self) -> np.ndarray:
        return allocate_aligned(len(self.parameters))

    @cached_property
    def output_gradients(self) -> np.ndarray:
        """[row, padded output]: the argument of `backward`. The padding must stay zero."""
        return allocate_aligned(self._outputs.size).reshape(self._outputs.shape)

    def export_vector(self, vector: np.ndarray) -> np.ndarray:
        """Convert parameters or a gradient to the stored format."""
        return vector[self._indices].astype(float)

    def import_vector(self, vector: np.ndarray) -> np.ndarray:
        """Invert `export_vector`."""
        padded = allocate_aligned(len(self.parameters))
        padded[self._indices] = vector
        return padded

    def create_hidden_states(self, count: int) -> np.ndarray:
        """Return zeros [count, padded hidden size], with no columns for a feed-forward network."""
        return allocate_aligned(count * self.hidden_width).reshape(count, self.hidden_width)

    def get_hidden_states(self, rows: np.ndarray | slice) -> np.ndarray:
        """Return a copy of the hidden states after the given rows of the last `forward`."""
        return self._view_activations(self.layers[-2])[rows, : self.hidden_width].copy()

    def rescale_outputs(self, scale: float, shift: float) -> None:
        """Change the head so that each output y becomes `scale * y + shift`."""
        self.parameters[self._head_indices] *= np.float32(scale)
        self.parameters[self._head_indices[-1]] += np.float32(shift)

    def forward(self, inputs: Inputs, rows: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """Return the outputs [row, padded output], a view that the next call overwrites.

        Args:
            inputs: The encoded inputs.
            rows: Indices into `inputs`, in time-major order.
            hidden: The sequences' hidden states, which are advanced in place.
        """
        batch_size = len(hidden) if self.hidden_width else 1
        if len(rows) > self._max_rows or len(rows) % batch_size:
            raise ValueError(f"{len(rows)} rows do not fit {batch_size} sequences in this network")
        self._last_pass = inputs, rows, batch_size
        layers.run_forward(self.arrays, inputs, rows, batch_size, hidden.ravel())
        return self._outputs[: len(rows)]

    def backward(self) -> np.ndarray:
        """Return `gradient`, the product of `output_gradients` with the last pass's Jacobian."""
        arrays = self.output_gradients.ravel(), self._transposed, self.gradient
        layers.run_backward(self.arrays, *self._last_pass, *arrays)
        if self._frozen_indices.size:
            self.gradient[self._frozen_indices] = 0
        return self.gradient

    def compute_tangents(self, direction: np.ndarray) -> np.ndarray:
        """Return the last pass's Jacobian times `direction`, as a view of `output_gradients`."""
        layers.run_tangent(self.arrays, *self._last_pass, direction, self.output_gradients.ravel())
        return self.output_gradients[: len(self._last_pass[1])]
