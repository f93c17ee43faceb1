"""The key of the disk cache of machine code: the source files, the CPU and the options."""

import functools
import hashlib
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import numba
from llvmlite import binding

_PACKAGE_DIRECTORY = Path(sys.modules["fastac"].__path__[0])
# Parsing every kernel module with `ast` would delay each start. A test compares the two.
_IMPORT = re.compile(
    r"^[ \t]*(?:from (fastac[\w.]*) import (\([^)]*\)|.*)|import (fastac[\w.]*))", re.MULTILINE
)


def hash_sources(files: Iterable[str]) -> str:
    """Hash source files and the fastac modules that they import, directly or not.

    Args:
        files: Paths of Python files. Each is read once in a process.

    Returns:
        A SHA-256 digest that does not depend on where the files are.
    """
    digests: dict[Path, bytes] = {}
    pending = [Path(file) for file in files]
    while pending:
        if (path := pending.pop()) not in digests:
            digests[path], imported = _read_source(path)
            pending.extend(imported)
    return hashlib.sha256(b"".join(sorted(digests.values()))).hexdigest()


@functools.cache
def _read_source(path: Path) -> tuple[bytes, list[Path]]:
    """Return the file's digest, and the files of the fastac modules that it imports."""
    source = path.read_bytes()
    modules = []
    for package, names, module in _IMPORT.findall(source.decode()):
        modules += [package or module, *(f"{package}.{name}" for name in re.findall(r"\w+", names))]
    stems = [_PACKAGE_DIRECTORY.joinpath(*module.split(".")[1:]) for module in modules]
    candidates = [file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py"))]
    return hashlib.sha256(source).digest(), [file for file in candidates if file.is_file()]


@functools.cache
def describe_target() -> str:
    """Return the CPU and the numba options that machine code depends on."""
    cpu = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    config = numba.config
    return f"{cpu} {numba.__version__} {config.BOUNDSCHECK} {config.CPU_NAME} {config.CPU_FEATURES}"
