import errno
import os
import shutil
import signal
import threading
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.fake_trainer import (
    ITERATIONS_PER_ADVANCE,
    FakeRun,
    assert_results_complete,
    compute_positions,
)

import fastac
from fastac.algorithms.numerics import NUMERICS_VERSIONS
from fastac.settings.training import LINEAR_NAC, PPO
from fastac.storage import locking
from fastac.utils import files as file_utils
from fastac.utils.interruption import Interrupted

pytestmark = pytest.mark.usefixtures("fake_trainer")
PARTS = Path("a.h5.parts")


def snapshot_files():
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns)
        for path in Path().rglob("*")
        if path.is_file()
    }


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_resume_after_signal_repeats_no_iteration(fake_trainer, interrupt, signal_number):
    before = signal.getsignal(signal_number)
    assert (
        interrupt(70, "tiger", "a.h5", signal_number=signal_number).exit_status
        == 128 + signal_number
    )
    assert signal.getsignal(signal_number) == before
    assert not Path("a.h5").exists()
    partial = fastac.open_results("a.h5")
    assert partial.iterations_done.tolist() == [50, 28, 0, 0]
    assert np.isnan(partial.final_return).tolist() == [False, True, True, True]
    np.testing.assert_array_equal(
        partial.sampled_return[1], [*compute_positions(1, 27), *[np.nan] * 22]
    )
    assert_results_complete(fastac.train("tiger", "a.h5"))
    assert fake_trainer.iteration_count == 200 and not PARTS.exists()
    assert partial.sampled_return[1, -1] == compute_positions(1, 50)[-2]  # it reads the merged file


@pytest.mark.parametrize("preset", ["practical", "paper"])
def test_signal_during_the_final_evaluation_repeats_no_iteration(fake_trainer, monkeypatch, preset):
    get_outcome, has_stopped = FakeRun.get_outcome, threading.Event()

    def evaluate_until_stopped(run):
        os.kill(os.getpid(), signal.SIGTERM)
        has_stopped.wait(30)
        return get_outcome(run)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(FakeRun, "get_outcome", evaluate_until_stopped)
        fastac.train("tiger", "a.h5", seeds=1, preset=preset)
    has_stopped.set()
    partial = fastac.open_results("a.h5")
    assert partial.iterations_done.tolist() == [50] and not partial.complete
    assert_results_complete(fastac.train("tiger", "a.h5", seeds=1, preset=preset))
    assert fake_trainer.iteration_count == 50


def test_long_final_evaluation_is_preceded_by_a_checkpoint(monkeypatch):
    get_outcome = FakeRun.get_outcome

    def evaluate_until_stored(run):
        deadline = time.monotonic() + 10
        while fastac.open_results("a.h5").iterations_done[0] < 50:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return get_outcome(run)

    monkeypatch.setattr(FakeRun, "get_outcome", evaluate_until_stored)
    assert_results_complete(fastac.train("tiger", "a.h5", seeds=1, checkpoint_seconds=0.05))


def test_signal_waits_for_a_slow_step_of_a_run_with_unsaved_iterations(fake_trainer):
    def signal_during_slow_step(run):
        if run.iteration == 2 * ITERATIONS_PER_ADVANCE:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(1)

    fake_trainer.hook = signal_during_slow_step
    with pytest.raises(Interrupted):
        fastac.train("tiger", "a.h5", seeds=1)
    assert fastac.open_results("a.h5").iterations_done.tolist() == [3 * ITERATIONS_PER_ADVANCE]


def test_finished_sweep_is_not_rewritten(fake_trainer, caplog):
    fastac.train("tiger", "a.h5")
    before = snapshot_files()
    with caplog.at_level("INFO"):
        assert_results_complete(fastac.train("tiger", "a.h5", jobs=1))
    assert (
        "already finished" in caplog.text
        and snapshot_files() == before
        and fake_trainer.iteration_count == 200
    )


def test_extension_computes_only_new_iterations(fake_trainer, interrupt):
    fastac.train("tiger", "a.h5", critic="symmetric", seeds=2, first_seed=1, iterations=25)
    options = {"critic": "state,symmetric", "seeds": 4}
    interrupt(40, "tiger", "a.h5", iterations=40, **options)
    with h5py.File("a.h5") as file:
        assert file["configs/0000/td_error"].shape == (2, 25)
    for iterations in (60, 70):  # an evaluation falls on the last iteration, or does not
        results = fastac.train("tiger", "a.h5", iterations=iterations, **options)
        assert_results_complete(results)
        assert fake_trainer.iteration_count == 8 * iterations
    assert [configuration.settings["critic"] for configuration in results] == ["symmetric", "state"]


@pytest.mark.parametrize("extension", [{"iterations": 90}, {"seeds": 6}, {"bootstrap": [1, 2]}])
def test_interrupted_extension_leaves_finished_results_usable(fake_trainer, interrupt, extension):
    expected = fastac.train("tiger", "a.h5").final_return
    interrupt(20, "tiger", "a.h5", **extension)
    np.testing.assert_array_equal(fastac.open_results("a.h5")[0].final_return[:4], expected)
    assert not fastac.open_results(PARTS).complete
    before, iteration_count = snapshot_files(), fake_trainer.iteration_count
    assert_results_complete(fastac.train("tiger", "a.h5"))
    with pytest.raises(fastac.InputError, match="another, unfinished extension"):
        fastac.train("tiger", "a.h5", iterations=60)
    assert snapshot_files() == before and fake_trainer.iteration_count == iteration_count
    extended = fastac.train("tiger", "a.h5", **extension)
    assert_results_complete(extended)
    assert fake_trainer.iteration_count == extended.summary["iterations_done"].sum()


@pytest.mark.parametrize("extension", [{"iterations": 90}, {"seeds": 6}, {"bootstrap": [1, 2]}])
def test_compare_after_an_interrupted_extension(cli, interrupt, extension):
    critics = {"critic": "asymmetric,symmetric"}
    means = [run.final_return.mean() for run in fastac.train("tiger", "a.h5", **critics)]
    interrupt(20, "tiger", "a.h5", **critics, **extension)
    output = cli("compare", "a.h5").stdout
    assert all(f"{mean:g}" in output for mean in means)
    assert "8 of 8 runs" not in cli("info", PARTS).stdout


def test_grid_of_iterations_reuses_stored_runs(fake_trainer):
    fastac.train("tiger", "a.h5", iterations=[10, 20], seeds=1)
    results = fastac.train("tiger", "a.h5", iterations=[5, 10, 30], seeds=1)
    assert_results_complete(results)
    assert [configuration.settings["iterations"] for configuration in results] == [
        10,
        30,
        5,
    ] and fake_trainer.iteration_count == 45


@pytest.mark.parametrize(
    "change, message",
    [
        ({"td_rate": 0.2}, "td_rate is 0.1 there and 0.2 here"),
        ({"iterations": 20}, "iterations is 50 there and 20 here"),
        ({"iterations": 60}, "cannot be extended"),
        ({"seeds": 2}, "seeds 2, 3"),
        ({"critic": "state"}, "omits configuration 1"),
        ({"discount": 0.5}, r"\(tiger\), discount is 0.95 there and 0.5 here"),
        ({"model": "cheese"}, "model is tiger there and cheese here"),
        ({"shard": "0/2"}, "a whole sweep"),
    ],
)
def test_incompatible_sweep_raises_error_that_names_the_difference(change, message):
    options = {"model": "tiger", "critic": "state,symmetric", "preset": "paper", "td_rate": 0.1}
    fastac.train(out="a.h5", **options)
    before = snapshot_files()
    with pytest.raises(fastac.InputError, match=message):
        fastac.train(out="a.h5", **options | change)
    assert snapshot_files() == before
    assert_results_complete(fastac.train(out="a.h5", overwrite=True, **options | change))


def test_model_is_identified_by_content(fake_trainer):
    fastac.write_pomdp(fastac.load_model("tiger"), "m.pomdp")
    fastac.train("m.pomdp", "a.h5", seeds=1)
    shutil.copy("m.pomdp", "moved.pomdp")
    assert_results_complete(fastac.train("moved.pomdp", "a.h5", seeds=2))
    assert fake_trainer.iteration_count == 100
    Path("m.pomdp").unlink()
    fastac.write_pomdp(fastac.load_model("cheese", discount=0.95), "m.pomdp")
    with pytest.raises(fastac.InputError, match="model m has changed"):
        fastac.train("m.pomdp", "a.h5", seeds=2)


def test_new_release_number_does_not_block_extension(monkeypatch, fake_trainer):
    fastac.train("tiger", "a.h5")
    monkeypatch.setattr(fastac, "__version__", "99")
    assert_results_complete(fastac.train("tiger", "a.h5", seeds=5))
    assert fake_trainer.iteration_count == 250


def test_new_numerics_version_blocks_only_its_own_sampler(monkeypatch):
    samplers = {"sampler": "exact,markov"}
    fastac.train("tiger", "a.h5", sampler="exact")
    monkeypatch.setitem(NUMERICS_VERSIONS, (LINEAR_NAC, "finite", "exact"), 2)
    assert_results_complete(fastac.train("tiger", "a.h5", **samplers))
    before = snapshot_files()
    for change in ({"seeds": 5}, {"iterations": 60}):
        with pytest.raises(fastac.InputError, match=r"numerics version 1, .* version 2"):
            fastac.train("tiger", "a.h5", **samplers, **change)
    assert snapshot_files() == before
    assert_results_complete(fastac.open_results("a.h5"))
    fastac.train("tiger", "b.h5", sampler="exact", first_seed=4)
    assert_results_complete(fastac.train("tiger", "b.h5", sampler="exact", first_seed=4, seeds=5))
    with pytest.raises(fastac.InputError, match=r"numerics version 2 in .*b.h5, but 1"):
        fastac.merge(["a.h5", "b.h5"], "c.h5")
    monkeypatch.setattr(fastac, "__version__", "99")
    fastac.train("tiger", "d.h5", sampler="markov", first_seed=4)
    assert_results_complete(fastac.merge(["a.h5", "d.h5"], "c.h5"))


def test_each_algorithm_has_its_own_numerics_version(monkeypatch):
    options = {"algorithm": "ppo", "memory": "gru:4"}
    fastac.train("tiger", "ppo.h5", **options)
    fastac.train("tiger", "distill.h5", algorithm="distill")
    monkeypatch.setitem(NUMERICS_VERSIONS, (PPO,), 2)
    assert fastac.train("tiger", "distill.h5", algorithm="distill", seeds=5).complete
    with pytest.raises(fastac.InputError, match=r"numerics version 1, .* version 2"):
        fastac.train("tiger", "ppo.h5", seeds=5, **options)


def test_overwrite_keeps_the_old_file_until_the_new_one_is_complete(interrupt):
    old = fastac.train("tiger", "a.h5")
    before = Path("a.h5").read_bytes()
    interrupt(30, "cheese", "a.h5", overwrite=True)
    assert Path("a.h5").read_bytes() == before
    assert fastac.train("cheese", "a.h5").model == "cheese"
    with pytest.raises(fastac.InputError, match="has changed since"):
        _ = old.policy


@pytest.mark.parametrize("damage", ["truncate", "empty", "flip", "delete"])
@pytest.mark.parametrize(
    "kind, index, lost_iterations",
    [
        ("rows", 1, 50),  # a gap in seed 0, whose earlier states have been deleted
        ("rows", -1, ITERATIONS_PER_ADVANCE),
        ("states", -1, ITERATIONS_PER_ADVANCE),
        ("plan", -1, 0),
    ],
)
def test_only_the_iterations_of_a_damaged_segment_are_repeated(
    fake_trainer, interrupt, monkeypatch, kind, index, lost_iterations, damage
):
    for module in ("sweeps.scheduler", "storage.journal"):  # one segment for each advance
        monkeypatch.setattr(f"fastac.{module}.SEGMENT_BYTES", 1)
    interrupt(130, "tiger", "a.h5")
    path = sorted(PARTS.glob(f"*.{kind}"))[index]
    data = path.read_bytes()
    damaged = {"truncate": data[:-9], "empty": b"", "flip": data[:-1] + bytes([data[-1] ^ 1])}
    if damage == "delete":
        path.unlink()
    else:
        path.write_bytes(damaged[damage])
    assert_results_complete(fastac.train("tiger", "a.h5"))
    assert fake_trainer.iteration_count == 4 * 50 + lost_iterations


def test_old_states_are_deleted(interrupt):
    interrupt(200, "tiger", "a.h5", checkpoint_seconds=0.002, iterations=400)
    assert len(list(PARTS.glob("*.rows"))) > 3
    assert len(list(PARTS.glob("*.states"))) <= 2


def test_checkpoints_left_after_the_merge_are_ignored(fake_trainer, interrupt):
    interrupt(30, "tiger", "a.h5")
    shutil.copytree(PARTS, "kept")
    fastac.train("tiger", "a.h5")
    Path("kept").rename(PARTS)
    assert_results_complete(fastac.open_results("a.h5"))
    assert_results_complete(fastac.train("tiger", "a.h5"))
    assert fake_trainer.iteration_count == 200 and not PARTS.exists()


def test_open_results_during_sweep(fake_trainer):
    progress = []

    def record_progress(run):
        time.sleep(0.004)
        results = fastac.open_results("a.h5")
        progress.append(int(results.iterations_done.sum()))
        assert np.isfinite(results.td_error).sum() == progress[-1]

    fake_trainer.hook = record_progress
    assert_results_complete(fastac.train("tiger", "a.h5", checkpoint_seconds=0.002, jobs=1))
    assert progress == sorted(progress) and len(set(progress)) > 3


def test_lock_rejects_second_writer_and_stale_lock_is_acquired():
    with locking.lock_output(Path("a.h5").resolve()):
        with pytest.raises(fastac.InputError, match=f"written by process {os.getpid()} on"):
            fastac.train("tiger", "a.h5")
        shutil.copytree(PARTS, "stale")
    Path("stale").rename(PARTS)
    assert_results_complete(fastac.train("tiger", "a.h5"))


@pytest.mark.parametrize(
    "out, message", [("no/a.h5", "does not exist"), (".", r"cannot write \.: it is a")]
)
def test_unwritable_path_raises_error_before_training(fake_trainer, out, message):
    with pytest.raises(fastac.InputError, match=message):
        fastac.train("tiger", out)
    assert fake_trainer.iteration_count == 0


@pytest.mark.parametrize("failing", [3, 4, 6, "merge"])
def test_full_disk_leaves_stored_results_intact(fake_trainer, monkeypatch, failing):
    fastac.train("tiger", "a.h5", seeds=1)
    before, sync, calls = Path("a.h5").read_bytes(), file_utils._sync, []

    def sync_on_full_disk(path):
        calls.append(path.is_file())
        if path.is_file() and (sum(calls) == failing or h5py.is_hdf5(path)):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(path)

    fake_trainer.hook = lambda run: time.sleep(0.002)
    with monkeypatch.context() as patch, pytest.raises(fastac.FastacError, match="No space left"):
        patch.setattr(file_utils, "_sync", sync_on_full_disk)
        fastac.train("tiger", "a.h5", checkpoint_seconds=0.002)
    assert Path("a.h5").read_bytes() == before
    assert_results_complete(fastac.train("tiger", "a.h5"))


@pytest.mark.parametrize("out", [None, "a.h5"])
def test_failed_run_does_not_stop_other_runs(fake_trainer, out):
    message = r"1 of 8 runs failed:\s+configuration 1 \(tiger\) seed 1: the critic stopped"
    for attempt in range(2):
        with pytest.raises(fastac.NumericalError, match=message) as failure:
            fastac.train("tiger", out, td_rate=[0.1, 1e9])
        results = failure.value.results
        assert_results_complete(results[:1])
        assert results[1].iterations_done.tolist() == [50, 3 * ITERATIONS_PER_ADVANCE, 50, 50]
        assert np.isfinite(results[1].td_error[1]).sum() == 3 * ITERATIONS_PER_ADVANCE
        assert results[1].error.tolist() == ["", "the critic stopped being finite", "", ""]
        assert fake_trainer.iteration_count == (
            350 if out else 350 * (attempt + 1)
        ) + 3 * ITERATIONS_PER_ADVANCE * (attempt + 1)


def test_failed_extension_keeps_the_earlier_final_results(fake_trainer):
    options = {"td_rate": 1e9, "seeds": 2}  # seed 1 fails after iteration 20
    fastac.train("tiger", "a.h5", iterations=20, **options)
    before = Path("a.h5").read_bytes()
    for _ in range(2):
        with pytest.raises(fastac.NumericalError, match="keeps its earlier results") as failure:
            fastac.train("tiger", "a.h5", iterations=50, **options)
        assert failure.value.results.iterations_done.tolist() == [50, 27]
        assert Path("a.h5").read_bytes() == before
        assert_results_complete(fastac.open_results("a.h5"))
    assert fake_trainer.iteration_count == 50 + 20 + 2 * ITERATIONS_PER_ADVANCE
    extension = fastac.merge([PARTS], "b.h5")
    assert extension.finished.tolist() == [True, False] and extension.error[1]
    with pytest.raises(fastac.InputError, match=r"final results .* \(tiger\) seed 1\."):
        fastac.merge(["b.h5"], "a.h5", update=True)
    assert Path("a.h5").read_bytes() == before


def test_failure_of_an_added_seed_is_stored_in_the_file():
    fastac.train("tiger", "a.h5", td_rate=1e9, seeds=1)
    with pytest.raises(fastac.NumericalError):
        fastac.train("tiger", "a.h5", td_rate=1e9, seeds=3)
    assert fastac.open_results("a.h5").finished.tolist() == [True, False, True]
    assert not PARTS.exists()
