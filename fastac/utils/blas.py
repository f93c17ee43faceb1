"""Restrict BLAS to one thread while fastac computes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run a block or a decorated function with one BLAS thread, then restore the previous limit.

    BLAS's rounding depends on its thread count, and its threads compete with parallel runs.
    Some BLAS builds keep a limit for each calling thread, so worker threads enter this too.
    """
    with _get_controller().limit(limits=1, user_api="blas"):
        yield


@cache
def _get_controller() -> ThreadpoolController:
    # A controller sees only loaded libraries, and SciPy has a BLAS of its own.
    import scipy.linalg  # noqa: F401

    return ThreadpoolController()
