"""Checks of output paths, and the atomic write that every output goes through."""

import errno
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from fastac.errors import InputError

TEMPORARY_PREFIX = ".fastac-"
# How file systems report that they do not implement a call.
UNSUPPORTED_ERRNOS = frozenset({errno.EINVAL, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP})
_SOURCE_SUFFIXES = (".pomdp", ".pomdpx", ".gz", ".py", ".toml")
_MODEL_HEADER = re.compile(
    rb"\A[^\0]*?(^(\xef\xbb\xbf)?[ \t]*discount[ \t]*:|<pomdpx[\s>])", re.I | re.M
)


def output_path(out: str | os.PathLike[str]) -> Path:
    """Return the absolute path of an output, with symbolic links resolved.

    Raises:
        InputError: No file can be created at `out`, or it is a model, code or sweep file.
    """
    path = Path(out).expanduser().resolve()
    if not path.parent.is_dir():
        raise InputError(f"cannot write {out}: the directory {path.parent} does not exist")
    if path.exists() and not path.is_file():
        kind = "a directory" if path.is_dir() else "not a regular file"
        raise InputError(f"cannot write {out}: it is {kind}")
    if path.exists() and _is_source_file(path):
        raise InputError(
            f"cannot write {out}: that would replace the model or source file {path}. "
            "Choose another name"
        )
    return path


def _is_source_file(path: Path) -> bool:
    if path.suffix.lower() in _SOURCE_SUFFIXES:
        return True
    with suppress(OSError), path.open("rb") as file:
        return bool(_MODEL_HEADER.match(file.read(2**16)))
    return False


def check_not_input(out: str | os.PathLike[str], inputs: Iterable[object]) -> None:
    """Refuse an output that is one of a command's inputs, by name, symbolic link or hard link.

    Args:
        out: The output path.
        inputs: Arguments, of which paths, the form `FILE:NAME` and lists of these count.

    Raises:
        InputError: `out` and an input are the same file.
    """
    for argument in inputs:
        if isinstance(argument, list | tuple):
            check_not_input(out, argument)
        elif isinstance(argument, str | os.PathLike):
            text = os.fspath(argument).strip()
            for name in filter(None, (text, text.rpartition(":")[0])):
                if _is_same_file(name, out):
                    raise InputError(
                        f"cannot write {out}: that would replace {name}, which is one of the "
                        "inputs. Choose another name"
                    )


def _is_same_file(first: str | os.PathLike[str], second: str | os.PathLike[str]) -> bool:
    try:
        return Path(first).expanduser().samefile(Path(second).expanduser())
    except OSError, ValueError, RuntimeError:  # not the name of an existing file
        return False


@contextmanager
def write_atomically(
    target: Path, *, name: str | None = None, directory: Path | None = None
) -> Iterator[Path]:
    """Yield a unique temporary path, which durably replaces `target` if the block succeeds.

    The new file gets the permissions and the group of the file that it replaces.

    Args:
        target: The file to create or replace.
        name: The temporary file's name, for writers that read its suffix. Default: `target`'s.
        directory: Where the temporary file is kept, on the same file system. Default: `target`'s.

    Raises:
        OSError: The file could not be written. `target` is then unchanged.
    """
    with TemporaryDirectory(
        prefix=TEMPORARY_PREFIX, dir=directory or target.parent, ignore_cleanup_errors=True
    ) as temporary_directory:
        temporary_path = Path(temporary_directory, name or target.name)
        yield temporary_path
        _sync(temporary_path)
        if target.exists():
            with suppress(OSError, LookupError):  # only a member of the group may assign it
                shutil.chown(temporary_path, group=target.stat().st_gid)
            with ignore_unsupported(errno.EPERM):  # FAT and some SMB mounts have no modes
                shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    with ignore_unsupported(errno.EACCES):  # a write-only directory cannot be opened
        _sync(target.parent)


@contextmanager
def ignore_unsupported(*other_errnos: int) -> Iterator[None]:
    """Suppress the `OSError` of a call that the file system lacks, or with `other_errnos`."""
    try:
        yield
    except OSError as error:
        if error.errno not in UNSUPPORTED_ERRNOS.union(other_errnos):
            raise


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
