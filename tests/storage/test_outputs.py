"""Outputs are atomic, replace no input, and work on file systems that lack some calls."""

import errno
import logging
import os
import pickle
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.fake_trainer import assert_results_complete

import fastac
from fastac.results.output_files import write_derived_file
from fastac.storage import hdf5, locking
from fastac.utils.interruption import Interrupted
from fastac_cli.commands.run import run

pytestmark = pytest.mark.usefixtures("fake_trainer")


def list_names():
    return sorted(path.name for path in Path().iterdir())


def test_concurrent_writers_in_one_directory_keep_their_own_rows():
    barrier = threading.Barrier(2)

    def write(name):
        with write_derived_file(name, ".csv") as path:
            path.write_text(name)
            barrier.wait(timeout=30)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, ["a.csv", "b.csv"]))
    assert [Path(name).read_text() for name in list_names()] == ["a.csv", "b.csv"]


@pytest.mark.parametrize("create_link", [os.symlink, os.link])
def test_output_replaces_no_input_through_a_link(create_link):
    results = fastac.train("tiger", "a.h5")
    fastac.write_pomdp(fastac.load_model("tiger"), "model")
    Path("sweep").write_text('model = "tiger"')
    before = {name: Path(name).read_bytes() for name in list_names()}
    writers = [
        ("model", ".h5", lambda out: fastac.train("tiger", out, overwrite=True)),
        ("model", ".h5", lambda out: fastac.merge(["a.h5"], out, overwrite=True)),
        ("model", ".csv", lambda out: results.to_csv(out, overwrite=True)),
        ("sweep", ".h5", lambda out: fastac.sweep("sweep", out, overwrite=True)),
        ("a.h5", ".csv", lambda out: results.to_csv(out, overwrite=True)),
        ("a.h5", ".h5", lambda out: fastac.merge(["a.h5"], out, overwrite=True)),
        ("a.h5", ".h5", lambda out: fastac.train("a.h5:tiger", out, overwrite=True)),
        (
            "a.h5",
            ".h5",
            lambda out: fastac.train("tiger", out, initial_policy="a.h5:0", overwrite=True),
        ),
    ]
    for index, (target, suffix, write) in enumerate(writers):
        create_link(target, out := f"link{index}{suffix}")
        with pytest.raises(fastac.InputError, match=r"would replace|holds results|the inputs"):
            write(out)
    assert {name: Path(name).read_bytes() for name in before} == before


def test_export_and_evaluate_do_not_replace_their_results_file():
    source = Path(__file__).parents[1] / "data" / "format_v1" / "markov.h5"
    source.copy("a.h5")
    Path("policy.npz").symlink_to("a.h5")
    with pytest.raises(fastac.InputError, match="holds results"):
        fastac.export_policy("a.h5", "policy.npz", overwrite=True)
    with pytest.raises(fastac.InputError, match="one of the inputs"):
        fastac.evaluate("tiger", "a.h5", out="a.h5", overwrite=True)
    assert Path("a.h5").read_bytes() == source.read_bytes()


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_file_system_without_flock_or_directory_fsync(monkeypatch, code):
    open_hdf5, fsync = h5py.File, os.fsync

    def fail(*_):
        raise OSError(code, os.strerror(code))

    def open_without_locks(*arguments, **options):
        return open_hdf5(*arguments, **options) if options else fail()

    def sync_files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        fsync(descriptor)

    monkeypatch.setattr("fcntl.flock", fail)
    monkeypatch.setattr(h5py, "File", open_without_locks)
    monkeypatch.setattr(os, "fsync", sync_files_only)
    monkeypatch.setattr(locking, "_LEASE_SECONDS", 0.6)
    with locking.lock_output(Path("a.h5").resolve()) as output:
        marker = (output.parts / "lease").read_text()
        with pytest.raises(fastac.InputError, match="being written by process"):
            fastac.train("tiger", "a.h5")
    # As if a writer on another host had been killed.
    output.parts.mkdir()
    (output.parts / "lease").write_text(marker.replace(os.uname().nodename, "other-host"))
    assert_results_complete(fastac.train("tiger", "a.h5"))
    assert list_names() == ["a.h5"]


def test_writer_that_lost_its_lease_replaces_nothing():
    with locking.lock_output(Path("a.h5").resolve()) as output:
        output.lease_lost.set()
        with pytest.raises(fastac.FastacError, match="lease"), output.hdf5("evaluation", 0):
            pass
    assert not Path("a.h5").exists()


@pytest.mark.parametrize("out", [None, "a.h5"])
def test_results_can_be_pickled(out):
    results = fastac.train("tiger", out)
    assert_results_complete(pickle.loads(pickle.dumps(results)))
    for part in (results[0], results):
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(part)).policy, results.policy)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(results["policy"])), results.policy)


def test_evaluations_can_be_pickled():
    path = Path(__file__).parents[1] / "data" / "format_v1" / "evaluation.h5"
    computed = fastac.evaluate("tiger", sampler="expected", preset="paper", td_steps=10, seeds=1)
    for evaluation in [*fastac.open_evaluation(path), computed]:
        copy = pickle.loads(pickle.dumps(evaluation))
        np.testing.assert_equal(copy.as_plain(tables=True), evaluation.as_plain(tables=True))


def test_file_names_that_are_not_utf8(cli, monkeypatch):
    # xdist cannot send a captured log with surrogates to its controller.
    monkeypatch.setattr(logging.getLogger("fastac"), "propagate", False)
    name = os.fsdecode("café".encode("latin-1"))
    fastac.write_pomdp(fastac.load_model("tiger"), f"{name}.pomdp")
    for _ in range(2):
        cli("run", f"{name}.pomdp", "-o", f"{name}.h5")
    assert "caf\N{REPLACEMENT CHARACTER}" in cli("info", f"{name}.h5").stdout
    cli("info", f"{name}.pomdp")
    cli("export", f"{name}.h5", "-o", f"{name}.csv")
    assert_results_complete(fastac.merge([f"{name}.h5"], "merged.h5"))


def test_merge_stops_on_a_signal_inside_a_finalizer(monkeypatch):
    class Signaler:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    def write_and_signal(*arguments):
        Signaler()
        write(*arguments)

    fastac.train("tiger", "a.h5")
    write = hdf5.write_block
    monkeypatch.setattr(hdf5, "write_block", write_and_signal)
    with pytest.raises(Interrupted, match=r"b\.h5 was not written"):
        fastac.merge(["a.h5"], "b.h5")
    assert list_names() == ["a.h5"]


def test_interrupt_without_out_names_the_file_to_resume(fake_trainer):
    fake_trainer.hook = lambda _: os.kill(os.getpid(), signal.SIGINT)
    with run.make_context("run", ["tiger"]) as context, pytest.raises(Interrupted) as error:
        run.invoke(context)
    assert f"with -o {list_names()[0].removesuffix('.parts')}" in str(error.value)
    assert "same command" not in str(error.value)


def test_signals_on_a_platform_without_sigusr1():
    code = (
        "import signal; del signal.SIGUSR1; from fastac.utils.interruption import SIGNALS;"
        "assert SIGNALS == (signal.SIGINT, signal.SIGTERM)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_pomdpx_file_under_another_suffix_is_never_replaced(tmp_path):
    path = tmp_path / "model.xml"
    path.write_text('<?xml version="1.0"?>\n<pomdpx version="1.0">\n</pomdpx>')
    with pytest.raises(fastac.InputError, match="would replace the model"):
        fastac.train("tiger", path, overwrite=True)
