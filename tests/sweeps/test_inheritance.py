"""A sweep stored before a setting existed continues with the value that it implies."""

import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import fastac

# Stored by release 0.1.0: tiger with these options and 4 iterations.
STORED = Path(__file__).parents[1] / "data" / "high-discount-v1.h5"
OPTIONS = {"discount": 0.9999, "td_steps": 300, "npg_steps": 300, "seeds": 1}


def test_stored_sweep_extends_without_stratification(tmp_path):
    path = Path(shutil.copy(STORED, tmp_path))
    assert tomllib.loads(fastac.open_results(path).to_toml())["visitation_exponent"] == 1
    for iterations in (8, 12):
        options = OPTIONS | {"critic": ["asymmetric", "symmetric"], "iterations": iterations}
        extended = fastac.train("tiger", path, **options)
        expected = fastac.train("tiger", visitation_exponent=1, **options)
        for run, expected_run in zip(extended, expected, strict=True):
            np.testing.assert_allclose(run.policy, expected_run.policy, rtol=1e-6)
    assert not np.allclose(fastac.train("tiger", **options)[0].policy, extended[0].policy)
    with pytest.raises(fastac.InputError, match="visitation_exponent"):
        fastac.train("tiger", path, visitation_exponent=0.5, **options)
