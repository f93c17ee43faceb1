"""A second process fills the cache, and its failure or an interrupt leaves nothing behind."""

import importlib
import os
import subprocess
import sys

import pytest
from numba.core import event

from fastac.jit.background import compile_concurrently

MODULE = """
import os, time
from fastac.jit.decorators import kernel

@kernel
def add_constant(x):
    return x + 41

def call_kernel():
    if os.getpid() != {parent_id}:
        {child_statement}
    return add_constant(1)
"""


@pytest.fixture
def import_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(tmp_path)

    def import_with_statement(child_statement="pass"):
        source = MODULE.format(parent_id=os.getpid(), child_statement=child_statement)
        (tmp_path / "background_kernel.py").write_text(source)
        return importlib.import_module("background_kernel").call_kernel

    yield import_with_statement
    del sys.modules["background_kernel"]


def count_compilations(call_kernel):
    with event.install_recorder("numba:compile") as recorder:
        assert call_kernel() == 42
    return sum(entry.is_start for _, entry in recorder.buffer)


def test_second_process_fills_the_cache_once(import_kernel):
    call_kernel, calls = import_kernel(), []
    for _ in range(2):
        compile_concurrently(call_kernel, lambda: calls.append("foreground"))
    assert calls == ["foreground"]
    assert count_compilations(call_kernel) == 0


def test_kernel_is_compiled_on_use_if_the_second_process_fails(import_kernel):
    call_kernel = import_kernel("os._exit(1)")
    compile_concurrently(call_kernel, lambda: None)
    assert count_compilations(call_kernel) == 1


def test_no_process_starts_without_a_writable_cache(import_kernel, monkeypatch):
    monkeypatch.setattr("fastac.jit.specialization.enable_disk_cache", lambda _: False)
    monkeypatch.setattr(subprocess, "Popen", pytest.fail)
    call_kernel = import_kernel()
    compile_concurrently(call_kernel, pytest.fail)
    assert count_compilations(call_kernel) == 1


def test_interrupt_ends_the_second_process(import_kernel, monkeypatch):
    processes, start_process = [], subprocess.Popen

    def record_process(*arguments, **keywords):
        processes.append(start_process(*arguments, **keywords))
        return processes[-1]

    def raise_interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(subprocess, "Popen", record_process)
    with pytest.raises(KeyboardInterrupt):
        compile_concurrently(import_kernel("time.sleep(60)"), raise_interrupt)
    assert [process.returncode < 0 for process in processes] == [True]
