"""Load a user's Python functions from a file, and find the values that they reference."""

import functools
import hashlib
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from fastac.errors import InputError, suggest_name
from fastac.user_code.bytecode_dump import Instructions, list_instructions
from fastac.user_code.siblings import run_file
from fastac.user_code.syntax import record_source, walk_code

_LIBRARIES = {"llvmlite", "numba", "numpy", "scipy", *sys.stdlib_module_names}
_PACKAGE_DIRECTORY = Path(sys.modules["fastac"].__path__[0]).resolve()
_INSTALL_DIRECTORIES = {"site-packages", "dist-packages"}


def is_code_reference(value: Any) -> bool:
    """Whether a value is `file.py` or `file.py:name`."""
    parts = (value, value.rpartition(":")[0]) if isinstance(value, str) else ()
    return any(part.strip().lower().endswith(".py") for part in parts)


def load_object(source: str, kind: Any, description: str) -> tuple[Any, str, str]:
    """Load the object that `file.py:name` names, or else the file's only instance of `kind`.

    Returns:
        The object, its name and the file's hash.
    """
    source = source.strip()
    file, _, name = (source, "", "") if source.lower().endswith(".py") else source.rpartition(":")
    path, name = Path(file.strip()).expanduser(), name.strip()
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    names = _execute_file(path.resolve(), content)
    candidates = [key for key, value in names.items() if isinstance(value, kind)]
    if not name and len(candidates) == 1:
        name = candidates[0]
    if name in names:
        return names[name], name, hashlib.sha256(content).hexdigest()
    if not candidates:
        raise InputError(f"{path} defines no {name or description}")
    problem = f"has no {name!r}" if name else f"needs a name, as in {path}:{candidates[0]}"
    raise InputError(f"{path} {problem}: {suggest_name(name, candidates)}")


def _execute_file(path: Path, content: bytes) -> dict[str, Any]:
    try:
        return vars(run_file(path, content))
    except SyntaxError as error:
        line = f", line {error.lineno}" if error.lineno else ""
        raise InputError(f"{error.filename or path}{line}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        raise InputError(describe_exception(error)) from error


def describe_exception(error: BaseException) -> str:
    """Format an exception, prefixed with the last traceback location outside fastac."""
    frames = traceback.extract_tb(error.__traceback__)
    kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    location = format_user_location([(frame.filename, frame.lineno) for frame in frames])
    return f"{location}{kind}{error}"


def format_user_location(locations: list[tuple[str, Any]]) -> str:
    """Format the last (file, line) of `locations` outside fastac as a message prefix."""
    user_locations = [
        (file, line)
        for file, line in locations
        if not Path(file).resolve().is_relative_to(_PACKAGE_DIRECTORY)
    ]
    return "{}, line {}: ".format(*user_locations[-1]) if user_locations else ""


def unwrap_function(function: Any) -> Any:
    """The Python function under a numba decorator, or else the argument itself."""
    return getattr(function, "py_func", function)


def validate_function(function: Any, label: str, *parameters: str) -> FunctionType:
    """Return the plain function, if it accepts `parameters`. `label` names it in the error."""
    unwrapped = unwrap_function(function)
    if isinstance(unwrapped, FunctionType):
        max_count = unwrapped.__code__.co_argcount
        if max_count - len(unwrapped.__defaults__ or ()) <= len(parameters) <= max_count:
            record_source(unwrapped.__code__.co_filename)
            return unwrapped
    raise InputError(f"{label} must be a function {label}({', '.join(parameters)})")


def is_user_defined(value: Any) -> bool:
    """Whether a value is a function or a module that no library provides."""
    if not isinstance(value, ModuleType | FunctionType):
        return False
    namespace = get_namespace(value)
    package = str(namespace.get("__name__")).partition(".")[0]
    if package in sys.stdlib_module_names:  # a user's file may have such a name
        return not is_installed_file(namespace.get("__file__") or _get_stdlib_directory())
    return package not in _LIBRARIES


def is_library(package: str) -> bool:
    """Whether a top-level name belongs to Python or to a library that numba compiles against."""
    return package in _LIBRARIES


def is_installed(module: ModuleType) -> bool:
    """Whether a module comes with Python or was installed as a package."""
    return not is_user_defined(module) or is_installed_file(getattr(module, "__file__", None) or "")


def is_fastac_code(value: Any) -> bool:
    """Whether a value is a function or a module of this package."""
    if not isinstance(value, ModuleType | FunctionType):
        return False
    return str(get_namespace(value).get("__name__")).partition(".")[0] == "fastac"


def get_namespace(value: ModuleType | FunctionType) -> dict[str, Any]:
    """A function's `__module__` is unreliable, since `functools.wraps` overwrites it."""
    return value.__globals__ if isinstance(value, FunctionType) else vars(value)


@functools.cache
def _get_stdlib_directory() -> str:
    return sysconfig.get_path("stdlib")


@functools.cache
def is_installed_file(file: str) -> bool:
    path = Path(file)
    in_stdlib = path.is_relative_to(_get_stdlib_directory())
    return in_stdlib or not _INSTALL_DIRECTORIES.isdisjoint(path.parts)


def find_installed_root(file: str) -> Path:
    """Return the top-level package or module that an installed `file` belongs to."""
    path = Path(file)
    roots = (root for root in (path, *path.parents) if root.parent.name in _INSTALL_DIRECTORIES)
    return next(roots, path)


def read_closure(function: FunctionType) -> dict[str, Any]:
    """The free variables of a function that have values."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def iterate_references(
    function: FunctionType, instructions: Iterable[Instructions] | None = None
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the path and value of each global or free variable, following module attributes.

    `instructions` replace those of its code objects, for the bytecode of another Python version.
    """
    closure = read_closure(function)
    scopes = {"LOAD_DEREF": closure, "LOAD_FROM_DICT_OR_DEREF": closure}
    scopes |= {"LOAD_GLOBAL": function.__globals__, "LOAD_NAME": function.__globals__}
    for sequence in instructions or map(get_instructions, walk_code(function.__code__)):
        path: tuple[str, ...] = ()
        value = None
        for opname, argument in sequence:
            is_module_attribute = isinstance(value, ModuleType) and opname in (
                "LOAD_ATTR",
                "LOAD_METHOD",
            )
            if is_module_attribute and hasattr(value, argument):
                path, value = (*path, argument), getattr(value, argument)
                continue
            if path:
                yield path, value
            path, value = (), None
            if opname in scopes and argument in scopes[opname]:
                path, value = (argument,), scopes[opname][argument]


@functools.lru_cache(256)
def get_instructions(code: CodeType) -> Instructions:
    """Cached, because decoding dominates the time to hash a function, which each run repeats."""
    return list_instructions(code)
