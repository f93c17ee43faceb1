"""The cache key covers the sources of a kernel, and a corrupt cache file is recompiled."""

import ast
import importlib.util
import runpy
from pathlib import Path

import pytest

import fastac
from fastac.jit import caching, specialization
from fastac.kernels.rng.generator import ScalarGenerator
from fastac.kernels.vectors import CsrMatrix

KERNEL = """
from fastac.jit.decorators import kernel

@kernel
def add_constant(x):
    return x + 41
"""


def test_key_covers_transitive_imports_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(caching, "_PACKAGE_DIRECTORY", tmp_path)
    sources = {
        "kernels/nac/loop.py": "from fastac.kernels.rng import (\n    alias as tables,\n)",
        "kernels/rng/alias.py": "from fastac.jit.decorators import inlined",
        "jit/decorators.py": "def compile_kernel():\n    import fastac.jit.flat",
        "jit/flat.py": "",
        "kernels/planning/backup.py": "from fastac.jit.decorators import kernel",
    }
    for name, source in sources.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)

    def compute_key():
        caching._read_source.cache_clear()
        return caching.hash_sources([tmp_path / "kernels/nac/loop.py"])

    for name, source in sources.items():
        before = compute_key()
        (tmp_path / name).write_text(source + "\nEDITED = True")
        assert (compute_key() != before) == ("planning" not in name), name


def test_import_pattern_finds_every_import_of_the_package():
    for path in Path(fastac.__file__).parent.rglob("*.py"):
        modules = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                modules.add(node.module)
            elif isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
        specs = [importlib.util.find_spec(name) for name in modules if name.startswith("fastac")]
        assert {Path(spec.origin) for spec in specs} <= set(caching._read_source(path)[1]), path


def test_key_covers_the_classes_of_nested_arguments():
    argument = CsrMatrix(*[ScalarGenerator(0)] * len(CsrMatrix._fields))
    files = set(specialization._find_class_files([specialization.get_type_key(argument)]))
    assert files == {
        importlib.util.find_spec(cls.__module__).origin for cls in (ScalarGenerator, CsrMatrix)
    }


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_corrupt_cache_file_is_recompiled_and_replaced(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    compilations = []
    monkeypatch.setattr(
        specialization, "_log_compilation_once", lambda _: compilations.append(True)
    )
    (tmp_path / "module.py").write_text(KERNEL)

    def run_kernel():
        """Return whether it was compiled."""
        compilations.clear()
        assert runpy.run_path(tmp_path / "module.py", run_name=__name__)["add_constant"](1) == 42
        return bool(compilations)

    assert run_kernel()
    (path,) = (tmp_path / "cache").rglob(f"*.{suffix}")
    content = path.read_bytes()
    middle = len(content) // 2
    flipped = content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]
    for corrupt in (b"", content[:middle], flipped):
        path.write_bytes(corrupt)
        assert run_kernel()
        assert not run_kernel()
