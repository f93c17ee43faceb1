"""The command and the versions that are stored with results."""

import shlex
import sys
from pathlib import Path

import fastac

_LIBRARIES = ("numpy", "scipy", "numba", "h5py")
PROVENANCE_KEYS = ("command", *(f"{name}_version" for name in ("fastac", "python", *_LIBRARIES)))


def collect_provenance() -> dict[str, str]:
    """Return the command, and the versions of fastac and of the libraries that it has loaded."""
    loaded = (sys.modules[name] for name in _LIBRARIES if name in sys.modules)
    return {
        "fastac_version": fastac.__version__,
        "command": shlex.join([Path(argument).name for argument in sys.argv[:1]] + sys.argv[1:]),
        "python_version": sys.version.split()[0],
        **{f"{module.__name__}_version": module.__version__ for module in loaded},
    }
