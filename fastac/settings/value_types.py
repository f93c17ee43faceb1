"""The static types of the values that options take in Python.

Objects of higher layers are described by protocols, since settings import none of them.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np


class HasShape(Protocol):
    """A dense or sparse array."""

    @property
    def shape(self) -> tuple[int, ...]: ...


class HasContentHash(Protocol):
    """A `Model`, `Simulator`, `Memory` or `FeatureMap`."""

    @property
    def content_hash(self) -> str: ...


class HasActionSpace(Protocol):
    """A Gymnasium environment."""

    @property
    def action_space(self) -> Any: ...


class HasFingerprints(Protocol):
    """`Results` or a `Configuration`."""

    @property
    def fingerprints(self) -> dict[str, str]: ...


class HasAbout(Protocol):
    """A `Policy`."""

    @property
    def about(self) -> dict[str, Any]: ...


type Axis[Value] = Value | Sequence[Value] | None  # a sequence is a grid axis
type Number = float | np.integer[Any] | np.floating[Any]  # a count may be written 1e6
type Boolean = bool | np.bool_
type ModelSource = str | os.PathLike[str] | HasContentHash | HasActionSpace
type CustomValue = (  # a name, a file, or the user's own object
    str
    | os.PathLike[str]
    | HasShape
    | Callable[..., Any]
    | Mapping[str, Any]
    | HasContentHash
    | HasFingerprints
    | HasAbout
)
type Table = Sequence[Sequence[float]]
