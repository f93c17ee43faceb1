"""Distinguishes models from results of training and of evaluation."""

from pathlib import Path
from typing import Literal

from fastac.errors import InputError
from fastac.utils.sources import is_results_path


def detect_source_kind(source: str) -> Literal["model", "training", "evaluation"]:
    """Return what the command-line argument `source` refers to."""
    if not is_results_path(source):
        return "model"
    from fastac.storage.hdf5 import open_file  # a model needs no h5py

    try:
        with open_file(Path(source).expanduser()) as file:
            return "evaluation" if file.attrs["kind"] == "evaluation" else "training"
    except FileNotFoundError, InputError:
        return "training"  # it may be a running sweep; otherwise opening it reports the cause
