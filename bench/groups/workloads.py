"""Workloads for a child process. Each function does the setup and returns the call to time.

This module imports no large library, which would count toward every workload's peak memory.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import fastac
from fastac_bench.harness.isolation import Workload


def prepare_training(model: str, stored: bool = False, **options: Any) -> Workload:
    loaded_model = fastac.load_model(model)
    with tempfile.TemporaryDirectory() as directory:
        fastac.train("tiger", Path(directory, "warm.h5") if stored else None, seeds=1, iterations=1)
    return lambda directory: fastac.train(
        loaded_model, directory / "out.h5" if stored else None, **options
    )


def prepare_analysis(model: str) -> Workload:
    loaded_model = fastac.load_model(model)
    fastac.analyze("tiger")
    return lambda _: fastac.analyze(loaded_model)


def prepare_model_loading(path: Path) -> Workload:
    fastac.load_model("tiger")
    return lambda _: fastac.load_model(path)


def prepare_results_loading(path: Path) -> Workload:
    open_results = fastac.open_results
    return lambda _: open_results(path).summary


def prepare_imports() -> Workload:
    """Start a Python process that only imports the libraries that every run needs."""
    arguments = [sys.executable, "-c", "import numba, scipy.sparse, h5py"]
    return lambda _: subprocess.run(arguments, check=True)
