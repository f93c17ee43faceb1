import numpy as np
import pytest

from fastac.kernels.nac.boundary_td import run_boundary_td_updates
from fastac.kernels.nac.loop import LOOP_STATE_DTYPE
from fastac.kernels.nac.updates import create_batch
from fastac.kernels.nac.weights import compute_mean_iterate, create_weights

ROW_COUNT, SAMPLE_COUNT, DISCOUNT = 12, 1000, 0.9


def run_kernel(radius, step_size, targets):
    rng, batch = np.random.default_rng(0), create_batch(SAMPLE_COUNT)
    batch.row[:], batch.next_row[:] = rng.integers(ROW_COUNT, size=(2, SAMPLE_COUNT))
    batch.target[:] = targets
    critic, state = create_weights(ROW_COUNT, 1, radius, False), np.zeros(1, LOOP_STATE_DTYPE)[0]
    critic.unscaled[0] = radius
    for field in ("scale", "inverse_scale", "scale_sum"):
        critic.state[field] = 1.0
    critic.state["squared_norm"] = critic.state["max_squared_norm"] = radius**2
    count = run_boundary_td_updates(critic, batch, SAMPLE_COUNT, step_size, DISCOUNT, state)
    return count, critic, batch, state["squared_error_sum"]


@pytest.mark.parametrize(
    "radius, step_size, mean_target, expected_count, was_rescaled",
    [
        (0.5, 0.002, 1.0, SAMPLE_COUNT, False),
        (0.03, 0.01, 0.5, SAMPLE_COUNT, True),
        (1e-9, 0.3, 0.0, SAMPLE_COUNT, True),
        (100.0, 0.1, 0.5, 64, False),  # the critic leaves the boundary
    ],
)
def test_updates_match_a_plain_loop(radius, step_size, mean_target, expected_count, was_rescaled):
    targets = np.random.default_rng(1).normal(mean_target, 0.5, SAMPLE_COUNT)
    count, critic, batch, squared_error_sum = run_kernel(radius, step_size, targets)
    assert (count, critic.state["was_rescaled"]) == (expected_count, was_rescaled)
    weights, iterates, errors = radius * np.eye(ROW_COUNT)[0], [], []
    for row, next_row, target in zip(batch.row[:count], batch.next_row, targets, strict=False):
        iterates.append(weights.copy())
        errors.append(target + DISCOUNT * weights[next_row] - weights[row])
        weights[row] += step_size * errors[-1]
        weights *= min(1, radius / np.linalg.norm(weights))
    state, tolerance = critic.state, {"rtol": 0, "atol": 1e-10 * radius}
    np.testing.assert_allclose(state["scale"] * critic.unscaled, weights, **tolerance)
    if radius > 1e-6:  # otherwise one step shrinks the scale far below MIN_SCALE
        mean = compute_mean_iterate(critic, count)
        np.testing.assert_allclose(mean, np.mean(iterates, axis=0), **tolerance)
    assert squared_error_sum == pytest.approx(np.square(errors).sum(), rel=1e-10)
    assert state["squared_norm"] == pytest.approx(np.square(critic.unscaled).sum(), rel=1e-10)
    assert state["max_squared_norm"] * state["scale"] ** 2 == pytest.approx(radius**2, rel=1e-10)


@pytest.mark.parametrize("target", [np.nan, np.inf, 1e300])
def test_divergence_leaves_a_norm_that_is_not_finite(target):
    critic = run_kernel(1.0, 0.5, target)[1]
    assert not np.isfinite(critic.state["squared_norm"])
