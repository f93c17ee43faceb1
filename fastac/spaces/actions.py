"""Action spaces that cannot be enumerated: continuous ones, and large factored ones."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastac.errors import InputError
from fastac.spaces.encoders import ActionEncoder
from fastac.spaces.variables import flatten_value


@dataclass(frozen=True)
class ComponentActionEncoder(ActionEncoder):
    """An action is a vector of components instead of an index. Only networks can choose it.

    A discrete component counts from 0. A continuous space has `lows` and `highs`, and zeros as its
    `counts` and `starts`.
    """

    lows: tuple[float, ...] = ()
    highs: tuple[float, ...] = ()

    @classmethod
    def from_bounds(cls, lows: Any, highs: Any, dtype: str = "float64") -> ComponentActionEncoder:
        """Return the encoder of a continuous space with these arrays of bounds."""
        zeros = (0,) * np.size(lows)
        bounds = (tuple(np.ravel(values).astype(float).tolist()) for values in (lows, highs))
        return cls(zeros, zeros, np.shape(lows), dtype, False, *bounds)

    @property
    def count(self) -> int:
        """The number of continuous components, or of the values of all discrete ones."""
        return len(self.lows) or sum(self.counts)

    def list_names(self) -> list[str]:
        if self.lows:
            return [f"action{index}" for index in range(len(self.lows))]
        components = enumerate(zip(self.starts, self.counts, strict=True))
        return [f"action{i}_{start + j}" for i, (start, count) in components for j in range(count)]

    def decode(self, index: Any) -> Any:
        """Return the action that the environment's `step` takes for a vector of components."""
        return np.add(index, self.starts).astype(self.dtype).reshape(self.shape)

    def sample(self, rng: np.random.Generator, mask: np.ndarray) -> Any:
        if self.lows:
            widths = np.subtract(self.highs, self.lows)
            lows = np.where(widths < 1e6, self.lows, np.clip(-1.0, self.lows, self.highs))
            values = lows + np.where(widths < 1e6, widths, 2.0) * rng.random(len(lows))
            return values.clip(self.lows, self.highs)
        return np.array(
            [np.argmax(part) for part in self._split(mask * (1 + rng.random(len(mask))))]
        )

    def encode_mask(self, mask: Any) -> np.ndarray:
        """Return a flag for each value of each component. All are false if one has no valid value.

        Raises:
            InputError: The actions are continuous, or the mask has another size or other values.
        """
        if self.lows:
            raise InputError("continuous actions cannot be masked: pass action_masks=False")
        is_valid = self.parse_mask_flags(mask)
        if len(is_valid) != self.count:
            raise InputError(
                f"the action mask has {flatten_value(mask).size} entries, not {self.count}: "
                "give one flag for each value of each action component"
            )
        return is_valid & all(part.any() for part in self._split(is_valid))

    def _split(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, np.cumsum(self.counts)[:-1])


def parse_action_encoder(text: str) -> ActionEncoder:
    """Invert `to_json` for either kind of encoder."""
    return (ComponentActionEncoder if "lows" in json.loads(text) else ActionEncoder).from_json(text)
