"""Run SARSOP's `pomdpsol`, which is no part of this project, and read its final bounds."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import fastac
from fastac.errors import FastacError
from fastac.models.finite import Model

# Time, trials, backups, lower bound, upper bound, width, alpha vectors and beliefs.
_ROW = re.compile(r"^ *([\d.e+-]+) +\d+ +\d+ +(\S+) +(\S+) +(\S+) +\d+ +\d+ *$", re.MULTILINE)
_MAX_LOAD_SECONDS = 600


class SarsopResult(NamedTuple):
    """SARSOP's last report, to six digits. `seconds` is CPU time, without reading the model."""

    seconds: float
    lower_bound: float
    upper_bound: float
    width: float


def find_sarsop() -> str | None:
    """Return the path of `pomdpsol`, or None if it is not on PATH."""
    return shutil.which("pomdpsol")


def run_sarsop(program: str, model: Model, timeout: float, precision: float) -> SarsopResult:
    """Solve `model` with SARSOP.

    A POMDPX file is passed as it is, so that SARSOP can use its fully observed variables.

    Raises:
        FastacError: SARSOP cannot be given this model, or reported no bounds.
    """
    with TemporaryDirectory() as directory:
        path = Path(model.source).absolute()
        if path.suffix.lower() != ".pomdpx":
            if model.first_observation is not None:
                raise FastacError("only a .pomdpx file can give it a first observation")
            path = Path(directory, "model.pomdp")
            fastac.write_pomdp(model, path)
        limits = ["--timeout", repr(timeout), "--precision", repr(precision)]
        try:
            process = subprocess.run(
                [program, str(path), *limits, "--output", os.devnull],
                capture_output=True,
                cwd=directory,
                errors="replace",
                timeout=_MAX_LOAD_SECONDS + 20 * timeout,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise FastacError(str(error)) from None
    if process.returncode or not (rows := _ROW.findall(process.stdout)):
        last_line = (process.stdout + process.stderr).strip().rpartition("\n")[2]
        raise FastacError(f"it ended with status {process.returncode}: {last_line}")
    return SarsopResult(*map(float, rows[-1]))
