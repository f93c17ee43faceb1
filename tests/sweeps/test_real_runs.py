"""Storage and the scheduler with the real trainer, in real processes."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest

import fastac
from fastac_bench.crashes import assert_results_equal, run_crash_test

GRID = {"critic": "asymmetric,symmetric", "iterations": 60, "td_steps": 50, "npg_steps": 50}


def test_jobs_shards_and_extension_are_bit_identical(tmp_path):
    reference = fastac.train("cheese", jobs=1, snapshot_every=25, **GRID)
    options = GRID | {"snapshot_every": 25}
    assert_results_equal(fastac.train("cheese", tmp_path / "jobs.h5", jobs=3, **options), reference)
    shards = [tmp_path / f"{index}.h5" for index in range(3)]
    for index, path in enumerate(shards):
        fastac.train("cheese", path, shard=f"{index}/3", **options | {"iterations": 25, "seeds": 3})
    fastac.merge(shards, tmp_path / "all.h5")
    assert_results_equal(fastac.train("cheese", tmp_path / "all.h5", **options), reference)
    (tmp_path / "again.toml").write_text(reference.to_toml())
    assert_results_equal(fastac.sweep(tmp_path / "again.toml"), reference)


def test_results_do_not_depend_on_blas_thread_count(tmp_path):
    arguments = [
        "run",
        "random:60,5,21",
        "--sampler=expected",
        "--critic=symmetric",
        "--iterations=3",
    ]
    for threads in "12":
        command = [sys.executable, "-m", "fastac_cli", *arguments, "-o", tmp_path / f"{threads}.h5"]
        subprocess.run(command, check=True, env=os.environ | {"OPENBLAS_NUM_THREADS": threads})
    assert_results_equal(*(fastac.open_results(tmp_path / f"{threads}.h5") for threads in "12"))


def test_resume_after_sigkill_gives_identical_results(tmp_path):
    assert sum(run_crash_test(8, 0, tmp_path, iterations=3000)["during"].values()) == 8


def test_sigterm_checkpoints_and_sets_the_exit_status(tmp_path):
    path = tmp_path / "a.h5"
    options = ["--iterations", "1e7", "--seeds", "1", "--checkpoint-seconds", "0.05", "-o", path]
    command = [sys.executable, "-m", "fastac_cli", "run", "tiger", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not list(tmp_path.glob("*.parts/*.rows")):
            time.sleep(0.02)
        process.terminate()
        message = process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM and "unfinished" in message
    assert not path.exists() and fastac.open_results(path).iterations_done[0] > 0


def test_file_of_format_version_1_opens(cli):
    path = Path(__file__).parents[1] / "data" / "aliased-tiger-v1.h5"
    results = fastac.open_results(path)
    assert results.complete and results.distinguishing == ["critic"]
    run = results.select(critic="symmetric")
    with h5py.File(path) as file:
        assert file.attrs["format_version"] == 1
        for name in ["td_error", "expected_return", "policy", "policy_weights", "critic_weights"]:
            np.testing.assert_array_equal(run[name], file["configs/0001"][name][:], strict=True)
        np.testing.assert_array_equal(results.summary["final_return"], file["summary/final_return"])
    assert run.policy.sum(axis=-1) == pytest.approx(1)
    assert run.expected_return[:, 0] == pytest.approx(run.attributes["uniform_return"])
    assert fastac.Model.from_arrays(run.model_arrays).name == "aliased-tiger"
    assert "4 of 4 runs are finished" in cli("info", path).stdout


def test_derived_settings_are_not_distinguishing():
    results = fastac.train(["tiger", "cheese"], td_steps=[1, 10**4], npg_steps=1, iterations=1)
    assert "radius" in results.varying and results.distinguishing == ["model", "td_steps"]


def test_equivalent_feature_settings_resume(tmp_path):
    first = fastac.train("tiger", tmp_path / "a.h5", features="additive", **GRID)
    both = {"critic_features": "additive", "policy_features": "additive"}
    assert_results_equal(fastac.train("tiger", tmp_path / "a.h5", **both, **GRID), first)


def test_xarray_opens_a_real_file(tmp_path):
    xarray = pytest.importorskip("xarray")
    run = fastac.train("tiger", tmp_path / "a.h5", memory="controller:2", snapshot_every=9, **GRID)
    with xarray.open_datatree(tmp_path / "a.h5", engine="h5netcdf") as tree:
        np.testing.assert_array_equal(tree["configs/0001/policy"], run[1].policy)
        carry = tree["configs/0001/memory/carry"]
        np.testing.assert_array_equal(carry, run[1].constants["memory/carry"])
        assert carry.dims == ("carry_axis0", "carry_axis1")


def test_equal_constants_are_stored_once(tmp_path):
    options = GRID | {"memory": "window:1,window:2", "bootstrap": [1, 2], "iterations": 1}
    expected = fastac.train("tiger", **options)
    fastac.train("tiger", tmp_path / "a.h5", **options)
    merged = fastac.merge([tmp_path / "a.h5"], tmp_path / "b.h5")
    with h5py.File(tmp_path / "b.h5") as file:
        for group, actual, reference in zip(
            file["configs"].values(), merged, expected, strict=True
        ):
            np.testing.assert_equal(actual.constants, reference.constants)
            np.testing.assert_equal(
                {path: group[path][:] for path in actual.constants}, reference.constants
            )
        for name, distinct in [("memory", 2), ("features", 4)]:
            assert len({group[name].id for group in file["configs"].values()}) == distinct
