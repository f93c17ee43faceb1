"""Files that are derived from results: figures, pages and tables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastac.errors import InputError, format_option
from fastac.utils.files import output_path, write_atomically
from fastac.utils.sources import is_results_path


def resolve_derived_path(out: str | os.PathLike[str], *suffixes: str) -> Path:
    """Return the absolute path of `out`, if it has one of `suffixes` and replaces no results."""
    path = output_path(out)
    if Path(out).suffix.lower() not in suffixes:
        raise InputError(f"cannot write {out}: its name must end in {' or '.join(suffixes)}")
    if is_results_path(str(path)):
        raise InputError(f"{out} holds results: choose another name")
    return path


@contextmanager
def write_derived_file(
    out: str | os.PathLike[str], *suffixes: str, overwrite: bool = True
) -> Iterator[Path]:
    """Yield a temporary path, which replaces `out` if the block succeeds."""
    path = resolve_derived_path(out, *suffixes)
    if not overwrite and path.exists():
        raise InputError(
            f"{out} already exists: choose another name, or use {format_option('overwrite', True)}"
        )
    try:
        with write_atomically(path, name=Path(out).name) as temporary_path:
            yield temporary_path
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror or error}") from None
