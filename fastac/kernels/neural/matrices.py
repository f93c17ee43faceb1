"""Products of small float32 matrices whose widths are multiples of `LANE_COUNT`.

A *panel* is `LANE_COUNT` adjacent columns. Weights are stored panel by panel, so a product reads
them sequentially and needs none of the packing that dominates a BLAS call at these sizes.
"""

from typing import NamedTuple

import numpy as np
from llvmlite import binding

from fastac.jit.decorators import inner
from fastac.kernels.neural.simd import LANE_COUNT, define_tile

NO_MINIMUM = -np.inf
# Eight independent sums hide the latency of two FMA units. With AVX-512 a vector is one register.
_TILE_ROWS = 4
_TILE_PANELS = 2 if binding.get_host_cpu_features().get("avx512f") else 1
_multiply_tile = define_tile(_TILE_ROWS, _TILE_PANELS)
_multiply_narrow_tile = define_tile(_TILE_ROWS, 1)
_multiply_row = define_tile(1, 1)


class Matrix(NamedTuple):
    """A strided view. `column_stride` separates columns in a left operand, and panels otherwise."""

    data: np.ndarray
    row_stride: int
    column_stride: int


@inner
def multiply_matrices(
    left: Matrix,
    right: Matrix,
    initial: Matrix,
    out: Matrix,
    row_count: int,
    depth: int,
    width: int,
    minimum: float,
) -> None:
    """Set `out[row_count, width] = max(initial + left[row_count, depth] @ right, minimum)`.

    `initial` may be `out`, or a bias with a row stride of zero.
    """
    panel_count, tiled_row_count = width // LANE_COUNT, row_count - row_count % _TILE_ROWS
    for panel in range(0, panel_count - _TILE_PANELS + 1, _TILE_PANELS):
        for row in range(0, tiled_row_count, _TILE_ROWS):
            _multiply_tile(left, right, initial, out, row, panel, depth, minimum)
    if _TILE_PANELS > 1 and panel_count % _TILE_PANELS:
        for row in range(0, tiled_row_count, _TILE_ROWS):
            _multiply_narrow_tile(left, right, initial, out, row, panel_count - 1, depth, minimum)
    for row in range(tiled_row_count, row_count):
        for panel in range(panel_count):
            _multiply_row(left, right, initial, out, row, panel, depth, minimum)
