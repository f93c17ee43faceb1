import numpy as np

from fastac.jit.decorators import kernel
from fastac.kernels.rng.sfc64 import GENERATOR_COUNT, create_random_buffer, reserve_random_words

reserve_kernel = kernel(reserve_random_words)


def test_each_generator_equals_numpys_sfc64():
    rng = create_random_buffer(7, 1024)
    start, counter = rng.state[:-1].reshape(3, GENERATOR_COUNT).copy(), rng.state[-1]
    chunks = [rng.words[reserve_kernel(rng, 1024) :][:1024].copy() for _ in range(3)]
    words = np.concatenate(chunks).view(np.uint64).reshape(-1, GENERATOR_COUNT)
    for index in range(GENERATOR_COUNT):
        reference = np.random.SFC64()
        reference.state = reference.state | {
            "state": {"state": np.append(start[:, index], counter)}
        }
        np.testing.assert_array_equal(words[:, index], reference.random_raw(len(words)))


def test_no_word_is_reserved_twice():
    rng, counts = create_random_buffer(0, 600), np.random.default_rng(0).integers(1, 600, 20)
    reserved_words = np.concatenate(
        [rng.words[reserve_kernel(rng, n) :][:n].copy() for n in counts]
    )
    assert len(np.unique(reserved_words)) == counts.sum()
