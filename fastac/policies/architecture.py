"""A network's architecture, the format of its stored weights, and its forward pass in NumPy."""

import json
import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fastac.memory.vector import Memory, build_named_memory
from fastac.spaces.variables import Variables

MAX_INPUT_MAGNITUDE = 10.0  # in standard deviations
MAX_EMBEDDING_COUNT = 1 << 16  # for one variable
_HASHED_EMBEDDING_COUNT = 1024  # for a variable with more values than that
_MIN_RELATIVE_DEVIATION = 1e-7  # smaller variation around the mean is rounding error
_MIN_DEVIATION = 1e-30
_MAX_JOINT_ACTIONS = 1 << 53
_MAX_ACTION_RANGE = 1e6  # wider bounds say nothing about an action's scale


@dataclass(frozen=True)
class _JsonRecord:
    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        values = json.loads(text)
        tuples = {name: tuple(value) for name, value in values.items() if isinstance(value, list)}
        return cls(**values | tuples)


@dataclass(frozen=True)
class Architecture(_JsonRecord):
    """Dense ReLU layers, optionally a GRU of the last one's size, and a linear head.

    The network reads the given columns of a frame. The columns from `undefined_columns[0]` up to
    `undefined_columns[1]` have no value in an episode's first frame, and contribute nothing there.

    The stored weights are one row-major matrix for each layer, concatenated. A matrix has a row
    for each input and then a row of biases. The first also has a row for each embedding. A GRU has
    two matrices, for its input and its hidden state, with the columns (reset, update, candidate).
    """

    real_columns: tuple[int, ...]
    category_columns: tuple[int, ...]
    category_counts: tuple[int, ...]
    undefined_columns: tuple[int, ...]
    hidden_sizes: tuple[int, ...]
    is_recurrent: bool
    output_size: int

    @cached_property
    def embedding_counts(self) -> np.ndarray:
        """[categorical input]. A value selects the embedding at its remainder by this count."""
        counts = np.array(self.category_counts, np.int64)
        return np.where(counts > MAX_EMBEDDING_COUNT, _HASHED_EMBEDDING_COUNT, counts)

    @cached_property
    def first_embeddings(self) -> np.ndarray:
        return np.cumsum(self.embedding_counts) - self.embedding_counts

    @cached_property
    def matrix_shapes(self) -> list[tuple[int, int]]:
        first_depth = len(self.real_columns) + int(self.embedding_counts.sum())
        size = self.hidden_sizes[-1]
        layers = list(zip((first_depth, *self.hidden_sizes), self.hidden_sizes, strict=False))
        layers += [(size, 3 * size)] * 2 if self.is_recurrent else []
        return [(depth + 1, width) for depth, width in [*layers, (size, self.output_size)]]

    @property
    def parameter_count(self) -> int:
        return sum(row_count * width for row_count, width in self.matrix_shapes)

    @property
    def snapshot_size(self) -> int:
        """The parameters, and then the count, mean and variance of each real input."""
        return self.parameter_count + 3 * len(self.real_columns)

    def split_weights(self, weights: np.ndarray) -> list[np.ndarray]:
        """Return each layer's matrix, as a view of the flat `weights`."""
        ends = np.cumsum([row_count * width for row_count, width in self.matrix_shapes])
        parts = np.split(weights, ends[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.matrix_shapes, strict=True)]


@dataclass(frozen=True)
class ActionHead(_JsonRecord):
    """How a policy's outputs define its action distribution.

    A discrete factor i is a softmax over `counts[i]` consecutive outputs. For continuous actions
    all counts are 0, and the outputs are Gaussian means followed by log standard deviations, in
    units where finite bounds are -1 and 1. Samples are clipped to `lows` and `highs`.
    """

    counts: tuple[int, ...]
    lows: tuple[float, ...] = ()
    highs: tuple[float, ...] = ()

    @property
    def is_continuous(self) -> bool:
        return bool(self.lows)

    @property
    def variables(self) -> Variables:
        """The previous action, as an input."""
        names = tuple(f"action{index}" for index in range(len(self.counts)))
        if not self.is_continuous:
            return Variables(names, self.counts)
        offsets, scales = (
            self.transform[:, 0],
            np.where(self.transform[:, 1], self.transform[:, 1], 1),
        )
        ranges = zip((offsets - scales).tolist(), (offsets + scales).tolist(), strict=True)
        return Variables(names, tuple(ranges))

    @property
    def joint_strides(self) -> np.ndarray:
        """[factor]: its stride in the joint action's row-major index, or 0 without such indices."""
        if not 0 < math.prod(self.counts) <= _MAX_JOINT_ACTIONS:
            return np.zeros(len(self.counts), np.int64)
        return math.prod(self.counts) // np.cumprod(self.counts)

    @property
    def output_size(self) -> int:
        return sum(self.counts) + 2 * len(self.lows)

    @cached_property
    def transform(self) -> np.ndarray:
        """[factor, (offset, scale, low, high)]: action = clip(offset + scale * sample)."""
        if not self.is_continuous:
            return np.array([(0, 1, 0, count - 1) for count in self.counts], float)
        rows = [
            ((low + high) / 2, (high - low) / 2, low, high)
            if high - low <= _MAX_ACTION_RANGE
            else (min(max(0.0, low), high), 1.0, low, high)
            for low, high in zip(self.lows, self.highs, strict=True)
        ]
        return np.array(rows)


def build_memory_vector(
    memory: str | Memory, observation: Variables, head: ActionHead
) -> tuple[Memory, int]:
    """Return a feed-forward policy's memory, and how many columns of a frame update it.

    Those columns are the observation, followed by the previous action where the memory needs
    more than an action's index.
    """
    with_action = Variables(
        observation.names + head.variables.names, observation.kinds + head.variables.kinds
    )
    if isinstance(memory, Memory):
        return memory, len(observation if head.joint_strides.all() else with_action)
    if memory.startswith("history:") and (len(head.counts) > 1 or head.is_continuous):
        return build_named_memory(memory.replace("history", "window"), with_action, 0), len(
            with_action
        )
    return build_named_memory(memory, observation, head.counts[0]), len(observation)


def compute_inverse_deviations(statistics: np.ndarray) -> np.ndarray:
    """Return each input's scale factor from its row (count, mean, variance) of `statistics`."""
    minimum = _MIN_RELATIVE_DEVIATION * np.abs(statistics[:, 1]) + _MIN_DEVIATION
    return 1 / np.maximum(np.sqrt(statistics[:, 2]), minimum)


class NumpyNetwork:
    """Applies stored weights to one frame at a time."""

    def __init__(self, architecture: Architecture, weights: np.ndarray, statistics: np.ndarray):
        self.architecture, self.matrices = architecture, architecture.split_weights(weights)
        self._means, self._scales = statistics[:, 1], compute_inverse_deviations(statistics)
        self._real_columns = np.array(architecture.real_columns, np.int64)
        self._category_columns = np.array(architecture.category_columns, np.int64)

    def create_hidden_state(self) -> np.ndarray:
        """Return the hidden state that an episode starts with. It is empty without a GRU."""
        architecture = self.architecture
        return np.zeros(architecture.hidden_sizes[-1] if architecture.is_recurrent else 0)

    def apply(
        self, frame: np.ndarray, is_first: bool, hidden: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the outputs and the next hidden state."""
        architecture, first = self.architecture, self.matrices[0]
        is_defined = np.ones(len(frame), bool)
        if is_first:
            is_defined[slice(*architecture.undefined_columns)] = False
        reals = (frame[self._real_columns] - self._means) * self._scales
        reals = reals.clip(-MAX_INPUT_MAGNITUDE, MAX_INPUT_MAGNITUDE)
        reals *= is_defined[self._real_columns]
        values = frame[self._category_columns].astype(np.int64) % architecture.embedding_counts
        embeddings = (architecture.first_embeddings + values)[is_defined[self._category_columns]]
        size = len(reals)
        total = reals @ first[:size] + first[size] + first[size + 1 + embeddings].sum(axis=0)
        features = np.maximum(total, 0)
        for matrix in self.matrices[1 : len(architecture.hidden_sizes)]:
            features = np.maximum(_apply_affine(matrix, features), 0)
        if architecture.is_recurrent:
            x = _apply_affine(self.matrices[-3], features).reshape(3, -1)
            q = _apply_affine(self.matrices[-2], hidden).reshape(3, -1)
            reset, update = 0.5 + 0.5 * np.tanh(0.5 * (x[:2] + q[:2]))
            candidate = np.tanh(x[2] + reset * q[2])
            features = hidden = candidate + update * (hidden - candidate)
        return _apply_affine(self.matrices[-1], features), hidden


def _apply_affine(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return vector @ matrix[:-1] + matrix[-1]
