"""Each use of numba's private API still has its effect, and only two modules import that API.

The checksummed cache is tested in test_caching.py, and calls by address in test_struct_type.py.
"""

import ast
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import event

import fastac
from fastac.jit import numba_internals, specialization
from fastac.jit.decorators import inlined, inner
from fastac.jit.intrinsics import view_readonly
from fastac.jit.specialization import compile_specialization, get_type_key
from fastac.jit.user_functions import compile_entry_point

# numba's manual documents these.
PUBLIC_NUMBA_NAMES = ("numba.extending", "numba.types", "numba.core.cgutils", "numba.core.event")
PRIVATE_API_FILES = ("numba_internals.py", "frontend_patches.py")


def compile_uncached(function, *arguments):
    return compile_specialization(function, tuple(map(get_type_key, arguments)), cache=False)


def test_only_numba_internals_imports_private_modules():
    for path in Path(fastac.__file__).parent.rglob("*.py"):
        names = [
            f"{node.module}.{alias.name}"
            for node in ast.walk(ast.parse(path.read_bytes()))
            if isinstance(node, ast.ImportFrom) and node.module.startswith("numba.")
            for alias in node.names
        ]
        allowed = (*PUBLIC_NUMBA_NAMES, "numba.core.errors")
        private_names = [name for name in names if not name.startswith(allowed)]
        assert bool(private_names) == (path.name in PRIVATE_API_FILES), path


def test_helper_is_compiled_once_for_all_callers_and_emits_no_code():
    @inner
    def double(x):
        return 2 * x

    @inlined
    def quadruple(x):
        return double(double(x))

    def compute(x):
        return quadruple(x) + double(x)

    with event.install_recorder("numba:compile") as recorder:
        assert compile_uncached(compute, 1.0).entry_point(1.5) == 9
    dispatchers = [entry.data["dispatcher"] for _, entry in recorder.buffer if entry.is_start]
    (dispatcher,) = [candidate for candidate in dispatchers if candidate.py_func is double]
    (result,) = dispatcher.overloads.values()
    assert result.fndesc.llvm_func_name in result.library.get_llvm_str()
    assert result.library.get_pointer_to_function(result.fndesc.llvm_func_name) == 0


def test_skipped_passes_exist():
    def identity(x):
        return x

    (timings,) = compile_uncached(identity, 1).metadata["pipeline_times"].values()
    assert {name.partition("_")[2] for name in timings} > numba_internals._SKIPPED_PASSES


def test_array_view_has_the_requested_items():
    def sum_slice(values):
        numba_internals.disable_avx512()
        view = view_readonly(values, 1, 3)
        return view[0] + view[-1] + 100 * len(view)

    values = np.arange(5.0)
    assert compile_uncached(sum_slice, values).entry_point(values) == 304


def test_address_of_a_function_without_an_integer_result_is_an_error():
    def halve(x):
        return x / 2

    with pytest.raises(TypeError, match="float64"):
        numba_internals.get_function_address(compile_uncached(halve, 1))


@pytest.mark.parametrize("extra_bytes", [0, 1])
def test_compilation_notice_promises_a_cache_only_if_there_is_one(
    extra_bytes, tmp_path, monkeypatch
):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    notices = []
    monkeypatch.setattr(specialization, "_log_compilation_once", notices.append)
    table = np.zeros(numba_internals.MAX_CACHED_ARRAY_BYTES + extra_bytes, np.int8)

    def read_table(a, b, c, d, e, f):
        return table[a] + b

    compile_entry_point(read_table, *range(6))
    assert bool(notices) == any(tmp_path.rglob("*.nbc")) == (extra_bytes == 0)
