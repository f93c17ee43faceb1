import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.fake_trainer import assert_results_complete

import fastac
from fastac.storage import hdf5, locking, serialization, writer

pytestmark = pytest.mark.usefixtures("fake_trainer")


@pytest.mark.parametrize("options", [{}, {"out": "a.h5"}, {"out": "a.h5", "gzip": True}])
@pytest.mark.parametrize("iterations", [1, 50, 53])
def test_every_row_is_stored(options, iterations, monkeypatch):
    monkeypatch.setattr(writer, "_BLOCK_SIZE", 20)
    monkeypatch.setattr("fastac.sweeps.scheduler.SEGMENT_BYTES", 300)
    assert_results_complete(
        fastac.train("tiger", critic="state,symmetric", iterations=iterations, **options)
    )
    assert [path.name for path in Path().iterdir()] == ["a.h5"] * bool(options)


KEYS = [0, -1, slice(1, 3), [3, 0], (1, 2), (..., 1), (slice(None), slice(None, None, -2))]
KEYS += [(slice(None), -1, 0), (2, [4, 1]), (0, slice(3, 3)), np.array([True, False, True, True])]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_slices_equal_those_of_the_full_array(key):
    run = fastac.train("tiger", out="a.h5")
    with h5py.File("a.h5") as file:
        expected = file["configs/0000/snapshots"][:]
    np.testing.assert_array_equal(run["snapshots"][key], expected[key], strict=True)


def test_plain_h5py_finds_scales_units_and_settings():
    fastac.train(["tiger", "t-maze:2"], out="a.h5", seeds=2, first_seed=5)

    def check_node(name, node):
        if isinstance(node, h5py.Dataset):
            assert node.attrs["units"] and node.attrs["description"], name
            assert node.is_scale or all(len(axis) == 1 for axis in node.dims), name

    with h5py.File("a.h5") as file:
        file.visititems(check_node)
        assert (file.attrs["format_version"], file.attrs["kind"]) == (1, "training")
        assert list(file["summary/seed"]) == [5, 6, 5, 6]
        assert list(file["summary/config"]) == [0, 0, 1, 1]
        group = file["configs/0000"]
        assert (group.attrs["model"], group.attrs["iterations"]) == ("tiger", 50)
        assert group.attrs["mdp_return"] == pytest.approx(200)
        assert list(group["eval_iteration"]) == [0, 10, 20, 30, 40, 50]
        assert list(group["agent_state"].asstr()) == ["start", "<é>"]
        stored = fastac.Model.from_arrays(file[group.attrs["model_group"]])
        assert stored.content_hash == fastac.load_model("tiger").content_hash


def test_xarray_opens_every_group():
    xarray = pytest.importorskip("xarray")
    fastac.train("tiger", out="a.h5")
    with xarray.open_datatree("a.h5", engine="h5netcdf") as tree:
        assert tree["configs/0000/policy"].dims == ("seed", "agent_state", "action")
        assert tree["configs/0000/memory/table"].shape == (2, 3)
        assert tree["summary/critic"].values.tolist() == ["asymmetric"] * 4


@pytest.mark.parametrize("out", [None, "a.h5"])
def test_select_filters_configurations(out):
    results = fastac.train("tiger", out, critic="state,symmetric", iterations=[10, 20], seeds=2)
    assert results.distinguishing == ["critic", "iterations"]
    assert [configuration.number for configuration in results.select(critic="Symmetric")] == [2, 3]
    run = results.select(critic="state", iterations="2e1")
    assert run.number == 1 and run.policy.shape == (2, 2, 3)
    assert run.constants["memory/table"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert run.agent_state.tolist() == ["start", "<é>"]
    assert fastac.Model.from_arrays(run.model_arrays).states == 2
    assert list(results.summary["iterations"]) == [10, 10, 20, 20] * 2
    assert "3: tiger, critic=symmetric, iterations=20; 2 of 2 seeds" in repr(results)
    with pytest.raises(ValueError, match=r"4 configurations.*select"):
        _ = results.final_return
    with pytest.raises(ValueError, match="did you mean 'critic'"):
        results.select(critc="state")
    with pytest.raises(ValueError, match="there are 10, 20"):
        results.select(iterations=30)


def test_unsupported_files_raise_error_that_names_them():
    fastac.train("tiger", out="new.h5")
    Path("cut.h5").write_bytes(Path("new.h5").read_bytes()[:5000])
    with h5py.File("new.h5", "r+") as file:
        file.attrs["format_version"] = 2
    h5py.File("other.h5", "w").close()
    with locking.lock_new_output("fit.h5", overwrite=False) as output, output.hdf5("evaluation", 0):
        pass
    for name, message in [
        ("new.h5", "format version 2"),
        ("cut.h5", "cannot read"),
        ("other.h5", "not a fastac results file"),
        ("fit.h5", "holds evaluation results"),
    ]:
        before = Path(name).read_bytes()
        with pytest.raises(fastac.InputError, match=f"{name}.*{message}|{message}.*{name}"):
            fastac.open_results(name)
        with pytest.raises(fastac.InputError, match="overwrite=True"):
            fastac.train("tiger", out=name)
        assert Path(name).read_bytes() == before
    with pytest.raises(fastac.InputError, match="no results at"):
        fastac.open_results("absent.h5")


def test_failed_write_leaves_no_file():
    with (
        pytest.raises(ZeroDivisionError),
        locking.lock_new_output("a.h5", overwrite=False) as output,
        output.hdf5("evaluation", 1000) as file,
    ):
        hdf5.write_dataset(file, "x", [1, 2], "1", "Numbers")
        _ = 1 / 0
    assert not list(Path().iterdir())


def test_reserved_space_is_sufficient_and_is_released(monkeypatch):
    reserved, hdf5_file = [], locking.LockedOutput.hdf5

    def record_size(self, kind, size, attributes):
        reserved.append(size)
        return hdf5_file(self, kind, size, attributes)

    monkeypatch.setattr(locking.LockedOutput, "hdf5", record_size)
    fastac.train("tiger", out="a.h5", bootstrap=range(1, 30), seeds=1, iterations=1)
    fastac.train("rocksample:4,4", out="b.h5", seeds=200)
    for name, size in zip(["a.h5", "b.h5"], reserved, strict=True):
        assert Path(name).stat().st_size < size


def test_reading_imports_no_numba():
    fastac.train("tiger", out="a.h5")
    code = (
        "import fastac, sys; fastac.open_results('a.h5').policy; assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_serialization_preserves_dtypes_and_shapes():
    arrays = [np.array(3), np.zeros((0, 2)), np.arange(6, dtype=np.uint8).reshape(2, 3).T]
    arrays += [np.array(["a", "é"]), np.array([True]), np.array([2**64 - 1], np.uint64)]
    for actual, array in zip(
        serialization.from_bytes(serialization.to_bytes(arrays)), arrays, strict=True
    ):
        np.testing.assert_array_equal(actual, array, strict=True)
