"""The patches keep a function's behavior, save work, and do not outlast a compilation."""

import gc

import numba
import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys
from numba.core.types.functions import BaseFunction

from fastac.jit.frontend_patches import patch_frontend
from fastac.jit.specialization import compile_specialization, get_type_key


def compile_uncached(function, *arguments):
    return compile_specialization(function, tuple(map(get_type_key, arguments)), cache=False)


def sum_cubes(count):
    total = 0
    for i in range(count):
        total = total + i * i * i + i * 0
    return total


def test_operator_is_resolved_fewer_times(monkeypatch):
    calls, get_call_type = [], BaseFunction.get_call_type

    def record_call(function, *arguments):
        calls.append(function)
        return get_call_type(function, *arguments)

    monkeypatch.setattr(BaseFunction, "get_call_type", record_call)
    assert numba.njit(sum_cubes)(4) == 36
    unpatched_count = len(calls)
    calls.clear()
    assert compile_uncached(sum_cubes, 4).entry_point(4) == 36
    assert 0 < len(calls) < unpatched_count / 2


def test_temporary_arrays_are_freed():
    def sum_temporaries(count):
        total = 0.0
        for i in range(count):
            pair = np.empty(2), i
            pair[0][0] = i
            total += pair[0][0]
        return total

    entry_point = compile_uncached(sum_temporaries, 5).entry_point
    _nrt_python.memsys_enable_stats()
    try:
        before = rtsys.get_allocation_stats()
        assert entry_point(5) == 10
        after = rtsys.get_allocation_stats()
    finally:
        _nrt_python.memsys_disable_stats()
    assert after.alloc - before.alloc == after.free - before.free == 5


def test_generator_keeps_its_state():
    @numba.njit
    def generate_sums(count):
        total = 0
        for i in range(count):
            total += i
            yield total

    with patch_frontend():
        assert list(generate_sums(4)) == [0, 1, 3, 6]


def test_failed_compilation_restores_numba_and_the_garbage_collector():
    def add_string(x):
        return x + "text"

    original, freeze_count = BaseFunction.get_call_type, gc.get_freeze_count()
    with pytest.raises(numba.TypingError):
        compile_uncached(add_string, 1)
    assert BaseFunction.get_call_type is original
    assert gc.isenabled() and gc.get_freeze_count() == freeze_count
