"""Conversions between an environment's values and flat vectors or action indices.

Training and exported policies share them, so this module imports only NumPy.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fastac.errors import InputError, join_truncated
from fastac.spaces.variables import flatten_value

type KeyPath = tuple[str | int, ...]


class Field(NamedTuple):
    """The entry at `path` in nested dicts and tuples. The empty path is the entire value.

    A text entry has `texts`, and is encoded as an index into them. Constant text has no encoding.
    """

    path: KeyPath
    texts: tuple[str, ...] = ()


def get_entry(value: Any, path: KeyPath, label: str) -> Any:
    """Return the entry of `value` at `path`. `label` names `value` in the `InputError`."""
    try:
        for key in path:
            value = value[key]
    except KeyError, IndexError, TypeError:
        raise InputError(f"{format_path(label, path)} is missing") from None
    return value


def format_path(label: str, path: KeyPath) -> str:
    """Return a subscript expression, such as `observation['image']`."""
    return label + "".join(f"[{key!r}]" for key in path)


@dataclass(frozen=True, eq=False)
class VectorEncoder:
    """Concatenates `fields`, then subtracts `offset` so that each category counts from 0."""

    label: str
    fields: tuple[Field, ...]
    offset: np.ndarray

    @property
    def size(self) -> int:
        return len(self.offset)

    def encode(self, value: Any) -> np.ndarray:
        """Return `value` as a float vector.

        Raises:
            InputError: An entry is missing, has the wrong size, or is an unknown text.
        """
        vector = concatenate_fields(value, self.fields, self.label)
        if len(vector) != self.size:
            raise InputError(f"the {self.label} has {len(vector)} numbers, not {self.size}")
        return vector - self.offset

    @cached_property
    def _is_identity(self) -> bool:
        return self.fields == (Field(()),) and not self.offset.any()

    def encode_into(self, value: Any, out: np.ndarray) -> None:
        """Set `out[:] = encode(value)`, without temporary arrays for the usual observations."""
        if isinstance(value, np.ndarray):
            is_flat = value.shape == out.shape and value.dtype.kind in "biuf"
        else:
            is_flat = isinstance(value, int | np.integer) and len(out) == 1
        out[:] = value if is_flat and self._is_identity else self.encode(value)


def concatenate_fields(value: Any, fields: tuple[Field, ...], label: str) -> np.ndarray:
    """Return the numbers in the `fields` of `value` as one float vector."""
    parts = []
    for path, texts in fields:
        entry = get_entry(value, path, label)
        if not texts:
            parts.append(flatten_value(entry))
        elif not isinstance(entry, str) or entry not in texts:
            raise InputError(
                f"{format_path(label, path)} is {entry!r}, but the pilot run had only "
                f"{join_truncated([*map(repr, texts)], ', ')}: encode this text as a Discrete entry"
            )
        elif len(texts) > 1:
            parts.append(np.array([texts.index(entry)], float))
    return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0), *parts])


def serialize_fields(fields: tuple[Field, ...]) -> str:
    """Return `fields` as JSON."""
    return json.dumps([field._asdict() for field in fields])


def parse_fields(text: str) -> tuple[Field, ...]:
    """Invert `serialize_fields`."""
    return tuple(Field(tuple(field["path"]), tuple(field["texts"])) for field in json.loads(text))


def select_policy_input(observation: Any, fields: tuple[Field, ...]) -> np.ndarray:
    """Return the numbers that a policy reads, before the offset is subtracted.

    Args:
        observation: The environment's observation, the policy's only group, or a flat vector.
        fields: The entries that the policy reads. Constant text may be omitted.
    """
    if not isinstance(observation, Mapping | tuple):
        is_text = isinstance(observation, str) and len(fields) == 1
        return (
            concatenate_fields(observation, (Field((), fields[0].texts),), "observation")
            if is_text
            else flatten_value(observation)
        )
    fields = tuple(field for field in fields if len(field.texts) != 1)
    groups = {field.path[0] for field in fields if field.path}
    key = groups.pop() if len(groups) == 1 else None
    if isinstance(key, str) and not (isinstance(observation, Mapping) and key in observation):
        observation = {key: observation}
    return concatenate_fields(observation, fields, "observation")


@dataclass(frozen=True)
class ActionEncoder:
    """Numbers the joint actions of a discrete action space in row-major order.

    Component i takes the `counts[i]` values from `starts[i]`. `shape` is () for `Discrete`.
    """

    counts: tuple[int, ...]
    starts: tuple[int, ...]
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    is_binary: bool = False

    @property
    def count(self) -> int:
        return math.prod(self.counts)

    @cached_property
    def _components(self) -> np.ndarray:
        """[component, joint action], counted from 0."""
        return np.indices(self.counts).reshape(len(self.counts), -1)

    def list_names(self) -> list[str]:
        """Return each joint action's components, joined by underscores."""
        return ["_".join(map(str, row)) for row in (self._components.T + self.starts).tolist()]

    def decode(self, index: int) -> Any:
        """Return the action that the environment's `step` takes for joint action `index`."""
        if not self.shape:
            return self.starts[0] + index
        return (self._components[:, index] + self.starts).astype(self.dtype).reshape(self.shape)

    def sample(self, rng: np.random.Generator, mask: np.ndarray) -> Any:
        """Draw uniformly from the actions that an encoded mask allows."""
        valid_actions = np.flatnonzero(mask)
        return int(valid_actions[rng.integers(len(valid_actions))])

    def parse_mask_flags(self, mask: Any) -> np.ndarray:
        """Return the entries of `mask` as booleans, or raise `InputError`."""
        flags = flatten_value(mask)
        if self.is_binary and len(flags) == len(self.counts) and np.isin(flags, (0, 1, 2)).all():
            flags = np.column_stack([flags != 1, flags != 0]).ravel()
        is_valid = flags == 1
        if not (is_valid | (flags == 0)).all():
            raise InputError(f"the action mask must contain only 0 and 1, but it is {mask!r}")
        return np.asarray(is_valid)

    def encode_mask(self, mask: Any) -> np.ndarray:
        """Return whether each joint action is valid.

        Args:
            mask: A flag for each value of each component, concatenated or as a tuple of arrays; a
                flag for each joint action; or for `MultiBinary`, Gymnasium's codes 0, 1 and 2.

        Raises:
            InputError: The mask has another size, or other values.
        """
        flags = is_valid = self.parse_mask_flags(mask)
        if len(self.counts) > 1 and len(flags) == sum(self.counts):
            first_indices = np.cumsum(self.counts) - self.counts
            return np.asarray(is_valid[self._components + first_indices[:, None]].all(axis=0))
        if len(flags) != self.count:
            raise InputError(
                f"the action mask has {len(flags)} entries, not {sum(self.counts)}: "
                "give one flag for each value of each action component"
            )
        return is_valid

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        values = json.loads(text)
        tuples = {key: tuple(value) for key, value in values.items() if isinstance(value, list)}
        return cls(**values | tuples)
