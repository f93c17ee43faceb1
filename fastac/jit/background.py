"""Fill the disk cache from a second process, since numba compiles one function at a time."""

import os
import subprocess
import sys
from collections.abc import Callable

import numba

from fastac.jit.specialization import CacheMissError, forbid_compilation


def compile_concurrently(
    background: Callable[[], object], foreground: Callable[[], object]
) -> None:
    """Compile two sets of kernels at once, if those of `background` are missing from the cache.

    Nothing depends on the second process succeeding: a kernel that it did not write to the cache
    is compiled on first use. Nothing is compiled if no cache directory is writable.

    Args:
        background: A module-level function that calls kernels, and has no other effect.
        foreground: Called in this process while the second one runs, and only then.
    """
    try:
        with forbid_compilation():
            background()
    except CacheMissError as miss:
        is_cacheable = miss.is_cacheable
    else:
        return
    if not is_cacheable or (process := _start_process(background)) is None:
        return
    try:
        foreground()
        process.wait()
    finally:
        process.kill()  # cache files are renamed into place, so none is left incomplete
        process.wait()


def _start_process(function: Callable[[], object]) -> subprocess.Popen[bytes] | None:
    """Call `function` in a new interpreter that has this one's import path and cache directory."""
    code = (
        f"import gc, os, sys; gc.disable(); sys.path[:] = {list(map(str, sys.path))!a}\n"
        f"from {function.__module__} import {function.__name__} as function\n"
        "function(); os._exit(0)"  # finalizing the interpreter would only delay the caller
    )
    variables = {"NUMBA_CACHE_DIR": str(numba.config.CACHE_DIR), "OPENBLAS_NUM_THREADS": "1"}
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-c", code],
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    except OSError:  # a limit on processes or memory, or an embedded interpreter
        return None
