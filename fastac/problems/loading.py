"""Resolves the `model` argument to a finite model or a simulator."""

import os
from pathlib import Path
from typing import Any, overload

from fastac.errors import InputError, suggest_name
from fastac.formats.pomdp.reader import read_pomdp
from fastac.models.finite import Model
from fastac.models.gym.model import from_gymnasium, is_environment
from fastac.models.simulator import GenerativeModel
from fastac.problems.registry import BUILTINS
from fastac.user_code.introspection import is_code_reference, load_object

NOT_FINITE_MODEL_MESSAGE = (
    "is a simulator, which can only be sampled, and this needs the tables of a finite model"
)
_HINTS_BY_SUFFIX = {
    ".toml": "a sweep file goes after --config, or to fastac.sweep",
    ".h5": "results go after -o, and `fastac run FILE:NAME` trains on a model that they hold",
    ".npz": "arrays go to options such as --features, and a policy to --policy or load_policy",
}


@overload
def load_model[ModelType: (Model | GenerativeModel)](
    source: ModelType, discount: float | None = None, first_observation: bool | None = None
) -> ModelType: ...
@overload
def load_model(  # a name or a path may also give a simulator, which `Any` stands for
    source: str | os.PathLike[str],
    discount: float | None = None,
    first_observation: bool | None = None,
) -> Model | Any: ...
@overload
def load_model(
    source: object, discount: float | None = None, first_observation: bool | None = None
) -> Model | GenerativeModel: ...
def load_model(
    source: object, discount: float | None = None, first_observation: bool | None = None
) -> Model | GenerativeModel:
    """Load a model from a file, a built-in name or an object.

    Args:
        source: A `.pomdp` or POMDPX file, plain or `.gz`; a built-in such as "rocksample:5,5";
            `file.py:name`, which runs that file and takes its `Simulator`, `Model` or environment;
            `gym:id` for a Gymnasium environment; or such an object itself.
        discount: Overrides the model's discount factor. None keeps it.
        first_observation: Whether an observation precedes the first action. None keeps the
            model's choice. A `.pomdp` file has none, and True samples one in the start state,
            which requires observations that do not depend on the action.

    Returns:
        A `Model` for a finite model, and otherwise a simulator.

    Raises:
        InputError: `source` is not a model, its file is invalid, or an override does not apply.
    """
    model = (
        _load_by_name(source, discount)
        if isinstance(source, str | os.PathLike)
        else _convert_to_model(source)
    )
    return model.replace(discount=discount, first_observation=first_observation)


def load_finite_model(
    source: Any, discount: float | None = None, first_observation: bool | None = None
) -> Model:
    """Call `load_model`, and raise `InputError` if the result is a simulator."""
    model = load_model(source, discount, first_observation)
    if not isinstance(model, Model):
        raise InputError(f"{model.name} {NOT_FINITE_MODEL_MESSAGE}")
    return model


def _convert_to_model(value: Any) -> Model | GenerativeModel:
    if is_environment(value):
        return from_gymnasium(value)
    if not isinstance(value, Model | GenerativeModel):
        raise InputError(
            "a model is a path, a built-in's name, a Model, a Simulator or a Gymnasium "
            f"environment, not {value!r}"
        )
    return value


def _load_from_code(source: str) -> Model | GenerativeModel:
    value, name, file_hash = load_object(source, (Model, GenerativeModel), "fastac.Simulator")
    model = _convert_to_model(value)
    name = name if model.name in ("model", "simulator") else model.name
    hash_keywords = {"file_hash": file_hash} if isinstance(model, GenerativeModel) else {}
    return model.replace(name=name, source=source, **hash_keywords)  # type: ignore[arg-type]


def _read_file(path: Path, discount: float | None) -> Model:
    """Detect the format from the content, since POMDPX files are also published as `.pomdp`."""
    from fastac.formats.pomdpx.document import is_pomdpx
    from fastac.formats.pomdpx.reader import read_pomdpx

    return (read_pomdpx if is_pomdpx(path) else read_pomdp)(path, discount)


def _load_by_name(
    source: str | os.PathLike[str], discount: float | None
) -> Model | GenerativeModel:
    name, _, parameters = os.fspath(source).partition(":")
    if isinstance(source, str) and (builtin := BUILTINS.get(name.strip().lower())):
        return builtin.load(parameters)
    if is_code_reference(os.fspath(source)):
        return _load_from_code(os.fspath(source))
    if isinstance(source, str) and name.strip().lower() == "gym":
        return from_gymnasium(parameters.strip()).replace(source=f"gym:{parameters.strip()}")
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (pathlib's raises on an unknown user)
    if suffix_hint := _HINTS_BY_SUFFIX.get(Path(name).suffix.lower()):
        raise InputError(f"{path} is not a model: {suffix_hint}")
    if os.path.isfile(path):  # noqa: PTH113 (pathlib's raises on a name that is too long)
        return _read_file(path, discount)
    if os.path.lexists(path):
        raise InputError(f"{path} is not a regular file")
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"{path}: no such file")
    hint = "several models are several arguments" if "," in name else suggest_name(name, BUILTINS)
    raise InputError(f"{path} is neither a file nor a built-in model: {hint}")
