"""Writes a model in the `.pomdp` format, so that reading it restores the numbers bit for bit."""

import gzip
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from scipy import sparse

from fastac.errors import InputError, format_option
from fastac.formats.pomdp.lexer import MAX_FILE_BYTES, find_name_error, is_compressed
from fastac.models.finite import Model
from fastac.models.rewards import iterate_outcomes
from fastac.utils.files import write_atomically

_log = logging.getLogger("fastac")


def write_pomdp(model: Model, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write a finite model to a `.pomdp` file, atomically.

    The format cannot store a first observation, which is omitted, or names with a space, a colon or
    #, which become indices that comments explain. Both cases log a warning.

    Args:
        model: The model.
        path: The output file, which is compressed if its name ends in `.gz`.
        overwrite: Whether to replace an existing file.

    Raises:
        InputError: `model` is not a `Model`, or the file exists or cannot be written.
    """
    if not isinstance(model, Model):
        raise InputError(f"write_pomdp takes a Model, as load_model returns, not {model!r}")
    path = Path(path).expanduser()
    opener = gzip.open if is_compressed(path) else open
    try:
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists: pass overwrite=True to replace it")
        with (
            write_atomically(path) as temporary_path,
            opener(temporary_path, "wt", encoding="utf-8", newline="\n") as file,
        ):
            size = sum(file.write(line + "\n") for line in _iterate_lines(model))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    if model.first_observation is not None:
        _log.warning(
            "%s: the format holds no first observation; %s",
            path,
            _describe_first_observation_recovery(model),
        )
    if size > MAX_FILE_BYTES:
        _log.warning("%s exceeds the %s bytes that fastac reads", path, f"{MAX_FILE_BYTES:,}")


def _describe_first_observation_recovery(model: Model) -> str:
    if (sparse.vstack([model.first_observation] * model.actions) != model.observation).nnz:
        return "this model's cannot be recovered from the file"
    return f"load the file with {format_option('first_observation', True)} to restore it"


def _iterate_lines(model: Model) -> Iterator[str]:
    yield f"# {model.name!a}, written by fastac"
    yield f"discount: {model.discount!r}"
    yield "values: reward"
    labels: list[Sequence[str]] = []
    for plural, names in [
        ("states", model.state_names),
        ("actions", model.action_names),
        ("observations", model.observation_names),
    ]:
        indices = tuple(map(str, range(len(names))))
        if tuple(names) == indices:
            labels.append(indices)
            yield f"{plural}: {len(names)}"
        elif error := find_name_error(names):
            _log.warning("numbering the %s, whose names the format cannot hold: %s", plural, error)
            labels.append(indices)
            yield f"{plural}: {len(names)}"
            yield from (f"# {index} is {name!a}" for index, name in enumerate(names))
        else:
            labels.append(names)
            yield f"{plural}: {' '.join(names)}"
    states, actions, observations = labels
    yield f"start: {' '.join(map(repr, model.start.tolist()))}\n"

    for row, column, probability in _iterate_entries(model.transition):
        s, a = divmod(row, model.actions)
        yield f"T: {actions[a]} : {states[s]} : {states[column]} {probability!r}"
    yield ""
    for row, column, probability in _iterate_entries(model.observation):
        a, s = divmod(row, model.states)
        yield f"O: {actions[a]} : {states[s]} : {observations[column]} {probability!r}"
    yield ""
    for s, a, reward in _iterate_entries(sparse.csr_array(model.reward)):
        yield f"R: {actions[a]} : {states[s]} : * : * {reward!r}"
    if model.outcome_reward is not None:
        offset = 0
        for batch in iterate_outcomes(model.transition, model.observation):
            rewards = model.outcome_reward[offset : offset + len(batch.state)]
            offset += len(rewards)
            differs_from_mean = rewards != model.reward[batch.state, batch.action]
            columns = (column[differs_from_mean].tolist() for column in (*batch[:4], rewards))
            for s, a, next_state, o, reward in zip(*columns, strict=True):
                fields = actions[a], states[s], states[next_state], observations[o]
                yield f"R: {' : '.join(fields)} {reward!r}"


def _iterate_entries(matrix: sparse.csr_array) -> Iterator[tuple[int, int, float]]:
    cells = matrix.tocoo()
    return zip(map(int, cells.row), map(int, cells.col), map(float, cells.data), strict=True)
