"""Feature maps over vectors. Each action has its own copy of the features.

Hashes use at most 63 bits, so that Python integers and int64 give the same results.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastac.errors import InputError
from fastac.spaces.variables import Variables
from fastac.user_code.hashing import compute_fingerprint, declare_fingerprint
from fastac.user_code.introspection import validate_function
from fastac.utils.validation import validate_count

BOUNDS_CHECKS = False  # a built-in map's indices are derived from the declared sizes
_REVISION = 1  # increment when a built-in map's results change
MAX_WEIGHTS = 50_000_000  # features times actions
MAX_FEATURE_WIDTH = 8192  # values that a map writes for one input
_DEFAULT_WEIGHT_COUNT = 1 << 20
_TILE_SLOTS = 1 << 12  # for each tiling
_MAX_TILINGS = 128
_BIN_COUNT = 16  # of a continuous variable, in additive features
_LINEAR_SCALE = 4  # at the ends of its range, a variable is this many times the constant
_LOW_BITS = 0xFFFFFFFF
_MAX_TILED_VARIABLES = 16
_MAX_NOVELTY = 0.5  # above this probability of a new input, joint features alone learn too slowly
_FACTOR_SLOTS = 1 << 10  # of one variable in factored features; a power of two
_JOINT_TILINGS = 4
_TILE_OFFSET = 2.0**24  # keeps tile indices positive; more distant values share the last tile


class FeatureMap:
    """A custom feature map for a simulator or an environment.

    Args:
        encode: A function `encode(state, memory, out)` that fills the zero-initialized `out`.
            Inputs that the policy or the critic may not read are zeros; for the policy, that is
            the entire state.
        count: The number of features.
        active: If given, the features are binary, and `out` receives the indices of this many
            ones. Otherwise `out` receives all `count` values, with a Euclidean norm of at most 1.

    Raises:
        InputError: `encode` has another signature, or `count` or `active` is out of range.
    """

    def __init__(self, encode: Callable[..., Any], count: int, active: int | None = None) -> None:
        self.encode = validate_function(encode, "encode", "state", "memory", "out")
        self.count = validate_count(count, "count", MAX_WEIGHTS if active else MAX_FEATURE_WIDTH)
        self.active = 0 if active is None else validate_count(active, "active", MAX_FEATURE_WIDTH)

    @property
    def width(self) -> int:
        """The length of `out`."""
        return self.active or self.count

    @property
    def identity_parts(self) -> tuple[Any, ...]:
        """The values that determine the map's results."""
        return self.encode, self.count, self.active

    @property
    def content_hash(self) -> str:
        """The hash of `encode` and the sizes."""
        return compute_fingerprint(*self.identity_parts)

    def allocate_output(self) -> np.ndarray:
        """Return a zero-initialized `out` array for `encode`."""
        return np.zeros(self.width, np.int64 if self.active else float)

    def find_violation(self, out: np.ndarray) -> str | None:
        """Describe how `out` violates the declaration, or return None if it is valid."""
        if not self.active:
            norm = math.sqrt(out @ out)
            return None if norm <= 1 + 1e-9 else f"its features have norm {norm:g}, not at most 1"
        invalid_indices = np.flatnonzero((out < 0) | (out >= self.count))
        if not len(invalid_indices):
            return None
        index = invalid_indices[0]
        return f"out[{index}] is {out[index]}, not the index of one of its {self.count} features"


class FeatureInputs(NamedTuple):
    """The input variables of a map: the state's at `state_indices`, then the memory's."""

    variables: Variables
    state_indices: np.ndarray

    @classmethod
    def from_variables(
        cls, state: Variables, visible_indices: list[int], memory: Variables | None
    ) -> FeatureInputs:
        entries = [(state.names[index], state.kinds[index]) for index in visible_indices]
        entries += memory.items() if memory else []
        names, kinds = tuple(name for name, _ in entries), tuple(kind for _, kind in entries)
        return cls(Variables(names, kinds), np.array(visible_indices, np.int64))


def choose_default_features(
    variables: Variables, action_count: int, samples: np.ndarray | None = None
) -> str:
    """Return the name of the default features for these input variables.

    Args:
        variables: The inputs.
        action_count: The number of actions.
        samples: Inputs from a pilot run, [sample, variable], if there was one.
    """
    levels = variables.levels
    continuous_count = int((levels == 0).sum())
    combination_count = math.prod(levels[levels > 0].tolist())
    fits_table = combination_count * action_count <= _DEFAULT_WEIGHT_COUNT
    if samples is not None:
        rarely_repeats = _estimate_novelty(variables, samples) > _MAX_NOVELTY
    else:
        rarely_repeats = combination_count > _TILE_SLOTS if continuous_count else not fits_table
    if rarely_repeats and (levels > 1).sum() > 1:
        return "factored"
    if continuous_count:
        return "tiles:8" if continuous_count <= _MAX_TILED_VARIABLES else "fourier:512"
    return "tabular" if fits_table else f"hashed:{_DEFAULT_WEIGHT_COUNT}"


def _estimate_novelty(variables: Variables, samples: np.ndarray) -> float:
    """Return the Good-Turing estimate of the probability that an input lies in a new cell."""
    is_continuous, (low, high) = variables.levels == 0, variables.ranges
    continuous_count = int(is_continuous.sum())
    is_tiled = continuous_count <= _MAX_TILED_VARIABLES  # Fourier features have no cells
    scale = np.ones(len(variables))
    scale[is_continuous] = is_tiled * _count_tiles(continuous_count) / (high - low)[is_continuous]
    cells = np.floor((samples - low) * scale).astype(np.int64)
    counts = Counter(row.tobytes() for row in cells)
    return sum(count == 1 for count in counts.values()) / len(samples)


def _count_tiles(continuous_count: int) -> float:
    """Return the number of tiles across the range of each continuous variable."""
    return min(max(2000 ** (1 / max(continuous_count, 1)), 3), 10)


def build_named_features(name: str, inputs: FeatureInputs, action_count: int) -> FeatureMap:
    """Build the built-in feature map `name`, such as "tiles:8"."""
    features = _build_features(name, inputs, action_count)
    parameters = inputs.variables.to_json(), inputs.state_indices.tolist(), action_count
    declare_fingerprint(features.encode, f"features {name}", parameters, _REVISION)
    return features


def _build_features(name: str, inputs: FeatureInputs, action_count: int) -> FeatureMap:
    kind, _, size = name.partition(":")
    variables = inputs.variables
    if kind in ("tabular", "hashed") and not variables.levels.all():
        raise InputError(
            f"{name} features need discrete inputs, but "
            f"{variables.names[variables.levels.argmin()]} is continuous: choose "
            "tiles:n, fourier:n or additive"
        )
    if kind == "tabular":
        return _build_tabular(inputs, action_count)
    if kind == "hashed":
        return _build_tiles(inputs, 1, max(int(size) // action_count, 1))
    if kind == "factored":
        return _build_factored(inputs, action_count)
    if kind in ("additive", "linear"):
        return _build_additive(inputs) if kind == "additive" else _build_linear(inputs)
    count = validate_count(
        int(size), f"n in {kind}:n", _MAX_TILINGS if kind == "tiles" else MAX_FEATURE_WIDTH
    )
    return (
        _build_tiles(inputs, count, _TILE_SLOTS)
        if kind == "tiles"
        else _build_fourier(inputs, count)
    )


def _read_input(state_indices: np.ndarray, state: np.ndarray, memory: np.ndarray, i: int) -> float:
    return state[state_indices[i]] if i < len(state_indices) else memory[i - len(state_indices)]


def _build_tabular(inputs: FeatureInputs, action_count: int) -> FeatureMap:
    levels, state_indices, count = (
        inputs.variables.levels,
        inputs.state_indices,
        inputs.variables.combination_count,
    )
    if count * action_count > MAX_WEIGHTS:
        raise InputError(
            f"tabular features need 10^{math.log10(count * action_count):.1f} weights, and the "
            f"limit is {MAX_WEIGHTS:,}: choose hashed:n or additive"
        )

    def encode(state: np.ndarray, memory: np.ndarray, out: np.ndarray) -> None:
        index = 0
        for i in range(len(levels)):
            index = index * levels[i] + int(_read_input(state_indices, state, memory, i))
        out[0] = index

    return FeatureMap(encode, int(count), active=1)


def _build_additive(inputs: FeatureInputs) -> FeatureMap:
    """One group of features for each variable: its value, or its bin."""
    levels, state_indices, (low, high) = (
        inputs.variables.levels,
        inputs.state_indices,
        inputs.variables.ranges,
    )
    sizes = np.where(levels > 0, levels, _BIN_COUNT)
    if sizes.sum() > MAX_WEIGHTS:
        raise InputError(
            f"additive features need {sizes.max():,} features for the variable "
            f"{inputs.variables.names[sizes.argmax()]}, and the limit is {MAX_WEIGHTS:,} in "
            "total: choose factored, or declare fewer values"
        )
    scale, first_features = (
        np.where(levels > 0, 1, _BIN_COUNT / np.maximum(high - low, 1e-300)),
        sizes.cumsum(),
    )
    first_features -= sizes

    def encode(state: np.ndarray, memory: np.ndarray, out: np.ndarray) -> None:
        for i in range(len(levels)):
            position = (_read_input(state_indices, state, memory, i) - low[i]) * scale[i]
            out[i] = first_features[i] + int(min(max(position, 0.0), sizes[i] - 1.0))

    return FeatureMap(encode, max(int(sizes.sum()), 1), active=max(len(levels), 1))


def _build_factored(inputs: FeatureInputs, action_count: int) -> FeatureMap:
    """One group of features for each variable, and hashed joint groups for their interactions.

    The joint groups cover the state, the memory, and both. One with continuous variables has
    several shifted tilings.
    """
    levels, state_indices = inputs.variables.levels, inputs.state_indices
    low, high = inputs.variables.ranges
    is_discrete, width = levels > 0, np.maximum(high - low, 1e-300)
    sizes = np.where(is_discrete, np.minimum(levels, _FACTOR_SLOTS), _BIN_COUNT)
    first_features, single_count = sizes.cumsum() - sizes, int(sizes.sum())
    bin_scale = np.where(is_discrete, 1, _BIN_COUNT / width)
    last_bin = np.where(is_discrete, levels, _BIN_COUNT) - 1.0

    variable_count, state_count = len(levels), len(state_indices)
    spans = dict.fromkeys([(0, state_count), (state_count, variable_count), (0, variable_count)])
    groups = []
    for start, stop in spans:
        continuous_count = int((~is_discrete[start:stop]).sum())
        tiling_count = _JOINT_TILINGS if continuous_count else 1
        if stop - start > 1:
            tile_count = _count_tiles(continuous_count)
            groups += [(start, stop, tile_count, t / tiling_count) for t in range(tiling_count)]
    table = np.array(groups, float).reshape(-1, 4).T.copy()
    (starts, stops), (tile_counts, shifts) = table[:2].astype(np.int64), table[2:]
    slot_count = max(min(_DEFAULT_WEIGHT_COUNT // (action_count * max(len(groups), 1)), 1 << 16), 1)
    multipliers = np.random.RandomState(0).randint(2**28, 2**29, variable_count, np.int64) * 2 + 1

    def encode(state: np.ndarray, memory: np.ndarray, out: np.ndarray) -> None:
        for i in range(variable_count):
            position = (_read_input(state_indices, state, memory, i) - low[i]) * bin_scale[i]
            index = int(min(max(position, 0.0), last_bin[i])) & (_FACTOR_SLOTS - 1)
            out[i] = first_features[i] + index
        for group in range(len(starts)):
            key = 0
            for i in range(starts[group], stops[group]):
                position = _read_input(state_indices, state, memory, i) - low[i]
                if not levels[i]:
                    position = position / width[i] * tile_counts[group] + _TILE_OFFSET
                    position = min(
                        max(position + (2 * i + 1) * shifts[group], 0.0), 2 * _TILE_OFFSET
                    )
                key = (key + int(position) * multipliers[i]) & _LOW_BITS
            key = (key ^ key >> 16) * 0x45D9F3B & _LOW_BITS
            slot = key * slot_count >> 32
            out[variable_count + group] = single_count + group * slot_count + slot

    feature_count = max(single_count + len(groups) * slot_count, 1)
    return FeatureMap(encode, feature_count, active=max(variable_count + len(groups), 1))


def _build_linear(inputs: FeatureInputs) -> FeatureMap:
    """A constant and each variable, centered on its range, normalized to unit length."""
    state_indices, (low, high) = inputs.state_indices, inputs.variables.ranges
    center, scale = (low + high) / 2, _LINEAR_SCALE * 2 / np.where(high > low, high - low, 1)

    def encode(state: np.ndarray, memory: np.ndarray, out: np.ndarray) -> None:
        squared_norm = 1.0
        for i in range(len(center)):
            out[i] = (_read_input(state_indices, state, memory, i) - center[i]) * scale[i]
            squared_norm += out[i] * out[i]
        inverse_norm = out[len(center)] = 1 / math.sqrt(squared_norm)
        for i in range(len(center)):
            out[i] *= inverse_norm

    return FeatureMap(encode, len(center) + 1)


def _build_tiles(inputs: FeatureInputs, tiling_count: int, slot_count: int) -> FeatureMap:
    """Tile coding: shifted grids over the continuous variables, hashed with the discrete ones."""
    levels, state_indices, (low, high) = (
        inputs.variables.levels,
        inputs.state_indices,
        inputs.variables.ranges,
    )
    tile_count = _count_tiles((levels == 0).sum())
    scale = tile_count * tiling_count / np.where(levels > 0, 1, high - low)
    multipliers = np.random.RandomState(0).randint(2**28, 2**29, len(levels), np.int64) * 2 + 1
    discrete_indices, continuous_indices = np.flatnonzero(levels), np.flatnonzero(levels == 0)
    # A tiling's shift decides whether a value lies in the unshifted grid's tile or in the next.
    # Odd multiples, as in Miller and Glanz (1996), keep the tilings off the diagonal.
    shifts = (
        np.outer(2 * np.arange(len(continuous_indices)) + 1, np.arange(tiling_count)) % tiling_count
    )
    is_in_next_tile = shifts[:, None, :] + np.arange(tiling_count)[:, None] >= tiling_count
    # A byte for each tiling, with a bit per continuous variable, marks those in the next tile.
    # Eight tilings share a word, and a table gives each byte's part of the hash.
    word_count, group_count = -(-tiling_count // 8), -(-len(continuous_indices) // 8)
    flags = np.zeros(
        (len(continuous_indices), tiling_count, word_count * 8), np.uint8
    )  # [variable, offset, tiling]
    flags[..., :tiling_count] = (
        is_in_next_tile << np.arange(len(continuous_indices))[:, None, None] % 8
    )
    packed = flags.view("<i8").ravel()
    grouped = np.pad(multipliers[continuous_indices], (0, -len(continuous_indices) % 8)).reshape(
        group_count, 8
    )
    byte_hashes = (grouped @ (np.arange(256) >> np.arange(8)[:, None] & 1)).ravel()  # [group, byte]

    def encode(state: np.ndarray, memory: np.ndarray, out: np.ndarray) -> None:
        discrete_hash = 0
        for j in range(len(discrete_indices)):
            i = discrete_indices[j]
            discrete_hash = (
                discrete_hash + int(_read_input(state_indices, state, memory, i)) * multipliers[i]
            ) & _LOW_BITS
        for word in range(word_count):
            for group in range(group_count):
                unshifted = next_tile_bits = 0
                for j in range(group * 8, min(group * 8 + 8, len(continuous_indices))):
                    i = continuous_indices[j]
                    position = (_read_input(state_indices, state, memory, i) - low[i]) * scale[
                        i
                    ] + _TILE_OFFSET
                    tile, offset = divmod(
                        int(min(max(position, 0.0), 2 * _TILE_OFFSET)) & _LOW_BITS, tiling_count
                    )
                    unshifted += tile * multipliers[i]
                    next_tile_bits |= packed[(j * tiling_count + offset) * word_count + word]
                for t in range(word * 8, min(word * 8 + 8, tiling_count)):
                    byte_hash = byte_hashes[group * 256 + (next_tile_bits >> t % 8 * 8 & 255)]
                    out[t] += (unshifted & _LOW_BITS) + byte_hash
        for t in range(tiling_count):
            key = (out[t] + discrete_hash) & _LOW_BITS
            key = (key ^ key >> 16) * 0x45D9F3B & _LOW_BITS
            out[t] = t * slot_count + (key * slot_count >> 32)

    return FeatureMap(encode, tiling_count * slot_count, active=tiling_count)


def _build_fourier(inputs: FeatureInputs, count: int) -> FeatureMap:
    """Random Fourier features (Rahimi and Recht, 2007): a constant, and a Gaussian kernel's.

    Different values of a discrete variable get independent phases.
    """
    levels, state_indices, (low, high) = (
        inputs.variables.levels,
        inputs.state_indices,
        inputs.variables.ranges,
    )
    rng = np.random.RandomState(0)  # NumPy keeps this stream the same in every version
    shape, is_continuous = (len(levels), count), levels == 0
    bandwidth = 2 / math.sqrt(max(is_continuous.sum(), 1)) / np.where(is_continuous, high - low, 1)
    frequencies = np.where(
        is_continuous[:, None], rng.normal(size=shape) * bandwidth[:, None], rng.rand(*shape)
    )
    phase, amplitude = rng.rand(count), 1 / math.sqrt(count)
    frequencies[:, 0] = phase[0] = 0
    frequencies = frequencies.ravel()

    def encode(state: np.ndarray, memory: np.ndarray, out: np.ndarray) -> None:
        for j in range(count):
            out[j] = phase[j]
        for i in range(len(levels)):
            value = _read_input(state_indices, state, memory, i) - low[i]
            for j in range(count):
                out[j] += value * frequencies[i * count + j]
        for j in range(count):
            out[j] = amplitude * _compute_cosine(out[j])

    return FeatureMap(encode, count)


def _compute_cosine(turns: float) -> float:
    """cos(2π turns) to 10⁻⁷ and never above 1, by a series that vectorizes."""
    x = 2 * math.pi * (0.25 - abs(turns - np.floor(turns + 0.5)))
    y = x * x
    tail = 1 / 5040 - y * (1 / 362880 - y * (1 / 39916800))
    return x * (1 - y * (1 / 6 - y * (1 / 120 - y * tail)))
