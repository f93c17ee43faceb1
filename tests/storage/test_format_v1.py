"""What release 0.1.0 stored opens completely, resumes and extends."""

import json
import runpy
import shutil
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import fastac
from fastac.algorithms.nac import checkpoint
from fastac.kernels.nac.loop import LOOP_STATE_DTYPE
from fastac.settings.grids import SweepSpec
from fastac.storage import format_v1
from fastac.storage.reader import read_sweep_state
from fastac.storage.serialization import read_tree
from fastac.sweeps.api import prepare_dry_run

DATA = Path(__file__).parents[1] / "data" / "format_v1"
MANIFEST = json.loads((DATA / "manifest.json").read_text())
SWEEPS = MANIFEST["sweeps"]
# A resumed environment begins a new episode, so it does not repeat an uninterrupted run.
ENVIRONMENTS = [name for name in SWEEPS if name.startswith("gym")]
REPRODUCIBLE = [name for name in SWEEPS if name not in ENVIRONMENTS]


@pytest.fixture(scope="module")
def extracted_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format_v1")
    shutil.copytree(DATA, directory, dirs_exist_ok=True)
    with tarfile.open(DATA / "tiles.tar.xz") as archive:
        archive.extractall(directory)
    return directory


@pytest.fixture(autouse=True)
def enter_extracted_directory(extracted_directory, monkeypatch):
    monkeypatch.chdir(extracted_directory)


def copy_sweep(name, directory):
    """Copy a finished or interrupted sweep, and return the path of the copy."""
    path = directory / f"{name}.h5"
    if Path(path.name).exists():
        shutil.copy(path.name, path)
    else:
        shutil.copytree(f"{path.name}.parts", f"{path}.parts")
    return path


def assert_close(actual, expected):
    """The tolerance allows for the last bits of another CPU."""
    assert actual.complete
    for configuration, reference in zip(actual, expected, strict=True):
        assert configuration.seeds.tolist() == reference.seeds.tolist()
        for name in reference.datasets:
            np.testing.assert_allclose(
                configuration[name], reference[name], rtol=1e-6, atol=1e-8, err_msg=name
            )


def read_dataset(dataset):
    return dataset.asstr()[()] if dataset.dtype.kind == "O" else dataset[()]


@pytest.mark.parametrize("name", SWEEPS)
def test_finished_sweep_opens_completely(name):
    results = fastac.open_results(f"{name}.h5")
    assert results.complete and results.provenance["fastac_version"] == "0.1.0"
    with h5py.File(f"{name}.h5") as file:
        for column in file["summary"].keys() - {"run"}:
            expected = read_dataset(file["summary"][column])
            np.testing.assert_array_equal(results.summary[column], expected, column)
        for configuration, group in zip(results, file["configs"].values(), strict=True):
            for key, node in group.items():
                if isinstance(node, h5py.Dataset):
                    is_axis = key not in configuration
                    values = configuration.axis(key) if is_axis else configuration[key]
                    np.testing.assert_array_equal(values, read_dataset(node), key)
            assert configuration.constants and configuration.model_arrays
            for path, values in configuration.constants.items():
                np.testing.assert_array_equal(values, read_dataset(group[path]), path)
            model_group = file[group.attrs["model_group"]]
            for key, values in configuration.model_arrays.items():
                np.testing.assert_array_equal(values, read_dataset(model_group[key]), key)


@pytest.mark.parametrize("name", SWEEPS)
def test_interrupted_sweep_opens_up_to_its_checkpoint(name):
    interrupted = fastac.open_results(f"{name}-interrupted.h5")[0]
    finished = fastac.open_results(f"{name}.h5")[0]
    iteration = interrupted.iterations_done[1]
    assert interrupted.finished.tolist() == [True, False] and iteration in (3, 4)
    for key in finished.datasets:
        np.testing.assert_array_equal(interrupted[key][0], finished[key][0], key)
    expected = np.where(np.arange(6) < iteration, finished.td_error[1], np.nan)
    np.testing.assert_array_equal(interrupted.td_error[1], expected)


@pytest.mark.parametrize("name", SWEEPS)
def test_encoding_reproduces_the_stored_trees(name):
    def serialize(tree):
        return json.loads(json.dumps(tree, default=lambda array: np.asarray(array).tolist()))

    directory = Path(f"{name}-interrupted.h5.parts")
    stored = read_tree(min(directory.glob("*.plan")), verify=True)
    encoded = format_v1.encode_plan(format_v1.decode_plan(stored))
    for config, stored_config in zip(encoded["entries"], stored["entries"], strict=True):
        config["settings"] = {key: config["settings"][key] for key in stored_config["settings"]}
    assert serialize(encoded) == serialize({key: stored[key] for key in encoded})
    for tree in read_tree(min(directory.glob("*.rows")), verify=True):
        assert format_v1.encode_run_record(format_v1.decode_run_record(tree)) == tree


@pytest.mark.parametrize("name", REPRODUCIBLE)
def test_interrupted_sweep_resumes_to_the_released_numbers(name, tmp_path):
    path = copy_sweep(f"{name}-interrupted", tmp_path)
    resumed = fastac.train(out=path, jobs=1, **SWEEPS[name])
    assert_close(resumed, fastac.open_results(f"{name}.h5"))


@pytest.mark.parametrize("name", REPRODUCIBLE)
def test_finished_sweep_extends_to_the_numbers_of_an_uninterrupted_run(name, tmp_path):
    options = SWEEPS[name] | {"seeds": 3, "iterations": 9, "jobs": 1}
    extended = fastac.train(out=copy_sweep(name, tmp_path), **options)
    released = fastac.open_results(f"{name}.h5")
    np.testing.assert_array_equal(extended[0].td_error[:2, :6], released[0].td_error)
    # A stored sweep keeps its final evaluation, which release 0.1.0 had no setting for.
    final_episodes = extended[0].settings["final_episodes"]
    if "episode_truncation" in extended[0].attributes:  # and its episodes, which end at the horizon
        options["model"] = fastac.load_model(options["model"]).replace(truncates_evaluation=True)
    assert_close(extended, fastac.train(**options, final_episodes=final_episodes))


def test_added_network_keeps_its_total_steps_and_truncated_baselines(tmp_path):
    network = {"model": "tiger", "memory": "gru:8", "total_steps": 5000, "max_episode_steps": 3}
    linear = {name: value for name, value in SWEEPS["exact"].items() if name != "seeds"}
    new, added = (
        prepare_dry_run(
            SweepSpec.from_source({"seeds": 2, "grid": [linear, network]}, {"out": path})
        ).state.configs[-1]
        for path in (None, copy_sweep("exact", tmp_path))
    )
    assert added.settings["total_steps"] == 5000
    for name in ("uniform_return", "optimum_upper_bound"):
        assert added.schema.attributes[name] == new.schema.attributes[name]


@pytest.mark.parametrize("suffix", ["", "-interrupted"])
@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_environment_sweep_resumes_and_extends(name, suffix, tmp_path):
    pytest.importorskip("gymnasium")
    options = SWEEPS[name] | {"seeds": 3, "iterations": 9, "jobs": 1}
    extended = fastac.train(out=copy_sweep(name + suffix, tmp_path), **options)
    released = fastac.open_results(f"{name}.h5")
    assert extended.complete and np.isfinite(extended.td_error).all()
    np.testing.assert_array_equal(extended.td_error[0, :6], released.td_error[0])
    np.testing.assert_array_equal(extended.td_error[1, :3], released.td_error[1, :3])


@pytest.mark.parametrize("name", MANIFEST["policies"])
@pytest.mark.parametrize("exported_again", [False, True])
def test_policy_takes_the_released_actions(name, exported_again, tmp_path):
    path, options = f"{name}.npz", {}
    if exported_again:
        fastac.export_policy(f"{name}.h5", path := tmp_path / path, seed=1)
    if name == "user-memory":
        user_code = runpy.run_path("user_code.py")
        options["code"] = [user_code["memory"], user_code["features"]]
    policy, expected = fastac.load_policy(path, **options), MANIFEST["policies"][name]
    for seed, actions in enumerate(expected["actions"]):
        policy.reset(seed=seed)
        assert [policy.act(observation) for observation in expected["observations"]] == actions


def test_evaluation_opens_completely():
    evaluations = fastac.open_evaluation("evaluation.h5")
    assert any(evaluation.bounds for evaluation in evaluations)
    for evaluation, expected in zip(evaluations, MANIFEST["evaluations"], strict=True):
        actual = evaluation.as_plain(tables=True)
        actual["settings"] = {key: actual["settings"][key] for key in expected["settings"]}
        np.testing.assert_equal({key: actual[key] for key in expected}, expected)


def test_setting_missing_from_a_file_gets_its_default_and_keeps_the_identity(tmp_path):
    path = copy_sweep("exact", tmp_path)
    with h5py.File(path, "r+") as file:
        index = json.loads(file["resume/index"][()].tobytes())
        for config in index["entries"]:
            del config["settings"]["bootstrap"]
        for group in file["configs"].values():
            del group.attrs["bootstrap"]
        del file["resume/index"], file["summary/bootstrap"]
        file["resume/index"] = np.frombuffer(json.dumps(index).encode(), np.uint8)
    configs = (read_sweep_state(Path(name)).configs for name in (path, "exact.h5"))
    for config, expected in zip(*configs, strict=True):
        assert (
            config.settings["bootstrap"] == 1
            and config.get_identity_key() == expected.get_identity_key()
        )
    assert fastac.train(out=path, jobs=1, **SWEEPS["exact"] | {"seeds": 3}).complete


def test_checkpoint_does_not_depend_on_the_order_of_a_records_fields():
    stored = {"clock": np.concatenate([np.arange(5), np.arange(5.0, 12.0).view(np.int64)])}
    for fields in (LOOP_STATE_DTYPE.descr, LOOP_STATE_DTYPE.descr[::-1]):
        live_state = {"clock": np.zeros(1, fields)[0]}
        checkpoint.restore_state(live_state, stored)
        assert (live_state["clock"]["td_steps_done"], live_state["clock"]["fisher_ema"]) == (2, 8.0)
        np.testing.assert_equal(checkpoint.encode_state(live_state), stored)


def test_record_field_missing_from_the_checkpoint_table_is_an_error():
    with pytest.raises(TypeError, match="added"):
        checkpoint.encode_state(
            {"clock": np.zeros(1, [*LOOP_STATE_DTYPE.descr, ("added", float)])[0]}
        )


@pytest.mark.parametrize(
    "path, attribute",
    [("configs/0000", "algorithm"), ("configs/0000", "numerics_version"), ("summary/epochs", "")],
)
def test_user_addition_with_the_name_of_a_later_setting_is_not_overwritten(
    path, attribute, tmp_path
):
    out = copy_sweep("exact", tmp_path)
    with h5py.File(out, "r+") as file:
        if attribute:
            file[path].attrs[attribute] = "mine"
        else:
            file[path] = [1, 2, 3, 4]
    before, message = out.read_bytes(), f"{attribute}.*/{path} has a name that fastac now uses"
    with pytest.raises(fastac.InputError, match=message):
        fastac.train(out=out, jobs=1, **SWEEPS["exact"] | {"seeds": 3})
    with pytest.raises(fastac.InputError, match=message):
        fastac.merge([out], tmp_path / "merged.h5")
    assert out.read_bytes() == before


def test_merge_and_compare_equate_the_released_hash_of_a_model_with_its_current_hash(tmp_path):
    resumed_path = copy_sweep("user-simulator", tmp_path)
    fastac.train(out=resumed_path, jobs=1, **SWEEPS["user-simulator"] | {"seeds": 3})
    merged = fastac.merge([resumed_path, "user-memory.h5"], tmp_path / "merged.h5")
    assert merged[0].fingerprints["model"] != merged[1].fingerprints["model"]
    assert fastac.compare(merged)[1].difference.baseline == 0
