"""The element-wise part of one GRU step (Cho et al., 2014), in PyTorch's convention.

With the input projection x and the recurrent projection q of the previous state p:

    r = σ(x_r + q_r),   z = σ(x_z + q_z),   n = tanh(x_n + r q_n),   h = n + z (p - n)

Each function handles one row of `3 * size` entries. The forward step overwrites the row of x with
`gates` = (r, z, n), and the row of q with `states` = (h, p, q_n). These rows outgrow the L2 cache,
so each step prefetches those that are `lookahead` entries away.
"""

import numpy as np

from fastac.jit.decorators import inlined
from fastac.jit.intrinsics import prefetch
from fastac.kernels.neural.simd import LANE_COUNT, compute_tanh, load_vector, store_vector


@inlined
def compute_gru_gates(gates: np.ndarray, states: np.ndarray, size: int, lookahead: int) -> None:
    """Compute r and z."""
    for j in range(0, 2 * size, LANE_COUNT):
        total = load_vector(gates, j) + load_vector(states, j)
        store_vector(gates, j, 0.5 + 0.5 * compute_tanh(0.5 * total))
        prefetch(gates, lookahead + j)
        prefetch(states, lookahead + j)


@inlined
def step_gru_forward(
    gates: np.ndarray, states: np.ndarray, hidden: np.ndarray, size: int, lookahead: int
) -> None:
    """Advance `hidden` from p to h, after `compute_gru_gates`."""
    for j in range(0, size, LANE_COUNT):
        k, previous = 2 * size + j, load_vector(hidden, j)
        n = compute_tanh(load_vector(gates, k) + load_vector(gates, j) * load_vector(states, k))
        h = n + load_vector(gates, size + j) * (previous - n)
        store_vector(gates, k, n)
        store_vector(states, j, h)
        store_vector(states, size + j, previous)
        store_vector(hidden, j, h)
        prefetch(gates, lookahead + k)
        prefetch(states, lookahead + k)


@inlined
def step_gru_backward(
    gates: np.ndarray,
    states: np.ndarray,
    d_input: np.ndarray,
    d_recurrent: np.ndarray,
    d_hidden: np.ndarray,
    size: int,
    lookahead: int,
) -> None:
    """Write the gradients of x and q, and replace `d_hidden` by the direct gradient of p.

    The gradient of h is `d_hidden` plus the first `size` entries of `d_recurrent`.
    """
    for j in range(0, size, LANE_COUNT):
        k = 2 * size + j
        r, z, n = load_vector(gates, j), load_vector(gates, size + j), load_vector(gates, k)
        d_h = load_vector(d_hidden, j) + load_vector(d_recurrent, j)
        d_mixed = d_h * (1.0 - z)
        d_n = d_mixed * (1.0 - n * n)
        d_q = d_n * r
        d_r = d_q * (1.0 - r) * load_vector(states, k)
        d_z = d_mixed * z * (load_vector(states, size + j) - n)
        store_vector(d_hidden, j, d_h * z)
        store_vector(d_input, j, d_r)
        store_vector(d_input, size + j, d_z)
        store_vector(d_input, k, d_n)
        store_vector(d_recurrent, j, d_r)
        store_vector(d_recurrent, size + j, d_z)
        store_vector(d_recurrent, k, d_q)
        for index in (j, size + j, k):
            prefetch(gates, lookahead + index)
            prefetch(states, lookahead + index)


@inlined
def step_gru_tangent(
    gates: np.ndarray,
    states: np.ndarray,
    t_input: np.ndarray,
    t_recurrent: np.ndarray,
    t_hidden: np.ndarray,
    size: int,
) -> None:
    """Advance the tangent `t_hidden` from p to h, and copy it to the start of `t_recurrent`."""
    for j in range(0, size, LANE_COUNT):
        i, k = size + j, 2 * size + j
        r, z, n = load_vector(gates, j), load_vector(gates, i), load_vector(gates, k)
        t_r = r * (1.0 - r) * (load_vector(t_input, j) + load_vector(t_recurrent, j))
        t_z = z * (1.0 - z) * (load_vector(t_input, i) + load_vector(t_recurrent, i))
        t_product = t_r * load_vector(states, k) + r * load_vector(t_recurrent, k)
        t_n = (1.0 - n * n) * (load_vector(t_input, k) + t_product)
        t_h = t_n + z * (load_vector(t_hidden, j) - t_n) + t_z * (load_vector(states, i) - n)
        store_vector(t_hidden, j, t_h)
        store_vector(t_recurrent, j, t_h)
