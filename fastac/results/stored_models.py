"""Load the finite models that results files contain."""

from typing import Any

from fastac.errors import InputError, suggest_name
from fastac.models.finite import Model
from fastac.storage.locking import resolve_results_path
from fastac.storage.reader import read_sweep_state
from fastac.utils.sources import split_stored_model


def resolve_stored_model(source: Any) -> Any:
    """Return the model that `results.h5:NAME` refers to, or else `source` unchanged.

    Raises:
        InputError: The file has no model of that name, or the model is not finite.
    """
    if not (reference := split_stored_model(source)):
        return source
    path, name = reference
    state = read_sweep_state(resolve_results_path(path))
    if name not in state.models:
        raise InputError(f"{path} has no model {name!r}: {suggest_name(name, state.models)}")
    arrays = state.models[name].arrays
    if "declared_state" in arrays:
        raise InputError(
            f"{name} in {path} is a simulator or an environment, whose code is not stored: give "
            "its original source"
        )
    with state.open_files():
        return Model.from_arrays({key: value[:] for key, value in arrays.items()})
