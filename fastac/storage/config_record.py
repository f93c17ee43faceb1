"""One configuration of a sweep: its identity, and the datasets that it stores."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fastac.errors import join_truncated
from fastac.schema import Schedule, Schema
from fastac.settings.training import IMPLIED_VALUES, Settings

DEFAULT_SETTINGS = vars(Settings())
# The attribute with the fingerprints that fastac 0.1.0 stored for the same code, as JSON.
PREVIOUS_FINGERPRINTS = "previous_fingerprints"


@dataclass
class ConfigRecord:
    """The stored description of one model with one choice of settings."""

    number: int
    model: str
    model_group: str  # one name has several models when the discount is a grid axis
    source: str
    base_directory: str  # what relative paths in `source` and `settings` start from
    settings: dict[str, Any]  # as resolved
    explicit_settings: list[str]  # the names of those that the user gave
    fingerprints: dict[str, str]
    extendable: bool
    schema: Schema
    seeds: list[int]  # of the whole sweep
    shard_seeds: list[int]  # those that belong in this file: fewer in a shard
    numerics_version: int = 1  # runs of different versions are never mixed in a configuration

    @property
    def label(self) -> str:
        """How messages name it, such as "configuration 0 (tiger)"."""
        return f"configuration {self.number} ({self.model})"

    @property
    def iterations(self) -> int:
        return self.settings["iterations"]

    @property
    def holds_out_best(self) -> bool:
        """Whether `best_return` is from episodes that did not select the best policy."""
        return "held_out_return" in self.schema.quantities

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Everything that determines the numbers, with hashes instead of names and paths."""
        identity = {"model": None} | DEFAULT_SETTINGS | self.settings | self.fingerprints
        identity["total_steps"] = None  # it is only a way to set the iterations
        if identity["critic_features"] and identity["policy_features"]:
            identity["features"] = None  # it is only a way to set those two
        return identity | {
            name: None for name, value in IMPLIED_VALUES.items() if identity[name] == value
        }

    def get_identity_key(self, named: bool = False, without: str = "") -> tuple[Any, ...]:
        """Return `identity` as a dict key.

        Args:
            named: Whether the key includes the model's name.
            without: The name of a setting to exclude.
        """
        values = (value for name, value in self.identity.items() if name != without)
        return self.model if named else None, *values

    def is_continuation_of(self, other: ConfigRecord) -> bool:
        """Whether these runs begin with those of `other`, which differs at most in iterations."""
        is_extension = self.iterations > other.iterations and other.extendable and self.extendable
        return is_extension or self.iterations == other.iterations

    @cached_property
    def curves(self) -> dict[str, Schedule]:
        """The schedule of each quantity whose first axis is iterations."""
        return {
            name: axis
            for name, quantity in self.schema.quantities.items()
            if quantity.axes and isinstance(axis := self.schema.axes[quantity.axes[0]], Schedule)
        }

    def get_shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of the quantity `name` for one seed."""
        return tuple(len(self.schema.axes[axis]) for axis in self.schema.quantities[name].axes)

    @property
    def run_bytes(self) -> int:
        """The size of one run's quantities."""
        return 8 * sum(math.prod(self.get_shape(name)) for name in self.schema.quantities)


def map_previous_model_hashes(configs: Iterable[ConfigRecord]) -> dict[str, str]:
    """Map the hashes that fastac 0.1.0 gave to models to their current hashes.

    A configuration records its previous hash once its code has been verified, which also
    identifies the model in configurations that were never resumed.
    """
    return {
        json.loads(str(previous))["model"]: config.fingerprints["model"]
        for config in configs
        if (previous := config.schema.attributes.get(PREVIOUS_FINGERPRINTS))
    }


def describe_differences(stored: ConfigRecord, other: ConfigRecord) -> list[str]:
    """Describe each difference between the identities of `stored` and `other`."""
    changed_names = [
        name for name, value in stored.identity.items() if other.identity.get(name) != value
    ]
    if stored.model == other.model and {"discount", "first_observation"} & set(changed_names):
        # The model's hash depends on those settings.
        changed_names = [name for name in changed_names if name != "model"]
    old, new = ({"model": config.model, **config.settings} for config in (stored, other))
    return [
        f"{name} {old.get(name)} has changed"
        if old.get(name) == new.get(name)
        else f"{name} is {old.get(name)} there and {new.get(name)} here"
        for name in changed_names
    ]


def describe_runs(runs: Iterable[tuple[ConfigRecord, int]]) -> str:
    """List runs, as in "configuration 0 (tiger) seeds 1, 3; configuration 2 (tiger) seed 0"."""
    seeds_by_label: dict[str, list[str]] = {}
    for config, seed in runs:
        seeds_by_label.setdefault(config.label, []).append(str(seed))
    descriptions = [
        f"{label} {'seeds' if len(seeds) > 1 else 'seed'} {join_truncated(seeds, ', ')}"
        for label, seeds in seeds_by_label.items()
    ]
    return join_truncated(descriptions, "; ")
