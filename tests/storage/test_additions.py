"""Extending and merging keep what a user added to a file, or refuse and name it."""

import stat
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.fake_trainer import assert_results_complete

import fastac

pytestmark = pytest.mark.usefixtures("fake_trainer")
ATTRIBUTE_PATHS = ["/", "summary", "summary/seed", "models/tiger", "CONFIG", "CONFIG/memory"]


def add_objects(path, config="configs/0000"):
    with h5py.File(path, "r+") as file:
        for name in ATTRIBUTE_PATHS:
            file[name.replace("CONFIG", config)].attrs["note"] = f"é {name}"
        notes = file.create_group("notes/2026")
        notes.attrs.update(sizes=np.arange(3, dtype=np.int16), names=["a", "b"], flag=True)
        notes.attrs.update(empty=h5py.Empty("f"), fixed=np.bytes_("abc"))
        notes.create_dataset("scores", data=[1.5, np.nan], compression="gzip").attrs["units"] = "s"
        notes["time"] = [10, 20]
        notes["time"].make_scale()
        notes["scores"].dims[0].attach_scale(notes["time"])
        notes["parent"] = file["notes"]
        file[f"{config}/labels"] = ["x", "y", "z"]
        file[f"{config}/labels"].dims[0].attach_scale(file[f"{config}/action"])
        file[f"{config}/memory/extra"] = 7
        file["soft"], file["hard"] = h5py.SoftLink(f"/{config}"), file[f"{config}/td_error"]
        file["external"] = h5py.ExternalLink("absent.h5", "/x")


def assert_objects_kept(path, config="configs/0000"):
    with h5py.File(path) as file:
        for name in ATTRIBUTE_PATHS:
            assert file[name.replace("CONFIG", config)].attrs["note"] == f"é {name}"
        notes = file["notes/2026"]
        assert notes.attrs["sizes"].dtype == np.int16 and notes.attrs["flag"] is np.True_
        assert notes.attrs["names"].tolist() == ["a", "b"] and notes.attrs["fixed"] == b"abc"
        assert notes.attrs["empty"] == h5py.Empty("f")
        scores = notes["scores"]
        np.testing.assert_array_equal(scores, [1.5, np.nan])
        assert (scores.compression, scores.attrs["units"]) == ("gzip", "s")
        assert scores.dims[0][0] == notes["time"] and notes["parent"] == file["notes"]
        assert file[f"{config}/labels"].asstr()[:].tolist() == ["x", "y", "z"]
        assert file[f"{config}/labels"].dims[0][0] == file[f"{config}/action"]
        assert file[f"{config}/memory/extra"][()] == 7
        assert file["soft"] == file[config] and file["hard"] == file[f"{config}/td_error"]
        assert file.get("external", getlink=True).filename == "absent.h5"


def test_extension_keeps_additions_and_permissions(interrupt):
    options = {"critic": "asymmetric,symmetric"}
    fastac.train("tiger", "a.h5", seeds=2, **options)
    add_objects("a.h5")
    Path("a.h5").chmod(0o600)
    interrupt(20, "tiger", "a.h5", iterations=60, **options)
    assert stat.S_IMODE(Path("a.h5.parts").stat().st_mode) == 0o700
    for iterations in (60, 70):
        assert_results_complete(fastac.train("tiger", "a.h5", iterations=iterations, **options))
        assert_objects_kept("a.h5")
        assert stat.S_IMODE(Path("a.h5").stat().st_mode) == 0o600


def test_merge_moves_additions_with_their_configuration():
    fastac.train("tiger", "a.h5", critic="state")
    fastac.train("tiger", "b.h5", critic="symmetric")
    add_objects("b.h5")
    assert_results_complete(fastac.merge(["a.h5", "b.h5"], "c.h5"))
    assert_objects_kept("c.h5", "configs/0001")
    with h5py.File("c.h5", "r+") as file:
        assert "extra" not in file["configs/0000/memory"]
        file.attrs["author"] = "me"
    fastac.merge(["a.h5", "b.h5"], "c.h5", update=True)
    assert_objects_kept("c.h5", "configs/0001")
    with h5py.File("c.h5") as file:
        assert file.attrs["author"] == "me"


def test_merge_refuses_additions_that_differ():
    for seed, path in enumerate(["a.h5", "b.h5"]):
        fastac.train("tiger", path, seeds=1, first_seed=seed)
        with h5py.File(path, "r+") as file:
            file.attrs["note"], file["scores"] = path, [seed]
    with pytest.raises(fastac.InputError, match=r"note of / differs.*/scores differs"):
        fastac.merge(["a.h5", "b.h5"], "c.h5")
    assert not Path("c.h5").exists()


def test_addition_that_cannot_be_kept_is_refused_before_training(fake_trainer):
    fastac.train("tiger", "a.h5", seeds=1)
    with h5py.File("a.h5", "r+") as file:
        file.create_group("configs/0001")
        file.attrs["favorite"] = file["configs/0000"].ref
        file["summary/rank"] = [1]
        file["summary/rank"].dims[0].attach_scale(file["summary/run"])
    before = Path("a.h5").read_bytes()
    with pytest.raises(fastac.InputError) as error:
        fastac.train("tiger", "a.h5", critic="asymmetric,symmetric")
    for name in ("/configs/0001", "favorite", "/summary/rank"):
        assert name in str(error.value)
    assert fake_trainer.iteration_count == 50 and Path("a.h5").read_bytes() == before
    assert not Path("a.h5.parts").exists()


def test_dataset_without_a_scale_is_refused_only_if_its_rows_would_move():
    options = {"critic": "asymmetric,symmetric", "first_seed": 1}
    fastac.train("tiger", "a.h5", seeds=2, **options)
    with h5py.File("a.h5", "r+") as file:
        file["configs/0000/score"] = [0.5, 0.25]
    assert_results_complete(fastac.train("tiger", "a.h5", seeds=3, **options))
    with h5py.File("a.h5", "r+") as file:
        assert file["configs/0000/score"][:].tolist() == [0.5, 0.25]
        file["summary/rank"], file["configs/0001/score"] = np.arange(6), np.zeros((3, 2))
    with pytest.raises(fastac.InputError, match="/summary/rank has the length of /summary/run"):
        fastac.train("tiger", "a.h5", seeds=4, **options)
    with pytest.raises(fastac.InputError, match="/configs/0001/score has the length"):
        fastac.train("tiger", "a.h5", seeds=4, **options | {"first_seed": 0})
