"""The machine and the library versions that a benchmark ran on."""

import os
import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from llvmlite import binding

import fastac
from fastac_bench.baselines.c_driver import get_compiler_version
from fastac_bench.baselines.model_tables import UnavailableError

# By LLVM feature name, widest first.
_SIMD_LABELS = {"avx512f": "AVX-512", "avx2": "AVX2", "sve": "SVE", "neon": "NEON"}


def describe_hardware(core_count: int) -> dict[str, str]:
    """Return the `hardware` entry of a suite's output."""
    cpu_features, cpu_name = binding.get_host_cpu_features(), platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu_name = next(line for line in lines if line.startswith("model name")).split(": ", 1)[1]
    simd_labels = [label for name, label in _SIMD_LABELS.items() if cpu_features.get(name)]
    description = {
        "cpu": f"{cpu_name} ({', '.join([binding.get_host_cpu_name(), *simd_labels[:1]])})",
        "cores": str(core_count),
        "load": f"{os.getloadavg()[0]:.1f}",
        "system": f"{platform.system()} {platform.machine()}",
        "fastac": fastac.__version__,
        "python": platform.python_version(),
    }
    for package in ("numba", "numpy", "jax"):
        with suppress(PackageNotFoundError):
            description[package] = version(package)
    with suppress(UnavailableError):
        description["compiler"] = get_compiler_version()
    return description
