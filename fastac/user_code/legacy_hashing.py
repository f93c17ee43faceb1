"""Recompute the hashes of bytecode that fastac 0.1.0 stored. They are part of format version 1.

Bytecode differs between minor versions of Python. For another version, its interpreter compiles
the source if it is on the PATH.
"""

import functools
import hashlib
import marshal
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from fastac.user_code import bytecode_dump
from fastac.user_code.introspection import (
    is_fastac_code,
    is_user_defined,
    iterate_references,
    unwrap_function,
)
from fastac.user_code.syntax import find_syntax

CURRENT_PYTHON = "{}.{}".format(*sys.version_info)
LEGACY_PYTHONS = ("3.14", "3.13", "3.12", "3.11")
_COMPILE_TIMEOUT = 60
_DECLARATIONS = (
    *("declared_state", "declared_observation", "action_names", "discount", "reward_range"),
    *("max_steps", "has_first_observation"),
)


class _BytecodeUnavailableError(Exception):
    pass


class _Code(dict[str, Any]):
    """The result of `dump_code`, distinguishable from a user's dict."""


def check_legacy_hash(part: Any, stored_hash: str, python: str) -> bool | None:
    """Check a simulator, memory or feature map against the hash that fastac 0.1.0 stored.

    Args:
        part: The object.
        stored_hash: The stored hash.
        python: The minor version of Python that computed it, such as "3.11".

    Returns:
        True if the hash proves the code unchanged. False if it differs, if only in a name or a
        comment. None if it cannot be recomputed, or matches but omits some value.
    """
    hasher = _LegacyHasher(python)
    try:
        is_equal = hasher.hash_part(part) == stored_hash
    except _BytecodeUnavailableError:
        return None
    return None if is_equal and not hasher.is_complete else is_equal


def matches_unrepeatable_environment(part: Any, stored_hash: str, python: str) -> bool:
    """Whether fastac 0.1.0 stored this hash for `part`, as an environment that ignores its seed.

    That hash covers the source files of its classes, but neither its attributes nor a pilot run.
    The arguments are those of `check_legacy_hash`.
    """
    if not hasattr(part, "collect_legacy_identity"):
        return False
    try:
        return _LegacyHasher(python).hash_unrepeatable_environment(part) == stored_hash
    except _BytecodeUnavailableError:
        return False


class _LegacyHasher:
    def __init__(self, python: str) -> None:
        self.python = python
        self.is_complete = True

    def hash_part(self, part: Any) -> str | None:
        if not hasattr(part, "identity_parts"):
            return None
        if not hasattr(part, "behaviour"):
            return self._hash(part.identity_parts)
        if not hasattr(part, "step"):  # an environment's hash covered a pilot run
            raise _BytecodeUnavailableError
        return self._hash_model(part, (part.reset, part.step), _DECLARATIONS)

    def hash_unrepeatable_environment(self, model: Any) -> str:
        dynamics = self._hash((*model.collect_legacy_identity(), ()))  # with no pilot samples
        keys = *_DECLARATIONS, "first_action", "observation_offset"
        return self._hash_model(model, dynamics, keys)

    def _hash_model(self, model: Any, dynamics: Any, keys: tuple[str, ...]) -> str:
        arrays = model.to_arrays()
        declared = {key: arrays[key].tolist() for key in keys}
        defaults = {key: self.hash_part(value) for key, value in model.defaults.items()}
        return self._hash((dynamics, declared, defaults, model.file_hash))

    def _hash(self, values: tuple[Any, ...]) -> str:
        sha256 = hashlib.sha256()
        for chunk in self._iterate_chunks(values, {}):
            data = chunk.encode() if isinstance(chunk, str) else chunk
            sha256.update(hashlib.sha256(data).digest())
        return sha256.hexdigest()

    def _iterate_chunks(self, value: Any, visited: dict[int, int]) -> Iterator[str | bytes]:
        value = unwrap_function(value)
        parts: Any = ()
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            yield from (f"{value.dtype} {value.shape}", value.tobytes())
        elif value is None or isinstance(value, str | bytes | int | float | complex | range):
            yield repr(value)
        elif isinstance(value, _Code):
            yield value["bytecode"]
            constants, *names = value["fields"]
            parts = [_Code(item) if isinstance(item, dict) else item for item in constants], *names
        elif isinstance(value, tuple | list | dict | frozenset):
            yield f"{len(value)} {getattr(value, '_fields', '')}"
            parts = value.items() if isinstance(value, dict) else value
            parts = sorted(value, key=repr) if isinstance(value, frozenset) else parts
        elif isinstance(value, FunctionType) and is_user_defined(value):
            if id(value) not in visited:
                code = self._get_code(value)
                instructions = [nested["instructions"] for nested in _walk_dump(code)]
                parts = (
                    _Code(code),
                    value.__defaults__,
                    list(iterate_references(value, instructions)),
                )
                self.is_complete &= not value.__kwdefaults__
            yield f"function {visited.setdefault(id(value), len(visited))}"
        elif isinstance(value, functools.partial):
            parts = value.func, value.args, value.keywords
        else:
            yield str(getattr(value, "__name__", type(value).__name__))
            module = sys.modules.get(getattr(value, "__module__", ""))
            file = getattr(module, "__file__", None)
            if file and is_user_defined(module) and Path(file).is_file():
                yield Path(file).read_bytes()
            self.is_complete &= _is_library_global(value, module)
        for part in parts:
            yield from self._iterate_chunks(part, visited)

    def _get_code(self, function: FunctionType) -> dict[str, Any]:
        code = function.__code__
        if is_fastac_code(function):  # it has been edited since
            raise _BytecodeUnavailableError
        if self.python == CURRENT_PYTHON:
            return bytecode_dump.dump_code(code)
        interpreter = (
            shutil.which(f"python{self.python}") if self.python in LEGACY_PYTHONS else None
        )
        syntax = interpreter and find_syntax(code)
        module = _compile_with(interpreter, syntax.source) if syntax else None
        location = code.co_name, code.co_firstlineno
        matches = (
            [dump for dump in _walk_dump(module) if dump["location"] == location] if module else []
        )
        if len(matches) != 1:
            raise _BytecodeUnavailableError
        return matches[0]


def _is_library_global(value: Any, module: ModuleType | None) -> bool:
    """Whether a value's name identifies it, as for `math.sqrt` or `np.int64`."""
    owner: Any = module or np
    return (
        not is_user_defined(owner) and getattr(owner, getattr(value, "__name__", ""), None) is value
    )


@functools.lru_cache(16)
def _compile_with(interpreter: str, source: str) -> dict[str, Any] | None:
    try:
        result = subprocess.run(
            [interpreter, "-I", "-S", bytecode_dump.__file__],
            input=source.encode(),
            capture_output=True,
            check=True,
            timeout=_COMPILE_TIMEOUT,
        )
        return marshal.loads(result.stdout)
    except OSError, subprocess.SubprocessError, ValueError, EOFError:
        return None


def _walk_dump(code: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield code
    for constant in code["fields"][0]:
        if isinstance(constant, dict):
            yield from _walk_dump(constant)
