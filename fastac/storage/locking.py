"""Paths of results files, and the lock that gives each of them one writer at a time."""

import logging
import os
import shutil
import socket
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from fastac.errors import FastacError, InputError, format_option
from fastac.storage.format_v1 import FORMAT_VERSION
from fastac.storage.provenance import collect_provenance
from fastac.storage.segments import list_segments, remove_segments
from fastac.utils.files import TEMPORARY_PREFIX, ignore_unsupported, output_path, write_atomically

log = logging.getLogger("fastac")
_LOCK_NAME, _LEASE_NAME, _OWNER_NAME = "lock", "lease", "owner"
_V1_TEMPORARY_NAME = "writing.tmp"  # what a killed writer of release 0.1.0 left behind
_LEASE_SECONDS = 20.0
_NON_HDF5_SUFFIXES = (
    *(".pomdp", ".pomdpx", ".gz", ".py", ".toml", ".npy", ".npz", ".csv", ".json"),
    *(".png", ".pdf", ".svg", ".html", ".parts", ".shards"),
)


def get_parts_directory(path: Path) -> Path:
    """Return the checkpoint directory `FILE.parts` of the results file `path`."""
    return path.with_name(path.name + ".parts")


def resolve_results_path(path: str | os.PathLike[str]) -> Path:
    """Return the absolute path of a results file, from its name or that of its checkpoints."""
    expanded = Path(path).expanduser()
    return (expanded.with_suffix("") if expanded.suffix == ".parts" else expanded).resolve()


def resolve_new_results_path(out: str | os.PathLike[str]) -> Path:
    """Return the absolute output path, or raise `InputError` if its suffix is another format's."""
    if (suffix := Path(out).suffix.lower()) in _NON_HDF5_SUFFIXES:
        raise InputError(f"cannot write {out}: results are HDF5, so use .h5 instead of {suffix}")
    return output_path(out)


class LockedOutput:
    """A results file that only this process may write. `lock_output` creates it."""

    def __init__(self, path: Path) -> None:
        self.path, self.parts = path, get_parts_directory(path)
        self.lease_lost = threading.Event()

    @contextmanager
    def replace_atomically(self, target: Path) -> Iterator[Path]:
        """Yield a temporary path, which durably replaces `target` if the block succeeds."""
        try:
            with write_atomically(target, directory=self.parts) as temporary_path:
                yield temporary_path
                if self.lease_lost.is_set():
                    raise FastacError(
                        f"cannot write {target}: this process was suspended for longer than its "
                        f"lease of {_LEASE_SECONDS:g} seconds, and another may be writing there"
                    )
        except OSError as error:
            raise FastacError(
                f"cannot write {target}: {error.strerror or error}. The stored results are "
                "intact: correct the problem and run the same command again"
            ) from error

    def write_segment(self, name: str, buffers: Iterable[Any]) -> None:
        """Write the concatenated `buffers` to the file `name` in the checkpoint directory."""
        with (
            self.replace_atomically(self.parts / name) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            file.writelines(buffers)

    @contextmanager
    def hdf5(self, kind: str, size: int, attributes: dict[str, Any] | None = None) -> Iterator[Any]:
        """Yield a new `h5py.File` of at most `size` bytes, with its root attributes set."""
        import h5py

        from fastac.storage.hdf5 import set_attributes

        with self.replace_atomically(self.path) as temporary_path:
            # HDF5 crashes on a full disk, so allocate the space first. Creating a file
            # would release the space, so it opens an empty one that was built in memory.
            with h5py.File(temporary_path, "w", driver="core", backing_store=False) as empty_file:
                empty_file.flush()
                temporary_path.write_bytes(empty_file.id.get_file_image())
            if sys.platform == "linux":
                with temporary_path.open("r+b") as raw_file, ignore_unsupported():
                    os.posix_fallocate(raw_file.fileno(), 0, size + 2**16)
            with h5py.File(temporary_path, "r+", locking=False) as file:
                root_attributes = {
                    "format_version": FORMAT_VERSION,
                    "kind": kind,
                } | collect_provenance()
                set_attributes(file, root_attributes | (attributes or {}))
                yield file


@contextmanager
def lock_output(path: Path) -> Iterator[LockedOutput]:
    """Become the only writer of `path`. A killed writer's lock never blocks a later one."""
    from filelock import Timeout

    output = LockedOutput(path)
    parts = output.parts
    with ExitStack() as stack:
        try:
            is_private = path.exists() and not path.stat().st_mode & 0o077
            parts.mkdir(0o700 if is_private else 0o777, exist_ok=True)
            stack.callback(_remove_if_empty, parts)  # it stays while it holds checkpoints
            stack.enter_context(_acquire_lock(output))
            stack.callback(_remove_lock_files, output)
            for stale_directory in parts.glob(f"{TEMPORARY_PREFIX}*"):  # of a killed writer
                shutil.rmtree(stale_directory, ignore_errors=True)
            owner = f"process {os.getpid()} on {socket.gethostname()}, since {time.ctime()}"
            (parts / _OWNER_NAME).write_text(owner)
        except Timeout:
            owner = "another process"
            with suppress(OSError):
                owner = (parts / _OWNER_NAME).read_text() or owner
            raise InputError(f"{path} is being written by {owner}") from None
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        yield output


def _acquire_lock(output: LockedOutput) -> AbstractContextManager[Any]:
    """Acquire `flock`, or a renewed lease if the file system does not support that."""
    from filelock import FileLock, SoftFileLease

    with ignore_unsupported():
        return FileLock(output.parts / _LOCK_NAME, fallback_to_soft=False).acquire(timeout=0)
    lease_path = output.parts / _LEASE_NAME
    if lease_path.exists():
        log.info("Waiting up to %g seconds for %s to expire", 1.5 * _LEASE_SECONDS, lease_path)
    lease = SoftFileLease(
        lease_path, lease_duration=_LEASE_SECONDS, on_compromise=lambda _: output.lease_lost.set()
    )
    return lease.acquire(timeout=1.5 * _LEASE_SECONDS)


def _remove_lock_files(output: LockedOutput) -> None:
    if not output.lease_lost.is_set():
        for name in (_V1_TEMPORARY_NAME, _OWNER_NAME, _LOCK_NAME):
            with suppress(OSError):
                (output.parts / name).unlink()


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


@contextmanager
def lock_new_output(out: str | os.PathLike[str], overwrite: bool) -> Iterator[LockedOutput]:
    """Lock a file that is written without checkpoints. Enter it before the computation starts."""
    with lock_output(output_path(out)) as output:
        if not overwrite and (output.path.exists() or list_segments(output.parts)):
            raise InputError(
                f"{out} already exists: choose another name, "
                f"or use {format_option('overwrite', True)}"
            )
        yield output
        remove_segments(output.parts)
