"""Alias tables (Walker, 1977; Vose, 1991): a draw from any row costs one load and a select.

Rows are padded to a power of two, so that the low bits of a random word select the slot.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import int32, uint32

from fastac.jit.decorators import StructKernel, compile_methods, inlined, inner
from fastac.jit.intrinsics import disable_unrolling, prefetch
from fastac.jit.numba_internals import disable_avx512
from fastac.kernels.rng.sfc64 import RandomBuffer, reserve_random_words

_LOW_32_BITS = 0xFFFFFFFF
_MAX_COMPACT_ROW_SIZE = 1 << 12  # one word then selects a slot and leaves 20 bits for its threshold
_PREFETCH_DISTANCE = 48  # draws
_L2_CACHE_SLOTS = 1 << 15  # padding costs no time while the table fits the second-level cache


class AliasTable(NamedTuple):
    """One distribution a row. A slot holds a signed 32-bit threshold, an outcome and its alias."""

    slots: np.ndarray  # int64: threshold << 32 | alias << 16 | outcome
    # Whether outcomes exceed 16 bits. A slot is then two items in one cache line:
    # threshold << 32 | outcome, and the alias.
    is_wide: bool
    spans: np.ndarray  # int64 [row]: first slot << 32 | slot count - 1; empty if `width` is set
    width: int  # the slots of every row if padding them equally wastes little, or else 0
    is_compact: bool  # whether a draw needs only one word: rows are short and slots are not wide


EMPTY_ALIAS_TABLE = AliasTable(np.empty(0, np.int64), False, np.empty(0, np.int64), 0, True)


class AliasWorkspace(NamedTuple):
    """Scratch arrays for building one row."""

    mass: np.ndarray
    stack: np.ndarray


def create_alias_workspace(max_row_size: int) -> AliasWorkspace:
    """Allocate for rows of up to `max_row_size` outcomes, before padding."""
    return AliasWorkspace(np.empty(2 * max_row_size), np.empty(2 * max_row_size, np.int32))


def _round_up_to_power_of_two(sizes: np.ndarray) -> np.ndarray:
    return np.int64(1) << np.frexp(sizes - 1)[1]


def compute_table_shape(row_sizes: np.ndarray) -> tuple[int, int]:
    """Return the `width` and the slot count of a table with rows of these sizes."""
    padded_sizes = _round_up_to_power_of_two(row_sizes)
    width, ragged_count = int(padded_sizes.max()), int(padded_sizes.sum())
    rectangular_count = width * len(row_sizes)
    if rectangular_count <= max(1.5 * ragged_count, min(4 * ragged_count, _L2_CACHE_SLOTS)):
        return width, rectangular_count
    return 0, ragged_count


def allocate_alias_table(row_sizes: np.ndarray, outcome_count: int) -> AliasTable:
    """Return an unfilled table with rows of these sizes, for outcomes below `outcome_count`."""
    width, slot_count = compute_table_shape(row_sizes)
    padded_sizes = _round_up_to_power_of_two(row_sizes[:0] if width else row_sizes)
    spans = (np.cumsum(padded_sizes) - padded_sizes) << 32 | padded_sizes - 1
    return _allocate_slots(slot_count, spans, width, int(row_sizes.max()), outcome_count)


def allocate_rectangular_table(row_count: int, row_size: int) -> AliasTable:
    """Like `allocate_alias_table` but faster, for rows that each have all `row_size` outcomes."""
    width = 1 << int(row_size - 1).bit_length()
    return _allocate_slots(
        row_count * width, EMPTY_ALIAS_TABLE.spans, width, int(row_size), row_size
    )


def _allocate_slots(
    slot_count: int, spans: np.ndarray, width: int, max_row_size: int, outcome_count: int
) -> AliasTable:
    is_wide = bool(outcome_count > 1 << 16)
    is_compact = max_row_size <= _MAX_COMPACT_ROW_SIZE and not is_wide
    return AliasTable(np.zeros(slot_count << is_wide, np.int64), is_wide, spans, width, is_compact)


def build_alias_table(indptr: np.ndarray, outcomes: np.ndarray, weights: np.ndarray) -> AliasTable:
    """Return the table of a CSR matrix whose rows are all non-empty."""
    row_sizes = np.diff(indptr)
    table = allocate_alias_table(row_sizes, int(outcomes.max()) + 1)
    _fill_rows_kernel(
        table,
        indptr.astype(np.int64),
        outcomes.astype(np.int32),
        np.ascontiguousarray(weights, float),
        create_alias_workspace(row_sizes.max()),
    )
    return table


@inlined
def _locate_row(table: AliasTable, row: int) -> tuple[int, int]:
    """Return a row's first slot, and the bit mask that selects one of its slots."""
    if table.width:
        return row * table.width, table.width - 1
    span = table.spans[row]
    return span >> 32, span & _LOW_32_BITS


@inlined
def _select_slot(table: AliasTable, row: int, word: int) -> Any:
    first_slot, slot_mask = _locate_row(table, row)
    return uint32(first_slot + (word & slot_mask))


@inlined
def draw_outcome(table: AliasTable, row: int, slot_word: int, threshold_word: int) -> int:
    """Draw from a row of a table that is not wide. If it is compact, the words may be equal."""
    slot = table.slots[_select_slot(table, row, slot_word)]
    # Select by a bit mask, since a branch would be mispredicted.
    outcome_mask, alias = -1 * (int32(slot >> 32) > int32(threshold_word)), slot >> 16
    return (alias ^ ((slot ^ alias) & outcome_mask)) & 0xFFFF


@compile_methods
class _RowsInOutput(NamedTuple):
    """Each item of the output array holds its row before the draw."""

    placeholder: int  # numba cannot call a method of an empty tuple

    def get_row(self, out: np.ndarray, i: int) -> int:
        return out[i]


@compile_methods
class _SingleRow(NamedTuple):
    row: int

    def get_row(self, out: np.ndarray, i: int) -> int:
        return self.row


@compile_methods
class _IndexedRows(NamedTuple):
    row_by_key: np.ndarray  # not of the output's dtype, or else LLVM assumes that they overlap
    keys: np.ndarray

    def get_row(self, out: np.ndarray, i: int) -> int:
        return self.row_by_key[self.keys[i]]


@inner
def _draw_batch(
    table: AliasTable,
    rows: _RowsInOutput | _SingleRow | _IndexedRows,
    out: np.ndarray,
    count: int,
    rng: RandomBuffer,
) -> None:
    disable_avx512()
    words, start = rng.words, reserve_random_words(rng, count if table.is_compact else 2 * count)
    if table.is_compact:
        for i in range(count):
            word = words[start + i]
            out[i] = draw_outcome(table, rows.get_row(out, i), word, word)
    elif table.is_wide:
        for i in range(count):
            out[i] = _select_slot(table, rows.get_row(out, i), words[start + i])
        _read_wide_slots(table.slots, out, count, words, start + count)
    else:
        for i in range(count):
            slot_word, threshold_word = words[start + i], words[start + count + i]
            out[i] = draw_outcome(table, rows.get_row(out, i), slot_word, threshold_word)


@inner
def _read_wide_slots(
    slots: np.ndarray, out: np.ndarray, count: int, words: np.ndarray, start: int
) -> None:
    """Replace each slot's index with its outcome or alias. Wide tables rarely fit the cache."""
    for i in range(count):
        prefetch(slots, 2 * out[min(i + _PREFETCH_DISTANCE, count - 1)])
        index = 2 * out[i]
        out[i] = slots[index + (slots[index] >> 32 <= words[start + i])] & _LOW_32_BITS


@inlined
def draw_in_place(table: AliasTable, rows: np.ndarray, count: int, rng: RandomBuffer) -> None:
    """Replace each of the first `count` items of `rows` with a draw from that row."""
    _draw_batch(table, _RowsInOutput(0), rows, count, rng)


@inlined
def draw_from_single_row(table: AliasTable, out: np.ndarray, count: int, rng: RandomBuffer) -> None:
    """Fill `out[:count]` with draws from row 0."""
    _draw_batch(table, _SingleRow(0), out, count, rng)


@inlined
def draw_from_indexed_rows(
    table: AliasTable,
    row_by_key: np.ndarray,
    keys: np.ndarray,
    out: np.ndarray,
    count: int,
    rng: RandomBuffer,
) -> None:
    """Draw `out[i]` from row `row_by_key[keys[i]]`, for i < count."""
    _draw_batch(table, _IndexedRows(row_by_key, keys), out, count, rng)


@inlined
def _write_slot(
    table: AliasTable, index: int, probability: float, outcome: int, alias: int
) -> None:
    threshold = min(int(probability * 2.0**32 + 0.5), _LOW_32_BITS) - (1 << 31) << 32
    if table.is_wide:
        table.slots[2 * index], table.slots[2 * index + 1] = threshold | outcome, alias
    else:
        table.slots[index] = threshold | alias << 16 | outcome


@inner
def fill_row(
    table: AliasTable,
    row: int,
    weights: np.ndarray,
    weight_start: int,
    count: int,
    outcomes: np.ndarray,
    outcome_start: int,
    workspace: AliasWorkspace,
) -> None:
    """Make P(outcomes[outcome_start + i]) proportional to weights[weight_start + i], i < count."""
    disable_unrolling()
    first_slot, slot_mask = _locate_row(table, row)
    mass, stack = workspace
    slot_count, total_weight = slot_mask + 1, 0.0
    for i in range(count):
        total_weight += weights[weight_start + i]
    scale = slot_count / total_weight
    # Slots with mass below 1 are in stack[:small_end], and the others in stack[large_start:].
    small_end, large_start = 0, slot_count
    for i in range(slot_count):
        mass[i] = weights[weight_start + i] * scale if i < count else 0.0
        stack[small_end] = stack[large_start - 1] = i
        small_end += mass[i] < 1
        large_start -= not mass[i] < 1
    while small_end > 0 and large_start < slot_count:
        large = stack[large_start]
        large_mass, alias = mass[large], outcomes[outcome_start + large]
        while small_end > 0 and not large_mass < 1:
            small_end -= 1
            small = stack[small_end]
            outcome = outcomes[outcome_start + min(small, count - 1)]
            _write_slot(table, first_slot + small, mass[small], outcome, alias)
            large_mass -= 1 - mass[small]
        if large_mass < 1:
            mass[large], stack[small_end] = large_mass, large
            large_start, small_end = large_start + 1, small_end + 1
    for j in range(small_end + slot_count - large_start):  # their mass is 1, up to rounding
        i = stack[j if j < small_end else j - small_end + large_start]
        outcome = outcomes[outcome_start + min(i, count - 1)]
        _write_slot(table, first_slot + i, 1.0, outcome, outcome)


@inner
def fill_rows(
    table: AliasTable,
    indptr: np.ndarray,
    outcomes: np.ndarray,
    weights: np.ndarray,
    workspace: AliasWorkspace,
) -> None:
    """Fill the table from the rows of a CSR matrix."""
    for row in range(len(indptr) - 1):
        start = indptr[row]
        fill_row(table, row, weights, start, indptr[row + 1] - start, outcomes, start, workspace)


_fill_rows_kernel = StructKernel(fill_rows)
