"""Run a user's file with private, newly read copies of the modules in its directory."""

import builtins
import hashlib
import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from fastac.user_code.syntax import record_source

_PROTECTED_PACKAGES = {"__main__", "fastac", "gymnasium", "numba", "numpy", "scipy"}
_lock = threading.RLock()  # sys.modules and sys.path belong to the whole process
# The last file's siblings stay in sys.modules, where pickle and Gymnasium's entry points look.
_retained: dict[str, ModuleType] = {}


def run_file(path: Path, source: bytes) -> ModuleType:
    """Execute a file as a new module.

    Args:
        path: Its absolute path. As for a script, its directory comes first in imports.
        source: Its content.
    """
    suffix = hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    module = ModuleType(f"fastac_file_{suffix}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    importer = _SiblingImporter(str(path.parent))
    vars(module)["__builtins__"] = importer.builtins
    importlib.invalidate_caches()
    with importer.activate():
        exec(_compile_file(str(path), source), vars(module))
    return module


def _compile_file(path: str, source: bytes) -> CodeType:
    """Python's own cache of bytecode misses an edit within one second, so it is not used."""
    code = compile(source, path, "exec", dont_inherit=True)
    record_source(path, decode_source(source))
    return code


class _SiblingLoader(SourceFileLoader):
    builtins: dict[str, Any]

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.builtins
        exec(_compile_file(self.path, self.get_data(self.path)), vars(module))


class _SiblingImporter:
    """Finds modules in one file's directory, and in those that the file adds to `sys.path`."""

    def __init__(self, directory: str) -> None:
        self.builtins = vars(builtins) | {"__import__": self._import}
        self._directories = [directory]
        self._modules: dict[str, ModuleType] = {}
        self._packages: set[str] = set()  # the top-level names that were found here
        self._outer_path: list[str] | None = None  # sys.path before activation

    @contextmanager
    def activate(self) -> Iterator[None]:
        with _lock:
            if self._outer_path is not None:
                yield
                return
            for name, module in _retained.items():
                if sys.modules.get(name) is module:
                    del sys.modules[name]
            _retained.clear()
            self._outer_path = outer_path = sys.path[:]
            sys.path[:0] = self._directories
            packages = {name.partition(".")[0] for name in list(sys.modules)}
            shadowed = self._pop_modules({name for name in packages if self._shadows(name)})
            sys.modules.update(self._modules)
            index = sys.meta_path.index(PathFinder)
            sys.meta_path.insert(index, self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                self._directories = self._list_directories()
                sys.path[:], self._outer_path = outer_path, None
                self._modules = self._pop_modules(self._packages)
                owners = {name.partition(".")[0] for name in shadowed}
                for name, module in self._modules.items():
                    if name.partition(".")[0] not in owners:
                        sys.modules[name] = _retained[name] = module
                sys.modules.update(shadowed)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """The protocol of `sys.meta_path`."""
        package = name.partition(".")[0]
        if path is None:
            spec = self._find_top_level(name)
        else:
            spec = PathFinder.find_spec(name, path) if package in self._packages else None
        if spec:
            self._packages.add(package)
            if isinstance(spec.loader, SourceFileLoader):
                spec.loader = loader = _SiblingLoader(name, spec.loader.path)
                loader.builtins = self.builtins
        return spec

    def _find_top_level(self, name: str) -> ModuleSpec | None:
        if name in _PROTECTED_PACKAGES:
            return None
        spec = PathFinder.find_spec(name, self._list_directories())
        if spec and spec.origin is None:
            # A regular package anywhere on the path takes priority over a namespace package.
            spec = PathFinder.find_spec(name)
            return spec if spec and spec.origin is None else None
        return spec if spec and isinstance(spec.loader, SourceFileLoader) else None

    def _shadows(self, package: str) -> bool:
        """Whether a sibling replaces an imported package. The standard library stays."""
        if package in sys.stdlib_module_names or not (spec := self._find_top_level(package)):
            return False
        return (
            spec.origin is not None or getattr(sys.modules.get(package), "__file__", None) is None
        )

    def _list_directories(self) -> list[str]:
        added = [entry for entry in sys.path if entry not in (self._outer_path or sys.path)]
        return list(dict.fromkeys([*added, *self._directories]))

    def _pop_modules(self, packages: set[str]) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in packages]
        return {name: sys.modules.pop(name) for name in names}

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """An import inside a function runs later, when another file's siblings may be loaded."""
        package = (globals["__package__"] if level else name).partition(".")[0]
        module = sys.modules.get(package)
        is_foreign = module is None or package in self._packages or package in _retained
        if is_foreign and (module is None or module is not self._modules.get(package)):
            with self.activate():
                return builtins.__import__(name, globals, locals, fromlist, level)
        return builtins.__import__(name, globals, locals, fromlist, level)
