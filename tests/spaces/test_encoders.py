"""Encoding observations as flat vectors."""

import numpy as np
import pytest

from fastac.errors import InputError
from fastac.spaces.encoders import Field, VectorEncoder


@pytest.mark.parametrize("offset", [0, 2])
@pytest.mark.parametrize(
    "value", [3, np.int8(3), True, 0.5, np.float32([1, 2]), np.eye(2, dtype=bool), (1, [2.0])]
)
def test_encode_into_matches_encode(value, offset):
    size = np.size(value) if not isinstance(value, tuple) else 2
    encoder, out = VectorEncoder("observation", (Field(()),), np.full(size, offset)), np.zeros(size)
    encoder.encode_into(value, out)
    np.testing.assert_array_equal(out, encoder.encode(value))


@pytest.mark.parametrize("value", [3, np.zeros(1), np.zeros(3), np.array(["1", "2"])])
def test_encode_into_neither_broadcasts_nor_parses(value):
    with pytest.raises(InputError, match="numbers"):
        VectorEncoder("observation", (Field(()),), np.zeros(2)).encode_into(value, np.zeros(2))
