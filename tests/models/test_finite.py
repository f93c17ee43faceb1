import h5py
import numpy as np
import pytest
from scipy import sparse

from fastac import InputError, Model, load_model, write_pomdp
from fastac.problems.registry import BUILTINS
from fastac.utils.csr import expand_rows

TABLES = [name for name in BUILTINS if isinstance(load_model(name), Model)]


def create_arguments(seed=0, **changes):
    """The arguments of a model with 4 states, 3 actions and 2 observations."""
    rng = np.random.default_rng(seed)

    def sample_distributions(*shape):
        weights = rng.random(shape) * (rng.random(shape) < 0.5)
        weights[..., -1] += 0.1
        return weights / weights.sum(axis=-1, keepdims=True) * 1.0004

    return {
        "start": sample_distributions(4),
        "transition": sample_distributions(4, 3, 4),
        "observation": sample_distributions(3, 4, 2),
        "reward": rng.normal(size=(4, 3, 4, 2)[: 2 + seed % 3]),
        "discount": rng.random(),
    } | changes


def create_edited_argument(key, index, value, seed=0):
    array = create_arguments(seed)[key]
    array[index] = value
    return {key: array}


def test_expand_rows():
    source_index, entry = expand_rows(np.array([0, 2, 2, 5]), [2, 1, 0, 2])
    assert source_index.tolist() == [0, 0, 0, 2, 2, 3, 3, 3]
    assert entry.tolist() == [2, 3, 4, 0, 1, 2, 3, 4]
    assert [len(part) for part in expand_rows(np.array([0, 2]), [])] == [0, 0]


@pytest.mark.parametrize("seed", range(6))
def test_layout_and_rewards(seed):
    arguments = create_arguments(seed)
    model = Model(**arguments)
    t, o, r = (
        arguments["transition"] / 1.0004,
        arguments["observation"] / 1.0004,
        arguments["reward"],
    )
    assert model.transition.toarray() == pytest.approx(t.reshape(12, 4), abs=1e-15)
    assert model.observation.toarray() == pytest.approx(o.reshape(12, 2), abs=1e-15)
    full = np.broadcast_to(r.reshape(r.shape + (1,) * (4 - r.ndim)), (4, 3, 4, 2))
    assert model.reward == pytest.approx(np.einsum("sat,ato,sato->sa", t, o, full))
    if r.ndim == 2:
        assert model.outcome_reward is None
        assert Model(**create_arguments(seed, reward=full)).content_hash == model.content_hash
    else:
        assert model.outcome_reward.tolist() == full[t[..., None] * o > 0].tolist()


def test_sparse_input_gives_the_same_model():
    arguments = create_arguments()
    per_action = {
        "transition": [sparse.coo_matrix(arguments["transition"][:, a]) for a in range(3)],
        "observation": [sparse.csc_array(matrix) for matrix in arguments["observation"]],
    }
    assert Model(**arguments | per_action).content_hash == Model(**arguments).content_hash


def test_input_is_copied_and_the_model_is_frozen():
    arguments = create_arguments(observation=sparse.csr_array(np.full((12, 2), 0.5001)))
    model = Model(**arguments)
    assert arguments["observation"].data[0] == 0.5001
    arguments["reward"][:] = arguments["observation"].data[:] = 7
    assert model.reward.max() < 7
    assert model.observation.data.max() == 0.5
    with pytest.raises(AttributeError):
        model.discount = 0.1
    for array in (model.start, model.reward, model.transition.data, model.observation.indices):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


@pytest.mark.parametrize(
    "changes, message",
    [
        (create_edited_argument("start", 1, np.nan), "entry 1 of the start distribution is nan"),
        (
            create_edited_argument("transition", (2, 1, 3), -1),
            "entry 3 of .* action 1, state 2 is -1",
        ),
        (
            create_edited_argument("observation", (1, 2), 0.4),
            "observation row of action 1, state 2 sums to 0.8",
        ),
        (create_edited_argument("reward", (3, 1), np.inf), r"reward\[3, 1\] is inf"),
        ({"start": [[1.0]]}, "start must hold"),
        ({"start": "abc"}, "start must be"),
        ({"transition": np.ones((3, 4, 4)) / 4}, r"\[s, a, s'\].*\(3, 4, 4\)"),
        ({"transition": np.ones((4, 3, 5)) / 5}, "5 next states"),
        ({"transition": [sparse.eye(4), sparse.eye(8)]}, r"transition\[1\] has shape"),
        ({"observation": np.ones((2, 4, 2)) / 2}, "observation has 2 actions"),
        ({"observation": sparse.csr_array(([1.0] * 4, [0, 0, 0, 9], range(5)), (4, 2))}, "valid"),
        ({"reward": np.zeros((3, 4))}, r"reward has shape \(3, 4\)"),
        ({"reward": [[1, 2], [3]]}, "rectangular"),
        (
            {"reward": lambda s, a, t, o: np.where(t == 3, np.nan, 0)},
            r"reward\[0, 0, 3, .\] is nan",
        ),
        *[({"discount": discount}, "discount") for discount in (1, -0.1, np.nan, "0.9", None)],
        ({"first_observation": np.ones((4, 3)) / 3}, "first_observation has shape"),
        ({"first_observation": np.ones((4, 2))}, "first_observation row of state 0 sums to 2"),
        ({"first_observation": True}, "depend on the action"),
        ({"state_names": ["a", "b"]}, "state_names has 2 names, not 4"),
        ({"action_names": ["a", "b", "a"]}, "'a' more than once"),
        ({"state_variables": {"x": [0, 1, -1, 0]}}, r"\['x'\]\[2\] is -1"),
        ({"state_variables": {"x+y": [0, 1, 1, 0]}}, "a name is"),
    ],
)
def test_invalid_argument_raises_input_error(changes, message):
    with pytest.raises(InputError, match=message):
        Model(**create_arguments(**changes))


def test_overrides_change_the_hash_and_not_the_original():
    model = load_model("aliased-tiger")
    without_first, discounted = (
        load_model(model, first_observation=False),
        load_model(model, discount=0.5),
    )
    assert (
        len({model.content_hash, without_first.content_hash, load_model(model, 0.5).content_hash})
        == 3
    )
    assert (model.discount, discounted.discount, without_first.first_observation) == (
        0.9,
        0.5,
        None,
    )
    assert load_model(without_first, first_observation=True).content_hash == model.content_hash
    custom = Model(**create_arguments(first_observation=np.ones((4, 2)) / 2))
    assert load_model(custom, first_observation=True).content_hash == custom.content_hash


@pytest.mark.parametrize("seed", range(6))
def test_round_trip_through_hdf5(seed, tmp_path):
    extras = {
        "first_observation": np.ones((4, 2)) / 2 if seed % 2 else None,
        "action_names": ["é", "b c", "7"],
        "state_variables": {"side": [0, 1, 1, 0]},
    }
    model = Model(**create_arguments(seed, name="mine", **extras))
    with h5py.File(tmp_path / "m.h5", "w") as file:
        for key, array in model.to_arrays().items():
            file[key] = array.astype(object) if array.dtype.kind == "U" else array
        restored = Model.from_arrays(file)
    assert restored.content_hash == model.content_hash
    np.testing.assert_equal(restored.to_arrays(), model.to_arrays())


@pytest.mark.parametrize("key", ["transition_indices", "outcome_reward", "start", "sizes"])
def test_damaged_arrays_are_refused(key):
    stored = Model(**create_arguments(2)).to_arrays()
    with pytest.raises(InputError, match="damaged"):
        Model.from_arrays(stored | {key: stored[key][:-1]})


@pytest.mark.parametrize("source", [*range(9), *TABLES])
@pytest.mark.parametrize("file", ["m.pomdp", "m.pomdp.gz"])
def test_round_trip_through_a_file(source, file, tmp_path, caplog):
    model = load_model(source) if source in BUILTINS else Model(**create_arguments(source))
    has_first_observation = model.first_observation is not None
    write_pomdp(model, tmp_path / file)
    restored = load_model(tmp_path / file, first_observation=has_first_observation)
    assert restored.content_hash == model.content_hash
    assert (restored.state_names, restored.action_names) == (model.state_names, model.action_names)
    assert ("first_observation=True" in caplog.text) == has_first_observation
    assert [path.name for path in tmp_path.iterdir()] == [file]


def test_unsupported_content_logs_warnings(tmp_path, caplog):
    names = {"action_names": ["2", "1", "x\nT: * uniform"], "state_names": ["T", "start", "R", "O"]}
    model = Model(**create_arguments(name="a\nb", first_observation=np.ones((4, 2)) / 2, **names))
    write_pomdp(model, tmp_path / "m.pomdp")
    restored = load_model(tmp_path / "m.pomdp")
    assert restored.content_hash == load_model(model, first_observation=False).content_hash
    assert (restored.state_names, restored.action_names) == (model.state_names, ("0", "1", "2"))
    assert "numbering the actions" in caplog.text
    assert "cannot be recovered" in caplog.text


def test_writer_requires_overwrite(tmp_path):
    path, model = tmp_path / "m.pomdp", load_model("tiger")
    path.write_text("mine")
    with pytest.raises(InputError, match="overwrite=True"):
        write_pomdp(model, path)
    assert path.read_text() == "mine"
    write_pomdp(model, path, overwrite=True)
    assert load_model(path).content_hash == model.content_hash
    with pytest.raises(InputError, match="cannot write"):
        write_pomdp(model, tmp_path / "absent" / "m.pomdp")
