"""A stored quantity as an array that is read only where it is indexed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastac.storage.config_record import ConfigRecord
from fastac.storage.sweep_state import SweepState

StateReader = Callable[[Callable[[SweepState], Any]], Any]  # calls its argument with the files open


class Dataset:
    """One quantity of a configuration, [seed, *axes]. Indexing reads only the selected rows.

    Attributes:
        name: The quantity's name, such as "td_error".
        axes: The name of each axis.
        shape: The length of each axis.
        units: The units of the values.
        description: What the values mean.
    """

    def __init__(self, config: ConfigRecord, name: str, read_state: StateReader) -> None:
        self._config, self._read_state = config, read_state
        quantity = config.schema.quantities[name]
        self.units, self.description = quantity.units, quantity.description
        self.name, self.axes = name, ("seed", *quantity.axes)
        self.shape = (len(config.shard_seeds), *config.get_shape(name))
        self.ndim, self.dtype = len(self.shape), np.dtype(float)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> Any:
        """As in NumPy, but a list of seeds and a list of rows select independently."""
        key = list(key) if isinstance(key, tuple) else [key]
        ellipsis_index = next((axis for axis, part in enumerate(key) if part is Ellipsis), len(key))
        key[ellipsis_index : ellipsis_index + 1] = [slice(None)] * (
            self.ndim - len(key) + (ellipsis_index < len(key))
        )
        if len(key) > self.ndim:
            raise IndexError(f"{self.name} has the axes {', '.join(self.axes)}")
        seeds = np.array(self._config.shard_seeds, np.int64)[key[0]]
        row_count, *row_shape = self.shape[1:] or (1,)
        start, stop, rows = _find_row_range(key[1] if self.ndim > 1 else 0, row_count)
        block_index = (rows, *key[2:])

        def read(state: SweepState) -> np.ndarray:
            block = np.empty((stop - start, *row_shape))
            out = np.empty((seeds.size, *block[block_index].shape))
            for seed_index, seed in enumerate(seeds.ravel().tolist()):
                state.read_rows(block, self._config, seed, self.name, start)
                out[seed_index] = block[block_index]
            return out.reshape(seeds.shape + out.shape[1:])[()]

        return self._read_state(read)

    def __repr__(self) -> str:
        axes = ", ".join(f"{axis}: {n}" for axis, n in zip(self.axes, self.shape, strict=True))
        return f"<Dataset {self.name} [{axes}], in {self.units}: {self.description}>"


def _find_row_range(index: Any, row_count: int) -> tuple[int, int, Any]:
    """Return the range of rows that `index` touches, and the same index within that range."""
    if isinstance(index, slice):
        rows = range(row_count)[index]
        low, high = sorted((rows[0], rows[-1])) if rows else (0, -1)
        return low, high + 1, slice(None, None, rows.step)
    indices = np.asarray(index)
    indices = np.flatnonzero(indices) if indices.dtype == bool else indices
    if not indices.size:
        return 0, 0, slice(None)
    if indices.min() < -row_count or indices.max() >= row_count:
        raise IndexError(f"index {index} is outside an axis of length {row_count}")
    indices = indices % row_count
    return int(indices.min()), int(indices.max()) + 1, indices - indices.min()
