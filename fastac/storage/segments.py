"""The names of the checkpoint segments in FILE.parts, which `journal` describes."""

import re
from collections.abc import Collection
from pathlib import Path

_SEGMENT_NAME = re.compile(r"(\d+)-[0-9a-f]+\.(plan|rows|states)")


def list_segments(parts: Path, suffix: str = "") -> list[Path]:
    """Return the segments in the directory `parts` whose names end in `suffix`, oldest first."""
    return sorted(path for path in parts.glob(f"*{suffix}") if _SEGMENT_NAME.fullmatch(path.name))


def remove_segments(parts: Path, keep: Collection[Path] = ()) -> None:
    """Delete the segments in the directory `parts`, except those in `keep`."""
    for path in list_segments(parts):
        if path not in keep:
            path.unlink()
