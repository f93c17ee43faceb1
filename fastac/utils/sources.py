"""The one parser of arguments that may be names, paths, `FILE:CONFIG` or `FILE:NAME`.

It uses os.path because pathlib raises on text that a user may type, such as a very long name.
"""

# ruff: noqa: PTH111, PTH112, PTH113, PTH118, PTH123
import re
from os.path import expanduser, isdir, isfile, join
from typing import Any

POLICY_SETTINGS = ("initial_policy", "expert")  # these may name results, with any suffix
# Followed by a hash, it names an array or a function from Python in resolved settings.
CUSTOM_PREFIX = "array:"
_RESULTS_SUFFIXES = (".h5", ".hdf5")
_SETTING_FILE_SUFFIXES = (".npz", ".npy", ".py", *_RESULTS_SUFFIXES)
_STORED_MODEL = re.compile(r"(.*\.(?:h5|hdf5)):(.*)", re.IGNORECASE)  # a name may have colons
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def list_candidate_paths(source: str) -> list[str]:
    """Return the paths that `source` may refer to: itself, and the `FILE` of `FILE:NAME`."""
    return [path for path in (source, source.rpartition(":")[0]) if path]


def split_config_suffix(source: str) -> tuple[str, int | None]:
    """Split `FILE:CONFIG` into the path and the number. A plain path has the number None."""
    path, _, number = source.rpartition(":")
    has_number = path and number.strip().isdecimal() and not isfile(expanduser(source))
    return (path, int(number)) if has_number else (source, None)


def split_stored_model(source: object) -> tuple[str, str] | None:
    """Split `results.h5:NAME` into the path and the model's name, or return None."""
    if not isinstance(source, str):
        return None
    match = _STORED_MODEL.fullmatch(source)
    return (match[1], match[2].strip()) if match else None


def is_file_reference(value: Any) -> bool:
    """Whether a setting's value names a file: `a.npz`, `a.npy`, `a.h5`, `a.h5:3` or `a.py:name`."""
    return isinstance(value, str) and any(
        path.lower().endswith(_SETTING_FILE_SUFFIXES) for path in list_candidate_paths(value)
    )


def is_custom_reference(value: Any) -> bool:
    """Whether a resolved setting names a user's file, array or function instead of a built-in."""
    return is_file_reference(value) or (isinstance(value, str) and value.startswith(CUSTOM_PREFIX))


def is_existing_file_reference(value: str) -> bool:
    """Whether a setting's value names a file that exists."""
    return is_file_reference(value) and any(map(isfile, list_candidate_paths(value)))


def is_results_path(source: str) -> bool:
    """Whether an argument that may also name a model refers to results, finished or not."""
    source = expanduser(source).rstrip("/")
    if source.lower().endswith((*_RESULTS_SUFFIXES, ".parts")) or isdir(source + ".parts"):
        return True
    if not isfile(source):
        return False
    try:
        with open(source, "rb") as file:
            return file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE
    except OSError:
        return False


def resolve_relative_path(name: str, value: Any, base_directory: str) -> Any:
    """Join `value` to `base_directory` if it is a path, and otherwise return it unchanged.

    Args:
        name: "model", or the name of the setting.
        value: The model, or the setting's value.
        base_directory: The directory that a relative path starts from.
    """
    if not isinstance(value, str):
        return value
    value = value.strip()
    if name == "model":  # built-ins and Gymnasium ids have no dot or slash before their colon
        prefix = value.partition(":")[0]
        is_path = "." in prefix or "/" in prefix or isfile(join(base_directory, value))
    else:
        is_path = is_file_reference(value) or (
            name in POLICY_SETTINGS and not value.startswith(CUSTOM_PREFIX)
        )
    return join(base_directory, expanduser(value)) if is_path else value
