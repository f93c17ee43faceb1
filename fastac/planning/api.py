"""`fastac.solve_pomdp`."""

import math
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fastac.errors import InputError, format_option
from fastac.models.finite import Model
from fastac.planning.anytime import AnytimeRun, compile_kernels
from fastac.planning.solution import Solution
from fastac.problems.loading import load_finite_model
from fastac.settings.solver import SolverOptions
from fastac.utils.blas import limit_blas_threads
from fastac.utils.bounds import format_interval
from fastac.utils.files import check_not_input, output_path, write_atomically
from fastac.utils.interruption import InterruptHandler

_TERMINAL_INTERVAL = 0.1  # seconds between updates of the progress line
_LOG_INTERVAL = 5.0  # at least; a long run's lines get further apart


@limit_blas_threads()
def solve_pomdp(
    model: str | os.PathLike[str] | Model,
    timeout: float | None = 10.0,
    precision: float | None = None,
    max_backups: int | None = None,
    jobs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    discount: float | None = None,
    first_observation: bool | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Solution:
    """Bound the optimal return of a finite model, and find a policy that attains the lower bound.

    The solver stops at the first limit that it reaches. On Ctrl-C it returns its current result,
    with `stop_reason` set to "interrupt".

    Args:
        model: A built-in name, a path or a `Model`.
        timeout: Seconds, including initialization and excluding compilation. With None, the result
            is deterministic and independent of `jobs`.
        precision: The interval's width to reach, in reward units. The default is 1e-4 of
            `mdp_return` less `uniform_return`.
        max_backups: The limit on point-based backups.
        jobs: The number of threads. The default is one for each available core.
        out: A `.npz` path to write the policy to, for `load_policy`.
        discount: Replaces the model's discount.
        first_observation: Whether the start state is observed before the first action.
        overwrite: Whether `out` may replace an existing file.
        progress: Whether to report the bounds on stderr.

    Returns:
        The bounds, their history and the policy.

    Raises:
        InputError: The model is not finite, a limit is invalid, or `out` cannot be written.
    """
    options = SolverOptions(math.inf if timeout is None else timeout, precision, max_backups, jobs)
    path = None if out is None else _check_output(out, model, overwrite)
    model = load_finite_model(model, discount, first_observation)
    compile_kernels()
    with InterruptHandler((signal.SIGINT,), "") as handler, _report_progress(progress) as report:
        solution = AnytimeRun(
            model,
            timeout=options.timeout,
            precision=options.precision,
            max_backups=math.inf if options.max_backups is None else options.max_backups,
            jobs=options.jobs or os.process_cpu_count() or 1,
            is_interrupted=lambda: handler.signal_number != 0,
            report=report,
        ).solve()
    if path is not None:
        try:
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                solution.policy.write(file)
        except OSError as error:
            raise InputError(f"cannot write {out}: {error.strerror or error}") from None
    return solution


def _check_output(out: str | os.PathLike[str], model: Any, overwrite: bool) -> Path:
    if Path(out).suffix.lower() != ".npz":
        raise InputError(f"cannot write {out}: a policy's file name must end in .npz")
    check_not_input(out, [model])
    path = output_path(out)
    if path.exists() and not overwrite:
        remedy = f"choose another name or {format_option('overwrite', True)}"
        raise InputError(f"{out} already exists: {remedy}")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {out}: the directory {path.parent} is read-only")
    return path


@contextmanager
def _report_progress(is_enabled: bool) -> Iterator[Callable[[float, int, float, float], None]]:
    """Yield a function that shows the bounds: in place on a terminal, and as lines in a log."""
    is_terminal = sys.stderr.isatty()
    next_seconds = 0.0 if is_terminal else _LOG_INTERVAL
    with tqdm(bar_format="{desc}", leave=False, disable=not (is_enabled and is_terminal)) as line:

        def report(seconds: float, backups: int, lower: float, upper: float) -> None:
            nonlocal next_seconds
            if not is_enabled or seconds < next_seconds:
                return
            text = (
                f"{seconds:.1f} s, {backups:,} backups: optimal return in "
                f"{format_interval(lower, upper)}, width {upper - lower:.3g}"
            )
            if is_terminal:
                line.set_description_str(text)
                next_seconds = seconds + _TERMINAL_INTERVAL
            else:
                print(text, file=sys.stderr, flush=True)
                next_seconds = seconds + max(_LOG_INTERVAL, seconds / 10)

        yield report
