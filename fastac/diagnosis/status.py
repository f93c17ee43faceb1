"""The line that shows a diagnosis's current step."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from fastac.diagnosis.clock import Deadline

_LOG_INTERVAL = 30.0


@contextmanager
def show_status(deadline: Deadline, is_enabled: bool) -> Iterator[Callable[[str], None]]:
    """Yield a function that shows a step: in place on a terminal, and occasionally in a log."""
    is_terminal, next_log_seconds = sys.stderr.isatty(), _LOG_INTERVAL
    with tqdm(bar_format="{desc}", leave=False, disable=not (is_enabled and is_terminal)) as line:

        def show_step(step: str) -> None:
            nonlocal next_log_seconds
            text = f"{deadline.elapsed_seconds:.0f} of at most {deadline.timeout:g} s: {step}"
            if is_enabled and is_terminal:
                line.set_description_str(text)
            elif is_enabled and deadline.elapsed_seconds >= next_log_seconds:
                next_log_seconds = deadline.elapsed_seconds + _LOG_INTERVAL
                print(text, file=sys.stderr, flush=True)

        yield show_step
