"""A progress bar on a terminal, and an occasional plain line in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

# Takes the completed fraction of the work, and the number of finished runs.
ProgressCallback = Callable[[float, int], None]
_MIN_LOG_INTERVAL_SECONDS = 30
_BAR_FORMAT = "{percentage:3.0f}% |{bar}| {desc}, {elapsed} elapsed, {remaining} remaining"


@contextmanager
def show_progress(run_count: int) -> Iterator[ProgressCallback]:
    """Yield a callback that reports the progress of `run_count` runs on stderr."""
    if sys.stderr.isatty():
        from tqdm.contrib.logging import logging_redirect_tqdm

        with (
            tqdm(
                total=1,
                desc=f"0/{run_count} runs",
                bar_format=_BAR_FORMAT,
                leave=False,
                smoothing=0,
            ) as bar,
            logging_redirect_tqdm([logging.getLogger("fastac")]),
        ):

            def update_bar(fraction: float, finished_count: int) -> None:
                bar.n = min(fraction, 1)
                bar.set_description_str(f"{finished_count}/{run_count} runs")

            yield update_bar
        return
    start_time = last_print_time = time.monotonic()

    def print_line(fraction: float, finished_count: int) -> None:
        nonlocal last_print_time
        # The interval grows with the elapsed time, which keeps the logs of long jobs short.
        if (now := time.monotonic()) - last_print_time >= max(
            _MIN_LOG_INTERVAL_SECONDS, (now - start_time) / 20
        ):
            last_print_time = now
            remaining = (
                tqdm.format_interval((now - start_time) * (1 - fraction) / fraction)
                if fraction
                else "?"
            )
            elapsed = tqdm.format_interval(now - start_time)
            line = (
                f"{fraction:.0%}, {finished_count}/{run_count} runs, {elapsed} elapsed, "
                f"{remaining} remaining"
            )
            print(line, file=sys.stderr, flush=True)

    yield print_line
