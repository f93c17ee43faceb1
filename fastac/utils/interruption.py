"""Converts signals from a terminal or a scheduler into a request to stop at a safe point."""

import signal
import threading
from typing import Any, Self

SIGNALS = tuple(
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)
)


class Interrupted(KeyboardInterrupt):
    """A signal stopped a sweep. If it has an output file, the same command resumes it."""

    def __init__(self, number: int, message: str) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}. {message}")
        self.number, self._message = number, message
        self.exit_status = 128 + number  # as a shell reports it

    def __reduce__(self) -> tuple[Any, ...]:
        return Interrupted, (self.number, self._message)


class InterruptHandler:
    """Records `signals` inside a `with` block. Only the main thread can handle signals."""

    def __init__(self, signals: tuple[signal.Signals, ...], message: str) -> None:
        self._message, self.signal_number = message, 0
        self._signals = signals if threading.current_thread() is threading.main_thread() else ()

    def __enter__(self) -> Self:
        self._previous_handlers = [
            signal.signal(number, self._record_signal) for number in self._signals
        ]
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in zip(self._signals, self._previous_handlers, strict=True):
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _record_signal(self, number: int, _: Any) -> None:
        self.signal_number = number

    def raise_if_interrupted(self, message: str | None = None) -> None:
        """Raise `Interrupted` if a signal has arrived, with `message` in place of the block's."""
        if self.signal_number:
            raise Interrupted(self.signal_number, message or self._message)
