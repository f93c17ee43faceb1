"""What fastac 0.1.0 stored under Python 3.11 accepts the same code, and refuses other code."""

import json
import runpy
import shutil
from pathlib import Path

import h5py
import pytest

import fastac
from fastac.problems import rocksample
from fastac.storage.fingerprints import align_fingerprints
from fastac.storage.reader import read_sweep_state
from fastac.sweeps import legacy_code
from fastac.user_code import legacy_hashing

DATA = Path(__file__).parents[1] / "data" / "format_v1"
SWEEPS = json.loads((DATA / "manifest.json").read_text())["sweeps"]
RELEASED_HASH = "4d3e7dc514d7dbff9d3b01aec10f03412bc8bc505323f310e08c293247df54b0"  # Python 3.14
OPTIONS = SWEEPS["user-memory"] | {"out": "user-memory.h5", "jobs": 1}
needs_python311 = pytest.mark.skipif(not shutil.which("python3.11"), reason="needs python3.11")


@pytest.fixture(autouse=True)
def enter_copy(tmp_path, monkeypatch):
    for name in ("user_code.py", "user-memory.h5", "user-memory.npz", "rocksample-sim.h5"):
        shutil.copy(DATA / name, tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def hide_interpreters(monkeypatch):
    monkeypatch.setenv("PATH", "")


def edit_code(old, new):
    source = Path("user_code.py").read_text()
    assert old in source
    Path("user_code.py").write_text(source.replace(old, new))


def load_policy():
    code = runpy.run_path("user_code.py")
    return fastac.load_policy("user-memory.npz", code=[code["memory"], code["features"]])


@needs_python311
def test_interpreter_proves_the_code_without_a_replay(monkeypatch, caplog):
    monkeypatch.delattr(legacy_code, "_replay_run")
    assert fastac.train(**OPTIONS | {"seeds": 3}).complete
    load_policy()
    assert "could not" not in caplog.text


def test_running_python_reproduces_the_hash_of_the_release():
    if legacy_hashing.CURRENT_PYTHON != "3.14":
        pytest.skip("the hash is that of Python 3.14")
    tiger = fastac.load_model("user_code.py:tiger")
    assert legacy_hashing.check_legacy_hash(tiger, RELEASED_HASH, "3.14")


@pytest.mark.usefixtures("hide_interpreters")
def test_replay_proves_the_code_without_an_interpreter():
    assert fastac.train(**OPTIONS | {"seeds": 3}).complete
    assert fastac.train(**OPTIONS | {"seeds": 4}).complete
    # A shard that had finished keeps its old fingerprints, and still joins the extended one.
    sweeps = [read_sweep_state(path) for path in (DATA / "user-memory.h5", Path("user-memory.h5"))]
    assert sweeps[0].configs[0].get_identity_key() != sweeps[1].configs[0].get_identity_key()
    align_fingerprints(sweeps)
    assert sweeps[0].configs[0].get_identity_key() == sweeps[1].configs[0].get_identity_key()


def test_renamed_variable_does_not_stop_an_extension():
    edit_code("opened_tiger_door", "is_eaten")
    assert fastac.train(**OPTIONS | {"iterations": 7}).complete


@pytest.mark.usefixtures("hide_interpreters")
def test_replay_covers_the_last_iteration_of_the_last_seed():
    with h5py.File("user-memory.h5", "r+") as file:
        file["configs/0000/td_error"][-1, -1] += 1
    with pytest.raises(fastac.InputError, match="holds other results"):
        fastac.train(**OPTIONS)


@pytest.mark.parametrize("path", ["", None])
@pytest.mark.parametrize("old, new", [("0.85", "0.8"), ("-3), 3) if", "-2), 2) if")])
def test_sweep_refuses_other_code(old, new, path, monkeypatch):
    if path is not None:
        monkeypatch.setenv("PATH", path)
    edit_code(old, new)
    with pytest.raises(fastac.InputError, match="holds other results"):
        fastac.train(**OPTIONS)


@pytest.mark.usefixtures("hide_interpreters")
def test_policy_is_checked_by_its_declarations_and_weights_without_an_interpreter(caplog):
    load_policy()
    assert "could not be verified" in caplog.text
    edit_code("-3), 3) if", "-1), 1) if")
    with pytest.raises(fastac.InputError, match="never produce"):
        load_policy()
    edit_code('"lead"', '"count"')
    with pytest.raises(fastac.InputError, match="unchanged since training"):
        load_policy()


@needs_python311
def test_policy_refuses_other_code_once_one_hash_shows_the_python_version():
    edit_code("2 * observation[0] - 1", "1 - 2 * observation[0]")
    with pytest.raises(fastac.InputError, match="unchanged since training"):
        load_policy()


@pytest.mark.parametrize("name", ["user-memory", "rocksample-sim"])
def test_stored_policy_is_an_initial_policy(name):
    options = SWEEPS[name] | {"seeds": 1, "iterations": 1}
    assert fastac.train(initial_policy=f"{name}.h5", **options).complete


@pytest.mark.parametrize("error, is_same", [(2e-16, True), (1e-9, False)])
def test_table_from_a_cpu_that_rounds_differently_extends_and_merges(error, is_same, monkeypatch):
    options, compute_accuracy = (
        SWEEPS["rocksample"] | {"jobs": 1},
        rocksample.compute_sensor_accuracy,
    )

    def compute_perturbed_accuracy(*arguments):
        accuracy = compute_accuracy(*arguments)
        return accuracy - error * (accuracy < 1)

    with monkeypatch.context() as patch:
        patch.setattr(rocksample, "compute_sensor_accuracy", compute_perturbed_accuracy)
        other = fastac.train(out="other.h5", **options | {"critic": "symmetric"})
    native = fastac.train(out="native.h5", **options)
    assert other[0].fingerprints != native[0].fingerprints
    if is_same:
        merged = fastac.merge(["other.h5", "native.h5"], "merged.h5")
        assert [run.fingerprints for run in merged] == [native[0].fingerprints] * 2
        assert fastac.train(
            out="other.h5", **options | {"critic": "symmetric", "seeds": 3}
        ).complete
    else:
        with pytest.raises(fastac.InputError, match="differs"):
            fastac.merge(["other.h5", "native.h5"], "merged.h5")
