"""Asymmetric and symmetric actor-critic for partially observable problems."""

import ast
from importlib import import_module
from pathlib import Path

__version__ = "0.2.0"

# Names are imported on first use, so that `--help` and reading results never wait for numba.
_MODULE_BY_NAME = {
    alias.name: statement.module
    for statement in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(statement, ast.ImportFrom)
    for alias in statement.names
}
# Without the submodules: `plots` needs matplotlib, which `import *` and `help` must not.
__all__ = sorted(name for name, module in _MODULE_BY_NAME.items() if module != __name__)


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in __all__:
        return getattr(import_module(_MODULE_BY_NAME[name]), name)
    return import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return __all__
