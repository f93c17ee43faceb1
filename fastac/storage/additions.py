"""Finds the groups, datasets and attributes that a user added to a results file, and keeps them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np

from fastac.errors import InputError, join_truncated
from fastac.schema import Schedule
from fastac.storage import hdf5
from fastac.storage.format_v1 import get_group_name
from fastac.storage.provenance import PROVENANCE_KEYS
from fastac.storage.sweep_state import SweepState

_SCALE_REFERENCES = frozenset({"DIMENSION_LIST", "REFERENCE_LIST"})
_DATASET_ATTRIBUTES = frozenset({"units", "description", "CLASS", "NAME"})


@dataclass(frozen=True)
class _Node:
    """A group or dataset that fastac writes."""

    attributes: frozenset[str] = _DATASET_ATTRIBUTES
    axis_values: Any = None  # of a dimension scale that changes when a sweep grows


@dataclass(frozen=True)
class _Addition:
    kind: Literal["group", "dataset", "attribute", "link", "hard link"]
    file: Path
    source_path: str
    link: Any = None  # a soft or external link, or the path that a hard link refers to
    scales: tuple[tuple[int, str], ...] = ()  # a dataset's axes, each with its scale's new path


@dataclass
class Additions:
    """What users added to the files that a new file, with `state`, replaces or merges."""

    state: SweepState
    # By path in the new file and attribute name, which is empty for an object. Parents come first.
    _items: dict[tuple[str, str], _Addition] = field(default_factory=dict)

    def collect(self, path: Path, stored: SweepState, numbers: Mapping[int, int]) -> None:
        """Add the additions of one results file.

        Args:
            path: The file.
            stored: The sweep that its index describes.
            numbers: The new number of each of its configurations that the new file has.

        Raises:
            InputError: Some additions cannot be kept. The message names them.
        """
        with hdf5.open_file(path) as file:
            scanner = _Scanner(path, file, stored, self.state, numbers)
            for key, addition in scanner.scan():
                if not _is_equal(self._items.setdefault(key, addition), addition, key[1]):
                    reason = f"differs from that of {self._items[key].file}"
                    scanner.add_problem(addition.source_path, key[1], reason)
        if scanner.problems:
            raise InputError(
                f"{path} has additions that the new file cannot keep: "
                f"{join_truncated(scanner.problems, '; ')}. "
                "Rename them, or move them to another file"
            )

    @property
    def size(self) -> int:
        """An upper bound on the bytes that they add to a file."""
        return sum(path.stat().st_size for path in self._list_files())

    @property
    def parent_paths(self) -> set[str]:
        """The paths in the new file of all objects that have an addition at or below them."""
        parts = {tuple(path.split("/")) for path, _ in self._items}
        return {"/".join(names[: count + 1]) for names in parts for count in range(len(names))}

    def write(self, target: Any) -> None:
        """Copy them into the open file `target`, once fastac's own objects are written."""
        for path in self._list_files():
            with hdf5.open_file(path) as source:
                for key, addition in self._items.items():
                    if addition.file == path:
                        _copy_addition(addition, source, target, *key)
        for (path_in_target, _), addition in self._items.items():
            for axis, scale_path in addition.scales:
                target[path_in_target].dims[axis].attach_scale(target[scale_path])

    def _list_files(self) -> list[Path]:
        return list(dict.fromkeys(addition.file for addition in self._items.values()))


class _Scanner:
    """Compares one file with the tree that fastac wrote, and maps its paths to the new file."""

    def __init__(
        self, path: Path, file: Any, stored: SweepState, new: SweepState, numbers: Mapping[int, int]
    ) -> None:
        self.problems: list[str] = []
        self._path, self._file = path, file
        self._old_nodes = _list_nodes(stored, stored.unstored_names)
        self._new_nodes = _list_nodes(new)
        self._first_paths: dict[Any, str] = {}  # of objects with several hard links
        self._renamed: dict[str, str | None] = {}
        new_configs = {config.number: config for config in new.configs}
        for config in stored.configs:
            config_path, model_path = f"/{get_group_name(config)}", f"/models/{config.model_group}"
            self._renamed[config_path] = None
            self._renamed.setdefault(model_path, None)
            if config.number in numbers:
                new_config = new_configs[numbers[config.number]]
                self._renamed[config_path] = f"/{get_group_name(new_config)}"
                self._renamed[model_path] = f"/models/{new_config.model_group}"

    def scan(self) -> Iterator[tuple[tuple[str, str], _Addition]]:
        """Yield each addition that can be kept, with its key in the new file."""
        additions: list[tuple[str, str, _Addition]] = []
        pending: list[str] = []
        for path, node in self._old_nodes.items():
            if (instance := self._file.get(path)) is not None:
                self._find_first_path(instance, path)
                additions += self._scan_attributes(instance, path, node.attributes)
                pending += (
                    child
                    for child in _list_children(instance, path)
                    if child not in self._old_nodes
                )
        for path in pending:  # grows as the user's groups are entered
            addition = self._scan_object(path)
            additions.append((path, "", addition))
            if addition.kind in ("group", "dataset"):
                additions += self._scan_attributes(self._file[path], path, frozenset())
                pending += _list_children(self._file[path], path)
        for path, attribute, addition in additions:
            new_path = self._map_path(path)
            new_node = self._new_nodes.get(new_path or "")
            if new_path is None:
                self.add_problem(path, attribute, "belongs to an object that the new file lacks")
            elif new_node and (not attribute or attribute in new_node.attributes):
                self.add_problem(path, attribute, "has a name that fastac now uses")
            else:
                yield (new_path, attribute), addition

    def add_problem(self, path: str, attribute: str, reason: str) -> None:
        name = f"the attribute {attribute} of {path}" if attribute else path
        self.problems.append(f"{name} {reason}")

    def _scan_attributes(
        self, instance: Any, path: str, own_names: frozenset[str]
    ) -> Iterator[tuple[str, str, _Addition]]:
        for name in instance.attrs:
            if name not in own_names and name not in _SCALE_REFERENCES:
                self._check_type(instance.attrs.get_id(name), path, name)
                yield path, name, _Addition("attribute", self._path, path)

    def _scan_object(self, path: str) -> _Addition:
        link = self._file.get(path, getlink=True)
        if isinstance(link, h5py.SoftLink):
            return _Addition(
                "link", self._path, path, h5py.SoftLink(self._map_link(path, link.path))
            )
        if isinstance(link, h5py.ExternalLink):
            return _Addition("link", self._path, path, link)
        instance = self._file[path]
        if (first_path := self._find_first_path(instance, path)) != path:
            return _Addition("hard link", self._path, path, self._map_link(path, first_path))
        if isinstance(instance, h5py.Group):
            return _Addition("group", self._path, path)
        scales = []
        if isinstance(instance, h5py.Dataset):
            self._check_type(instance.id, path, "")
            for axis, dimension in enumerate(instance.dims):
                for scale in dimension.values():
                    scale_path = self._find_first_path(scale, scale.name)
                    scales.append((axis, self._map_link(path, scale_path)))
                    old, new = self._old_nodes.get(scale_path), self._new_nodes.get(scales[-1][1])
                    if old and new and old.axis_values != new.axis_values:
                        self.add_problem(
                            path, "", f"has the dimension scale {scale_path}, which changes"
                        )
            if instance.shape and not len(instance.dims[0]):
                self._check_row_order(path, instance.shape[0])
        return _Addition("dataset", self._path, path, scales=tuple(scales))

    def _check_row_order(self, path: str, row_count: int) -> None:
        """A dataset with one row for each run of its group must still line up with those runs."""
        parent = path.rpartition("/")[0]
        scale_path = f"{parent}/{'run' if parent == '/summary' else 'seed'}"
        old = self._old_nodes.get(scale_path)
        new = self._new_nodes.get(self._map_path(scale_path) or "")
        if not (old and new and old.axis_values) or len(old.axis_values) != row_count:
            return
        if new.axis_values[:row_count] != old.axis_values:
            self.add_problem(path, "", f"has the length of {scale_path}, whose rows move")

    def _check_type(self, identifier: Any, path: str, attribute: str) -> None:
        if identifier.get_type().detect_class(h5py.h5t.REFERENCE):
            self.add_problem(path, attribute, "holds HDF5 references")

    def _find_first_path(self, instance: Any, path: str) -> str:
        info = h5py.h5o.get_info(instance.id)
        return self._first_paths.setdefault(info.addr, path) if info.rc > 1 else path

    def _map_link(self, path: str, destination: str) -> str:
        if (new_destination := self._map_path(destination)) is None:
            self.add_problem(path, "", f"refers to {destination}, which the new file lacks")
        return new_destination or destination

    def _map_path(self, path: str) -> str | None:
        """Return the path in the new file, or None if that lacks it or a parent of it."""
        prefix = "/".join(path.split("/")[:3])
        if (new_prefix := self._renamed.get(prefix, prefix)) is None:
            return None
        new_path = new_prefix + path.removeprefix(prefix)
        own_path = path
        while own_path and own_path not in self._old_nodes:
            own_path = own_path.rpartition("/")[0]
        new_own_path = new_path.removesuffix(path.removeprefix(own_path)) or "/"
        return new_path if new_own_path in self._new_nodes else None


def _list_children(instance: Any, path: str) -> list[str]:
    names = instance if isinstance(instance, h5py.Group) else ()
    return [f"{path.rstrip('/')}/{name}" for name in names]


def _list_nodes(
    state: SweepState, excluded_names: frozenset[str] = frozenset()
) -> dict[str, _Node]:
    """Return the tree that `write_results` writes for `state`, by path.

    Args:
        state: The sweep.
        excluded_names: Summary columns and attributes of configurations to omit.
    """
    plain_group = _Node(frozenset())
    root = {"format_version", "kind", "id", "shard", *PROVENANCE_KEYS}
    nodes = {"/": _Node(frozenset(root))}
    nodes |= dict.fromkeys(("/summary", "/models", "/configs", "/resume"), plain_group)
    nodes |= dict.fromkeys(("/resume/index", "/resume/states"), _Node())
    columns = state.build_summary(state.configs[:1]).keys() - excluded_names
    nodes |= {f"/summary/{name}": _Node() for name in sorted(columns)}
    runs = [(config.number, seed) for config, seed in state.iterate_runs()]
    nodes["/summary/run"] = _Node(axis_values=runs)

    def add_array(path: str, values: Any) -> None:
        nodes[path] = _Node()
        if (rank := len(np.shape(values))) != 1:
            nodes.update({f"{path}_axis{axis}": _Node() for axis in range(rank)})

    for name, model in state.models.items():
        nodes[f"/models/{name}"] = _Node(frozenset({"content_hash", *model.baselines}))
        for key, values in model.arrays.items():
            add_array(f"/models/{name}/{key}", values)
    for config in state.configs:
        group, schema = f"/{get_group_name(config)}", config.schema
        nodes[group] = _Node(frozenset(state.describe_configuration(config)) - excluded_names)
        nodes[f"{group}/seed"] = _Node(axis_values=config.shard_seeds)
        for name, axis in schema.axes.items():
            nodes[f"{group}/{name}"] = _Node(
                axis_values=axis if isinstance(axis, Schedule) else None
            )
        nodes |= {f"{group}/{name}": _Node() for name in schema.quantities}
        for path, constant in schema.constants.items():
            nodes[f"{group}/{path.rpartition('/')[0]}"] = plain_group
            add_array(f"{group}/{path}", constant.values)
    return nodes


def _is_equal(first: _Addition, second: _Addition, attribute: str) -> bool:
    """Whether two additions with the same key are interchangeable."""
    if first is second:
        return True
    if (first.kind, repr(first.link), first.scales) != (
        second.kind,
        repr(second.link),
        second.scales,
    ):
        return False
    if first.kind not in ("attribute", "dataset"):
        return True
    values = []
    for addition in (first, second):
        with hdf5.open_file(addition.file) as file:
            instance = file[addition.source_path]
            if isinstance(instance, h5py.Datatype) and not attribute:
                values.append(instance.dtype.str)
            else:
                values.append(instance.attrs[attribute] if attribute else instance[()])
    return hdf5.hash_dataset(values[0]) == hdf5.hash_dataset(values[1])


def _copy_addition(
    addition: _Addition, source: Any, target: Any, path: str, attribute: str
) -> None:
    match addition.kind:
        case "attribute":
            attributes = source[addition.source_path].attrs
            stored = attributes.get_id(attribute)
            memory_type = None if stored.dtype.hasobject else stored.get_type()
            copy = h5py.h5a.create(
                target[path].id, attribute.encode(), stored.get_type().copy(), stored.get_space()
            )
            if stored.shape is not None:
                values = np.empty(stored.shape, stored.dtype)
                stored.read(values, memory_type)
                copy.write(values, memory_type)
        case "group":
            target.create_group(path)
        case "dataset":
            source.copy(addition.source_path, target, path, without_attrs=True)
        case "link":
            target[path] = addition.link
        case "hard link":
            target[path] = target[addition.link]
