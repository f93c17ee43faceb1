"""A network's forward pass, vector-Jacobian product and Jacobian-vector product.

A network is a stack of affine layers. The first also adds one embedding for each categorical
input. A GRU is a `LINEAR` layer, its input projection, followed by a `RECURRENT` one.

A pass covers `row_count` rows in time-major order: row `t * batch_size + b` is step t of sequence
b. It applies all layers to one chunk of steps before the next, so that the chunk stays in cache.
"""

from typing import NamedTuple

import numpy as np

from fastac.jit.decorators import inlined, inner, kernel
from fastac.kernels.neural.gru import (
    compute_gru_gates,
    step_gru_backward,
    step_gru_forward,
    step_gru_tangent,
)
from fastac.kernels.neural.matrices import NO_MINIMUM, Matrix, multiply_matrices
from fastac.kernels.neural.simd import (
    LANE_COUNT,
    load_vector,
    select_where_positive,
    slice_from,
    store_vector,
)

RELU, LINEAR, RECURRENT = range(3)
CHUNK_ROWS = 32
NO_CATEGORY = -1


class Layer(NamedTuple):
    """One row of `NetworkArrays.layers`.

    The parameters are a matrix stored by panels: `depth` rows of weights, one of biases, and then
    the embeddings.
    """

    kind: int
    depth: int
    width: int  # padded to a multiple of LANE_COUNT
    used_width: int  # the remaining columns are always zero
    parameter_offset: int
    panel_stride: int
    activation_offset: int
    delta_offset: int


_LAYER_SIZE = len(Layer._fields)


class NetworkArrays(NamedTuple):
    layers: np.ndarray
    category_count: int
    parameters: np.ndarray
    activations: np.ndarray  # the gathered real inputs, then each layer's output
    deltas: np.ndarray  # a hidden state's gradient or tangent, then each layer's for one chunk


class Inputs(NamedTuple):
    """Encoded inputs. A pass selects its rows by an array of indices."""

    reals: np.ndarray  # float32 [row, real input]
    categories: np.ndarray  # int32 [row, categorical input]: an embedding's index, or NO_CATEGORY
    is_first: np.ndarray  # uint8 [row]: whether the row begins an episode


@inlined
def _get_layer(layers: np.ndarray, index: int) -> Layer:
    row = slice_from(layers, index * _LAYER_SIZE)
    return Layer(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7])


@inlined
def _view_rows(array: np.ndarray, offset: int, row_stride: int, column_stride: int) -> Matrix:
    return Matrix(slice_from(array, offset), row_stride, column_stride)


@inlined
def _view_weights(parameters: np.ndarray, layer: Layer) -> Matrix:
    return _view_rows(parameters, layer.parameter_offset, LANE_COUNT, layer.panel_stride)


@inlined
def _view_bias(parameters: np.ndarray, layer: Layer) -> Matrix:
    offset = layer.parameter_offset + layer.depth * LANE_COUNT
    return _view_rows(parameters, offset, 0, layer.panel_stride)


@inlined
def _view_activations(network: NetworkArrays, layer: Layer, first_row: int) -> Matrix:
    offset = layer.activation_offset + first_row * layer.width
    return _view_rows(network.activations, offset, layer.width, LANE_COUNT)


@inlined
def _view_deltas(network: NetworkArrays, layer: Layer) -> Matrix:
    return _view_rows(network.deltas, layer.delta_offset, layer.width, LANE_COUNT)


@inlined
def _view_layer_inputs(network: NetworkArrays, index: int, first_row: int) -> Matrix:
    """Return what the weights of layer `index` multiply, as a left operand."""
    layer = _get_layer(network.layers, index)
    offset, stride = 0, layer.depth
    if layer.kind == RECURRENT:
        offset, stride = layer.activation_offset + layer.depth, layer.width
    elif index > 0:
        below = _get_layer(network.layers, index - 1)
        offset, stride = below.activation_offset, below.width
    return _view_rows(network.activations, offset + first_row * stride, stride, 1)


@inlined
def _fill_zeros(array: np.ndarray, size: int) -> None:
    for j in range(0, size, LANE_COUNT):
        store_vector(array, j, 0.0)


@inlined
def _compute_chunk_size(batch_size: int) -> int:
    return batch_size if batch_size > CHUNK_ROWS else CHUNK_ROWS - CHUNK_ROWS % batch_size


@inner
def _apply_affine(
    network: NetworkArrays,
    parameters: np.ndarray,
    index: int,
    inputs: Inputs,
    rows: np.ndarray,
    first_row: int,
    row_count: int,
    out: Matrix,
    minimum: float,
) -> None:
    """Apply the weights, bias and embeddings that `parameters` has for layer `index`."""
    layer, category_count = _get_layer(network.layers, index), network.category_count
    bias = initial = _view_bias(parameters, layer)
    if index == 0 and category_count > 0:
        initial = out
        for i in range(row_count):
            categories = slice_from(inputs.categories, rows[first_row + i] * category_count)
            for panel in range(layer.width // LANE_COUNT):
                total = load_vector(bias.data, panel * layer.panel_stride)
                for c in range(category_count):
                    if categories[c] != NO_CATEGORY:
                        offset = panel * layer.panel_stride + (1 + categories[c]) * LANE_COUNT
                        total = total + load_vector(bias.data, offset)
                store_vector(out.data, i * layer.width + panel * LANE_COUNT, total)
    left, weights = _view_layer_inputs(network, index, first_row), _view_weights(parameters, layer)
    multiply_matrices(left, weights, initial, out, row_count, layer.depth, layer.width, minimum)


@inlined
def _apply_relu_derivative(activations: np.ndarray, deltas: np.ndarray, size: int) -> None:
    for j in range(0, size, LANE_COUNT):
        store_vector(
            deltas, j, select_where_positive(load_vector(activations, j), load_vector(deltas, j))
        )


@inlined
def _reset_finished_rows(
    hidden: np.ndarray, size: int, is_first: np.ndarray, rows: np.ndarray, batch_size: int
) -> None:
    for b in range(batch_size):
        if is_first[rows[b]]:
            _fill_zeros(slice_from(hidden, b * size), size)


@inner
def apply_network(
    network: NetworkArrays,
    inputs: Inputs,
    rows: np.ndarray,
    row_count: int,
    batch_size: int,
    hidden: np.ndarray,
) -> np.ndarray:
    """Run the forward pass and return the outputs. Advances `hidden`, [batch_size, size]."""
    parameters, layer_count = network.parameters, len(network.layers) // _LAYER_SIZE
    real_count, chunk_size = _get_layer(network.layers, 0).depth, _compute_chunk_size(batch_size)
    for first_row in range(0, row_count, chunk_size):
        count = chunk_size if first_row + chunk_size < row_count else row_count - first_row
        for i in range(first_row, first_row + count):
            for j in range(real_count):
                network.activations[i * real_count + j] = inputs.reals[rows[i] * real_count + j]
        for index in range(layer_count):
            layer = _get_layer(network.layers, index)
            if layer.kind != RECURRENT:
                out = _view_activations(network, layer, first_row)
                minimum = 0.0 if layer.kind == RELU else NO_MINIMUM
                _apply_affine(
                    network, parameters, index, inputs, rows, first_row, count, out, minimum
                )
                continue
            size, width, below = layer.depth, layer.width, _get_layer(network.layers, index - 1)
            weights, bias = _view_weights(parameters, layer), _view_bias(parameters, layer)
            previous = _view_rows(hidden, 0, size, 1)
            for row in range(first_row, first_row + count, batch_size):
                gates = _view_activations(network, below, row).data
                out = _view_activations(network, layer, row)
                step_rows = slice_from(rows, row)
                _reset_finished_rows(hidden, size, inputs.is_first, step_rows, batch_size)
                multiply_matrices(previous, weights, bias, out, batch_size, size, width, NO_MINIMUM)
                # A separate pass lets the latencies of different rows overlap.
                for b in range(batch_size):
                    gate_row, state_row = (
                        slice_from(gates, b * width),
                        slice_from(out.data, b * width),
                    )
                    compute_gru_gates(gate_row, state_row, size, chunk_size * width)
                for b in range(batch_size):
                    step_gru_forward(
                        slice_from(gates, b * width),
                        slice_from(out.data, b * width),
                        slice_from(hidden, b * size),
                        size,
                        chunk_size * width,
                    )
    head = _get_layer(network.layers, layer_count - 1)
    return slice_from(network.activations, head.activation_offset)


@kernel
def run_forward(
    network: NetworkArrays, inputs: Inputs, rows: np.ndarray, batch_size: int, hidden: np.ndarray
) -> None:
    """Fill `network.activations` for `rows`, and advance `hidden` to the last step."""
    apply_network(network, inputs, rows, len(rows), batch_size, hidden)


@inlined
def _transpose_weights(network: NetworkArrays, transposed: np.ndarray) -> None:
    for index in range(1, len(network.layers) // _LAYER_SIZE):
        layer = _get_layer(network.layers, index)
        source = slice_from(network.parameters, layer.parameter_offset)
        target = slice_from(transposed, layer.parameter_offset)
        for first in range(0, layer.depth, LANE_COUNT):
            for j in range(layer.used_width):
                column = j // LANE_COUNT * layer.panel_stride + j % LANE_COUNT + first * LANE_COUNT
                for i in range(LANE_COUNT):
                    target[first * layer.width + j * LANE_COUNT + i] = source[
                        column + i * LANE_COUNT
                    ]


@inlined
def _add_row(bias: Matrix, row: int, deltas: np.ndarray, first_column: int, width: int) -> None:
    """Add one row of `deltas` to the parameter row that is `row` below `bias`."""
    for panel in range(first_column // LANE_COUNT, width // LANE_COUNT):
        offset = panel * bias.column_stride + row * LANE_COUNT
        total = load_vector(bias.data, offset) + load_vector(deltas, panel * LANE_COUNT)
        store_vector(bias.data, offset, total)


@kernel
def run_backward(
    network: NetworkArrays,
    inputs: Inputs,
    rows: np.ndarray,
    batch_size: int,
    output_gradients: np.ndarray,
    transposed: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Overwrite `gradient` with the vector-Jacobian product at the last `run_forward`.

    `transposed` is scratch space of the parameters' size.
    """
    layer_count, chunk_size = len(network.layers) // _LAYER_SIZE, _compute_chunk_size(batch_size)
    row_count, d_hidden = len(rows), network.deltas
    _transpose_weights(network, transposed)
    _fill_zeros(gradient, len(gradient))
    _fill_zeros(d_hidden, _get_layer(network.layers, 0).delta_offset)
    for first_row in range((row_count - 1) // chunk_size * chunk_size, -1, -chunk_size):
        count = chunk_size if first_row + chunk_size < row_count else row_count - first_row
        for index in range(layer_count - 1, -1, -1):
            layer = _get_layer(network.layers, index)
            below = _get_layer(network.layers, index - 1 if index else 0)
            depth, width = layer.depth, layer.width
            deltas, deltas_below = _view_deltas(network, layer), _view_deltas(network, below)
            weights = _view_rows(transposed, layer.parameter_offset, LANE_COUNT, width * LANE_COUNT)
            activations = _view_activations(network, layer, first_row).data
            if index == layer_count - 1:
                deltas = _view_rows(output_gradients, first_row * width, width, LANE_COUNT)
            if layer.kind == RELU:
                _apply_relu_derivative(activations, deltas.data, count * width)
            if layer.kind == RECURRENT:
                gates = _view_activations(network, below, first_row).data
                carried = _view_rows(d_hidden, 0, depth, LANE_COUNT)
                for row in range(count - batch_size, -1, -batch_size):
                    for b in range(batch_size):
                        offset = (row + b) * width
                        step_gru_backward(
                            slice_from(gates, offset),
                            slice_from(activations, offset),
                            slice_from(deltas_below.data, offset),
                            slice_from(deltas.data, offset),
                            slice_from(d_hidden, b * depth),
                            depth,
                            -batch_size * width,
                        )
                    left = _view_rows(deltas.data, row * width, width, 1)
                    multiply_matrices(
                        left, weights, carried, carried, batch_size, width, depth, NO_MINIMUM
                    )
                    step_rows = slice_from(rows, first_row + row)
                    _reset_finished_rows(d_hidden, depth, inputs.is_first, step_rows, batch_size)
            elif index > 0:
                # The entries after a layer's transposed weights are never written, so are zero.
                zeros = _view_rows(weights.data, depth * width, 0, 0)
                left = _view_rows(deltas.data, 0, width, 1)
                multiply_matrices(
                    left, weights, zeros, deltas_below, count, layer.used_width, depth, NO_MINIMUM
                )
            layer_inputs = _view_layer_inputs(network, index, first_row)
            left = _view_rows(layer_inputs.data, 0, 1, layer_inputs.row_stride)
            d_weights, d_bias = _view_weights(gradient, layer), _view_bias(gradient, layer)
            multiply_matrices(left, deltas, d_weights, d_weights, depth, count, width, NO_MINIMUM)
            # The recurrent biases of r and z would duplicate the input projection's: they stay 0.
            first_column = 2 * depth if layer.kind == RECURRENT else 0
            category_count = 0 if index else network.category_count
            for i in range(count):
                row_deltas = slice_from(deltas.data, i * width)
                _add_row(d_bias, 0, row_deltas, first_column, width)
                for c in range(category_count):
                    category = inputs.categories[rows[first_row + i] * category_count + c]
                    if category != NO_CATEGORY:
                        _add_row(d_bias, 1 + category, row_deltas, 0, width)


@kernel
def run_tangent(
    network: NetworkArrays,
    inputs: Inputs,
    rows: np.ndarray,
    batch_size: int,
    direction: np.ndarray,
    output_tangents: np.ndarray,
) -> None:
    """Overwrite `output_tangents` with the Jacobian-vector product at the last `run_forward`."""
    layer_count, chunk_size = len(network.layers) // _LAYER_SIZE, _compute_chunk_size(batch_size)
    row_count, t_hidden = len(rows), network.deltas
    _fill_zeros(t_hidden, _get_layer(network.layers, 0).delta_offset)
    for first_row in range(0, row_count, chunk_size):
        count = chunk_size if first_row + chunk_size < row_count else row_count - first_row
        for index in range(layer_count):
            layer = _get_layer(network.layers, index)
            below = _get_layer(network.layers, index - 1 if index else 0)
            depth, width = layer.depth, layer.width
            out, tangents_below = _view_deltas(network, layer), _view_deltas(network, below).data
            weights = _view_weights(network.parameters, layer)
            activations = _view_activations(network, layer, first_row).data
            if index == layer_count - 1:
                out = _view_rows(output_tangents, first_row * width, width, LANE_COUNT)
            _apply_affine(
                network, direction, index, inputs, rows, first_row, count, out, NO_MINIMUM
            )
            if layer.kind == RECURRENT:
                gates = _view_activations(network, below, first_row).data
                left = _view_rows(t_hidden, 0, depth, 1)
                for row in range(0, count, batch_size):
                    step_rows = slice_from(rows, first_row + row)
                    _reset_finished_rows(t_hidden, depth, inputs.is_first, step_rows, batch_size)
                    step = _view_rows(out.data, row * width, width, LANE_COUNT)
                    multiply_matrices(
                        left, weights, step, step, batch_size, depth, width, NO_MINIMUM
                    )
                    for b in range(batch_size):
                        offset = (row + b) * width
                        step_gru_tangent(
                            slice_from(gates, offset),
                            slice_from(activations, offset),
                            slice_from(tangents_below, offset),
                            slice_from(out.data, offset),
                            slice_from(t_hidden, b * depth),
                            depth,
                        )
            elif index > 0:
                left = _view_rows(tangents_below, 0, below.width, 1)
                multiply_matrices(left, weights, out, out, count, depth, width, NO_MINIMUM)
            if layer.kind == RELU:
                _apply_relu_derivative(activations, out.data, count * width)
