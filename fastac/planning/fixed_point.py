"""Certified bounds on the fixed point of a Bellman operator, with Anderson acceleration."""

from collections.abc import Callable, Iterator

import numpy as np

from fastac.errors import NumericalError

_MAX_HISTORY = 10
_MAX_HISTORY_ELEMENTS = 16_000_000
_MAX_RESIDUAL_GROWTH = 30.0  # over the smallest residual, before the history is discarded


def bound_fixed_point(
    apply_operator: Callable[[np.ndarray], None],
    contraction: float,
    guess: np.ndarray,
    bound: np.ndarray,
    *,
    is_upper: bool,
    tolerance: float,
    should_stop: Callable[[], bool],
) -> np.ndarray:
    """Tighten a bound on the fixed point of a monotone contraction G.

    For any x, the fixed point is at most G(x) + c / (1 - c) * max(G(x) - x, 0), where c is
    `contraction`, and symmetrically from below. So the result is valid whether or not the
    extrapolated iterates converge.

    Args:
        apply_operator: Overwrites its argument x with G(x).
        contraction: A factor c < 1 such that G(x + e) <= G(x) + c * e for constants e >= 0.
        guess: The first iterate.
        bound: A valid bound, which is not modified.
        is_upper: Whether `bound` and the result are upper bounds.
        tolerance: The distance from the fixed point at which to stop.
        should_stop: Called after each iteration; True ends the iteration early.

    Returns:
        The elementwise tightest of `bound` and the iterates' bounds.
    """
    horizon, bound = contraction / (1 - contraction), bound.copy()
    for image, rise, fall in iterate_to_fixed_point(apply_operator, guess):
        if is_upper:
            np.fmin(bound, image + horizon * rise, out=bound)
        else:
            np.fmax(bound, image - horizon * fall, out=bound)
        if horizon * (rise + fall) <= tolerance or should_stop():
            break
    return bound


def iterate_to_fixed_point(
    apply_operator: Callable[[np.ndarray], None], guess: np.ndarray
) -> Iterator[tuple[np.ndarray, float, float]]:
    """Iterate an operator G with Anderson acceleration, until only rounding errors remain.

    Products avoid BLAS, whose rounding depends on its thread count.

    Args:
        apply_operator: Overwrites its argument x with G(x).
        guess: The first iterate.

    Yields:
        G(x) for each iterate x, with the largest increase and the largest decrease from x.
    """
    capacity = max(min(_MAX_HISTORY, _MAX_HISTORY_ELEMENTS // len(guess)), 1)
    residual_changes, image_changes = np.empty((2, capacity, len(guess)))
    gram = np.zeros((capacity, capacity))
    iterate, previous, count = guess, None, 0
    best_norm, best_image = np.inf, guess
    while True:
        image = iterate.copy()
        apply_operator(image)
        residual = image - iterate
        rise, fall = max(residual.max(), 0.0), max(-residual.min(), 0.0)
        norm = rise + fall
        if not (np.isfinite(norm) and norm <= _MAX_RESIDUAL_GROWTH * best_norm):
            if previous is None:
                raise NumericalError("the solver's values are not finite")
            iterate, previous, count, best_norm = best_image, None, 0, np.inf
            continue
        yield image, rise, fall
        if norm <= 2e-15 * abs(image).max():
            return
        if norm < best_norm:
            best_norm, best_image = norm, image
        iterate = image
        if previous is not None:
            slot, count = count % capacity, count + 1
            used = min(count, capacity)
            np.subtract(residual, previous[0], out=residual_changes[slot])
            np.subtract(image, previous[1], out=image_changes[slot])
            products = np.einsum("ij,j", residual_changes[:used], residual_changes[slot])
            gram[slot, :used] = gram[:used, slot] = products
            system = gram[:used, :used] + np.diag(1e-12 * gram.diagonal()[:used] + 1e-300)
            right_side = np.einsum("ij,j", residual_changes[:used], residual)
            coefficients = np.linalg.solve(system, right_side)
            iterate = image - np.einsum("i,ij", coefficients, image_changes[:used])
        previous = residual, image
