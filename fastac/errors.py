"""The errors that fastac raises, and the parts of their messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec

# Process-wide rather than a context variable, because worker threads also build messages.
_uses_flags = False


class FastacError(Exception):
    """The base class of fastac's errors. The command line prints them without a traceback."""


class InputError(FastacError, ValueError):
    """A model, setting or file is invalid. It is also a `ValueError`."""


class NumericalError(FastacError, ArithmeticError):
    """A value became NaN or infinite, or a solver did not converge."""


class MissingExtraError(FastacError, ImportError):
    """An optional dependency is not installed."""


def format_flag(name: str) -> str:
    """Return the command-line flag of the option `name`, such as `--td-rate`."""
    return "--" + name.replace("_", "-")


def format_option(name: str, value: object = None) -> str:
    """Name an option in a message, as the caller would write it.

    Args:
        name: The option's keyword.
        value: The value to show with it, or None for the name alone.

    Returns:
        Text such as `critic='state'`, or `--critic state` inside `use_flag_names`.
    """
    if not _uses_flags:
        return name if value is None else f"{name}={value!r}"
    if isinstance(value, bool):
        return format_flag(name if value else f"no_{name}")
    return format_flag(name) if value is None else f"{format_flag(name)} {value}"


@contextmanager
def use_flag_names() -> Iterator[None]:
    """Make `format_option` name command-line flags instead of keywords within the block."""
    global _uses_flags
    previous, _uses_flags = _uses_flags, True
    try:
        yield
    finally:
        _uses_flags = previous


def suggest_name(word: str, known_names: Iterable[str]) -> str:
    """Return the end of a message about a misspelled `word`: the closest name, or all names."""
    known_names = list(known_names)
    matches = get_close_matches(word.lower(), known_names, n=1)
    return f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(known_names)}"


def join_truncated(items: list[str], separator: str, limit: int = 10) -> str:
    """Join the first `limit` items for a message, and count the remaining ones."""
    remainder = [f"and {len(items) - limit} more"] if len(items) > limit else []
    return separator.join(items[:limit] + remainder)


def format_count(count: int, noun: str) -> str:
    """Return text such as "1 run" or "3 runs", for a noun with a regular plural."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def require_extra(purpose: str, *libraries: str) -> None:
    """Raise `MissingExtraError` if any of the `libraries` that `purpose` needs is missing."""
    if missing := [name for name in libraries if find_spec(name) is None]:
        raise MissingExtraError(
            f"{purpose} needs {' and '.join(missing)}: pip install {' '.join(missing)}"
        )
