"""Random 32-bit words in bulk, from many interleaved SFC64 generators (Doty-Humphrey).

SFC64 only adds and shifts, so it vectorizes on any processor. Without AVX-512, the 64-bit
products of SplitMix64 take four times as long.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from fastac.jit.decorators import inlined, inner

GENERATOR_COUNT = 32
_ROUND_COUNT = 4  # outputs of a generator while its state is in registers
_WORDS_PER_PASS = 2 * _ROUND_COUNT * GENERATOR_COUNT
_COUNTER_INDEX = 3 * GENERATOR_COUNT


class RandomBuffer(NamedTuple):
    state: np.ndarray  # uint64: every generator's a, then b, then c, then their shared counter
    words: np.ndarray  # int32: both halves of each 64-bit output
    cursor: Any  # a record: the first `remaining_count` words are unused


def create_random_buffer(seed: int, max_count: int) -> RandomBuffer:
    """Return an empty buffer from which up to `max_count` words can be reserved at a time."""
    state = np.random.SeedSequence(seed).generate_state(_COUNTER_INDEX + 1, uint64)
    cursor = np.zeros(1, [("remaining_count", np.int64)])[0]
    return RandomBuffer(state, np.zeros(max_count + _WORDS_PER_PASS, np.int32), cursor)


@inlined
def reserve_random_words(rng: RandomBuffer, count: int) -> int:
    """Consume `count` consecutive words, and return the index of the first in `rng.words`."""
    if rng.cursor.remaining_count < count:
        rng.cursor.remaining_count = _generate_words(rng.state, rng.words, count)
    rng.cursor.remaining_count -= count
    return rng.cursor.remaining_count


@inner
def _generate_words(state: np.ndarray, words: np.ndarray, min_count: int) -> int:
    """Overwrite at least `min_count` words, and return how many."""
    word_count = 0
    while word_count < min_count:
        counter = state[_COUNTER_INDEX]
        for i in range(GENERATOR_COUNT):
            a, b, c = state[i], state[GENERATOR_COUNT + i], state[2 * GENERATOR_COUNT + i]
            for round_index in range(_ROUND_COUNT):
                output = a + b + counter + uint64(round_index)
                a, b = b ^ (b >> uint64(11)), c + (c << uint64(3))
                c = (c << uint64(24) | c >> uint64(40)) + output
                index = word_count + 2 * (round_index * GENERATOR_COUNT + i)
                words[index], words[index + 1] = output, output >> uint64(32)
            state[i], state[GENERATOR_COUNT + i], state[2 * GENERATOR_COUNT + i] = a, b, c
        state[_COUNTER_INDEX] = counter + uint64(_ROUND_COUNT)
        word_count += _WORDS_PER_PASS
    return word_count
