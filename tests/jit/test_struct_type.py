from typing import Any, NamedTuple

import numpy as np
import pytest

from fastac.jit.decorators import CompileTimeInt, StructKernel, compile_methods
from fastac.jit.intrinsics import call_entry_point


@compile_methods
class Scaler(NamedTuple):
    factor: float
    offset: CompileTimeInt

    def scale_value(self, value):
        return self.factor * value + self.offset


class Arguments(NamedTuple):
    is_enabled: bool
    values: np.ndarray
    scaler: Scaler
    start: int
    counter: Any


@StructKernel
def scale_in_place(arguments, stop):
    is_enabled, values, scaler, start, _ = arguments
    if stop > len(values):
        raise IndexError("stop exceeds the array")
    for i in range(len(values) + start, stop if is_enabled else 0):
        values[i] = scaler.scale_value(values[i])
        arguments.counter.total += 1
    return arguments.counter.total


@StructKernel
def call_by_address(address, arguments, stop):
    return call_entry_point(address, (arguments, stop))


def create_arguments(is_enabled):
    counter = np.zeros(1, [("total", np.int64)])[0]
    return Arguments(is_enabled, np.arange(6.0)[1:], Scaler(0.5, CompileTimeInt(7)), -3, counter)


@pytest.mark.parametrize("is_enabled, expected", [(True, [1, 2, 8.5, 9, 5]), (False, range(1, 6))])
def test_kernel_reads_every_field_type_and_writes_through_pointers(is_enabled, expected):
    arguments = create_arguments(is_enabled)
    assert scale_in_place(arguments, 4) == arguments.counter["total"] == 2 * is_enabled
    assert arguments.values.tolist() == list(expected)


def test_call_by_address_returns_results_and_propagates_exceptions():
    arguments = create_arguments(True)
    address = scale_in_place.get_address(arguments, 0)
    assert call_by_address(address, arguments, 5) == 3
    with pytest.raises(IndexError, match="stop exceeds"):
        call_by_address(address, arguments, 6)


def test_non_contiguous_array_is_rejected():
    with pytest.raises(TypeError, match="contiguous"):
        scale_in_place(create_arguments(True)._replace(values=np.zeros(8)[::2]), 0)


def test_each_argument_layout_has_its_own_machine_code():
    arguments = create_arguments(True)
    scale_in_place(arguments, 0)
    for changes, expected in [
        ({"scaler": Scaler(0.5, CompileTimeInt(8))}, [1, 2, 9.5, 4, 5]),
        ({"scaler": Scaler(2, CompileTimeInt(7))}, [1, 2, 13, 4, 5]),
        ({"values": np.arange(1, 6, dtype=np.float32)}, [1, 2, 8.5, 4, 5]),
    ]:
        changed = create_arguments(True)._replace(**changes)
        scale_in_place(changed, 3)
        assert changed.values.tolist() == expected
    for values in (np.zeros(8)[::2], np.zeros((2, 2))):
        with pytest.raises(TypeError, match="contiguous"):
            scale_in_place(arguments._replace(values=values), 0)
