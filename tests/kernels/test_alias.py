import numpy as np
import pytest
from scipy import stats

from fastac.jit.decorators import kernel
from fastac.kernels.rng.alias import (
    allocate_alias_table,
    allocate_rectangular_table,
    build_alias_table,
    draw_in_place,
)
from fastac.kernels.rng.sfc64 import create_random_buffer

draw_kernel = kernel(draw_in_place)

SHAPES = {
    "even": ([4] * 6, 50),
    "padded": ([1, 5, 3, 2], 50),
    "ragged": ([1] * 3000 + [300], 400),
    "ragged and long": ([5000] + [2] * 20, 6000),
    "wide": ([3, 7, 2], 200_000),
    "long": ([6000], 6000),
}


def create_random_rows(row_sizes, outcome_count):
    rng = np.random.default_rng(0)
    indptr = np.append(0, np.cumsum(row_sizes))
    outcome = np.concatenate([rng.choice(outcome_count, size, replace=False) for size in row_sizes])
    weight = (0.1 + rng.random(indptr[-1])) * (rng.random(indptr[-1]) > 0.2)
    weight[indptr[:-1]] = 3.0
    return indptr, outcome, weight


@pytest.mark.parametrize("shape", SHAPES)
def test_draws_follow_each_row(shape):
    indptr, outcome, weight = create_random_rows(*SHAPES[shape])
    table, count = build_alias_table(indptr, outcome, weight), 400_000
    assert (table.width == 0) == ("ragged" in shape)
    assert table.is_wide == (shape == "wide")
    for row in {0, len(indptr) - 2}:
        draws = np.full(count, row, np.uint32)
        draw_kernel(table, draws, count, create_random_buffer(row, 2 * count))
        entries = slice(indptr[row], indptr[row + 1])
        is_possible = weight[entries] > 0
        observed = np.bincount(draws, minlength=outcome.max() + 1)[outcome[entries][is_possible]]
        assert observed.sum() == count
        if is_possible.sum() > 1:
            expected = count * weight[entries][is_possible] / weight[entries].sum()
            assert stats.chisquare(observed, expected).pvalue > 1e-3


@pytest.mark.parametrize("seed", range(20))
def test_slots_hold_the_probabilities_to_32_bits(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 40)
    weight = rng.random(size) ** rng.choice([1, 30])
    slots = build_alias_table(np.array([0, size]), np.arange(size), weight).slots
    slot_count, thresholds = len(slots), (slots >> 32) + 2**31

    def compute_probabilities(own_probability):
        outcomes, aliases = slots & 0xFFFF, slots >> 16 & 0xFFFF
        return (
            np.bincount(outcomes, own_probability, size)
            + np.bincount(aliases, 1 - own_probability, size)
        ) / slot_count

    expected = weight / weight.sum()
    np.testing.assert_allclose(
        compute_probabilities(thresholds / 2**32), expected, atol=2**-32, rtol=0
    )
    # If one word selects the slot and is compared with its threshold, its low bits are fixed.
    words_below = -((np.arange(slot_count) - thresholds) // slot_count)
    np.testing.assert_allclose(
        compute_probabilities(words_below * slot_count / 2**32),
        expected,
        atol=slot_count * 2**-32,
        rtol=0,
    )


@pytest.mark.parametrize("row_size", [1, 2, 3, 16, 17, 300, 5000, 2**16, 2**16 + 1])
@pytest.mark.parametrize("row_count", [1, 3])
def test_rectangular_table_equals_the_general_allocation(row_count, row_size):
    expected = allocate_alias_table(np.full(row_count, row_size), row_size)
    actual = allocate_rectangular_table(row_count, row_size)
    for actual_field, expected_field in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_field, expected_field, strict=True)
